"""Canonical TTIR: the one graph that every frontend builds and every later stage reads."""

from ttweave.canonical_ir.evaluation import evaluate, known, splat
from ttweave.canonical_ir.graph import Argument, Graph, Operand, Role, Value
from ttweave.canonical_ir.printer import print_graph
from ttweave.canonical_ir.verifier import verify

__all__ = [
    "Argument", "Graph", "Operand", "Role", "Value", "evaluate", "known", "print_graph", "splat",
    "verify",
]  # fmt: skip
