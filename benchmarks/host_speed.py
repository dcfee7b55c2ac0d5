"""Times everything but the compile: `python benchmarks/host_speed.py MINILM.onnx RESNET50.onnx`.

The host executor runs beside onnxruntime on the same cores, saving runs beside a plain copy of the
weights, and `load`, `inspect` and `verify` are timed through the API and the CLI.
"""

import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from compile_time import median_seconds, row, table

import ttweave

COMMAND = Path(sys.executable).with_name("ttweave")


def measure(path, folder):
    session = onnxruntime.InferenceSession(path)
    symbols = {
        size for given in session.get_inputs() for size in given.shape if isinstance(size, str)
    }
    dim = {symbol: 1 if re.search("batch", symbol) else 128 for symbol in symbols}
    binary = folder / "model.ttnn"
    _, weights = ttweave.compile(path, dim=dim).save(binary)
    model, rng = ttweave.load(binary), np.random.default_rng(0)
    inputs = {
        p.name: (rng.random(p.shape) + (not p.dtype.is_float)).astype(p.dtype.numpy)
        for p in model.inputs
    }
    model.run(**inputs)
    ours = median_seconds(lambda: model.run(**inputs), 15)
    theirs = median_seconds(lambda: session.run(None, inputs), 15)
    row(
        path.name,
        "run, beside onnxruntime",
        f"{ours:.3f}",
        f"{theirs:.3f}",
        f"{ours / theirs:.1f}x",
    )

    saves, copies = [], []
    for _ in range(9):  # in turn, and removed each time, so that both meet the same page cache
        save = partial(ttweave.compile(path, dim=dim).save, folder / "saved.ttnn")
        saves.append(median_seconds(save, 1))
        (folder / "saved.safetensors").unlink()
        copies.append(median_seconds(partial(shutil.copyfile, weights, folder / "copy"), 1))
        (folder / "copy").unlink()
    ours, theirs = statistics.median(saves), statistics.median(copies)
    row(
        path.name,
        "save, beside a file copy",
        f"{ours:.3f}",
        f"{theirs:.3f}",
        f"{ours / theirs:.1f}x",
    )

    np.savez(folder / "in.npz", **inputs)
    flags = [f"--dim={name}={size}" for name, size in dim.items()]
    for name, call, arguments in [
        (
            "load and first run",
            lambda: ttweave.load(binary).run(**inputs),
            ["run", binary, "--inputs=in.npz", "-o", "out.npz"],
        ),
        ("inspect", lambda: str(ttweave.inspect(binary)), ["inspect", binary]),
        ("verify", lambda: ttweave.verify(path, dim=dim), ["verify", path, *flags]),
    ]:
        process = partial(
            subprocess.run, [COMMAND, *arguments], cwd=folder, check=True, capture_output=True
        )
        row(
            path.name,
            f"{name}: API, then CLI",
            f"{median_seconds(call, 3):.3f}",
            f"{median_seconds(process, 3):.3f}",
            "",
        )


if __name__ == "__main__":
    table("Model", "What", "Seconds", "Seconds", "Ratio")
    for argument in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(argument).absolute(), Path(scratch))
