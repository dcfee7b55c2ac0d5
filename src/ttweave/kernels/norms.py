"""The kernels of a layer norm or an RMS norm in bfloat16. A core takes four rows at a time, where
TT-NN's takes 32, so few rows are spread over eight times as many cores."""

import math
from functools import cache, lru_cache

from ttweave.canonical_ir.types import Shape
from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.chip import ACCUMULATOR, Chip, ceil_div, tile_bytes
from ttweave.device_ir.launch import COMPUTE, READER, WRITER, Buffer, Kernel, Launch
from ttweave.device_ir.program import BFLOAT16, FLOAT32, TILE
from ttweave.device_ir.timing import Cycles
from ttweave.kernels.text import float_bits, mover, share, source
from ttweave.kernels.vector_code import MOST_TILES, compute_source
from ttweave.kernels.views import Steps

_TILE_BYTES = tile_bytes(BFLOAT16)
_ROWS, _STRIP = 4, 256  # of a unit, and the columns of a page of them
_WIDEST = 16384
_MOST_TURNS = 3  # TT-NN's kernel does a tile of rows in about the time of so many units


def _units(shape: Shape) -> int:
    return math.prod(shape[:-2]) * ceil_div(shape[-2], _ROWS)


def norm_is_faster(shape: Shape, chip: Chip) -> bool:
    """Than TT-NN's, if it can be used at all."""
    fits = shape[-1] % TILE == 0 and shape[-1] <= _WIDEST
    return fits and _units(shape) <= _MOST_TURNS * chip.cores


def _buffers(width: int) -> tuple[Buffer, ...]:
    """In the order in which the sources name them."""
    row = Buffer(BFLOAT16, _TILE_BYTES, ceil_div(width, TILE * TILE))
    statistics = Buffer(FLOAT32, ACCUMULATOR, 1, direct=True)
    return (
        row._replace(pages=2 * ceil_div(width, _STRIP)),
        row,
        row,
        statistics,
        row._replace(pages=4),
    )


@cache
def _compute_source() -> str:
    functions = [source("norm_vectors.h")]
    return compute_source("norm_compute.cpp", functions, MOST_TILES, None, {})


@lru_cache(1024)
def norm_launch(shape: Shape, affine: int, centres: bool, epsilon: float, chip: Chip) -> Launch:
    """So many `affine` inputs follow the first: the weight and the bias, each one row-major row."""
    width, (cores, dealt) = shape[-1], share(_units(shape), chip)
    moving = *dealt, width, ceil_div(shape[-2], _ROWS)
    computing = *dealt, width, int(centres), affine, float_bits(1 / width), float_bits(epsilon)
    kernels = (
        Kernel(READER, mover("norm_mover.cpp", reads=True), moving),
        Kernel(WRITER, mover("norm_mover.cpp", reads=False), moving),
        Kernel(COMPUTE, _compute_source(), computing),
    )
    steps = Steps(*["bf16"] * (1 + affine))
    region = steps.region(
        steps.add(ttnn.NORM, *range(1 + affine), centres=centres, epsilon=epsilon)
    )
    turns = ceil_div(dealt[2], dealt[1])
    cycles = Cycles(
        threads=450 + turns * (500 + width * (1.1 + 0.75 * centres + 0.7 * affine)),
        movers=450 + turns * width * 1.5,
        noc=(turns * 2 * _ROWS + affine) * width * 2 / chip.link_rate,
    )
    filled = ceil_div(shape[-2], _ROWS) * _ROWS / (ceil_div(shape[-2], TILE) * TILE)
    passes = filled, *[dealt[1]] * affine, filled
    return Launch(
        region, cores, kernels, _buffers(width), all_registers=True, cycles=cycles, passes=passes
    )
