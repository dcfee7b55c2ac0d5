"""Runs the two conformance suites on the simulator, resumably.

    python benchmarks/simulator_suites.py LOG.jsonl [stablehlo] [onnx] [--backwards] [--report]

Each verdict is appended to LOG.jsonl, and a case that is in there is not run again. Cases go in a
fixed shuffled order, so a run that was cut short is a fair sample; `--backwards` starts at
its other end. Needs TT_METAL_SIMULATOR. Exits with 1 if a case crashed, if an integer, a boolean, a
NaN or an infinity differs, or if under 90% of a suite are right.
"""

import argparse
import hashlib
import importlib
import json
import math
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import ttweave


def error_of(results, expected):
    """Whether a result that is not a float differs, and the largest error of those that are, as a
    share of the largest expected value; infinite if a NaN or an infinity differs."""
    inexact, worst = False, 0.0
    for actual, wanted in zip(results, expected, strict=True):
        a, b = actual.astype(np.float64), wanted.astype(np.float64)
        if wanted.dtype.kind in "biu":
            inexact |= not np.array_equal(a, b)
        elif not np.array_equal(
            np.where(np.isfinite(a), 0, a), np.where(np.isfinite(b), 0, b), True
        ):
            worst = math.inf
        elif (finite := np.isfinite(b)).any():
            worst = max(worst, np.abs(a[finite] - b[finite]).max() / (np.abs(b[finite]).max() or 1))
    return {"integers differ": inexact, "error": float(worst)}


def run(name, folder, log, backwards):
    suite = importlib.import_module(f"{name}_suite")
    cases = suite.cases(folder / "stablehlo.zip") if name == "stablehlo" else suite.cases()
    last, run_model = [], ttweave.Model.run

    def remembering(*arguments):
        last[:] = run_model(*arguments)
        return last

    ttweave.Model.run = remembering  # the suites give only a verdict; the results show how wrong
    done = {entry["case"] for entry in entries(log) if entry["suite"] == name}
    shuffled = sorted(cases, key=lambda case: hashlib.sha256(case[0].encode()).digest())
    for case in reversed(shuffled) if backwards else shuffled:
        if case[0] not in done:
            with tempfile.TemporaryDirectory() as scratch:
                verdict, detail = suite.judge(case, "ttnn", Path(scratch))
            entry = {"suite": name, "case": case[0], "verdict": verdict, "detail": detail[:400]}
            with log.open("a") as file:
                print(
                    json.dumps(entry | (error_of(last, case[3]) if verdict == "wrong" else {})),
                    file=file,
                )
    ttweave.Model.run = run_model


def entries(log):
    return list(map(json.loads, log.read_text().splitlines())) if log.exists() else []


def report(log, name):
    """Prints what is not right, and returns whether the suite passes."""
    found = {entry["case"]: entry for entry in entries(log) if entry["suite"] == name}.values()
    for entry in found:
        if not entry["verdict"].startswith("right"):
            print(*list(entry.values())[1:])
    tally = Counter(entry["verdict"] for entry in found)
    right = 100 * (tally["right"] + tally["right frozen"]) / max(len(found), 1)
    print(f"{name}: {right:.1f}% right of {len(found)}: {dict(tally)}")
    gross = any(entry.get("integers differ") or entry.get("error") == math.inf for entry in found)
    return right >= 90 and not (gross or tally["crashed"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("suites", nargs="*", default=["stablehlo", "onnx"])
    parser.add_argument(
        "--folder", type=Path, default=Path(__file__).parents[2] / "shared/conformance"
    )
    parser.add_argument("--backwards", action="store_true")
    parser.add_argument("--report", action="store_true", help="only sum up the log")
    options = parser.parse_args()
    sys.path.insert(0, str(options.folder))
    for name in () if options.report else options.suites:
        run(name, options.folder, options.log, options.backwards)
    failed = [name for name in options.suites if not report(options.log, name)]
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
