"""Gathers, scatters, pads and reversals, in terms of the kernels that keep every bit."""

import math
from collections.abc import Callable

import numpy as np

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.ops.movement import replaced
from ttweave.canonical_ir.types import BF16, F32, I32
from ttweave.lowering.legalize.element_types import refuse_wide_constant, retyped
from ttweave.optimize.driver import Rules

RULES = Rules()

_GATHER_REACH = 2048  # the gather kernel scans its whole axis for each tile of indices
_SLICE_RANK = 4


@RULES.on(ops.EMBEDDING)
def embedding(node: Value) -> Value | None:
    """The kernel takes only bfloat16 tables, which hold bytes exactly."""
    index, table = node.operands
    rows, width = table.shape
    if table.dtype is BF16:
        return None
    if table.dtype.bits <= 8:
        looked_up = ops.EMBEDDING(index, tt.cast(table, BF16))
        return retyped(tt.cast(looked_up, I32), node.dtype)
    flat = tt.reshape(tt.cast(index, I32), (1, index.size))
    if rows <= _GATHER_REACH:
        columns = ops.GATHER(tt.transpose(table), tt.broadcast_to(flat, (width, index.size)), dim=1)
        return tt.reshape(tt.transpose(columns), node.shape)
    refuse_wide_constant(table)
    bits = tt.bitcast(retyped(table, F32), I32) if table.dtype.is_float else retyped(table, I32)
    shifts = node.graph.constant(np.arange(0, 32, 8).reshape(4, 1, 1), I32)
    planes = tt.cast(ops.SHIFT_RIGHT(tt.unsqueeze(bits, 0), shifts) & 255, BF16)
    starts = node.graph.constant(np.arange(4).reshape(4, 1) * rows, I32)
    pieces = ops.EMBEDDING(flat + starts, tt.reshape(planes, (4 * rows, width)))
    words = tt.sum(tt.cast(pieces, I32) << shifts, 0)
    return tt.reshape(
        retyped(tt.bitcast(words, F32) if table.dtype.is_float else words, node.dtype), node.shape
    )


@RULES.on(ops.GATHER)
def gather(node: Value) -> Value | None:
    """The kernel works on the last axis; a long one is looked up as a table instead."""
    (x, index), axis = node.operands, node.attrs["dim"]
    if x.shape[axis] == 1:
        return tt.broadcast_to(x, node.shape)
    if x.shape[axis] > _GATHER_REACH:
        if tt.unbroadcast(index).size == index.shape[axis]:
            rows = tt.moveaxis(x, axis, 0)
            taken = ops.EMBEDDING(
                tt.reshape(tt.unbroadcast(index), [-1]), tt.reshape(rows, (rows.shape[0], -1))
            )
            return tt.moveaxis(tt.reshape(taken, (-1, *rows.shape[1:])), 0, axis)
        places = [index if a == axis else tt.iota(x.graph, index.shape, a) for a in range(x.rank)]
        table = tt.reshape(x, (x.size, 1))
        return tt.reshape(ops.EMBEDDING(tt.linear_index(places, x.shape), table), node.shape)
    if axis == x.rank - 1:
        return None
    moved = (tt.transpose(operand, axis, -1) for operand in node.operands)
    return tt.transpose(ops.GATHER(*moved, dim=x.rank - 1), axis, -1)


def _has_repeats(index: Value, axis: int) -> bool:
    source = tt.unbroadcast(index)
    if source.op is not ops.CONSTANT or source.shape[axis] != index.shape[axis]:
        return index.shape[axis] > 1
    return not np.diff(np.sort(source.attrs["value"].array, axis), axis=axis).all()


@RULES.on(ops.SCATTER)
def scatter(node: Value) -> Value | None:
    """The kernel works on the last axis, in order, and cannot take a maximum or a minimum."""
    (x, index, updates), axis = node.operands, node.attrs["dim"]
    combine = node.attrs["scatter_reduce_type"]
    if index.shape[axis] == 1:  # one entry of a cache, say
        hit = tt.equal(tt.iota(x.graph, x.shape, axis, index.dtype), index)
        return tt.where(hit, _COMBINE[combine](x, updates), x)
    if combine in ("max", "min"):
        updates = _COMBINE[combine](tt.take_along_axis(x, index, axis), updates)
        if _has_repeats(index, axis):  # the last write wins, so the best goes last
            rising = updates if combine == "max" else -updates if x.dtype.is_float else ~updates
            order = tt.sort(rising, axis)[1]
            index, updates = (tt.take_along_axis(t, order, axis) for t in (index, updates))
        return tt.put_along_axis(x, index, updates, axis)
    if x.dtype is BF16 and combine != "invalid":  # the kernel truncates after each step
        return tt.cast(node.op(tt.widened(x), index, tt.widened(updates), **node.attrs), BF16)
    if axis == x.rank - 1:
        return None
    moved = (tt.transpose(operand, axis, -1) for operand in node.operands)
    return tt.transpose(node.op(*moved, **node.attrs | {"dim": x.rank - 1}), axis, -1)


_COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "invalid": lambda _, new: new,
    "sum": ops.ADD,
    "prod": ops.MULTIPLY,
    "max": tt.maximum,
    "min": tt.minimum,
}


@RULES.on(ops.REVERSE)
def reverse(node: Value) -> Value | None:
    (x,) = node.operands
    for axis in node.attrs["dimensions"]:
        size = x.shape[axis]
        if size <= 8:
            x = tt.concat(tt.split(x, [1] * size, axis)[::-1], axis)
        else:
            x = tt.take(x, node.graph.constant(np.arange(size)[::-1], I32), axis)
    return x


@RULES.on(ops.PAD)
def pad(node: Value) -> Value | None:
    """The kernel only extends the last two axes, and garbles a 32-bit value other than 0."""
    (x,), padding, fill = node.operands, node.attrs["padding"], node.attrs["value"].array
    plain = x.dtype is BF16 or not any(fill.tobytes())
    if plain and x.rank <= _SLICE_RANK and not any(padding[::2] + padding[:-4]):
        return None
    for axis in reversed(range(x.rank)):
        low, high = (
            node.graph.constant(np.broadcast_to(fill, replaced(x.shape, axis, size)))
            for size in padding[2 * axis : 2 * axis + 2]
        )
        x = tt.concat([low, x, high], axis)
    return x


@RULES.on(ops.SLICE)
def slice_of_high_rank(node: Value) -> Value | None:
    (x,), attrs = node.operands, node.attrs
    if x.rank <= _SLICE_RANK:
        return None
    for axis, bounds in enumerate(zip(attrs["begins"], attrs["ends"], attrs["step"], strict=True)):
        if node.shape[axis] != x.shape[axis]:
            outer, last = math.prod(x.shape[:axis]), x.shape[-1:] if axis < x.rank - 1 else ()
            flat = tt.reshape(
                x, (outer, x.shape[axis], *([-1] if axis < x.rank - 2 else []), *last)
            )
            x = tt.reshape(
                tt.slice_axis(flat, 1, *bounds), replaced(x.shape, axis, node.shape[axis])
            )
    return x
