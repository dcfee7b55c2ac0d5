"""Keeps a NaN or an infinity in a hidden key out of bfloat16 attention.

A causal mask or a `where` replaces the scores that it hides. In bfloat16 a mask is added to them
instead, and one NaN would spoil every row.
"""

from ttweave.canonical_ir import Graph, Role, Value, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BF16
from ttweave.optimize import WEIGHTED_SUMS
from ttweave.optimize.attention import behind_views
from ttweave.optimize.attention_scores import SWALLOWS
from ttweave.optimize.driver import substitute

_LARGEST_FACTOR = 2.0**40  # a mask still swallows a sum of products of two such numbers
_KEEPS_FINITE = {ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.NEG, ops.TYPECAST, ops.SCATTER}
_MOST_VISITED = 128  # nodes


def guard_hidden_keys(graph: Graph) -> None:
    for node in graph.nodes():
        if node.op is ops.ATTENTION and node.dtype is BF16 and (guarded := _guarded(node)):
            substitute(node, guarded)


def _guarded(node: Value) -> Value | None:
    q, k, v, *masks = node.operands
    if node.attrs.get("replaces_below") is None and not node.attrs["is_causal"]:
        return None
    node.graph.location = node.location
    # A bad query matters only on a row that is hidden whole, which a causal mask never has.
    guard_queries, guard_keys = bool(masks) and _may_spoil_alone(q, v), _may_spoil_alone(k, v)
    if not (guard_queries or guard_keys):
        return None
    q, k = _bounded(q) if guard_queries else q, _bounded(k) if guard_keys else k
    if masks and (threshold := node.attrs["replaces_below"]) > SWALLOWS / 4:
        # A fill such as -1e4 would not swallow a bounded score. It was checked to get no weight.
        masks = [tt.where(masks[0] <= threshold, float(BF16.finfo.min), masks[0])]
    return node.op(q, k, v, *masks, **node.attrs)


def _bounded(x: Value) -> Value:
    """Clamps, and takes a NaN for the upper bound."""
    below_top = tt.where(x <= _LARGEST_FACTOR, x, _LARGEST_FACTOR)
    return tt.maximum(below_top, -_LARGEST_FACTOR)


def _may_spoil_alone(x: Value, v: Value) -> bool:
    """Whether a key or a query could be NaN or infinite while the token's value is finite.

    A bad value spoils every row in the source too, whether it is hidden or not. So it is safe to
    add a mask to keys that are projected from the same tokens as the values.
    """
    keys, values = _projected_tokens(x), _projected_tokens(v)
    return keys is None or values is None or not keys <= values


def _projected_tokens(x: Value) -> set[Value] | None:
    """The operands of the matmuls that x is made from, or None if a NaN could enter after them.
    A cache in state holds what earlier calls projected."""
    tokens: set[Value] = set()
    pending, seen = [x], {x}
    while pending:
        node = pending.pop()
        if node.op in (ops.COS, ops.SIN) or splat(node) == 0 or _is_state(node):
            continue
        if node.static or len(seen) > _MOST_VISITED:
            return None
        if node.op in WEIGHTED_SUMS:
            tokens.add(behind_views(node.operands[0])[0])
            continue
        if (operands := _carried_operands(node)) is None:
            return None
        pending += [operand for operand in operands if operand not in seen]
        seen.update(operands)
    return tokens


def _carried_operands(node: Value) -> list[Value] | None:
    """The floats whose NaN the node passes on, gains and biases aside. None if it can make one."""
    if node.op in (ops.LAYER_NORM, ops.RMS_NORM):
        return node.operands[:1] if node.attrs["epsilon"] > 0 else None
    if node.op is ops.RESULT or not (node.op.moves or node.op in _KEEPS_FINITE):
        return None
    return [x for x in node.operands if x.dtype.is_float and (node.op.moves or not x.static)]


def _is_state(node: Value) -> bool:
    return node.op is ops.ARGUMENT and node.attrs["argument"].role is Role.STATE
