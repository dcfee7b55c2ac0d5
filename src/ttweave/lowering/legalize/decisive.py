"""Gives the floats that reach a decision the bits that the source computes.

TT-NN's quotient, root and power can be off in the last place, and so can a logarithm that is scaled
to another base. That is harmless in a float, but `floor(a / b)`, `ceil(log2(n))` or a quantisation
would be a whole step off. So would a float16 that kept the digits of the float32 that holds it.
"""

import math

import numpy as np

from ttweave.canonical_ir import Graph, Value, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import F16, F32, I32
from ttweave.device_ir import ops as ttnn
from ttweave.lowering.legalize import float16
from ttweave.lowering.legalize.element_types import retyped
from ttweave.lowering.legalize.floats import any_power, moderate_quotient
from ttweave.lowering.legalize.integers import power_by_squaring
from ttweave.optimize.algebra import small_power
from ttweave.optimize.decisions import Care, decisive_values
from ttweave.optimize.driver import Rules, rewrite
from ttweave.optimize.matching import is_power_of_two, rebuilt

_CORRECTED = (ops.DIV, ops.RECIPROCAL, ops.MEAN, ops.SQRT, ops.RSQRT, ops.POW)
_BASES = {float(np.float32(math.log(base))): base for base in (2, 10)}
_EXPONENT_BITS = 5
_HALF_PLACE = 2.0**-24  # of a float32 just above 1
_MODERATE = 2.0**42  # its square brings any float32 to between about this and its reciprocal


def correct_decisive(graph: Graph) -> None:
    nodes = graph.nodes()
    cares = decisive_values(nodes)
    corrected = {
        node
        for node, care in cares.items()
        if care is Care.LAST_BIT and node.op in _CORRECTED and node.dtype in (F32, F16)
    }
    halves = float16.inexact_halves(nodes)
    rounded = halves and halves & {*cares, *float16.stored_values(graph)}
    overflowing = halves and halves & float16.visible_overflows(nodes)
    if not (found := corrected | rounded | overflowing):
        return

    def as_in_source(node: Value) -> Value | None:
        if node not in found:
            return None
        wide = rebuilt(node, *(retyped(x, F32) if x.dtype is F16 else x for x in node.operands))
        wide = _corrected(wide) if node in corrected else wide
        if node in rounded:
            return float16.rounded(wide)
        return float16.overflowing(wide) if node in overflowing else wide

    rules = Rules()
    rules.on(*{node.op for node in found})(as_in_source)
    rewrite(graph, rules)


def _corrected(node: Value) -> Value:
    """The float32 node, with its last bit right."""
    if node.op not in _CORRECTED:
        return node
    a, b = node.operands[0], node.operands[-1]
    match node.op:
        case ops.SQRT:
            return _root(a)
        case ops.RSQRT:
            return _quotient(tt.full_like(a, 1), _root(a))
        case ops.RECIPROCAL:
            return _quotient(tt.full_like(a, 1), a)
        case ops.POW:
            simpler = small_power(node)
            return _corrected(simpler) if isinstance(simpler, Value) else _power(a, b)
        case ops.MEAN:
            count = a.size // node.size
            if is_power_of_two(count):
                return node
            return _quotient(ops.SUM(a, **node.attrs), tt.full_like(node, count))
    if a.op is ops.LOG and (base := _BASES.get(splat(b))):
        return _logarithm(a.operands[0], base)
    return node if is_power_of_two(splat(b) or 0) else _quotient(a, b)


def _moderated(x: Value) -> tuple[Value, Value]:
    """(x * s * s, s), for a power of two s that takes x far from both ends of float32's range.

    The exact remainder of a quotient or a root would otherwise overflow, or be denormal.
    """
    size = tt.abs(x)
    raising = tt.where(size < 1 / _MODERATE, tt.full_like(x, _MODERATE), 1)
    scale = tt.where(size > _MODERATE, 1 / _MODERATE, raising)
    return x * scale * scale, scale


def _quotient(a: Value, b: Value) -> Value:
    """Correctly rounded, by the exact remainder."""
    (a, a_scale), (b, b_scale) = _moderated(a), _moderated(b)
    rough = moderate_quotient(a, b)
    better = rough + ttnn.DIVIDE(a - rough * b - tt.product_error(rough, b), b)
    scale = ttnn.DIVIDE(b_scale, a_scale)
    return tt.where(tt.isfinite(better) & tt.not_equal(a, 0), better, rough) * scale * scale


def _root(x: Value) -> Value:
    """Correctly rounded, by Tuckerman's test. The kernel's root r is at most one place off, and is
    right if x lies above r times the float before it, and not above r times the one after."""
    moderate, scale = _moderated(x)
    rough = ttnn.ROOTS[ops.SQRT](moderate)
    before, after = rough * (1 - _HALF_PLACE), rough + rough * (_HALF_PLACE * 1.25)
    excess = moderate - rough * rough - tt.product_error(rough, rough)
    better = tt.where(excess > rough * (after - rough), after, rough)
    better = tt.where(excess > rough * (before - rough), better, before)
    otherwise = tt.where(x < 0, math.nan, x)
    return tt.where(tt.isfinite(x) & (x > 0), ttnn.DIVIDE(better, scale), otherwise)


def _power(x: Value, y: Value) -> Value:
    """A small whole power of a whole number is found by squaring, so is exact if it fits."""
    whole = tt.equal(tt.floor(x), x) & tt.equal(tt.floor(y), y) & (y >= 0) & (y < 2**_EXPONENT_BITS)
    product = power_by_squaring(x, tt.cast(tt.where(whole, y, 0), I32), _EXPONENT_BITS)
    return tt.where(whole, product, any_power(x, y))


def _logarithm(x: Value, base: int) -> Value:
    """Near a power of the base, it is that power's exponent and a small, accurate rest."""
    most = int(math.log(2.0**126.5, base))
    rough = ttnn.DIVIDE(tt.log(x), tt.full_like(x, math.log(base)))
    nearest = tt.floor(rough + 0.5)
    close = tt.isfinite(x) & (x > 0) & (tt.abs(rough - nearest) < 0.01) & (tt.abs(nearest) <= most)
    powers = x.graph.constant(float(base) ** np.arange(-most, most + 1), F32)
    power = tt.take(powers, tt.cast(tt.where(close, nearest, 0), I32) + most)
    rest = tt.log1p(ttnn.DIVIDE(x - power, power)) * (1 / math.log(base))
    return tt.where(close, nearest + rest, tt.log(x) * (1 / math.log(base)))
