"""Where each window of a pool has its maximum, in a number of ops that no size changes.

The axes are taken in turn, from the last: the winner of a window is that among the winners of its
rows. So no tensor holds more than the windows of one axis.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Literal

import numpy as np

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import Array

type NaNs = Literal["first", "last", "restart"]
"""Which of a window's NaNs wins. With "restart" the search starts afresh at each NaN, which then
wins only if nothing follows it. A running `best >= next` does that."""

_FEW_TAPS = 4  # as an axis of their own, so few would be mostly the padding of their tiles


def winners(x: Value, taps: Sequence[Array], nans: NaNs, first_axis: int) -> list[Value]:
    """The coordinates of each window's first maximum, in row-major order. `taps` is as
    `Pool.taps`, for the axes from `first_axis` on. A window that meets no element gives 0."""
    coordinates: list[Value] = []
    restarted = None
    for axis, rows in reversed(list(enumerate(taps, first_axis))):
        place, restarted = _along(x, restarted, rows, axis, nans)
        x, *coordinates = (tt.take_along_axis(each, place, axis) for each in (x, *coordinates))
        coordinates.insert(0, place)
    return coordinates


def _inside(rows: Array) -> Array:
    """A tap in the padding repeats its neighbour within, which changes no winner."""
    first = np.take_along_axis(rows, (rows >= 0).argmax(1)[:, None], 1)
    return np.maximum.accumulate(np.maximum(rows, np.maximum(first, 0)), 1).astype(np.int32)


def _taps(x: Value, rows: Array, axis: int) -> list[Value]:
    """The windows along a new last axis, or each tap by itself if they are few."""
    if rows.shape[1] <= _FEW_TAPS:
        return [tt.take(x, x.graph.constant(column), axis) for column in rows.T]
    return [tt.take(tt.moveaxis(x, axis, -1), x.graph.constant(rows), -1)]


def _along(
    x: Value, marked: Value | None, rows: Array, axis: int, nans: NaNs
) -> tuple[Value, Value | None]:
    """Each window's winner along one axis, and whether the search restarted in it. `marked` says
    that of each element of `x`, if they are winners themselves."""
    rows, size = _inside(rows), x.shape[axis]
    few = rows.shape[1] <= _FEW_TAPS
    values = _taps(x, rows, axis)
    places = _taps(tt.channel_vector(tt.iota(x.graph, [size], 0), x, axis), rows, axis)

    def highest(terms: Sequence[Value]) -> Value:
        return reduce(tt.maximum, terms) if few else tt.max(terms[0], -1, keep=True)

    def first(flags: Iterable[Value]) -> Value:
        terms = [tt.where(flag, at, size) for flag, at in zip(flags, places, strict=True)]
        return reduce(tt.minimum, terms) if few else tt.min(terms[0], -1, keep=True)

    def last(flags: Iterable[Value]) -> Value:
        return highest([tt.where(flag, at, -1) for flag, at in zip(flags, places, strict=True)])

    def result(each: Value) -> Value:
        return each if few else tt.moveaxis(tt.squeeze(each, -1), -1, axis)

    restarted = None
    if not x.dtype.is_float:
        top = highest(values)
        winner = first(tt.equal(value, top) for value in values)
    elif nans == "restart":
        start = last(_taps(marked, rows, axis) if marked else map(tt.isnan, values))
        pairs = [
            (value, (at >= start) & ~tt.isnan(value))
            for value, at in zip(values, places, strict=True)
        ]
        top = highest([tt.where(counts, value, -np.inf) for value, counts in pairs])
        winner = first(counts & tt.equal(value, top) for value, counts in pairs)
        winner, restarted = tt.where(winner < size, winner, start), result(start) >= 0
    else:
        top = highest([tt.where(tt.isnan(value), -np.inf, value) for value in values])
        nan = (first if nans == "first" else last)(map(tt.isnan, values))
        winner = first(tt.equal(value, top) for value in values)
        winner = tt.where((nan >= 0) & (nan < size), nan, winner)
    return result(tt.clamp(winner, 0, size - 1)), restarted
