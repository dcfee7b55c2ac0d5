"""Counts each call of the sweep, and holds the estimates to it: `python benchmarks/time_sweep.py`.

With `--count`, it first runs the shapes that `tests/core/saved/counts.jsonl` lacks, on a simulator
that counts (see `counting.py`). `--count NAME ...` runs those again. A line of that file has the
shape's name, an instruction, and the cycles of each of its device programs.
"""

import argparse
import importlib
import json
import sys
from collections import defaultdict
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
from counting import count, microseconds

import ttweave
from ttweave.device_ir.estimates import device_programs

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import saved_counts


def compiled(shape):
    if isinstance(shape, list):
        return importlib.import_module("vendor.op_models").written(shape)
    network, inputs = shape
    export = importlib.import_module("models").export
    return ttweave.compile(export(network, inputs, inputs[-1].dtype))


def run(executable):
    random, entry = np.random.default_rng(0), executable.module.entry
    arrays = [
        (random.random(p.shape) * (1 if p.dtype.is_float else 1000)).astype(p.dtype.numpy)
        for p in entry.arguments
    ]
    return zip(entry.work, count(executable, arrays)[1], strict=True)


def count_shapes(again):
    path = saved_counts.PATH
    sweep = importlib.import_module("sweep_shapes")
    for name, shape in (sweep.SHAPES | sweep.CALLS).items():
        lines = path.read_text().splitlines() if path.exists() else []
        others = [line for line in lines if json.loads(line)[0] != name]
        if name in again if again else others == lines:
            own = {saved_counts.line(name, *call): None for call in run(compiled(shape)) if call[1]}
            path.write_text("".join(f"{line}\n" for line in [*others, *own]))
            print("counted", name, flush=True)


def with_launches(records):
    """The file has only the region of a kernel of our own, so its shape is compiled again."""
    shapes = importlib.import_module("sweep_shapes").SHAPES
    work = cache(lambda name: compiled(shapes[name]).module.entry.work)
    for name, step, programs in records:
        if "program" not in step.attrs:
            yield name, step, programs
            continue
        key = saved_counts.line(name, step, [])
        same = (other for other in work(name) if saved_counts.line(name, other, []) == key)
        yield from ((name, other, programs) for other in islice(same, 1))


def report(verbose):
    ratios = defaultdict(list)
    for name, step, programs in with_launches(saved_counts.read()):
        estimated = device_programs(step, saved_counts.SIMULATED)
        ratio = microseconds(estimated) / microseconds(programs)
        ratios[step.op.name].append(ratio)
        if verbose:
            shapes = " ".join("x".join(map(str, spec.shape)) for spec in step.specs)
            print(f"{ratio:.2f} of {microseconds(programs):.1f} us:", step.op.name, shapes, name)
            for label, each in (("counted", programs), ("estimate", estimated)):
                print(f"  {label:8}", *([round(n) for n in program] for program in each))
    print("| Op | Calls | Within 20% | Worst estimate over count |\n|" + " --- |" * 4)
    for op, found in sorted(ratios.items()):
        close, worst = sum(abs(r - 1) <= 0.2 for r in found), max(found, key=lambda r: abs(r - 1))
        print(f"| `{op}` | {len(found)} | {close} | {worst:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bench", type=Path, default=Path(__file__).parents[2] / "shared/bench")
    parser.add_argument("--count", nargs="*", metavar="NAME")
    parser.add_argument("-v", "--verbose", action="store_true", help="print each instruction")
    options = parser.parse_args()
    sys.path.insert(0, str(options.bench))
    if options.count is not None:
        count_shapes(options.count)
    else:
        report(options.verbose)


if __name__ == "__main__":
    main()
