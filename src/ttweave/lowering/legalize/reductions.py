"""Reductions, scans and sorting. A kernel of our own reduces along the last axis."""

import math
import operator
from itertools import groupby

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BF16, F32, F64, I32, U32
from ttweave.device_ir import ops as ttnn
from ttweave.lowering.legalize.element_types import SIGN_BIT, refuse_wide_constant, retyped
from ttweave.optimize.driver import Rules

RULES = Rules()

_PAIRS_AT_ONCE = 1 << 22


def _runs(axes: tuple[int, ...], shape: tuple[int, ...]) -> list[list[int]]:
    """The reduced axes, in groups that no kept axis of any size separates."""
    wide = [axis for axis, size in enumerate(shape) if size > 1]
    return [list(run) for reduced, run in groupby(wide, axes.__contains__) if reduced]


def _as_columns(node: Value) -> Value:
    """The operand as [kept before, reduced, kept after], without a last axis of size 1."""
    (x,), axes = node.operands, node.attrs["dim_arg"]
    outer, inner = math.prod(x.shape[: axes[0]]), math.prod(x.shape[axes[-1] + 1 :])
    return tt.reshape(x, (outer, -1, inner) if inner > 1 else (outer, -1))


@RULES.on(ops.SUM, ops.MEAN, ops.PROD, ops.MAX, ops.MIN, ops.ALL, ops.ANY)
def one_run_at_a_time(node: Value) -> Value | None:
    (x,) = node.operands
    runs = _runs(node.attrs["dim_arg"], x.shape)
    if len(runs) < 2:
        return None if runs else x
    if node.dtype is BF16 and node.op not in (ops.MAX, ops.MIN):
        return tt.cast(node.op(tt.widened(x), **node.attrs), BF16)
    for run in runs:
        x = node.op(x, dim_arg=tuple(run), keep_dim=True)
    return x


def _padded_to_power_of_two(x: Value, axis: int, fill: float) -> Value:
    size = x.shape[axis]
    return tt.pad_axis(x, axis, 0, (1 << (size - 1).bit_length()) - size, fill)


@RULES.on(ops.SUM, ops.MEAN, ops.PROD, ops.MAX, ops.MIN)
def along_columns(node: Value) -> Value | None:
    """TT-NN reduces float32 through 19 bits, except for a mean, whose scaling is exact over a
    power of two. It has no product, and its maximum misplaces the lowest int32."""
    (x,), axes = node.operands, node.attrs["dim_arg"]
    wide = [axis for axis in axes if x.shape[axis] > 1]
    if wide == [x.rank - 1] or (node.op, node.dtype) in ttnn.EXACT or node.dtype is F64:
        return None
    columns = _as_columns(node)
    if node.op is ops.MEAN and columns.rank == 3:
        return None
    if node.op is ops.SUM and columns.rank == 3:
        padded = _padded_to_power_of_two(columns, 1, 0)
        return tt.reshape(tt.mean(padded, 1, keep=True) * padded.shape[1], node.shape)
    rows = tt.moveaxis(columns, 1, -1)
    return tt.reshape(node.op(rows, dim_arg=(rows.rank - 1,), keep_dim=True), node.shape)


def _flipped(bits: Value) -> Value:
    """Turns a float's bits into integers that order as the floats do."""
    return tt.where(bits < 0, bits ^ I32.highest, bits)


def sort_key(x: Value) -> Value:
    """int32 in the order of `x`, with NaN as the largest."""
    if not x.dtype.is_float:
        refuse_wide_constant(x)
        return retyped(x, I32) ^ SIGN_BIT if x.dtype is U32 else retyped(x, I32)
    x = retyped(x, F32)
    key = tt.where(tt.isnan(x), 0x7FC00000, _flipped(tt.bitcast(x, I32)))
    return tt.where(tt.equal(x, 0), 0, key)


@RULES.on(ops.ARGMAX)
def argmax(node: Value) -> Value | None:
    """The kernel skips NaN, and wants the last axis."""
    (x,), (axis,) = node.operands, node.attrs["dim_arg"]
    if x.dtype in (BF16, I32) and math.prod(x.shape[axis + 1 :]) == 1:
        return None
    rows = tt.moveaxis(x if x.dtype is BF16 else sort_key(x), axis, -1)
    return tt.reshape(tt.argmax(rows, -1, keep=True), node.shape)


@RULES.on(ops.CUMSUM)
def cumsum(node: Value) -> Value | None:
    if node.dtype is not F32:
        return None
    (x,), axis = node.operands, node.attrs["dim"]
    if x.rank > 1 and axis == x.rank - 1:  # float32 joins exactly only off the last axis
        return tt.transpose(tt.scan(operator.add, tt.transpose(x), axis - 1))
    return tt.reshape(
        tt.scan(operator.add, tt.unsqueeze(x, 1) if x.rank == 1 else x, axis), x.shape
    )


@RULES.on(ops.RESULT)
def sort(node: Value) -> Value | None:
    """TT-NN's sort takes only 16-bit keys."""
    both = node.operands[0]
    if both.op is not ops.SORT:
        return None
    (x,), axis = both.operands, both.attrs["dim"]
    key = tt.moveaxis(~sort_key(x) if both.attrs["descending"] else sort_key(x), axis, -1)
    rows = tt.reshape(key, (-1, key.shape[-1]))
    order = _by_counting(rows) if rows.size * rows.shape[1] <= _PAIRS_AT_ONCE else _bitonic(rows)
    order = tt.moveaxis(tt.reshape(order, key.shape), -1, axis)
    return order if node.attrs["index"] else tt.take_along_axis(x, order, axis)


def _precedes(key: Value, place: Value, other_key: Value, other_place: Value) -> Value:
    return (key < other_key) | (tt.equal(key, other_key) & (place < other_place))


def _by_counting(rows: Value) -> Value:
    """Each element's rank is the number of those that precede it."""
    places = tt.iota(rows.graph, rows.shape, 1)
    others, own = ([tt.unsqueeze(x, axis) for x in (rows, places)] for axis in (2, 1))
    return tt.put_along_axis(places, tt.count(_precedes(*others, *own), 1), places, 1)


def _bitonic(rows: Value) -> Value:
    """Batcher's sorting network. Each stage meets every element with the one `reach` away."""
    keys = _padded_to_power_of_two(rows, 1, I32.highest)
    size = keys.shape[1]
    places, position = tt.iota(rows.graph, keys.shape, 1), tt.iota(rows.graph, (1, size), 1)
    for run in (2**n for n in range(1, size.bit_length())):
        for reach in (run >> n for n in range(1, run.bit_length())):
            lower = tt.equal(position & reach, 0)
            other_keys, other_places = (
                tt.where(lower, _rolled(x, reach), _rolled(x, size - reach)) for x in (keys, places)
            )
            wants_smaller = tt.equal(lower, tt.equal(position & run, 0))
            keep = tt.equal(_precedes(keys, places, other_keys, other_places), wants_smaller)
            keys, places = tt.where(keep, keys, other_keys), tt.where(keep, places, other_places)
    return tt.slice_axis(places, 1, 0, rows.shape[1])


def _rolled(x: Value, by: int) -> Value:
    return tt.concat(tt.split(x, [by, x.shape[1] - by], 1)[::-1], 1)
