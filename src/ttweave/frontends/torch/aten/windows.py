"""Pooling over the last one, two or three axes, and its gradients."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import I64, Array
from ttweave.frontends import checks
from ttweave.frontends.decompositions import pooling
from ttweave.frontends.limits import MAX_WINDOW, within
from ttweave.frontends.torch.aten.pointwise import div
from ttweave.frontends.torch.aten.products import per_axis
from ttweave.frontends.torch.aten.registry import converts
from ttweave.frontends.torch.aten.shapes import flatten, unflatten

Sizes = Sequence[int]


class _Slide(NamedTuple):
    """How a window slides along one axis."""

    size: int
    window: int
    stride: int
    padding: int
    dilation: int
    ceil_mode: bool

    @property
    def reach(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def starts(self) -> Array:
        """With `ceil_mode` the last window may overhang, if it starts within the input."""
        last = self.size + self.padding - self.reach
        if self.ceil_mode:
            last = min(last + self.stride - 1, self.size - 1)
        return np.arange(-self.padding, last + 1, self.stride)

    @property
    def edges(self) -> tuple[int, int]:
        return self.padding, max(self.padding, int(self.starts[-1]) + self.reach - self.size)

    @property
    def taps(self) -> Array:
        """A row for each window: the positions that it covers, or -1 in the padding."""
        places = self.starts[:, None] + np.arange(0, self.reach, self.dilation)
        return np.where((places >= 0) & (places < self.size), places, -1)


def _slides(
    count: int, x: Value, window: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes,
    ceil_mode: bool,
) -> list[_Slide]:  # fmt: skip
    lists = [per_axis(sizes, count) for sizes in (window, stride or window, padding, dilation)]
    within(max(*window, *padding), MAX_WINDOW, "the size of the window")
    return [_Slide._make([*row, ceil_mode]) for row in zip(x.shape[-count:], *lists, strict=True)]


def _pool(pool: Callable[..., Value], x: Value, slides: list[_Slide]) -> Value:
    every = [_Slide(size, 1, 1, 0, 1, False) for size in x.shape[: -len(slides)]] + slides
    edges = [(0, 0)] * (x.rank - len(slides)) + [slide.edges for slide in slides]
    window, stride = [s.window for s in every], [s.stride for s in every]
    return pool(x, window, stride, edges, [s.dilation for s in every])


def _adaptive_taps(x: Value, output: Sizes) -> list[Array]:
    """As `_Slide.taps`, for each of the last axes cut into so many overlapping parts."""
    taps = []
    for size, parts in zip(x.shape[-len(output) :], output, strict=True):
        cuts = np.arange(parts + 1) * size
        starts, ends = cuts[:-1] // parts, -(-cuts[1:] // parts)
        places = starts[:, None] + np.arange((ends - starts).max(initial=1))
        taps.append(np.where(places < ends[:, None], places, -1))
    return taps


def _outer(vectors: Sequence[Array]) -> Array:
    return reduce(np.multiply.outer, vectors)


def _max_with_indices(x: Value, taps: list[Array]) -> tuple[Value, Value]:
    """Each window's maximum and its row-major place. Padding repeats a neighbour within."""
    count = len(taps)
    places = np.zeros((1,) * 2 * count, np.int32)
    for axis, (size, rows) in enumerate(zip(x.shape[-count:], taps, strict=True)):
        first = np.take_along_axis(rows, (rows >= 0).argmax(1)[:, None], 1)
        inside = np.maximum.accumulate(np.where(rows < 0, first, rows), 1)
        others = [a for a in range(2 * count) if a not in (axis, axis + count)]
        places = places * size + np.expand_dims(inside, others).astype(np.int32)
    table = x.graph.constant(places.reshape(*places.shape[:count], -1))
    windows = tt.take(flatten(x, -count, -1), table, -1)
    best = tt.argmax(windows, -1, keep=True)
    if x.dtype.is_float:  # of several NaNs, Torch reports the last
        last = tt.argmax(windows, -1, keep=True, last=True)
        best = tt.where(tt.any(tt.isnan(windows), -1, keep=True), last, best)
    chosen = tt.take_along_axis(tt.broadcast_to(table, windows.shape), best, -1)
    return tt.max(windows, -1), tt.cast(tt.squeeze(chosen, -1), I64)


def _max_pool(count: int, x: Value, *window: Any) -> Value:
    slides = _slides(count, x, *window)
    if x.rank == 2:
        return tt.squeeze(_pool(pooling.max_pool, tt.unsqueeze(x, 0), slides), 0)
    return _pool(pooling.max_pool, x, slides)


def _max_pool_with_indices(count: int, x: Value, *window: Any) -> tuple[Value, Callable[[], Value]]:
    def indices() -> Value:
        return _max_with_indices(x, [slide.taps for slide in _slides(count, x, *window)])[1]

    return _max_pool(count, x, *window), indices


