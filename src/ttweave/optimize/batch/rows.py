"""Proves that a graph treats each row of a batch by itself, and alike at every size of the batch.

The rules are those that split a batch among chips, here with a part for each row. A batch may then
be padded with copies of one of its rows. They get that row's results, so they fail only the checks
that it fails, and they change no maximum or minimum over the batch.
"""

import math
from collections.abc import Hashable, Mapping
from itertools import accumulate, pairwise
from operator import mul

from ttweave.canonical_ir import Graph, Value, ops
from ttweave.canonical_ir.graph import FOLD_LIMIT
from ttweave.canonical_ir.ops.movement import replaced
from ttweave.optimize.batch.rules import Split, plan

_IDEMPOTENT = (ops.MAX, ops.MIN, ops.ALL, ops.ANY)
_WITH_SIZES = (ops.RESHAPE, ops.BROADCAST, ops.SLICE)  # among their attributes


class RowsDifferError(Exception):
    """The proof fails. The text completes a sentence about the batch that has "because"."""


class RowProof:
    """Show it the graph at two sizes or more, each above 1. `axes` has the batch's axis in each
    input that has it. Nodes are numbered by what they compute for one row, and must get the same
    numbers at each size."""

    def __init__(self, axes: Mapping[str, int]) -> None:
        self.axes = axes
        self.numbers: dict[Hashable, int] = {}
        self.is_first = True

    def show(self, graph: Graph, rows: int) -> None:
        splits: dict[Value, Split] = {}
        repeats: dict[Value, set[int]] = {}
        numbers: dict[Value, int] = {}
        for node in graph.nodes():
            operands = [numbers[x] for x in node.operands]
            if node.op is ops.ARGUMENT:
                key: Hashable = node.attrs["argument"].name
                if (axis := self.axes.get(node.attrs["argument"].name)) is not None:
                    splits[node] = Split(axis, 1, rows)
            elif any(x in splits for x in node.operands):
                key = _by_row(node, splits, repeats)
            elif (axes := _repeated_axes(node, repeats)) is not None:
                repeats[node] = axes
                sizes = [0 if axis in axes else size for axis, size in enumerate(node.shape)]
                key = _attributes(node), node.dtype, *sizes
            else:
                key = _on_repeats(node, repeats)
            numbers[node] = self._number((node.op, key, *operands), node)
        self._number(tuple(numbers[root] for root in graph.roots), graph.roots[-1])
        self.is_first = False

    def _number(self, key: Hashable, node: Value) -> int:
        if not self.is_first and key not in self.numbers:
            raise RowsDifferError(f"{_named(node)} depends on its size")
        return self.numbers.setdefault(key, len(self.numbers))


def _named(node: Value) -> str:
    return str(node.location) or str(node.op)


def _attributes(node: Value) -> Hashable:
    if node.op is ops.CONSTANT and node.size > FOLD_LIMIT:  # it compares by identity
        return node.type
    if node.op is ops.UPDATE:
        return str(node.attrs["state"].name)
    return None if node.op in _WITH_SIZES else node.op.attr_values(node.attrs)


def _by_row(node: Value, splits: dict[Value, Split], repeats: dict[Value, set[int]]) -> Hashable:
    """Notes how the node's result holds the rows, and returns what it does to one of them."""
    if node.op in (ops.PRINT, ops.UPDATE):
        effect = "prints" if node.op is ops.PRINT else "keeps in its state"
        raise RowsDifferError(f"the model {effect} what it computes for each row")
    if not node.op.pure:
        return _attributes(node), splits[node.operands[0]][:2]
    position, first = next((i, x) for i, x in enumerate(node.operands) if x in splits)
    found = plan(node, position, splits[first])
    if not found or not (found.result or node.op in _IDEMPOTENT):
        raise RowsDifferError(f"{_named(node)} mixes its rows")
    shapes = []
    for x, wanted in zip(node.operands, found.operands, strict=True):
        if x in splits and splits[x] != wanted:
            raise RowsDifferError(f"{_named(node)} mixes its rows")
        if wanted and x not in splits and wanted.axis not in repeats.get(x, ()):
            raise RowsDifferError(f"{_named(node)} treats each row by its position")
        shapes.append(_one_row(x, wanted))
    if found.result:
        splits[node] = found.result
    return _attributes(node), _one_row(node, found.result), *shapes


def _one_row(value: Value, split: Split | None) -> Hashable:
    if isinstance(value.type, tuple):
        return None
    if not split:
        return value.shape
    return split[:2], replaced(value.shape, split.axis, value.shape[split.axis] // split.parts)


def _on_repeats(node: Value, repeats: dict[Value, set[int]]) -> Hashable:
    """An op that works slice by slice gives equal slices for equal ones. Notes the axes along which
    that is so, and returns what the node does, without the sizes of those axes."""
    shapes = [[] if isinstance(x.type, tuple) else list(x.shape) for x in node.operands]
    for position, x in enumerate(node.operands if node.op.pure else ()):
        for axis in repeats.get(x, ()):
            found = x.shape[axis] > 1 and plan(node, position, Split(axis, 1, x.shape[axis]))
            if not found or not found.result or isinstance(node.type, tuple):
                continue
            cut = [(i, split.axis) for i, split in enumerate(found.operands) if split]
            if node.shape[found.result.axis] == x.shape[axis] and all(
                own in repeats.get(node.operands[i], ()) for i, own in cut
            ):
                repeats.setdefault(node, set()).add(found.result.axis)
                for i, own in cut:
                    shapes[i][own] = 0
    return _attributes(node), *map(tuple, shapes)


def _repeated_axes(node: Value, repeats: dict[Value, set[int]]) -> set[int] | None:
    """The axes along which the node is the same throughout, if its op keeps track of that."""

    def varying(x: Value) -> set[int]:
        return {a for a, size in enumerate(x.shape) if size != 1 and a not in repeats.get(x, ())}

    if node.op.elementwise or node.op is ops.BROADCAST:
        return set(range(node.rank)).difference(*map(varying, node.operands))
    if node.op is ops.PERMUTE:
        own = varying(node.operands[0])
        return {axis for axis, source in enumerate(node.attrs["permutation"]) if source not in own}
    if node.op is not ops.RESHAPE or not math.prod(node.shape):
        return None
    (x,) = node.operands
    before, after = (list(pairwise(accumulate(v.shape, mul, initial=1))) for v in (x, node))
    spans = [before[axis] for axis in varying(x)]
    return {
        axis
        for axis, (low, high) in enumerate(after)
        if low == high or all(low % end == 0 or start % high == 0 for start, end in spans)
    }
