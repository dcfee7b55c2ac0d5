"""Rewrites from other packages. The driver trusts a rule, so each result is checked here."""

from collections.abc import Callable

from ttweave import plugins
from ttweave.canonical_ir import Graph, Value
from ttweave.canonical_ir.op import OPS, Op
from ttweave.errors import CompileError
from ttweave.optimize.driver import Rules, rewrite

_REWRITES_PER_NODE = 100
type _Rewrite = Callable[[Value], Value | None]
_declared: dict[tuple[str, Op], _Rewrite] = {}


def rewrites[Function: _Rewrite](*ops: str) -> Callable[[Function], Function]:
    """Registers `function(node)` for the nodes of these ops, named as in `--emit ttir`. It returns
    an equal value that is built from the node's operands, or None."""
    roots = [OPS.get(op.removeprefix("ttir.")) for op in ops]
    if not roots or not all(root and root.pure for root in roots):
        raise CompileError(f"rewrites takes the names of pure ops of canonical TTIR, got {ops}")

    def register(function: Function) -> Function:
        _declared.update({(plugins.name_of(function), root): function for root in roots if root})
        return function

    return register


def apply_extensions(graph: Graph) -> None:
    for entry in plugins.entry_points("rewrites"):
        plugins.load(entry)
    if not _declared:
        return
    rules, budget = Rules(), _REWRITES_PER_NODE * len(graph.nodes())

    def checked(name: str, function: _Rewrite) -> _Rewrite:
        def rule(node: Value) -> Value | None:
            nonlocal budget
            if not isinstance(node.type, tuple):
                with plugins.blaming(name):
                    found = function(node)
                if found is not None and found is not node:
                    budget -= 1
                    if fault := "never ends" if budget < 0 else _fault(node, found):
                        raise CompileError(f"the rewrite {name} {fault}")
                    return found
            return None

        return rule

    for (name, op), function in _declared.copy().items():
        rules.on(op)(checked(name, function))
    rewrite(graph, rules)


def _fault(node: Value, found: object) -> str | None:
    if not isinstance(found, Value) or found.graph is not node.graph:
        return f"must return a value or None, got {found!r:.80}"
    if found.type is not node.type:
        return f"turns {node.type} into {found.type}"
    fresh, pending = set(node.graph.fresh), [found]
    while pending:
        operands = pending.pop().operands
        if node in operands:
            return "builds on the node that it replaces; build on its operands"
        pending += fresh.intersection(operands)
        fresh.difference_update(operands)
    return None
