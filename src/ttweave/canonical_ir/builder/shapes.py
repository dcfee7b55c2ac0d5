"""Reshaping, slicing, joining and padding. Axes may be negative; a no-op adds no node."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from weakref import WeakKeyDictionary

import numpy as np

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.builder.pointwise import full, full_like, where
from ttweave.canonical_ir.evaluation import splat
from ttweave.canonical_ir.graph import Operand, Value, number
from ttweave.canonical_ir.op import Dense, require
from ttweave.canonical_ir.ops.movement import replaced
from ttweave.canonical_ir.types import BOOL, Shape, ints
from ttweave.errors import CompileError

_BRANCHES = 8  # of a concat that `overwrite` builds
_STARTS: WeakKeyDictionary[Value, list[int]] = WeakKeyDictionary()


def axis_of(axis: int, rank: int) -> int:
    """The canonical, non-negative form of an axis."""
    if not -rank <= axis < rank:
        raise CompileError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def axes_of(axes: Iterable[int] | int | None, rank: int) -> Shape:
    """The canonical form of a set of axes: non-negative, sorted, distinct. None means all."""
    if axes is None:
        return tuple(range(rank))
    listed = axes if isinstance(axes, Iterable) else [axes]
    return tuple(sorted({axis_of(axis, rank) for axis in listed}))


def reshape(x: Value, shape: Iterable[int]) -> Value:
    """One size may be -1."""
    sizes = ints(shape)
    if -1 in sizes and (rest := -math.prod(sizes)) > 0:
        sizes = replaced(sizes, sizes.index(-1), x.size // rest)
    if x.op is ops.RESHAPE:
        x = x.operands[0]
    return x if sizes == x.type.shape else ops.RESHAPE(x, shape=sizes)


def unsqueeze(x: Value, axes: Sequence[int] | int) -> Value:
    """Inserts axes of size 1, at these positions of the result."""
    shape = list(x.shape)
    for axis in axes_of(axes, x.rank + (len(axes) if isinstance(axes, Sequence) else 1)):
        shape.insert(axis, 1)
    return reshape(x, shape)


def squeeze(x: Value, axes: Iterable[int] | int) -> Value:
    dropped = axes_of(axes, x.rank)
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def permute(x: Value, permutation: Iterable[int]) -> Value:
    order = tuple([axis_of(axis, x.rank) for axis in permutation])
    if x.op is ops.PERMUTE and len(order) == x.rank:
        x, order = x.operands[0], tuple([x.attrs["permutation"][axis] for axis in order])
    return x if order == tuple(range(x.rank)) else ops.PERMUTE(x, permutation=order)


def inverse(permutation: Sequence[int]) -> Shape:
    """The permutation that undoes this one."""
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def transpose(x: Value, first: int = -2, second: int = -1) -> Value:
    order = list(range(x.rank))
    first, second = axis_of(first, x.rank), axis_of(second, x.rank)
    order[first], order[second] = second, first
    return permute(x, order)


def moveaxis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.rank))
    order.insert(axis_of(destination, x.rank), order.pop(axis_of(source, x.rank)))
    return permute(x, order)


def broadcast_to(x: Value, shape: Iterable[int]) -> Value:
    """As in NumPy: missing axes are added in front."""
    sizes = ints(shape)
    if missing := len(sizes) - x.type.rank:
        x = reshape(x, (1,) * missing + x.shape)
    if sizes == x.type.shape:
        return x
    ops.BROADCAST.infer(x.type, sizes)
    return ops.BROADCAST(unbroadcast(x), shape=sizes)


def unbroadcast(x: Value) -> Value:
    """What `x` is a broadcast of, at the same rank; or `x` itself."""
    return x.operands[0] if x.op is ops.BROADCAST else x


def narrow_like(narrow: Shape, wide: Shape, target: Shape) -> Shape | None:
    """If `narrow` broadcasts to `wide`, the shape of its elements that broadcasts to `target`, a
    reshape of `wide`, in the same way. None if an axis of `target` is only partly broadcast."""
    runs: list[list[int]] = []  # of neighbouring axes alike: [broadcast or not, their size]
    for own, size in zip(narrow, wide, strict=True):
        if size > 1 and runs and runs[-1][0] == (own == 1):
            runs[-1][1] *= size
        elif size > 1:
            runs.append([own == 1, size])
    shape = []
    for size in reversed(target):
        if size > 1 and runs[-1][1] % size:
            return None
        shape.append(1 if size == 1 or runs[-1][0] else size)
        if size > 1:
            runs[-1][1] //= size
            if runs[-1][1] == 1:
                runs.pop()
    return tuple(shape[::-1])


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    try:
        return np.broadcast_shapes(*map(tuple, shapes))
    except ValueError:
        raise CompileError(f"shapes {[list(s) for s in shapes]} do not broadcast") from None


def slice_box(
    x: Value, begins: Iterable[int], ends: Iterable[int], steps: Iterable[int] | None = None
) -> Value:
    """A slice of every axis at once. Bounds must be in range, and steps positive. One that stays
    within a part of a concat is a slice of that part."""
    begins, ends, steps = ints(begins), ints(ends), ints(steps or (1,) * x.rank)
    shape = ops.SLICE.infer(x.type, begins, ends, steps).shape
    if shape == x.shape:
        return x
    steps = tuple(step if size > 1 else 1 for step, size in zip(steps, shape, strict=True))
    spans = zip(begins, shape, steps, strict=True)
    ends = tuple(begin + max(0, (size - 1) * step + 1) for begin, size, step in spans)
    while x.op is ops.CONCAT and 0 not in shape:
        axis, starts = x.attrs["dim"], _starts(x)
        part = bisect_right(starts, begins[axis]) - 1
        if ends[axis] > starts[part + 1]:
            break
        begins, ends = (replaced(each, axis, each[axis] - starts[part]) for each in (begins, ends))
        x = x.operands[part]
    return x if shape == x.shape else ops.SLICE(x, begins=begins, ends=ends, step=steps)


def _starts(joined: Value) -> list[int]:
    """Where each part of a concat starts, and where the last one ends. A rewrite keeps the parts'
    types, so this is worked out once however many slices ask."""
    if (starts := _STARTS.get(joined)) is None:
        axis = joined.attrs["dim"]
        starts = _STARTS[joined] = [0, *accumulate(part.shape[axis] for part in joined.operands)]
    return starts


def slice_axis(
    x: Value, axis: int, start: int | None = None, stop: int | None = None, step: int = 1
) -> Value:
    """`x[start:stop:step]` along one axis, with Python's meaning."""
    require(step, "a slice's step cannot be zero", step)
    axis = axis_of(axis, x.rank)
    taken = range(x.shape[axis])[start:stop:step]
    rising = (taken if step > 0 else taken[::-1]) or range(0)
    begins = replaced((0,) * x.rank, axis, rising.start)
    ends = replaced(x.shape, axis, rising[-1] + 1 if rising else 0)
    x = slice_box(x, begins, ends, replaced((1,) * x.rank, axis, rising.step))
    return x if step > 0 else flip(x, axis)


