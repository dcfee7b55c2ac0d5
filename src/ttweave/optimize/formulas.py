"""Recognises a function in the formula that an exporter writes where its format lacks the op.

The function is at least as accurate as the formula.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ttweave.canonical_ir import Value, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.graph import post_order
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.types import BF16, F16, F32, Array, DType, tensor_type
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import alone, both_orders, private, scaled

RULES = Rules()

_LONGEST_EXPANSION = 512  # nodes
_REMEMBERED_EXPANSIONS = 32
_ERFC_TOLERANCES = {F32: (3e-5, 1e-37), BF16: (2**-9, 1e-37), F16: (2**-11, 2**-25)}


def _unshared(value: Value, op: object) -> Value | None:
    """The first operand, if the value is that op's and has one user."""
    return value.operands[0] if value.op is op and alone(value) else None


@RULES.on(ops.ADD, rounds=True)
def exp_minus_one(node: Value) -> Value | None:
    """exp(x) - 1 = expm1(x)"""
    x = _unshared(node.operands[0], ops.EXP)
    return tt.expm1(x) if x and splat(node.operands[1]) == -1 else None


@RULES.on(ops.LOG, rounds=True)
def log_of_one_plus(node: Value) -> Value | None:
    """log(x + 1) = log1p(x)"""
    (total,) = node.operands
    x = _unshared(total, ops.ADD)
    return tt.log1p(x) if x and splat(total.operands[1]) == 1 else None


@RULES.on(ops.SUBTRACT, rounds=True)
def complement(node: Value) -> Value | None:
    """1 - erf(x) = erfc(x)"""
    a, b = node.operands
    x = _unshared(b, ops.ERF)
    return tt.erfc(x) if x and splat(a) == 1 else None


@RULES.on(ops.SUBTRACT)
def ones_complement(node: Value) -> Value | None:
    """-1 - n = ~n"""
    a, b = node.operands
    return ~b if splat(a) == -1 and node.dtype.is_integer else None


@RULES.on(ops.DIV, rounds=True)
def tangent(node: Value) -> Value | None:
    """sin(x) / cos(x) = tan(x)"""
    x = _unshared(node.operands[0], ops.SIN)
    fits = x and x is _unshared(node.operands[1], ops.COS)
    return tt.tan(x) if x and fits else None


@RULES.on(ops.ATAN2, rounds=True)
def inverse_tangent(node: Value) -> Value | None:
    """atan2(x, 1) = atan(x)"""
    return tt.atan(node.operands[0]) if splat(node.operands[1]) == 1 else None


@RULES.on(ops.ATAN2, rounds=True)
def inverse_sine(node: Value) -> Value | None:
    """atan2(x, sqrt((1 - x) * (x + 1))) = asin(x)"""
    x, product = node.operands[0], _unshared(node.operands[1], ops.SQRT)
    fits = product and product.op is ops.MULTIPLY and {*product.operands} == {1 - x, x + 1}
    return tt.asin(x) if fits else None


@RULES.on(ops.DIV, rounds=True)
def two_sided_sigmoid(node: Value) -> Value | None:
    """With e = exp(-|x|), where(0 <= x, 1, e) / (e + 1) = sigmoid(x)"""
    top, bottom = node.operands
    if top.op is not ops.WHERE or top.operands[0].op is not ops.LE or not node.dtype.is_float:
        return None
    x = top.operands[0].operands[1]
    if x.type is not node.type:
        return None
    e = tt.exp(-tt.abs(x))
    fits = top is tt.where(x >= 0, 1, e) and bottom is e + 1
    return tt.sigmoid(x) if fits else None


@RULES.on(ops.MULTIPLY, rounds=True)
def change_of_base(node: Value) -> Value | None:
    """log(x) * (1 / log b) = log(x) / log b, for b of 2 or 10"""
    logarithm, factor = node.operands
    for base in (2, 10) if logarithm.op is ops.LOG and node.dtype is F32 else ():
        if splat(factor) == np.float32(1 / math.log(base)):
            return logarithm / math.log(base)
    return None


@RULES.on(ops.MULTIPLY, rescales=True)
def number_over(node: Value) -> Value | None:
    """(1 / x) * c = c / x"""
    x, number = _unshared(node.operands[0], ops.RECIPROCAL), node.operands[1]
    return number / x if x and splat(number) is not None else None


