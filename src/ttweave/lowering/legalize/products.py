"""Products that the matrix unit cannot do well enough.

It reads about 11 bits of each factor, and rounds each term to 11 bits of the largest beside it, so
splitting a float into a high and a low part gains nothing. The vector unit keeps every bit.
"""

import math
import operator
from functools import reduce

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import F32, I32
from ttweave.device_ir import kernels
from ttweave.device_ir.program import TILE, tiles
from ttweave.lowering.legalize import convolution, limits
from ttweave.optimize.bounds import within
from ttweave.optimize.driver import Rules

RULES = Rules()

SHORT = TILE // 2
"""A float32 sum of fewer terms is a rotation, a change of colour space or a filter more often than
a layer. It needs its digits, and would leave the matrix unit mostly working on padding."""
_TERMS_AT_ONCE = 1 << 22
_DENSE_AT_ONCE = 1 << 24  # weights that a grouped filter may grow to
_TAPS = 128  # the most that are summed one by one
_TAPS_PER_PART = 2  # so many take as many device programs as one convolution


def _term_by_term(node: Value) -> Value:
    """Multiplies and sums elementwise, in as many pieces as keep the terms to a bounded size."""
    a, b, *bias = node.operands
    inner = a.shape[-1]
    columns_held = tiles(node.shape[-1]) * TILE
    fitting = _TERMS_AT_ONCE // (node.size // node.shape[-1] * columns_held)
    step = max(1, fitting // TILE * TILE, inner // 64)
    terms = []
    for start in range(0, inner, step):
        rows = tt.slice_axis(a, -1, start, start + step)
        columns = tt.slice_axis(b, -2, start, start + step)
        if rows.shape[-1] == 1:
            terms.append(rows * columns)
        else:
            terms.append(tt.sum(tt.unsqueeze(rows, -1) * tt.unsqueeze(columns, -3), -2))
    return reduce(operator.add, [*terms, *bias])


def _digits(x: Value) -> list[tuple[int, Value]]:
    low = x & 15
    return [(1, tt.cast(low, F32)), (16, tt.cast(x - low, F32) * (1 / 16))]


@RULES.on(ops.MATMUL, ops.LINEAR)
def product(node: Value) -> Value | None:
    """The matrix unit is exact on 4-bit digits, so bytes take four products."""
    a, b, *bias = node.operands
    inner = a.shape[-1]
    if node.dtype is not I32:
        return _term_by_term(node) if node.dtype is F32 and inner < SHORT else None
    if not (SHORT <= inner <= 1 << 16 and within(a, -255, 255) and within(b, -255, 255)):
        return _term_by_term(node)
    terms = [
        kernels.TYPECAST(tt.matmul(x, y), dtype=I32) * (left * right)
        for left, x in _digits(a)
        for right, y in _digits(b)
    ]
    return reduce(operator.add, [*terms, *bias])


def _is_depthwise(node: Value) -> bool:
    return bool(node.attrs["groups"] == node.operands[0].shape[3] == node.shape[3])


def _is_depthwise_row(node: Value) -> bool:
    x, weight, *_ = node.operands
    return x.shape[1] == weight.shape[2] == 1 and _is_depthwise(node)


@RULES.on(ops.CONV2D)
def depthwise_row(node: Value) -> Value | None:
    """TT-NN has a special kernel for a depthwise convolution of one row, which drops taps. A short
    filter is summed tap by tap. Otherwise a second row of zero weights, which only ever meets
    padding, selects the general kernel."""
    if not _is_depthwise_row(node):
        return None
    (x, weight, *bias), attrs = node.operands, node.attrs
    if weight.shape[3] < SHORT:
        return convolution.by_taps(node)
    if other := _without_kernel(node, 2):
        return other
    top, left, bottom, right = attrs["padding"]
    taller = {
        "padding": (top, left, bottom + top + 1, right),
        "dilation": (top + 1, attrs["dilation"][1]),
    }
    # As a matrix, the weight is tiled without padding each filter to a tile.
    rows = tt.pad_axis(tt.reshape(weight, (-1, weight.shape[3])), 1, 0, weight.shape[3])
    return node.op(x, tt.reshape(rows, (-1, 1, 2, weight.shape[3])), *bias, **attrs | taller)


@RULES.on(ops.CONV2D)
def large_convolution(node: Value) -> Value | None:
    return _without_kernel(node, node.operands[1].shape[2])


def _without_kernel(node: Value, height: int) -> Value | None:
    """Another form, if the kernel cannot take the filter when it is `height` taps high. TT-NN
    fills a grouped filter with zeros until it is dense, so parts of it take less memory."""
    (x, weight, *_), groups = node.operands, node.attrs["groups"]
    channels, filters, width = x.shape[3], node.shape[3], weight.shape[3]
    parts = -(-channels * filters * height * width // _DENSE_AT_ONCE) if groups > 1 else 1
    if parts == 1:
        return (
            None if limits.suits_convolution(node, height, groups) else convolution.by_matmul(node)
        )
    if _is_depthwise(node) and math.prod(weight.shape[2:]) <= min(parts * _TAPS_PER_PART, _TAPS):
        return convolution.by_taps(node)
    aligned = TILE // math.gcd(TILE, weight.shape[1])
    count = max(1, groups // parts // aligned) * aligned
    if count * parts <= max(groups, parts) and limits.suits_convolution(node, height, count):
        return convolution.by_groups(node, count)
    return convolution.by_matmul(node)
