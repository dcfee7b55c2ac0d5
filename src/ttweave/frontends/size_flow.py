"""Follows the sizes that a model reads off its tensors, to tell whether it computes with them.

A size that only ever becomes another tensor's shape cannot change a result. The graph no longer
shows the difference, since sizes are constants there, so each other use goes to `Graph.size_uses`.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from ttweave.canonical_ir import Graph, Value, known, ops, splat
from ttweave.canonical_ir import builder as tt


class Vocabulary(NamedTuple):
    """What a source format's ops do with sizes. Operands go by position, and None is all."""

    read: Collection[str]
    take_as_shape: Mapping[str, int]
    pass_on: Mapping[str, Collection[int] | None]
    multiply: str
    compare: str
    ignore: Collection[str] = ()
    """Assertions, and calls, whose bodies are followed."""
    bound: Collection[str] = ()
    """Ops for which a size is no use if it says that all of the first operand's axis is taken."""


class SizeFlow:
    """A marked value is a constant that is a size or a product of sizes, or else the outcome of a
    comparison of such. It is a node of its own, so that no equal constant passes for it."""

    def __init__(self, graph: Graph, vocabulary: Vocabulary) -> None:
        self.graph, self.words = graph, vocabulary
        self.uses = graph.size_uses = []
        self.numbers: dict[Value, tuple[Any, ...]] = {}

    def follow(self, op: str, operands: Sequence[Any], results: Sequence[Any]) -> Sequence[Any]:
        """Sees a source op after its conversion, and gives the results to go on with."""
        words = self.words
        if op in words.read:
            return self._marked(results[0])
        marked = {
            position: self.numbers[x]
            for position, x in enumerate(operands)
            if isinstance(x, Value) and x in self.numbers
        }
        if any(operands[position].dtype.is_bool for position in marked) and op not in words.ignore:
            return self._used(marked, results)
        marked.pop(words.take_as_shape.get(op, -1), None)
        if not marked or op in words.ignore:
            return results
        if op == words.compare and _is_constant(results[0]):
            if -1 in map(splat, operands):  # exporters ask this of a shape, and no size is -1
                return results
            return self._marked(results[0], tuple(marked.values()))
        if self._passes_on(op, operands, marked) and _is_size(results[0]) and not results[1:]:
            return self._marked(results[0])
        if op in words.bound:
            whole = operands[0].shape
            marked = {
                position: tuple([n != size and n for n, size in zip(ns, whole, strict=False)])
                for position, ns in marked.items()
            }
        return self._used(marked, results)

    def _passes_on(self, op: str, operands: Sequence[Any], marked: Collection[int]) -> bool:
        if op == self.words.multiply:
            return all(_is_constant(x) and min(_numbers(x), default=1) > 0 for x in operands)
        allowed = self.words.pass_on.get(op, ())
        return allowed is None or all(position in allowed for position in marked)

    def _used(self, marked: Mapping[int, Hashable], results: Sequence[Any]) -> Sequence[Any]:
        self.uses.append((self.graph.location, tuple(marked.values())))
        return results

    def _marked(self, value: Value, numbers: tuple[Any, ...] | None = None) -> list[Value]:
        twin = Value(self.graph, value.op, value.operands, value.attrs, value.type)
        self.numbers[twin] = _numbers(value) if numbers is None else numbers
        return [twin]


def _is_constant(value: Any) -> bool:
    return isinstance(value, Value) and tt.unbroadcast(value).op is ops.CONSTANT


def _is_size(value: Any) -> bool:
    small = _is_constant(value) and value.rank <= 1
    return small and value.dtype.is_integer and value.dtype.bits >= 32


def _numbers(constant: Value) -> tuple[Any, ...]:
    array = known(constant)
    assert array is not None
    return tuple(array.ravel().tolist())
