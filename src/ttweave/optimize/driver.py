"""The one worklist driver. It owns traversal, replacement, folding, merging and dead code, and
keeps the rules that round differently away from the values that reach a decision."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

from ttweave.canonical_ir import Graph, Value
from ttweave.canonical_ir.op import Op
from ttweave.errors import CompileError, Location
from ttweave.optimize.decisions import Care, decisive_values, pass_on

_WIDE = 16  # operands
_MOST_NAMED = 8  # source ops in one location

type Rule = Callable[[Value], Value | Mapping[Value, Value] | None]
"""Looks at a node, and returns an equal value built from its operands, or None. One that replaces
several nodes at once returns a mapping. Nodes that it builds and does not use are dropped."""

type _Positions = dict[Value, dict[Value, list[int]]]
"""For each node with many operands, where each operand stands among them."""


class Rules:
    """Rules by the op at their root, tried in the order of definition. Sets add up with `+`."""

    def __init__(self) -> None:
        self.by_op: dict[Op, list[Rule]] = {}
        self.barred_from: dict[Rule, Care] = {}  # the least care that keeps a rule away

    def on(self, *ops: Op, rounds: bool = False, rescales: bool = False) -> Callable[[Rule], Rule]:
        """Registers a rule, which must keep every bit unless it declares otherwise.

        One that `rounds` may change the last places of a float, or the sign of a zero. One that
        `rescales` may also overflow or underflow at another point than the source does.
        """

        def register(rule: Rule) -> Rule:
            if rounds or rescales:
                self.barred_from[rule] = Care.RANGE if rescales else Care.FORMULA
            for op in ops:
                self.by_op.setdefault(op, []).append(rule)
            return rule

        return register

    def allows(self, rule: Rule, care: Care) -> bool:
        return rule not in self.barred_from or care < self.barred_from[rule]

    def __add__(self, other: Rules) -> Rules:
        both = Rules()
        both.barred_from = self.barred_from | other.barred_from
        for op, rules in [*self.by_op.items(), *other.by_op.items()]:
            both.by_op.setdefault(op, []).extend(rules)
        return both


def rewrite(graph: Graph, rules: Rules) -> None:
    """Applies the rules until none fires, operands before their users.

    Only pure nodes are merged, folded or dropped, so effects keep their number and their order.
    """
    nodes = _live_nodes(graph)
    cares = decisive_values(nodes) if rules.barred_from else {}
    refused: dict[Value, Care] = {}
    while nodes:
        refused |= _apply_rules(graph, rules, nodes[::-1], cares)
        if not refused:
            break
        # A decision may have gone since, as the comparisons inside a recognised function do.
        cares = decisive_values(live := graph.nodes())
        nodes = [n for n in live if n in refused and (n not in cares or cares[n] < refused[n])]
        for node in nodes:
            del refused[node]


def _apply_rules(
    graph: Graph, rules: Rules, stack: list[Value], cares: dict[Value, Care]
) -> dict[Value, Care]:
    """Empties the stack. Returns the nodes on which a rule was refused, each with its care."""
    by_op, refused = rules.by_op, {}
    positions: _Positions = {}
    while stack:
        node = stack.pop()
        node.queued = False
        if not node.operands:
            continue
        graph.location = node.location
        found: Value | Mapping[Value, Value] | None = None
        try:
            if node.key is None and node.op.pure:
                found = _intern(node)
            for rule in by_op.get(node.op, ()) if found is None else ():
                found = rule(node)
                if found is not None and found is not node:
                    if node not in cares or rules.allows(rule, cares[node]):
                        break
                    refused[node] = cares[node]
                found = None
                if graph.fresh:
                    _settle(graph, stack)
        except CompileError as error:
            raise error.at(node.location) from None
        if found is not None:
            pairs = [(node, found)] if isinstance(found, Value) else list(found.items())
            for old, new in pairs:
                if old in cares:
                    pass_on(cares, old, new)
                _redirect(old, new, stack, positions)
            erased: list[Value] = []
            for old, _ in pairs:
                _erase(old, stack, erased)
            if len(erased) > (0 if node.op.moves else 1):  # more than the node itself
                _credit(erased, node)
            _settle(graph, stack)
    return refused


def joined(locations: Iterable[Location], place: str) -> Location:
    """The location of one op that does the work of several: their names with " + " between."""
    return Location(_joined_names(tuple([each.op for each in locations])), place)


@lru_cache(1024)
def _joined_names(ops: tuple[str, ...]) -> str:
    names = dict.fromkeys(name for op in ops for name in op.split(" + ") if name)
    return " + ".join([*names][:_MOST_NAMED])


def substitute(old: Value, new: Value) -> None:
    """Makes the users of `old` read `new`. The next `rewrite` merges and folds them."""
    _redirect(old, new, [], None)


def substitute_all(pairs: Iterable[tuple[Value, Value]]) -> None:
    """`substitute` for each (old, new) in turn, in linear time even if one node reads them all."""
    positions: _Positions = {}
    for old, new in pairs:
        _redirect(old, new, [], positions)


def repoint(root: Value, value: Value) -> None:
    """Makes a root read `value`, which may have another type."""
    del root.operands[0].users[root]
    root.operands, value.users[root] = [value], None


def _live_nodes(graph: Graph) -> list[Value]:
    """Forgets the nodes that no root needs, and queues the others."""
    nodes = graph.nodes()
    for node in (*graph.arguments, *nodes):
        node.users = {}
        node.queued = True
    for node in nodes:
        for operand in node.operands:
            operand.users[node] = None
    graph.table = {node.key: node for node in nodes if node.key}
    graph.fresh.clear()
    return nodes


def _intern(node: Value) -> Value | None:
    """Files a node whose operands changed, or returns its twin or its constant."""
    graph, op = node.graph, node.op
    key = (op, op.attr_values(node.attrs), *node.operands)
    if found := graph.table.get(key) or graph.fold(op, node.operands, node.attrs, node.type):
        return found
    node.key, graph.table[key] = key, node
    node.static = all(operand.static for operand in node.operands)
    return None


def _unfile(node: Value) -> None:
    if node.key:
        del node.graph.table[node.key]
        node.key = None


def _queue(node: Value, stack: list[Value]) -> None:
    if not node.queued:
        node.queued = True
        stack.append(node)


def _replace_among_many(user: Value, old: Value, new: Value, positions: _Positions) -> None:
    """Keeps an index of the operands' positions, so that replacing all of them stays linear."""
    if (places := positions.get(user)) is None:
        places = positions[user] = {}
        for position, operand in enumerate(user.operands):
            places.setdefault(operand, []).append(position)
    for position in places.pop(old):
        user.operands[position] = new
        places.setdefault(new, []).append(position)


