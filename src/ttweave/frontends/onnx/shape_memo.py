"""Remembers a model's arithmetic on shapes. Exporters repeat it in every layer, where it makes up
most of the nodes, and much of it is the same at every size."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ttweave.canonical_ir import Graph, Value, ops
from ttweave.frontends.onnx.bodies import Node

_OPS = {"Constant", "Gather", "Unsqueeze", "Squeeze", "Concat", "Slice", "Cast"}
_LONGEST = 8


def _is_short_constant(item: Any) -> bool:
    return isinstance(item, Value) and item.op is ops.CONSTANT and item.size <= _LONGEST


class ShapeMemo:
    """For the nodes of one model's main graph, in any number of conversions."""

    def __init__(self) -> None:
        self._kinds: dict[int, Hashable] = {}
        self._results: dict[Hashable, dict[str, Any]] = {}

    def results(
        self, graph: Graph, node: Node, inputs: Sequence[Any], convert: Callable[[], Sequence[Any]]
    ) -> Sequence[Any]:
        if node.op not in _OPS or node.domain or not all(map(_is_short_constant, inputs)):
            return convert()
        key = (self._kind(node) if inputs else id(node), *[x.attrs["value"] for x in inputs])
        if attrs := self._results.get(key):
            return (graph.apply(ops.CONSTANT, (), attrs),)
        results = convert()
        if len(results) == 1 and _is_short_constant(results[0]):
            self._results[key] = results[0].attrs
        return results

    def _kind(self, node: Node) -> Hashable:
        if id(node) not in self._kinds:
            attributes = (each.proto.SerializeToString() for each in node.attributes.values())
            self._kinds[id(node)] = node.op, *attributes
        return self._kinds[id(node)]
