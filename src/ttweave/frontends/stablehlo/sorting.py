"""Sorting. A comparator is taken apart into keys where it can be, so that the sort is canonical."""

import math

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.graph import elementwise, post_order
from ttweave.errors import CompileError
from ttweave.frontends.decompositions.bits import total_order
from ttweave.frontends.stablehlo.converter import Site, converts, sizes

_MAX_PAIRS = 1 << 26


def _substituted(value: Value, given: dict[Value, Value]) -> Value:
    """The elementwise expression `value`, with other values for its unknowns."""
    given = dict(given)
    for node in post_order([value], given):
        operands = [given[operand] for operand in node.operands]
        if node.static or not operands:
            given[node] = node
        else:
            given[node] = (
                node.op(*operands, **node.attrs) if node.attrs else elementwise(node.op, *operands)
            )
    return given[value]


def _keys(test: Value, left: list[Value], right: list[Value]) -> list[tuple[Value, bool]] | None:
    """(key of the left element, descending), most significant first, if `test` is
    key(left) < key(right), or that `or` (they are equal `and` such a test)."""
    first, rest = test, None
    if test.op is ops.LOGICAL_OR and test.operands[1].op is ops.LOGICAL_AND:
        first, (tie, rest) = test.operands[0], test.operands[1].operands
        if tie.op is not ops.EQ or set(tie.operands) != set(first.operands):
            return None
    if first.op is not ops.LT or not all(
        n.static or n.op.elementwise for n in post_order([first], left + right)
    ):
        return None
    for descending, (key, other) in enumerate([first.operands, first.operands[::-1]]):
        mirrored = _substituted(key, dict(zip(left, right, strict=True)))
        if set(right).isdisjoint(post_order([key])) and mirrored is other:
            later = _keys(rest, left, right) if rest else []
            return None if later is None else [(key, bool(descending)), *later]
    return None


def _plain_key(key: Value, left: list[Value]) -> Value:
    """JAX sorts floats by their bits, with one zero and one NaN: that is our own order."""
    for x in left:
        if x.dtype.is_float:
            standard = tt.where(tt.isnan(x), math.nan, tt.where(tt.equal(x, 0), 0, x))
            if key is total_order(standard):
                return x
    return key


def _order_by_counting(site: Site, operands: tuple[Value, ...], axis: int) -> Value:
    """For any comparator: an element's rank is the number of those that go before it."""
    rows = [tt.moveaxis(x, axis, -1) for x in operands]
    if rows[0].size * rows[0].shape[-1] > _MAX_PAIRS:
        raise CompileError(
            "this comparator is not a comparison of keys, and the sort is too large to do without"
        )
    places = tt.iota(site.graph, rows[0].shape, -1)
    others, own = ([tt.unsqueeze(x, side) for x in (places, *rows)] for side in (-1, -2))

    def less(a: list[Value], b: list[Value]) -> Value:
        return site.map(0, *(x for pair in zip(a[1:], b[1:], strict=True) for x in pair))[0]

    ahead, behind = less(others, own), less(own, others)
    ranks = tt.count(tt.where(ahead ^ behind, ahead, others[0] < own[0]), -2)
    ranks = tt.minimum(ranks, places.shape[-1] - 1)  # no element is ahead of itself
    return tt.moveaxis(tt.put_along_axis(places, ranks, places, -1), -1, axis)


@converts("sort")
def sort(site: Site, *operands: Value, dimension: int = -1, is_stable: bool = False) -> list[Value]:
    axis = tt.axis_of(dimension, operands[0].rank)
    unknowns = site.unknowns(0)
    left = unknowns[::2]
    keys = _keys(site.map(0, *unknowns)[0], left, unknowns[1::2])
    order = None if keys else _order_by_counting(site, operands, axis)
    done: dict[Value, Value] = {}
    for key, descending in reversed(keys or ()):
        column = _substituted(_plain_key(key, left), dict(zip(left, operands, strict=True)))
        rows = tt.take_along_axis(column, order, axis) if order else column
        values, places = tt.sort(rows, axis, descending=descending)
        order, done = tt.take_along_axis(order, places, axis) if order else places, {column: values}
    assert order
    for x in operands:
        if x.dtype.is_integer and x is tt.iota(x.graph, x.shape, axis, x.dtype):
            done[x] = tt.cast(order, x.dtype)
    return [done.get(x) or tt.take_along_axis(x, order, axis) for x in operands]


@converts("chlo.top_k")
def top_k(
    _: Site, x: Value, *, k: int, is_stable: bool = True, largest: bool = True
) -> list[Value]:
    """Floats are in their total order, where a negative NaN is the smallest."""
    places = tt.top_k(total_order(x) if x.dtype.is_float else x, k, largest=largest)[1]
    return [tt.take_along_axis(x, places, -1), places]


@converts("@.stablehlo.dynamic_top_k")
def dynamic_top_k(site: Site, x: Value, k: Value, **_attrs: object) -> list[Value]:
    return top_k(site, x, k=sizes(k, "count")[0])
