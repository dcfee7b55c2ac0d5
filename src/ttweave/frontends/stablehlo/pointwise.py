"""Elementwise ops of StableHLO and CHLO."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.graph import elementwise
from ttweave.frontends.decompositions import bits, special
from ttweave.frontends.stablehlo.converter import Site, converts

_STABLEHLO: dict[str, Callable[..., Value]] = {
    "abs": tt.abs,
    "add": lambda a, b: a | b if a.dtype.is_bool else a + b,
    "and": operator.and_,
    "atan2": tt.atan2,
    "cbrt": tt.cbrt,
    "ceil": tt.ceil,
    "clamp": lambda low, x, high: tt.clamp(x, low, high),
    "cosine": tt.cos,
    "count_leading_zeros": bits.leading_zeros,
    "divide": operator.truediv,
    "exp2": special.exp2,
    "exponential": tt.exp,
    "exponential_minus_one": tt.expm1,
    "floor": tt.floor,
    "fma": special.fused_multiply_add,
    "imag": lambda x: tt.full_like(x, 0),
    "is_finite": tt.isfinite,
    "log": tt.log,
    "log2": special.log2,
    "log_plus_one": tt.log1p,
    "logistic": tt.sigmoid,
    "maximum": tt.maximum,
    "minimum": tt.minimum,
    "multiply": lambda a, b: a & b if a.dtype.is_bool else a * b,
    "negate": operator.neg,
    "not": operator.invert,
    "or": operator.or_,
    "popcnt": bits.population_count,
    "power": tt.power,
    "real": lambda x: x,
    "remainder": tt.fmod,
    "round_nearest_afz": tt.round_half_away,
    "round_nearest_even": tt.round_half_even,
    "rsqrt": tt.rsqrt,
    "select": tt.where,
    "shift_left": operator.lshift,
    "shift_right_arithmetic": partial(elementwise, ops.SHIFT_RIGHT_SIGNED),
    "shift_right_logical": partial(elementwise, ops.SHIFT_RIGHT),
    "sign": tt.sign,
    "sine": tt.sin,
    "sqrt": tt.sqrt,
    "subtract": operator.sub,
    "tan": tt.tan,
    "tanh": tt.tanh,
    "xor": operator.xor,
}

CHLO: dict[str, Callable[..., Value]] = {
    "acos": tt.acos,
    "acosh": special.acosh,
    "asin": tt.asin,
    "asinh": tt.asinh,
    "atan": tt.atan,
    "atanh": special.atanh,
    "bessel_i1e": special.bessel_i1e,
    "cosh": special.cosh,
    "digamma": special.digamma,
    "erf": tt.erf,
    "erf_inv": special.erfinv,
    "erfc": tt.erfc,
    "is_inf": tt.isinf,
    "is_neg_inf": lambda x: tt.equal(x, x.dtype.lowest),
    "is_pos_inf": lambda x: tt.equal(x, x.dtype.highest),
    "lgamma": special.lgamma,
    "next_after": special.next_after,
    "polygamma": special.polygamma,
    "sinh": special.sinh,
    "square": lambda x: x * x,
    "tan": tt.tan,
    "zeta": special.zeta,
}


def _register(name: str, function: Callable[..., Value]) -> None:
    @converts(name)
    def convert(_: Site, *operands: Value, result_accuracy: Any = None) -> Value:
        return function(*operands)


for _name, _function in _STABLEHLO.items():
    _register(_name, _function)
for _name, _function in CHLO.items():
    _register(f"chlo.{_name}", _function)

_DIRECTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "EQ": tt.equal,
    "NE": tt.not_equal,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}


@converts("compare")
def compare(
    _: Site, a: Value, b: Value, *, comparison_direction: str, compare_type: str = ""
) -> Any:
    if compare_type == "TOTALORDER" and a.dtype.is_float:
        a, b = bits.total_order(a), bits.total_order(b)
    return _DIRECTIONS[comparison_direction](a, b)


@converts("convert")
def convert(site: Site, x: Value) -> Value:
    return tt.cast(x, site.dtype)


@converts("bitcast_convert")
def bitcast_convert(site: Site, x: Value) -> Value:
    return bits.bitcast(x, site.dtype)


@converts("reduce_precision")
def reduce_precision(_: Site, x: Value, *, exponent_bits: int, mantissa_bits: int) -> Value:
    return bits.reduce_precision(x, exponent_bits, mantissa_bits)


@converts("constant", "chlo.constant")
def constant(site: Site, *, value: Any) -> Value:
    constants = site.importer.constants
    if id(value) not in constants:  # the reader keeps each attribute alive
        constants[id(value)] = site.graph.constant(value)
    return constants[id(value)]


@converts("chlo.constant_like")
def constant_like(_: Site, x: Value, *, value: float) -> Value:
    return tt.full_like(x, value)


@converts("map")
def map_(site: Site, *operands: Value, dimensions: Any) -> Value:
    return tt.broadcast_to(site.map(0, *operands)[0], operands[0].shape)
