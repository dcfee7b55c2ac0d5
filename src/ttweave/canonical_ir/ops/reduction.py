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


def _cumsum_type(x: TensorType, dim: int) -> TensorType:
    require_axes(x, dim)
    require(not x.dtype.is_bool, "cumsum takes numbers", x)
    return x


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
CUMSUM = Op("cumsum", _cumsum_type, lambda x, dim: np.cumsum(x, dim), {"dim": "i64"})
SORT = Op("sort", _sort_type, _sort, {"dim": "si32", "descending": "bool"})