def _probes(constants: list[float]) -> Array:
    """A fine grid, what is not finite, and both sides of each number that could start a piece."""
    edges = np.abs(np.array(constants, np.float32))
    edges = np.concatenate([edges, np.sqrt(edges)])
    sizes: list[Any] = [
        np.linspace(0, 11, 705),
        np.geomspace(1e-30, 1e30, 61),
        [math.inf, math.nan],
    ]
    sizes += [edges, *(np.nextafter(edges, np.float32(to)) for to in (0, math.inf))]
    positive = np.concatenate(sizes).astype(np.float32)
    return np.concatenate([positive, -positive])


class _Step(NamedTuple):
    """A node of a formula, apart from its graph. `operands` are positions among the steps, with the
    formula's variable at 0 and the first step at 1. A constant has only its `number`."""

    op: Op
    dtype: DType
    number: float | None
    attrs: tuple[tuple[str, Any], ...]
    operands: tuple[int, ...]


def _steps(root: Value, x: Value) -> tuple[_Step, ...]:
    nodes = post_order([root], [x])
    places = {node: place for place, node in enumerate([x, *nodes])}
    return tuple(
        _Step(n.op, n.dtype, None, (*n.attrs.items(),), (*map(places.__getitem__, n.operands),))
        if n.operands
        else _Step(n.op, n.dtype, splat(n), (), ())
        for n in nodes
    )


@lru_cache(_REMEMBERED_EXPANSIONS)
def _computes_erfc(steps: tuple[_Step, ...], kept: DType) -> bool:
    """Whether it is right to the digits and the range of the type that it is `kept` in.
    Every layer repeats the formula, so the answer is cached."""
    probes = _probes([step.number for step in steps if step.number is not None])
    arrays = [probes]
    for op, dtype, number, attrs, operands in steps:
        if operands:
            inputs = [arrays[place] for place in operands]
            arrays.append(op.compute(inputs, dict(attrs), tensor_type(probes.shape, dtype)))
        else:
            arrays.append(np.array([number], dtype.numpy))
    wanted = ops.ERFC.compute([probes], {}, tensor_type(probes.shape, F32))
    return bool(np.allclose(arrays[-1], wanted, *_ERFC_TOLERANCES[kept], equal_nan=True))


def _is_formula_of(root: Value, x: Value) -> bool:
    """Whether the root is a short elementwise expression of x and numbers."""
    seen, pending = {x, root}, [root]
    while pending and len(seen) < _LONGEST_EXPANSION:
        node = pending.pop()
        if not node.op.elementwise and splat(node) is None:
            return False
        pending += set(node.operands) - seen
        seen.update(node.operands)
    return not pending


@RULES.on(ops.WHERE)
def expanded_erfc(node: Value) -> Value | None:
    """JAX writes erfc, and so the exact gelu, as polynomials that it selects among by x or |x|.
    Their coefficients are JAX's to change, so the expansion is known by what it computes. For a
    result that is rounded to a half float, it is a shorter one.

    The program asked for erfc, and not for these polynomials, so the rule also serves decisions."""
    test, first, _ = node.operands
    if test.op is not ops.LT or first.op is not ops.SUBTRACT or splat(test.operands[1]) is None:
        return None
    x = test.operands[0]
    x = x.operands[0] if x.op is ops.ABS else x
    if x.type is not node.type or x.dtype is not F32 or not _is_formula_of(node, x):
        return None
    casts = {user.dtype if user.op is ops.TYPECAST else F32 for user in node.users}
    kept = casts.pop() if casts in ({BF16}, {F16}) else F32
    return tt.erfc(x) if _computes_erfc(_steps(node, x), kept) else None


def _against_zero(test: Value, x: Value) -> bool | None:
    """True if the test is 0 < x or 0 <= x, and False if it is x < 0 or x <= 0."""
    if test.op not in (ops.LT, ops.LE):
        return None
    low, high = test.operands
    return high is x if x in (low, high) and splat(low if high is x else high) == 0 else None


def _vanishes_with(value: Value, x: Value) -> bool:
    """Whether it is c * x or c * expm1(x), which are zero or NaN where x is."""
    inner = scaled(value)[1] if value is not x else None
    return inner is x or (inner is not None and inner.op is ops.EXPM1 and inner.operands[0] is x)


@RULES.on(ops.WHERE)
def leaky_rectifier(node: Value) -> Value | None:
    """A leaky relu or an elu is where(0 < x, x, f(x)), whichever side its formula gives zero to."""
    test, a, b = node.operands
    for x, below, is_positive in ((a, b, True), (b, a, False)):
        if node.dtype.is_float and _against_zero(test, x) is is_positive:
            return tt.where(x > 0, x, below) if _vanishes_with(below, x) else None
    return None


