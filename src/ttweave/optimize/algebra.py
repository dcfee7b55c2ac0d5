"""Identities of elementwise ops. They are exact, but for the rules that declare otherwise."""

import math
from collections.abc import Callable

from ttweave.canonical_ir import Value, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.types import DType
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import (
    ELEMENTWISE,
    alone,
    is_power_of_two,
    narrowed,
    rebuilt,
)

IDENTITIES = Rules()
"""Rules that only ever remove work, and so are also safe while lowering."""
RULES = Rules()


@IDENTITIES.on(*ELEMENTWISE)
def broadcast_last(node: Value) -> Value | None:
    """f(broadcast(a), b) = broadcast(f(a, b))"""
    for operand in node.operands:
        if operand.op is ops.BROADCAST:
            return tt.broadcast_to(rebuilt(node, *map(tt.unbroadcast, node.operands)), node.shape)
    return None


@IDENTITIES.on(*[op for op in ELEMENTWISE if op.commutative])
def lighter_operand_right(node: Value) -> Value | None:
    """A constant goes right of a weight, a weight right of an activation, small right of large."""
    a, b = node.operands
    left = (not a.static, a.op is not ops.CONSTANT, a.type.size)
    right = (not b.static, b.op is not ops.CONSTANT, b.type.size)
    return node.op(b, a) if left < right else None


_NEUTRAL: dict[Op, Callable[[DType], float]] = {
    **dict.fromkeys([ops.ADD, ops.SUBTRACT, ops.BITWISE_OR, ops.BITWISE_XOR], lambda _: 0),
    **dict.fromkeys([ops.SHIFT_LEFT, ops.SHIFT_RIGHT, ops.SHIFT_RIGHT_SIGNED], lambda _: 0),
    **dict.fromkeys([ops.LOGICAL_OR, ops.LOGICAL_XOR], lambda _: False),
    **dict.fromkeys([ops.MULTIPLY, ops.DIV, ops.POW, ops.LOGICAL_AND], lambda _: 1),
    ops.BITWISE_AND: lambda dtype: dtype.highest if dtype.is_unsigned else -1,
    ops.MAXIMUM: lambda dtype: dtype.lowest,
    ops.MINIMUM: lambda dtype: dtype.highest,
}
_ABSORBING = {ops.LOGICAL_AND: False, ops.LOGICAL_OR: True, ops.BITWISE_AND: 0, ops.MULTIPLY: 0}


def _adds_positive_zero(node: Value) -> bool:
    """Such a sum turns -0.0 into 0.0."""
    number = splat(node.operands[1])
    if node.op not in (ops.ADD, ops.SUBTRACT) or not node.dtype.is_float or number != 0:
        return False
    return math.copysign(1, number) == (1 if node.op is ops.ADD else -1)


@RULES.on(ops.ADD, ops.SUBTRACT, rounds=True)
def sum_with_zero(node: Value) -> Value | None:
    """x + 0.0 = x; 0 - x = -x"""
    a, b = node.operands
    if _adds_positive_zero(node):
        return tt.broadcast_to(a, node.shape)
    return tt.broadcast_to(-b, node.shape) if node.op is ops.SUBTRACT and splat(a) == 0 else None


@IDENTITIES.on(*_NEUTRAL)
def neutral_operand(node: Value) -> Value | None:
    """x + 0 = x and the like; x * 0 = 0 and the like, except for floats."""
    x, other = node.operands
    if (number := splat(other)) is None:
        return None
    if number == _NEUTRAL[node.op](node.dtype) and not _adds_positive_zero(node):
        return tt.broadcast_to(x, node.shape)
    absorbs = not node.dtype.is_float and _ABSORBING.get(node.op) == number
    return tt.broadcast_to(other, node.shape) if absorbs else None


@IDENTITIES.on(ops.WHERE)
def decided_choice(node: Value) -> Value | None:
    """where(true, a, b) = a; where(c, a, a) = a; where(not c, a, b) = where(c, b, a)"""
    condition, a, b = node.operands
    if (decided := True if a is b else splat(condition)) is not None:
        return tt.broadcast_to(a if decided else b, node.shape)
    return tt.where(condition.operands[0], b, a) if condition.op is ops.LOGICAL_NOT else None


