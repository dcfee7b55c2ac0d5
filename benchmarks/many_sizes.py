"""One size of MiniLM beside twelve in one binary: `python benchmarks/many_sizes.py [PRECISION]`.

It times both compiles in a warm process, from the file on disk. It then sizes the weights file, and
what the device holds between calls. With TTWEAVE_TTNN_PYTHON, the latter is also read from TT-NN's
allocator on the mock device. Prints a Markdown table.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import hf_hub_download

import ttweave
from ttweave.device_ir.memory import footprint

ONE = {"dim": {"batch_size": 8, "sequence_length": 128}}
TWELVE = {
    "dim": {"batch_size": [1, 8, 32], "sequence_length": [32, 64, 128, 256]},
    "pad": {"attention_mask": 0},
}
REPEATS = 5


def timed(model, path, options):
    start = time.perf_counter()
    executable = ttweave.compile(model, **options)
    executable.binary  # noqa: B018 (it is made when first asked for)
    compiled = time.perf_counter()
    executable.save(path)
    return compiled - start, time.perf_counter() - start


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
                "Weights in DRAM, as counted (MB)": (held.weights + held.prepared) / 1e6,
            }
            for label, figure in figures.items():
                rows.setdefault(label, []).append(figure)
    print("| | One size | Twelve sizes | Ratio |\n| --- | --- | --- | --- |")
    for label, (one, twelve) in rows.items():
        print(f"| {label} | {one:.2f} | {twelve:.2f} | {twelve / one:.3f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
