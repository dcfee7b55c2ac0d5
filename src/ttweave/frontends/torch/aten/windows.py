"""Pooling over the last one, two or three axes, and its gradients."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import I64, Array
from ttweave.frontends import checks
from ttweave.frontends.decompositions import pooling
from ttweave.frontends.decompositions.windows import Pool, Window
from ttweave.frontends.decompositions.winners import winners
from ttweave.frontends.limits import MAX_WINDOW, within
from ttweave.frontends.torch.aten.pointwise import div
from ttweave.frontends.torch.aten.products import per_axis
from ttweave.frontends.torch.aten.registry import converts
from ttweave.frontends.torch.aten.shapes import flatten, unflatten

Sizes = Sequence[int]


def _read_pool(
    count: int, x: Value, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes,
    ceil_mode: bool,
) -> Pool:  # fmt: skip
    """A pool over the last `count` axes. An empty stride stands for the kernel's size."""
    within(max(*kernel, *padding), MAX_WINDOW, "the size of the window")
    kernel, stride, padding, dilation = (
        tuple(per_axis(sizes, count)) for sizes in (kernel, stride or kernel, padding, dilation)
    )
    edges = tuple((width, width) for width in padding)
    pool = Pool(x.shape, Window(kernel, stride, edges, dilation), ceil_mode=ceil_mode)
    pool.window.require_fit(x)
    return pool


def _adaptive_taps(x: Value, output: Sizes) -> list[Array]:
    """As `Pool.taps`, for each of the last axes cut into so many overlapping parts."""
    taps = []
    for size, parts in zip(x.shape[-len(output) :], output, strict=True):
        cuts = np.arange(parts + 1) * size
        starts, ends = cuts[:-1] // parts, -(-cuts[1:] // parts)
        places = starts[:, None] + np.arange((ends - starts).max(initial=1))
        taps.append(np.where(places < ends[:, None], places, -1))
    return taps


def _growth(x: Value, along: tuple[int, Array]) -> float:
    """Of an axis, under its taps. Those that shrink go first, so that nothing on the way is larger
    than both ends."""
    axis, rows = along
    return len(rows) / max(x.shape[axis], 1)


def _outer(vectors: Sequence[Array]) -> Array:
    return reduce(np.multiply.outer, vectors)


def _max_indices(x: Value, taps: list[Array]) -> Value:
    """The row-major place of each window's maximum."""
    count = len(taps)
    return tt.linear_index(winners(x, taps, "last", x.rank - count), x.shape[-count:])


def _max_pool(count: int, x: Value, *window: Any) -> Value:
    slid = _read_pool(count, x, *window).window
    if x.rank == 2:
        return tt.squeeze(pooling.max_pool(tt.unsqueeze(x, 0), *slid.over_all_axes(3)), 0)
    return pooling.max_pool(x, *slid.over_all_axes(x.rank))


def _max_pool_with_indices(count: int, x: Value, *window: Any) -> tuple[Value, Callable[[], Value]]:
    def indices() -> Value:
        return tt.cast(_max_indices(x, _read_pool(count, x, *window).taps()), I64)

    return _max_pool(count, x, *window), indices


def _adaptive_max_pool(count: int, x: Value, output: Sizes) -> tuple[Value, Value]:
    places = _max_indices(x, _adaptive_taps(x, per_axis(output, count)))
    planes, chosen = (flatten(each, -count, -1) for each in (x, places))
    return tt.reshape(tt.take_along_axis(planes, chosen, -1), places.shape), tt.cast(places, I64)


def _divisors(pool: Pool, include_padding: bool, override: int | None = None) -> Array:
    if override:
        return np.array(override)
    return _outer(pool.divisors(count_padding=include_padding))


def _counts(taps: list[Array]) -> Array:
    return _outer([(rows >= 0).sum(1) for rows in taps])


def _averaged(total: Value, divisors: Array) -> Value:
    rounding = None if total.dtype.is_float else "trunc"
    return div(total, total.graph.constant(divisors, total.dtype), rounding)


def _avg_pool(
    count: int, x: Value, window: Sizes, stride: Sizes, padding: Sizes, ceil_mode: bool,
    *divisor: Any,
) -> Value:  # fmt: skip
    pool = _read_pool(count, x, window, stride, padding, [1], ceil_mode)
    total = pooling.sum_pool(tt.widened(x), *pool.window.over_all_axes(x.rank))
    return tt.cast(_averaged(total, _divisors(pool, *divisor)), x.dtype)


def _adaptive_avg_pool(count: int, x: Value, output: Sizes) -> Value:
    output = per_axis(output, count)
    shape = (*x.shape[:-count], *output)
    if not math.prod(shape):
        return tt.full(x.graph, shape, 0, x.dtype)
    if all(parts in (1, size) for parts, size in zip(shape, x.shape, strict=True)):
        return tt.mean(x, [a for a in range(x.rank) if shape[a] == 1], keep=True)
    taps, total = _adaptive_taps(x, output), tt.widened(x)
    for axis, rows in sorted(enumerate(taps, -count), key=partial(_growth, x)):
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
    axes = enumerate(taps, x.rank - len(taps))
    for axis, rows in sorted(axes, key=partial(_growth, x), reverse=True):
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
    pool = _read_pool(count, x, window, stride, padding, [1], ceil_mode)
    return _spread(gradient, x, pool.taps(), _divisors(pool, *divisor))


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