def _adaptive_max_pool(count: int, x: Value, output: Sizes) -> tuple[Value, Value]:
    return _max_with_indices(x, _adaptive_taps(x, per_axis(output, count)))


def _divisors(slides: list[_Slide], include_padding: bool, override: int | None = None) -> Array:
    if override:
        return np.array(override)
    if include_padding:
        return _outer([np.minimum(s.window, s.size + s.padding - s.starts) for s in slides])
    return _counts([slide.taps for slide in slides])


def _counts(taps: list[Array]) -> Array:
    return _outer([(rows >= 0).sum(1) for rows in taps])


def _averaged(total: Value, divisors: Array) -> Value:
    rounding = None if total.dtype.is_float else "trunc"
    return div(total, total.graph.constant(divisors, total.dtype), rounding)


def _avg_pool(
    count: int, x: Value, window: Sizes, stride: Sizes, padding: Sizes, ceil_mode: bool,
    *divisor: Any,
) -> Value:  # fmt: skip
    slides = _slides(count, x, window, stride, padding, [1], ceil_mode)
    total = _pool(pooling.sum_pool, tt.widened(x), slides)
    return tt.cast(_averaged(total, _divisors(slides, *divisor)), x.dtype)


def _adaptive_avg_pool(count: int, x: Value, output: Sizes) -> Value:
    output = per_axis(output, count)
    shape = (*x.shape[:-count], *output)
    if not math.prod(shape):
        return tt.full(x.graph, shape, 0, x.dtype)
    if all(parts in (1, size) for parts, size in zip(shape, x.shape, strict=True)):
        return tt.mean(x, [a for a in range(x.rank) if shape[a] == 1], keep=True)
    taps, total = _adaptive_taps(x, output), tt.widened(x)
    for axis, rows in enumerate(taps, -count):
        size = total.shape[axis]
        if size % len(rows):
            places = x.graph.constant(rows % (size + 1))
            total = tt.sum(tt.take(tt.pad_axis(total, axis, 0, 1), places, axis), axis)
        else:
            total = tt.sum(unflatten(total, axis, rows.shape), axis)
    return tt.cast(_averaged(total, _counts(taps)), x.dtype)


for _n in (1, 2, 3):
    converts(f"max_pool{_n}d")(partial(_max_pool, _n))
    converts(f"max_pool{_n}d_with_indices")(partial(_max_pool_with_indices, _n))
    converts(f"adaptive_max_pool{_n}d")(partial(_adaptive_max_pool, _n))
    converts(f"avg_pool{_n}d")(partial(_avg_pool, _n))
    converts(f"adaptive_avg_pool{_n}d _adaptive_avg_pool{_n}d")(partial(_adaptive_avg_pool, _n))


def _spread(gradient: Value, x: Value, taps: list[Array], divisors: Array) -> Value:
    """Shares each window's gradient among its taps. The padding's share goes to a spare slot."""
    total = _averaged(tt.widened(gradient), divisors)
    for axis, rows in enumerate(taps, x.rank - len(taps)):
        size = x.shape[axis]
        shape = (*total.shape[:axis], size + 1, *total.shape[axis + 1 :])
        zeros, places = tt.full(x.graph, shape, 0, total.dtype), x.graph.constant(rows % (size + 1))
        total = tt.put(zeros, places, tt.unsqueeze(total, axis + 1), axis, "sum")
        total = tt.slice_axis(total, axis, 0, size)
    return tt.cast(total, x.dtype)


def _avg_pool_backward(
    count: int, gradient: Value, x: Value, window: Sizes, stride: Sizes, padding: Sizes,
    ceil_mode: bool, *divisor: Any,
) -> Value:  # fmt: skip
    slides = _slides(count, x, window, stride, padding, [1], ceil_mode)
    return _spread(gradient, x, [slide.taps for slide in slides], _divisors(slides, *divisor))


def _adaptive_avg_pool_backward(count: int, gradient: Value, x: Value) -> Value:
    taps = _adaptive_taps(x, gradient.shape[-count:])
    return _spread(gradient, x, taps, _counts(taps))


def _max_pool_backward(count: int, gradient: Value, x: Value, *window_and_indices: Any) -> Value:
    planes = (tt.widened(tt.full_like(x, 0)), window_and_indices[-1], tt.widened(gradient))
    zeros, places, shares = (flatten(plane, -count, -1) for plane in planes)
    total = tt.put_along_axis(zeros, checks.index(places, zeros.shape[-1]), shares, -1, "sum")
    return tt.reshape(tt.cast(total, x.dtype), x.shape)


for _n in (2, 3):
    converts(f"avg_pool{_n}d_backward")(partial(_avg_pool_backward, _n))
    converts(f"_adaptive_avg_pool{_n}d_backward")(partial(_adaptive_avg_pool_backward, _n))
    converts(f"max_pool{_n}d_with_indices_backward")(partial(_max_pool_backward, _n))
    converts(f"adaptive_max_pool{_n}d_backward")(partial(_max_pool_backward, _n))
