"""Gathers elementwise ops, and reductions along rows, into regions. Each becomes one node, which
runs as kernels of our own. An op stays as it is where TT-NN has one that is exact and as fast.

The graph is walked from its results. A node's depth counts the kernels between it and them, and
it joins the deepest of its users if it can. Depth then falls along every edge between two groups,
so the groups have no cycle.
"""

from collections.abc import Iterable, Sequence

from ttweave.canonical_ir import Graph, Value, ops
from ttweave.canonical_ir.types import BF16, Shape
from ttweave.device_ir import ops as ttnn
from ttweave.lowering.region_builder import Outline, cycles, is_row_reduction
from ttweave.optimize.driver import joined, substitute_all

_CHEAP = 24  # cycles for each vector, of an op that may be computed more than once
_SHORT_CHAIN = 2  # so many bfloat16 ops take less time on the matrix unit, and can stay on shards
_HUGE, _PIECE = 1024, 32
"""Each trial of a fit takes time in proportion to the group, so a huge one is cut up small."""


class _Group:
    """`members` are in reverse order. Each has the `domain` as its shape, or one column of it, or
    is broadcast to it."""

    __slots__ = ("domain", "members", "reduces")

    def __init__(self, domain: Shape) -> None:
        self.domain, self.reduces = domain, False
        self.members: list[Value] = []


def fuse_regions(graph: Graph) -> None:
    nodes = graph.nodes()
    order = {node: index for index, node in enumerate(nodes)}
    candidates = {node: cost for node in nodes if (cost := cycles(node)) is not None}
    outlines = []
    for members in _groups(nodes, candidates, order, bounded=False):
        if _suits_ttnn(members):
            continue
        if (outline := Outline(members)).fits():
            outlines.append(outline)
            continue
        parts = _groups(members, {n: candidates[n] for n in members}, order, bounded=True)
        outlines += [Outline(part) for part in parts if not _suits_ttnn(part)]
    replaced: list[tuple[Value, Value]] = []
    for outline in outlines:
        working = [node.location for node in outline.members if node.op is not ttnn.RETYPE]
        graph.location = joined(working, working[-1].place)
        replaced += zip(outline.results, outline.node(), strict=True)
    substitute_all(replaced)


def _suits_ttnn(members: list[Value]) -> bool:
    working = [node for node in members if node.op is not ttnn.RETYPE]
    if len(working) > 1:
        is_short = len(working) <= _SHORT_CHAIN and all(node.dtype is BF16 for node in working)
        return is_short and all(map(_is_exact_in_ttnn, working))
    return all(map(_is_exact_in_ttnn, working))


def _is_exact_in_ttnn(node: Value) -> bool:
    if node.op is ops.TYPECAST:
        return node.dtype.is_float
    is_tanh_form = node.op is ops.GELU and node.attrs["approximate"] != "none"
    return (node.op, node.dtype) in ttnn.EXACT and not is_tanh_form


def _domains(nodes: Iterable[Value]) -> tuple[dict[Value, Shape], set[Value]]:
    """What each node is computed over, and the nodes that follow from a reduction."""
    domains: dict[Value, Shape] = {}
    reduced: set[Value] = set()
    for node in nodes:
        shape = domains[node] = node.type.shape
        if is_row_reduction(node):
            domains[node] = node.operands[0].shape
            reduced.add(node)
        elif not reduced.isdisjoint(node.operands):
            for over in (domains[x] for x in node.operands if x in reduced):
                if over[:-1] == shape[:-1] and shape[-1] in (1, over[-1]):
                    domains[node] = over
                    reduced.add(node)
    return domains, reduced


def _groups(
    nodes: Sequence[Value], costs: dict[Value, int], order: dict[Value, int], *, bounded: bool
) -> list[list[Value]]:
    """`costs` has the nodes that may be in a group. If `bounded`, each group fits one kernel."""
    domains, reduced = _domains(costs)
    most = _PIECE if len(costs) > _HUGE else _HUGE
    depths: dict[Value, int] = {}
    groups: dict[Value, _Group] = {}
    for node in reversed(nodes):
        users = [user for user in node.users if user in depths]
        depth = max([depths[user] for user in users], default=0)
        if node not in costs:
            depths[node] = depth + 1
            continue
        deepest = [user for user in users if depths[user] == depth]
        targets = list({groups.get(user): None for user in deepest})
        is_cheap = costs[node] <= _CHEAP
        # A smaller value is computed again for each element, so it cannot also be a result.
        may_repeat = is_cheap and not bounded and node not in reduced and len(targets) == 1
        may_repeat = may_repeat and len(deepest) == len(node.users)
        joins = [
            group
            for group in targets
            if group
            and group.members[0].static == node.static
            and (group.domain == domains[node] or (may_repeat and _broadcasts(node, group)))
            and (is_cheap or node in reduced or not group.reduces)
        ]
        if len(joins) < len(targets) or (bounded and not _fit_together(node, joins, order, most)):
            joins = []
        group = max(joins, key=lambda g: len(g.members)) if joins else _Group(domains[node])
        for other in joins:
            if other is not group:
                group.members += other.members
                group.reduces |= other.reduces
                groups |= dict.fromkeys(other.members, group)
        group.members.append(node)
        group.reduces |= is_row_reduction(node)
        groups[node], depths[node] = group, depth if joins else depth + 1
    distinct = dict.fromkeys(reversed(groups.values()))
    return [sorted(group.members, key=order.__getitem__) for group in distinct]


def _broadcasts(node: Value, group: _Group) -> bool:
    return all(own in (1, size) for own, size in zip(node.shape, group.domain, strict=True))


def _fit_together(node: Value, groups: list[_Group], order: dict[Value, int], most: int) -> bool:
    members = [node, *(member for group in groups for member in group.members)]
    return len(members) <= most and Outline(sorted(members, key=order.__getitem__)).fits()
