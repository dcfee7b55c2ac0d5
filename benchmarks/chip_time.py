"""Chip time as counted and as estimated: `python benchmarks/chip_time.py FOLDER [NAME ...]`.

It needs a simulator that counts (see `counting.py`). Each block runs once, in a minute or two.
FOLDER keeps its inputs and its counts, so a block runs again only if its calls have changed.
Exits 1 if a block is over its budget.
"""

import argparse
import hashlib
import importlib
import json
import statistics
import sys
from pathlib import Path

import numpy as np
from counting import count, microseconds

import ttweave
from ttweave.device_ir import estimates
from ttweave.device_ir.chip import Chip

SIMULATED_COLUMNS = 13  # of cores, for which the shared limits are worked out


def relative_error(results, path):
    pairs = zip(results, np.load(path).values(), strict=True)
    return max(
        float(np.linalg.norm(got.astype(np.float64).ravel() - want.ravel()) / np.linalg.norm(want))
        for got, want in pairs
    )


def measure(name, folder):
    """The executable, the device programs of each of its calls, and its error against JAX."""
    if not (expected := folder / f"{name}.out.npz").exists():
        importlib.import_module("run_block").prepare(name, folder)
    executable = ttweave.compile(folder / f"{name}.mlir")
    digest, path = hashlib.sha256(executable.ttnn.encode()).hexdigest(), folder / f"{name}.json"
    saved = json.loads(path.read_text()) if path.exists() else {}
    if saved.get("digest") != digest:
        results, calls = count(executable, np.load(folder / f"{name}.in.npz").values())
        saved = {"digest": digest, "calls": calls, "error": relative_error(results, expected)}
        path.write_text(json.dumps(saved))
    return executable, saved["calls"], saved["error"]


def print_calls(work, calls, chip):
    for step, programs in zip(work, calls, strict=True):
        time, shape = estimates.time_of(step, chip), "x".join(map(str, step.specs[-1].shape))
        counted = f"{microseconds(programs):8.1f} counted, {time.seconds * 1e6:8.1f} estimated"
        print(f"{counted}  {time.bound:15} {step.op.name} {shape}", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--bench", type=Path, default=Path(__file__).parents[2] / "shared/bench")
    parser.add_argument("-v", "--verbose", action="store_true", help="also list each call")
    options = parser.parse_args()
    sys.path.append(str(options.bench))
    blocks, others = (importlib.import_module(name).BLOCKS for name in ("blocks", "other_blocks"))
    blocks |= others
    budgets = json.loads((options.bench / "budgets.json").read_text())["blocks"]
    options.folder.mkdir(parents=True, exist_ok=True)
    print("| Block | Counted µs | Estimate µs | Limit µs | Budget µs | Error against JAX |")
    print("|" + " --- |" * 6)
    close, ratios, over = 0, [], False
    for name in options.names or blocks:
        executable, calls, error = measure(name, options.folder)
        entry, chip = executable.module.entry, Chip.of(executable.module.system)
        counted, estimate = (
            sum(map(microseconds, calls)),
            estimates.total_seconds(entry, chip) * 1e6,
        )
        limit = estimates.limit(entry, chip._replace(columns=SIMULATED_COLUMNS)).seconds * 1e6
        budget = budgets.get(name, {}).get("budget_us")
        over |= bool(budget and counted > budget)
        if name in others:
            close += abs(estimate / counted - 1) <= 0.2
            ratios.append(counted / limit)
        cells = [f"`{name}`", *(f"{n:.1f}" for n in (counted, estimate, limit)), str(budget or "")]
        print(f"| {' | '.join(cells)} | {error:.1e} |", flush=True)
        if options.verbose:
            print_calls(entry.work, calls, chip)
    if ratios:
        print(f"\nOf {len(ratios)} other blocks, the estimate is within 20% for {close}.", end=" ")
        print(f"The median takes {statistics.median(ratios):.2f} times its limit.")
    return over


if __name__ == "__main__":
    sys.exit(main())