@RULES.on(ops.WHERE)
def kept_elements_first(node: Value) -> Value | None:
    """where(mask, c, x) = where(not mask, x, c), if the mask is a constant"""
    mask, fill, x = node.operands
    if mask.op is not ops.CONSTANT or splat(fill) is None or splat(x) is not None:
        return None
    kept = ~mask
    return tt.where(kept, x, fill) if kept.op is ops.CONSTANT else None


@RULES.on(ops.NE)
def unequal_flags(node: Value) -> Value | None:
    """(a != b) = a xor b"""
    a, b = node.operands
    return a ^ b if a.dtype.is_bool else None


@IDENTITIES.on(ops.NEG, ops.LOGICAL_NOT, ops.BITWISE_NOT)
def involution(node: Value) -> Value | None:
    """-(-x) = x; not (a == b) = (a != b); not (a xor b) = (a == b)"""
    (inner,) = node.operands
    if inner.op is ops.LOGICAL_XOR and alone(inner):
        return ops.EQ(*inner.operands)
    if inner.op in (ops.EQ, ops.NE) and alone(inner):
        return (ops.NE if inner.op is ops.EQ else ops.EQ)(*inner.operands)
    return inner.operands[0] if inner.op is node.op else None


@RULES.on(ops.SUBTRACT)
def subtraction_as_addition(node: Value) -> Value | None:
    """x - w = x + (-w) where w is known at load"""
    a, b = node.operands
    return a + -b if b.op is ops.CONSTANT or (b.static and not a.static) else None


@RULES.on(ops.DIV)
def division_as_product(node: Value) -> Value | None:
    """x / 2^n = x * 2^-n; 1 / x = reciprocal(x)"""
    a, b = node.operands
    if not node.dtype.is_float:
        return None
    if (number := splat(b)) and is_power_of_two(number) and 2**-14 <= abs(number) <= 2**14:
        return a * float(1 / number)
    return tt.reciprocal(b) if splat(a) == 1 else None


@RULES.on(ops.DIV, rounds=True)
def division_by_root(node: Value) -> Value | None:
    """x / sqrt(y) = x * rsqrt(y)"""
    a, b = node.operands
    return a * tt.rsqrt(b.operands[0]) if b.op is ops.SQRT and alone(b) else None


@RULES.on(ops.RECIPROCAL, rounds=True)
def reciprocal_root(node: Value) -> Value | None:
    """1 / sqrt(x) = rsqrt(x)"""
    (x,) = node.operands
    return tt.rsqrt(x.operands[0]) if x.op is ops.SQRT else None


@RULES.on(ops.MULTIPLY)
def negation(node: Value) -> Value | None:
    """x * -1 = -x"""
    return -node.operands[0] if splat(node.operands[1]) == -1 else None


@RULES.on(ops.MULTIPLY, rescales=True)
def scales_combine(node: Value) -> Value | None:
    """(x * a) * b = x * (a * b), where a or b is a power of two"""
    inner, outer = node.operands[0], splat(node.operands[1])
    if outer and node.dtype.is_float and inner.op is ops.MULTIPLY and alone(inner):
        first = splat(inner.operands[1])
        exact = first and (is_power_of_two(first) or is_power_of_two(outer))
        if exact and 2**-14 <= abs(first * outer) <= 2**14:
            return inner.operands[0] * float(first * outer)
    return None


_POWERS: dict[float, Callable[[Value], Value]] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: tt.sqrt,
    -0.5: tt.rsqrt,
    -1: tt.reciprocal,
}


@IDENTITIES.on(ops.POW)
def small_power(node: Value) -> Value | None:
    """x ^ 2 = x * x and the like. The frameworks compute these powers in the same way."""
    x, exponent = node.operands[0], splat(node.operands[1])
    return _POWERS[exponent](x) if node.dtype.is_float and exponent in _POWERS else None


