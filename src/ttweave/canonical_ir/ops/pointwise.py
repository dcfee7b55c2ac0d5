"""Elementwise ops. Operands have one rank and broadcast along axes of size 1.

Integer arithmetic wraps and never traps. Its corner cases are StableHLO's: `div` rounds toward
zero and gives all ones for a zero divisor, `remainder` takes the dividend's sign, and a shift by
the width or more shifts everything out.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ttweave.canonical_ir.op import Op, require
from ttweave.canonical_ir.ops import error_function
from ttweave.canonical_ir.types import BOOL, Array, DType, Shape, TensorType, tensor_type

_KINDS: dict[str, Callable[[DType], bool]] = {
    "any": lambda dtype: True,
    "numbers": lambda dtype: not dtype.is_bool,
    "floats": lambda dtype: dtype.is_float,
    "integers": lambda dtype: dtype.is_integer,
    "booleans": lambda dtype: dtype.is_bool,
}


def broadcast_shape(*types: TensorType) -> Shape:
    require(len({t.rank for t in types}) == 1, "operands need one rank", *types)
    shape = []
    for sizes in zip(*(t.shape for t in types), strict=True):
        wide = set(sizes) - {1}
        require(len(wide) <= 1, "operand shapes do not broadcast", *types)
        shape.append(wide.pop() if wide else 1)
    return tuple(shape)


def _pointwise(
    name: str,
    evaluate: Callable[..., Any],
    kind: str,
    *,
    result: DType | None = None,
    commutative: bool = False,
    attrs: dict[str, str] | None = None,
) -> Op:
    @cache
    def infer(*types: TensorType, **_: object) -> TensorType:
        dtype = types[0].dtype
        require(all(t.dtype is dtype for t in types), f"{name} needs one element type", *types)
        require(_KINDS[kind](dtype), f"{name} takes {kind}", *types)
        return tensor_type(broadcast_shape(*types), result or dtype)

    return Op(name, infer, evaluate, attrs, elementwise=True, commutative=commutative)


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _gelu(x: Array, approximate: str) -> Any:
    if approximate == "tanh":
        return x * _sigmoid(x * (1.5957691216057308 + 0.07135481627260025 * x * x))
    return error_function.gelu(x)


def _remainder(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return np.fmod(a, b)
    return np.where(b == 0, a, np.fmod(a, np.where(b == 0, 1, b)))


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    quotient = (a - _remainder(a, b)) // np.where(b == 0, 1, b)
    return np.where(b == 0, ~np.zeros((), a.dtype), quotient)


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind != "i":
        return np.power(a, b)
    inverse = np.where((a == 1) | (a == -1), np.power(a, b & 1), 0)
    return np.where(b < 0, inverse, np.power(a, np.maximum(b, 0)))


def _shift(shift: Callable[..., Any], kind: str) -> Callable[[Array, Array], Any]:
    def evaluate(a: Array, b: Array) -> Any:
        bits, amount = 8 * a.itemsize, b.astype(f"u{b.itemsize}")
        x = a.astype(f"{kind}{a.itemsize}")
        shifted = shift(x, np.minimum(amount, bits - 1).astype(x.dtype))
        return shifted if kind == "i" else np.where(amount < bits, shifted, 0)

    return evaluate


ABS = _pointwise("abs", np.abs, "numbers")
NEG = _pointwise("neg", np.negative, "numbers")
SIGN = _pointwise("sign", lambda x: np.where(x == 0, x, np.sign(x)), "numbers")
RELU = _pointwise("relu", lambda x: np.maximum(x, 0), "numbers")
RELU6 = _pointwise("relu6", lambda x: np.clip(x, 0, 6), "floats")
CEIL = _pointwise("ceil", np.ceil, "floats")
FLOOR = _pointwise("floor", np.floor, "floats")
COS = _pointwise("cos", np.cos, "floats")
SIN = _pointwise("sin", np.sin, "floats")
TAN = _pointwise("tan", np.tan, "floats")
ACOS = _pointwise("acos", np.arccos, "floats")
ASIN = _pointwise("asin", np.arcsin, "floats")
ATAN = _pointwise("atan", np.arctan, "floats")
TANH = _pointwise("tanh", np.tanh, "floats")
ASINH = _pointwise("asinh", np.arcsinh, "floats")
EXP = _pointwise("exp", np.exp, "floats")
EXPM1 = _pointwise("expm1", np.expm1, "floats")
LOG = _pointwise("log", np.log, "floats")
LOG1P = _pointwise("log1p", np.log1p, "floats")
SQRT = _pointwise("sqrt", np.sqrt, "floats")
RSQRT = _pointwise("rsqrt", lambda x: 1 / np.sqrt(x), "floats")
CBRT = _pointwise("cbrt", np.cbrt, "floats")
RECIPROCAL = _pointwise("reciprocal", np.reciprocal, "floats")
ERF = _pointwise("erf", error_function.erf, "floats")
ERFC = _pointwise("erfc", error_function.erfc, "floats")
SIGMOID = _pointwise("sigmoid", _sigmoid, "floats")
HARDSIGMOID = _pointwise("hardsigmoid", lambda x: np.clip(x / 6 + 0.5, 0, 1), "floats")
SILU = _pointwise("silu", lambda x: x * _sigmoid(x), "floats")
GELU = _pointwise("gelu", _gelu, "floats", attrs={"approximate": "approximation"})
ISFINITE = _pointwise("isfinite", np.isfinite, "floats", result=BOOL)
LOGICAL_NOT = _pointwise("logical_not", np.logical_not, "booleans")
BITWISE_NOT = _pointwise("bitwise_not", np.invert, "integers")

ADD = _pointwise("add", np.add, "numbers", commutative=True)
SUBTRACT = _pointwise("subtract", np.subtract, "numbers")
MULTIPLY = _pointwise("multiply", np.multiply, "numbers", commutative=True)
DIV = _pointwise("div", _divide, "numbers")
REMAINDER = _pointwise("remainder", _remainder, "numbers")
POW = _pointwise("pow", _power, "numbers")
ATAN2 = _pointwise("atan2", np.arctan2, "floats")
MAXIMUM = _pointwise("maximum", np.maximum, "numbers", commutative=True)
MINIMUM = _pointwise("minimum", np.minimum, "numbers", commutative=True)
EQ = _pointwise("eq", np.equal, "any", result=BOOL, commutative=True)
NE = _pointwise("ne", np.not_equal, "any", result=BOOL, commutative=True)
LT = _pointwise("lt", np.less, "any", result=BOOL)
LE = _pointwise("le", np.less_equal, "any", result=BOOL)
LOGICAL_AND = _pointwise("logical_and", np.logical_and, "booleans", commutative=True)
LOGICAL_OR = _pointwise("logical_or", np.logical_or, "booleans", commutative=True)
LOGICAL_XOR = _pointwise("logical_xor", np.logical_xor, "booleans", commutative=True)
BITWISE_AND = _pointwise("bitwise_and", np.bitwise_and, "integers", commutative=True)
BITWISE_OR = _pointwise("bitwise_or", np.bitwise_or, "integers", commutative=True)
BITWISE_XOR = _pointwise("bitwise_xor", np.bitwise_xor, "integers", commutative=True)
SHIFT_LEFT = _pointwise("logical_left_shift", _shift(np.left_shift, "u"), "integers")
SHIFT_RIGHT = _pointwise("logical_right_shift", _shift(np.right_shift, "u"), "integers")
SHIFT_RIGHT_SIGNED = _pointwise("right_shift", _shift(np.right_shift, "i"), "integers")


@cache
def _where_type(condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
    require(condition.dtype.is_bool, "where needs a boolean condition", condition)
    require(a.dtype is b.dtype, "where needs branches of one element type", a, b)
    return tensor_type(broadcast_shape(condition, a, b), a.dtype)


def _typecast(x: Array, dtype: DType) -> Array:
    """Floats truncate to integers, saturating, with NaN as 0. Integers wrap."""
    if x.dtype.kind != "f" or not dtype.is_integer:
        return x
    wide = np.nan_to_num(x.astype(np.float64), nan=0)
    inside = np.clip(wide, dtype.lowest, np.nextafter(float(dtype.highest + 1), 0))
    top = np.array(dtype.highest, dtype.numpy)
    return np.where(wide >= float(dtype.highest), top, inside.astype(dtype.numpy))


def _bitcast_type(x: TensorType, dtype: DType) -> TensorType:
    require(x.dtype.bits == dtype.bits, "bitcast_convert keeps the width", x, dtype)
    return tensor_type(x.shape, dtype)


WHERE = Op("where", _where_type, np.where, elementwise=True, moves=True)
TYPECAST = Op(
    "typecast",
    lambda x, dtype: tensor_type(x.shape, dtype),
    _typecast,
    {"dtype": ""},
    elementwise=True,
)
BITCAST = Op(
    "bitcast_convert",
    _bitcast_type,
    lambda x, dtype: x.view(dtype.numpy),
    {"dtype": ""},
    elementwise=True,
    moves=True,
)
