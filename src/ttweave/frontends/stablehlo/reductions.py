"""Ops with a region on scalars: reduce, reduce_window and select_and_scatter.

A region is run on unknowns to see what it computes. One that is not a usual op is mapped over
whole tensors instead.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from ttweave.canonical_ir import Graph, Value, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.evaluation import compute
from ttweave.canonical_ir.graph import post_order
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.types import BOOL, I32, Array, DType, Shape
from ttweave.frontends.decompositions.pooling import max_pool, sum_pool
from ttweave.frontends.decompositions.products import all_taps
from ttweave.frontends.decompositions.windows import Pool, Window
from ttweave.frontends.decompositions.winners import winners
from ttweave.frontends.stablehlo.converter import Site, converts

_FEW_TAPS = 16
_REDUCTIONS: dict[Op, Callable[..., Value]] = {
    ops.ADD: tt.sum,
    ops.MULTIPLY: tt.prod,
    ops.MAXIMUM: tt.max,
    ops.MINIMUM: tt.min,
    ops.LOGICAL_OR: tt.any,
    ops.LOGICAL_AND: tt.all,
}
_ONLY_COMPARES = {ops.EQ, ops.NE, ops.LT, ops.LE, ops.WHERE, ops.ARGUMENT, ops.MAXIMUM, ops.MINIMUM}
_ONLY_COMPARES |= {ops.LOGICAL_AND, ops.LOGICAL_OR, ops.LOGICAL_NOT}


def _monoid(site: Site) -> Op | None:
    unknowns = site.unknowns(0)
    result, *more = site.map(0, *unknowns)
    plain = not more and result.op in _REDUCTIONS and set(result.operands) == set(unknowns)
    return result.op if plain else None


@cache
def _identity(op: Op, dtype: DType) -> object:
    return splat(_REDUCTIONS[op](tt.full(Graph(), (0,), 0, dtype)))


def _is_identity(op: Op, init: Value) -> bool:
    return bool(splat(init) == _identity(op, init.dtype))


def _split(site: Site, operands: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    """The inputs and the initial values, in the types that the region works in."""
    types = site.step.regions[0].types
    cast = [tt.cast(x, type.dtype) for x, type in zip(operands, types, strict=True)]
    return cast[: len(cast) // 2], cast[len(cast) // 2 :]


def _combine(site: Site, left: Sequence[Value], right: Sequence[Value]) -> list[Value]:
    return [tt.broadcast_to(x, right[0].shape) for x in site.map(0, *left, *right)]


def _arg_extremum(
    site: Site, values: list[Value], inits: list[Value], axis: int
) -> list[Value] | None:
    """argmax or argmin, however it is spelled. A region that only compares and selects is decided
    by the order of its arguments, so trying every order proves what it computes."""
    if (
        len(values) != 2
        or values[1].dtype.is_float
        or values[1].dtype.is_bool
        or splat(inits[1]) != 0
    ):
        return None
    x, places = values
    unknowns = site.unknowns(0)
    results = site.map(0, *unknowns)
    if (
        places is not tt.iota(x.graph, x.shape, axis, places.dtype)
        or x.shape[axis] > places.dtype.highest
    ):
        return None
    if any(node.op not in _ONLY_COMPARES or node.static for node in post_order(results, unknowns)):
        return None
    numbers = [0, 1, math.nan] if x.dtype.is_float else [0, 1]
    a, b = np.array(list(itertools.product(numbers, repeat=2))).T
    given = [a, np.zeros_like(a), b, np.ones_like(b)]  # the earlier element comes first
    arrays = {u: g.astype(u.dtype.numpy) for u, g in zip(unknowns, given, strict=True)}
    value, place = compute(results, arrays)
    for pick, extremum, position, start in [
        (np.argmax, tt.max, tt.argmax, x.dtype.lowest),
        (np.argmin, tt.min, tt.argmin, x.dtype.highest),
    ]:
        winner = pick([a, b], 0)
        same = np.array_equal(value.astype(float), np.where(winner, b, a), equal_nan=True)
        if same and np.array_equal(place, winner) and splat(inits[0]) == start:
            return [extremum(x, axis), tt.cast(position(x, axis), places.dtype)]
    return None


@converts("reduce")
def reduce_(site: Site, *operands: Value, dimensions: Shape) -> Sequence[Value]:
    values, inits = _split(site, operands)
    x, axes = values[0], sorted(dimensions)
    kept = [axis for axis in range(x.rank) if axis not in axes]
    shape = [x.shape[axis] for axis in kept]
    if op := _monoid(site):
        total = _REDUCTIONS[op](x, axes)
        return [total] if _is_identity(op, inits[0]) else _combine(site, inits, [total])
    if not x.size:
        return [tt.broadcast_to(init, shape) for init in inits]
    if len(axes) == 1 and (found := _arg_extremum(site, values, inits, axes[0])):
        return found
    rows = [tt.reshape(tt.permute(value, axes + kept), (-1, math.prod(shape))) for value in values]
    totals = tt.reduce_with(partial(_combine, site), rows, 0)
    return [tt.reshape(total, shape) for total in _combine(site, inits, totals)]


def _edges(padding: Any, rank: int) -> list[tuple[int, int]]:
    return [(0, 0)] * rank if padding is None else [(int(low), int(high)) for low, high in padding]


def _running(site: Site, op: Op | None, x: Value, window: Shape, edges: Any) -> Value | None:
    """A window as long as its axis, padded on one side only, is a scan."""
    axes = [axis for axis in range(x.rank) if (window[axis], *edges[axis]) != (1, 0, 0)]
    if len(axes) != 1 or (size := x.shape[axes[0]]) != window[axes[0]]:
        return None
    (axis,), backward = axes, edges[axes[0]] == (0, size - 1)
    if not backward and edges[axis] != (size - 1, 0):
        return None
    x = tt.flip(x, axes * backward)
    x = tt.scan(op or (lambda a, b: _combine(site, [a], [b])[0]), x, axis)
    return tt.flip(x, axes * backward)


def _any_windows(
    site: Site, values: Sequence[Value], inits: Sequence[Value], window: Shape, stride: Shape,
    dilation: Shape,
) -> Sequence[Value]:  # fmt: skip
    """A large window is reduced axis by axis from the last, and by halves, which keeps the order
    of its elements."""
    combine = partial(_combine, site)
    sliding = Window(window, stride, ((0, 0),) * len(window), dilation)
    if math.prod(window) <= _FEW_TAPS or not all(sliding.counts(values[0].shape)):
        taps = zip(*(all_taps(value, window, stride, dilation) for value in values), strict=True)
        return reduce(combine, taps, inits)
    for axis, rows in reversed(
        [*enumerate(Pool(values[0].shape, sliding, ceil_mode=False).taps())]
    ):
        places = site.graph.constant(rows.T, I32)
        totals = tt.reduce_with(combine, [tt.take(x, places, axis) for x in values], axis)
        values = [tt.squeeze(total, axis) for total in totals]
    return combine(inits, values)


@converts("reduce_window")
def reduce_window(
    site: Site,
    *operands: Value,
    window_dimensions: Shape,
    window_strides: Shape = (),
    base_dilations: Shape = (),
    window_dilations: Shape = (),
    padding: Any = None,
) -> Sequence[Value]:
    values, inits = _split(site, operands)
    x, window, op = values[0], window_dimensions, _monoid(site)
    ones = (1,) * x.rank
    stride, spread, dilation = (
        given or ones for given in (window_strides, base_dilations, window_dilations)
    )
    edges, gaps = _edges(padding, x.rank), [gap - 1 for gap in spread]
    neutral = op is not None and _is_identity(op, inits[0])
    # StableHLO lets the initial value count any number of times, so it must be neutral.
    scannable = len(values) == 1 and stride == spread == dilation == ones and (neutral or not op)
    if scannable and (running := _running(site, op, x, window, edges)):
        return [running]
    if not op:
        padded = [
            tt.pad(value, edges, init, gaps) for value, init in zip(values, inits, strict=True)
        ]
        return _any_windows(site, padded, inits, window, stride, dilation)
    if any(gaps) or not neutral:
        x, edges = tt.pad(x, edges, inits[0], gaps), _edges(None, x.rank)
    if op in (ops.ADD, ops.MAXIMUM):
        pooled = (sum_pool if op is ops.ADD else max_pool)(x, window, stride, edges, dilation)
    else:
        pooled = tt.reduce_windows(
            op, x, splat(inits[0]) if neutral else 0, window, stride, edges, dilation
        )
    return [pooled] if neutral else _combine(site, inits, [pooled])


@converts("select_and_scatter")
def select_and_scatter(
    site: Site,
    x: Value,
    source: Value,
    init: Value,
    *,
    window_dimensions: Shape = (),
    window_strides: Shape = (),
    padding: Any = None,
) -> Value:
    ones, edges = (1,) * x.rank, tuple(_edges(padding, x.rank))
    window = Window(window_dimensions or ones, window_strides or ones, edges, ones)
    if not (x.size and source.size):
        return tt.broadcast_to(init, x.shape)
    (best, tap), (total, share) = site.unknowns(0), site.unknowns(1)
    (stays,), (added,) = site.map(0, best, tap), site.map(1, total, share)
    sums = added.op is ops.ADD and set(added.operands) == {total, share}
    if sums and x.rank and stays.op is ops.LE and set(stays.operands) == {best, tap}:
        key = x if stays.operands[0] is tap else -x if x.dtype.is_float else ~x
        return _pool_gradient(key, source, init, Pool(x.shape, window, ceil_mode=False).taps())
    return _tap_by_tap(site, x, source, init, window)


def _pool_gradient(x: Value, source: Value, init: Value, taps: list[Array]) -> Value:
    """Adds each element of `source` at the place of its window's maximum."""
    for axis, rows in enumerate(taps):  # a window that is all padding selects nothing
        (meeting,) = np.nonzero(rows.max(1) >= 0)
        source, taps[axis] = tt.take(source, x.graph.constant(meeting, I32), axis), rows[meeting]
    result = tt.broadcast_to(init, x.shape)
    if not source.size:
        return result
    pooled = [axis for axis, rows in enumerate(taps) if rows.shape != (x.shape[axis], 1)]
    if not pooled:
        return result + source
    first, end = pooled[0], pooled[-1] + 1
    places = tt.linear_index(winners(x, taps[first:end], "restart", first), x.shape[first:end])
    result, places, source = (
        tt.reshape(each, (*x.shape[:first], -1, *x.shape[end:]))
        for each in (result, places, source)
    )
    return tt.reshape(tt.put_along_axis(result, places, source, first, "sum"), x.shape)


