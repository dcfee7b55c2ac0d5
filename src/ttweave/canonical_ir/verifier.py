"""Checks a graph against the type rules and against its own bookkeeping."""

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.graph import Graph
from ttweave.errors import CompileError


def verify(graph: Graph) -> None:
    """Raises `CompileError` at the first node that is ill-formed."""
    arguments = set(graph.arguments)
    defined = set()
    for node in graph.nodes():
        try:
            for operand in node.operands:
                if operand not in defined or operand.graph is not graph:
                    raise CompileError(f"{node.op} reads a value before its definition")
                if node not in operand.users:
                    raise CompileError(f"{node.op} is missing from the users of its operand")
            if node.attrs.keys() != node.op.attrs.keys():
                raise CompileError(f"{node.op} takes {[*node.op.attrs]}, got {[*node.attrs]}")
            if node.op is ops.ARGUMENT:
                if node not in arguments:
                    raise CompileError("an argument is missing from the graph's signature")
            elif node.op.infer(*[o.type for o in node.operands], **node.attrs) != node.type:
                raise CompileError(f"{node.op} cannot give {node.type} from its operands")
        except CompileError as error:
            raise error.at(node.location) from None
        defined.add(node)
