"""Which elements of a value can reach a result, state or an effect. The rest is discarded: by the
other branch of a `where`, by a mask, or by a move that leaves it behind."""

import operator
from collections.abc import Callable, Collection, Sequence
from functools import partial, reduce

import numpy as np

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BOOL, I32

type Mask = Value | None
"""True for the elements that count. It broadcasts to the value's shape, and None is all true."""
type Use = tuple[Value, int]
"""A node, and the position of one of its operands."""

_REDUCTIONS = (ops.SUM, ops.MEAN, ops.PROD, ops.MAX, ops.MIN, ops.ALL, ops.ANY, ops.ARGMAX)
_REARRANGING = (ops.RESHAPE, ops.PERMUTE, ops.BROADCAST, ops.REVERSE, ops.CONCAT, ops.PAD)
_PICKING = {(ops.SLICE, 0), (ops.GATHER, 0), (ops.EMBEDDING, 1)}


class Needs:
    """The masks of `values`, among the live `nodes` of their graph.

    Single elements are followed through elementwise ops, moves and reductions. A condition of one
    element, as a branch has, is followed through every op.
    """

    def __init__(self, nodes: Sequence[Value], values: Collection[Value]) -> None:
        self._uses: dict[Value, list[Use]] = {}  # of the values and all that depends on them
        self._rank: dict[Value, tuple[bool, int]] = {}
        for node in nodes:
            depends, from_float = node in values, False
            if depends:
                from_float = node.operands[0].dtype.is_float
            for position, operand in enumerate(node.operands):
                if operand in self._uses:
                    self._uses[operand].append((node, position))
                    depends, from_float = True, from_float or self._rank[operand][0]
            if depends:
                self._uses[node], self._rank[node] = [], (from_float, len(self._rank))
        self._elements = self._masks(values, _is_followed, self._drops, self._of_elements)
        self._wholes = self._masks(values, _is_local, self._drops_all, self._of_whole)

    def __call__(self, value: Value) -> Mask:
        return _both(self._elements.get(value), self._wholes.get(value))

    def _masks(
        self,
        values: Collection[Value],
        follows: Callable[[Value], bool],
        drops: Callable[[Value, int], bool],
        of_use: Callable[[Value, int, Mask], Value],
    ) -> dict[Value, Value]:
        """Builds only the masks that those of `values` are made from."""
        masked: set[Value] = set()
        for node, uses in reversed(self._uses.items()):
            if uses and all(follows(u) and (u in masked or drops(u, at)) for u, at in uses):
                masked.add(node)
        wanted = masked.intersection(values)
        for node, uses in self._uses.items():
            if node in wanted:
                wanted.update(user for user, _ in uses if user in masked)
        masks: dict[Value, Value] = {}
        for node, uses in reversed(self._uses.items()):
            if node in wanted:
                node.graph.location = node.location
                each = dict.fromkeys(of_use(user, at, masks.get(user)) for user, at in uses)
                masks[node] = reduce(operator.or_, each)
        return masks

    def _gate(self, user: Value, position: int) -> tuple[Value, bool] | None:
        """A boolean, and what it must be for the operand to count. Two operands must not excuse
        each other, so only the one that is likelier to be wrong has a gate: that which comes
        from a float, or else the later one."""
        if user.op is ops.WHERE:
            return (user.operands[0], position == 1) if position else None
        if user.op not in (ops.LOGICAL_AND, ops.LOGICAL_OR, ops.MULTIPLY):
            return None
        own, other = user.operands[position], user.operands[1 - position]
        if user.op is ops.MULTIPLY:
            masks = user.dtype.is_integer and _is_mask(other) and not _is_mask(own)
            return (other.operands[0], True) if masks else None
        if other in self._rank and self._rank[other] >= self._rank[own]:
            return None
        return other, user.op is ops.LOGICAL_AND

    def _open(self, user: Value, position: int) -> Mask:
        condition, wanted = self._gate(user, position) or (None, True)
        return condition if wanted or not condition else ~condition

    def _drops(self, user: Value, position: int) -> bool:
        picks = (user.op, position) in _PICKING or (position == 0 and _overwrites(user))
        return picks or self._gate(user, position) is not None

    def _drops_all(self, user: Value, position: int) -> bool:
        gate = self._gate(user, position)
        return gate is not None and gate[0].size == 1

    def _of_whole(self, user: Value, position: int, mask: Mask) -> Value:
        gate = self._open(user, position) if self._drops_all(user, position) else None
        needed = _both(mask, gate and tt.reshape(gate, ()))
        assert needed
        return needed

    def _of_elements(self, user: Value, position: int, mask: Mask) -> Value:
        operand = user.operands[position]
        needed = _both(mask, self._open(user, position)) or tt.full_like(user, True, BOOL)
        if not (user.op.elementwise or user.op is ops.BROADCAST or user.op in _REDUCTIONS):
            needed = _moved_back(user, position, tt.broadcast_to(needed, user.shape))
        spread = [axis for axis, size in enumerate(operand.shape) if size < needed.shape[axis]]
        return tt.any(needed, spread, True) if spread else needed


