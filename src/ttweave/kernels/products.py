"""The kernels of a float32 matmul, whose factors `digits` has split. They add the bias, apply the
activation, and give each NaN and infinity its due."""

import itertools
import math
from functools import cache, lru_cache
from typing import NamedTuple

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.types import Shape
from ttweave.device_ir.chip import ACCUMULATOR, Chip, ceil_div, tile_bytes
from ttweave.device_ir.launch import COMPUTE, READER, WRITER, Buffer, Kernel, Launch
from ttweave.device_ir.needs import KB
from ttweave.device_ir.ops import GELU_FORMS
from ttweave.device_ir.program import BFLOAT16, FLOAT32, MAX_RANK, UINT32, Spec, tiles
from ttweave.device_ir.region import Operation, Region
from ttweave.device_ir.timing import Cycles
from ttweave.kernels.operands import walk
from ttweave.kernels.text import filled, mover
from ttweave.kernels.vector_code import compute_source
from ttweave.kernels.vector_ops import FLOAT, vector_op

_DIGIT_BYTES = tile_bytes(BFLOAT16)
_REGISTERS = 4  # tiles that they sum at a time, in a column
_BLOCKS = (1, 2, 3, 4, 8)  # tiles along a side
_TEAMS = (1, 2, 4, 8)  # cores along a side; each one in a chain delays the start of the next
_STEP_BYTES, _DEEPEST = (
    192 * KB,
    8,
)  # of both factors in a core, and their tiles along the inner axis
_CYCLES_PER_PAIR = 44  # of digits: two or three passes of 16 instructions, and their loop
_CYCLES_PER_SPAN = 300  # to add a tile of the registers to its sums
_SPANS = {2: 32, 4: 1}
"""By the count of digits, the tiles of the inner axis that the registers may sum, if that is more
than a step. They round ties upwards, which biases the small terms of each later step."""
_LIKELY_IN_L1 = 256 * KB  # for each core
_TRAFFIC_WEIGHT = 0.05  # among forms that are as fast, the one that reads less


def activation_op(name: str | None) -> Operation | None:
    """From its name in the binary format."""
    if name in GELU_FORMS:
        return Operation(ops.GELU.name, FLOAT, (), (("approximate", GELU_FORMS[name]),))
    return Operation(name, FLOAT) if name else None


class Product(NamedTuple):
    """The factors' shapes as they are held. The right one is a matrix or has the left one's rank,
    and then axes of size 1 broadcast. Its inner axis is its last if it is `transposed`."""

    left: Shape
    right: Shape
    transposed: bool
    has_bias: bool
    activation: Operation | None
    digits: int

    @property
    def shape(self) -> Shape:
        batch = map(max, self.left[:-2], self.right[:-2] or self.left[:-2], strict=True)
        return *batch, self.left[-2], self.right[-2 if self.transposed else -1]


class _Blocks(NamedTuple):
    """A core computes `rows` by `columns` tiles at a time, in a team of `down` by `across` cores,
    and takes `depth` tiles of the inner axis in a step. Its registers sum a `span` at a stretch."""

    rows: int
    columns: int
    down: int
    across: int
    depth: int
    span: int

    def turns(self, rows: int, columns: int) -> tuple[int, int]:
        return ceil_div(rows, self.rows * self.down), ceil_div(columns, self.columns * self.across)

    def cycles(self, inner: int, digits: int, chip: Chip) -> Cycles:
        """For one block."""
        spans = ceil_div(inner, self.span)
        each = inner * digits**2 * _CYCLES_PER_PAIR + spans * _CYCLES_PER_SPAN
        passed = 2 * (self.rows + self.columns) * inner * digits * _DIGIT_BYTES
        return Cycles(tensix=self.rows * self.columns * each, noc=passed / chip.link_rate)


