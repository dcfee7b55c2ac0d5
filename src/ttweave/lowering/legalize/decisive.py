"""Corrects the float32 results whose last bit decides an integer or a boolean.

TT-NN's quotient, root and power can be off in the last place, and so can a logarithm that is scaled
to another base. That is harmless in a float, but `floor(a / b)`, `ceil(log2(n))` or a quantisation
would be a whole step off.
"""

import math

import numpy as np

from ttweave.canonical_ir import Graph, Value, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import F16, F32, I32
from ttweave.device_ir import kernels
from ttweave.lowering.legalize.element_types import retyped
from ttweave.lowering.legalize.floats import any_power, rough_quotient
from ttweave.lowering.legalize.integers import power_by_squaring
from ttweave.optimize.driver import Rules, rewrite
from ttweave.optimize.matching import is_power_of_two

_STEPS = {ops.FLOOR, ops.CEIL, ops.EQ, ops.NE, ops.LT, ops.LE}
# Past any other op, results differ in their last bits from one runtime to the next anyway.
_EXACT = {ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.DIV, ops.NEG, ops.ABS, ops.RELU, ops.TYPECAST}
_EXACT |= {ops.MAXIMUM, ops.MINIMUM, ops.MAX, ops.MIN, ops.WHERE, ops.REMAINDER, ops.RECIPROCAL}
_CORRECTED = (ops.DIV, ops.RECIPROCAL, ops.MEAN, ops.SQRT, ops.POW)
_BASES = {float(np.float32(math.log(base))): base for base in (2, 10)}
_EXPONENT_BITS = 5
_TINY = 2.0**-70  # below this, what a product loses may be denormal


def correct_decisive(graph: Graph) -> None:
    decisive: set[Value] = set()
    for node in reversed(graph.nodes()):
        op = node.op
        step = op in _STEPS or (op is ops.TYPECAST and not node.dtype.is_float)
        if step and op is ops.NE and node.operands[0] is node.operands[1]:
            continue  # a test for NaN
        if step or (node in decisive and (op in _EXACT or op.moves)):
            decisive.update(node.operands)
    if found := {v for v in decisive if v.op in _CORRECTED and v.dtype in (F32, F16)}:
        rules = Rules()
        rules.on(*_CORRECTED)(lambda node: _corrected(node) if node in found else None)
        rewrite(graph, rules)


def _corrected(node: Value) -> Value | None:
    a, b = (retyped(operand, F32) for operand in (node.operands[0], node.operands[-1]))
    if node.op is ops.SQRT:
        better = _root(a)
    elif node.op is ops.POW:
        better = _power(a, b)
    elif node.op is ops.DIV and a.op is ops.LOG and (base := _BASES.get(splat(b))):
        better = _logarithm(a.operands[0], base)
    else:
        if node.op is ops.RECIPROCAL:
            a = tt.full_like(b, 1)
        elif node.op is ops.MEAN:
            count = a.size // node.size
            a, b = ops.SUM(a, **node.attrs), tt.full(node.graph, node.shape, count, F32)
        if is_power_of_two(splat(b) or 0):
            return None
        better = _quotient(a, b)
    return retyped(better, node.dtype)


def _quotient(a: Value, b: Value) -> Value:
    """Correctly rounded, by the exact remainder."""
    rough = rough_quotient(a, b)
    better = rough + kernels.DIVIDE(a - rough * b - tt.product_error(rough, b), b)
    return tt.where(tt.isfinite(better) & (tt.abs(a) > _TINY), better, rough)


def _root(x: Value) -> Value:
    """Correctly rounded, by one step of Newton's from the exact remainder."""
    rough = kernels.ROOTS[ops.SQRT](x)
    remainder = x - rough * rough - tt.product_error(rough, rough)
    better = rough + kernels.DIVIDE(remainder, rough + rough)
    otherwise = tt.where(tt.equal(x, 0), x, rough)
    return tt.where(tt.isfinite(x) & tt.isfinite(better) & (x > _TINY), better, otherwise)


def _power(x: Value, y: Value) -> Value:
    """A small whole power of a whole number is found by squaring, so is exact if it fits."""
    whole = tt.equal(tt.floor(x), x) & tt.equal(tt.floor(y), y) & (y >= 0) & (y < 2**_EXPONENT_BITS)
    product = power_by_squaring(x, tt.cast(tt.where(whole, y, 0), I32), _EXPONENT_BITS)
    return tt.where(whole, product, any_power(x, y))


def _logarithm(x: Value, base: int) -> Value:
    """Near a power of the base, it is that power's exponent and a small, accurate rest."""
    most = int(math.log(2.0**126.5, base))
    rough = kernels.DIVIDE(tt.log(x), tt.full_like(x, math.log(base)))
    nearest = tt.floor(rough + 0.5)
    close = tt.isfinite(x) & (x > 0) & (tt.abs(rough - nearest) < 0.01) & (tt.abs(nearest) <= most)
    powers = x.graph.constant(float(base) ** np.arange(-most, most + 1), F32)
    power = tt.take(powers, tt.cast(tt.where(close, nearest, 0), I32) + most)
    rest = tt.log1p(kernels.DIVIDE(x - power, power)) * (1 / math.log(base))
    return tt.where(close, nearest + rest, tt.log(x) * (1 / math.log(base)))
