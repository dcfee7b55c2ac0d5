"""Constants, and ops that move data by a fixed pattern."""

import math
import re

import numpy as np

from ttweave.canonical_ir import Graph, Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.ops.movement import replaced
from ttweave.canonical_ir.types import I32, TensorType
from ttweave.frontends.limits import MAX_TABLE, check_shape, within
from ttweave.frontends.mlir_syntax import Elements
from ttweave.frontends.ttir.converter import Ints, converts
from ttweave.frontends.ttir.ops.promotion import alike


def new_shape(shape: Ints) -> Ints:
    require(min(shape, default=0) >= 0, "a size cannot be negative", list(shape))
    check_shape(shape)
    return shape


@converts("constant")
def constant(*, graph: Graph, value: Elements) -> Value:
    return graph.constant(value.array())


@converts("full")
def full(*, graph: Graph, result: TensorType, shape: Ints, fill_value: float) -> Value:
    if result.dtype.is_unsigned and -(1 << 31) <= fill_value < 0:  # the attribute is an i32
        fill_value += 1 << result.dtype.bits
    return tt.full(graph, new_shape(shape), fill_value, result.dtype)


@converts("zeros")
def zeros(*, graph: Graph, result: TensorType, shape: Ints) -> Value:
    return full(graph=graph, result=result, shape=shape, fill_value=0)


@converts("ones")
def ones(*, graph: Graph, result: TensorType, shape: Ints) -> Value:
    return full(graph=graph, result=result, shape=shape, fill_value=1)


@converts("arange")
def arange(
    *, graph: Graph, result: TensorType, start: int, end: int, step: int, arange_dimension: int
) -> Value:
    axis = tt.axis_of(arange_dimension, result.rank)
    fits = step and max(map(abs, (start, end, step))) < 1 << 62
    require(
        fits and len(range(start, end, step)) == result.shape[axis],
        "the range must fill its axis",
        start,
        end,
        step,
        result,
    )
    within(result.shape[axis], MAX_TABLE, "the length of a range")
    steps = (start + step * np.arange(result.shape[axis])).astype(result.dtype.numpy)
    return graph.constant(
        np.broadcast_to(steps.reshape(replaced((1,) * result.rank, axis, len(steps))), result.shape)
    )


@converts("get_dimension_size")
def get_dimension_size(x: Value, *, dimension: int) -> Value:
    return tt.full(x.graph, (), x.shape[tt.axis_of(dimension, x.rank)], I32)


@converts("reshape")
def reshape(x: Value, *, shape: Ints) -> Value:
    require(shape.count(-1) <= 1, "only one size may be -1", list(shape))
    sizes = new_shape(tuple(1 if size == -1 else size for size in shape))
    require(-1 not in shape or math.prod(sizes), "-1 cannot stand beside a 0", list(shape))
    return tt.reshape(x, shape)


@converts("squeeze")
def squeeze(x: Value, *, dim: int) -> Value:
    """As in Torch, an axis that is not of size 1 stays."""
    return tt.squeeze(x, dim) if x.shape[tt.axis_of(dim, x.rank)] == 1 else x


@converts("unsqueeze")
def unsqueeze(x: Value, *, dim: int, orig_shape_len: int = 0) -> Value:
    return tt.unsqueeze(x, dim)


@converts("transpose")
def transpose(x: Value, *, dim0: int, dim1: int) -> Value:
    return tt.transpose(x, dim0, dim1)


@converts("permute")
def permute(x: Value, *, permutation: Ints) -> Value:
    return tt.permute(x, permutation)


@converts("rearrange")
def rearrange(x: Value, *, pattern: str) -> Value:
    """einops' patterns, as far as they need no sizes: `b h w -> (h b) w`."""
    before, _, after = pattern.partition("->")
    names = before.split()
    groups = [group.strip("()").split() for group in re.findall(r"\([^()]*\)|[^\s()]+", after)]
    order = [name for group in groups for name in group]
    fits = sorted(order) == sorted(set(names)) and len(names) == x.rank == len(order)
    require(fits, "the pattern must name each axis once on each side", pattern[:80], x.type)
    sizes = [math.prod(x.shape[names.index(name)] for name in group) for group in groups]
    return reshape(tt.permute(x, map(names.index, order)), shape=tuple(sizes))


def _scaled(x: Value, counts: Ints) -> Ints:
    require(len(counts) >= x.rank, "there must be a count for each axis", list(counts), x.type)
    shape = (1,) * (len(counts) - x.rank) + x.shape
    return new_shape(tuple(a * b for a, b in zip(shape, new_shape(counts), strict=True)))


@converts("broadcast")
def broadcast(x: Value, *, broadcast_dimensions: Ints) -> Value:
    return tt.broadcast_to(x, _scaled(x, broadcast_dimensions))


