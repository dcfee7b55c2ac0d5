"""Reductions, running totals and ranking."""

import math
from collections.abc import Callable

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import F32, I64
from ttweave.frontends.onnx.registry import Ints, converts

type _Reduction = Callable[[Value, tt.Axes, bool], Value]


def _real(reduction: _Reduction) -> _Reduction:
    """Works in float32 on half floats and integers."""

    def widened(x: Value, axes: tt.Axes, keep: bool) -> Value:
        real = tt.widened(x) if x.dtype.is_float else tt.cast(x, F32)
        return tt.cast(reduction(real, axes, keep), x.dtype)

    return widened


def _mean(x: Value, axes: tt.Axes, keep: bool) -> Value:
    if x.dtype.is_float:
        return tt.mean(x, axes, keep)
    count = math.prod(x.shape[axis] for axis in tt.axes_of(axes, x.rank))
    return tt.cast(tt.sum(tt.cast(x, I64), axes, keep) / max(count, 1), x.dtype)


def _log_sum_exp(x: Value, axes: tt.Axes, keep: bool) -> Value:
    top = tt.max(x, axes, keep=True)
    top = tt.where(tt.isfinite(top), top, 0)
    total = tt.log(tt.sum(tt.exp(x - top), axes, keep=True)) + top
    return total if keep else tt.squeeze(total, tt.axes_of(axes, x.rank))


def _sum_square(x: Value, axes: tt.Axes, keep: bool) -> Value:
    return tt.cast(tt.sum(tt.widened(x) * tt.widened(x), axes, keep), x.dtype)


_REDUCTIONS: dict[str, _Reduction] = {
    "ReduceL1": lambda x, axes, keep: tt.sum(tt.abs(x), axes, keep),
    "ReduceL2": _real(lambda x, axes, keep: tt.sqrt(tt.sum(x * x, axes, keep))),
    "ReduceLogSum": _real(lambda x, axes, keep: tt.log(tt.sum(x, axes, keep))),
    "ReduceLogSumExp": _real(_log_sum_exp),
    "ReduceMax": tt.max,
    "ReduceMean": _mean,
    "ReduceMin": tt.min,
    "ReduceProd": tt.prod,
    "ReduceSum": tt.sum,
    "ReduceSumSquare": _sum_square,
}


def _register_reduction(op: str) -> None:
    @converts(op)
    def convert(
        x: Value, axes: Ints = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        # Reducing no axes still squares, takes the logarithm, and so on.
        return _REDUCTIONS[op](x, axes if axes or noop_with_empty_axes else None, bool(keepdims))


for _op in _REDUCTIONS:
    _register_reduction(_op)


@converts("ArgMax")
def argmax(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    return tt.cast(tt.argmax(x, axis, bool(keepdims), last=bool(select_last_index)), I64)


@converts("ArgMin")
def argmin(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    return tt.cast(tt.argmin(x, axis, bool(keepdims), last=bool(select_last_index)), I64)


@converts("TopK")
def top_k(
    x: Value, k: int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Value, Value]:
    values, positions = tt.top_k(x, k, axis, largest=bool(largest))
    return values, tt.cast(positions, I64)


def _running(
    scan: Callable[[Value], Value], x: Value, axis: int, identity: int, exclusive: int, reverse: int
) -> Value:
    x = tt.flip(x, axis) if reverse else x
    x = scan(tt.pad_axis(x, axis, 1, -1, identity) if exclusive and x.size else x)
    return tt.flip(x, axis) if reverse else x


@converts("CumSum")
def cumulative_sum(x: Value, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return _running(lambda x: tt.cumsum(x, axis), x, axis, 0, exclusive, reverse)


@converts("CumProd")
def cumulative_product(x: Value, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Value:
    def products(x: Value) -> Value:
        return tt.cast(tt.scan(ops.MULTIPLY, tt.widened(x), axis), x.dtype)

    return _running(products, x, axis, 1, exclusive, reverse)


@converts("LogCumSumExp")
def log_cumulative_sum_exp(x: Value, *, axis: int = 0) -> Value:
    def log_add_exp(a: Value, b: Value) -> Value:
        gap = tt.where(tt.equal(a, b), 0, tt.abs(a - b))  # equal infinities are no gap apart
        return tt.maximum(a, b) + tt.log1p(tt.exp(-gap))

    return tt.cast(tt.scan(log_add_exp, tt.widened(x), axis), x.dtype)
