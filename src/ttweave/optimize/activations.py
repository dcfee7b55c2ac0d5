"""Recognises activation functions, in any arrangement of their factors and terms."""

import math
import operator
from collections.abc import Callable
from functools import reduce

from ttweave.canonical_ir import Value, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import (
    alone,
    close,
    factors,
    is_polynomial,
    polynomial,
    private,
    scaled,
)

RULES = Rules()

_ROOT_HALF, _TANH_SLOPE = math.sqrt(0.5), math.sqrt(2 / math.pi)


@RULES.on(ops.RECIPROCAL, ops.DIV, rounds=True)
def sigmoid(node: Value) -> Value | None:
    """1 / (1 + exp(-x)) = sigmoid(x)"""
    total = node.operands[-1]
    if total.op is not ops.ADD or splat(total.operands[1]) != 1 or not alone(total):
        return None
    power = total.operands[0]
    if power.op is not ops.EXP or not alone(power) or power.operands[0].op is not ops.NEG:
        return None
    gate = tt.sigmoid(power.operands[0].operands[0])
    return node.operands[0] * gate if node.op is ops.DIV else gate


def _inside(gate: Value) -> Value:
    """The function that a gate scales and shifts."""
    for _ in range(3):
        if gate.op in (ops.ADD, ops.MULTIPLY, ops.DIV) and splat(gate.operands[1]) is not None:
            gate = gate.operands[0]
    return gate


def _is_scaling(node: Value) -> bool:
    return node.op in (ops.MULTIPLY, ops.DIV) and bool(splat(node.operands[1]))


def _gated(x: Value, gate: Value) -> tuple[float, Callable[[], Value]] | None:
    """(c, f) such that x * gate = c * f()."""
    function = _inside(gate)
    if function.op not in (ops.SIGMOID, ops.ERF, ops.ERFC, ops.TANH, ops.RELU6):
        return None
    (argument,), (shift, gain, *_) = function.operands, polynomial(gate, function) or (0, 0)
    if not gain or shift != (gain if function.op in (ops.ERF, ops.TANH) else 0):
        return None
    if function.op is ops.SIGMOID:
        return (gain, lambda: tt.silu(x)) if argument is x else None
    if function.op is ops.RELU6:
        fits = is_polynomial(argument, x, 3, 1)
        return (6 * gain, lambda: x * tt.hardsigmoid(x)) if fits else None
    if function.op is ops.TANH:
        fits = is_polynomial(argument, x, 0, _TANH_SLOPE, 0, 0.044715 * _TANH_SLOPE)
        return (2 * gain, lambda: tt.gelu(x, "tanh")) if fits else None
    fits = is_polynomial(argument, x, 0, _ROOT_HALF if function.op is ops.ERF else -_ROOT_HALF)
    return (2 * gain, lambda: tt.gelu(x)) if fits else None


@RULES.on(ops.MULTIPLY, ops.DIV, rounds=True)
def self_gated(node: Value) -> Value | None:
    """x * sigmoid(x) = silu(x); x * (1 + erf(x / sqrt 2)) / 2 = gelu(x), and its erfc and tanh
    forms; x * relu6(x + 3) / 6 = x * hardsigmoid(x)"""
    if not node.dtype.is_float:
        return None
    constant, terms = factors(node)
    for gate in terms:
        for x in terms if len(terms) <= 3 else ():
            if x is not gate and (found := _gated(x, gate)):
                rest = list(terms)
                rest.remove(gate)
                rest.remove(x)
                if not private(node, x, *rest):
                    return None
                constant *= found[0]
                whole = close(constant, 1, node.dtype)
                if not whole and alone(node) and all(map(_is_scaling, node.users)):
                    return None  # the rest of the constant is still to come
                product = reduce(operator.mul, rest, found[1]())
                return product if whole else product * constant
    return None


@RULES.on(ops.MULTIPLY, ops.DIV, rounds=True)
def hardsigmoid_of_relu6(node: Value) -> Value | None:
    """relu6(x + 3) / 6 = hardsigmoid(x)"""
    clipped = node.operands[0]
    if clipped.op is not ops.RELU6 or not alone(clipped):
        return None
    (shifted,) = clipped.operands
    factor, source = scaled(node)
    fits = source is clipped and close(factor, 1 / 6, node.dtype) and shifted.op is ops.ADD
    return tt.hardsigmoid(shifted.operands[0]) if fits and splat(shifted.operands[1]) == 3 else None


@RULES.on(ops.MINIMUM, rounds=True)
def hardsigmoid_of_clamp(node: Value) -> Value | None:
    """min(relu(x / 6 + 1 / 2), 1) = hardsigmoid(x)"""
    rectified = node.operands[0]
    if rectified.op is not ops.RELU or splat(node.operands[1]) != 1 or not node.dtype.is_float:
        return None
    (line,) = rectified.operands
    x = _inside(line)
    return tt.hardsigmoid(x) if is_polynomial(line, x, 0.5, 1 / 6) and private(node, x) else None
