"""Views and other operators that only move data. `tensors` knows which results are aliases."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from ttweave.canonical_ir import Operand, Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import DType
from ttweave.frontends import checks
from ttweave.frontends.decompositions import bits
from ttweave.frontends.decompositions.padding import extend
from ttweave.frontends.limits import MAX_OPERATIONS, MAX_TABLE, within
from ttweave.frontends.torch.aten.promotion import as_value, promoted
from ttweave.frontends.torch.aten.registry import converts

Sizes = Sequence[int]


def at_least_1d(x: Value) -> Value:
    """Torch lets `dim` be 0 or -1 on a tensor of rank 0."""
    return x if x.rank else tt.reshape(x, [1])


def flat(x: Value) -> Value:
    return tt.reshape(x, [x.size])


converts("alias detach contiguous lift_fresh resolve_conj resolve_neg prims.view_of")(lambda x: x)
converts("view.default view_copy.default reshape _unsafe_view prims.reshape")(tt.reshape)
converts("view_as reshape_as")(lambda x, other: tt.reshape(x, other.shape))
converts("expand_as")(lambda x, other: tt.broadcast_to(x, other.shape))
converts("_reshape_alias")(lambda x, size, _strides: tt.reshape(x, size))
converts("permute prims.transpose")(tt.permute)
converts("unsqueeze")(tt.unsqueeze)
converts("repeat")(tt.tile)
converts("t numpy_T")(lambda x: tt.permute(x, reversed(range(x.rank))))


@converts("view.dtype view_copy.dtype")
def view_as_type(x: Value, dtype: DType) -> Value:
    require(x.dtype.is_bool == dtype.is_bool, "booleans cannot be viewed as numbers", x.type, dtype)
    if x.dtype.bits < dtype.bits:
        x = unflatten(x, -1, [-1, dtype.bits // x.dtype.bits])
    result = bits.bitcast(x, dtype)
    return flatten(result, -2, -1) if result.rank > x.rank else result


@converts("transpose")
def transpose(x: Value, first: int, second: int) -> Value:
    return tt.transpose(x, first, second) if x.rank else x


@converts("flatten prims.collapse prims.collapse_view")
def flatten(x: Value, first: int, last: int) -> Value:
    shape = x.shape or (1,)
    first, end = tt.axis_of(first, len(shape)), tt.axis_of(last, len(shape)) + 1
    return tt.reshape(x, [*shape[:first], math.prod(shape[first:end]), *shape[end:]])


@converts("unflatten")
def unflatten(x: Value, dim: int, sizes: Sizes) -> Value:
    dim = tt.axis_of(dim, x.rank)
    sizes = [x.shape[dim] // -math.prod(sizes) if size == -1 else size for size in sizes]
    return tt.reshape(x, [*x.shape[:dim], *sizes, *x.shape[dim + 1 :]])


converts("prims.split_dim")(lambda x, dim, outer: unflatten(x, dim, [outer, -1]))


@converts("squeeze prims.squeeze")
def squeeze(x: Value, dims: Sizes | int | None = None) -> Value:
    return tt.squeeze(x, [a for a in tt.axes_of(dims, x.rank) if x.shape[a] == 1]) if x.rank else x


@converts("expand broadcast_to")
def expand(x: Value, size: Sizes) -> Value:
    return tt.broadcast_to(
        x, [x.shape[a] if n == -1 else n for a, n in enumerate(size, -len(size))]
    )


@converts("prims.broadcast_in_dim")
def broadcast_in_dim(x: Value, shape: Sizes, dims: Sizes) -> Value:
    return tt.broadcast_to(tt.unsqueeze(x, [a for a in range(len(shape)) if a not in dims]), shape)


@converts("flip prims.rev")
def flip(x: Value, dims: Sizes) -> Value:
    return tt.flip(x, dims) if x.rank else x


@converts("slice")
def slice_(x: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    return tt.slice_axis(x, dim, start, end, step)


@converts("narrow")
def narrow(x: Value, dim: int, start: int | Value, length: int) -> Value:
    size = x.shape[dim]
    if isinstance(start, Value):
        if not length:
            return tt.slice_axis(x, dim, 0, 0)
        first = checks.index(tt.reshape(start, ()), size, wraps=True)
        return tt.take(x, checks.index(first + tt.iota(x.graph, [length], 0), size), dim)
    if start < 0:
        start += size
    require(0 <= start <= size - length, f"out of range on axis {dim}", start, length, x.type)
    return tt.slice_axis(x, dim, start, start + length)


@converts("select")
def select(x: Value, dim: int, index: int | Value) -> Value:
    return tt.squeeze(narrow(x, dim, index, 1), dim)


@converts("split split_with_sizes unsafe_split unsafe_split_with_sizes")
def split(x: Value, sizes: Sizes | int, dim: int) -> list[Value]:
    if isinstance(sizes, int):
        starts = range(0, x.shape[dim] or 1, sizes or 1)
        within(len(starts), MAX_OPERATIONS, "the number of parts")
        sizes = [end - start for start, end in pairwise([*starts, x.shape[dim]])]
    return tt.split(x, sizes, dim)


@converts("chunk unsafe_chunk")
def chunk(x: Value, chunks: int, dim: int) -> list[Value]:
    return split(x, -(-x.shape[dim] // chunks) or [0] * chunks, dim)


@converts("unbind")
def unbind(x: Value, dim: int) -> list[Value]:
    return [tt.squeeze(part, dim) for part in split(x, 1, dim)] if x.shape[dim] else []


@converts("diagonal")
def diagonal(x: Value, offset: int, first: int, second: int) -> Value:
    first, second = tt.axis_of(first, x.rank), tt.axis_of(second, x.rank)
    x = tt.permute(x, [*(a for a in range(x.rank) if a not in (first, second)), first, second])
    x = tt.slice_axis(x, -1 if offset >= 0 else -2, abs(offset))
    length, step = min(x.shape[-2:]), x.shape[-1] + 1
    return tt.slice_axis(flatten(x, -2, -1), -1, 0, length * step, step)


@converts("unfold")
def unfold(x: Value, dim: int, size: int, step: int) -> Value:
    if not x.rank:
        return tt.slice_axis(flat(x), 0, 0, size)
    dim = tt.axis_of(dim, x.rank)
    places = np.arange(0, x.shape[dim] - size + 1, step)[:, None] + np.arange(size)
    return tt.moveaxis(tt.take(x, x.graph.constant(places), dim), dim + 1, -1)


@converts("cat concat prims.cat")
def cat(parts: Sequence[Value], dim: int) -> Value:
    """A part of shape [0] fits any others."""
    parts = promoted(*parts)
    kept = [part for part in parts if part.shape != (0,)]
    return tt.concat(kept, dim) if kept else parts[0]


@converts("stack")
def stack(parts: Sequence[Value], dim: int) -> Value:
    return tt.stack(promoted(*parts), dim)


@converts("roll")
def roll(x: Value, shifts: Sizes, dims: Sizes) -> Value:
    if not (dims and x.rank):
        return tt.reshape(roll(flat(x), shifts, [0]), x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        cut = -shift % (x.shape[dim] or 1)
        x = tt.concat([tt.slice_axis(x, dim, cut), tt.slice_axis(x, dim, 0, cut)], dim)
    return x


@converts("repeat_interleave.self_int")
def repeat_interleave(x: Value, count: int, dim: int | None, *, output_size: int | None) -> Value:
    return tt.repeat(flat(x), count, 0) if dim is None else tt.repeat(x, count, dim)


@converts("constant_pad_nd")
def constant_pad(x: Value, widths: Sizes, fill: Operand) -> Value:
    """`widths` starts at the last axis."""
    edges = list(zip(widths[::2], widths[1::2], strict=True))[::-1]
    return tt.pad(x, [(0, 0)] * (x.rank - len(edges)) + edges, as_value(x.graph, fill, x.dtype))


@converts("pad")
def pad(x: Value, widths: Sizes, mode: str, fill: Operand | None = None) -> Value:
    if mode == "constant":
        return constant_pad(x, widths, fill or 0)
    if mode == "circular":
        return NotImplemented  # type: ignore[no-any-return]
    edges = list(zip(widths[::2], widths[1::2], strict=True))[::-1]
    for size, pair in zip(x.shape[x.rank - len(edges) :], edges, strict=True):
        fits = mode == "replicate" or (mode == "reflect" and max(pair) < size)
        require(fits and size, f"cannot pad by {mode}", *pair, x.type)
        within(max(pair), MAX_TABLE, "the padding")
    return extend(x, edges, "edge" if mode == "replicate" else mode)


converts("reflection_pad1d reflection_pad2d reflection_pad3d")(partial(pad, mode="reflect"))
converts("replication_pad1d replication_pad2d replication_pad3d")(partial(pad, mode="replicate"))
