"""Runs a graph, or the constant part of one, with NumPy."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.graph import Graph, Value, post_order
from ttweave.canonical_ir.mesh import ONE_CHIP, along_axis, on_chip, on_each_chip
from ttweave.canonical_ir.types import Array
from ttweave.errors import CompileError


def evaluate(graph: Graph, *inputs: Array) -> list[Array]:
    """The graph's results, given an array for each argument that has no data."""
    unbound = [a for a in graph.arguments if a.attrs["argument"].data is None]
    values = compute(graph.roots, dict(zip(unbound, inputs, strict=True)))
    return [v for root, v in zip(graph.roots, values, strict=True) if root.op is ops.OUTPUT]


def compute(wanted: Sequence[Value], given: Mapping[Value, Array]) -> list[Array]:
    """Evaluates `wanted` and whatever it needs, holding each array until its last use. On a
    mesh, the answers are the first chip's."""
    order = post_order(wanted)
    pending = Counter([*wanted, *(operand for node in order for operand in node.operands)])
    arrays: dict[Value, Any] = {}
    for node in order:
        if node in given:
            arrays[node] = given[node]
        else:
            try:
                operands = [arrays[operand] for operand in node.operands]
                arrays[node] = _compute_node(node, operands)
            except CompileError as error:
                raise error.at(node.location) from None
        for operand in node.operands:
            pending[operand] -= 1
            if not pending[operand]:
                del arrays[operand]
    return [on_chip(arrays[value], 0) for value in wanted]


def _compute_node(node: Value, operands: list[Any]) -> Any:
    op, attrs = node.op, node.attrs
    if node.graph.mesh == ONE_CHIP:
        return op.compute(operands, attrs, node.type)
    if op.collective:
        return along_axis(
            lambda line: op.compute(line, attrs, (node.type,) * len(line)),
            operands[0],
            attrs["mesh"],
            attrs["cluster_axis"],
        )
    return on_each_chip(lambda arrays: op.compute(arrays, attrs, node.type), operands)


def known(value: Value) -> Array | None:
    """The value's content if constants and weights decide it, however large they are, and
    no other chip has a part in it."""
    if value.op is ops.CONSTANT:
        array: Array = value.attrs["value"].array
        return array
    if not value.static:
        return None
    nodes = post_order([value])
    if any(node.op.collective or node in value.graph.cuts for node in nodes):
        return None
    weights = [node.attrs["argument"] for node in nodes if node.op is ops.ARGUMENT]
    if not all(weight.is_fixed for weight in weights):
        return None
    value.graph.compiled_in.update(weight.name for weight in weights)
    return compute([value], {})[0]


def splat(value: Value) -> Any:
    """The one number that a constant holds throughout, or None. It costs nothing to ask."""
    if value.op is ops.BROADCAST:
        value = value.operands[0]
    if value.op is ops.CONSTANT and value.type.size == 1:
        return value.attrs["value"].array.item()
    return None
