"""Elementwise ops and effects. Operands broadcast as in NumPy, whatever their ranks."""

import math
import operator
from collections.abc import Callable
from functools import partial

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.graph import elementwise
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.ops.structure import CHECK_DIVISOR, CHECK_INDEX
from ttweave.canonical_ir.types import BOOL, TensorType
from ttweave.frontends.decompositions import activations, special
from ttweave.frontends.ttir import converter
from ttweave.frontends.ttir.ops.promotion import alike, as_float, as_numbers, comparable

converts = partial(converter.converts, broadcasts=True)
type Unary = Callable[[Value], Value]
type Binary = Callable[[Value, Value], Value]


def _of_floats(function: Unary) -> Callable[..., Value]:
    def convert(x: Value, *, result: TensorType | None) -> Value:
        return function(as_float(x, result))

    return convert


def _of_numbers(function: Unary) -> Callable[..., Value]:
    def convert(x: Value, *, result: TensorType | None) -> Value:
        return function(*as_numbers(x, result=result))

    return convert


def _rounding(function: Unary) -> Unary:
    return lambda x: function(x) if x.dtype.is_float else x


def arithmetic(function: Binary, *, floats: bool = False) -> Callable[..., Value]:
    def convert(a: Value, b: Value, *, result: TensorType | None) -> Value:
        return function(*as_numbers(a, b, result=result, floats=floats))

    return convert


def _bitwise(function: Binary) -> Binary:
    return lambda a, b: function(*alike(a, b))


def _truth(flags: Value, first: Value, result: TensorType | None) -> Value:
    """0 or 1 in the declared type. Where none is declared, Forge takes the first operand's."""
    return tt.cast(flags, (result or first).dtype)


def _comparison(function: Binary) -> Callable[..., Value]:
    def convert(a: Value, b: Value, *, result: TensorType | None) -> Value:
        return _truth(function(*comparable(a, b)), a, result)

    return convert


def _logical(function: Binary) -> Callable[..., Value]:
    def convert(a: Value, b: Value, *, result: TensorType | None) -> Value:
        return _truth(function(tt.cast(a, BOOL), tt.cast(b, BOOL)), a, result)

    return convert


def _register(wrap: Callable[..., Callable[..., Value]], **functions: Callable[..., Value]) -> None:
    for name, function in functions.items():
        converts(name)(wrap(function))


_register(
    _of_floats,
    acos=tt.acos, asin=tt.asin, asinh=tt.asinh, atan=tt.atan, cbrt=tt.cbrt, cos=tt.cos, erf=tt.erf,
    erfc=tt.erfc, exp=tt.exp, expm1=tt.expm1, hardsigmoid=tt.hardsigmoid, log=tt.log,
    log1p=tt.log1p, reciprocal=tt.reciprocal, relu6=tt.relu6, rsqrt=tt.rsqrt, sigmoid=tt.sigmoid,
    silu=tt.silu, sin=tt.sin, sqrt=tt.sqrt, tan=tt.tan, tanh=tt.tanh, isfinite=tt.isfinite,
    exp2=special.exp2,
    frac=lambda x: x - tt.trunc(x),
    mish=special.in_float32(lambda x: x * tt.tanh(special.softplus(x))),
    softsign=lambda x: x / (tt.abs(x) + 1),
)  # fmt: skip
_register(
    _of_numbers,
    abs=tt.abs, neg=operator.neg, relu=tt.relu, sign=tt.sign, square=lambda x: x * x,
    ceil=_rounding(tt.ceil), floor=_rounding(tt.floor), trunc=_rounding(tt.trunc),
    signbit=tt.signbit,
)  # fmt: skip
_register(
    arithmetic,
    add=operator.add, subtract=operator.sub, multiply=operator.mul, maximum=tt.maximum,
    minimum=tt.minimum, pow=tt.power, remainder=tt.fmod,
)  # fmt: skip
_register(partial(arithmetic, floats=True), atan2=tt.atan2)
_register(
    _comparison,
    eq=tt.equal, ne=tt.not_equal, lt=operator.lt, le=operator.le, gt=operator.gt, ge=operator.ge,
)  # fmt: skip
_register(_logical, logical_and=operator.and_, logical_or=operator.or_, logical_xor=operator.xor)
_register(
    _bitwise,
    bitwise_and=operator.and_, bitwise_or=operator.or_, bitwise_xor=operator.xor,
    logical_left_shift=operator.lshift, right_shift=partial(elementwise, ops.SHIFT_RIGHT_SIGNED),
    logical_right_shift=partial(elementwise, ops.SHIFT_RIGHT),
)  # fmt: skip