def split(x: Value, sizes: Iterable[int], axis: int) -> list[Value]:
    parts, start = [], 0
    for size in sizes:
        parts.append(slice_axis(x, axis, start, start + size))
        start += size
    require(start == x.shape[axis], f"the parts must cover axis {axis}", start, x.type)
    return parts


def flip(x: Value, axes: Iterable[int] | int) -> Value:
    moved = tuple(axis for axis in axes_of(axes, x.rank) if x.shape[axis] > 1)
    return ops.REVERSE(x, dimensions=moved) if moved else x


def concat(parts: Sequence[Value], axis: int) -> Value:
    require(parts, "concat needs at least one part", len(parts))
    axis = axis_of(axis, parts[0].rank)
    parts = [part for part in parts if part.shape[axis : axis + 1] != (0,)] or parts[:1]
    return parts[0] if len(parts) == 1 else ops.CONCAT(*parts, dim=axis)


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concat([unsqueeze(part, axis) for part in parts], axis)


def overwrite(x: Value, new: Value, axis: int, start: int) -> Value:
    """`x`, with `new` in place of as much of `axis` from `start` on.

    An unrolled loop fills a buffer so, in any order. The writes grow a B-tree of concats, in which
    each write and each read costs the tree's height. The optimiser flattens what is left."""
    return concat(_overwritten(x, new, axis, start), axis) if new.size else x


