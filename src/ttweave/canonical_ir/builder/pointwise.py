"""Constants, casts and elementwise functions. Operands broadcast, and may be Python numbers."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.evaluation import splat
from ttweave.canonical_ir.graph import FOLD_LIMIT, Graph, Operand, Value, elementwise, number
from ttweave.canonical_ir.types import BOOL, F32, I32, Array, DType, integer_type, ints

abs, sign, relu, relu6 = ops.ABS, ops.SIGN, ops.RELU, ops.RELU6
ceil, floor, isfinite = ops.CEIL, ops.FLOOR, ops.ISFINITE
cos, sin, tan, acos, asin, atan = ops.COS, ops.SIN, ops.TAN, ops.ACOS, ops.ASIN, ops.ATAN
tanh, asinh, exp, expm1, log, log1p = ops.TANH, ops.ASINH, ops.EXP, ops.EXPM1, ops.LOG, ops.LOG1P
sqrt, rsqrt, cbrt, reciprocal = ops.SQRT, ops.RSQRT, ops.CBRT, ops.RECIPROCAL
erf, erfc, sigmoid, hardsigmoid, silu = ops.ERF, ops.ERFC, ops.SIGMOID, ops.HARDSIGMOID, ops.SILU

equal = partial(elementwise, ops.EQ)
not_equal = partial(elementwise, ops.NE)
power = partial(elementwise, ops.POW)
atan2 = partial(elementwise, ops.ATAN2)
fmod = partial(elementwise, ops.REMAINDER)


def full(graph: Graph, shape: Sequence[int], fill: float, dtype: DType) -> Value:
    return graph.constant(np.broadcast_to(number(fill, dtype), tuple(shape)))


def full_like(x: Value, fill: float, dtype: DType | None = None) -> Value:
    return full(x.graph, x.shape, fill, dtype or x.dtype)


def iota(graph: Graph, shape: Sequence[int], axis: int, dtype: DType = I32) -> Value:
    """Each element's position along `axis`."""
    trailing = len(shape) - 1 - axis % len(shape)
    steps = _positions(shape[axis], trailing, len(shape), dtype)
    if steps.size <= FOLD_LIMIT or 0 in shape:
        return graph.constant(np.broadcast_to(steps, shape))
    positions = graph.constant(steps)
    return positions if steps.shape == tuple(shape) else ops.BROADCAST(positions, shape=ints(shape))


@lru_cache(8)
def _positions(size: int, trailing: int, rank: int, dtype: DType) -> Array:
    """Large constants are one node only if they are one array, and patterns look for an iota."""
    steps = np.arange(size).astype(dtype.numpy)
    steps.flags.writeable = False
    return steps.reshape(*[1] * (rank - trailing - 1), size, *[1] * trailing)


def cast(x: Value, dtype: DType) -> Value:
    """Floats truncate and saturate to integers, integers wrap, and non-zero is true."""
    if x.dtype is dtype:
        return x
    return not_equal(x, 0) if dtype is BOOL else ops.TYPECAST(x, dtype=dtype)


def widened(x: Value) -> Value:
    """A half float as float32, so that a formula of many steps rounds once. Others unchanged."""
    return cast(x, F32) if x.dtype.is_float and x.dtype.bits < 32 else x


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule, highest power first."""
    total = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        total = (total + coefficient) * x
    return total + coefficients[-1]


def _halves(x: Value) -> tuple[Value, Value]:
    """Veltkamp's split: two floats of 12 bits each, whose products are exact."""
    spread = x * 4097
    high = spread - (spread - x)
    return high, x - high


def product_error(a: Value, b: Value) -> Value:
    """What float32's a * b loses to rounding, after Dekker. It is exact, unless a part of it
    overflows or is denormal."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low


def bitcast(x: Value, dtype: DType) -> Value:
    """The same bits, as another type of the same width."""
    if x.dtype is dtype or (x.dtype.is_integer and dtype.is_integer and x.dtype.bits == dtype.bits):
        return cast(x, dtype)
    return ops.BITCAST(x, dtype=dtype)


def where(condition: Value, a: Operand, b: Operand) -> Value:
    """At least one branch must be a tensor; it gives the type."""
    return elementwise(ops.WHERE, condition, a, b)


def _is_bool(a: Operand, b: Operand) -> bool:
    return any(isinstance(x, Value) and x.dtype.is_bool for x in (a, b))


def maximum(a: Operand, b: Operand) -> Value:
    return elementwise(ops.LOGICAL_OR if _is_bool(a, b) else ops.MAXIMUM, a, b)


def minimum(a: Operand, b: Operand) -> Value:
    return elementwise(ops.LOGICAL_AND if _is_bool(a, b) else ops.MINIMUM, a, b)


def clamp(x: Value, low: Operand | None, high: Operand | None) -> Value:
    """min(max(x, low), high). None leaves that side open."""
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def gelu(x: Value, approximate: str = "none") -> Value:
    """`approximate` is "none" for the erf form, or "tanh"."""
    return ops.GELU(x, approximate=approximate)


def isnan(x: Value) -> Value:
    return not_equal(x, x)


def isinf(x: Value) -> Value:
    return equal(abs(x), np.inf)


def signbit(x: Value) -> Value:
    """Whether the sign bit is set, as it is in -0.0."""
    return (bitcast(x, integer_type(x.dtype.bits)) if x.dtype.is_float else x) < 0


def trunc(x: Value) -> Value:
    return where(x < 0, ceil(x), floor(x))


def round_half_even(x: Value) -> Value:
    below = floor(x)
    fraction, odd = x - below, not_equal(floor(below * 0.5) * 2, below)
    return where((fraction > 0.5) | (equal(fraction, 0.5) & odd), ceil(x), below)


def round_half_away(x: Value) -> Value:
    whole = trunc(x)
    return where(abs(x - whole) >= 0.5, whole + sign(x), whole)


def _signs_differ(rest: Value, divisor: Value) -> Value:
    return ((rest < 0) ^ (divisor < 0)) & not_equal(rest, 0)


def mod(a: Operand, b: Value) -> Value:
    """The remainder with the divisor's sign, as in Python. `fmod` has the dividend's."""
    rest = fmod(a, b)
    return rest if b.dtype.is_unsigned else where(_signs_differ(rest, b), rest + b, rest)


def floor_by_signs(a: Operand, b: Value) -> Value:
    """`floor_divide` of signed integers as JAX spells it, which also settles a zero divisor."""
    a = a if isinstance(a, Value) else full(b.graph, (), a, b.dtype)
    below = not_equal(sign(a), sign(b)) & not_equal(fmod(a, b), 0)
    return where(below, a / b + -1, a / b)


def floor_divide(a: Operand, b: Value) -> Value:
    """Division toward minus infinity, as in Python. `/` on integers rounds toward zero."""
    if b.dtype.is_unsigned:
        return a / b
    if b.dtype.is_integer and not splat(b):
        return floor_by_signs(a, b)
    rest = fmod(a, b)
    quotient = round_half_even((a - rest) / b) if b.dtype.is_float else a / b
    return quotient - cast(_signs_differ(rest, b), b.dtype)
