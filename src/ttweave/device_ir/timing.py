"""Estimates of time on the chip. A device program takes as long as its busiest resource needs.

The constants of the estimates, here and in the records of the ops, are fitted to what the simulator
counts for the shapes of `benchmarks/time_sweep.py`. None is a time that was measured on a card.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ttweave.device_ir.chip import Chip, ceil_div, tile_bytes
from ttweave.device_ir.program import DRAM, L1, Instruction, Spec

LAUNCH = 1e-6  # seconds, to start a device program
STARTUP = 400  # instructions of each processor, before a kernel's first unit of work


class Cycles(NamedTuple):
    """How long one device program keeps each resource busy: in the core that has most to do, and
    in the busiest channel of DRAM.

    `tensix` is the instructions of the busiest of a core's three pipes. `movers` and `threads` are
    the RISC-V instructions of the busier data mover, and of the busiest compute thread. Each takes
    a cycle. The others are bytes over their rates, and `noc` has the bytes of both directions.
    """

    tensix: float = 0
    movers: float = 0
    threads: float = 0
    unpacker: float = 0
    packer: float = 0
    noc: float = 0
    dram: float = 0

    @property
    def bound(self) -> str:
        """The name of the busiest resource."""
        return self._fields[self.index(max(self))]


type Timing = Callable[[Instruction, Chip], Sequence[Cycles] | None]
"""Gives the device programs of an instruction, or None if it cannot run as it is sharded."""


def seconds(programs: Iterable[Cycles], chip: Chip) -> float:
    return sum(max(program) / chip.hertz + LAUNCH for program in programs)


def with_traffic(
    own: Cycles, chip: Chip, specs: Iterable[Spec], passes: Sequence[float] = ()
) -> Cycles:
    """Adds the other ends of a core's transfers: DRAM, or the cores that hold an interleaved
    tensor's pages. `passes` say how much of each tensor is moved, which by default is all, once.
    Each tensor's pages start in the first channel of DRAM, which is therefore the busiest."""
    in_dram = in_l1 = 0.0
    for index, spec in enumerate(specs):
        size = spec.bytes * (passes[index] if index < len(passes) else 1)
        if spec.memory == DRAM:
            pages = math.prod(spec.grid) if spec.tiled else spec.grid[0]
            in_dram += size * ceil_div(pages, chip.channels) * chip.channels / pages
        elif spec.memory == L1 and not spec.shards:
            in_l1 += size
    noc = own.noc + in_l1 / chip.cores / chip.link_rate
    return Cycles(*own[:5], noc, in_dram / chip.dram_rate)


def own_tiles(spec: Spec, chip: Chip) -> int:
    """The most tiles of a tensor that fall to one core."""
    if spec.shards:
        return ceil_div(math.prod(spec.shards.shape), 1024)
    return ceil_div(math.prod(spec._replace(tiled=True).grid), chip.cores)


def by_tiles(
    specs: Sequence[Spec], chip: Chip, *, movers: float = 70, working: float = 0
) -> Cycles:
    """A program that deals out the tiles of the last tensor. For each, it reads a tile of each
    other tensor, unless the two are sharded alike, and computes for `working` cycles."""
    result = specs[-1]
    own = own_tiles(result, chip)
    moved = [spec for spec in specs if not (spec.shards and spec.shards == result.shards)]
    cycles = Cycles(
        movers=STARTUP + own * movers * bool(moved),
        threads=(STARTUP + own * working) * bool(working),
        noc=own * sum(tile_bytes(spec.storage) for spec in moved) / chip.link_rate,
    )
    return with_traffic(cycles, chip, specs)


def streamed(working: float) -> Timing:
    """For an op that is one program `by_tiles`."""
    return lambda step, chip: [by_tiles(step.specs, chip, working=working)]


def by_bands(*, movers: float, working: float = 0) -> Timing:
    """For an op that gives a core whole rows of its input's tiles, at so many cycles for each."""

    def timing(step: Instruction, chip: Chip) -> list[Cycles]:
        x = step.inputs[0].spec
        own = ceil_div(x.grid[0], chip.cores) * x.grid[1]
        noc = 2 * own * tile_bytes(x.storage) / chip.link_rate
        cycles = Cycles(movers=STARTUP + own * movers, threads=STARTUP + own * working, noc=noc)
        readers = min(x.grid[0], chip.cores)  # each of which reads all of a weight
        passes = [1 if spec.grid == x.grid else readers for spec in step.specs[:-1]]
        return [with_traffic(cycles, chip, step.specs, passes)]

    return timing


def off_chip(_step: Instruction, _chip: Chip) -> Sequence[Cycles]:
    """For an op that starts no device program."""
    return ()
