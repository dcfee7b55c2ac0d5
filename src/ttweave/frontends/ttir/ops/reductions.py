"""Reductions, scans and sorting."""

import math
from collections.abc import Callable

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import BOOL, TensorType
from ttweave.frontends.ttir.converter import Ints, converts
from ttweave.frontends.ttir.ops.promotion import as_float, as_numbers

type Reduce = Callable[[Value, Ints, bool], Value]
type Prepare = Callable[[Value, TensorType | None], Value]


def _argmax(x: Value, axes: Ints, keep: bool) -> Value:
    """Over several axes, the position among them all in row-major order."""
    if len(axes) == 1:
        return tt.argmax(x, axes[0], keep)
    others = [axis for axis in range(x.rank) if axis not in axes]
    shape = [*(x.shape[axis] for axis in others), math.prod(x.shape[axis] for axis in axes)]
    position = tt.argmax(tt.reshape(tt.permute(x, [*others, *axes]), shape), -1)
    return tt.unsqueeze(position, axes) if keep else position


def _number(x: Value, result: TensorType | None) -> Value:
    return as_numbers(x, result=result)[0]


def _reduction(name: str, reduce: Reduce, prepare: Prepare = lambda x, _: x) -> None:
    @converts(name, dim="dim_arg")
    def convert(
        x: Value,
        *,
        result: TensorType | None,
        dim_arg: Ints | None = None,
        keep_dim: bool | None = None,
    ) -> Value:
        """No axes means every axis. The result's type settles an empty list, which tt-mlir
        writes for both none and all, and a `keep_dim` that is missing."""
        if dim_arg == () and not (result and result.shape == x.shape):
            dim_arg = None
        keep = bool(result and result.rank == x.rank) if keep_dim is None else keep_dim
        return reduce(prepare(x, result), tt.axes_of(dim_arg, x.rank), keep)


_reduction("sum", tt.sum, _number)
_reduction("prod", tt.prod, _number)
_reduction("mean", tt.mean, as_float)
_reduction("max", tt.max)
_reduction("min", tt.min)
_reduction("argmax", _argmax)
_reduction("reduce_and", tt.all, lambda x, _: tt.cast(x, BOOL))
_reduction("reduce_or", tt.any, lambda x, _: tt.cast(x, BOOL))


@converts("cumsum", axis="dim")
def cumsum(x: Value, *, result: TensorType | None, dim: int, exclusive: bool = False) -> Value:
    """`exclusive` is Forge's, of 2024."""
    x = _number(x, result)
    return tt.cumsum(tt.pad_axis(x, dim, 1, -1) if exclusive else x, dim)


@converts("cumprod")
def cumprod(x: Value, *, result: TensorType, dim: int) -> Value:
    return tt.scan(ops.MULTIPLY, tt.widened(_number(x, result)), dim)


@converts("cummax")
def cummax(x: Value, *, dim: int) -> Value:
    """This op and the next two are our own."""
    return tt.scan(ops.MAXIMUM, x, dim)


@converts("cummin")
def cummin(x: Value, *, dim: int) -> Value:
    return tt.scan(ops.MINIMUM, x, dim)


@converts("searchsorted")
def searchsorted(edges: Value, values: Value, *, right: bool = False) -> Value:
    return ops.SEARCHSORTED(edges, values, right=right)


@converts("sort")
def sort(
    x: Value, *, dim: int = -1, descending: bool = False, stable: bool = False
) -> tuple[Value, Value]:
    return tt.sort(x, dim, descending=descending)


@converts("topk")
def top_k(
    x: Value, *, k: int, dim: int = -1, largest: bool = True, sorted: bool = False
) -> tuple[Value, Value]:
    return tt.top_k(x, k, dim, largest=largest)


@converts("global_avg_pool2d")
def global_avg_pool2d(x: Value) -> Value:
    require(x.rank == 4, "the input must be NHWC", x.type)
    return tt.mean(as_float(x), (1, 2), keep=True)
