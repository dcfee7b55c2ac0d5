"""Reading and writing at positions that may be computed at run time."""

from collections.abc import Callable

from ttweave.canonical_ir import Value, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import I32, I64
from ttweave.frontends import checks
from ttweave.frontends.onnx.registry import Call, choose, converts, one_of
from ttweave.frontends.onnx.tensors import MAX_COMPUTED, check_shape

_REDUCTIONS = {"none": None, "add": "sum", "mul": "prod", "max": "max", "min": "min", "mean": "sum"}


def positions(x: Value, axis: int) -> Value:
    """Each element's int32 position along `axis`, shaped to broadcast against `x`."""
    size = x.shape[tt.axis_of(axis, x.rank)]
    check_shape([size], MAX_COMPUTED)
    return tt.channel_vector(tt.iota(x.graph, [size], 0), x, axis)


def _index(index: Value, x: Value, axis: int, *, wraps: bool = True) -> Value:
    return checks.index(index, x.shape[tt.axis_of(axis, x.rank)], wraps=wraps)


@converts("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    """Exporters read each size off a shape with one, so a constant position takes a short cut."""
    size = x.shape[axis := tt.axis_of(axis, x.rank)]
    position = splat(indices) if indices.dtype.is_integer and not indices.rank else None
    if position is not None and 0 <= position < size:
        return tt.squeeze(tt.slice_axis(x, axis, position, position + 1), axis)
    return tt.take(x, _index(indices, x, axis), axis)


@converts("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return tt.take_along_axis(x, _index(indices, x, axis), axis)


def _coordinates(indices: Value, x: Value, first_axis: int) -> list[Value]:
    count = indices.shape[-1]
    require(count <= x.rank - first_axis, "too many coordinates", indices.type, x.type)
    columns = enumerate(tt.split(indices, [1] * count, -1), first_axis)
    return [_index(tt.squeeze(column, -1), x, axis) for axis, column in columns]


@converts("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    require(0 <= batch_dims < indices.rank, "batch_dims is out of range", batch_dims, indices.type)
    coordinates = _coordinates(indices, x, batch_dims)
    batch = [positions(coordinates[0], axis) for axis in range(batch_dims)]
    return tt.take_at(x, batch + coordinates)


def _scatter(
    put: Callable[[Value, Value, str | None], Value], x: Value, updates: Value, reduction: str
) -> Value:
    combine = choose("reduction", reduction, _REDUCTIONS)
    if reduction != "mean":
        return put(x, updates, combine)
    wide = tt.widened(x).dtype if x.dtype.is_float else I64
    total = put(tt.cast(x, wide), tt.cast(updates, wide), combine)
    count = put(tt.full_like(total, 1), tt.full_like(updates, 1, wide), combine)
    return tt.cast(total / count if wide.is_float else tt.floor_divide(total, count), x.dtype)


@converts("ScatterElements", "Scatter")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    index = _index(indices, x, axis)
    return _scatter(
        lambda x, new, how: tt.put_along_axis(x, index, new, axis, how), x, updates, reduction
    )


@converts("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    if not indices.shape[-1]:  # each update covers the whole tensor
        x, indices = tt.unsqueeze(x, 0), tt.full(x.graph, (*indices.shape[:-1], 1), 0, I32)
        return tt.squeeze(scatter_nd(x, indices, updates, reduction=reduction), 0)
    coordinates = _coordinates(indices, x, 0)
    return _scatter(lambda x, new, how: tt.put_at(x, coordinates, new, how), x, updates, reduction)


@converts("TensorScatter")
def tensor_scatter(
    cache: Value,
    update: Value,
    write_indices: Value | None = None,
    *,
    mode: str = "linear",
    axis: int = -2,
) -> Value:
    one_of("mode", mode, "linear", "circular")
    index = positions(update, axis)
    if write_indices:
        require(write_indices.dtype.is_integer, "indices must be integers", write_indices.type)
        index += tt.channel_vector(tt.cast(write_indices, I32), update, 0)
    if mode == "circular":
        index = tt.mod(index, tt.full(index.graph, (), cache.shape[axis], I32))
    index = _index(index, cache, axis, wraps=False)
    return tt.put_along_axis(cache, tt.broadcast_to(index, update.shape), update, axis)


@converts("OneHot")
def one_hot(indices: Value, depth: float, values: Value, *, call: Call, axis: int = -1) -> Value:
    count = int(depth)
    check_shape([count], MAX_COMPUTED)
    index = tt.cast(indices, I32) if call.opset < 11 else tt.wrap_index(indices, count)
    index = tt.unsqueeze(index, axis)
    classes = tt.channel_vector(tt.iota(index.graph, [count], 0), index, axis)
    off, on = tt.split(values, [1, 1], 0)
    return tt.where(tt.equal(index, classes), on, off)


@converts("ReverseSequence")
def reverse_sequence(
    x: Value, sequence_lens: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    one_of("(batch_axis, time_axis)", (batch_axis, time_axis), (0, 1), (1, 0))
    step, steps = positions(x, time_axis), x.shape[time_axis]
    length = tt.channel_vector(checks.index(sequence_lens, steps + 1), x, batch_axis)
    source = tt.where(step < length, length - 1 - step, step)
    return tt.take_along_axis(x, tt.broadcast_to(source, x.shape), time_axis)
