"""The benchmark networks against their budgets: `python benchmarks/program_size.py [--bench DIR]`.

Counts are `yardstick.py`'s. With `--check quick` or `--check full`, each network also goes through
`ttweave check`, which counts the device programs in TT-NN's graph capture. Exits 1 over a budget.
"""

import argparse
import importlib
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import ttweave
from ttweave.compiler import compile_graph, read_graph
from ttweave.options import parse_options


def timed_compile(text):
    """The executable, and the share of the compile that planning took."""
    ends, options, start = {}, parse_options(), time.process_time()
    graph = read_graph(text, (), None, options)
    executable = compile_graph(
        graph, options, lambda done, _: ends.update({done.name: time.process_time()})
    )
    assert executable.binary
    return executable, (ends["configure"] - ends["cache-weights"]) / (time.process_time() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bench", type=Path, default=Path(__file__).parents[2] / "shared/bench")
    parser.add_argument("--check", choices=["quick", "full"])
    options = parser.parse_args()
    sys.path.insert(0, str(options.bench))
    models, yardstick = map(importlib.import_module, ("models", "yardstick"))
    print(
        "| Network | Ops (budget; tt-mlir at best) | Activation MB (budget) | Weight MB (budget) "
        "| Device programs | Planning |"
    )
    print("|" + " --- |" * 6)
    over = False
    for name, entry in json.loads((options.bench / "budgets.json").read_text())["models"].items():
        text = models.export(*models.MODELS[name])
        (executable, *_), shares = zip(*(timed_compile(text) for _ in range(5)), strict=True)
        found, budget, programs = yardstick.measure(executable.ttnn), entry["budget"], "-"
        if options.check:
            with tempfile.TemporaryDirectory() as folder:
                (path, *_) = executable.save(Path(folder, "model.ttnn"))
                programs = ttweave.check(path, quick=options.check == "quick").device_programs
        over |= any(found[key] > budget[key] for key in budget)
        cells = [
            name,
            f"{found['ops']} ({budget['ops']}; {min(entry['tt_mlir']['ops'])})",
            *(f"{found[key]} ({budget[key]})" for key in ("activation_mb", "weight_mb")),
            str(programs),
            f"{statistics.median(shares):.0%}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    return over


if __name__ == "__main__":
    sys.exit(main())