@converts("div")
def divide(a: Value, b: Value, *, result: TensorType | None) -> Value:
    """Integers stay integers only where the result is declared so."""
    a, b = as_numbers(a, b, result=result, floats=not result)
    return a / b


@converts("logical_not")
def logical_not(x: Value, *, result: TensorType | None) -> Value:
    return _truth(~tt.cast(x, BOOL), x, result)


@converts("bitwise_not")
def bitwise_not(x: Value) -> Value:
    return ~x


@converts("where")
def where(condition: Value, a: Value, b: Value) -> Value:
    return tt.where(tt.cast(condition, BOOL), *alike(a, b))


@converts("gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    require(approximate in ("none", "tanh"), "gelu's form must be none or tanh", approximate)
    return tt.gelu(as_float(x), approximate)


def _scaled_in_float32(x: Value, factor: float) -> Value:
    return tt.cast(tt.widened(x) * factor, x.dtype)


@converts("leaky_relu", alpha="parameter")
def leaky_relu(x: Value, *, parameter: float) -> Value:
    return activations.leaky_relu(as_float(x), parameter, _scaled_in_float32)


@converts("selu")
def selu(
    x: Value, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772
) -> Value:
    wide = tt.widened(as_float(x))
    return tt.where(wide > 0, wide, tt.expm1(wide) * alpha) * scale


@converts("clamp_scalar clamp")
def clamp_scalar(x: Value, *, min: float | None, max: float | None) -> Value:
    """A bound that the type cannot pass, or None, leaves that side open."""
    low = None if min is None or min <= x.dtype.lowest else min
    high = None if max is None or max >= x.dtype.highest else max
    if any(bound is not None and math.isfinite(bound) and bound % 1 for bound in (low, high)):
        x = as_float(x)
    return tt.clamp(x, low, high)


@converts("clamp_tensor")
def clamp_tensor(x: Value, low: Value, high: Value) -> Value:
    return tt.clamp(*alike(x, low, high))


@converts("typecast")
def typecast(
    x: Value, *, result: TensorType, conservative_folding: bool = False, dtype: str | int = ""
) -> Value:
    """Forge's `dtype` repeats what the result's type says."""
    return tt.cast(x, result.dtype)


@converter.converts("bitcast_convert")
def bitcast_convert(x: Value, *, result: TensorType) -> Value:
    return tt.bitcast(x, result.dtype)


@converts("dropout")
def dropout(
    x: Value, *, prob: float = 0, scale: float = 1, seed: int = 0, use_per_device_seed: bool = True
) -> Value:
    require(not prob, "dropout is random, so export the model for inference; prob must be 0", prob)
    return x if scale == 1 else as_float(x) * scale


@converts("dealloc")
def dealloc(x: Value) -> None:
    ops.DEALLOC(x)


@converts("print")
def print_(x: Value, *, message: str) -> None:
    ops.PRINT(x, message=message)


@converts("assert")
def assert_(condition: Value, *, message: str) -> None:
    ops.ASSERT(condition, message=message)


@converts("check_index")
def check_index(index: Value, *, low: int, high: int) -> None:
    CHECK_INDEX(index, low=low, high=high)


@converts("check_divisor")
def check_divisor(divisor: Value) -> None:
    CHECK_DIVISOR(divisor)
