"""Holds fragile bfloat16 values in float32. Arguments are uploaded and results read as such."""

import math

from ttweave.canonical_ir import Graph, Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import Dense
from ttweave.canonical_ir.types import BF16, F32, I32, U16
from ttweave.device_ir import ops as ttnn
from ttweave.lowering.legalize.element_types import retyped
from ttweave.lowering.legalize.fragile import (
    SHOWING,
    fragile_nodes,
    is_exact,
    is_state,
    only_shown,
    reads_uploaded_table,
    unreshaped,
)
from ttweave.lowering.legalize.indexing import rows_taken
from ttweave.optimize.driver import repoint, substitute_all


def widen_fragile(graph: Graph) -> set[Value]:
    """Returns the arguments and constants to upload in float32."""
    live = graph.nodes()
    nodes = [
        node
        for node in fragile_nodes(live)
        if node.op is not ops.RESHAPE and any(x.dtype is BF16 for x in (node, *node.operands))
    ]
    if not nodes:
        return set()
    widening = _Widening(live, nodes)
    for node in nodes:
        graph.location = node.location
        widening.add(node)
    for root in graph.roots:
        if root.op in SHOWING and widening.is_held_wide(unreshaped(root.operands[0])):
            repoint(root, widening.wide(root.operands[0]))
    substitute_all(reversed(widening.replacements.items()))
    return widening.uploaded


class _Widening:
    def __init__(self, live: list[Value], nodes: list[Value]) -> None:
        self.widened: dict[Value, Value] = {}
        self.replacements: dict[Value, Value] = {}
        self.uploaded = {node for node in nodes if not node.operands and not is_state(node)}
        self.only_shown = only_shown(live)

    def wide(self, x: Value) -> Value:
        if x.op is ops.RESHAPE:
            return tt.reshape(self.wide(unreshaped(x)), x.shape)
        return self.widened.get(x) or (retyped(x, F32) if x.dtype is BF16 else x)

    def is_held_wide(self, node: Value) -> bool:
        """State and looked-up rows are exact in bfloat16, until a kernel reads them."""
        return node in self.widened and not (is_state(node) or self.looks_up(node))

    def looks_up(self, node: Value) -> bool:
        return reads_uploaded_table(node) and unreshaped(node.operands[1]) not in self.uploaded

    def add(self, node: Value) -> None:
        if is_state(node):
            self.widened[node] = _rounded(retyped(node, F32))  # unlike TT-NN's cast, it keeps a NaN
        elif self.looks_up(node):
            rows = self.replacements[node] = rows_taken(node)  # TT-NN's would lose a NaN in tiles
            self.widened[node] = _rounded(retyped(rows, F32))
        elif node.op is ops.SOFTMAX and node.dtype is BF16:
            largest = tt.max(node.operands[0], node.attrs["dimension"], keep=True)
            self.widened[node] = tt.where(tt.isfinite(largest), retyped(node, F32), math.nan)
        elif not node.operands:
            self.widened[node] = retyped(node, F32)
        elif node.dtype is not BF16:
            self.replacements[node] = self.computed(node)
        else:
            result = self.computed(node)
            # A result is rounded as it is read, on the host.
            if not (is_exact(node) or self.only_shown.issuperset(node.users)):
                result = _rounded(result)
            self.widened[node], self.replacements[node] = result, retyped(result, BF16)

    def computed(self, node: Value) -> Value:
        """The op on float32 operands."""
        operands, attrs = [self.wide(x) for x in node.operands], node.attrs
        if node.op is ops.TYPECAST:
            return tt.cast(operands[0], F32 if node.dtype is BF16 else node.dtype)
        if node.op is ops.BITCAST and node.dtype is BF16:
            return _from_upper_half(tt.bitcast(operands[0], U16))
        if node.op is ops.BITCAST:
            bits = retyped((tt.bitcast(operands[0], I32) >> 16) & 0xFFFF, U16)
            return tt.bitcast(bits, node.dtype)
        if node.op is ops.PAD:
            attrs = attrs | {"value": Dense(attrs["value"].array.astype(F32.numpy))}
        return node.op(*operands, **attrs)


def _from_upper_half(bits: Value) -> Value:
    return tt.bitcast(retyped(bits, I32) << 16, F32)


def _rounded(x: Value) -> Value:
    return ttnn.ROUND(x, to=BF16)
