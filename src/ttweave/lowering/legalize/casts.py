"""Reduces casts and bitcasts to those between float32, int32 and booleans, and to rounding."""

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BF16, F16, F32, F64, I32, U32, DType
from ttweave.device_ir import ops as ttnn
from ttweave.errors import CompileError
from ttweave.lowering.legalize.element_types import retyped, wrapped
from ttweave.optimize.bounds import within
from ttweave.optimize.driver import Rules

RULES = Rules()


def _shifted_right(x: Value, amount: int) -> Value:
    return ops.SHIFT_RIGHT(x, tt.full(x.graph, (1,) * x.rank, amount, I32))


@RULES.on(ops.TYPECAST)
def typecast(node: Value) -> Value | None:
    (x,), dtype = node.operands, node.dtype
    if x.op is ops.TYPECAST and x.dtype is F64 and F32.holds(x.operands[0].dtype):
        return tt.cast(x.operands[0], dtype)
    if F64 in (x.dtype, dtype):
        return None
    if x.dtype is dtype or (x.dtype.is_bool and dtype.is_integer):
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
        wide = tt.cast(_shifted_right(bits, 16), F32) * 65536 + tt.cast(bits & 0xFFFF, F32)
    else:
        wide = retyped(x, I32)
    if dtype is BF16:
        return ops.TYPECAST(wide, dtype=BF16)
    wide = tt.cast(wide, F32)
    return retyped(
        wide if dtype.holds(x.dtype) or dtype is F32 else ttnn.ROUND(wide, to=F16), dtype
    )


def _to_integer(x: Value, dtype: DType) -> Value:
    """Where saturating at 32 bits matters to a 64-bit integer, `overflow` has made the run fail."""
    if dtype is U32:
        upper = tt.where(x < 2.0**32, tt.cast(x - 2.0**32, I32), -1)
        return retyped(tt.where(x >= 2.0**31, upper, tt.relu(tt.cast(x, I32))), dtype)
    whole = tt.cast(x, I32)
    return retyped(
        tt.clamp(whole, dtype.lowest, dtype.highest) if dtype.bits < 32 else whole, dtype
    )


@RULES.on(ops.BITCAST)
def bitcast(node: Value) -> Value | None:
    (x,), dtype = node.operands, node.dtype
    if dtype.bits == 64:
        raise CompileError("the device has no 64-bit types whose bits could be read")
    if {x.dtype, dtype} == {F32, I32}:
        return None
    if x.dtype is F16:
        bits = _half_bits(retyped(x, F32))
    elif x.dtype.is_float:
        bits = _shifted_right(tt.bitcast(retyped(x, F32), I32), 32 - dtype.bits)
    else:
        bits = retyped(x, I32)
    if dtype.is_integer:
        return wrapped(bits, dtype)
    if dtype is F16:
        return retyped(_half_from_bits(bits), F16)
    return retyped(tt.bitcast(bits << (32 - dtype.bits), F32), dtype)


def _half_bits(x: Value) -> Value:
    bits, size = tt.bitcast(x, I32), tt.abs(ttnn.ROUND(x, to=F16))
    normal = tt.minimum(_shifted_right(tt.bitcast(size, I32), 13) - (112 << 10), 0x7C00)
    magnitude = tt.where(size < 2.0**-14, tt.cast(size * 2.0**24, I32), normal)
    return tt.where(tt.isnan(x), 0x7E00, magnitude) | (_shifted_right(bits, 16) & 0x8000)


def _half_from_bits(bits: Value) -> Value:
    magnitude = bits & 0x7FFF
    bias = tt.where(magnitude >= 0x7C00, tt.full_like(bits, 224 << 23), 112 << 23)
    normal = tt.bitcast((magnitude << 13) + bias, F32)
    size = tt.where(magnitude < 0x400, tt.cast(magnitude, F32) * 2.0**-24, normal)
    return tt.where(tt.equal(bits & 0x8000, 0), size, -size)
