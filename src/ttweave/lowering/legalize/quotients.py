"""Float division.

TT-NN's float32 quotient is off by one in the last place for about 7% of operands. That is harmless
in a float, but `floor(a / b)` or a quantisation would be a whole step off, so a quotient that an
integer or a boolean depends on is corrected.
"""

import math

from ttweave.canonical_ir import Graph, Value, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BF16, F16, F32
from ttweave.device_ir import kernels
from ttweave.lowering.legalize.element_types import retyped
from ttweave.optimize.driver import Rules, rewrite
from ttweave.optimize.matching import is_power_of_two

RULES = Rules()

_STEPS = {ops.FLOOR, ops.CEIL, ops.EQ, ops.NE, ops.LT, ops.LE}
# Past any other op, results differ in their last bits from one runtime to the next anyway.
_EXACT = {ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.DIV, ops.NEG, ops.ABS, ops.RELU, ops.TYPECAST}
_EXACT |= {ops.MAXIMUM, ops.MINIMUM, ops.MAX, ops.MIN, ops.WHERE, ops.REMAINDER, ops.RECIPROCAL}
_QUOTIENTS = (ops.DIV, ops.RECIPROCAL, ops.MEAN)


def correct_decisive(graph: Graph) -> None:
    """Corrects each quotient whose last bit can reach a step."""
    decisive: set[Value] = set()
    for node in reversed(graph.nodes()):
        op = node.op
        step = op in _STEPS or (op is ops.TYPECAST and not node.dtype.is_float)
        if step and op is ops.NE and node.operands[0] is node.operands[1]:
            continue  # a test for NaN
        if step or (node in decisive and (op in _EXACT or op.moves)):
            decisive.update(node.operands)
    if quotients := {v for v in decisive if v.op in _QUOTIENTS and v.dtype in (F32, F16)}:
        rules = Rules()
        rules.on(*_QUOTIENTS)(lambda node: _corrected(node) if node in quotients else None)
        rewrite(graph, rules)


def _corrected(node: Value) -> Value | None:
    a, b = (retyped(operand, F32) for operand in (node.operands[0], node.operands[-1]))
    if node.op is ops.RECIPROCAL:
        a = tt.full_like(b, 1)
    elif node.op is ops.MEAN:
        a, b = ops.SUM(a, **node.attrs), tt.full(node.graph, node.shape, a.size // node.size, F32)
    if is_power_of_two(splat(b) or 0):
        return None
    return retyped(_rounded_correctly(a, b), node.dtype)


def _halves(x: Value) -> tuple[Value, Value]:
    """Veltkamp's split: two floats of 12 bits each, whose products are exact."""
    spread = x * 4097
    high = spread - (spread - x)
    return high, x - high


def _rough(a: Value, b: Value) -> Value:
    """The kernel mishandles a divisor that is zero or infinite, that is, twice itself."""
    if math.isfinite(splat(b) or math.inf):
        return kernels.DIVIDE(a, b)
    extreme = a * kernels.LOSING_NAN[ops.RECIPROCAL](b)
    return tt.where(tt.equal(b + b, b), extreme, kernels.DIVIDE(a, b))


def _rounded_correctly(a: Value, b: Value) -> Value:
    """The remainder is exact by Dekker's product, unless a part of it overflows or is denormal."""
    rough = _rough(a, b)
    (q_high, q_low), (b_high, b_low) = _halves(rough), _halves(b)
    product = rough * b
    lost = q_high * b_high - product + q_high * b_low + q_low * b_high + q_low * b_low
    better = rough + kernels.DIVIDE(a - product - lost, b)
    return tt.where(tt.isfinite(better) & (tt.abs(a) > 2.0**-70), better, rough)


@RULES.on(ops.DIV)
def divide(node: Value) -> Value | None:
    if node.dtype is BF16:
        return kernels.DIVIDE(*node.operands)
    return _rough(*node.operands) if node.dtype is F32 else None
