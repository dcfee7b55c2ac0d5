"""Recognises softmax, and layer, RMS and group norm."""

import operator
from functools import reduce

from ttweave.canonical_ir import Value, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.ops.movement import replaced
from ttweave.canonical_ir.types import Shape
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import factors, private, viewed_axes

RULES = Rules()


def _reduced(value: Value, op: Op) -> tuple[Value, Shape] | None:
    """(x, axes) if `value` is `op` over those axes of x, which it keeps."""
    return (value.operands[0], value.attrs["dim_arg"]) if value.op is op else None


def _squared(value: Value) -> Value | None:
    square = value.op is ops.MULTIPLY and value.operands[0] is value.operands[1]
    return value.operands[0] if square else None


def _viewed_peak(peak: Value, x: Value, axis: int) -> Value | None:
    """Under `vmap`, the maximum is taken of what x is a permute of, and permuted by itself. If that
    comes to max(x) over the axis, the maximum's own operand."""
    (maximum, peak_axes), (source, axes) = viewed_axes(peak), viewed_axes(x)
    if maximum.op is not ops.MAX:
        return None
    reduced, reduced_axes = viewed_axes(maximum.operands[0])
    over = [reduced_axes[a] for a in maximum.attrs["dim_arg"]]
    kept = [-1 if a < 0 else reduced_axes[a] for a in peak_axes]
    fits = reduced is source and over == [axes[axis]] and kept == [*replaced((*axes,), axis, -1)]
    return maximum.operands[0] if fits else None


@RULES.on(ops.DIV, ops.MULTIPLY, rounds=True)
def softmax(node: Value) -> Value | None:
    """e / sum(e) = softmax(x), where e = exp(x - max(x)) and both reduce the same one axis"""
    weights, total = node.operands
    if node.op is ops.MULTIPLY:
        if total.op is not ops.RECIPROCAL:
            return None
        (total,) = total.operands
    if weights.op is not ops.EXP or not (summed := _reduced(total, ops.SUM)):
        return None
    (shifted,), axes = weights.operands, summed[1]
    if summed[0] is not weights or len(axes) > 1 or shifted.op is not ops.SUBTRACT:
        return None
    x, peak = shifted.operands
    source = x if _reduced(peak, ops.MAX) == (x, axes) else _viewed_peak(peak, x, axes[0])
    return tt.softmax(x, axes[0]) if source and private(node, x, source) else None


def _centred(value: Value) -> tuple[Value, Shape] | None:
    """(x, axes) if `value` is x - mean(x)."""
    if value.op is not ops.SUBTRACT:
        return None
    found = _reduced(value.operands[1], ops.MEAN)
    return found if found and found[0] is value.operands[0] else None


def _spread(variance: Value, term: Value) -> tuple[Op, Value, Shape] | None:
    """(norm, x, axes) if term * rsqrt(variance) is that norm of x."""
    centred = _centred(term)
    if (found := _reduced(variance, ops.MEAN)) and _squared(found[0]) is term:
        if centred and centred[1] == found[1]:
            return ops.LAYER_NORM, *centred
        return ops.RMS_NORM, term, found[1]
    variance = variance.operands[0] if variance.op is ops.RELU else variance
    if centred and variance.op is ops.SUBTRACT:  # mean(x * x) - mean(x) ^ 2
        found = _reduced(variance.operands[0], ops.MEAN)
        squares = found and (_squared(found[0]), found[1]) == centred
        if squares and _squared(variance.operands[1]) is term.operands[1]:
            return ops.LAYER_NORM, *centred
    return None


def _normalised(op: Op, x: Value, axes: Shape, epsilon: float) -> Value:
    kept = [axis for axis in range(x.rank) if axis not in axes]
    order = [*kept, *axes]
    rows = tt.permute(x, order)
    if op is ops.LAYER_NORM:
        return tt.permute(tt.layer_norm(rows, None, None, epsilon, len(kept)), tt.inverse(order))
    return tt.permute(tt.rms_norm(rows, None, epsilon, len(kept)), tt.inverse(order))


@RULES.on(ops.MULTIPLY, rescales=True)
def norm(node: Value) -> Value | None:
    """x * rsqrt(mean(x * x) + eps) = rms_norm(x), and layer_norm(y) if x = y - mean(y).

    A group norm is a layer norm of a reshape. Other factors, such as a weight, stay outside. The
    first axis must not be reduced: that is a batch norm in training, and the permutes would cost
    more than the fusion saves.
    """
    if not node.dtype.is_float:
        return None
    constant, terms = factors(node)
    for root in terms:
        if root.op is not ops.RSQRT or (shifted := root.operands[0]).op is not ops.ADD:
            continue
        variance, epsilon = shifted.operands[0], splat(shifted.operands[1])
        for term in terms if epsilon is not None and epsilon >= 0 else ():
            if not (found := _spread(variance, term)):
                continue
            op, x, axes = found
            rest = list(terms)
            rest.remove(root)
            rest.remove(term)
            if (0 in axes and x.rank > len(axes)) or not private(node, x, *rest):
                return None
            return reduce(operator.mul, rest, _normalised(op, x, axes, epsilon)) * constant
    return None
