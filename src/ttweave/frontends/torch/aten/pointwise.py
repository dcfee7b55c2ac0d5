"""Elementwise operators. Either operand of a binary one may be a number."""

import math
import operator
from collections.abc import Callable
from functools import partial

from ttweave.canonical_ir import Operand, Value, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import BOOL, F16, F32, I32, DType
from ttweave.frontends import checks
from ttweave.frontends.decompositions import activations, special
from ttweave.frontends.torch.aten.promotion import (
    as_value,
    float_type,
    floating,
    promoted,
    result_type,
)
from ttweave.frontends.torch.aten.registry import converts

type Function = Callable[..., Value]
in_float32 = special.in_float32


def _family(wrapper: Function, table: dict[str, Function]) -> None:
    """Registers each function under its names. Torch's `prims` spell these as ATen does."""
    for names, function in table.items():
        both = " ".join(f"{name} prims.{name}" for name in names.split())
        converts(both)(partial(wrapper, function))


def _on_floats(function: Function, *operands: Operand) -> Value:
    return function(*promoted(*operands, dtype=float_type(*operands)))


def _on_promoted(function: Function, *operands: Operand) -> Value:
    return function(*promoted(*operands))


def _on_booleans(function: Function, *operands: Operand) -> Value:
    return function(*promoted(*operands, dtype=BOOL))


def _unless_whole(function: Function, x: Value) -> Value:
    return function(x) if x.dtype.is_float else x


@in_float32
def _hypot(a: Value, b: Value) -> Value:
    long, short = tt.maximum(tt.abs(a), tt.abs(b)), tt.minimum(tt.abs(a), tt.abs(b))
    ratio = tt.where(tt.equal(long, 0), 0, short / long)
    return tt.where(tt.isinf(a) | tt.isinf(b), math.inf, long * tt.sqrt(ratio * ratio + 1))


_family(_on_floats, {
    "acos": tt.acos, "asin": tt.asin, "atan": tt.atan, "atan2": tt.atan2, "asinh": tt.asinh,
    "cos": tt.cos, "sin": tt.sin, "tan": tt.tan, "tanh": tt.tanh, "erf": tt.erf, "erfc": tt.erfc,
    "exp": tt.exp, "expm1": tt.expm1, "log": tt.log, "log1p": tt.log1p, "sqrt": tt.sqrt,
    "rsqrt": tt.rsqrt, "reciprocal": tt.reciprocal, "sigmoid": tt.sigmoid, "silu": tt.silu,
    "hardsigmoid": tt.hardsigmoid, "acosh": special.acosh, "atanh": special.atanh,
    "cosh": special.cosh, "sinh": special.sinh, "erfinv erf_inv": special.erfinv,
    "lgamma": special.lgamma, "copysign": special.copysign, "nextafter": special.next_after,
    "special_i1e bessel_i1e": special.bessel_i1e,
    "hypot": _hypot,
    "exp2": special.exp2,
    "log2": special.log2,
    "log10": in_float32(lambda x: tt.log(x) / math.log(10)),
    "hardswish": lambda x: x * tt.hardsigmoid(x),
    "mish": in_float32(lambda x: x * tt.tanh(special.softplus(x))),
    "log_sigmoid": in_float32(lambda x: -special.softplus(-x)),
})  # fmt: skip
_family(_unless_whole, {
    "ceil": tt.ceil, "floor": tt.floor, "trunc": tt.trunc, "round": tt.round_half_even,
})  # fmt: skip
_family(_on_promoted, {
    "neg": operator.neg, "relu": tt.relu, "bitwise_not": operator.invert,
    "eq": tt.equal, "ne": tt.not_equal, "lt": operator.lt, "le": operator.le, "gt": operator.gt,
    "ge": operator.ge, "maximum max.other": tt.maximum, "minimum min.other": tt.minimum,
    "bitwise_and __and__": operator.and_, "bitwise_or __or__": operator.or_,
    "bitwise_xor __xor__": operator.xor,
    "fmod": checks.dividing(tt.fmod), "remainder": checks.dividing(tt.mod),
    "bitwise_left_shift __lshift__ shift_left": operator.lshift,
    "bitwise_right_shift __rshift__ shift_right_arithmetic": operator.rshift,
    "abs": lambda x: x if x.dtype.is_bool else tt.abs(x),
    "isnan": lambda x: tt.isnan(x) if x.dtype.is_float else tt.full_like(x, False, BOOL),
    "isinf": lambda x: tt.isinf(x) if x.dtype.is_float else tt.full_like(x, False, BOOL),
    "isfinite": lambda x: tt.isfinite(x) if x.dtype.is_float else tt.full_like(x, True, BOOL),
    "signbit": tt.signbit,
    "fmax": lambda a, b: tt.where(tt.isnan(b) | (a > b), a, b),
    "fmin": lambda a, b: tt.where(tt.isnan(b) | (a < b), a, b),
})  # fmt: skip
_family(_on_booleans, {
    "logical_not": operator.invert, "logical_and": operator.and_, "logical_or": operator.or_,
    "logical_xor": operator.xor,
})  # fmt: skip


