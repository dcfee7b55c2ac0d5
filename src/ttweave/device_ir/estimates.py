"""How long one call of a program is estimated to take on the chip, and how long it must take."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ttweave.device_ir.chip import CYCLES_PER_TILE, Chip
from ttweave.device_ir.memory import buffers
from ttweave.device_ir.program import HOST, STORAGES, TILE, Instruction, Program, Spec, Tensor
from ttweave.device_ir.timing import LAUNCH, Cycles, seconds

_NAMES = {
    "tensix": "Tensix",
    "movers": "data movers",
    "threads": "compute threads",
    "noc": "NoC",
    "dram": "DRAM",
}


class Time(NamedTuple):
    """`bound` names what takes most of it, and is empty if the chip has nothing to do."""

    seconds: float
    bound: str

    def __str__(self) -> str:
        return in_time_units(self.seconds)


def in_time_units(time: float) -> str:
    return f"{time * 1e6:.1f} µs" if time < 1e-3 else f"{time * 1e3:.2f} ms"


def device_programs(step: Instruction, chip: Chip) -> Sequence[Cycles]:
    is_on_host = any(tensor.spec.memory == HOST for tensor in step.outputs)
    return () if is_on_host else step.op.cycles(step, chip) or ()


def time_of(step: Instruction, chip: Chip) -> Time:
    if not (programs := device_programs(step, chip)):
        return Time(0, "")
    longest = max(programs, key=max)
    is_brief = max(longest) < LAUNCH * chip.hertz
    bound = "launch" if is_brief else _NAMES.get(longest.bound, longest.bound)
    return Time(seconds(programs, chip), bound)


def total_seconds(program: Program, chip: Chip) -> float:
    return sum(seconds(device_programs(step, chip), chip) for step in program.work)


def _unpadded(spec: Spec) -> float:
    return math.prod(spec.shape) * STORAGES[spec.storage].item_bytes


def limit(program: Program, chip: Chip) -> Time:
    """The larger of two times: for what the call reads and returns to cross DRAM once, and for its
    matrix products at HiFi4 on all cores."""
    owners, work = buffers(program), program.work
    made = {tensor for step in work for tensor in step.outputs}
    crossing: dict[Tensor, float] = {}
    for step in work:
        shares = iter(step.op.needed(step))
        for tensor in () if step.op.is_view(step) else step.inputs:
            size = min(_unpadded(tensor.spec), tensor.spec.bytes * next(shares, 1))
            if (buffer := owners.get(tensor, tensor)) not in made:
                crossing[buffer] = max(crossing.get(buffer, 0), size)
    for tensor in program.outputs:
        if (buffer := owners.get(tensor, tensor)) in made:
            crossing[buffer] = _unpadded(tensor.spec)
    tiles = sum(step.op.multiply_adds(step) for step in work) / TILE**3
    return max(
        Time(sum(crossing.values()) / chip.dram_rate / chip.hertz, "DRAM"),
        Time(tiles * CYCLES_PER_TILE["HiFi4"] / chip.cores / chip.hertz, "arithmetic"),
    )
