"""Exact int32 division, shifts and powers, which TT-NN lacks or sends through floats."""

from ttweave.canonical_ir import Value, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.graph import elementwise
from ttweave.canonical_ir.types import F32, I32
from ttweave.device_ir import ops as ttnn
from ttweave.lowering.legalize.casts import shifted_right
from ttweave.optimize.bounds import within
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import alone

RULES = Rules()


def _truncated_remainder(a: Value, b: Value) -> Value:
    """For a non-zero `b`. The kernel's result has the divisor's sign."""
    rest = ttnn.MODULO(a, tt.where(tt.equal(b, -1), 1, b))
    if within(a, 0, I32.highest) and within(b, 0, I32.highest):
        return rest
    return tt.where(tt.not_equal(rest, 0) & ((a ^ b) < 0), rest - b, rest)


@RULES.on(ops.DIV, ops.REMAINDER)
def division(node: Value) -> Value | None:
    """Without its remainder the division is exact, so a float estimate and one correction do."""
    if node.dtype is not I32:
        return None
    a, b = node.operands
    by_zero = tt.equal(b, 0)
    b = tt.where(by_zero, 1, b)
    rest = _truncated_remainder(a, b)
    if node.op is ops.REMAINDER:
        return tt.where(by_zero, a, rest)

    def ratio(dividend: Value) -> Value:
        return ttnn.DIVIDE(tt.cast(dividend, F32), tt.cast(b, F32))

    whole = a - rest
    estimate = ttnn.TYPECAST(ratio(whole) * (1 - 2**-20), dtype=I32)
    correction = ttnn.TYPECAST(tt.floor(ratio(whole - estimate * b) + 0.5), dtype=I32)
    return tt.where(by_zero, -1, estimate + correction)


@RULES.on(ops.SHIFT_LEFT, ops.SHIFT_RIGHT, ops.SHIFT_RIGHT_SIGNED)
def shift(node: Value) -> Value | None:
    """The kernels are logical, and take amounts from 0 to 31."""
    x, amount = node.operands
    if node.op is ops.SHIFT_RIGHT_SIGNED:
        signs = 0 - shifted_right(x, 31)
        return ops.SHIFT_RIGHT(x ^ signs, amount) ^ signs
    kernel = ttnn.SHIFT_LEFT if node.op is ops.SHIFT_LEFT else ttnn.SHIFT_RIGHT
    if within(amount, 0, 31):
        return kernel(x, amount)
    return tt.where(tt.equal(amount & -32, 0), kernel(x, amount & 31), 0)


@RULES.on(ops.POW)
def power(node: Value) -> Value | None:
    """A negative power is 0, unless the base is 1 or -1."""
    if node.dtype is not I32:
        return None
    base, exponent = node.operands
    vanishes = (exponent < 0) & tt.not_equal(tt.abs(base), 1)
    return tt.where(vanishes, 0, power_by_squaring(base, exponent, 31))


def power_by_squaring(base: Value, exponent: Value, bits: int) -> Value:
    """Of any base, to the power of the int32 exponent's low `bits`."""
    square, result = base, tt.full_like(base, 1)
    for bit in range(bits):
        result = result * tt.where(tt.equal(exponent & 2**bit, 0), 1, square)
        square = square * square
    return result


@RULES.on(ops.SIGN)
def sign(node: Value) -> Value | None:
    return tt.clamp(node.operands[0], -1, 1) if node.dtype is I32 else None


@RULES.on(ops.MINIMUM)
def clamp(node: Value) -> Value | None:
    """Clamping is one kernel. Wrapping a negative index and then clamping it, as JAX does, is
    two: clamp to [-n, n), then take it modulo n."""
    floored, high = node.operands[0], splat(node.operands[1])
    if node.dtype is not I32 or high is None or floored.op is not ops.MAXIMUM or not alone(floored):
        return None
    x, low = floored.operands[0], splat(floored.operands[1])
    if low is None or low > high:
        return None
    index = x.operands[2] if x.op is ops.WHERE and low == 0 and high < 2**30 else None
    if index and x.operands[:2] == [index < 0, index + (high + 1)]:
        return elementwise(ttnn.MODULO.kernel, ttnn.CLAMP(index, min=-high - 1, max=high), high + 1)
    return ttnn.CLAMP(x, min=low, max=high)
