"""Reading and writing at computed positions.

A frontend first wraps, clamps or checks each axis's index, as its framework does. A run fails on
an index that is still out of range.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.builder.pointwise import cast, iota, maximum, minimum, where
from ttweave.canonical_ir.builder.shapes import (
    axis_of,
    broadcast_shapes,
    broadcast_to,
    overwrite,
    repeat,
    reshape,
    slice_axis,
    slice_box,
    unbroadcast,
)
from ttweave.canonical_ir.graph import FOLD_LIMIT, Value
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.ops.movement import replaced
from ttweave.canonical_ir.types import I32

LOOKUPS = {ops.EMBEDDING: 0, ops.GATHER: 1, ops.SCATTER: 1}
"""The ops that follow an index, and its position among their operands."""

_COMBINERS: dict[str, Callable[[Value, Value], Value]] = {
    "sum": ops.ADD, "prod": ops.MULTIPLY, "max": maximum, "min": minimum,
}  # fmt: skip


def index_of(lookup: Value) -> tuple[Value, int]:
    """The index of one of the `LOOKUPS`, and the size of the axis that it runs along."""
    position = LOOKUPS[lookup.op]
    table = lookup.operands[1 - position]
    return lookup.operands[position], table.shape[lookup.attrs.get("dim", 0)]


def wrap_index(index: Value, size: int) -> Value:
    """Counts negative indices from the end."""
    index = cast(index, I32)
    return where(index < 0, index + size, index)


def _as_range(index: Value, size: int) -> tuple[range, int] | None:
    """The evenly spaced positions that a constant index runs through, if it does, and how many
    times in a row it names each."""
    if unbroadcast(index).op is not ops.CONSTANT or not 0 < index.size <= max(size, FOLD_LIMIT):
        return None
    flat = np.broadcast_to(unbroadcast(index).attrs["value"].array, index.shape).ravel()
    first, last = int(flat[0]), int(flat[-1])
    count = int((flat != first).argmax()) or flat.size
    step = int(flat[count]) - first if count < flat.size else 1
    run = range(first, last + (1 if step > 0 else -1), step)
    if not (0 <= first < size and 0 <= last < size) or len(run) * count != flat.size:
        return None
    return (run, count) if (np.array(run) == flat.reshape(-1, count).T).all() else None


def take_regular(x: Value, index: Value, axis: int, *, may_reverse: bool = False) -> Value | None:
    """The elements at a constant index, along an axis of its size, if a slice and a repeat do.
    `take` does not reverse, since lowering makes a reversal of it."""
    run, count = _as_range(index, x.shape[axis]) or (None, 0)
    if not run or (run.step < 0 and not may_reverse):
        return None
    taken = slice_axis(x, axis, run.start, run.stop if run.stop >= 0 else None, run.step)
    return repeat(taken, count, axis)


def take(x: Value, index: Value, axis: int = 0) -> Value:
    """`numpy.take`: the index's shape stands in for `axis`."""
    axis = axis_of(axis, x.rank)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    outer, inner = math.prod(before), math.prod(after)
    if regular := take_regular(x, index, axis):
        taken = regular
    elif outer == 1:
        taken = ops.EMBEDDING(cast(index, I32), reshape(x, (size, inner)))
    else:
        spread = reshape(cast(index, I32), replaced((1,) * x.rank, axis, index.size))
        taken = ops.GATHER(x, broadcast_to(spread, replaced(x.shape, axis, index.size)), dim=axis)
    return reshape(taken, before + index.shape + after)


def take_along_axis(x: Value, index: Value, axis: int) -> Value:
    """`torch.gather`: off `axis`, the index may be smaller than `x`."""
    axis = axis_of(axis, x.rank)
    require(index.rank == x.rank, "the index needs the input's rank", x.type, index.type)
    x = slice_box(x, [0] * x.rank, replaced(index.shape, axis, x.shape[axis]))
    return ops.GATHER(x, cast(index, I32), dim=axis)


def put_along_axis(
    x: Value, index: Value, updates: Value, axis: int, combine: str | None = None
) -> Value:
    """`torch.scatter`. `combine` is "sum", "prod", "max" or "min"; else the last write wins."""
    axis = axis_of(axis, x.rank)
    require(index.rank == x.rank, "the index needs the input's rank", x.type, index.type)
    if not index.size:
        return x
    index, updates = cast(index, I32), slice_box(updates, [0] * x.rank, index.shape)
    if replaced(index.shape, axis, 0) != replaced(x.shape, axis, 0):
        pairs = zip(replaced(index.shape, axis, 0), x.shape, strict=True)
        require(all(n <= room for n, room in pairs), "the index is too large", index.type, x.type)
        places = [index if a == axis else iota(x.graph, index.shape, a) for a in range(x.rank)]
        return put_at(x, places, updates, combine)
    if x.dtype.is_bool and combine:
        combine = "max" if combine in ("sum", "max") else "min"
    return ops.SCATTER(x, index, updates, dim=axis, scatter_reduce_type=combine or "invalid")


def put(x: Value, index: Value, updates: Value, axis: int = 0, combine: str | None = None) -> Value:
    """The inverse of `take`: `updates` broadcasts to the shape that `take` would give."""
    axis = axis_of(axis, x.rank)
    flat = replaced(x.shape, axis, index.size)
    taken = x.shape[:axis] + index.shape + x.shape[axis + 1 :]
    updates = reshape(broadcast_to(updates, taken), flat)
    run, count = _as_range(index, x.shape[axis]) or (None, 0)
    if run and run.step == count == 1 and not (combine and x.dtype.is_bool):
        if combine:
            updates = _COMBINERS[combine](slice_axis(x, axis, run.start, run.stop), updates)
        return overwrite(x, updates, axis, run.start)
    spread = reshape(cast(index, I32), replaced((1,) * x.rank, axis, index.size))
    return put_along_axis(x, broadcast_to(spread, flat), updates, axis, combine)


def linear_index(indices: Sequence[Value], sizes: Sequence[int]) -> Value:
    """The row-major position of the broadcast `indices` within `sizes`."""
    total = cast(indices[0], I32)
    for index, size in zip(indices[1:], sizes[1:], strict=True):
        total = total * size + cast(index, I32)
    return broadcast_to(total, broadcast_shapes(*(index.shape for index in indices)))


def _merge_leading(x: Value, count: int) -> Value:
    require(0 < count <= x.rank, "too many or too few indices", count, x.type)
    return reshape(x, (math.prod(x.shape[:count]), *x.shape[count:]))


def take_at(x: Value, indices: Sequence[Value]) -> Value:
    """`x[i, j, ...]` with one index tensor for each leading axis."""
    return take(_merge_leading(x, len(indices)), linear_index(indices, x.shape[: len(indices)]))


def put_at(x: Value, indices: Sequence[Value], updates: Value, combine: str | None = None) -> Value:
    """`x` with `x[i, j, ...]` set to `updates`, or combined with them."""
    rows = _merge_leading(x, len(indices))
    index = linear_index(indices, x.shape[: len(indices)])
    return reshape(put(rows, index, updates, 0, combine), x.shape)
