"""Ops that move data and change no bit of it, and `scatter`, which may combine it."""

import math
from typing import Any

import numpy as np

from ttweave.canonical_ir.op import Dense, Op, require
from ttweave.canonical_ir.types import Array, Shape, TensorType, tensor_type
from ttweave.errors import CompileError


def replaced(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def require_axes(x: TensorType, *axes: int) -> None:
    ordered = list(axes) == sorted(set(axes)) and all(0 <= axis < x.rank for axis in axes)
    require(axes and ordered, "axes must be in range, sorted and distinct", list(axes), x)


def _reshape_type(x: TensorType, shape: Shape) -> TensorType:
    require(math.prod(shape) == x.size, "reshape keeps the element count", x, list(shape))
    return tensor_type(shape, x.dtype)


def _permute_type(x: TensorType, permutation: Shape) -> TensorType:
    require(sorted(permutation) == [*range(x.rank)], "not a permutation", list(permutation), x)
    return tensor_type(tuple([x.shape[axis] for axis in permutation]), x.dtype)


def _broadcast_type(x: TensorType, shape: Shape) -> TensorType:
    fits = len(shape) == x.rank and all(a in (1, b) for a, b in zip(x.shape, shape, strict=True))
    require(fits, "broadcast only widens axes of size 1", x, list(shape))
    return tensor_type(shape, x.dtype)


def _slice_type(x: TensorType, begins: Shape, ends: Shape, step: Shape) -> TensorType:
    require(len(begins) == len(ends) == len(step) == x.rank, "slice needs every axis", x, begins)
    shape = []
    for size, begin, end, stride in zip(x.shape, begins, ends, step, strict=True):
        fits = 0 <= begin <= end <= size and stride > 0
        require(fits, "slice is out of range", x, begins, ends, step)
        shape.append(len(range(begin, end, stride)))
    return tensor_type(tuple(shape), x.dtype)


def _concat_type(*parts: TensorType, dim: int) -> TensorType:
    first = parts[0]
    require_axes(first, dim)
    for part in set(parts):
        alike = part.rank == first.rank and part.dtype is first.dtype
        alike = alike and replaced(part.shape, dim, 0) == replaced(first.shape, dim, 0)
        require(alike, f"parts may differ only on axis {dim}", first, part)
    return tensor_type(replaced(first.shape, dim, sum(p.shape[dim] for p in parts)), first.dtype)


def _pad_type(x: TensorType, padding: Shape, value: Dense) -> TensorType:
    fits = len(padding) == 2 * x.rank and min(padding, default=0) >= 0
    require(fits, "pad needs two non-negative sizes an axis", x, padding)
    require(value.array.dtype == x.dtype.numpy, "pad needs a value of its type", x)
    sizes = zip(x.shape, padding[::2], padding[1::2], strict=True)
    return tensor_type(tuple(map(sum, sizes)), x.dtype)


def _pad(x: Array, padding: Shape, value: Dense) -> Array:
    edges = list(zip(x.shape, padding[::2], padding[1::2], strict=True))
    result = np.full(list(map(sum, edges)), value.array, x.dtype)
    result[tuple(slice(low, low + size) for size, low, _ in edges)] = x
    return result


def _reverse_type(x: TensorType, dimensions: Shape) -> TensorType:
    require_axes(x, *dimensions)
    return x


def _checked(index: Array, size: int) -> Array:
    if index.size and not 0 <= index.min() <= index.max() < size:
        culprit = index.min() if index.min() < 0 else index.max()
        raise CompileError(f"index {culprit} is out of range for an axis of size {size}")
    return index.astype(np.intp, copy=False)


def _embedding_type(index: TensorType, table: TensorType) -> TensorType:
    fits = index.dtype.is_integer and table.rank == 2
    require(fits, "embedding needs integer indices and a matrix", index, table)
    require(table.shape[0] or not index.size, "an empty table has no row to take", table)
    return tensor_type((*index.shape, table.shape[1]), table.dtype)


def _gather_type(x: TensorType, index: TensorType, dim: int) -> TensorType:
    require_axes(x, dim)
    fits = index.dtype.is_integer and replaced(index.shape, dim, 0) == replaced(x.shape, dim, 0)
    require(fits, f"indices must be integers, and match the input off axis {dim}", x, index)
    require(x.shape[dim] or not index.size, f"axis {dim} is empty, so no index is in range", x)
    return tensor_type(index.shape, x.dtype)


SCATTER_COMBINERS: dict[str, Any] = {
    "invalid": None,  # tt-mlir's word for overwriting; among equal indices the last one wins
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def _scatter_type(
    x: TensorType, index: TensorType, source: TensorType, dim: int, scatter_reduce_type: str
) -> TensorType:
    require(_gather_type(x, index, dim) is source, "updates must match the indices", index, source)
    require(scatter_reduce_type in SCATTER_COMBINERS, "unknown combiner", scatter_reduce_type)
    return x


def _scatter(x: Array, index: Array, source: Array, dim: int, scatter_reduce_type: str) -> Array:
    where: list[Array] = list(np.indices(index.shape, sparse=True))
    where[dim] = _checked(index, x.shape[dim])
    result = x.copy()
    if combiner := SCATTER_COMBINERS[scatter_reduce_type]:
        combiner.at(result, tuple(where), source)
    else:
        result[tuple(where)] = source
    return result


RESHAPE = Op(
    "reshape", _reshape_type, lambda x, shape: x.reshape(shape), {"shape": "i32 list"}, moves=True
)
PERMUTE = Op(
    "permute",
    _permute_type,
    lambda x, permutation: x.transpose(permutation),
    {"permutation": "i64 array"},
    moves=True,
)
BROADCAST = Op("broadcast", _broadcast_type, np.broadcast_to, {"shape": ""}, moves=True)
SLICE = Op(
    "slice_static",
    _slice_type,
    lambda x, begins, ends, step: x[tuple(map(slice, begins, ends, step, strict=True))],
    {"begins": "i32 list", "ends": "i32 list", "step": "i32 list"},
    moves=True,
)
CONCAT = Op(
    "concat",
    _concat_type,
    lambda *parts, dim: np.concatenate(parts, dim),
    {"dim": "si32"},
    moves=True,
)
PAD = Op("pad", _pad_type, _pad, {"padding": "i32 array", "value": "number"}, moves=True)
REVERSE = Op(
    "reverse",
    _reverse_type,
    lambda x, dimensions: np.flip(x, dimensions),
    {"dimensions": "i64 array"},
    moves=True,
)
EMBEDDING = Op(
    "embedding",
    _embedding_type,
    lambda index, table: table[_checked(index, len(table))],
    moves=True,
)
GATHER = Op(
    "gather",
    _gather_type,
    lambda x, index, dim: np.take_along_axis(x, _checked(index, x.shape[dim]), dim),
    {"dim": "i32"},
    moves=True,
)
SCATTER = Op("scatter", _scatter_type, _scatter, {"dim": "i32", "scatter_reduce_type": "reduction"})
