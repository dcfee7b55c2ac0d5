"""Float kernels that lose a NaN, mishandle an infinity or are too coarse for float32.

bfloat16 gets no such care where a NaN is all that is at stake: the chip turns a bfloat16 NaN into
an infinity whenever it passes through a compute core.
"""

import math

from ttweave.canonical_ir import Value, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.ops.error_function import tail_polynomial
from ttweave.canonical_ir.types import BF16, F32, I32
from ttweave.device_ir import ops as ttnn
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import rebuilt

RULES = Rules()

_HUGE = 2.0**100
"""The kernels refine a reciprocal by a far smaller term, which above this can be denormal."""
_SHRINKING = 2.0**-28


def in_float32(node: Value) -> Value:
    return tt.cast(rebuilt(node, *map(tt.widened, node.operands)), node.dtype)


@RULES.on(*ttnn.LOSING_NAN)
def keep_nan(node: Value) -> Value | None:
    (x,), kernel = node.operands, ttnn.LOSING_NAN[node.op]
    if x.dtype is not F32:
        return kernel(x)
    if node.op is ops.RECIPROCAL and not _is_never_huge(x):
        scale = _shrinking_scale(tt.abs(x))
        return tt.where(tt.isnan(x), x, kernel(x * scale) * scale)
    return tt.where(tt.isnan(x), x, kernel(x))


@RULES.on(ops.MAXIMUM, ops.MINIMUM)
def extremum(node: Value) -> Value | None:
    """The kernels order NaN by its sign bit."""
    if node.dtype is not F32:
        return None
    a, b = node.operands
    wins = a < b if node.op is ops.MAXIMUM else b < a
    return tt.where(wins | tt.isnan(b), b, a)


@RULES.on(ops.RELU6)
def relu6(node: Value) -> Value | None:
    return tt.minimum(tt.relu(node.operands[0]), 6) if node.dtype is F32 else None


@RULES.on(ops.SIGN)
def sign(node: Value) -> Value | None:
    """The kernel gives -1 for -0.0, and no NaN."""
    (x,) = node.operands
    return tt.where(x > 0, 1, tt.where(x < 0, -1, x)) if x.dtype is F32 else None


@RULES.on(ops.SQRT, ops.RSQRT)
def root_of_negative_zero(node: Value) -> Value | None:
    """The float32 kernels give NaN for -0.0, which a sum with a positive number never is."""
    (x,) = node.operands
    root = ttnn.ROOTS[node.op](x)
    if x.dtype is not F32 or (x.op is ops.ADD and (splat(x.operands[1]) or 0) > 0):
        return root
    at_zero = (
        x if node.op is ops.SQRT else tt.where(tt.signbit(x), tt.full_like(x, -math.inf), math.inf)
    )
    return tt.where(tt.equal(x, 0), at_zero, root)


@RULES.on(ops.ERFC)
def erfc(node: Value) -> Value | None:
    """The kernel is good to three digits."""
    if node.dtype is not F32:
        return None
    (x,) = node.operands
    t = ttnn.LOSING_NAN[ops.RECIPROCAL](tt.abs(x) * 0.5 + 1)
    tail = tt.exp(tt.polynomial(t, tail_polynomial().tolist()) - x * x) * t
    return tt.where(x < 0, 2 - tail, tail)


@RULES.on(ops.GELU)
def gelu_by_tanh(node: Value) -> Value | None:
    """The binary format can ask for this form only inside a matmul, which has declined it."""
    if node.attrs["approximate"] == "none":
        return None
    x = tt.widened(node.operands[0])
    slope = math.sqrt(8 / math.pi)
    gate = ttnn.LOSING_NAN[ops.SIGMOID]((x * x * (0.044715 * slope) + slope) * x)
    return tt.cast(x * gate, node.dtype)


@RULES.on(ops.POW)
def power(node: Value) -> Value | None:
    if node.dtype is BF16:
        return in_float32(node)
    return any_power(*node.operands) if node.dtype is F32 else None


def any_power(x: Value, y: Value) -> Value:
    """The kernel is right for a finite, non-zero base and a finite exponent."""
    size = tt.abs(x)
    logarithm = tt.log(size) * y
    ordinary = tt.abs(logarithm) < 80
    magnitude = tt.where(ordinary, ttnn.POWER(size, y), tt.exp(logarithm))
    one = tt.equal(y, 0) | tt.equal(x, 1) | (tt.equal(size, 1) & tt.isinf(y))
    whole = tt.equal(tt.floor(y), y)
    odd = whole & tt.not_equal(tt.floor(y * 0.5) * 2, y)
    signed = tt.where(odd & tt.signbit(x), -magnitude, magnitude)
    return tt.where(one, 1, tt.where(~whole & (x < 0) & tt.isfinite(x), math.nan, signed))


@RULES.on(ops.ATAN2)
def atan2(node: Value) -> Value | None:
    """The kernel takes the reciprocal of the larger operand."""
    if node.dtype is not F32:
        return ttnn.ATAN2(*node.operands)
    y, x = node.operands
    scale = _shrinking_scale(tt.abs(y) + tt.abs(x))
    return ttnn.ATAN2(y * scale, x * scale)


@RULES.on(ops.DIV)
def divide(node: Value) -> Value | None:
    """The kernel multiplies by the divisor's reciprocal."""
    a, b = node.operands
    if node.dtype is not F32:
        return ttnn.DIVIDE(a, b) if node.dtype is BF16 else None
    if _is_never_huge(b):
        return moderate_quotient(a, b)
    scale = _shrinking_scale(tt.abs(b))
    return moderate_quotient(a * scale, b * scale)


def _shrinking_scale(size: Value) -> Value:
    """A power of two that leaves no finite float32 of this size huge."""
    return tt.where(size > _HUGE, tt.full(size.graph, (), _SHRINKING, F32), 1)


def _is_never_huge(x: Value) -> bool:
    """Whether it is a small constant, an integer or a square root, perhaps plus an epsilon."""
    if (number := splat(x)) is not None:
        return bool(abs(number) <= _HUGE)
    if x.op is ops.ADD and abs(splat(x.operands[1]) or math.inf) <= 1:
        x = x.operands[0]
    if x.op is ops.WHERE and x.operands[0].op is ops.EQ and splat(x.operands[0].operands[1]) == 0:
        is_zero = x.operands[1] is x.operands[0].operands[0]  # as `root_of_negative_zero` has it
        x = x.operands[2] if is_zero else x
    is_integer = x.op is ttnn.TYPECAST.kernel and x.operands[0].dtype is I32
    return is_integer or x.op is ttnn.ROOTS[ops.SQRT].kernel


def moderate_quotient(a: Value, b: Value) -> Value:
    """For a divisor that is not huge. The kernel mishandles one that is zero or infinite, that is,
    twice itself."""
    if math.isfinite(splat(b) or math.inf):
        return ttnn.DIVIDE(a, b)
    extreme = a * ttnn.LOSING_NAN[ops.RECIPROCAL](b)
    return tt.where(tt.equal(b + b, b), extreme, ttnn.DIVIDE(a, b))
