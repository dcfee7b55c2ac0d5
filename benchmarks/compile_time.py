"""Times ttweave beside tt-mlir: `python benchmarks/compile_time.py PEER_PYTHON [--bench DIR]`.

PEER_PYTHON is the Python of an environment that holds only `jax-tt-plugin`. DIR has the benchmark
networks (`models.py`), the driver for tt-mlir (`peer.py`), `yardstick.py` and `budgets.json`.
The peer cannot read all that the latest JAX writes, so `--exporter` names a Python with JAX 0.8.1,
which writes the networks for both. Prints Markdown tables.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ttweave

ROUNDS = 3
ROW = "tensor<32x32xf32>"


def median_seconds(action, repeats):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def compile_seconds(model, repeats):
    """From the text on disk to the saved binary."""
    return median_seconds(lambda: ttweave.compile(model).save(model.with_suffix(".ttnn")), repeats)


def process(command, folder, repeats):
    """The median wall time of a whole process, and its peak memory in MB."""
    peaks = []

    def run():
        child = subprocess.Popen(
            command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0, command
        peaks.append(usage.ru_maxrss / 1024)

    return median_seconds(run, repeats), max(peaks)


def function(body, last, result=ROW):
    return f"func.func @main(%v0: {ROW}) -> {result} {{\n{body}\nreturn {last} : {result}\n}}"


def chain(count):
    names = ("sine", "cosine")
    lines = [f"%v{i + 1} = stablehlo.{names[i % 2]} %v{i} : {ROW}" for i in range(count)]
    return function("\n".join(lines), f"%v{count}")


def scaled_copies(count):
    return [
        f"%c{i} = stablehlo.constant dense<{i + 2}.5> : {ROW}\n"
        f"%m{i} = stablehlo.multiply %v0, %c{i} : {ROW}"
        for i in range(count)
    ]


def fan_out(count):
    sums = [f"%v{i + 1} = stablehlo.add %v{i}, %m{i} : {ROW}" for i in range(count)]
    return function("\n".join(scaled_copies(count) + sums), f"%v{count}")


def concat(count):
    parts, result = ", ".join(f"%m{i}" for i in range(count)), f"tensor<{32 * count}x32xf32>"
    joined = (
        f"%y = stablehlo.concatenate {parts}, dim = 0 : ({', '.join([ROW] * count)}) -> {result}"
    )
    return function("\n".join([*scaled_copies(count), joined]), "%y", result)


def table(*header):
    print(f"\n| {' | '.join(header)} |\n|{' --- |' * len(header)}")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def peer_seconds(peer, bench, model):
    command = [peer, bench / "peer.py", model, model.parent, "0"]
    report = subprocess.check_output(command, stderr=subprocess.DEVNULL)
    return json.loads(report.splitlines()[-1])["seconds"]


def networks(peer, bench, folder, repeats):
    """A shared machine has slow spells, so the two take turns, and each one's best turn counts."""
    table("Network", "ttweave -O2 (s)", "tt-mlir level 0 (s)", "Faster by")
    for name in json.loads((bench / "budgets.json").read_text())["models"]:
        model = folder / f"{name}.mlir"
        rounds = [
            (peer_seconds(peer, bench, model), compile_seconds(model, repeats))
            for _ in range(ROUNDS)
        ]
        theirs, ours = map(min, zip(*rounds, strict=True))
        row(name, f"{ours:.3f}", f"{theirs:.2f}", f"{theirs / ours:.1f}x")


def scaling(folder, repeats):
    table("Input", "A tenth (s)", "Whole (s)", "Ratio")
    pairs = {"llama_1b_x10": [folder / "llama_1b.mlir", folder / "llama_1b_x10.mlir"]}
    for name, write, count in [
        ("a chain of 100,000 ops", chain, 100_000),
        ("a value with 10,000 users", fan_out, 10_000),
        ("a 1,000-way concat", concat, 1000),
    ]:
        pairs[name] = [folder / f"{write.__name__}{size}.mlir" for size in (count // 10, count)]
        for path, size in zip(pairs[name], (count // 10, count), strict=True):
            path.write_text(write(size))
    for name, models in pairs.items():
        small, large = (compile_seconds(model, repeats) for model in models)
        row(name, f"{small:.3f}", f"{large:.3f}", f"{large / small:.1f}")


def processes(peer, bench, folder, repeats):
    once = f"import sys; sys.path.insert(0, {str(bench)!r}); import peer; "
    once += "peer.compile_text(open('gpt2.mlir').read(), optimization_level='0')"
    command = Path(sys.executable).with_name("ttweave")
    table("Process", "Seconds", "Peak memory (MB)")
    for name, arguments in {
        "`ttweave stablehlo gpt2.mlir`": [command, "stablehlo", "gpt2.mlir"],
        "tt-mlir, started to compile gpt2 once": [peer, "-c", once],
        "`ttweave --help`": [command, "--help"],
        '`python -c "import click"`': [sys.executable, "-c", "import click"],
    }.items():
        seconds, peak = process(arguments, folder, repeats)
        row(name, f"{seconds:.3f}", f"{peak:.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=os.path.abspath)
    parser.add_argument("--bench", type=Path, default=Path(__file__).parents[2] / "shared/bench")
    parser.add_argument("--exporter", type=os.path.abspath, default=sys.executable)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    bench = options.bench.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        variables = os.environ | {"JAX_PLATFORMS": "cpu"}
        subprocess.run([options.exporter, bench / "models.py", folder], env=variables, check=True)
        # A child's peak memory starts from its parent's, so these go before the first compile.
        processes(options.peer, bench, folder, options.repeats)
        ttweave.compile(chain(2)).save(folder / "warm_up.ttnn")
        networks(options.peer, bench, folder, options.repeats)
        scaling(folder, options.repeats)


if __name__ == "__main__":
    main()
