"""Prints a graph in tt-mlir's TTIR syntax, one operation a line."""

from collections.abc import Callable, Hashable, Mapping

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.graph import Graph, Role, Value, post_order
from ttweave.canonical_ir.mlir_text import (
    SPELLINGS,
    dictionary,
    location_suffix,
    module_header,
    properties,
    quoted,
    spell,
)
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.stand_ins import MARK, needs_stand_in, stand_in


def _segments(node: Value, optional: int, required: int = 1) -> dict[str, str]:
    present = [1 if i < len(node.operands) else 0 for i in range(required + optional)]
    return {"operandSegmentSizes": str(SPELLINGS["i32 array"](present))}


def _norm(node: Value) -> dict[str, str]:
    return {"normalized_shape": f"array<i64: {node.shape[-1]}>", **_segments(node, 2)}


def _repeats(node: Value) -> dict[str, str]:
    sizes = zip(node.operands[0].shape, node.shape, strict=True)
    repeats = [after if before == 1 else 1 for before, after in sizes]
    return {"broadcast_dimensions": str(SPELLINGS["i64 array"](repeats))}


def _adding(_: Value) -> dict[str, str]:
    return {"reduce_type": str(SPELLINGS["reduction"]("sum"))}


# Attributes that tt-mlir asks for, and that the canonical form fixes or implies.
_IMPLIED: dict[Op, Callable[[Value], dict[str, str]]] = {
    ops.ALL_REDUCE: _adding,
    ops.REDUCE_SCATTER: _adding,
    ops.BROADCAST: _repeats,
    ops.LAYER_NORM: _norm,
    ops.RMS_NORM: _norm,
    ops.ATTENTION: lambda node: _segments(node, 2, 3),
    ops.SOFTMAX: lambda _: {"numericStable": "true"},
    ops.SORT: lambda _: {"stable": "true"},
    ops.MAX_POOL2D: lambda _: {"ceil_mode": "false"},
}
HIGHEST_PRECISION = "ttweave.highest_precision"


def print_graph(graph: Graph, *, locations: bool = True, stand_ins: bool = True) -> str:
    """The graph as a module. New state follows the results, marked `ttweave.updates`. Without
    `stand_ins`, each op is spelled as itself, which is shorter but which tt-mlir may refuse."""
    return print_graphs({"main": graph}, locations=locations, stand_ins=stand_ins)


def print_graphs(
    graphs: Mapping[str, Graph], *, locations: bool = True, stand_ins: bool = True
) -> str:
    """A module with a function for each name, and then the stand-ins that they call."""
    callees = _Callees() if stand_ins else None
    body = [
        line for name, each in graphs.items() for line in _function(name, each, locations, callees)
    ]
    body += callees.lines if callees else []
    return "\n".join([module_header(next(iter(graphs.values())).mesh), *body, "}\n"])


class _Callees:
    """Nodes that differ only in their operands share a stand-in."""

    def __init__(self) -> None:
        self.names: dict[Hashable, str] = {}
        self.lines: list[str] = []

    def name(self, node: Value) -> str:
        attrs = node.op.pure and node.op.attr_values(node.attrs)
        key = (node.op, attrs, *(operand.type for operand in node.operands))
        if key not in self.names:
            self.names[key] = f"ttweave.{node.op.name}.{len(self.names)}"
            self.lines += _function(self.names[key], stand_in(node), False, None, private=True)
        return self.names[key]


def _application(node: Value, operands: str, callees: _Callees | None) -> str:
    attrs = spell({**node.op.attrs, **node.op.optional}, node.attrs)
    if callees and needs_stand_in(node):
        marks = dictionary(attrs | {MARK: f'"{node.op}"'})
        return f'"func.call"({operands}) <{{callee = @{callees.name(node)}}}> {marks}'
    attrs |= _IMPLIED[node.op](node) if node.op in _IMPLIED else {}
    return f'"{node.op}"({operands}){properties(attrs)}'


def _function(
    name: str, graph: Graph, locations: bool, callees: _Callees | None, *, private: bool = False
) -> list[str]:
    names = {argument: f"%arg{i}" for i, argument in enumerate(graph.arguments)}
    lines, count = [], 0
    returned = graph.outputs + [root for root in graph.roots if root.op is ops.UPDATE]
    effects = [root for root in graph.roots if root.op not in (ops.OUTPUT, ops.UPDATE)]
    for node in post_order(effects + returned):
        if node.op in (ops.ARGUMENT, ops.OUTPUT, ops.UPDATE):
            continue
        if node.op is ops.RESULT:
            names[node] = f"{names[node.operands[0]]}#{node.attrs['index']}"
            continue
        target, result = "", "()"
        if node.op.pure:
            names[node], count = f"%{count}", count + 1
            target, result = f"{names[node]} = ", str(node.type)
            if isinstance(node.type, tuple):
                target = f"{names[node]}:{len(node.type)} = "
        operands = ", ".join(names[operand] for operand in node.operands)
        types = ", ".join(str(operand.type) for operand in node.operands)
        lines.append(
            f"    {target}{_application(node, operands, callees)} : ({types}) -> {result}"
            + (location_suffix(node.location) if locations else "")
        )
    arguments = ", ".join(
        f"{names[a]}: {a.type if private else _argument(a)}" for a in graph.arguments
    )
    head = f"func.func {'private ' * private}@{name}"
    marks = f" attributes {{{HIGHEST_PRECISION}}}" if graph.highest_precision else ""
    values = ", ".join(names[root.operands[0]] for root in returned)
    types = ", ".join(str(root.type) for root in returned)
    return [
        f"  {head}({arguments}) -> ({', '.join(map(_result, returned))}){marks} {{",
        *lines,
        f"    return {values} : {types}" if returned else "    return",
        "  }",
    ]


def _argument(value: Value) -> str:
    argument = value.attrs["argument"]
    kind = "parameter" if argument.role is Role.PARAMETER else "input"
    attrs = (
        f"ttcore.argument_type = #ttcore.argument_type<{kind}>, ttir.name = {quoted(argument.name)}"
    )
    return f"{value.type} {{{attrs}{', ttweave.state' if argument.role is Role.STATE else ''}}}"


def _result(root: Value) -> str:
    if root.op is ops.UPDATE:
        return f"{root.type} {{ttweave.updates = {quoted(root.attrs['state'].name)}}}"
    name = root.attrs["name"]
    return f"{root.type} {{ttir.name = {quoted(name)}}}" if name else str(root.type)
