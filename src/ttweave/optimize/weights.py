"""Folds biases, scales and batch norms into the op before them. The work on the weights runs once,
at load; results differ from the unfused ones by rounding alone."""

import math

from ttweave.canonical_ir import Value, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.optimize.constants import holds_only
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import alone, both_orders, rebuilt

RULES = Rules()

_NORMS = (ops.LAYER_NORM, ops.RMS_NORM)


def _is_channel_work(value: Value) -> bool:
    """Whether it is arithmetic on weights with one number a channel, among axes of size 1."""
    value = value.operands[0] if value.op is ops.RESHAPE else value
    return value.static and value.op.elementwise and value.rank > 1 and value.size in value.shape


def _flat(value: Value, depth: int = 6) -> Value:
    """As a vector, which such arithmetic is then done on too."""
    while value.op in (ops.RESHAPE, ops.PERMUTE) and value.size in value.operands[0].shape:
        (value,) = value.operands
    if depth and _is_channel_work(value):
        return rebuilt(value, *(_flat(operand, depth - 1) for operand in value.operands))
    return tt.reshape(value, [value.size])


def _as_bias(row: Value, x: Value) -> Value:
    return tt.reshape(row, (1, 1, 1, row.size)) if x.op is ops.CONV2D else row


def _with_row(node: Value) -> tuple[Value, Value] | None:
    """(op, row): an unshared float op with weights, and one number for each of its columns."""
    for x, other in both_orders(node):
        weighted = x.op in (ops.MATMUL, ops.LINEAR, ops.CONV2D, *_NORMS)
        if weighted and alone(x) and x.type is node.type and x.dtype.is_float and not x.static:
            if x.op is ops.MATMUL and x.operands[1].rank > 2:
                return None
            if other.size == other.shape[-1]:
                return x, tt.broadcast_to(_flat(other), x.shape[-1:])
    return None


@RULES.on(ops.MULTIPLY, ops.ADD)
def neutral_weight(node: Value) -> Value | None:
    """ONNX's norms must have weights, so exporters give a plain one ones and zeros."""
    x, weight = node.operands
    plain = x.op in _NORMS and len(x.operands) == 1 and x.type is node.type
    return x if plain and holds_only(weight, 1 if node.op is ops.MULTIPLY else 0) else None


@RULES.on(ops.ADD, rounds=True)
def bias(node: Value) -> Value | None:
    """x @ w + b = linear(x, w, b), and likewise for a convolution and a norm with a weight"""
    if not (found := _with_row(node)):
        return None
    x, row = found
    if x.op is ops.MATMUL:
        return ops.LINEAR(*x.operands, row) if x.size > row.size or row.static else None
    source, *weights = x.operands
    if not weights or not (row.static or x.size > row.size):
        return None
    if weights[1:] and not (row.static and weights[1].static):
        return None
    row = _flat(weights[1]) + row if weights[1:] else row
    return rebuilt(x, source, weights[0], _as_bias(row, x))


@RULES.on(ops.MULTIPLY, rescales=True)
def scale(node: Value) -> Value | None:
    """(x @ w + b) * s = x @ (w * s) + b * s, and likewise for a convolution and a norm"""
    if not (found := _with_row(node)):
        return None
    x, row = found
    source, *weights = x.operands
    if not math.isfinite(splat(row) or 0):  # the terms would be infinities of both signs
        return None
    if not weights:
        return rebuilt(x, source, row) if row.static or x.size > row.size else None
    if not all(value.static for value in (row, *weights)):
        return None
    row, weight = tt.unbroadcast(row), weights[0]
    if x.op is ops.CONV2D:  # as a matrix, which tiles without padding each kernel to 32x32
        filters = tt.reshape(weight, (weight.shape[0], -1))
        weight = tt.reshape(filters * tt.unsqueeze(row, 1), weight.shape)
    else:
        weight = weight * row
    return rebuilt(x, source, weight, *(_as_bias(_flat(b) * row, x) for b in weights[1:]))


@RULES.on(ops.ADD, ops.MULTIPLY)
def vectors_stay_flat(node: Value) -> Value | None:
    """A scale or a shift that folds into nothing is still computed on vectors."""
    x, row = node.operands
    if node.static or not _is_channel_work(row):
        return None
    return node.op(x, tt.reshape(_flat(row), row.shape))


@RULES.on(ops.MATMUL)
def outer_product(node: Value) -> Value | None:
    """A product over an axis of size 1 is an elementwise one, which the device does not round."""
    a, b = node.operands
    return a * b if a.shape[-1] == 1 else None