@lru_cache(4096)
def _blocks(batch: int, rows: int, inner: int, columns: int, digits: int, chip: Chip) -> _Blocks:
    line, tile = inner * digits * _DIGIT_BYTES, digits * _DIGIT_BYTES
    is_near = batch * rows * line <= chip.cores * _LIKELY_IN_L1

    def sides(lines: int) -> list[tuple[int, int, int]]:
        pairs = itertools.product(_BLOCKS, _TEAMS)
        useful = [(b, t) for b, t in pairs if b * t < 2 * lines and b * (t - 1) < lines]
        return [(block, team, ceil_div(lines, block * team)) for block, team in useful]

    choices = []
    for (height, down, tall), (width, across, wide) in itertools.product(
        sides(rows), sides(columns)
    ):
        if not (teams := chip.cores // (down * across)):
            continue
        depth = max(1, min(inner, _DEEPEST, _STEP_BYTES // ((height + width) * tile)))
        steps = max(1, _SPANS[digits] // depth) if height <= _REGISTERS and width == 1 else 1
        blocks = _Blocks(height, width, down, across, depth, steps * depth)
        working = ceil_div(batch * tall * wide, teams) * max(blocks.cycles(inner, digits, chip))
        left, right = (batch * n * line / chip.dram_rate for n in (rows * wide, columns * tall))
        starting = max(height * across, width * down) * depth * tile / chip.link_rate
        cycles = max(working, right if is_near else left + right) + starting
        cycles += _TRAFFIC_WEIGHT * (left + right + working)
        choices.append((cycles, blocks))
    return min(choices)[1]


def _buffers(blocks: _Blocks, digits: int) -> tuple[Buffer, ...]:
    """In the order in which the sources name them."""
    line = 2 * blocks.depth * digits
    return (
        Buffer(BFLOAT16, _DIGIT_BYTES, blocks.rows * line),
        Buffer(BFLOAT16, _DIGIT_BYTES, blocks.columns * line),
        Buffer(FLOAT32, ACCUMULATOR, blocks.rows * blocks.columns, direct=True),
        Buffer(FLOAT32, ACCUMULATOR, blocks.columns, direct=True),
        Buffer(FLOAT32, ACCUMULATOR, 2),
        Buffer(UINT32, 64, 2),
        Buffer(UINT32, 64, 2),
        Buffer(UINT32, 2 * digits * _DIGIT_BYTES + 256, 1),
    )


@cache
def _compute_source(activation: Operation | None, digits: int) -> str:
    code = vector_op(activation, FLOAT).code.format("x") if activation else "x"
    functions, buffers = [filled("product.h", activated=code)], _buffers(_Blocks(*[1] * 6), digits)
    return compute_source("product_compute.cpp", functions, 2, buffers, {"digits": digits})


def _region(product: Product) -> Region:
    pairs, steps = product.digits // 2, list[Operation]()
    count = 2 * pairs + product.has_bias

    def add(op: str, *operands: int, **attrs: object) -> int:
        steps.append(Operation(op, FLOAT, operands, tuple(attrs.items())))
        return count + len(steps) - 1

    right, rank = pairs, len(product.right)
    if product.transposed:
        right = add(ops.PERMUTE.name, right, permutation=(*range(rank - 2), rank - 1, rank - 2))
    bias = [count - 1] * product.has_bias
    result = add(ops.LINEAR.name if bias else ops.MATMUL.name, 0, right, *bias)
    if product.activation:
        result = add(product.activation.op, result, **dict(product.activation.attrs))
    return Region((FLOAT,) * count, tuple(steps), (result,))


@lru_cache(4096)
def product_launch(product: Product, chip: Chip) -> Launch:
    """Its inputs are the left factor's digits, the right one's, and the bias as a row."""
    left, right, transposed, has_bias, activation, digits = product
    *batch, height, width = product.shape
    inner, rows, columns = tiles(left[-1]), tiles(height), tiles(width)
    batches = [left[:-2], right[:-2]]
    if len(right) == 2:
        batch, batches, rows = [], [(), ()], Spec(left, FLOAT32).grid[0]
    sizes, strides = walk(tuple(batch), batches, [rows * inner, columns * inner], MAX_RANK - 2)
    blocks = _blocks(math.prod(batch), rows, inner, columns, digits, chip)
    team = blocks.down * blocks.across
    units = math.prod([*batch, *blocks.turns(rows, columns), team])
    cores = min(units, chip.cores // team * team)
    common = chip.columns, cores, units, inner, blocks.depth
    moving = (
        *(*common, int(transposed), len(sizes), *sizes),
        *(rows, blocks.rows, blocks.down, inner, 1, *strides[0]),
        *(columns, blocks.columns, blocks.across),
        *((inner, 1) if transposed else (1, columns)),
        *strides[1],
    )
    computing = *common, blocks.span, blocks.rows, blocks.columns, int(transposed), int(has_bias)
    kernels = (
        Kernel(READER, mover("product_mover.cpp", side=0, digits=digits), moving),
        Kernel(WRITER, mover("product_mover.cpp", side=1, digits=digits), moving),
        Kernel(COMPUTE, _compute_source(activation, digits), computing),
    )
    buffers = _buffers(blocks, digits)
    return Launch(
        _region(product),
        chip.first_cores(cores),
        kernels,
        buffers,
        semaphores=4,
        all_registers=True,
        cycles=Cycles(*(ceil_div(units, cores) * n for n in blocks.cycles(inner, digits, chip))),
        passes=tuple(n for n in reversed(blocks.turns(rows, columns)) for _ in range(digits // 2)),
        multiply_adds=math.prod(product.shape) * left[-1],
    )
