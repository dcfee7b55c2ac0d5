"""Windows at computed positions, as StableHLO's gather and scatter place them."""

from collections.abc import Sequence
from typing import NamedTuple

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.ops.movement import replaced
from ttweave.canonical_ir.types import I32, Shape


def _wide(index: Value) -> Value:
    return tt.cast(index, I32) if index.dtype.bits < 32 else index


def clamped(start: Value, last: int) -> Value:
    return tt.cast(tt.clamp(_wide(start), 0, last), I32)


class Places(NamedTuple):
    """Where windows lie. Each of `positions` indexes one of `axes`, and has the shape `batch`,
    then a window size for each of `axes`. `order` brings those axes to the front. Along some axes
    a window's position is just its own place along a batch axis, their `partners`."""

    axes: list[int]
    order: list[int]
    positions: list[Value]
    batch: Shape
    inside: Value | None
    partners: dict[int, int]


def _component(indices: Value, component: int) -> Value:
    """JAX stacks the components, and one that is a constant should stay one."""
    stacked = indices.op is ops.CONCAT and indices.attrs["dim"] == indices.rank - 1
    if stacked and len(indices.operands) == indices.shape[-1]:
        return tt.squeeze(indices.operands[component], -1)
    return tt.squeeze(tt.slice_axis(indices, -1, component, component + 1), -1)


def find_places(
    x: Value,
    indices: Value,
    window: Shape,
    paired: dict[int, int],
    indexed: Sequence[int],
    vector_axis: int,
) -> Places:
    """`paired` maps a batching axis of `x` to that of the indices."""
    indices = tt.moveaxis(
        tt.unsqueeze(indices, -1) if vector_axis == indices.rank else indices, vector_axis, -1
    )
    batch, starts, inside = indices.shape[:-1], {}, None
    partners = {
        axis: partner - 1 if partner > vector_axis else partner for axis, partner in paired.items()
    }
    for axis, partner in partners.items():
        starts[axis] = tt.iota(x.graph, batch, partner)
    for component, axis in enumerate(indexed):
        start = _wide(_component(indices, component))
        for partner, size in enumerate(batch if start.static else ()):
            counts = size == x.shape[axis] > 1 and start is tt.iota(x.graph, batch, partner)
            partners |= {axis: partner} if counts and partner not in partners.values() else {}
        last = x.shape[axis] - window[axis]
        fits = (start >= 0) & (start <= max(last, 0))
        inside = inside & fits if inside else fits
        if last:
            starts[axis] = clamped(start, last)
    axes = sorted(starts)
    shape = (*batch, *(window[axis] for axis in axes))
    positions = [
        tt.reshape(starts[axis], batch + (1,) * len(axes))
        + tt.unbroadcast(tt.iota(x.graph, shape, len(batch) + i))
        for i, axis in enumerate(axes)
    ]
    order = axes + [axis for axis in range(x.rank) if axis not in axes]
    positions = [tt.broadcast_to(each, shape) for each in positions]
    return Places(axes, order, positions, batch, inside, partners)


class Along(NamedTuple):
    """Single elements that an index picks along one axis, at every place of the other axes.
    `order` arranges the batch axes like those of the tensor."""

    axis: int
    order: list[int]


def find_along(x: Value, window: Shape, places: Places) -> Along | None:
    """The axis, if the windows are those of `take_along_axis`."""
    partners = places.partners
    free = [axis for axis in range(x.rank) if axis not in partners and x.shape[axis] > 1]
    if not partners or len(free) != 1 or free[0] not in places.axes or set(window) != {1}:
        return None
    own = [axis for axis in range(len(places.batch)) if axis not in partners.values()]
    lined_up = {axis: [partner] for axis, partner in partners.items()} | {free[0]: own}
    return Along(free[0], [each for axis in sorted(lined_up) for each in lined_up[axis]])


def arranged_along(batched: Value, x: Value, places: Places, along: Along) -> Value:
    """Something for each window, with the axes of `x`."""
    lined_up = tt.permute(tt.reshape(batched, places.batch), along.order)
    return tt.reshape(lined_up, replaced(x.shape, along.axis, -1))


def cut_to_window(x: Value, window: Shape, places: Places) -> Value:
    """Cuts the axes that no index moves down to the window."""
    ends = [x.shape[axis] if axis in places.axes else size for axis, size in enumerate(window)]
    return tt.slice_box(x, [0] * x.rank, ends)


def result_order(batch_rank: int, window_axes: Sequence[int]) -> list[int]:
    """Where each batch axis, and then each window axis, lies in the result or the updates."""
    rank = batch_rank + len(window_axes)
    return [axis for axis in range(rank) if axis not in window_axes] + list(window_axes)


def gather_windows(
    x: Value, window: Shape, places: Places, dropped: Sequence[int], offset_axes: Sequence[int]
) -> Value:
    """The windows, without their `dropped` axes, and with the others at `offset_axes`."""
    x, batch, rank = cut_to_window(x, window, places), places.batch, len(places.batch)
    if not places.axes:
        taken = tt.broadcast_to(x, batch + window)
    elif len(places.axes) == 1:
        (axis,) = places.axes
        taken = tt.take(x, places.positions[0], axis)
        taken = tt.permute(
            taken, [*range(axis, axis + rank), *range(axis), *range(axis + rank, taken.rank)]
        )
    else:
        taken = tt.take_at(tt.permute(x, places.order), places.positions)
        taken = tt.permute(taken, [*range(rank), *(rank + a for a in tt.inverse(places.order))])
    taken = tt.squeeze(taken, [rank + axis for axis in dropped])
    return tt.permute(taken, tt.inverse(result_order(rank, offset_axes)))
