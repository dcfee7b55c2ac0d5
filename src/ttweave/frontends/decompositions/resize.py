"""Resizing by interpolation, one axis at a time.

Positions and weights are worked out here, so the program only gathers, multiplies and adds.
A matrix product would be shorter, but on the device it keeps about three digits.
"""

import math
import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from ttweave.canonical_ir import Operand, Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import F32, I32, Array

MAX_TAPS = 4096
_FEW_TAPS = 8  # more are gathered all at once


def cubic_weight(distance: Value, a: float) -> Value:
    """Keys' kernel, for distances from 0 to 2."""
    near, far = _cubic_pieces(a)
    return tt.where(distance <= 1, tt.polynomial(distance, near), tt.polynomial(distance, far))


def _cubic_pieces(a: float) -> tuple[list[float], list[float]]:
    return [a + 2, -(a + 3), 0, 1], [a, -5 * a, 8 * a, -4 * a]


def select(x: Value, axis: int, positions: Array) -> Value:
    """The elements at whole `positions` along an axis; those outside it read the edge."""
    size = x.shape[axis]
    index = np.clip(positions, 0, size - 1).astype(np.int32)
    return tt.take(x, x.graph.constant(index, I32), axis)


def blend(
    x: Value,
    axis: int,
    positions: Array,
    *,
    cubic: float | None = None,
    stretch: float = 1,
    exclude_outside: bool = False,
) -> Value:
    """Floats interpolated at `positions` along an axis, where element i lies at i.

    The kernel is linear, or Keys' with the coefficient `cubic`; a `stretch` above 1 widens it,
    to antialias. Taps outside the axis read the edge, or with `exclude_outside` do not count.
    """
    reach = math.ceil((1 if cubic is None else 2) * stretch)
    require(2 * reach <= MAX_TAPS, f"a resize may blend {MAX_TAPS} elements at most", 2 * reach)
    taps = np.floor(positions) + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.abs(taps - positions) / stretch
    if cubic is None:
        weights = np.maximum(1 - distance, 0)
    else:
        near, far = (np.polyval(piece, distance) for piece in _cubic_pieces(cubic))
        weights = np.select([distance < 1, (distance > 1) & (distance < 2)], [near, far])
    if exclude_outside:
        weights *= (taps >= 0) & (taps < x.shape[axis])
    total = weights.sum(0)
    weights /= np.where(total == 0, 1, total)
    if (used := weights.any(1)).sum() > _FEW_TAPS:
        axis = tt.axis_of(axis, x.rank)
        gains = weights[used].reshape(-1, len(positions), *[1] * (x.rank - axis - 1))
        return tt.sum(select(x, axis, taps[used]) * x.graph.constant(gains, x.dtype), axis)
    terms = [
        select(x, axis, tap) * _along(weight, x, axis)
        for tap, weight in zip(taps, weights, strict=True)
        if weight.any()
    ]
    return reduce(operator.add, terms or [select(x, axis, taps[0]) * 0])


def _along(weights: Array, x: Value, axis: int) -> Operand:
    return tt.channel_vector(x.graph.constant(weights, x.dtype), x, axis)


def as_float(x: Value) -> Value:
    """What to interpolate in: float32 for half floats and integers."""
    return tt.widened(x) if x.dtype.is_float else tt.cast(x, F32)


def rounded_like(blended: Value, x: Value) -> Value:
    """Undoes `as_float`; integers round and saturate."""
    return tt.cast(blended if x.dtype.is_float else tt.round_half_even(blended), x.dtype)


def interpolate(
    x: Value,
    sizes: Sequence[int],
    mode: str,
    *,
    align_corners: bool = False,
    scales: Sequence[float | None] | None = None,
    antialias: bool = False,
    axes: Sequence[int] | None = None,
) -> Value:
    """Resizes `axes` (by default the last ones) to `sizes`, with the conventions of Torch.

    `mode` is "nearest", "nearest-exact", "linear" or "cubic". A scale, where given, places the
    samples in place of the ratio of the sizes.
    """
    require(mode in ("nearest", "nearest-exact", "linear", "cubic"), "unknown resize mode", mode)
    axes = range(x.rank - len(sizes), x.rank) if axes is None else axes
    nearest = mode.startswith("nearest")
    result = x if nearest else as_float(x)
    for axis, size, scale in zip(axes, sizes, scales or [None] * len(sizes), strict=True):
        old, index = x.shape[axis], np.arange(size)
        require(old and size, "a resize needs non-empty axes", x.type, list(sizes))
        step = 1 / scale if scale else old / size
        if nearest:
            # Which side of a boundary a sample falls on is decided in float32.
            centres = index.astype(np.float32) + (0.5 if mode == "nearest-exact" else 0)
            result = select(result, axis, np.floor(centres * np.float32(step)))
            continue
        if align_corners:
            step = (old - 1) / max(size - 1, 1)
        result = blend(
            result,
            axis,
            index * step if align_corners else (index + 0.5) * step - 0.5,
            cubic=(-0.5 if antialias else -0.75) if mode == "cubic" else None,
            stretch=max(step, 1) if antialias else 1,
            exclude_outside=antialias,
        )
    return result if nearest else rounded_like(result, x)
