"""Reductions, scans and sorting. `axes=None` means every axis; an empty list means none."""

import math
from collections.abc import Callable, Iterable, Sequence

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.builder.indexing import take_along_axis
from ttweave.canonical_ir.builder.pointwise import cast, full
from ttweave.canonical_ir.builder.shapes import (
    axes_of,
    axis_of,
    concat,
    flip,
    slice_axis,
    split,
    squeeze,
)
from ttweave.canonical_ir.graph import Value
from ttweave.canonical_ir.op import Op, require
from ttweave.canonical_ir.types import I32

type Axes = Iterable[int] | int | None
type Combiner = Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]]
"""Merges two tuples of tensors elementwise, the earlier one first. It must be associative."""

_SCANS: dict[object, Op] = {ops.ADD: ops.CUMSUM, ops.MULTIPLY: ops.CUMPROD}
_SCANS |= {ops.MAXIMUM: ops.CUMMAX, ops.MINIMUM: ops.CUMMIN}


def _reduce(op: Op, x: Value, axes: Axes, keep: bool, identity: float) -> Value:
    reduced = axes_of(axes, x.rank)
    shape = [1 if axis in reduced else size for axis, size in enumerate(x.shape)]
    if not x.size:
        x = full(x.graph, shape, identity, x.dtype)
    elif wide := tuple(axis for axis in reduced if x.shape[axis] > 1):
        x = op(x, dim_arg=wide, keep_dim=True)
    return x if keep else squeeze(x, reduced)


def sum(x: Value, axes: Axes = None, keep: bool = False) -> Value:
    return _reduce(ops.SUM, x, axes, keep, 0)


def mean(x: Value, axes: Axes = None, keep: bool = False) -> Value:
    return _reduce(ops.MEAN, x, axes, keep, math.nan)


def prod(x: Value, axes: Axes = None, keep: bool = False) -> Value:
    return _reduce(ops.PROD, x, axes, keep, 1)


def max(x: Value, axes: Axes = None, keep: bool = False) -> Value:
    return _reduce(ops.ANY if x.dtype.is_bool else ops.MAX, x, axes, keep, x.dtype.lowest)


def min(x: Value, axes: Axes = None, keep: bool = False) -> Value:
    return _reduce(ops.ALL if x.dtype.is_bool else ops.MIN, x, axes, keep, x.dtype.highest)


def any(x: Value, axes: Axes = None, keep: bool = False) -> Value:
    return _reduce(ops.ANY, x, axes, keep, False)


def all(x: Value, axes: Axes = None, keep: bool = False) -> Value:
    return _reduce(ops.ALL, x, axes, keep, True)


def argmax(x: Value, axis: int, keep: bool = False, *, last: bool = False) -> Value:
    """The int32 position of the first (or `last`) largest element. NaN counts as largest."""
    size = x.shape[axis_of(axis, x.rank)]
    require(size, "argmax needs a non-empty axis", x.type)
    if last:
        return size - 1 - argmax(flip(x, axis), axis, keep)
    if size == 1 or not x.size:
        x = full(x.graph, x.shape, 0, I32)
    return _reduce(ops.ARGMAX, x, axis, keep, 0)


def argmin(x: Value, axis: int, keep: bool = False, *, last: bool = False) -> Value:
    """The int32 position of the first (or `last`) smallest element. NaN counts as smallest."""
    return argmax(-x if x.dtype.is_float else ~x, axis, keep, last=last)


def cumsum(x: Value, axis: int) -> Value:
    return scan(ops.ADD, x, axis)


def sort(x: Value, axis: int = -1, *, descending: bool = False) -> tuple[Value, Value]:
    """The sorted values and their int32 positions. It is stable, and NaN counts as largest."""
    axis = axis_of(axis, x.rank)
    if x.shape[axis] == 1 or not x.size:
        return x, full(x.graph, x.shape, 0, I32)
    both = ops.SORT(x, dim=axis, descending=bool(descending))
    return ops.RESULT(both, index=0), ops.RESULT(both, index=1)


def top_k(x: Value, k: int, axis: int = -1, *, largest: bool = True) -> tuple[Value, Value]:
    require(0 <= k <= x.shape[axis_of(axis, x.rank)], "k exceeds the axis", k, x.type)
    values, positions = sort(x, axis, descending=largest)
    first = slice_axis(positions, axis, 0, k)
    return values if first is positions else take_along_axis(x, first, axis), first


def reduce_with(combine: Combiner, values: Sequence[Value], axis: int) -> Sequence[Value]:
    """Reduces a non-empty axis to size 1 in log steps, keeping the elements' order."""
    while (size := values[0].shape[axis]) > 1:
        paired = size - size % 2
        merged = combine(
            [slice_axis(value, axis, 0, paired, 2) for value in values],
            [slice_axis(value, axis, 1, paired, 2) for value in values],
        )
        values = [
            concat([head, slice_axis(value, axis, paired)], axis)
            for head, value in zip(merged, values, strict=True)
        ]
    return values


def scan(combine: Callable[[Value, Value], Value], x: Value, axis: int) -> Value:
    """The inclusive running result of an associative function. It is one op if `combine` is the
    op that adds or multiplies numbers, or takes their maximum or minimum, and else log steps."""
    size, reach = x.shape[axis_of(axis, x.rank)], 1
    if combine in _SCANS and size > 1:
        return _SCANS[combine](x, dim=axis_of(axis, x.rank))
    while reach < size:
        done, rest = split(x, [reach, size - reach], axis)
        x = concat([done, combine(slice_axis(x, axis, 0, size - reach), rest)], axis)
        reach *= 2
    return x


def count(condition: Value, axes: Axes = None, keep: bool = False) -> Value:
    """How many elements are true, as int32."""
    return sum(cast(condition, I32), axes, keep)
