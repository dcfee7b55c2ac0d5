"""One size of MiniLM beside twelve in one binary: `python benchmarks/many_sizes.py [PRECISION]`.

It takes the processor time of both compiles in a warm process, from the file on disk. It then sizes
the weights file, and what the device holds between calls. With TTWEAVE_TTNN_PYTHON, the latter is
also read from TT-NN's allocator on the mock device. Prints a Markdown table.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import hf_hub_download

import ttweave
from ttweave.device_ir.memory import footprint
from ttweave.runtime.clusters import cluster_description
from ttweave.runtime.process import PYTHON, Handle
from ttweave.runtime.variables import MOCK_CLUSTER, SIMULATOR

ONE = {"dim": {"batch_size": 8, "sequence_length": 128}}
TWELVE = {
    "dim": {"batch_size": [1, 8, 32], "sequence_length": [32, 64, 128, 256]},
    "pad": {"attention_mask": 0},
}
REPEATS = 7
REPORT = """
def report(device, inputs, cached):
    view = ttnn.get_memory_view(device, ttnn.BufferType.DRAM)
    with open({!r}, "w") as file:
        print(view.total_bytes_allocated_per_bank * view.num_banks, file=file)
    return []

PROGRAMS = {{"report": report}}
"""


def timed(model, path, options):
    start = time.process_time()
    executable = ttweave.compile(model, **options)
    executable.binary  # noqa: B018 (it is made when first asked for)
    compiled = time.process_time()
    executable.save(path)
    return compiled - start, time.process_time() - start


def allocated(path):
    """The bytes of DRAM that TT-NN has given out once every size has its weights ready."""
    cluster, log = path.with_suffix(".yaml"), path.with_suffix(".log")
    cluster.write_text(cluster_description("Blackhole", (1, 1)))
    os.environ.pop(SIMULATOR, None)
    os.environ[MOCK_CLUSTER] = str(cluster)
    model = ttweave.load(path, "ttnn")
    pool, worker = model._pool, model._worker
    for program in pool.module.entries:
        pool.steady_inputs(program)
    reporter, kept, fresh = Handle(worker), pool.executor.hold([]), pool.executor.hold([])
    worker.finish("define", reporter.number, REPORT.format(str(log)))
    worker.finish("call", reporter.number, "report", kept.number, [], fresh.number, {}, [], None)
    worker.process.communicate()  # it ends, so that the next binary gets a device of its own
    return int(log.read_text())


def main(precision="source"):
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        cases = {
            Path(folder, f"{name}.ttnn"): options | {"precision": precision}
            for name, options in (("one", ONE), ("twelve", TWELVE))
        }
        rounds = [[timed(model, *case) for case in cases.items()] for _ in range(REPEATS + 1)]
        for path, times in zip(cases, zip(*rounds[1:], strict=True), strict=True):
            module = ttweave.inspect(path).module
            held = footprint(module)
            figures = {
                "Compile (s)": statistics.median(each[0] for each in times),
                "Compile and save (s)": statistics.median(each[1] for each in times),
                "Binary (MB)": path.stat().st_size / 1e6,
                "Weights file (MB)": path.with_suffix(".safetensors").stat().st_size / 1e6,
                "Weights in DRAM, as counted (MB)": held.lasting / 1e6,
            }
            if os.environ.get(PYTHON):
                figures["Weights in DRAM, as allocated (MB)"] = allocated(path) / 1e6
            for label, figure in figures.items():
                rows.setdefault(label, []).append(figure)
    print("| | One size | Twelve sizes | Ratio |\n| --- | --- | --- | --- |")
    for label, (one, twelve) in rows.items():
        print(f"| {label} | {one:.2f} | {twelve:.2f} | {twelve / one:.3f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