def _redirect(old: Value, new: Value, stack: list[Value], positions: _Positions | None) -> None:
    assert new.type == old.type, f"a rewrite turned {old} into {new}"
    for user in old.users:
        _unfile(user)
        if len(user.operands) > _WIDE and positions is not None:
            _replace_among_many(user, old, new, positions)
        else:
            user.operands = [new if operand is old else operand for operand in user.operands]
        new.users[user] = None
        _queue(user, stack)
    old.users = {}


def _erase(node: Value, stack: list[Value] | None, erased: list[Value]) -> None:
    """Drops an unused node, and what only it used. With a `stack`, a value that is left with one
    user has that user looked at again. `erased` gains those that did arithmetic in each call."""
    dead = [node]
    while dead:
        node = dead.pop()
        _unfile(node)
        if node.operands and not (node.static or node.op.moves):
            erased.append(node)
        operands, node.operands = node.operands, []
        for operand in operands:
            if operand.users.pop(node, True) is not None:
                continue
            if not operand.users:
                dead.append(operand)
            elif stack is not None and len(operand.users) == 1:
                _queue(next(iter(operand.users)), stack)


def _credit(erased: list[Value], root: Value) -> None:
    """What a rule built in place of ops that compute names them all, at the place of the last."""
    last = erased[0] if root.op.moves else root
    location = joined([node.location for node in reversed(erased)], last.location.place)
    for new in root.graph.fresh:
        if not (new.static or new.op.moves):
            new.location = location


def _settle(graph: Graph, stack: list[Value]) -> None:
    """Queues the nodes that a rule built and used, and drops the rest."""
    for node in reversed(graph.fresh):
        if node.users or not node.op.pure:
            _queue(node, stack)
        else:
            _erase(node, None, [])
    graph.fresh.clear()
