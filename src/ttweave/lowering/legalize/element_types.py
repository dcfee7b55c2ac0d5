"""Reduces arithmetic on every element type to arithmetic on int32, float32 and bfloat16."""

import numpy as np

from ttweave.canonical_ir import Value, known, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import OPS, Op
from ttweave.canonical_ir.types import BF16, BOOL, F16, F32, F64, I32, U32, U64, DType
from ttweave.device_ir import ops as ttnn
from ttweave.errors import CompileError
from ttweave.optimize.bounds import unwrapped_bounds
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import rebuilt

RULES = Rules()

SIGN_BIT = -(2**31)
_CANONICAL = [op for name, op in OPS.items() if "." not in name and op.pure]
_COMPUTING = [op for op in _CANONICAL if not op.moves and op is not ops.TYPECAST]
_COMPARISONS = (ops.EQ, ops.NE, ops.LT, ops.LE)
_ORDERED: tuple[Op, ...] = (ops.LT, ops.LE, ops.MAXIMUM, ops.MINIMUM, ops.MAX, ops.MIN)
_ORDERED += (ops.CUMMAX, ops.CUMMIN, ops.SEARCHSORTED)
GROWING = (
    ops.ADD,
    ops.SUBTRACT,
    ops.MULTIPLY,
    ops.POW,
    ops.NEG,
    ops.ABS,
    ops.SUM,
    ops.PROD,
    ops.CUMSUM,
    ops.CUMPROD,
    ops.MATMUL,
    ops.LINEAR,
    ops.SCATTER,
    ops.SHIFT_LEFT,
)
_WRAPPING = (*GROWING, ops.DIV, ops.BITWISE_NOT, ops.SHIFT_RIGHT, ops.SHIFT_RIGHT_SIGNED)


def retyped(x: Value, dtype: DType) -> Value:
    """The same stored value under another type, at no cost."""
    return x if x.dtype is dtype else ttnn.RETYPE(x, dtype=dtype)


def wrapped(x: Value, dtype: DType) -> Value:
    """An int32's low bits, as `dtype`."""
    if dtype.bits < 32:
        x = ((x - dtype.lowest) & (2**dtype.bits - 1)) + dtype.lowest
    return retyped(x, dtype)


def refuse_wide_constant(value: Value) -> None:
    source = tt.unbroadcast(value)
    if source.op is ops.CONSTANT and source.dtype.is_integer and source.dtype.bits == 64:
        array = source.attrs["value"].array
        for extreme in (int(array.min()), int(array.max())) if array.size else ():
            if not I32.lowest <= extreme <= I32.highest:
                raise CompileError(
                    f"the constant {extreme} does not fit the 32 bits in which the device holds "
                    "64-bit integers; use a smaller value"
                )


@RULES.on(*_CANONICAL, ttnn.RANK)
def wide_work_on_constants(node: Value) -> Value | None:
    """Work in 64 bits that needs no input is done here, in full, whatever its size."""
    if not node.static or node.op in (ops.BROADCAST, ops.RESULT):
        return None
    wide = any(value.dtype.bits == 64 for value in (node, *node.operands))
    return node.graph.constant(array) if wide and (array := known(node)) is not None else None


@RULES.on(ops.MAXIMUM, ops.MINIMUM, *_COMPARISONS)
def bound_beyond_int32(node: Value) -> Value | None:
    """A bound that no int32 reaches clamps nothing, and compares alike with all of them."""
    for position, bound in enumerate(node.operands):
        if bound.op is not ops.CONSTANT or not bound.dtype.is_integer or bound.dtype.bits < 64:
            continue
        array, other = bound.attrs["value"].array, node.operands[1 - position]
        high, low = array > I32.highest, array < I32.lowest
        if node.op in _COMPARISONS and (high | low).all():
            pair = (bound, tt.full_like(other, 0))
            return node.op(*(pair[::-1] if position else pair))
        if node.op is ops.MINIMUM and high.any():
            return tt.minimum(other, node.graph.constant(np.minimum(array, I32.highest)))
        if node.op is ops.MAXIMUM and low.any():
            return tt.maximum(other, node.graph.constant(np.maximum(array, I32.lowest)))
    return None


@RULES.on(*_COMPUTING)
def in_device_type(node: Value) -> Value | None:
    """Computes on the stored values, and brings the result back into its type's range."""
    dtype = node.operands[0].dtype
    if dtype in (F32, BF16, I32, BOOL, F64):
        return None
    held = F32 if dtype is F16 else I32
    for operand in node.operands:
        refuse_wide_constant(operand)
    operands = [retyped(o, held) if o.dtype is dtype else o for o in node.operands]
    if dtype.is_float:
        result = rebuilt(node, *operands)
        return retyped(result, dtype) if node.dtype is dtype else result
    if dtype is U64 and node.op in (ops.BITWISE_NOT, ops.SHIFT_RIGHT_SIGNED):
        raise CompileError("this sets the upper half of a 64-bit integer, which the device lacks")
    if node.op is ops.SCATTER and node.attrs["scatter_reduce_type"] not in ("sum", "prod"):
        return None
    result = _integer_op(node, dtype, operands)
    if node.dtype is not dtype:
        return result
    exact = unwrapped_bounds(node)
    fits = exact and dtype.lowest <= exact[0] and exact[1] <= dtype.highest
    if node.op not in _WRAPPING or fits:
        return retyped(result, dtype)
    return wrapped(result, dtype)


def _integer_op(node: Value, dtype: DType, operands: list[Value]) -> Value:
    op, x = node.op, operands[0]
    if dtype.is_unsigned and op in (ops.ABS, ops.RELU, ops.SIGN):
        return retyped(tt.not_equal(x, 0), I32) if op is ops.SIGN else x
    if dtype is U32 and op in _ORDERED:
        result = rebuilt(node, *(operand ^ SIGN_BIT for operand in operands))
        return result ^ SIGN_BIT if node.dtype is dtype else result
    if dtype is U32 and op in (ops.DIV, ops.REMAINDER):
        quotient = _unsigned_quotient(*operands)
        return quotient if op is ops.DIV else x - quotient * operands[1]
    if dtype is U32 and op is ops.POW:  # only the low 31 bits of an exponent can still matter
        large = operands[1] < 0
        return tt.power(x, tt.where(large, operands[1] & I32.highest | 2**30, operands[1]))
    if op is ops.SHIFT_RIGHT and dtype.bits < 32:
        x = x & (2**dtype.bits - 1)
    elif op is ops.SHIFT_RIGHT_SIGNED and dtype.bits < 32 and dtype.is_unsigned:
        x = (x ^ 2 ** (dtype.bits - 1)) - 2 ** (dtype.bits - 1)
    return rebuilt(node, x, *operands[1:])


def _unsigned_quotient(a: Value, b: Value) -> Value:
    """Halving `a` makes it a signed division that is short by at most one."""
    estimate = tt.where(b < 0, 0, (ops.SHIFT_RIGHT(a, tt.full_like(a, 1)) / b) * 2)
    short = (a - estimate * b) ^ SIGN_BIT >= b ^ SIGN_BIT
    return tt.where(tt.equal(b, 0), -1, estimate + retyped(short, I32))
