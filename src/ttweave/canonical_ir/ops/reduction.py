"""Reductions, scans and sorting. NaN wins every `max`, `min` and `argmax`, and sorts last."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ttweave.canonical_ir.op import Op, require
from ttweave.canonical_ir.ops.movement import require_axes
from ttweave.canonical_ir.types import I32, Array, Shape, TensorType, tensor_type

_ATTRS = {"dim_arg": "i32 list", "keep_dim": "bool"}


def _reduced(x: TensorType, dim_arg: Shape, keep_dim: bool) -> Shape:
    require_axes(x, *dim_arg)
    if keep_dim:
        return tuple(1 if axis in dim_arg else size for axis, size in enumerate(x.shape))
    return tuple(size for axis, size in enumerate(x.shape) if axis not in dim_arg)


def _reduction(name: str, reduce: Callable[..., Any], *, boolean: bool = False) -> Op:
    def infer(x: TensorType, dim_arg: Shape, keep_dim: bool) -> TensorType:
        require(
            x.dtype.is_bool == boolean, f"{name} takes {'booleans' if boolean else 'numbers'}", x
        )
        require(name != "mean" or x.dtype.is_float, "mean takes floats", x)
        return tensor_type(_reduced(x, dim_arg, keep_dim), x.dtype)

    def evaluate(x: Array, dim_arg: Shape, keep_dim: bool) -> Any:
        return reduce(x, axis=dim_arg, keepdims=keep_dim)

    return Op(name, infer, evaluate, _ATTRS)


def _argmax_type(x: TensorType, dim_arg: Shape, keep_dim: bool) -> TensorType:
    shape = _reduced(x, dim_arg, keep_dim)
    require(
        len(dim_arg) == 1 and x.shape[dim_arg[0]], "argmax needs one non-empty axis", x, dim_arg
    )
    return tensor_type(shape, I32)


def _scan(name: str, combine: np.ufunc) -> Op:
    def infer(x: TensorType, dim: int) -> TensorType:
        require_axes(x, dim)
        require(not x.dtype.is_bool, f"{name} takes numbers", x)
        return x

    def evaluate(x: Array, dim: int) -> Any:
        """A float32 sum is kept in float64, so that it does not drift."""
        is_wide = combine is np.add and x.dtype.kind == "f"
        return combine.accumulate(x, dim, np.float64 if is_wide else None)

    return Op(name, infer, evaluate, {"dim": "i64"})


def _search_type(edges: TensorType, values: TensorType, right: bool) -> TensorType:
    fits = edges.rank == 1 or (edges.rank > 1 and edges.shape[:-1] == values.shape[:-1])
    require(fits, "the edges must be one list, or one for each row of values", edges, values)
    require(edges.dtype is values.dtype, "edges and values must have one type", edges, values)
    require(edges.shape[-1], "a search needs an edge", edges)
    return tensor_type(values.shape, I32)


def _search(edges: Array, values: Array, right: bool) -> Any:
    """The first place whose edge is at least each value, or with `right` above it. It is found by
    binary search, which goes right at a NaN."""
    size, rows = edges.shape[-1], values.reshape(*edges.shape[:-1], -1)
    low, high = np.zeros(rows.shape, np.intp), np.full(rows.shape, size)
    for _ in range(size.bit_length()):
        middle = (low + high) // 2
        edge = np.take_along_axis(edges, np.minimum(middle, size - 1), -1)
        goes_left = (low == high) | (edge > rows if right else edge >= rows)
        low, high = np.where(goes_left, low, middle + 1), np.where(goes_left, middle, high)
    return low.reshape(values.shape)


def _sort_type(x: TensorType, dim: int, descending: bool) -> tuple[TensorType, TensorType]:
    require_axes(x, dim)
    return x, tensor_type(x.shape, I32)


def _sort(x: Array, dim: int, descending: bool) -> tuple[Array, Array]:
    """Stable in both directions; zeros of either sign are equal."""
    if descending:
        order = x.shape[dim] - 1 - np.flip(np.argsort(np.flip(x, dim), dim, kind="stable"), dim)
    else:
        order = np.argsort(x, dim, kind="stable")
    return np.take_along_axis(x, order, dim), order


SUM = _reduction("sum", np.sum)
MEAN = _reduction("mean", np.mean)
PROD = _reduction("prod", np.prod)
MAX = _reduction("max", np.max)
MIN = _reduction("min", np.min)
ALL = _reduction("reduce_and", np.all, boolean=True)
ANY = _reduction("reduce_or", np.any, boolean=True)
ARGMAX = Op(
    "argmax",
    _argmax_type,
    lambda x, dim_arg, keep_dim: np.argmax(x, dim_arg[0], keepdims=keep_dim),
    _ATTRS,
)
CUMSUM, CUMPROD = _scan("cumsum", np.add), _scan("cumprod", np.multiply)
CUMMAX, CUMMIN = _scan("cummax", np.maximum), _scan("cummin", np.minimum)
SCANS = {CUMSUM: SUM, CUMPROD: PROD, CUMMAX: MAX, CUMMIN: MIN}
"""Each scan, and the reduction that gives its last element."""
SEARCHSORTED = Op("searchsorted", _search_type, _search, {"right": "bool"})
SORT = Op("sort", _sort_type, _sort, {"dim": "si32", "descending": "bool"})