@converts("repeat", repeats="repeat_dimensions")
def repeat(x: Value, *, repeat_dimensions: Ints) -> Value:
    _scaled(x, repeat_dimensions)
    return tt.tile(x, repeat_dimensions)


@converts("repeat_interleave")
def repeat_interleave(x: Value, *, repeats: int, dim: int) -> Value:
    _scaled(x, replaced((1,) * x.rank, tt.axis_of(dim, x.rank), repeats))
    return tt.repeat(x, repeats, dim)


@converts("concat", axis="dim")
def concat(first: Value, *rest: Value, dim: int) -> Value:
    return tt.concat(alike(first, *rest), dim)


@converts("reverse")
def reverse(x: Value, *, dimensions: Ints) -> Value:
    return tt.flip(x, dimensions)


@converts("pad")
def pad(x: Value, *, padding: Ints, value: float = 0) -> Value:
    """A low and a high width for each axis, the first axis first."""
    require(len(padding) == 2 * x.rank, "pad needs two widths an axis", list(padding), x.type)
    edges = list(zip(padding[::2], padding[1::2], strict=True))
    check_shape(
        tuple(size + abs(low) + abs(high) for size, (low, high) in zip(x.shape, edges, strict=True))
    )
    return tt.pad(x, edges, value)


@converts("slice_static slice")
def slice_static(x: Value, *, begins: Ints, ends: Ints, step: Ints) -> Value:
    """Each axis is sliced as in Python."""
    fits = len(begins) == len(ends) == len(step) == x.rank and all(step)
    require(
        fits, "slice needs bounds and a non-zero step for each axis", begins, ends, step, x.type
    )
    taken = [range(n)[a:b:c] for n, a, b, c in zip(x.shape, begins, ends, step, strict=True)]
    rising = [(run if run.step > 0 else run[::-1]) or range(0) for run in taken]
    stops = [run[-1] + 1 if run else 0 for run in rising]
    x = tt.slice_box(x, [run.start for run in rising], stops, [run.step for run in rising])
    return tt.flip(x, [axis for axis, stride in enumerate(step) if stride < 0])


@converts("index", start="begin", stop="end", stride="step")
def index(x: Value, *, dim: int, begin: int, end: int, step: int) -> Value:
    return tt.slice_axis(x, dim, begin, end, step)


@converts("index_select select")
def index_select(
    x: Value, *, result: TensorType | None, dim: int, begin: int, length: int, stride: int = 0
) -> Value:
    """Neither a gather nor `where`: `length` items from `begin`, and again every `stride`.

    Forge fills a last run that passes the end with zeros, and tt-mlir cuts it short.
    """
    axis = tt.axis_of(dim, x.rank)
    size = x.shape[axis]
    stride = stride or size
    fits = 0 <= begin < size and 0 < length <= stride <= size
    require(fits, "begin, length and stride must fit the axis", begin, length, stride, x.type)
    count = len(range(begin, size, stride))
    if length == 1:
        return tt.slice_axis(x, axis, begin, size, stride)
    period = stride if count > 1 else length
    runs = tt.pad_axis(x, axis, -begin, begin + count * period - size)
    runs = tt.reshape(runs, (*x.shape[:axis], count, period, *x.shape[axis + 1 :]))
    taken = tt.slice_axis(runs, axis + 1, 0, length)
    taken = tt.reshape(taken, replaced(x.shape, axis, count * length))
    unpadded = count * length - max(0, begin + (count - 1) * stride + length - size)
    is_cut = result and result.shape == replaced(x.shape, axis, unpadded)
    return tt.slice_axis(taken, axis, 0, unpadded) if is_cut else taken


@converts("concatenate_heads")
def concatenate_heads(x: Value) -> Value:
    require(x.rank == 4, "the input must be batch x heads x tokens x size", x.type)
    batch, heads, tokens, size = x.shape
    return tt.reshape(tt.transpose(x, 1, 2), (batch, tokens, heads * size))


@converts("split_query_key_value_and_split_heads")
def split_heads(
    x: Value,
    key_value: Value | None = None,
    *,
    num_heads: int,
    num_kv_heads: int | None = None,
    transpose_key: bool,
) -> tuple[Value, Value, Value]:
    counts = [num_heads, *[num_kv_heads or num_heads] * 2]
    held = num_heads if key_value else sum(counts)
    fits = x.rank == 3 == (key_value or x).rank and min(counts) > 0 and x.shape[2] % held == 0
    require(fits, "the last of three axes must divide into the heads", x.type, counts)
    size = x.shape[2] // held
    widths = [count * size for count in counts]
    parts = [x, *tt.split(key_value, widths[1:], 2)] if key_value else tt.split(x, widths, 2)
    q, k, v = (
        tt.transpose(tt.reshape(part, (*part.shape[:2], count, size)), 1, 2)
        for part, count in zip(parts, counts, strict=True)
    )
    return q, tt.transpose(k) if transpose_key else k, v