def _tap_by_tap(site: Site, x: Value, source: Value, init: Value, sliding: Window) -> Value:
    """For any two regions, which need not be associative."""
    window, stride, edges, ones = sliding
    taps, real = (
        all_taps(tt.pad(t, edges), window, stride, ones) for t in (x, tt.full_like(x, 1, BOOL))
    )
    best, winner, found = taps[0], tt.full_like(source, 0, I32), real[0]
    for number, (tap, present) in enumerate(zip(taps[1:], real[1:], strict=True), 1):
        takes_over = present & ~(found & site.map(0, best, tap)[0])
        best, winner, found = (
            tt.where(takes_over, tap, best),
            tt.where(takes_over, number, winner),
            found | present,
        )
    result, gaps = tt.broadcast_to(init, x.shape), [step - 1 for step in stride]
    # Last tap first: that is the order in which the windows reach an element.
    for number, offsets in reversed(list(enumerate(np.ndindex(*window)))):
        starts = [offset - low for offset, (low, _) in zip(offsets, edges, strict=True)]
        spans = [
            max(0, (count - 1) * step + 1) for count, step in zip(source.shape, stride, strict=True)
        ]
        around = [
            (a, size - a - span) for a, span, size in zip(starts, spans, x.shape, strict=True)
        ]
        hit, share = (tt.pad(t, around, 0, gaps) for t in (tt.equal(winner, number), source))
        result = tt.where(hit, site.map(1, result, share)[0], result)
    return result
