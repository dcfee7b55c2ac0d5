"""Reading and writing by index."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ttweave.canonical_ir import Operand, Value, known, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import BOOL, I32, I64, U8
from ttweave.errors import CompileError
from ttweave.frontends import checks
from ttweave.frontends.torch.aten import shapes
from ttweave.frontends.torch.aten.pointwise import add, div, masked_fill, mul
from ttweave.frontends.torch.aten.promotion import as_value, promoted
from ttweave.frontends.torch.aten.registry import converts
from ttweave.frontends.torch.aten.shapes import at_least_1d, flat
from ttweave.frontends.torch.tensors import write_through

type Indices = Sequence[Value | None]
_COMBINERS = {
    None: None, "add": "sum", "sum": "sum", "mean": "sum", "multiply": "prod", "prod": "prod",
    "amax": "max", "amin": "min",
}  # fmt: skip


def _along(x: Value, dim: int, index: Value, *, wraps: bool = False) -> Value:
    shape = x.shape or (1,)
    return checks.index(index, shape[tt.axis_of(dim, len(shape))], wraps=wraps)


@converts("embedding")
def embedding(table: Value, indices: Value, *_gradient_options: object) -> Value:
    return checks.rows(table, indices)


@converts("index_select")
def index_select(x: Value, dim: int, index: Value) -> Value:
    taken = tt.take(at_least_1d(x), flat(_along(x, dim, index)), dim)
    return taken if x.rank else tt.reshape(taken, ())


@converts("gather")
def gather(x: Value, dim: int, index: Value) -> Value:
    if not index.size:
        return tt.full_like(index, 0, x.dtype)
    index = _along(x, dim, index)
    return tt.reshape(tt.take_along_axis(at_least_1d(x), at_least_1d(index), dim), index.shape)


def _is_mask(index: Value | None) -> bool:
    return index is not None and index.dtype in (BOOL, U8)


def _by_axis(x: Value, indices: Indices) -> dict[int, Value]:
    """Non-negative positions for each indexed axis. A mask indexes as many axes as it has."""
    expanded: list[Value | None] = []
    for index in indices:
        if index is None or not _is_mask(index):
            expanded.append(index)
        elif (mask := known(index)) is not None:
            expanded += [x.graph.constant(places) for places in np.nonzero(mask)]
        else:
            raise CompileError(
                "the result's shape depends on the data, as a mask selects it; use torch.where"
            )
    places = {axis: index for axis, index in enumerate(expanded) if index is not None}
    if not all(index.size for index in places.values()):  # they broadcast to nothing
        return places
    return {axis: _along(x, axis, index, wraps=True) for axis, index in places.items()}


def _gathered(x: Value, indices: Indices) -> tuple[Value, Value, int, list[int]]:
    """`x` with its indexed axes merged into one, the index for that axis, the axis, and the
    permutation that brought them together. As in NumPy, separated axes move to the front."""
    places = _by_axis(x, indices)
    axes, order = list(places), list(range(x.rank))
    if axes != order[axes[0] : axes[-1] + 1]:
        order = axes + [axis for axis in order if axis not in places]
    first = order.index(axes[0])
    merged = shapes.flatten(tt.permute(x, order), first, first + len(axes) - 1)
    return merged, tt.linear_index([*places.values()], [x.shape[a] for a in axes]), first, order


@converts("index _unsafe_index")
def index(x: Value, indices: Indices) -> Value:
    merged, places, axis, _ = _gathered(x, indices)
    return tt.take(merged, places, axis)


def _without_leading_ones(x: Value, rank: int) -> Value:
    return tt.reshape(x, x.shape[max(0, x.rank - rank) :])


def _put_where(x: Value, axis: int, mask: Value, values: Value, accumulate: bool) -> Value:
    """`x[..., mask] = values` for a mask that is known only at run time."""
    rows = shapes.flatten(x, axis, axis + mask.rank - 1)
    mask, values = flat(tt.cast(mask, BOOL)), _without_leading_ones(values, rows.rank)
    values = tt.reshape(values, (1,) * (rows.rank - values.rank) + values.shape)
    if not values.size:
        return x
    if values.shape[axis] > 1:
        ranks = tt.maximum(tt.cumsum(tt.cast(mask, I32), 0) - 1, 0)
        values = tt.take(values, _along(values, axis, ranks), axis)
    new = add(rows, values) if accumulate else values
    return tt.reshape(tt.where(tt.channel_vector(mask, rows, axis), new, rows), x.shape)


@converts("index_put _unsafe_index_put _index_put_impl")
def index_put(
    x: Value, indices: Indices, values: Value, accumulate: bool, _unsafe: bool = False
) -> Value:
    values = tt.cast(values, x.dtype)
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and _is_mask(given[0][1]):
        axis, mask = given[0]
        from_end = x.rank - axis - mask.rank + 1  # where the selected places lie among the values
        if values.rank >= from_end and (count := values.shape[-from_end]) > 1:
            fits = tt.equal(tt.count(flat(tt.cast(mask, BOOL)), 0), count)
            checks.assertion(fits, f"the mask must select {count} places, one for each value")
        return _put_where(x, axis, mask, values, accumulate)
    merged, places, axis, order = _gathered(x, indices)
    values = _without_leading_ones(values, merged.rank - 1 + places.rank)
    merged = tt.put(merged, places, values, axis, "sum" if accumulate else None)
    return tt.permute(tt.reshape(merged, [x.shape[a] for a in order]), tt.inverse(order))


def _put_slices(x: Value, dim: int, index: Value, source: Value, combine: str | None) -> Value:
    return tt.reshape(tt.put(at_least_1d(x), flat(index), source, dim, combine), x.shape)


@converts("index_copy")
def index_copy(x: Value, dim: int, index: Value, source: Value) -> Value:
    return _put_slices(x, dim, _along(x, dim, index), source, None)


@converts("index_add")
def index_add(x: Value, dim: int, index: Value, source: Value, *, alpha: Operand) -> Value:
    scaled = source if alpha == 1 else mul(source, as_value(x.graph, alpha, x.dtype))
    return _put_slices(x, dim, _along(x, dim, index), scaled, "sum")


@converts("index_fill")
def index_fill(x: Value, dim: int, index: Value, fill: Operand) -> Value:
    index = _along(x, dim, index, wraps=True)
    return _put_slices(x, dim, index, as_value(x.graph, fill, x.dtype), None)


@converts("scatter")
def scatter(
    x: Value, dim: int, index: Value, source: Operand, *, reduce: str | None = None
) -> Value:
    if not index.size:
        return x
    index, updates = at_least_1d(_along(x, dim, index)), as_value(x.graph, source, x.dtype)
    updates = updates if updates.rank else tt.broadcast_to(updates, index.shape)
    target = at_least_1d(x)
    if reduce and _COMBINERS[reduce] in ("sum", "prod"):
        target, updates = tt.widened(target), tt.widened(updates)
    result = tt.put_along_axis(target, index, updates, dim, _COMBINERS[reduce])
    return tt.reshape(tt.cast(result, x.dtype), x.shape)


@converts("scatter_add")
def scatter_add(x: Value, dim: int, index: Value, source: Value) -> Value:
    return scatter(x, dim, index, source, reduce="sum")


@converts("scatter_reduce")
def scatter_reduce(
    x: Value, dim: int, index: Value, source: Value, reduce: str, *, include_self: bool
) -> Value:
    if not include_self:  # an extremum may start from any of its own candidates
        x = scatter(x, dim, index, {"prod": 1, "sum": 0, "mean": 0}.get(reduce, source))
    total = scatter(x, dim, index, source, reduce=reduce)
    if reduce != "mean":
        return total
    counts = tt.maximum(scatter(tt.full_like(x, include_self, I32), dim, index, 1, reduce="sum"), 1)
    return tt.cast(div(total, counts, None if x.dtype.is_float else "floor"), x.dtype)


@converts("index_reduce")
def index_reduce(
    x: Value, dim: int, index: Value, source: Value, reduce: str, *, include_self: bool
) -> Value:
    spread = tt.broadcast_to(
        tt.channel_vector(index, at_least_1d(source), dim), source.shape or [1]
    )
    return scatter_reduce(x, dim, spread, source, reduce, include_self=include_self)


@converts("masked_scatter")
def masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    shape = tt.broadcast_shapes(x.shape, mask.shape)
    everywhere, mask = (flat(tt.broadcast_to(t, shape)) for t in (x, mask))
    if source.size == 1:  # which an assignment through a mask would repeat
        checks.index(tt.count(mask, 0) - 1, 1, wraps=True)
    return tt.reshape(_put_where(everywhere, 0, mask, flat(source), False), shape)


def _check_unpooling(count: int, _x: Value, index: Value, size: Sequence[int], *_: Any) -> Any:
    """Torch's decomposition would let an index reach into the next channel."""
    checks.index(index, math.prod(size[-count:]))
    return NotImplemented


