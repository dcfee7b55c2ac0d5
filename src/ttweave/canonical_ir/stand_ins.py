"""What tt-mlir is given for a node that its TTIR cannot spell, or that its verifiers refuse.

Such a node is printed as a call. The function computes the same with ops that tt-mlir takes, and
the call is marked with the node's own op and attributes, from which our reader makes it again.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir import ops
from ttweave.canonical_ir.graph import Graph, Value
from ttweave.canonical_ir.mlir_text import fits_f32
from ttweave.canonical_ir.op import Dense, Op
from ttweave.canonical_ir.ops.movement import replaced
from ttweave.canonical_ir.types import I32, Shape

MARK = "ttweave.op"


def _tanh_gelu(x: Value, approximate: str) -> Value:
    return x * 0.5 * (tt.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)


def _embedding_of_matrix(index: Value, table: Value) -> Value:
    rows = ops.EMBEDDING(tt.reshape(index, (index.size // index.shape[-1], index.shape[-1])), table)
    return tt.reshape(rows, (*index.shape, table.shape[1]))


def _pad_by_joining(x: Value, padding: Shape, value: Dense) -> Value:
    for axis in range(x.rank):
        shapes = (replaced(x.shape, axis, width) for width in padding[2 * axis : 2 * axis + 2])
        low, high = (x.graph.constant(np.broadcast_to(value.array, shape)) for shape in shapes)
        x = tt.concat([part for part in (low, x, high) if part.size], axis)
    return x


def _is_unusual_attention(node: Value) -> bool:
    q, k, v, *mask = node.operands
    return (
        node.attrs.get("replaces_below") is not None
        or k.type is not v.type
        or (node.attrs["is_causal"] and q.shape[2] != k.shape[2])
        or any(each.shape[3] != k.shape[2] for each in mask)
    )


def _attention_in_steps(
    q: Value,
    k: Value,
    v: Value,
    *mask: Value,
    is_causal: bool,
    scale: float,
    replaces_below: float | None = None,
) -> Value:
    if (group := q.shape[1] // k.shape[1]) > 1:
        k, v = tt.repeat(k, group, 1), tt.repeat(v, group, 1)
    scores = ops.MATMUL(q, tt.transpose(k)) * scale
    if is_causal:
        query, key = (tt.iota(q.graph, scores.shape[2:], axis) for axis in (0, 1))
        scores = tt.where(key <= query, scores, -math.inf)
    for added in mask:
        if replaces_below is not None:
            scores = tt.where(added <= replaces_below, 0, scores)
        scores += added
    return ops.MATMUL(tt.softmax(scores, 3), v)


def _search_in_steps(edges: Value, values: Value, right: bool) -> Value:
    size, rows = edges.shape[-1], tt.reshape(values, (*edges.shape[:-1], -1))
    low, high = tt.full_like(rows, 0, I32), tt.full_like(rows, size, I32)
    for _ in range(size.bit_length()):
        middle = (low + high) >> 1
        edge = tt.take_along_axis(edges, tt.minimum(middle, size - 1), -1)
        goes_left = tt.equal(low, high) | (edge > rows if right else edge >= rows)
        low, high = tt.where(goes_left, low, middle + 1), tt.where(goes_left, middle, high)
    return tt.reshape(low, values.shape)


_STAND_INS: dict[Op, tuple[Callable[[Value], Any], Callable[..., Value]]] = {
    ops.GELU: (lambda node: node.attrs["approximate"] != "none", _tanh_gelu),
    ops.EMBEDDING: (lambda node: node.operands[0].rank > 2, _embedding_of_matrix),
    ops.PAD: (lambda node: not fits_f32(node.attrs["value"]), _pad_by_joining),
    ops.ATTENTION: (_is_unusual_attention, _attention_in_steps),
    ops.CUMMAX: (bool, lambda x, dim: tt.scan(tt.maximum, x, dim)),
    ops.CUMMIN: (bool, lambda x, dim: tt.scan(tt.minimum, x, dim)),
    ops.SEARCHSORTED: (bool, _search_in_steps),
}


def needs_stand_in(node: Value) -> bool:
    """Of the effects, tt-mlir has only `dealloc`."""
    if not node.op.pure:
        return node.op is not ops.DEALLOC
    return node.op in _STAND_INS and bool(_STAND_INS[node.op][0](node))


def stand_in(node: Value) -> Graph:
    """The function to call. That of an effect does nothing."""
    graph = Graph()
    operands = [graph.argument(f"arg{i}", each.type) for i, each in enumerate(node.operands)]
    if node.op.pure:
        graph.output(_STAND_INS[node.op][1](*operands, **node.attrs))
    return graph