def _overwritten(x: Value, new: Value, axis: int, start: int, depth: int = 0) -> list[Value]:
    """The parts that take the place of `x` in the tree. A source's own chain of concats may be
    of any depth, and is followed only as far as a tree could reach."""
    stop = start + new.shape[axis]
    if new.shape == x.shape:
        return [new]
    if x.op is not ops.CONCAT or x.attrs["dim"] != axis or depth > x.shape[axis].bit_length():
        parts = [slice_axis(x, axis, 0, start), new, slice_axis(x, axis, stop)]
        return [part for part in parts if part.size]
    starts = _starts(x)
    first, last = (bisect_right(starts, place) - 1 for place in (start, stop - 1))
    if first == last:
        middle = _overwritten(x.operands[first], new, axis, start - starts[first], depth + 1)
    else:
        head = slice_axis(x, axis, starts[first], start)
        middle = [head, new, slice_axis(x, axis, stop, starts[last + 1])]
    parts = [*x.operands[:first], *middle, *x.operands[last + 1 :]]
    half = len(parts) // 2
    groups = [parts] if len(parts) <= _BRANCHES else [parts[:half], parts[half:]]
    return [concat(group, axis) for group in groups]


def repeat(x: Value, count: int, axis: int) -> Value:
    """Each element `count` times in a row, as `numpy.repeat`."""
    axis = axis_of(axis, x.rank)
    spread = unsqueeze(x, axis + 1) if x.shape[axis] != 1 else x
    spread = broadcast_to(spread, replaced(spread.shape, axis + spread.rank - x.rank, count))
    return reshape(spread, replaced(x.shape, axis, x.shape[axis] * count))


def tile(x: Value, counts: Sequence[int]) -> Value:
    """The whole of `x`, `counts[i]` times along axis i, as `numpy.tile`."""
    x = reshape(x, (1,) * (len(counts) - x.rank) + x.shape)
    sizes = list(zip((1,) * (x.rank - len(counts)) + ints(counts), x.shape, strict=True))
    axes: list[tuple[int, int]] = []
    for count, size in sizes:
        if count != 1:
            axes.append((1, count))
        axes.append((size, size))
    spread = broadcast_to(reshape(x, [own for own, _ in axes]), [wide for _, wide in axes])
    return reshape(spread, [count * size for count, size in sizes])


def pad(
    x: Value,
    edges: Sequence[Sequence[int]],
    fill: Operand = 0,
    interior: Sequence[int] | None = None,
) -> Value:
    """Pads each axis by its (low, high) pair; a negative edge cuts. `interior` elements go between
    neighbours first. `fill` is a number or a one-element tensor."""
    require(len(edges) == x.rank, "pad needs a pair for each axis", x.type, edges)
    if isinstance(fill, Value):
        if (fixed := splat(fill)) is None:
            inside = pad(full_like(x, True, BOOL), edges, False, interior)
            return where(inside, pad(x, edges, 0, interior), reshape(fill, ()))
        fill = fixed
    for axis, gap in enumerate(interior or ()):
        if gap and (size := x.shape[axis]) > 1:
            gaps = [(0, gap if other == axis + 1 else 0) for other in range(x.rank + 1)]
            spread = pad(unsqueeze(x, axis + 1), gaps, fill)
            x = slice_axis(
                reshape(spread, replaced(x.shape, axis, size * (gap + 1))), axis, 0, -gap
            )
    shape = [size + low + high for size, (low, high) in zip(x.shape, edges, strict=True)]
    require(min(shape, default=0) >= 0, "pad cuts more than there is", x.type, edges)
    begins = [max(0, -low) for low, _ in edges]
    ends = [size + min(0, high) for size, (_, high) in zip(x.shape, edges, strict=True)]
    if any(begin >= end for begin, end in zip(begins, ends, strict=True)):
        return full(x.graph, shape, fill, x.dtype)
    x = slice_box(x, begins, ends)
    padding = ints(max(0, edge) for pair in edges for edge in pair)
    return ops.PAD(x, padding=padding, value=Dense(number(fill, x.dtype))) if any(padding) else x


def pad_axis(x: Value, axis: int, low: int, high: int, fill: Operand = 0) -> Value:
    axis = axis_of(axis, x.rank)
    return pad(x, [(low, high) if other == axis else (0, 0) for other in range(x.rank)], fill)
