"""Casts and bitcasts. TT-NN's own neither saturate nor wrap, and it cannot turn bits into a
float32 without rounding them."""

import math

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BF16, F16, F32, F64, I32, U16, U32, DType
from ttweave.device_ir import ops as ttnn
from ttweave.errors import CompileError
from ttweave.lowering.legalize.element_types import SIGN_BIT, retyped, wrapped
from ttweave.optimize.bounds import within
from ttweave.optimize.driver import Rules

RULES = Rules()

_EXPONENT, _MANTISSA = 0x7F800000, 0x007FFFFF


def _raw(x: Value, dtype: DType) -> Value:
    return ttnn.TYPECAST(x, dtype=dtype)


def shifted_right(x: Value, amount: int) -> Value:
    return ttnn.SHIFT_RIGHT(x, tt.full(x.graph, (1,) * x.rank, amount, I32))


@RULES.on(ops.TYPECAST)
def typecast(node: Value) -> Value | None:
    (x,), dtype = node.operands, node.dtype
    if x.op is ops.TYPECAST and x.dtype is F64 and F32.holds(x.operands[0].dtype):
        return tt.cast(x.operands[0], dtype)
    if F64 in (x.dtype, dtype):
        return None
    if x.dtype.is_bool or x.dtype is dtype:
        return retyped(x, dtype)
    if dtype.is_bool:
        return tt.not_equal(x, 0)
    if dtype.is_float:
        return _to_float(x, dtype)
    if x.dtype.is_float:
        return _to_integer(retyped(x, F32), dtype)
    fits = within(x, dtype.lowest, dtype.highest)
    return retyped(x, dtype) if fits else wrapped(retyped(x, I32), dtype)


def _to_float(x: Value, dtype: DType) -> Value:
    if x.dtype.is_float:
        wide = retyped(x, F32)
    elif x.dtype is U32:  # each half converts exactly, so the sum rounds once
        bits = retyped(x, I32)
        wide = _raw(shifted_right(bits, 16), F32) * 65536 + _raw(bits & 0xFFFF, F32)
    elif dtype is BF16:
        return _raw(retyped(x, I32), BF16)
    else:
        wide = _raw(retyped(x, I32), F32)
    if dtype is BF16:
        return _raw(wide, BF16)
    return retyped(wide if dtype is F32 or F16.holds(x.dtype) else _rounded_to_half(wide), dtype)


def _rounded_to_half(x: Value) -> Value:
    """Adding a number 2^13 times as large pushes the surplus bits out; the scaling overflows
    just where float16 does."""
    exponent = tt.clamp(tt.bitcast(x, I32) & _EXPONENT, (127 - 14) << 23, (127 + 16) << 23)
    large = ttnn.BITCAST(exponent, dtype=F32) * (1.5 * 2**13)
    return ((x + large) - large) * 2.0**112 * 2.0**-112


def _to_integer(x: Value, dtype: DType) -> Value:
    """The kernel truncates, and gives the lowest int32 for whatever is out of range. Where that
    matters to a 64-bit integer, `overflow` has made the run fail."""
    if dtype.bits == 64:
        return retyped(_raw(x, I32), dtype)
    signed = tt.where(x < 2.0**31, x, x - 2.0**32) if dtype is U32 else x
    top = -1 if dtype is U32 else dtype.highest
    bottom = tt.where(tt.isnan(x), tt.full_like(x, 0, I32), dtype.lowest) if dtype.lowest else 0
    inside = tt.where(x > dtype.lowest, _raw(signed, I32), bottom)
    return retyped(tt.where(x >= dtype.highest + 1, top, inside), dtype)


@RULES.on(ops.BITCAST)
def bitcast(node: Value) -> Value | None:
    (x,), dtype = node.operands, node.dtype
    if dtype.bits == 64:
        raise CompileError("the device has no 64-bit types whose bits could be read")
    if x.dtype is F32:
        bits = ttnn.BITCAST(x, dtype=I32)
    elif x.dtype is BF16:
        bits = retyped(ttnn.BITCAST(x, dtype=U16), I32)
    else:
        bits = _half_bits(retyped(x, F32)) if x.dtype is F16 else retyped(x, I32)
    if dtype.is_integer:
        return wrapped(bits, dtype)
    if dtype is BF16:
        return _raw(ttnn.BITCAST(bits * 65536, dtype=F32), BF16)
    return from_bits(bits) if dtype is F32 else retyped(_half_from_bits(bits), F16)


def from_bits(bits: Value) -> Value:
    """The float32 with these bits. Only sign and exponent survive the kernel, so the mantissa is
    multiplied in. A denormal becomes zero, as it does in all of the device's arithmetic."""
    scale = ttnn.BITCAST(bits & (SIGN_BIT | _EXPONENT), dtype=F32)
    value = scale * (_raw(bits & _MANTISSA, F32) * 2.0**-23 + 1)
    value = tt.where(tt.equal(bits, SIGN_BIT), -0.0, value)
    return tt.where(bits & I32.highest > _EXPONENT, math.nan, value)


def _half_bits(x: Value) -> Value:
    bits, size = tt.bitcast(x, I32), tt.abs(_rounded_to_half(x))
    normal = tt.minimum(shifted_right(tt.bitcast(size, I32), 13) - (112 << 10), 0x7C00)
    magnitude = tt.where(size < 2.0**-14, _raw(size * 2.0**24, I32), normal)
    return tt.where(tt.isnan(x), 0x7E00, magnitude) | (shifted_right(bits, 16) & 0x8000)


def _half_from_bits(bits: Value) -> Value:
    magnitude = bits & 0x7FFF
    rebiased = magnitude * 2**13 + tt.where(
        magnitude >= 0x7C00, tt.full_like(bits, 224 << 23), 112 << 23
    )
    size = tt.where(magnitude < 0x400, _raw(magnitude, F32) * 2.0**-24, from_bits(rebiased))
    return tt.where(tt.equal(bits & 0x8000, 0), size, -size)
