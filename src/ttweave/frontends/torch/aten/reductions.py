"""Reductions, scans, sorting and distances. An empty list of axes means all of them."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.types import BOOL, I32, I64, U8, DType
from ttweave.frontends.torch.aten.pointwise import sub
from ttweave.frontends.torch.aten.promotion import convert, floating, promoted
from ttweave.frontends.torch.aten.registry import converts
from ttweave.frontends.torch.aten.shapes import at_least_1d, flat

type Dims = Sequence[int] | int | None
type Reduction = Callable[..., Value]


def _axes(x: Value, dims: Dims) -> tuple[int, ...]:
    return tt.axes_of(None if dims in ([], ()) else dims, x.rank) if x.rank else ()


def _accumulated(x: Value, dtype: DType | None) -> Value:
    return convert(x, dtype or (x.dtype if x.dtype.is_float else I64))


def _total(
    reduce: Reduction, x: Value, dims: Dims = None, keep: bool = False, dtype: DType | None = None
) -> Value:
    x = _accumulated(x, dtype)
    if x.dtype.is_bool:
        reduce = tt.any if reduce is tt.sum else tt.all
    return reduce(x, _axes(x, dims), keep)


def _extreme(reduce: Reduction, x: Value, dims: Dims = None, keep: bool = False) -> Value:
    return reduce(x, _axes(x, dims), keep)


def _logical(reduce: Reduction, x: Value, dims: Dims = None, keep: bool = False) -> Value:
    """Here an empty list means no axis. Bytes stay bytes."""
    result = reduce(tt.cast(x, BOOL), dims if x.rank else (), keep)
    return tt.cast(result, U8) if x.dtype is U8 else result


def _position(find: Reduction, x: Value, dim: int | None, keep: bool) -> Value:
    if dim is None or not x.rank:
        return tt.reshape(tt.cast(find(flat(x), 0), I64), (1,) * x.rank if keep else ())
    return tt.cast(find(x, dim, keep), I64)


def _with_position(
    reduce: Reduction, find: Reduction, x: Value, dim: int, keep: bool
) -> tuple[Value, Callable[[], Value]]:
    return _extreme(reduce, x, dim, keep), partial(_position, find, x, dim, keep)


def _primitive(reduce: Reduction, x: Value, dims: Dims, output_dtype: DType | None) -> Value:
    return tt.cast(reduce(tt.cast(x, I32) if x.dtype.is_bool else x, dims), output_dtype or x.dtype)


for _name, _reduce in {"sum": tt.sum, "prod": tt.prod, "amax": tt.max, "amin": tt.min}.items():
    converts(f"prims.{_name}")(partial(_primitive, _reduce))
converts("sum")(partial(_total, tt.sum))
converts("prod")(partial(_total, tt.prod))
converts("mean")(partial(_total, tt.mean))
converts("amax max.default")(partial(_extreme, tt.max))
converts("amin min.default")(partial(_extreme, tt.min))
converts("any")(partial(_logical, tt.any))
converts("all")(partial(_logical, tt.all))
converts("argmax")(partial(_position, tt.argmax))
converts("argmin")(partial(_position, tt.argmin))
converts("max.dim")(partial(_with_position, tt.max, tt.argmax))
converts("min.dim")(partial(_with_position, tt.min, tt.argmin))


@converts("var_mean.correction")
def var_mean(
    x: Value, dims: Dims, *, correction: float | None, keepdim: bool = False
) -> tuple[Value, Value]:
    axes, wide = _axes(x, dims), tt.widened(x)
    mean = tt.mean(wide, axes, keep=True)
    centred = wide - mean
    count = math.prod(x.shape[axis] for axis in axes)
    freedom = max(0, count - (1 if correction is None else correction))
    if freedom == count:
        variance = tt.mean(centred * centred, axes, keepdim)
    else:
        variance = tt.sum(centred * centred, axes, keepdim) / freedom
    return tt.cast(variance, x.dtype), tt.cast(tt.reshape(mean, variance.shape), x.dtype)


converts("var.correction")(lambda x, dims, **options: var_mean(x, dims, **options)[0])
converts("prims.var")(
    lambda x, dims, correction, output_dtype: var_mean(x, dims, correction=correction)[0]
)


@converts("var.dim")
def var(x: Value, dims: Dims, unbiased: bool, keep: bool) -> Value:
    return var_mean(x, dims, correction=unbiased, keepdim=keep)[0]


@converts("cumsum")
def cumsum(x: Value, dim: int, *, dtype: DType | None) -> Value:
    x = _accumulated(x, dtype)
    return tt.cumsum(x, dim) if x.rank else x


@converts("cumprod")
def cumprod(x: Value, dim: int, *, dtype: DType | None) -> Value:
    x = _accumulated(x, dtype)
    return tt.cast(tt.scan(ops.MULTIPLY, tt.widened(x), dim), x.dtype) if x.rank else x


def _running(best: Op, x: Value, dim: int) -> tuple[Value, Value]:
    """The running extreme, and where it was last seen."""
    line = at_least_1d(x)
    values = tt.cast(tt.scan(best, tt.cast(line, I32) if x.dtype.is_bool else line, dim), x.dtype)
    here = tt.equal(line, values) | tt.isnan(line)
    places = tt.scan(ops.MAXIMUM, tt.where(here, tt.iota(x.graph, line.shape, dim), 0), dim)
    return tt.reshape(values, x.shape), tt.reshape(tt.cast(places, I64), x.shape)


converts("cummax")(partial(_running, ops.MAXIMUM))
converts("cummin")(partial(_running, ops.MINIMUM))


@converts("diff")
def diff(x: Value, order: int, dim: int, before: Value | None, after: Value | None) -> Value:
    if order:
        x = tt.concat(promoted(*filter(None, (before, x, after))), dim)
    for _ in range(min(order, x.shape[dim])):
        later, earlier = tt.slice_axis(x, dim, 1), tt.slice_axis(x, dim, 0, -1)
        x = later ^ earlier if x.dtype.is_bool else sub(later, earlier)
    return x


def _ranked(x: Value, values: Value, places: Value) -> tuple[Value, Value]:
    shape = values.shape if x.rank else ()
    return tt.reshape(values, shape), tt.reshape(tt.cast(places, I64), shape)


@converts("sort")
def sort(x: Value, dim: int, descending: bool, stable: bool | None = None) -> tuple[Value, Value]:
    return _ranked(x, *tt.sort(at_least_1d(x), dim, descending=descending))


@converts("topk")
def topk(x: Value, k: int, dim: int, largest: bool, _sorted: bool) -> tuple[Value, Value]:
    return _ranked(x, *tt.top_k(at_least_1d(x), k, dim, largest=largest))


@converts("kthvalue")
def kthvalue(x: Value, k: int, dim: int, keep: bool) -> tuple[Value, Value]:
    chosen = [tt.slice_axis(part, dim, k - 1, k) for part in tt.sort(at_least_1d(x), dim)]
    return _ranked(x, *(part if keep else tt.squeeze(part, dim) for part in chosen))


@converts("median")
def median(x: Value, dim: int | None = None, keep: bool = False) -> Any:
    """The lower of two middle values, or NaN if there is one."""
    if dim is None:
        return median(flat(x), 0)[0]
    size = at_least_1d(x).shape[dim]
    (middle, place), last = kthvalue(x, (size + 1) // 2, dim, keep), kthvalue(x, size, dim, keep)[0]
    first_nan = _position(tt.argmax, x, dim, keep)
    return tt.where(tt.isnan(last), last, middle), tt.where(tt.isnan(last), first_nan, place)


def _norm(x: Value, order: float, axes: Sequence[int], keep: bool = False) -> Value:
    wide = tt.widened(x)
    if order == 2:
        norm = tt.sqrt(tt.sum(wide * wide, axes, keep))
    elif order == 0:
        norm = tt.count(tt.not_equal(x, 0), axes, keep)
    elif math.isinf(order) and x.size:
        norm = (tt.max if order > 0 else tt.min)(tt.abs(x), axes, keep)
    elif order == 1 or math.isinf(order):
        norm = tt.sum(tt.abs(wide), axes, keep)
    else:
        norm = tt.power(tt.sum(tt.power(tt.abs(wide), order), axes, keep), 1 / order)
    return tt.cast(norm, x.dtype)


@converts("linalg_vector_norm")
def vector_norm(x: Value, order: float, dims: Dims, keep: bool, *, dtype: DType | None) -> Value:
    return _norm(floating(tt.cast(x, dtype or x.dtype)), order, _axes(x, dims), keep)


@converts("_cdist_forward")
def cdist(a: Value, b: Value, order: float, _compute_mode: int | None) -> Value:
    return _norm(tt.unsqueeze(a, -2) - tt.unsqueeze(b, -3), order, [-1])


@converts("_pdist_forward")
def pdist(x: Value, order: float) -> Value:
    first, second = (tt.take(x, x.graph.constant(rows)) for rows in np.triu_indices(x.shape[0], 1))
    return _norm(first - second, order, [-1])
