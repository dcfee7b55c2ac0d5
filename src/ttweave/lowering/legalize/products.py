"""Matmuls that are not for the matrix unit as they stand: short float32 sums, and integers."""

import operator
from functools import reduce

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import F32, I32
from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.program import TILE, tiles
from ttweave.optimize.bounds import within
from ttweave.optimize.driver import Rules

RULES = Rules()

SHORT = TILE // 2
"""A float32 sum of fewer terms is a rotation, a change of colour space or a filter more often than
a layer. It needs its digits, and would leave the matrix unit mostly working on padding."""
_TERMS_AT_ONCE = 1 << 22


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
    """The matrix unit is exact on 4-bit digits, so bytes take four matmuls."""
    a, b, *bias = node.operands
    inner = a.shape[-1]
    if node.dtype is not I32:
        return _term_by_term(node) if node.dtype is F32 and inner < SHORT else None
    if not (SHORT <= inner <= 1 << 16 and within(a, -255, 255) and within(b, -255, 255)):
        return _term_by_term(node)
    terms = [
        tt.cast(ttnn.MIXED_MATMUL(x, y, dtype=F32), I32) * (left * right)
        for left, x in _digits(a)
        for right, y in _digits(b)
    ]
    return reduce(operator.add, [*terms, *bias])
