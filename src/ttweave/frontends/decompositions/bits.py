"""Functions of a number's bit pattern."""

import math

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import DType, integer_type


def _unsigned(x: Value) -> Value:
    return tt.bitcast(x, integer_type(x.dtype.bits, unsigned=True))


def population_count(x: Value) -> Value:
    bits, width = _unsigned(x), 1
    while width < x.dtype.bits:
        low_halves = (2**x.dtype.bits - 1) // (2**width + 1)
        bits = (bits & low_halves) + ((bits >> width) & low_halves)
        width *= 2
    return tt.cast(bits, x.dtype)


def leading_zeros(x: Value) -> Value:
    bits = _unsigned(x)
    for step in range(x.dtype.bits.bit_length() - 1):
        bits |= bits >> 2**step
    return tt.cast(population_count(~bits), x.dtype)


def total_order(x: Value) -> Value:
    """Integers in IEEE 754's total order: -NaN, -inf, ..., -0, 0, ..., inf, NaN."""
    bits = tt.bitcast(x, integer_type(x.dtype.bits))
    return tt.where(bits < 0, bits ^ bits.dtype.highest, bits)


def reduce_precision(x: Value, exponent_bits: int, mantissa_bits: int) -> Value:
    """Rounds to a smaller float format, ties to even. What it holds only as denormals is 0."""
    source, rounded = x.dtype.finfo, x
    if (dropped := source.nmant - mantissa_bits) > 0:
        bits = tt.bitcast(x, integer_type(x.dtype.bits))
        bits = (bits + ((bits >> dropped) & 1) + (2 ** (dropped - 1) - 1)) & -(2**dropped)
        rounded = tt.bitcast(bits, x.dtype)
    if exponent_bits < source.nexp:
        bias, size = 2 ** (exponent_bits - 1) - 1, tt.abs(rounded)
        rounded = tt.where(size < 2.0 ** (1 - bias), x * 0, rounded)
        rounded = tt.where(size >= 2.0 ** (bias + 1), x * math.inf, rounded)
    return tt.where(tt.isnan(x), x, rounded)


def bitcast(x: Value, dtype: DType) -> Value:
    """Between any widths. Narrowing adds a last axis, low bits first; widening takes it away."""
    if x.dtype.bits == dtype.bits:
        return tt.bitcast(x, dtype)
    narrow, wide = sorted([x.dtype.bits, dtype.bits])
    word = integer_type(wide, unsigned=True)
    shifts = x.graph.constant(range(0, wide, narrow), word)
    if narrow == dtype.bits:
        pieces = tt.unsqueeze(_unsigned(x), -1) >> shifts
        return tt.bitcast(tt.cast(pieces, integer_type(narrow, unsigned=True)), dtype)
    return tt.bitcast(tt.sum(tt.cast(_unsigned(x), word) << shifts, -1), dtype)
