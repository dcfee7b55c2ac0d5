"""Kernels that only the data movers run. Each of a core's two movers is a worker of its own."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from ttweave.device_ir.chip import Chip, ceil_div
from ttweave.device_ir.launch import READER, WRITER, Buffer, Kernel, Launch
from ttweave.device_ir.needs import KB
from ttweave.device_ir.program import STORAGES, TILE, UINT32, Spec
from ttweave.device_ir.region import Region
from ttweave.device_ir.timing import STARTUP, Cycles
from ttweave.kernels.text import filled, mover

_KINDS = {"i32": 0, "ui32": 1, "f32": 2}  # as `Order` numbers them
_TOTAL = 3
_BLOCK_WORDS = 16


class Work(NamedTuple):
    """`sources` follow what all workers share. `blocks` are the words of L1 that a worker
    allocates, and `counters` the semaphores that it has. The busiest runs about so many
    `instructions`. `passes` are as for a launch."""

    sources: tuple[str, ...]
    workers: int
    arguments: Sequence[int]
    blocks: Sequence[int]
    counters: int = 0
    instructions: float = 0
    passes: tuple[float, ...] = ()


@cache
def _source(names: tuple[str, ...]) -> str:
    return "\n".join([mover("worker.h"), *map(filled, ("matrix.h", *names))])


def launch(work: Work, region: Region, matrices: Sequence[Spec], chip: Chip) -> Launch:
    """`matrices` are the tensors that the kernel reads as a `Matrix`, before its own arguments."""
    size = 4 * sum(rounded_up(words, _BLOCK_WORDS) for words in work.blocks)
    given = [chip.columns, work.workers, size]
    for spec in matrices:
        given += [item_bytes(spec), spec.tiled, *(1, *spec.shape)[-2:]]
    arguments = tuple(map(int, (*given, *work.arguments)))
    kernels = tuple(
        Kernel(role, _source(work.sources), (number, *arguments))
        for number, role in enumerate((READER, WRITER))
    )
    arena = Buffer(UINT32, KB, ceil_div(2 * size, KB) + 1)  # one more, since a worker aligns it
    cores = chip.first_cores(ceil_div(work.workers, 2))
    cycles = Cycles(movers=STARTUP + work.instructions)
    return Launch(
        region, cores, kernels, (arena,), 2 * work.counters, cycles=cycles, passes=work.passes
    )


def most_workers(chip: Chip) -> int:
    return 2 * chip.cores


def turns(units: int, chip: Chip) -> int:
    """The most units of work that fall to one worker."""
    return ceil_div(units, most_workers(chip))


def item_bytes(spec: Spec) -> int:
    return int(STORAGES[spec.storage].item_bytes)


def rounded_up(count: int, multiple: int = TILE) -> int:
    return ceil_div(count, multiple) * multiple


def chunk_size(size: int, lines: int, most: int, chip: Chip, least: int = TILE) -> int:
    """Cuts so many lines of this size evenly, in whole tiles, until all workers have work."""
    parts = max(most_workers(chip) // lines, ceil_div(size, most))
    return max(least, rounded_up(ceil_div(size, parts)))


def order(dtype: str, *, descending: bool = False, nans: str = "largest") -> list[int]:
    """The arguments of an `Order`. `nans` is as for `kernel.rank`."""
    kind = _TOTAL if nans == "signed" else _KINDS[dtype]
    return [kind, descending, descending == (nans == "largest")]