@RULES.on(ops.EXPM1)
def guard_of_unused_branch(node: Value) -> Value | None:
    """where(c, a, k * expm1(where(c, 0, x))) needs no inner choice; JAX has it for the gradient."""
    (guarded,), branch = node.operands, node
    if guarded.op is not ops.WHERE or not alone(node) or guarded.operands[2].type is not node.type:
        return None
    (user,) = node.users
    if user.op is ops.MULTIPLY and alone(user):
        branch, (user,) = user, user.users
    if user.op is not ops.WHERE or user.operands[0] is not guarded.operands[0]:
        return None
    return tt.expm1(guarded.operands[2]) if user.operands[1] is not branch else None


@RULES.on(ops.WHERE)
def choice_as_bound(node: Value) -> Value | None:
    """where(x < c, c, x) = max(x, c); where(c < x, c, x) = min(x, c), also after such a max"""
    test, bound, y = node.operands
    if test.op is not ops.LT or (number := splat(bound)) is None or number != number:
        return None
    if node.dtype.is_bool or not alone(test):
        return None
    if test.operands == [y, bound]:
        return tt.maximum(y, bound)
    floor = splat(y.operands[1]) if y.op is ops.MAXIMUM else 0 if y.op is ops.RELU else None
    x = y.operands[0] if floor is not None and floor <= number else y
    return tt.minimum(y, bound) if test.operands in ([bound, x], [bound, y]) else None


@RULES.on(ops.SUBTRACT)
def integer_sign(node: Value) -> Value | None:
    """(0 < n) - (n < 0) = sign(n). For floats the two differ on NaN."""
    above, below = (_unshared(operand, ops.TYPECAST) for operand in node.operands)
    if not (above and below and above.op is below.op is ops.LT and node.dtype.is_integer):
        return None
    zero, x = above.operands
    fits = splat(zero) == 0 and below.operands == [x, zero] and x.type is node.type
    return tt.sign(x) if fits else None


@RULES.on(ops.WHERE, ops.SUBTRACT)
def floor_quotient(node: Value) -> Value | None:
    """Integer division that rounds down, as JAX and Torch's ONNX exporter correct it."""
    quotient = node.operands[-1 if node.op is ops.WHERE else 0]
    if quotient.op is not ops.DIV or not node.dtype.is_integer or node.dtype.is_unsigned:
        return None
    a, b = quotient.operands
    if node.op is ops.WHERE:
        spelled = tt.floor_by_signs(a, b)
    else:
        below = tt.equal(a < 0, b > 0) & tt.not_equal(tt.mod(a, b), 0)
        spelled = quotient - tt.cast(below, a.dtype)
    return tt.floor_divide(a, b) if spelled is node else None


def _magnitude_against_infinity(test: Value, op: object) -> Value | None:
    fits = test.op is op and test.operands[0].op is ops.ABS and splat(test.operands[1]) == math.inf
    return test.operands[0].operands[0] if fits else None


@RULES.on(ops.LT, ops.LOGICAL_AND)
def finiteness(node: Value) -> Value | None:
    """|x| < inf = isfinite(x), as is (|x| != inf) and (x == x)"""
    if node.op is ops.LT:
        x = _magnitude_against_infinity(node, ops.LT)
        return x and tt.isfinite(x)
    for bounded, number in both_orders(node):
        x = _magnitude_against_infinity(bounded, ops.NE)
        if x and number.op is ops.EQ and number.operands == [x, x] and private(node, x):
            return tt.isfinite(x)
    return None


_DUALS = {ops.LOGICAL_AND: ops.LOGICAL_OR, ops.BITWISE_AND: ops.BITWISE_OR}
_DUALS |= {ops.ANY: ops.ALL, ops.MAX: ops.MIN}
_DUALS |= {dual: op for op, dual in _DUALS.items()}


@RULES.on(ops.LOGICAL_NOT, ops.BITWISE_NOT, ops.NEG)
def duality(node: Value) -> Value | None:
    """not (not a and not b) = a or b; not any(not a) = all(a); -max(-x) = min(x) for floats"""
    (inner,) = node.operands
    if inner.op not in _DUALS or (node.op is ops.NEG and node.dtype.is_integer) or not alone(inner):
        return None
    if any(operand.op is not node.op for operand in inner.operands):
        return None
    return _DUALS[inner.op](*(operand.operands[0] for operand in inner.operands), **inner.attrs)


@RULES.on(ops.SUBTRACT)
def exclusive_or(node: Value) -> Value | None:
    """(a | b) - (a & b) = a ^ b"""
    either, both = node.operands
    fits = either.op is ops.BITWISE_OR and both.op is ops.BITWISE_AND
    return (
        ops.BITWISE_XOR(*both.operands) if fits and {*either.operands} == {*both.operands} else None
    )
