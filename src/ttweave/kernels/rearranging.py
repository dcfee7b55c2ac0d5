"""The kernel for a permute or a broadcast that keeps runs of 16 elements together, between tensors
in tiles of any shapes. It cuts an image into patches, or upsamples one, in a single pass."""

import itertools
import math
from functools import lru_cache

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.types import Shape
from ttweave.device_ir.chip import Chip, ceil_div
from ttweave.device_ir.launch import Launch
from ttweave.device_ir.program import STORAGES, Spec, tiles
from ttweave.device_ir.region import Operation, Region
from ttweave.kernels.workers import Work, launch, most_workers, turns

_PIECE, _LINES = 16, 8
_MOST_COPIES = 64  # of an element; one worker writes them all


@lru_cache(1024)
def rearranging_launch(
    before: Shape, after: Shape, order: Shape | None, specs: tuple[Spec, Spec], chip: Chip
) -> Launch | None:
    """A permute in this `order`, or else a broadcast, of an array of the shape `before`. `specs`
    are the forms of the two arrays. None if the kernel cannot do it."""
    (x, result), last = specs, len(before) - 1
    if before[-1] != after[-1] or (order and order[-1] != last):
        return None
    copies = math.prod(after) // math.prod(before)
    if (
        any(shape[-1] % _PIECE for shape in (before, x.shape, result.shape))
        or copies > _MOST_COPIES
    ):
        return None
    sizes, counts = ((*shape[:-1], shape[-1] // _PIECE) for shape in (before, after))
    strides = [math.prod(counts[axis + 1 :]) for axis in range(last + 1)]
    if order:
        strides = [strides[order.index(axis)] for axis in range(last + 1)]
        step, offsets = (ops.PERMUTE.name, (("permutation", order),)), [0]
    else:
        repeats = zip(sizes, counts, strides, strict=True)
        runs = (range(0, count // size * stride, stride) for size, count, stride in repeats)
        step, offsets = (
            (ops.BROADCAST.name, (("shape", after),)),
            [*map(sum, itertools.product(*runs))],
        )
    axes = [axis for axis in range(last, -1, -1) if sizes[axis] > 1]
    units = math.prod(x.shape[:-2]) * ceil_div(x.shape[-2], _LINES) * tiles(x.shape[-1])
    arguments = [units, len(axes), copies, *(sizes[a] for a in axes), *(strides[a] for a in axes)]
    pieces = min(_LINES, x.shape[-2]) * min(2, x.shape[-1] // _PIECE)
    work = Work(
        ("rearrange.cpp",),
        min(units, most_workers(chip)),
        [*arguments, *offsets],
        [2 * _LINES * _PIECE],
        instructions=turns(units, chip) * (130 + pieces * (10 + 9 * len(axes) + 70 * copies)),
    )
    dtype = STORAGES[x.storage].dtype.name
    steps = (
        Operation(ops.RESHAPE.name, dtype, (0,), (("shape", before),)),
        Operation(step[0], dtype, (1,), step[1]),
    )
    return launch(work, Region((dtype,), steps, (2,)), specs, chip)
