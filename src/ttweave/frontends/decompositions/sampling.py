"""Reading an image at positions that are computed at run time."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from functools import reduce

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import I32
from ttweave.frontends.decompositions.resize import as_float, cubic_weight

_MAX_SPATIAL_AXES = 4


def grid_sample(x: Value, grid: Value, mode: str, padding: str, align_corners: bool) -> Value:
    """`x` is N, C, spatial.... `grid` is N, result..., with a last axis of coordinates in
    [-1, 1], innermost first. `mode` is "nearest", "linear" or "cubic"; `padding` is "zeros",
    "border" or "reflection"."""
    sizes = x.shape[2:]
    fits = grid.rank == x.rank and (grid.shape[0], grid.shape[-1]) == (x.shape[0], len(sizes))
    require(fits, "the grid does not match the input", x.type, grid.type)
    require(mode in ("nearest", "linear", "cubic"), "unknown sampling mode", mode)
    require(padding in ("zeros", "border", "reflection"), "unknown padding mode", padding)
    positions = []
    for unit, size in zip(tt.split(as_float(grid), [1] * len(sizes), -1)[::-1], sizes, strict=True):
        unit = tt.squeeze(unit, -1) + 1
        position = unit * ((size - 1) / 2) if align_corners else (unit * size - 1) * 0.5
        inside = mode != "cubic" and padding != "zeros"
        positions.append(
            _brought_in(position, size, padding, align_corners) if inside else position
        )
    image = tt.iota(x.graph, (x.shape[0], *[1] * len(sizes)), 0)
    source = x if mode == "nearest" else as_float(x)
    terms = weighted_taps(source, image, positions, mode, padding, align_corners)
    return tt.cast(tt.moveaxis(reduce(operator.add, terms), -1, 1), x.dtype)


def weighted_taps(
    x: Value,
    image: Value,
    positions: Sequence[Value],
    mode: str = "linear",
    padding: str = "zeros",
    align_corners: bool = False,
) -> Iterator[Value]:
    """The terms that add up to `x[image, :, *positions]`, with channels last. Positions are in
    elements, and broadcast against each other and against `image`."""
    require(0 < len(positions) <= _MAX_SPATIAL_AXES, "sampling takes 1 to 4 spatial axes", x.type)
    pixels = tt.moveaxis(x, 1, -1)
    by_axis = [
        list(_axis_taps(position, size, mode, padding, align_corners))
        for position, size in zip(positions, x.shape[2:], strict=True)
    ]
    for corner in itertools.product(*by_axis):
        indices, weights, insides = zip(*corner, strict=True)
        term = tt.take_at(pixels, [image, *indices])
        if mode != "nearest":
            term *= tt.unsqueeze(tt.cast(reduce(operator.mul, weights), x.dtype), -1)
        if padding == "zeros":
            term = tt.where(tt.unsqueeze(reduce(operator.and_, insides), -1), term, 0)
        yield term


def _axis_taps(
    position: Value, size: int, mode: str, padding: str, align_corners: bool
) -> Iterator[tuple[Value, Value, Value]]:
    """Each tap's index, its weight, and whether it lies inside the axis."""
    base = tt.round_half_even(position) if mode == "nearest" else tt.floor(position)
    fraction = position - base
    for offset in {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]:
        tap = base + offset
        distance = fraction - offset if offset <= 0 else offset - fraction
        weight = cubic_weight(distance, -0.75) if mode == "cubic" else 1 - distance
        inside = (tap >= 0) & (tap < size)
        if mode == "cubic" and padding == "reflection":
            tap = _brought_in(tap, size, padding, align_corners)
        # Clamped as an integer, since a lower precision may round the float past the last pixel.
        yield tt.clamp(tt.cast(tap, I32), 0, size - 1), weight, inside


def _brought_in(position: Value, size: int, padding: str, align_corners: bool) -> Value:
    low, span = (0, size - 1) if align_corners else (-0.5, size)
    if padding == "reflection" and span:
        phase = tt.fmod(tt.abs(position - low), 2 * span)
        position = tt.minimum(phase, 2 * span - phase) + low
    return tt.clamp(position, 0, size - 1)


def affine_grid(theta: Value, sizes: Sequence[int], align_corners: bool) -> Value:
    """The grid for `grid_sample` that the N matrices of `theta` make of an image of `sizes`."""
    rank = len(sizes)
    require(theta.shape[1:] == (rank, rank + 1), "theta does not match the size", theta.type, sizes)
    wide = tt.widened(theta)
    *columns, total = (
        tt.reshape(column, (theta.shape[0], *[1] * rank, rank))
        for column in tt.split(wide, [1] * (rank + 1), -1)
    )
    for axis, column in zip(range(rank, 0, -1), columns, strict=True):
        size = sizes[axis - 1]
        index = tt.channel_vector(tt.iota(theta.graph, [size], 0, wide.dtype), total, axis)
        unit = index * (2 / max(size - 1, 1)) if align_corners else (index * 2 + 1) / size
        total += (unit - 1) * column
    return tt.cast(tt.broadcast_to(total, (theta.shape[0], *sizes, rank)), theta.dtype)
