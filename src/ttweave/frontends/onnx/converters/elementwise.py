"""Arithmetic, logic, casts and activations."""

import math
import operator
from collections.abc import Callable
from functools import reduce

from ttweave.canonical_ir import Operand, Value, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import BOOL, F32, U8
from ttweave.frontends import checks
from ttweave.frontends.decompositions import activations, special
from ttweave.frontends.onnx.registry import Item, Stored, choose, converts, one_of
from ttweave.frontends.onnx.tensors import Narrow, element_type


def _floats_only(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: function(x) if x.dtype.is_float else x


def _through_float(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: (
        function(x) if x.dtype.is_float else tt.cast(function(tt.cast(x, F32)), x.dtype)
    )


UNARY: dict[str, Callable[[Value], Value]] = {
    "Abs": tt.abs,
    "Acos": tt.acos,
    "Acosh": special.acosh,
    "Asin": tt.asin,
    "Asinh": tt.asinh,
    "Atan": tt.atan,
    "Atanh": special.atanh,
    "BitwiseNot": operator.invert,
    "Ceil": _floats_only(tt.ceil),
    "Cos": tt.cos,
    "Cosh": special.cosh,
    "Erf": _through_float(tt.erf),
    "Exp": tt.exp,
    "Expm1": tt.expm1,
    "Floor": _floats_only(tt.floor),
    "HardSwish": lambda x: x * tt.hardsigmoid(x),
    "IsNaN": tt.isnan,
    "Log": tt.log,
    "Log1p": tt.log1p,
    "Mish": lambda x: x * tt.tanh(special.softplus(x)),
    "Neg": operator.neg,
    "Not": operator.invert,
    "Reciprocal": tt.reciprocal,
    "Relu": tt.relu,
    "Round": _floats_only(tt.round_half_even),
    "Sigmoid": tt.sigmoid,
    "Sign": tt.sign,
    "Sin": tt.sin,
    "Sinh": special.sinh,
    "Softplus": special.softplus,
    "Softsign": lambda x: x / (tt.abs(x) + 1),
    "Sqrt": tt.sqrt,
    "Tan": tt.tan,
    "Tanh": tt.tanh,
}
_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "Add": operator.add,
    "And": operator.and_,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Div": checks.dividing(operator.truediv),
    "Equal": tt.equal,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Mul": operator.mul,
    "Or": operator.or_,
    "PRelu": lambda x, slope: activations.leaky_relu(x, slope, scales_zero=False),
    "Sub": operator.sub,
    "Xor": operator.xor,
}
_VARIADIC: dict[str, Callable[[Value, Value], Value]] = {
    "Max": tt.maximum,
    "Min": tt.minimum,
    "Sum": operator.add,
}


def _register(op: str) -> None:
    def unary(x: Value) -> Value:
        return UNARY[op](x)

    def binary(a: Value, b: Value) -> Value:
        return _BINARY[op](a, b)

    def variadic(first: Value, *rest: Value) -> Value:
        return reduce(_VARIADIC[op], rest, first)

    converts(op)(unary if op in UNARY else binary if op in _BINARY else variadic)


for _op in (*UNARY, *_BINARY, *_VARIADIC):
    _register(_op)


@converts("Identity")
def identity(x: Item) -> Item:
    return x


@converts("Dropout")
def dropout(
    x: Value, ratio: Operand = 0.5, training_mode: int = 0, *, seed: int = 0
) -> tuple[Value, Value]:
    keeps_all = not training_mode or (splat(ratio) if isinstance(ratio, Value) else ratio) == 0
    require(keeps_all, "dropout in training is random; export in evaluation mode", "training_mode")
    return x, tt.full_like(x, True, BOOL)


@converts("Mean")
def mean(first: Value, *rest: Value) -> Value:
    return tt.cast(
        reduce(operator.add, map(tt.widened, (first, *rest))) / (1 + len(rest)), first.dtype
    )


@converts("Pow")
def power(x: Value, exponent: Value) -> Value:
    if x.dtype.is_float and exponent.dtype is not x.dtype:
        wide = tt.widened(x)
        return tt.cast(tt.power(wide, tt.cast(exponent, wide.dtype)), x.dtype)
    fixed = splat(exponent)
    if not x.dtype.is_float and exponent.dtype.is_float and (fixed is None or fixed % 1):
        return tt.cast(tt.power(tt.cast(x, F32), tt.cast(exponent, F32)), x.dtype)
    return tt.power(x, tt.cast(exponent, x.dtype))


@converts("Mod")
def mod(a: Value, b: Value, *, fmod: int = 0) -> Value:
    return checks.dividing(tt.fmod if fmod else tt.mod)(a, b)


@converts("BitShift")
def bit_shift(x: Value, amount: Value, *, direction: str) -> Value:
    return choose("direction", direction, {"LEFT": x.__lshift__, "RIGHT": x.__rshift__})(amount)


@converts("Where")
def where(condition: Value, a: Value, b: Value) -> Value:
    return tt.where(condition, a, b)


@converts("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative and detect_positive:
        return tt.isinf(x)
    if detect_negative or detect_positive:
        return tt.equal(x, math.inf if detect_positive else -math.inf)
    return tt.full_like(x, False, BOOL)


@converts("Clip")
def clip(x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    low, high = (tt.reshape(b, ()) if isinstance(b, Value) else b for b in (min, max))
    return tt.clamp(x, low, high)


@converts("Cast")
def cast(x: Stored, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """`saturate` and `round_mode` only bear on 8-bit float results, which are refused."""
    return tt.cast(x.value if isinstance(x, Narrow) else x, element_type(to))


@converts("CastLike")
def cast_like(x: Stored, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return tt.cast(x.value if isinstance(x, Narrow) else x, like.dtype)


@converts("BitCast")
def bit_cast(x: Value, *, to: int) -> Value:
    dtype = element_type(to)
    bits = tt.bitcast(tt.cast(x, U8) if x.dtype.is_bool else x, U8 if dtype.is_bool else dtype)
    return tt.cast(bits, dtype)


@converts("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return activations.leaky_relu(x, alpha, scales_zero=False)


@converts("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return tt.where(x > alpha, x, 0)


@converts("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return tt.where(x < 0, tt.expm1(x) * alpha, x)


@converts("Selu")
def selu(
    x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805
) -> Value:
    return elu(x, alpha=alpha) * gamma


@converts("Celu")
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    return tt.where(x < 0, tt.expm1(x / alpha) * alpha, x)


@converts("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    if math.isclose(alpha, 1 / 6, rel_tol=1e-7) and beta == 0.5:
        return tt.hardsigmoid(x)
    return tt.clamp(x * alpha + beta, 0, 1)


@converts("Shrink")
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    real = x if x.dtype.is_float else tt.cast(x, F32)
    shrunk = tt.where(real < -lambd, real + bias, tt.where(real > lambd, real - bias, 0))
    return tt.cast(shrunk, x.dtype)


@converts("Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    one_of("approximate", approximate, "none", "tanh")
    return tt.gelu(x, approximate)


@converts("Swish")
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return tt.silu(x) if alpha == 1 else x * tt.sigmoid(x * alpha)