@RULES.on(ops.MULTIPLY, ops.DIV, rescales=True)
def mean_of_sum(node: Value) -> Value | None:
    """sum(x) / n = mean(x), where n counts the elements"""
    if not node.dtype.is_float or splat(node.operands[1]) is None:
        return None
    total = node.operands[0]
    total = total.operands[0] if total.op is ops.RESHAPE else total
    if total.op is not ops.SUM or not alone(total) or total.size != node.size:
        return None
    (x,) = total.operands
    count = x.size // total.size
    exact = node.operands[1] is tt.full_like(
        node.operands[1], count if node.op is ops.DIV else 1 / count
    )
    return tt.reshape(tt.mean(x, total.attrs["dim_arg"], keep=True), node.shape) if exact else None


@RULES.on(ops.MAXIMUM, ops.MINIMUM)
def rectifier(node: Value) -> Value | None:
    """max(x, 0) = relu(x); min(relu(x), 6) = relu6(x)"""
    x, bound = node.operands[0], splat(node.operands[1])
    if not node.dtype.is_float:
        return None
    if node.op is ops.MINIMUM:
        return tt.relu6(x.operands[0]) if bound == 6 and x.op is ops.RELU and alone(x) else None
    if bound == 0 and x.op is ops.MINIMUM and splat(x.operands[1]) == 6 and alone(x):
        return tt.relu6(x.operands[0])
    return tt.relu(x) if bound == 0 else None


@RULES.on(ops.RELU)
def integer_rectifier(node: Value) -> Value | None:
    """relu(n) = max(n, 0), which is half of a clamp"""
    return None if node.dtype.is_float else tt.maximum(node.operands[0], 0)


@RULES.on(ops.TYPECAST)
def cast_of_cast(node: Value) -> Value | None:
    """A cast that loses nothing is skipped by the next one."""
    (middle,) = node.operands
    if middle.op is not ops.TYPECAST:
        return None
    (x,) = middle.operands
    # From a float, a cast to integers saturates; from an integer, it wraps.
    alike = (
        node.dtype.is_float
        or middle.dtype.is_float == x.dtype.is_float
        or node.dtype.holds(x.dtype)
    )
    return tt.cast(x, node.dtype) if middle.dtype.holds(x.dtype) and alike else None


@RULES.on(ops.BITCAST)
def bitcast_of_bitcast(node: Value) -> Value | None:
    (middle,) = node.operands
    return tt.bitcast(middle.operands[0], node.dtype) if middle.op is ops.BITCAST else None


@IDENTITIES.on(ops.EQ, ops.NE, ops.LT, ops.LE)
def comparison_before_widening(node: Value) -> Value | None:
    """Booleans and float64 compare as they did before they were widened; (b != 0) = b"""
    a, b = node.operands
    if a.dtype.is_bool and node.op in (ops.EQ, ops.NE) and (flag := splat(b)) is not None:
        return tt.broadcast_to(a if flag == (node.op is ops.EQ) else ~a, node.shape)
    for cast in (a, b):
        source = cast.operands[0].dtype if cast.op is ops.TYPECAST else None
        if source and (source.is_bool or (cast.dtype.is_float and cast.dtype.bits == 64)):
            left, right = narrowed(a, source), narrowed(b, source)
            return node.op(left, right) if left and right else None
    return None


_ROUND_ONCE = [op for op in ELEMENTWISE if op not in (ops.TYPECAST, ops.BITCAST, ops.WHERE)]
_ROUND_ONCE += [ops.SUM, ops.MEAN, ops.MAX, ops.MIN, ops.MATMUL, ops.LINEAR, ops.CONV2D]
_ROUND_ONCE += [ops.SOFTMAX, ops.LAYER_NORM, ops.RMS_NORM, ops.ATTENTION]


@RULES.on(ops.TYPECAST)
def op_between_casts(node: Value) -> Value | None:
    """narrow(f(widen(x))) = f(x): one op on half floats already computes wide and rounds once."""
    (wide,) = node.operands
    if not (node.dtype.is_float and wide.dtype.is_float and alone(wide) and wide.op in _ROUND_ONCE):
        return None
    operands = [narrowed(operand, node.dtype) for operand in wide.operands]
    fitting = [operand for operand in operands if operand]
    narrower = node.dtype.bits < wide.dtype.bits
    return rebuilt(wide, *fitting) if narrower and len(fitting) == len(operands) else None
