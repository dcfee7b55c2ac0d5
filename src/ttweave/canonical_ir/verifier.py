"""Checks a graph against the type rules and against its own bookkeeping."""

from typing import Any

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.graph import Graph, Value
from ttweave.canonical_ir.types import BF16, F32, tensor_type
from ttweave.errors import CompileError


def _fits(node: Value, inferred: Any) -> bool:
    """A root keeps its declared type when lowering holds its bfloat16 in float32."""
    is_widened = (
        not node.op.pure and node.dtype is BF16 and inferred is tensor_type(node.shape, F32)
    )
    return bool(inferred == node.type or is_widened)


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
            if node.attrs.keys() - node.op.optional.keys() != node.op.attrs.keys():
                raise CompileError(f"{node.op} takes {[*node.op.attrs]}, got {[*node.attrs]}")
            if node.op is ops.ARGUMENT:
                if node not in arguments:
                    raise CompileError("an argument is missing from the graph's signature")
            elif not _fits(node, node.op.infer(*[o.type for o in node.operands], **node.attrs)):
                raise CompileError(f"{node.op} cannot give {node.type} from its operands")
        except CompileError as error:
            raise error.at(node.location) from None
        defined.add(node)
