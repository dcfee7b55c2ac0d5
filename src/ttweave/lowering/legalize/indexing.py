"""Gathers, scatters, pads and reversals, in terms of the kernels that keep every bit."""

import math
from collections.abc import Callable

import numpy as np

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.ops.movement import replaced
from ttweave.canonical_ir.types import BF16, I32
from ttweave.device_ir import ops as ttnn
from ttweave.kernels.indexing import is_listed
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import alone

RULES = Rules()

_SLICE_RANK = 4


def rows_taken(embedding: Value) -> Value:
    """By our own kernel. A table of one column is read as a row, since tiles would pad it."""
    index, table = embedding.operands
    if table.shape[1] > 1:
        taken = ttnn.TAKE(table, tt.reshape(index, (index.size, 1)), dim=0)
    else:
        shape = [size for size in index.shape if size > 1] or [1]
        row = tt.reshape(table, (*[1] * (len(shape) - 1), -1))
        taken = ttnn.TAKE(row, tt.reshape(index, shape), dim=len(shape) - 1)
    return tt.reshape(taken, embedding.shape)


@RULES.on(ops.EMBEDDING)
def embedding(node: Value) -> Value | None:
    """TT-NN's takes only bfloat16 tables."""
    return None if node.dtype is BF16 else rows_taken(node)


def _unrepeated(index: Value, axis: int) -> Value:
    """The index without what it only repeats off the axis."""
    source = tt.unbroadcast(index)
    return tt.broadcast_to(source, replaced(source.shape, axis, index.shape[axis]))


@RULES.on(ops.GATHER)
def gather(node: Value) -> Value:
    x, index = node.operands
    return ttnn.TAKE(x, _unrepeated(index, node.attrs["dim"]), **node.attrs)


@RULES.on(ops.SCATTER)
def scatter(node: Value) -> Value:
    (x, index, updates), axis = node.operands, node.attrs["dim"]
    if index.shape[axis] == 1:
        hit = tt.equal(tt.iota(x.graph, x.shape, axis, index.dtype), index)
        return tt.where(hit, _COMBINE[node.attrs["scatter_reduce_type"]](x, updates), x)
    if is_listed((listed := _unrepeated(index, axis)).shape, updates.shape, axis):
        index = listed
    return ttnn.PUT(x, index, updates, **node.attrs)


@RULES.on(ops.SLICE)
def spare_place(node: Value) -> Value | None:
    """A frontend sends a write that is out of range to padding, which it then cuts off. The kernel
    drops such a write by itself."""
    (written,) = node.operands
    if written.op not in (ttnn.PUT, ttnn.WRITE_ROWS) or not alone(written):
        return None
    padded, *rest = written.operands
    if padded.op is not ops.CONCAT and (
        padded.op is not ops.PAD or any(padded.attrs["padding"][::2])
    ):
        return None
    x, axis = padded.operands[0], written.attrs.get("dim", 2)
    is_padded = padded.shape == replaced(x.shape, axis, padded.shape[axis])
    is_cut = node.attrs["ends"] == node.shape == x.shape
    return written.op(x, *rest, **written.attrs) if is_padded and is_cut else None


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
