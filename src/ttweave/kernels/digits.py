"""The kernels that split a float32 factor into digits, which the matrix unit can multiply.

The unit rounds each product to 11 bits of the largest among eight. It has nothing to round if both
factors are whole numbers of 6 bits, on a scale that those eight share. Two bfloat16 digits take the
place of a float32, so a result is declared as float32, but only `products` can read it.
"""

import math
from functools import cache, lru_cache
from typing import NamedTuple

from ttweave.canonical_ir.types import Shape
from ttweave.device_ir import ops
from ttweave.device_ir.chip import Chip, ceil_div
from ttweave.device_ir.launch import COMPUTE, READER, WRITER, Kernel, Launch
from ttweave.device_ir.program import BFLOAT16, FLOAT32, TILE, Spec
from ttweave.device_ir.region import Operation, Region
from ttweave.device_ir.timing import STARTUP, Cycles
from ttweave.kernels.text import filled, mover, share
from ttweave.kernels.vector_code import compute_source, lane_buffer
from ttweave.kernels.vector_ops import FLOAT

FACE = TILE // 2


class View(NamedTuple):
    """What to split: a tensor of this `shape`, which the `steps` make from the kernel's input, and
    the `reader` that fetches its tiles. Each step takes the one before it."""

    shape: Shape
    steps: tuple[tuple[str, tuple[tuple[str, object], ...]], ...]
    reader: tuple[str, tuple[int, ...]]


def tile_reader(start: int, *axes: tuple[int, int]) -> tuple[str, tuple[int, ...]]:
    """Each axis is a count of tiles and their stride, from the innermost out."""
    sizes, strides = zip(*axes, strict=True)
    return mover("digits_reader.cpp"), (start, len(axes), *sizes, *strides)


def whole(spec: Spec) -> View:
    return View(spec.shape, (), tile_reader(0, (math.prod(spec.grid), 1)))


def window_reader(
    image: Shape, held: Spec, windows: Shape, attrs: dict[str, Shape]
) -> tuple[str, tuple[int, ...]]:
    """For `ops.WINDOWS`, whose result has the shape `windows`. The channels fill whole faces, and
    are the last axis of the tensor that is `held`."""
    arguments = [image[0], image[3] // FACE, held.shape[-2]]
    for axis in (0, 1):
        arguments += [image[axis + 1], windows[axis + 1]]
        arguments += [attrs[name][axis] for name in ("kernel", "stride", "padding", "dilation")]
    return mover("windows_reader.cpp"), tuple(arguments)


_BUFFERS = lane_buffer(Spec((), FLOAT32), 2), lane_buffer(Spec((), BFLOAT16), 8)


@cache
def _compute_source(digits: int, is_across: bool) -> str:
    functions = [filled("digits.h", digits=digits, is_across=is_across)]
    return compute_source("digits_compute.cpp", functions, digits, _BUFFERS, {"digits": digits})


@lru_cache(4096)
def digits_launch(view: View, digits: int, is_across: bool, chip: Chip) -> Launch:
    """It has a result for each two digits. The inner axis is the last if `is_across`."""
    steps = [*view.steps, (ops.DIGITS.name, (("count", digits),))]
    operations = tuple([Operation(op, FLOAT, (n,), attrs) for n, (op, attrs) in enumerate(steps)])
    region = Region((FLOAT,), operations, (len(steps),) * (digits // 2))
    cores, dealt = share(math.prod(Spec(view.shape, FLOAT32).grid), chip)
    kernels = (
        Kernel(READER, view.reader[0], (*dealt, *view.reader[1])),
        Kernel(WRITER, mover("digits_writer.cpp"), dealt),
        Kernel(COMPUTE, _compute_source(digits, is_across), (*dealt, *view.shape[-2:])),
    )
    own, is_gathered = ceil_div(dealt[-1], chip.cores), ops.WINDOWS.name in dict(view.steps)
    cycles = Cycles(
        movers=STARTUP + own * (3000 if is_gathered else 100 * digits),
        threads=STARTUP + own * 680 * digits,
    )
    return Launch(region, cores, kernels, _BUFFERS, all_registers=digits >= 4, cycles=cycles)
