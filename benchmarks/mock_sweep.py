"""`ttweave check` on the benchmark networks at other sizes: `python benchmarks/mock_sweep.py`.

Images come in batches of 1, 8 and 32; tokens in those batches at 32, 128 and 1,024 each. BERT's
table of 512 positions is lengthened for that.
"""

import argparse
import importlib
import itertools
import json
import sys
import tempfile
from pathlib import Path

import jax

import ttweave


def variants(inputs):
    lengths = (32, 128, 1024) if len(inputs[0].shape) == 2 else (None,)
    for batch, length in itertools.product((1, 8, 32), lengths):
        shape = (batch, length) if length else (batch, *inputs[0].shape[1:])
        yield [jax.ShapeDtypeStruct(shape, given.dtype) for given in inputs]


def with_more_positions(network):
    def lengthened(weight, *inputs):
        return network(lambda *s: weight(*((1024, 768) if s == (512, 768) else s)), *inputs)

    return lengthened


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--bench", type=Path, default=Path(__file__).parents[2] / "shared/bench")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--arch", default="blackhole")
    parser.add_argument("--keep", type=Path, help="a folder for the binaries, for l1_model.py")
    options = parser.parse_args()
    sys.path.insert(0, str(options.bench))
    models = importlib.import_module("models")
    failed = False
    for name in options.names or json.loads((options.bench / "budgets.json").read_text())["models"]:
        network, inputs = models.MODELS[name]
        for sized in variants(inputs):
            label = f"{name}_{'x'.join(map(str, sized[0].shape))}"
            text = models.export(with_more_positions(network), sized)
            with tempfile.TemporaryDirectory() as folder:
                path = Path(options.keep or folder, f"{label}.ttnn")
                ttweave.compile(text, arch=options.arch).save(path)
                try:
                    print(f"{label}: {ttweave.check(path, quick=options.quick)}", flush=True)
                except ttweave.CompileError as error:
                    failed = True
                    print(f"{label}: FAILED {error}", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
