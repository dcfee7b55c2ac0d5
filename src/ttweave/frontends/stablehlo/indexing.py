"""Gather, scatter and dynamic slices. A read is clamped into range; a write out of range is
dropped, its whole window at once."""

import math
from typing import Any

import numpy as np

from ttweave.canonical_ir import Value, known, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import I32, Shape
from ttweave.errors import CompileError
from ttweave.frontends.decompositions.slices import (
    Along,
    Places,
    arranged_along,
    clamped,
    cut_to_window,
    find_along,
    find_places,
    gather_windows,
    result_order,
)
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


def _window(start: Value, size: int, extent: int) -> Value:
    if (fixed := splat(start)) is not None:  # as in each step of an unrolled loop
        return start.graph.constant(min(max(fixed, 0), extent - size) + np.arange(size), I32)
    return clamped(start, extent - size) + tt.iota(start.graph, (size,), 0)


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
    paired = dict(zip(batching, index_batching, strict=True))
    places = find_places(x, indices, window, paired, indexed, vector_axis)
    if x.size and indices.size and (along := find_along(x, window, places)):
        index = arranged_along(places.positions[places.axes.index(along.axis)], x, places, along)
        taken = tt.take_along_axis(x, index, along.axis)
        taken = tt.reshape(taken, [places.batch[axis] for axis in along.order])
        return tt.unsqueeze(tt.permute(taken, tt.inverse(along.order)), offset_axes)
    return gather_windows(x, window, places, (*collapsed, *batching), offset_axes)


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
    paired = dict(zip(batching, index_batching, strict=True))
    places = find_places(x, indices, window, paired, indexed, vector_axis)
    along, combine = find_along(x, window, places), _plain_combiner(site)
    if along and combine is not None and count == 1 and site.dtype is x.dtype:
        return [_scatter_along(x, updates[0], places, along, combine)]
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
    row_shape = [window[axis] for axis in places.order[len(moved) :]] or [1]

    def as_rows(update: Value) -> Value:
        update = tt.reshape(
            tt.permute(update, result_order(rank, window_axes)), places.batch + window
        )
        update = tt.permute(update, [*range(rank), *(rank + a for a in places.order)])
        return tt.reshape(update, (index.size, *row_shape))

    slabs = [tt.permute(cut_to_window(target, window, places), places.order) for target in targets]
    tables = [
        tt.pad_axis(tt.reshape(slab, (rows, *row_shape)), 0, 0, 1 if spare else 0) for slab in slabs
    ]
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


def _plain_combiner(site: Site) -> str | None:
    """The builder's name for the region, or "" if it overwrites. None if it is any other."""
    unknowns = site.unknowns(0)
    combined = site.map(0, *unknowns)
    if combined == unknowns[len(combined) :]:
        return ""
    plain = len(combined) == 1 and set(combined[0].operands) == set(unknowns)
    return _COMBINERS.get(combined[0].op) if plain else None


def _scatter_along(x: Value, updates: Value, places: Places, along: Along, combine: str) -> Value:
    """What is out of range goes to a spare place at the end of the axis."""
    assert places.inside
    axis, size = along.axis, x.shape[along.axis]
    index, inside, updates = (
        arranged_along(each, x, places, along)
        for each in (places.positions[places.axes.index(axis)], places.inside, updates)
    )
    padded, index = tt.pad_axis(x, axis, 0, 1), tt.where(inside, index, size)
    return tt.slice_axis(tt.put_along_axis(padded, index, updates, axis, combine), axis, 0, size)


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
    if (combine := _plain_combiner(site)) == "":
        return [tt.put(table, index, new) for table, new in zip(tables, updates, strict=True)]
    if combine:
        wide = [tt.cast(x, site.step.regions[0].types[0].dtype) for x in (*tables, *updates)]
        return [tt.put(wide[0], index, wide[1], 0, combine)]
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
