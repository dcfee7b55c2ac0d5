"""Settles the order of commutative operands that are equally heavy, so that a + b and b + a print
and run alike."""

from ttweave.canonical_ir import Graph, Value


def order_operands(graph: Graph) -> None:
    """The longer computation goes first, since its result then need not wait; of two as long, that
    of the earlier input. Nothing else may be rewriting the graph."""
    ranks: dict[Value, tuple[int, int]] = {
        argument: (0, -position) for position, argument in enumerate(graph.arguments)
    }
    for node in graph.nodes():
        if node.static or not node.operands:
            continue
        found = [ranks[operand] for operand in node.operands if not operand.static]
        length, origin = max(found, default=(0, 0))
        ranks[node] = length + 1, origin
        if node.op.commutative and len(found) == 2 and found[0] < found[1]:
            a, b = node.operands
            node.operands = [b, a] if a.size == b.size else [a, b]