converts("max_unpool2d")(partial(_check_unpooling, 2))
converts("max_unpool3d")(partial(_check_unpooling, 3))


def _scatter_into(view: Callable[..., Value]) -> Callable[..., Value]:
    def converter(x: Value, source: Value, *where: Any) -> Value:
        return write_through(lambda base: view(base, *where), x, tt.cast(source, x.dtype))

    return converter


converts("slice_scatter")(_scatter_into(shapes.slice_))
converts("select_scatter")(_scatter_into(shapes.select))
converts("diagonal_scatter")(_scatter_into(shapes.diagonal))


@converts("_embedding_bag _embedding_bag_forward_only embedding_bag")
def embedding_bag(
    table: Value,
    indices: Value,
    offsets: Value,
    _scale_gradients: bool,
    mode: int,
    _sparse: bool,
    weights: Value | None,
    include_last_offset: bool,
    padding_index: int | None = None,
) -> tuple[Any, ...]:
    """Modes 0, 1 and 2 are sum, mean and max. What belongs to no bag goes to a spare one."""
    require(mode in (0, 1, 2), "unknown mode", mode)
    graph, width = table.graph, table.shape[1]
    bags = offsets.size - 1 if include_last_offset else offsets.size
    position = tt.iota(graph, (indices.size, 1), 0)
    starts = checks.index(offsets, indices.size + 1)
    if indices.size:
        checks.index(tt.min(starts), 1)  # the first bag starts at 0
    opened = tt.put(
        tt.full(graph, [indices.size + 1], 0, I32), starts, tt.full_like(starts, 1), 0, "sum"
    )
    owner = tt.clamp(tt.cumsum(tt.slice_axis(opened, 0, 0, -1), 0) - 1, 0, offsets.size - 1)
    bag = (
        owner if padding_index is None else tt.where(tt.equal(indices, padding_index), bags, owner)
    )

    def collect(rows: Value, start: float, combine: str) -> Value:
        empty = tt.full(graph, (bags + 1, rows.shape[1]), start, rows.dtype)
        return tt.put(empty, bag, rows, 0, combine)

    def winners() -> Value:
        best = tt.equal(rows, tt.take(total, bag))
        first = collect(tt.where(best, position, indices.size), indices.size, "min")
        return tt.slice_axis(tt.take(tt.pad(indices, [(0, 1)]), first), 0, 0, bags)

    rows = tt.widened(embedding(table, indices))
    rows = rows * tt.unsqueeze(tt.widened(weights), 1) if weights else rows
    sizes = collect(tt.full_like(position, 1), 0, "sum")
    total = collect(rows, -math.inf, "max") if mode == 2 else collect(rows, 0, "sum")
    result = div(total, sizes) if mode == 1 else total
    result = masked_fill(result, tt.equal(sizes, 0), 0) if mode else result
    counts = tt.cast(tt.slice_axis(flat(sizes), 0, 0, bags), I64)
    result = tt.cast(tt.slice_box(result, (0, 0), (bags, width)), table.dtype)
    return result, tt.cast(owner, I64), counts, winners if mode == 2 else counts


@converts("searchsorted")
def searchsorted(
    edges: Value, x: Operand, *, out_int32: bool, right: bool, side: str | None = None,
    sorter: Value | None = None,
) -> Value:  # fmt: skip
    if sorter:
        edges = tt.take_along_axis(edges, _along(edges, -1, sorter), -1)
    edges, values = promoted(edges, x)
    dtype = I32 if out_int32 else I64
    if not edges.shape[-1]:
        return tt.full_like(values, 0, dtype)
    return tt.cast(ops.SEARCHSORTED(edges, values, right=bool(right or side == "right")), dtype)


converts("bucketize")(lambda x, edges, **options: searchsorted(edges, x, **options))
