"""Finds the floats that reach a decision, where an error in the last place becomes a whole step.

A decision is a comparison, a rounding, a cast to an integer or a ranking. It depends on everything
before it, but no two runtimes agree on the last bits of a deep network, and an `argmax` of the
logits should not undo every fusion. So a decision reaches back only through its own layer.

A value's layer is the largest number of matmuls and convolutions on a path from the inputs to it.
Layer 0 is always in reach, unless it is behind a value that is not. A skip connection leads to an
earlier layer, and so ends the reach as a matmul does.
"""

import enum
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ttweave.canonical_ir import Value, known, ops, splat
from ttweave.device_ir import ops as ttnn
from ttweave.optimize.analyses import once_per_value

_STARTS_A_LAYER = {ops.MATMUL, ops.LINEAR, ops.CONV2D, ops.ATTENTION}
_COMPARISONS = {ops.EQ, ops.NE, ops.LT, ops.LE}
_WHOLE = {ops.FLOOR, ops.CEIL, ops.SIGN}
_STEPS = {*_WHOLE, ops.REMAINDER, ops.BITCAST, ops.SEARCHSORTED}
_RANKINGS = {ops.ARGMAX, ops.RESULT, ttnn.RANK}  # of a sort's results, only the order decides
_SINGULAR = {ops.DIV, ops.RECIPROCAL, ops.SQRT, ops.RSQRT, ops.LOG, ops.LOG1P}
_SUMS = {ops.ADD, ops.SUBTRACT}
_MAY_DECIDE = {*_COMPARISONS, *_STEPS, *_SUMS, ops.TYPECAST, ops.ISFINITE, *_RANKINGS}
_SAME_NUMBERS = {ops.RESHAPE, ops.PERMUTE, ops.BROADCAST, ops.TYPECAST}
_LONGEST_BRANCH = 6  # ops
_LARGE_OFFSET = 256  # adding this much pushes a byte out of a number near 1


class Care(enum.IntEnum):
    """What a value is owed. Each level includes those before it."""

    RANGE = enum.auto()
    """It overflows and underflows where its element type does."""
    FORMULA = enum.auto()
    """It is computed by the source's own ops, with no rewrite that rounds differently."""
    LAST_BIT = enum.auto()
    """Kernels that can be off in the last place are corrected."""


class _Decision(NamedTuple):
    """The care that a kind of decision asks for.

    Before any matmul every runtime has the same bits, so even a tie is certain. After one, a
    ranking or a test for NaN should cost a network little.
    """

    before_matmuls: Care
    after_a_matmul: Care | None


_STEP = _Decision(Care.LAST_BIT, Care.LAST_BIT)
_RANKING = _Decision(Care.LAST_BIT, Care.FORMULA)
_INFINITY_TEST = _Decision(Care.RANGE, Care.RANGE)
_NAN_TEST = _Decision(Care.RANGE, None)


def decisive_values(nodes: list[Value]) -> dict[Value, Care]:
    """The floats among the nodes, which come operands first, that are in reach of a decision."""
    decisions = [(node, kind) for node in nodes if node.op in _MAY_DECIDE and (kind := _kind(node))]
    if not decisions:
        return {}
    layers = layer_numbers(nodes)
    decided: dict[Value, Care] = {}
    for node, kind in decisions:
        for value in [node] if node.op in _SUMS else node.operands:
            if care := kind.after_a_matmul if layers[value] else kind.before_matmuls:
                decided[value] = max(care, decided.get(value, care))
    return within_reach(nodes, decided, layers)


def layer_numbers(nodes: list[Value]) -> dict[Value, int]:
    """Weights, integers and rounded floats are in layer 0, whatever they were computed from."""
    layers: dict[Value, int] = {}
    for node in nodes:
        layer = 0
        if not node.static and node.op not in _WHOLE and _holds_floats(node):
            for operand in node.operands:
                layer = max(layer, layers[operand])
            layer += 1 if node.op in _STARTS_A_LAYER else 0
        layers[node] = layer
    return layers


def within_reach(
    nodes: list[Value], starts: Mapping[Value, Care], layers: Mapping[Value, int]
) -> dict[Value, Care]:
    """Hands the care of each start back to the floats of its layer that it is computed from.

    The first matmul of a graph is often a small exact sum, such as a count or a change of colour
    space, so care for the last bit goes on to its operands. Whether a quotient or a root is finite
    can turn on the last bit of a number near zero, so its operand is owed that.
    """
    reached = dict(starts)
    for node in reversed(nodes):
        if (care := reached.get(node)) is None:
            continue
        if node.op in _STARTS_A_LAYER and (layers[node] > 1 or care < Care.LAST_BIT):
            continue
        for operand in node.operands:
            if layers[operand] in (0, layers[node]) and _holds_floats(operand):
                singular = node.op in _SINGULAR and operand is node.operands[-1]
                owed = Care.LAST_BIT if singular and care is Care.RANGE else care
                reached[operand] = max(owed, reached.get(operand, owed))
    return reached


def tests_range(node: Value) -> bool:
    """Whether the node only asks if a float is NaN or infinite."""
    if node.op not in _COMPARISONS:
        return node.op is ops.ISFINITE
    a, b = node.operands
    return a is b or any(splat(operand) in (math.inf, -math.inf) for operand in (a, b))


