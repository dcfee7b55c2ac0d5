"""The counts that `benchmarks/time_sweep.py` saves, each with the instruction that was counted."""

import json
from pathlib import Path

from ttweave.binary.system import built_in_system
from ttweave.device_ir.chip import Chip
from ttweave.device_ir.launch import Launch
from ttweave.device_ir.op import DEVICE_OPS
from ttweave.device_ir.program import Instruction, Shards, Spec, Tensor
from ttweave.device_ir.region import Region
from ttweave.device_ir.timing import Cycles

PATH = Path(__file__).parent / "core/saved/counts.jsonl"
SIMULATED = Chip.of(built_in_system("blackhole"))._replace(columns=13)
"""The simulator has more cores than a P150, and TT-NN uses them where it is not told a grid."""


def line(name, step, programs):
    """Of a kernel of our own, it keeps the region."""
    attrs = {key: getattr(value, "region", value) for key, value in step.attrs.items()}
    sides = ([tensor.spec for tensor in side] for side in (step.inputs, step.outputs))
    return json.dumps([name, step.op.name, *sides, attrs, programs], separators=(",", ":"))


def _frozen(data):
    if isinstance(data, dict):
        return {key: _frozen(value) for key, value in data.items()}
    return tuple(map(_frozen, data)) if isinstance(data, list) else data


def read():
    """Each shape's name, with an instruction and the cycles of its device programs."""
    for text in PATH.read_text().splitlines():
        name, op, *sides, attrs, programs = _frozen(json.loads(text))
        tensors = [[Tensor(Spec(*s[:4], s[4] and Shards(*s[4]))) for s in side] for side in sides]
        if "program" in attrs:
            attrs["program"] = Launch(Region.from_json(json.dumps(attrs["program"])), (), (), ())
        yield name, Instruction(DEVICE_OPS[op], *tensors, attrs), [Cycles(*p) for p in programs]
