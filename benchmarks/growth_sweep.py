"""Finds what grows faster than its job: `python benchmarks/growth_sweep.py [PATTERN]`.

Compiles each sample at two sizes, ten times apart, and prints those whose calls, largest tensor,
written elements or compile time grew over three times as much as the job did. The samples are the
programs of `tests/growth`, Torch's OpInfo samples and ONNX's operator tests. It then exits 1.
"""

import argparse
import gc
import logging
import re
import sys
from pathlib import Path

from ttweave import CompileError

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from growth.costs import SLACK, blow_ups, cost_of
from growth.programs import written_samples
from growth.stretching import onnx_samples, torch_samples

SOURCES = {"written": written_samples, "torch": torch_samples, "onnx": onnx_samples}
NOTICEABLE = 0.05  # seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="of the names of ops")
    parser.add_argument("--source", choices=SOURCES, action="append")
    parser.add_argument("--all", action="store_true", help="print every sample")
    options = parser.parse_args()
    logging.disable(logging.ERROR)  # Torch logs each stretch that it refuses
    total = 0
    for source in options.source or SOURCES:
        ops, pairs, refused, flagged = set(), 0, 0, 0
        for name, allowed, compiles in SOURCES[source](re.compile(options.pattern).search):
            gc.freeze()  # a collection of the frameworks' objects would look like a slow compile
            try:
                small, large = map(cost_of, compiles)
            except CompileError as error:
                refused += 1
                if options.all:
                    print(f"{name}: refused: {error.reason.splitlines()[0]}")
                continue
            found = blow_ups(small, large, **allowed)
            slower = large.seconds / max(small.seconds * allowed.get("steps", 1), NOTICEABLE)
            found |= {"seconds": round(slower, 1)} if slower > SLACK else {}
            ops.add(re.split(r",| \(", name)[0])
            pairs, flagged = pairs + 1, flagged + bool(found)
            if found or options.all:
                costs = zip(small._fields, small, large, strict=True)
                figures = ", ".join(
                    f"{field} {round(a, 2):,} to {round(b, 2):,}" for field, a, b in costs
                )
                print(f"{name}: {found or 'in proportion'}; {figures}", flush=True)
        print(f"{source}: {flagged} of {pairs} pairs flagged, in {len(ops)} ops; {refused} refused")
        total += flagged
    return total > 0


if __name__ == "__main__":
    sys.exit(main())
