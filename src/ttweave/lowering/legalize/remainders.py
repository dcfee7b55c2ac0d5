"""The exact remainder of floats.

TT-NN's kernel rounds `floor(a / b) * b`. So it is inexact from a quotient of 8 on, can be a whole
divisor off near a multiple of it, and is arbitrary from a quotient of 2^24 on.
"""

import math

from ttweave.canonical_ir import Value, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BF16, F32, I32
from ttweave.device_ir import ops as ttnn
from ttweave.lowering.legalize.casts import shifted_right
from ttweave.lowering.legalize.floats import in_float32
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import is_power_of_two

RULES = Rules()

_FRACTION_BITS = 23
_LEADING_ONE = 1 << _FRACTION_BITS
_SQUARINGS = 4  # a difference of exponents has twice as many bits


@RULES.on(ops.REMAINDER)
def remainder(node: Value) -> Value | None:
    """It has the dividend's sign. The kernel serves a divisor of 1, 2, 4 and so on."""
    if node.dtype is not F32:
        return in_float32(node) if node.dtype is BF16 else None
    a, b = node.operands
    size, divisor = tt.abs(a), tt.abs(b)
    number = splat(divisor) or 0
    simple = is_power_of_two(number) and 1 <= number <= _LEADING_ONE
    rest = ttnn.MODULO(size, divisor) if simple else _by_mantissas(size, divisor)
    rest = tt.where(size < divisor, size, rest)
    defined = tt.isfinite(a) & (divisor >= float(F32.finfo.tiny))
    return tt.where(defined, tt.where(a < 0, -rest, rest), math.nan)


def _by_mantissas(a: Value, b: Value) -> Value:
    """For 0 < b <= a. With whole mantissas, n * 2^i mod m * 2^j = (n * 2^(i - j) mod m) * 2^j."""
    (n, i), (m, j) = _decomposed(a), _decomposed(b)
    one, gap = tt.full_like(n, 1), i - j
    inverse = ttnn.DIVIDE(tt.full_like(b, 1), _as_float(m))

    def times(x: Value, y: Value) -> Value:
        """x * y less a multiple of m, to at most a little over m in size. The integers wrap, but
        their difference is small, and so is exact."""
        rest = x * y - ttnn.TYPECAST(_as_float(x) * _as_float(y) * inverse, dtype=I32) * m
        return rest - ttnn.TYPECAST(_as_float(rest) * inverse, dtype=I32) * m

    power = ttnn.SHIFT_LEFT(one, shifted_right(gap, _SQUARINGS))
    for _ in range(_SQUARINGS):
        power = times(power, power)
    rest = times(times(power, ttnn.SHIFT_LEFT(one, gap & (2**_SQUARINGS - 1))), n)
    rest = tt.where(rest < 0, rest + m * 2, rest)
    rest = tt.where(rest < m, rest, rest - m)
    return _as_float(rest) * (1 / _LEADING_ONE) * ttnn.BITCAST(j * _LEADING_ONE, dtype=F32)


def _decomposed(x: Value) -> tuple[Value, Value]:
    """The mantissa of a positive float32 as a whole number, and its biased exponent."""
    bits = tt.bitcast(x, I32)
    return bits & (_LEADING_ONE - 1) | _LEADING_ONE, shifted_right(bits, _FRACTION_BITS)


def _as_float(x: Value) -> Value:
    return ttnn.TYPECAST(x, dtype=F32)
