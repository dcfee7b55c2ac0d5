"""Rounds float16, which the device holds in float32, wherever the extra digits or range would show.

Rounding a matmul's result takes a kernel, so it is kept for the values in reach of a decision and
for those that are stored as state. Overflow is kept in the layer of each result, and in everything
before a test for NaN or infinity, on which loss scaling relies.
"""

import math

from ttweave.canonical_ir import Graph, Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.graph import post_order
from ttweave.canonical_ir.types import F16
from ttweave.lowering.legalize.element_types import retyped
from ttweave.lowering.legalize.fragile import SHOWING, is_exact
from ttweave.optimize import WEIGHTED_SUMS
from ttweave.optimize.decisions import Care, layer_numbers, tests_range, within_reach

_OVERFLOWS_AT = 65520  # halfway from the largest float16 to 2^16
_GROWING = {ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.DIV, ops.RECIPROCAL, ops.POW, ops.TAN}
_GROWING |= {ops.EXP, ops.EXPM1, ops.SUM, ops.PROD, ops.CUMSUM, ops.CUMPROD, ops.SCATTER}
_GROWING |= {*WEIGHTED_SUMS, ops.LAYER_NORM, ops.RMS_NORM}
_GROWING |= {ops.ALL_REDUCE, ops.REDUCE_SCATTER}


def inexact_halves(nodes: list[Value]) -> set[Value]:
    """The float16 nodes whose float32 result may be no float16. A cast rounds by itself."""
    return {
        node
        for node in nodes
        if getattr(node.type, "dtype", None) is F16
        and node.op is not ops.TYPECAST
        and not is_exact(node)
    }


def stored_values(graph: Graph) -> set[Value]:
    """What is written to state as it is. The next call takes state for exact."""
    pending = [root for root in graph.roots if root.op is ops.UPDATE]
    found = set(pending)
    while pending:
        if is_exact(node := pending.pop()):
            pending += [operand for operand in node.operands if operand not in found]
            found.update(node.operands)
    return found


def visible_overflows(nodes: list[Value]) -> set[Value]:
    """The nodes whose overflow a later op could undo. A result itself is rounded as it is read."""
    results = {node: Care.RANGE for node in nodes if node.op in (*SHOWING, ops.UPDATE)}
    seen = {*within_reach(nodes, results, layer_numbers(nodes))}
    seen.update(post_order(filter(tests_range, nodes)))
    shown = {node for node in nodes if node.op in SHOWING}  # and the moves that lead only there
    for node in reversed(nodes):
        as_it_is = node.op.moves and node.op.pure and node.op is not ops.BITCAST
        if as_it_is and shown.issuperset(node.users):
            shown.add(node)
    return {node for node in seen if node.op in _GROWING and not shown.issuperset(node.users)}


def overflowing(x: Value) -> Value:
    """The float32 as a float16 with all its digits, or as an infinity if it is too large."""
    return retyped(tt.where(tt.abs(x) < _OVERFLOWS_AT, x, x * math.inf), F16)