def _holds_floats(value: Value) -> bool:
    """An op with several results counts if its operand does."""
    return (value.operands[0] if isinstance(value.type, tuple) else value).type.dtype.is_float


def _kind(node: Value) -> _Decision | None:
    """The decision that the node takes on floats, if any."""
    op = node.op
    if not _holds_floats(node.operands[0]):
        return None
    if op in _SUMS:
        return _STEP if _cancels(node) else None
    if op is ops.TYPECAST:
        return None if node.dtype.is_float else _STEP
    if op in _RANKINGS:
        return None if node.dtype.is_float else _RANKING
    if tests_range(node):
        return _NAN_TEST if node.operands[1:] == node.operands[:1] else _INFINITY_TEST
    return _STEP if op in _STEPS or not _joins_branches(node) else None


def _joins_branches(test: Value) -> bool:
    """Whether the comparison only chooses between branches that meet where it flips, as in a leaky
    relu. Then it makes no step."""
    if any(user.op is not ops.WHERE or not user.dtype.is_float for user in test.users):
        return False
    a, b = test.operands
    x, edge = (a, splat(b)) if splat(a) is None else (b, splat(a))
    if edge is None:
        return all({*user.operands[1:]} == {a, b} for user in test.users)
    x, edges = (x.operands[0], [edge, -edge]) if x.op is ops.ABS else (x, [edge])
    for user in test.users:
        for point in edges:
            first, second = (_evaluated(branch, x, point) for branch in user.operands[1:])
            if first is None or first != second:
                return False
    return True


def _evaluated(value: Value, x: Value, point: float, depth: int = _LONGEST_BRANCH) -> Any:
    """The number that a short elementwise formula of x gives at this point, or None."""
    if value is x:
        return point
    if not (depth and value.op.elementwise):
        return splat(value)
    numbers = [_evaluated(operand, x, point, depth - 1) for operand in value.operands]
    if None in numbers:  # a slope may be a weight, as in a PReLU
        return 0 if value.op is ops.MULTIPLY and 0 in numbers else None
    pairs = zip(numbers, value.operands, strict=True)
    arrays = [np.array([number], operand.dtype.numpy) for number, operand in pairs]
    return value.op.compute(arrays, value.attrs, value.type).item()


def _cancels(node: Value) -> bool:
    """Whether a sum takes back what an earlier one added, as (x + c) - c does to round x."""
    for rest, taken, taken_sign in _terms(node):
        for _, added, added_sign in _terms(_behind_scales(rest)):
            if _are_opposite(added, taken, added_sign * taken_sign):
                return True
    return False


def _terms(node: Value) -> list[tuple[Value, Value, int]]:
    """Each way to read a node as rest + sign * term, leaving aside the sign of the rest."""
    if node.op in _SUMS:
        a, b = node.operands
        return [(a, b, 1 if node.op is ops.ADD else -1), (b, a, 1)]
    has_bias = node.op in (ops.LINEAR, ops.CONV2D) and len(node.operands) > 2
    return [(node, node.operands[2], 1)] if has_bias else []


def _behind_scales(value: Value) -> Value:
    for _ in range(_LONGEST_BRANCH):
        scales = value.op in (ops.MULTIPLY, ops.DIV) and value.operands[1].static
        if not (scales or value.op in _SAME_NUMBERS):
            break
        value = value.operands[0]
    return value


def _signed(value: Value) -> tuple[Value, int]:
    sign = 1
    while value.op in _SAME_NUMBERS or value.op is ops.NEG:
        value, sign = value.operands[0], -sign if value.op is ops.NEG else sign
    return value, sign


def _are_opposite(a: Value, b: Value, sign: int) -> bool:
    """Whether a + sign * b is zero, or both are large offsets of opposite signs."""
    (a, a_sign), (b, b_sign) = _signed(a), _signed(b)
    sign *= a_sign * b_sign
    if a is b:
        return sign < 0
    if not (a.static and b.static) or a.operands or b.operands:
        return False
    if (number := splat(a)) and splat(b) == -sign * number:
        return True
    a_signs = _large_signs(a)
    return bool(a_signs) and any(-sign * each in a_signs for each in _large_signs(b))


@once_per_value
def _large_signs(leaf: Value) -> set[int]:
    """The signs of the large, finite numbers in a constant or a weight."""
    array = leaf.attrs["argument"].data if leaf.op is ops.ARGUMENT else known(leaf)
    numbers = np.zeros(0) if array is None else array.astype(np.float32)
    large = numbers[np.isfinite(numbers) & (np.abs(numbers) >= _LARGE_OFFSET)]
    return {sign for sign in (1, -1) if (large * sign > 0).any()}


def pass_on(cares: dict[Value, Care], old: Value, new: Value) -> None:
    """Gives the care of a value that is being replaced to what a rule has just built for it."""
    heirs = [new, *old.graph.fresh]
    for node in old.graph.fresh:
        if node.op not in _STARTS_A_LAYER:
            heirs += filter(_holds_floats, node.operands)
    for heir in heirs:
        cares[heir] = max(cares[old], cares.get(heir, Care.RANGE))
