"""Constants, shapes, and ops that rearrange a tensor in a way that is known while compiling."""

import math

import numpy as np

from ttweave.canonical_ir import Operand, Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import F32, I32, I64, Array, dtype_of
from ttweave.frontends.decompositions.padding import extend
from ttweave.frontends.onnx.registry import Call, Floats, Ints, Stored, choose, converts, one_of
from ttweave.frontends.onnx.tensors import MAX_COMPUTED, check_shape, element_type


@converts("Constant")
def constant(
    *,
    call: Call,
    value: Stored | None = None,
    sparse_value: Stored | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
) -> Stored:
    numbers = [(value_int, I64), (value_ints, I64), (value_float, F32), (value_floats, F32)]
    given = [tensor for tensor in (value, sparse_value) if tensor]
    given += [call.graph.constant(data, dtype) for data, dtype in numbers if data is not None]
    require(len(given) == 1, "a constant takes one value", len(given))
    return given[0]


@converts("ConstantOfShape")
def constant_of_shape(shape: Ints, *, call: Call, value: Value | None = None) -> Value:
    check_shape(shape)
    return tt.broadcast_to(tt.reshape(value, ()) if value else call.graph.constant(0, F32), shape)


@converts("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return x.graph.constant(x.shape[start:end], I64)


@converts("Size")
def size_of(x: Value) -> Value:
    return x.graph.constant(x.size, I64)


@converts("Range")
def arange(start: Array, limit: Array, delta: Array, *, call: Call, stash_type: int = 1) -> Value:
    dtype = dtype_of(start.dtype)
    first, last, step = start.item(), limit.item(), delta.item()
    require(step, "delta cannot be zero", step)
    count = max(
        0, math.ceil((last - first) / step) if dtype.is_float else -((first - last) // step)
    )
    check_shape([count], MAX_COMPUTED)
    return call.graph.constant((first + np.arange(count) * step).astype(dtype.numpy))


@converts("EyeLike")
def eye_like(x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    require(x.rank == 2, "expected a matrix", x.type)
    ones = tt.equal(_diagonals(x), _clamped_diagonal(k, x))
    return tt.cast(ones, x.dtype if dtype is None else element_type(dtype))


@converts("Trilu")
def trilu(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    offset = tt.cast(_clamped_diagonal(tt.reshape(k, ()), x), I32) if k else 0
    return tt.where(_diagonals(x) >= offset if upper else _diagonals(x) <= offset, x, 0)


def _diagonals(x: Value) -> Value:
    """Column minus row, over the last two axes."""
    rows, columns = x.shape[-2:]
    check_shape([rows + columns], MAX_COMPUTED)
    return tt.iota(x.graph, (1, columns), 1) - tt.iota(x.graph, (rows, 1), 0)


def _clamped_diagonal(k: Value | int, x: Value) -> Value:
    k = k if isinstance(k, Value) else x.graph.constant(k, I64)
    return tt.cast(tt.clamp(k, -x.shape[-2], x.shape[-1]), I32)


@converts("Reshape")
def reshape(x: Value, shape: Ints, *, allowzero: int = 0) -> Value:
    require(shape.count(-1) <= 1, "only one size may be -1", list(shape))
    sizes = [x.shape[axis] if not (size or allowzero) else size for axis, size in enumerate(shape)]
    return tt.reshape(x, sizes)


@converts("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    require(-x.rank <= axis <= x.rank, "the axis is out of range", axis, x.type)
    return tt.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converts("Squeeze")
def squeeze(x: Value, axes: Ints | None = None) -> Value:
    return tt.squeeze(x, axes or [axis for axis, size in enumerate(x.shape) if size == 1])


@converts("Unsqueeze")
def unsqueeze(x: Value, axes: Ints) -> Value:
    result = tt.unsqueeze(x, axes)
    require(result.rank == x.rank + len(axes), "axes must be distinct", list(axes))
    return result


@converts("Transpose")
def transpose(x: Value, *, perm: Ints | None = None) -> Value:
    return tt.permute(x, reversed(range(x.rank)) if perm is None else perm)


@converts("Expand")
def expand(x: Value, shape: Ints) -> Value:
    check_shape(shape)
    return tt.broadcast_to(x, tt.broadcast_shapes(x.shape, shape))


@converts("Tile")
def tile(x: Value, repeats: Ints) -> Value:
    require(len(repeats) == x.rank, "expected a count for each axis", list(repeats), x.type)
    check_shape([size * count for size, count in zip(x.shape, repeats, strict=True)])
    return tt.tile(x, repeats)


@converts("Concat")
def concat(*parts: Value, axis: int) -> Value:
    return tt.concat(parts, axis)


@converts("Split")
def split(
    x: Value,
    split: Ints | None = None,
    *,
    call: Call,
    axis: int = 0,
    num_outputs: int | None = None,
) -> tuple[Value, ...]:
    size, count = x.shape[tt.axis_of(axis, x.rank)], len(call.outputs)
    require(num_outputs in (None, count), "num_outputs must count the outputs", num_outputs, count)
    each = -(-size // count)
    sizes = split or [max(0, min(each, size - part * each)) for part in range(count)]
    fits = len(sizes) == count and min(sizes) >= 0
    require(fits, "expected a size for each output", list(sizes), count)
    return tuple(tt.split(x, sizes, axis))


@converts("Slice")
def slice_of(
    x: Value, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Value:
    bounds = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True)
    for axis, start, end, step in bounds:
        size = x.shape[tt.axis_of(axis, x.rank)]
        # Going backwards from before the first element, ONNX starts at it; Python takes nothing.
        x = tt.slice_axis(x, axis, max(start, -size), end, step)
    return x


@converts("Pad")
def pad(
    x: Value, pads: Ints, value: Operand = 0, axes: Ints | None = None, *, mode: str = "constant"
) -> Value:
    one_of("mode", mode, "constant", "reflect", "edge", "wrap")
    listed = range(x.rank) if axes is None else [tt.axis_of(axis, x.rank) for axis in axes]
    require(len(pads) == 2 * len(listed), "expected two pads an axis", list(pads), x.type)
    pairs = dict(zip(listed, zip(pads, pads[len(listed) :], strict=False), strict=True))
    edges = [pairs.get(axis, (0, 0)) for axis in range(x.rank)]
    check_shape([size + sum(pair) for size, pair in zip(x.shape, edges, strict=True)])
    if mode == "constant":
        return tt.pad(x, edges, 0 if isinstance(value, Value) and not value.size else value)
    x = tt.pad(x, [(min(low, 0), min(high, 0)) for low, high in edges])
    edges = [(max(low, 0), max(high, 0)) for low, high in edges]
    for size, pair in zip(x.shape, edges, strict=True):
        if any(pair):
            check_shape([size + sum(pair)], MAX_COMPUTED)
    return extend(x, edges, mode)


@converts("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (n, channels, height, width), b = x.shape, blocksize
    depth = channels // b**2
    layouts = {
        "DCR": ((b, b, depth), (0, 3, 4, 1, 5, 2)),
        "CRD": ((depth, b, b), (0, 1, 4, 2, 5, 3)),
    }
    blocks, order = choose("mode", mode, layouts)
    x = tt.permute(tt.reshape(x, (n, *blocks, height, width)), order)
    return tt.reshape(x, (n, depth, height * b, width * b))


@converts("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (n, channels, height, width), b = x.shape, blocksize
    order = choose("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    x = tt.permute(tt.reshape(x, (n, channels, height // b, b, width // b, b)), order)
    return tt.reshape(x, (n, channels * b * b, height // b, width // b))