def _both(a: Mask, b: Mask) -> Mask:
    return a & b if a and b else a or b


def _is_mask(number: Value) -> bool:
    return number.op is ops.TYPECAST and number.operands[0].dtype is BOOL


def _overwrites(node: Value) -> bool:
    return node.op is ops.SCATTER and node.attrs["scatter_reduce_type"] == "invalid"


def _is_local(node: Value) -> bool:
    return node.op.pure and not node.op.collective


def _is_followed(node: Value) -> bool:
    moves = node.op in (*_REARRANGING, ops.SLICE, ops.GATHER, ops.EMBEDDING) or _overwrites(node)
    return moves or node.op.elementwise or (node.op in _REDUCTIONS and node.attrs["keep_dim"])


def _moved_back(move: Value, position: int, mask: Value) -> Value:
    """The mask of a move's operand, from the whole mask of its result."""
    operand, attrs, graph = move.operands[position], move.attrs, move.graph
    match move.op, position:
        case ops.RESHAPE, _:
            return tt.reshape(mask, operand.shape)
        case ops.PERMUTE, _:
            return tt.permute(mask, tt.inverse(attrs["permutation"]))
        case ops.REVERSE, _:
            return tt.flip(mask, attrs["dimensions"])
        case ops.CONCAT, _:
            axis = attrs["dim"]
            start = sum(part.shape[axis] for part in move.operands[:position])
            return tt.slice_axis(mask, axis, start, start + operand.shape[axis])
        case ops.PAD, _:
            begins = attrs["padding"][::2]
            return tt.slice_box(mask, begins, map(operator.add, begins, operand.shape, strict=True))
        case ops.SLICE, _:
            spans = zip(attrs["begins"], attrs["ends"], attrs["step"], strict=True)
            for axis, span in enumerate(spans):
                blank = tt.full(graph, operand.shape[: axis + 1] + mask.shape[axis + 1 :], 0, BOOL)
                mask = tt.put(blank, graph.constant(np.arange(*span), I32), mask, axis)
            return mask
        case ops.GATHER, 0:
            return _taken(partial(tt.put_along_axis, axis=attrs["dim"]), operand, move, mask)
        case ops.GATHER, _:
            return mask
        case ops.EMBEDDING, 0:
            return tt.any(mask, -1)
        case ops.EMBEDDING, _:
            return _taken(tt.put, operand, move, mask)
        case ops.SCATTER, 0:
            index = move.operands[1]
            return tt.put_along_axis(mask, index, tt.full_like(index, False, BOOL), attrs["dim"])
        case ops.SCATTER, 2:
            return tt.take_along_axis(mask, move.operands[1], attrs["dim"])
    return tt.any(mask, attrs["dim"], True)  # a scatter's index could have hit any place


def _taken(put: Callable[..., Value], table: Value, lookup: Value, mask: Value) -> Value:
    """The elements of a table that a lookup takes to where its mask is true."""
    index = lookup.operands[0 if lookup.op is ops.EMBEDDING else 1]
    return put(tt.full_like(table, 0, I32), index, tt.cast(mask, I32), combine="sum") > 0