def _arithmetic(function: Function, dtype: DType, *operands: Operand) -> Value:
    """Torch keeps a number beside a half float in float32, which shows past float16's range."""
    numbers = [splat(x) if isinstance(x, Value) else x for x in operands] if dtype is F16 else []
    if any(n and math.isfinite(n) and not 2**-14 <= abs(n) <= 65504 for n in numbers):
        return tt.cast(function(*promoted(*operands, dtype=F32)), dtype)
    return function(*promoted(*operands, dtype=dtype))


def _scaled_sum(combine: Function, a: Operand, b: Operand, alpha: Operand) -> Value:
    dtype = result_type(a, b)
    if not isinstance(alpha, Value) and alpha == 1:
        return _arithmetic(combine, dtype, a, b)
    first, second = map(tt.widened, promoted(a, b, dtype=dtype))
    return tt.cast(combine(first, mul(second, as_value(first.graph, alpha, first.dtype))), dtype)


@converts("add prims.add")
def add(a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    return _scaled_sum(lambda x, y: x | y if x.dtype.is_bool else x + y, a, b, alpha)


@converts("sub prims.sub")
def sub(a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    return _scaled_sum(operator.sub, a, b, alpha)


@converts("rsub")
def rsub(a: Operand, b: Operand, alpha: Operand) -> Value:
    return sub(b, a, alpha)


@converts("mul prims.mul")
def mul(a: Operand, b: Operand) -> Value:
    dtype = result_type(a, b)
    return _arithmetic(operator.and_ if dtype.is_bool else operator.mul, dtype, a, b)


def _floor_quotient(a: Value, b: Value) -> Value:
    if not a.dtype.is_float:
        return tt.floor_divide(a, b)
    quotient = in_float32(tt.floor_divide)(a, b)
    return quotient if splat(b) else tt.where(tt.equal(b, 0), a / b, quotient)


def _rounded_quotient(function: Function, a: Operand, b: Operand) -> Value:
    """Torch divides a half float by a single number in float32, which may move the rounding."""
    dtype = result_type(a, b)
    if dtype.is_float and dtype.bits < 32 and (not isinstance(b, Value) or b.size == 1):
        return tt.cast(function(*promoted(a, b, dtype=F32)), dtype)
    return checks.dividing(function)(*promoted(a, b))


@converts("div true_divide")
def div(a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return _arithmetic(operator.truediv, float_type(a, b), a, b)
    if rounding_mode == "floor":
        return _rounded_quotient(_floor_quotient, a, b)
    require(rounding_mode == "trunc", "unknown rounding mode", rounding_mode)
    return _rounded_quotient(lambda x, y: _unless_whole(tt.trunc, x / y), a, b)


converts("floor_divide")(partial(div, rounding_mode="floor"))
converts("prims.div")(partial(_on_promoted, checks.dividing(operator.truediv)))


@converts("pow prims.pow")
def power(base: Operand, exponent: Operand) -> Value:
    x, y = promoted(base, exponent)
    if x.dtype.is_bool:
        return x | ~y
    if isinstance(exponent, float) and abs(exponent) == 0.5:
        return tt.sqrt(x) if exponent > 0 else tt.rsqrt(x)
    return tt.power(x, y)


@converts("square")
def square(x: Value) -> Value:
    return power(x, 2)


@converts("sign sgn prims.sign")
def sign(x: Value) -> Value:
    """The sign of NaN is 0."""
    if x.dtype.is_float:
        return tt.where(tt.isnan(x), 0, tt.sign(x))
    return x if x.dtype.is_bool else tt.sign(x)


@converts("round.decimals")
def round_decimals(x: Value, *, decimals: int) -> Value:
    wide, unit = tt.widened(x), 10.0 ** abs(decimals)
    if decimals < 0:
        return tt.cast(tt.round_half_even(wide / unit) * unit, x.dtype)
    return tt.cast(tt.round_half_even(wide * unit) / unit, x.dtype)


@converts("clamp clip")
def clamp(x: Value, low: Operand | None, high: Operand | None) -> Value:
    dtype = result_type(*(operand for operand in (x, low, high) if operand is not None))
    low, high = (None if b is None else as_value(x.graph, b, dtype) for b in (low, high))
    return tt.clamp(tt.cast(x, dtype), low, high)


converts("clamp_min")(lambda x, low: clamp(x, low, None))
converts("clamp_max")(lambda x, high: clamp(x, None, high))


@converts("hardtanh relu6")
def hardtanh(x: Value, low: float = 0, high: float = 6) -> Value:
    if x.dtype.is_float and (low, high) == (0, 6):
        return tt.relu6(x)
    return tt.clamp(*promoted(x, low, high, dtype=x.dtype))


@converts("where.self where.Scalar where.ScalarSelf where.ScalarOther prims.where")
def where(condition: Value, a: Operand, b: Operand) -> Value:
    dtype, graph = result_type(a, b), condition.graph
    return tt.where(tt.cast(condition, BOOL), as_value(graph, a, dtype), as_value(graph, b, dtype))


@converts("masked_fill")
def masked_fill(x: Value, mask: Value, fill: Operand) -> Value:
    return tt.where(tt.cast(mask, BOOL), as_value(x.graph, fill, x.dtype), x)


@converts("gelu")
def gelu(x: Value, *, approximate: str) -> Value:
    require(approximate in ("none", "tanh"), "unknown approximation", approximate)
    return tt.gelu(x, approximate)


@converts("leaky_relu")
def leaky_relu(x: Value, slope: float) -> Value:
    return activations.leaky_relu(x, slope, mul)


@converts("elu")
def elu(x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    wide = tt.widened(x)
    below = tt.expm1(wide * input_scale) * (alpha * scale)
    return tt.cast(tt.where(wide > 0, wide * scale, below), x.dtype)


@converts("softplus")
def softplus(x: Value, beta: float, threshold: float) -> Value:
    scaled = tt.widened(x) * beta
    return tt.where(scaled > threshold, x, tt.cast(special.softplus(scaled) / beta, x.dtype))


@converts("digamma prims.digamma")
def digamma(x: Value) -> Value:
    x = floating(x)
    return tt.where(tt.equal(x, 0), -tt.reciprocal(x), special.digamma(x))


@converts("isin.Tensor_Tensor isin.Tensor_Scalar isin.Scalar_Tensor")
def isin(elements: Operand, tests: Operand, *, assume_unique: bool, invert: bool) -> Value:
    x, candidates = promoted(elements, tests)
    matches = tt.equal(tt.unsqueeze(x, -1), tt.reshape(candidates, [candidates.size]))
    return ~tt.any(matches, -1) if invert else tt.any(matches, -1)


@converts("tril")
def tril(x: Value, diagonal: int) -> Value:
    return masked_fill(x, _above_diagonal(x) > diagonal, 0)


@converts("triu")
def triu(x: Value, diagonal: int) -> Value:
    return masked_fill(x, _above_diagonal(x) < diagonal, 0)


def _above_diagonal(x: Value) -> Value:
    rows, columns = x.shape[-2:]
    return tt.iota(x.graph, (1, columns), 1, I32) - tt.iota(x.graph, (rows, 1), 0, I32)
