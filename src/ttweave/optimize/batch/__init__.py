"""`--mesh`: splits the batch of a one-chip graph among the chips.

The split is followed from the inputs through every op. Where an op mixes rows of different chips,
their terms are combined or its operands are gathered, so the results never depend on the split.
"""

import math
import operator
from dataclasses import dataclass

from ttweave.canonical_ir import Graph, Value, collectives, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.mesh import MAX_CHIPS, ONE_CHIP, Mesh, mesh_name
from ttweave.canonical_ir.ops.movement import replaced
from ttweave.canonical_ir.types import Shape
from ttweave.errors import CompileError
from ttweave.optimize.batch.inputs import batched_arguments
from ttweave.optimize.batch.rules import Split, plan

_REDUCTIONS = {
    ops.SUM: (tt.sum, collectives.add),
    ops.MEAN: (tt.mean, collectives.add),
    ops.PROD: (tt.prod, operator.mul),
    ops.MAX: (tt.max, tt.maximum),
    ops.MIN: (tt.min, tt.minimum),
    ops.ALL: (tt.all, operator.and_),
    ops.ANY: (tt.any, operator.or_),
}


def on_mesh(graph: Graph, mesh: Mesh | None) -> Graph:
    """A graph that its source has already laid out on chips stays as it is."""
    if mesh is None or mesh == ONE_CHIP or graph.mesh != ONE_CHIP:
        return graph
    if (chips := math.prod(mesh)) > MAX_CHIPS:
        raise CompileError(f"a mesh may have up to {MAX_CHIPS} chips, got {mesh_name(mesh)}")
    batched = batched_arguments(graph)
    if (batch := batched[0].shape[0]) % chips:
        raise CompileError(
            f"the batch, axis 0 of input {batched[0].attrs['argument'].name}, has size {batch}, "
            f"which does not divide among the {chips} chips of a {mesh_name(mesh)} mesh; "
            f"compile with a batch that is a multiple of {chips}"
        )
    graph.mesh = mesh
    split = Split(0, batch // chips, chips)
    return graph.copy(_Splitter(dict.fromkeys(batched, split), chips).convert)


@dataclass(slots=True)
class _Forms:
    """A value of the source in the new graph: all of it, if each chip has that without asking the
    others, and each chip's own part. With a `split` but no `part`, that is cut when needed."""

    whole: Value | None
    split: Split | None = None
    part: Value | None = None


class _Splitter:
    def __init__(self, batched: dict[Value, Split], chips: int) -> None:
        self.batched, self.chips = batched, chips
        self.forms: dict[Value, _Forms] = {}

    def convert(self, node: Value, copies: list[Value]) -> Value:
        for operand, copy in zip(node.operands, copies, strict=True):
            if operand not in self.forms:
                split = self.batched.get(operand)
                self.forms[operand] = _Forms(copy, split, split and self.cut(copy, split))
        held = [self.forms[operand] for operand in node.operands]
        if not node.op.pure:  # the host puts parts together, at no cost to the chips
            wholes = [self.joined(x) if x.part else self.whole(x, node) for x in held]
            return node.op(*wholes, **node.attrs)
        forms = self.forms[node] = self.in_parts(node, held) or self.undivided(node, held)
        cheap = node.op.elementwise or node.op.moves
        if cheap and not forms.whole and all(x.whole for x in held):
            forms.whole = self.undivided(node, held).whole  # dead, unless it saves a gather
        return forms.whole or self.part(forms, forms.split, node)

    def in_parts(self, node: Value, held: list[_Forms]) -> _Forms | None:
        """Follows the operand that would cost most to split another way."""

        def precedence(position: int) -> tuple[bool, int]:
            size = node.operands[position].size if node.op.elementwise else 0
            return bool(held[position].whole), -size

        tried = set()
        for position in sorted(range(len(held)), key=precedence):
            split = held[position].split
            if not split or (node.op is ops.CONCAT and split in tried):  # it may have thousands
                continue
            tried.add(split)
            if found := plan(node, position, split):
                parts = [self.part(x, s, node) for x, s in zip(held, found.operands, strict=True)]
                if found.result:
                    return _Forms(None, found.result, self.rebuilt(node, parts, found.result))
                return _Forms(self.combined(node, parts))
        return None

    def undivided(self, node: Value, held: list[_Forms]) -> _Forms:
        """A result that still has the batch's axis is split again for the work after it."""
        whole = node.op(*[self.whole(x, node) for x in held], **node.attrs)
        split, first = held[0].split, node.operands[0]
        if not split or isinstance(node.type, tuple) or node.rank != first.rank:
            return _Forms(whole)
        return _Forms(whole, split if node.shape[split.axis] == first.shape[split.axis] else None)

    def rebuilt(self, node: Value, parts: list[Value], split: Split) -> Value:
        def local(sizes: Shape) -> Shape:
            return replaced(sizes, split.axis, sizes[split.axis] // self.chips)

        if node.op is ops.RESHAPE:
            return tt.reshape(parts[0], local(node.shape))
        if node.op is ops.BROADCAST:
            return tt.broadcast_to(parts[0], local(node.shape))
        if node.op is ops.SLICE:
            begins, ends = local(node.attrs["begins"]), local(node.attrs["ends"])
            return tt.slice_box(parts[0], begins, ends, node.attrs["step"])
        return node.op(*parts, **node.attrs)

    def combined(self, node: Value, parts: list[Value]) -> Value:
        """Half floats are reduced in float32, so that they round once, as on one chip."""
        chips = collectives.all_chips(parts[0].graph)
        if node.op not in _REDUCTIONS:
            return collectives.all_reduce(node.op(*parts, **node.attrs), chips)
        reduce, combine = _REDUCTIONS[node.op]
        rounds = node.op in (ops.SUM, ops.MEAN, ops.PROD)
        term = reduce(tt.widened(parts[0]) if rounds else parts[0], node.attrs["dim_arg"], True)
        term = term / self.chips if node.op is ops.MEAN else term
        return tt.cast(collectives.all_reduce(term, chips, combine), node.dtype)

    def part(self, forms: _Forms, split: Split | None, user: Value) -> Value:
        if forms.part and forms.split == split:
            return forms.part
        whole = self.whole(forms, user)
        return self.cut(whole, split) if split else whole

    def whole(self, forms: _Forms, user: Value) -> Value:
        if forms.whole:
            return forms.whole
        whole = self.joined(forms)
        whole.graph.notes.append((f"the batch is gathered for {user.op}", user.location))
        return whole

    def cut(self, whole: Value, split: Split) -> Value:
        rounds = _in_rounds(whole, split.axis, split.round)
        dim = split.axis + rounds.rank - whole.rank
        part = collectives.partition(rounds, dim, collectives.all_chips(whole.graph))
        return tt.reshape(
            part, replaced(whole.shape, split.axis, whole.shape[split.axis] // self.chips)
        )

    def joined(self, forms: _Forms) -> Value:
        assert forms.part
        assert forms.split
        part, (axis, run, _) = forms.part, forms.split
        rounds = _in_rounds(part, axis, run)
        dim = axis + rounds.rank - part.rank
        whole = collectives.all_gather(rounds, dim, collectives.all_chips(part.graph))
        return tt.reshape(whole, replaced(part.shape, axis, part.shape[axis] * self.chips))


def _in_rounds(x: Value, axis: int, size: int) -> Value:
    """The axis as two, the second of this size, if it is longer."""
    if x.shape[axis] == size:
        return x
    return tt.reshape(x, (*x.shape[:axis], x.shape[axis] // size, size, *x.shape[axis + 1 :]))
