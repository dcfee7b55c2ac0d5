"""The needs of L1 that many device ops share.

Each figure for L1 is an upper bound on what TT-NN's graph capture shows on the mock device, which
`benchmarks/l1_model.py` checks.
"""

from collections.abc import Callable
from typing import NamedTuple

from ttweave.device_ir.chip import Chip, tile_bytes
from ttweave.device_ir.program import STORAGES, Instruction, Spec, tiles

KB = 1024
SMALL_BUFFERS = 64 * KB  # a few tiles for each input and result, which any op may take
_DRAM_ALIGNMENT = 64


class Scratch(NamedTuple):
    """The bytes that an op takes in each core while it runs, beside its inputs and results.
    Circular buffers fill L1 from the bottom, and temporary tensors from the top."""

    circular: int
    temporary: int = 0


type Model = Callable[[Instruction, Chip], Scratch | None]


def tile_row(*specs: Spec) -> int:
    """The bytes of the widest row of tiles."""
    return max(tiles(spec.shape[-1]) * tile_bytes(spec.storage) for spec in specs)


def all_of_l1(_step: Instruction, _chip: Chip) -> None:
    """For an op whose needs are not known. All tensors are in DRAM while it runs."""


def streaming(_step: Instruction, _chip: Chip) -> Scratch:
    return Scratch(SMALL_BUFFERS)


def with_copies_of_input(step: Instruction, chip: Chip) -> Scratch:
    """For an op that may transpose its input and then pad it."""
    return Scratch(SMALL_BUFFERS + 32 * KB, 2 * chip.share(step.inputs[0].spec))


def by_rows(rows: int, copies: int = 0) -> Model:
    """Holds so many rows of tiles, and makes so many copies of all its tensors."""

    def model(step: Instruction, chip: Chip) -> Scratch:
        specs = step.specs
        held = sum(max(chip.share(s._replace(tiled=t)) for t in (True, False)) for s in specs)
        return Scratch(rows * tile_row(*specs) + SMALL_BUFFERS, copies * held)

    return model


def if_rows_align(inner: Model) -> Model:
    """For ops that work on row-major rows. L1 aligns a row to 16 bytes and DRAM to 64, and these
    ops mix the two up, so only rows that suit both may be in L1."""

    def model(step: Instruction, chip: Chip) -> Scratch | None:
        sizes = (spec.shape[-1] * STORAGES[spec.storage].item_bytes for spec in step.specs)
        return None if any(size % _DRAM_ALIGNMENT for size in sizes) else inner(step, chip)

    return model
