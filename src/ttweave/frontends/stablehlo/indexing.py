"""Gather, scatter and dynamic slices. A read is clamped into range; a write out of range is
dropped, its whole window at once."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ttweave.canonical_ir import Value, known, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import I32, Shape
from ttweave.errors import CompileError
from ttweave.frontends.stablehlo.converter import Site, converts, sizes

_MAX_SERIAL_UPDATES = 1024
_COMBINERS = {
    ops.ADD: "sum",
    ops.MULTIPLY: "prod",
    ops.MAXIMUM: "max",
    ops.MINIMUM: "min",
    ops.LOGICAL_OR: "max",
    ops.LOGICAL_AND: "min",
}


def _wide(index: Value) -> Value:
    return tt.cast(index, I32) if index.dtype.bits < 32 else index


def _clamped(start: Value, last: int) -> Value:
    return tt.cast(tt.clamp(_wide(start), 0, last), I32)


def _window(start: Value, size: int, extent: int) -> Value:
    return _clamped(start, extent - size) + tt.iota(start.graph, (size,), 0)


@converts("dynamic_slice")
def dynamic_slice(_: Site, x: Value, *starts: Value, slice_sizes: Shape) -> Value:
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        if size != x.shape[axis]:
            x = tt.take(x, _window(start, size, x.shape[axis]), axis)
    return x


@converts("dynamic_update_slice")
def dynamic_update_slice(_: Site, x: Value, update: Value, *starts: Value) -> Value:
    """Cuts the slab out axis by axis, and puts it back the same way."""
    outer = []
    for axis, size in enumerate(update.shape):
        if size != x.shape[axis]:
            outer.append((x, _window(starts[axis], size, x.shape[axis]), axis))
            x = tt.take(*outer[-1])
    for whole, window, axis in reversed(outer):
        update = tt.put(whole, window, update, axis)
    return update


class _Places(NamedTuple):
    """Where windows lie. Each of `positions` indexes one of `axes`, and has the shape `batch`,
    then a window size for each of `axes`. `order` brings those axes to the front."""

    axes: list[int]
    order: list[int]
    positions: list[Value]
    batch: Shape
    inside: Value | None


def _places(
    x: Value,
    indices: Value,
    window: Shape,
    paired: dict[int, int],
    indexed: Sequence[int],
    vector_axis: int,
) -> _Places:
    """`paired` maps a batching axis of `x` to that of the indices."""
    indices = tt.moveaxis(
        tt.unsqueeze(indices, -1) if vector_axis == indices.rank else indices, vector_axis, -1
    )
    batch, starts, inside = indices.shape[:-1], {}, None
    for axis, partner in paired.items():
        starts[axis] = tt.iota(x.graph, batch, partner - (partner > vector_axis))
    for component, axis in enumerate(indexed):
        start = _wide(tt.reshape(tt.slice_axis(indices, -1, component, component + 1), batch))
        last = x.shape[axis] - window[axis]
        fits = (start >= 0) & (start <= max(last, 0))
        inside = inside & fits if inside else fits
        if last:
            starts[axis] = _clamped(start, last)
    axes = sorted(starts)
    shape = (*batch, *(window[axis] for axis in axes))
    positions = [
        tt.reshape(starts[axis], batch + (1,) * len(axes))
        + tt.unbroadcast(tt.iota(x.graph, shape, len(batch) + i))
        for i, axis in enumerate(axes)
    ]
    order = axes + [axis for axis in range(x.rank) if axis not in axes]
    return _Places(axes, order, [tt.broadcast_to(p, shape) for p in positions], batch, inside)


def _leading(x: Value, window: Shape, places: _Places) -> Value:
    """Cuts the axes that no index moves down to the window."""
    ends = [x.shape[axis] if axis in places.axes else size for axis, size in enumerate(window)]
    return tt.slice_box(x, [0] * x.rank, ends)


def _result_order(batch_rank: int, window_axes: Sequence[int]) -> list[int]:
    """Where each batch axis, and then each window axis, lies in the result or the updates."""
    rank = batch_rank + len(window_axes)
    return [axis for axis in range(rank) if axis not in window_axes] + list(window_axes)


@converts("gather", "dynamic_gather")
def gather(
    site: Site,
    x: Value,
    indices: Value,
    *dynamic: Value,
    dimension_numbers: Any,
    slice_sizes: Shape = (),
    indices_are_sorted: bool = False,
) -> Value:
    offset_axes, collapsed, batching, index_batching, indexed, vector_axis = dimension_numbers
    window = sizes(dynamic[0]) if dynamic else slice_sizes
    places = _places(
        x, indices, window, dict(zip(batching, index_batching, strict=True)), indexed, vector_axis
    )
    x, batch, rank = _leading(x, window, places), places.batch, len(places.batch)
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
    taken = tt.squeeze(taken, [rank + axis for axis in (*collapsed, *batching)])
    return tt.permute(taken, tt.inverse(_result_order(rank, offset_axes)))


@converts("scatter")
def scatter(
    site: Site,
    *operands: Value,
    scatter_dimension_numbers: Any,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
) -> list[Value]:
    window_axes, inserted, batching, index_batching, indexed, vector_axis = (
        scatter_dimension_numbers
    )
    count = len(operands) // 2
    targets, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    x = targets[0]
    if not x.size or not updates[0].size:
        return list(targets)
    extents = iter([updates[0].shape[axis] for axis in window_axes])
    window = tuple(1 if axis in (*inserted, *batching) else next(extents) for axis in range(x.rank))
    places = _places(
        x, indices, window, dict(zip(batching, index_batching, strict=True)), indexed, vector_axis
    )
    rank, moved = len(places.batch), [x.shape[axis] for axis in places.axes]
    index = (
        tt.linear_index(places.positions, moved)
        if moved
        else tt.full(x.graph, places.batch, 0, I32)
    )
    rows = math.prod(moved)
    spare = places.inside is not None and splat(places.inside) is not True
    if places.inside and spare:  # what is out of range goes to a spare row
        index = tt.where(tt.reshape(places.inside, places.batch + (1,) * len(moved)), index, rows)
    index = tt.reshape(index, [-1])

    def as_rows(update: Value) -> Value:
        update = tt.reshape(
            tt.permute(update, _result_order(rank, window_axes)), places.batch + window
        )
        return tt.reshape(
            tt.permute(update, [*range(rank), *(rank + a for a in places.order)]), (index.size, -1)
        )

    slabs = [tt.permute(_leading(target, window, places), places.order) for target in targets]
    tables = [tt.pad_axis(tt.reshape(slab, (rows, -1)), 0, 0, int(spare)) for slab in slabs]
    tables = _write(site, tables, index, list(map(as_rows, updates)), unique_indices)
    return [
        _over(
            target,
            tt.permute(
                tt.reshape(tt.slice_axis(table, 0, 0, rows), slab.shape), tt.inverse(places.order)
            ),
        )
        for target, slab, table in zip(targets, slabs, tables, strict=True)
    ]


def _over(whole: Value, corner: Value) -> Value:
    """`whole`, with `corner` at its origin."""
    for axis in range(whole.rank):
        begins = [size if a == axis else 0 for a, size in enumerate(corner.shape)]
        ends = [whole.shape[a] if a == axis else size for a, size in enumerate(corner.shape)]
        corner = tt.concat([corner, tt.slice_box(whole, begins, ends)], axis)
    return corner


def _write(
    site: Site, tables: list[Value], index: Value, updates: list[Value], unique: bool
) -> list[Value]:
    unknowns = site.unknowns(0)
    combined = site.map(0, *unknowns)
    pairs = list(zip(tables, updates, strict=True))
    if combined == unknowns[len(tables) :]:
        return [tt.put(table, index, update) for table, update in pairs]
    if (
        len(tables) == 1
        and combined[0].op in _COMBINERS
        and set(combined[0].operands) == set(unknowns)
    ):
        wide = [tt.cast(value, combined[0].dtype) for value in (*tables, *updates)]
        return [tt.put(wide[0], index, wide[1], 0, _COMBINERS[combined[0].op])]
    positions = known(index)
    if unique or (positions is not None and len(np.unique(positions)) == index.size):
        rounds = [(0, index.size)]
    elif index.size <= _MAX_SERIAL_UPDATES:
        rounds = [(i, i + 1) for i in range(index.size)]
    else:
        raise CompileError(
            f"a scatter with its own combiner takes at most {_MAX_SERIAL_UPDATES} updates that may "
            "collide; set unique_indices, or combine with add, multiply, min or max"
        )
    for bounds in rounds:
        rows = tt.slice_axis(index, 0, *bounds)
        old = [tt.take(table, rows) for table in tables]
        new = site.map(0, *old, *(tt.slice_axis(update, 0, *bounds) for update in updates))
        tables = [tt.put(table, rows, value) for table, value in zip(tables, new, strict=True)]
    return tables
