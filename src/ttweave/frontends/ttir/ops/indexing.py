"""Ops that read and write at computed positions."""

import math

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.ops.movement import replaced
from ttweave.canonical_ir.types import I32, TensorType
from ttweave.frontends import checks
from ttweave.frontends.decompositions.slices import find_places, gather_windows
from ttweave.frontends.limits import MAX_TABLE, check_shape, within
from ttweave.frontends.ttir.converter import Converter, Ints, converts


def along(x: Value, index: Value, axis: int) -> Value:
    """A checked index into an axis of `x`. Forge may hold one in floats."""
    whole = index if index.dtype.is_integer else tt.cast(index, I32)
    return checks.index(whole, x.shape[tt.axis_of(axis, x.rank)])


def _matrix(table: Value) -> Value:
    fits = table.rank >= 2 and math.prod(table.shape[:-2]) == 1
    require(fits, "an embedding's table must be a matrix", table.type)
    return tt.reshape(table, table.shape[-2:])


@converts("embedding")
def embedding(index: Value, table: Value) -> Value:
    check_shape(index.shape + table.shape[-1:])
    matrix = _matrix(table)
    return tt.take(matrix, along(matrix, index, 0))


@converts("embedding_backward")
def embedding_backward(index: Value, table: Value, gradient: Value) -> Value:
    matrix = _matrix(table)
    rows = tt.widened(tt.reshape(gradient, (index.size, matrix.shape[1])))
    zeros = tt.full_like(matrix, 0, rows.dtype)
    total = tt.put(zeros, tt.reshape(along(matrix, index, 0), (index.size,)), rows, 0, "sum")
    return tt.reshape(tt.cast(total, gradient.dtype), table.shape)


@converts("gather")
def gather(x: Value, index: Value, *, dim: int) -> Value:
    return tt.take_along_axis(x, along(x, index, dim), dim)


@converts("scatter")
def scatter(
    x: Value, index: Value, source: Value, *, dim: int, scatter_reduce_type: str = "invalid"
) -> Value:
    index = along(x, index, dim)
    if replaced(index.shape, dim % x.rank, 0) != replaced(x.shape, dim % x.rank, 0):
        within(max(index.shape, default=0), MAX_TABLE, "the length of the index")
    combine = None if scatter_reduce_type == "invalid" else scatter_reduce_type
    require(combine in (None, "sum", "prod", "max", "min"), "unknown reduction", combine)
    return tt.put_along_axis(x, index, tt.cast(source, x.dtype), dim, combine)


def _window(x: Value, axis: int, start: Value, size: int, step: int = 1) -> Value:
    within(size, MAX_TABLE, "the length of a slice at a computed position")
    return tt.take(x, along(x, start + tt.iota(x.graph, (size,), 0) * step, axis), axis)


@converts("slice_dynamic")
def slice_dynamic(
    x: Value, begins: Value, ends: Value, *, result: TensorType, step: Ints | None = None
) -> Value:
    """The result's static shape already says where each axis ends."""
    steps = step or (1,) * x.rank
    fits = begins.shape == (x.rank,) and len(steps) == result.rank == x.rank
    require(
        fits and all(steps), "a slice needs a begin and a step for each axis", begins.type, steps
    )
    for axis, (size, stride) in enumerate(zip(result.shape, steps, strict=True)):
        if (size, stride) != (x.shape[axis], 1):
            start = tt.wrap_index(tt.slice_axis(begins, 0, axis, axis + 1), x.shape[axis])
            x = _window(x, axis, start, size, stride)
    return x


def _gather_slices(
    x: Value,
    starts: Value,
    *,
    offset_dims: Ints,
    collapsed_slice_dims: Ints,
    start_index_map: Ints,
    index_vector_dim: int,
    slice_sizes: Ints,
    operand_batching_dims: Ints = (),
    start_indices_batching_dims: Ints = (),
    indices_are_sorted: bool = False,
) -> Value:
    """`ttir.gather` as it was until 2026, with StableHLO's attributes and clamped starts."""
    batching = operand_batching_dims + start_indices_batching_dims
    require(not batching, "a gather with batching dimensions is not supported", batching)
    starts = tt.unsqueeze(starts, -1) if index_vector_dim == starts.rank else starts
    starts = tt.moveaxis(tt.cast(starts, I32), index_vector_dim, -1)
    batch, mapped = starts.shape[:-1], [tt.axis_of(axis, x.rank) for axis in start_index_map]
    sizes = zip(slice_sizes, x.shape, strict=False)
    fits = len(slice_sizes) == x.rank and all(0 < size <= room for size, room in sizes)
    fits = fits and 0 < len(set(mapped)) == len(mapped) == starts.shape[-1]
    require(fits, "the slices and their starts do not fit", slice_sizes, starts.type, x.type)
    check_shape(batch + slice_sizes)
    for axis in mapped:
        within(slice_sizes[axis], MAX_TABLE, "the length of a slice at a computed position")
    dropped = tt.axes_of(collapsed_slice_dims, x.rank)
    kept = x.rank - len(dropped)
    fits = len(set(offset_dims) & set(range(len(batch) + kept))) == len(offset_dims) == kept
    require(fits, "offset_dims must place each axis of a slice", offset_dims)
    places = find_places(x, starts, slice_sizes, {}, mapped, len(batch))
    return gather_windows(x, slice_sizes, places, dropped, offset_dims)


GATHER_SLICES = Converter(_gather_slices, {}, broadcasts=False)
