"""The time and memory of `ttweave onnx`, as whole processes.

`python benchmarks/onnx_import.py time [MODEL.onnx --dim NAME=SIZE ...]` compares it with a process
that only loads and saves the model with `onnx`. The default model is MiniLM, from Hugging Face.
`python benchmarks/onnx_import.py memory` builds a model of 2.5 GiB in a temporary folder.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TTWEAVE = [sys.executable, "-c", "from ttweave.cli import main; main()", "onnx"]
LOAD_AND_SAVE = [
    sys.executable,
    "-c",
    "import onnx, sys; onnx.save(onnx.load(sys.argv[1]), sys.argv[2])",
]
LAYERS, WIDTH = 40, 4096


def measure(*command: object) -> tuple[float, float, int]:
    """Seconds on the clock, seconds of CPU, and peak resident bytes, mapped files included."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"failed: {command}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak


def compare_time(folder: Path, arguments: list[str], runs: int) -> None:
    if not arguments:
        from huggingface_hub import hf_hub_download

        model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        arguments = [model, "--dim", "batch_size=1", "--dim", "sequence_length=128"]
    commands = {
        "ttweave onnx": [*TTWEAVE, *arguments, "-o", folder / "model.ttnn"],
        "load and save": [*LOAD_AND_SAVE, arguments[0], folder / "copy.onnx"],
    }
    # Taken in turn, so that a change in the machine's load meets both; the first round warms up.
    rounds = [[measure(*command) for command in commands.values()] for _ in range(runs + 1)][1:]
    medians = []
    for name, samples in zip(commands, zip(*rounds, strict=True), strict=True):
        clock, cpu, peak = map(statistics.median, zip(*samples, strict=True))
        print(f"{name:14} {clock:.2f} s, {cpu:.2f} s of CPU, {peak / 2**20:.0f} MiB")
        medians.append((clock, cpu))
    (clock, cpu), (base_clock, base_cpu) = medians
    print(f"ratio          {clock / base_clock:.2f}, {cpu / base_cpu:.2f} of CPU")


def write_large_model(folder: Path) -> int:
    """A stack of linear layers, as Torch exports them. Returns the weights' size in bytes."""
    import numpy as np
    import onnx
    from onnx import helper

    nodes, tensors, random = [], [], np.random.default_rng(0)
    with (folder / "large.data").open("wb") as data:
        for i in range(LAYERS):
            for name, shape in [(f"w{i}", [WIDTH, WIDTH]), (f"b{i}", [WIDTH])]:
                tensor = onnx.TensorProto(name=name, dims=shape, data_type=onnx.TensorProto.FLOAT)
                tensor.data_location, offset = tensor.EXTERNAL, data.tell()
                length = data.write(random.random(shape, np.float32))
                for key, value in {
                    "location": "large.data",
                    "offset": offset,
                    "length": length,
                }.items():
                    tensor.external_data.add(key=key, value=str(value))
                tensors.append(tensor)
            nodes.append(helper.make_node("Gemm", [f"x{i}", f"w{i}", f"b{i}"], [f"y{i}"], transB=1))
            nodes.append(helper.make_node("Relu", [f"y{i}"], [f"x{i + 1}"]))
        size = data.tell()
    x, y = (helper.make_tensor_value_info(f"x{i}", 1, [32, WIDTH]) for i in (0, LAYERS))
    model = helper.make_model(helper.make_graph(nodes, "large", [x], [y], tensors))
    (folder / "large.onnx").write_bytes(model.SerializeToString())
    return size


def compare_memory(folder: Path) -> None:
    size = write_large_model(folder)
    clock, _, peak = measure(*TTWEAVE, folder / "large.onnx", "-o", folder / "large.ttnn")
    print(
        f"weights {size / 2**30:.2f} GiB, peak {peak / 2**30:.2f} GiB, "
        f"ratio {peak / size:.2f}, {clock:.1f} s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["time", "memory"])
    parser.add_argument("--runs", type=int, default=9)
    options, rest = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.what == "time":
            compare_time(Path(scratch), rest, options.runs)
        else:
            compare_memory(Path(scratch))
