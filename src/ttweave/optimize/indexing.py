"""Drops the wrapping, clamping and guarding of an index that is provably in range, and gives each
look-up one form."""

import math

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.ops.movement import replaced
from ttweave.canonical_ir.ops.structure import CHECK_DIVISOR, CHECK_INDEX
from ttweave.canonical_ir.types import I32
from ttweave.optimize.bounds import bounds
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import alone, rebuilt

RULES = Rules()


def _range(value: Value) -> tuple[float, float]:
    """An end of the device's range is no bound on the source's 64-bit value."""
    low, high = bounds(value)
    if value.dtype.bits < 64:
        return low, high
    return -math.inf if low == I32.lowest else low, math.inf if high == I32.highest else high


@RULES.on(ops.LT, ops.LE, ops.MAXIMUM, ops.MINIMUM)
def ranges_apart(node: Value) -> Value | None:
    """Integers whose ranges do not overlap need no comparing."""
    a, b = node.operands
    if not a.dtype.is_integer:
        return None
    (a_low, a_high), (b_low, b_high) = _range(a), _range(b)
    if a_high > b_low and b_high > a_low:
        return None
    if node.op in (ops.MAXIMUM, ops.MINIMUM):
        smaller, larger = (a, b) if a_high <= b_low else (b, a)
        return tt.broadcast_to(larger if node.op is ops.MAXIMUM else smaller, node.shape)
    gap = 1 if node.op is ops.LT else 0  # ranges that touch decide only one of < and <=
    if a_high + gap <= b_low:
        return tt.full_like(node, True)
    return tt.full_like(node, False) if b_high < a_low + gap else None


@RULES.on(CHECK_INDEX, CHECK_DIVISOR)
def check_that_cannot_fail(check: Value) -> Value | None:
    """It has no effect, so it leaves the graph's roots."""
    (value,), attrs = check.operands, check.attrs
    low, high = bounds(value)
    if check.op is CHECK_INDEX:
        holds = attrs["low"] <= low and high <= attrs["high"]
    else:
        holds = not low <= 0 <= high
    if not holds:
        return None
    check.graph.roots.remove(check)
    return value


@RULES.on(ops.GATHER, ops.EMBEDDING)
def regular_positions(node: Value) -> Value | None:
    """An index that has become a constant may be a slice, a reversal or a repeat."""
    x, index = node.operands if node.op is ops.GATHER else node.operands[::-1]
    axis, positions = node.attrs.get("dim", 0), tt.unbroadcast(index)
    if positions.op is not ops.CONSTANT:
        return None
    if node.op is ops.GATHER:
        if positions.size != positions.shape[axis]:
            return None
        index = tt.broadcast_to(tt.reshape(positions, [-1]), [index.shape[axis]])
    elif x.op is ops.RESHAPE and x.operands[0].shape[:1] == x.shape[:1]:
        (x,) = x.operands
    taken = tt.take_regular(x, index, axis, may_reverse=True)
    return taken and tt.reshape(taken, node.shape)


@RULES.on(ops.RESHAPE)
def embedding_in_final_shape(node: Value) -> Value | None:
    """reshape(embedding(i)) = embedding(reshape(i)), if the rows stay whole"""
    (rows,) = node.operands
    if rows.op is not ops.EMBEDDING or node.shape[-1:] != rows.shape[-1:] or not alone(rows):
        return None
    index, table = rows.operands
    if index.op not in (ops.RESHAPE, ops.CONSTANT) and index.shape != (*node.shape[:-1], 1):
        return None
    return ops.EMBEDDING(tt.reshape(index, node.shape[:-1]), table)


@RULES.on(ops.EMBEDDING)
def table_of_moved_axis(node: Value) -> Value | None:
    """Rows of moveaxis(x, a, 0) are taken along axis a of x itself."""
    index, table = node.operands
    moved = table.operands[0] if table.op is ops.RESHAPE and alone(table) else table
    if moved.op is not ops.PERMUTE or moved.static or not alone(moved):
        return None
    (x,), (axis, *rest) = moved.operands, moved.attrs["permutation"]
    if rest != sorted(rest) or moved.shape[0] != table.shape[0] or math.prod(x.shape[:axis]) == 1:
        return None
    return tt.reshape(tt.moveaxis(tt.take(x, tt.reshape(index, [-1]), axis), axis, 0), node.shape)


@RULES.on(ops.SLICE)
def unused_spare_row(node: Value) -> Value | None:
    """A write out of range goes to a row of padding, which is cut off again. If none can be out of
    range, neither is needed."""
    (written,) = node.operands
    if written.op is not ops.SCATTER or written.operands[0].op is not ops.PAD or not alone(written):
        return None
    (padded, index, updates), axis = written.operands, written.attrs["dim"]
    (x,), (low, high) = padded.operands, _range(index)
    behind = padded.shape == replaced(x.shape, axis, padded.shape[axis])
    behind = behind and not any(padded.attrs["padding"][::2])
    unused = behind and 0 <= low <= high < x.shape[axis]
    unused = unused and node.attrs["ends"] == node.shape == x.shape
    return rebuilt(written, x, index, updates) if unused else None
