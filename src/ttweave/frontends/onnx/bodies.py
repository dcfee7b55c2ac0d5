"""The nodes of a graph or function that its outputs need, in an order that can be run."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto

from ttweave.errors import CompileError, Location
from ttweave.frontends.limits import MAX_NESTING


def domain_name(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


class Attribute:
    """An attribute, with the `Body` of its graph if it holds one."""

    __slots__ = ("body", "proto")

    def __init__(self, proto: AttributeProto, depth: int = 0) -> None:
        self.proto = proto
        self.body = Body.of_graph(proto.g, depth + 1) if proto.HasField("g") else None


class Node:
    """A `NodeProto`, read once. `needs` adds to its inputs the names that its subgraphs capture."""

    __slots__ = ("attributes", "domain", "inputs", "location", "needs", "op", "outputs", "overload")

    def __init__(self, proto: onnx.NodeProto, depth: int) -> None:
        self.op, self.domain, self.overload = (
            proto.op_type,
            domain_name(proto.domain),
            proto.overload,
        )
        self.inputs: Sequence[str] = proto.input[:]
        self.outputs: Sequence[str] = proto.output[:]
        self.attributes = {a.name: Attribute(a, depth) for a in proto.attribute}
        place = proto.name or next(filter(None, self.outputs), "")
        self.location = Location(f"{self.domain or 'onnx'}.{self.op}", str(place))
        self.needs = [name for name in self.inputs if name]
        for attribute in self.attributes.values():
            if attribute.body:
                self.needs += attribute.body.free

    @property
    def key(self) -> tuple[str, str, str]:
        """What a model-local function that defines this op is known by."""
        return self.domain, self.op, self.overload


class Body:
    """`free` holds the names that it reads from the enclosing graph."""

    def __init__(
        self,
        nodes: Iterable[onnx.NodeProto],
        inputs: Sequence[str],
        outputs: Sequence[str],
        initializers: Mapping[str, Any],
        depth: int = 0,
    ) -> None:
        if depth > MAX_NESTING:
            raise CompileError(f"subgraphs nest more than {MAX_NESTING} deep")
        self.inputs, self.outputs = inputs, outputs
        self.output_types: Sequence[onnx.TypeProto] = ()
        given = {*inputs, *initializers}
        self.nodes, leaves = _ordered([Node(node, depth) for node in nodes], outputs, given)
        self.initializers = {name: initializers[name] for name in leaves if name in initializers}
        self.free = [name for name in leaves if name not in given]

    @classmethod
    def of_graph(cls, graph: onnx.GraphProto, depth: int = 0) -> Body:
        initializers: dict[str, Any] = {tensor.name: tensor for tensor in graph.initializer}
        initializers |= {sparse.values.name: sparse for sparse in graph.sparse_initializer}
        inputs = [info.name for info in graph.input if info.name not in initializers]
        body = cls(graph.node, inputs, [info.name for info in graph.output], initializers, depth)
        body.output_types = [info.type for info in graph.output]
        return body

    def require_closed(self) -> None:
        """For a body that nothing encloses."""
        for name in self.free:
            reader = next((n.location for n in self.nodes if name in n.needs), Location("output"))
            raise CompileError(f"nothing defines the value {name!r}", reader)


def _ordered(
    nodes: list[Node], outputs: Sequence[str], given: set[str]
) -> tuple[list[Node], dict[str, None]]:
    """The live nodes, operands first, and the names that they read and none of them defines.

    The format asks for sorted nodes, but quantisers and optimisers save them in any order.
    """
    producers: dict[str, Node] = {}
    for node in nodes:
        for name in filter(None, node.outputs):
            if name in producers or name in given:
                raise CompileError(f"the value {name!r} is defined twice", node.location)
            producers[name] = node
    order: list[Node] = []
    leaves: dict[str, None] = {}
    finished: dict[Node, bool] = {}
    path: list[Node] = []
    pending = [iter(outputs)]
    while pending:
        for name in pending[-1]:
            if (producer := producers.get(name)) is None:
                leaves[name] = None
            elif producer not in finished:
                finished[producer] = False
                path.append(producer)
                pending.append(iter(producer.needs))
                break
            elif not finished[producer]:
                raise CompileError(f"the graph has a cycle through {name!r}", producer.location)
        else:
            pending.pop()
            if path:
                order.append(path.pop())
                finished[order[-1]] = True
    return order, leaves
