"""Reads MLIR text without MLIR: `parse(text) -> Module`. It knows syntax, and no dialect's meaning.

Types stay text (`tensor_of` converts one). Attributes become Python values: numbers, strings,
tuples, dicts, `Elements`, `Symbol` and `Opaque`. A unit attribute is True.
"""

from ttweave.frontends.mlir_syntax.literals import Elements, element_type, tensor_of
from ttweave.frontends.mlir_syntax.parser import parse
from ttweave.frontends.mlir_syntax.tree import (
    Block,
    Function,
    Module,
    Opaque,
    Operation,
    Port,
    Symbol,
)

__all__ = [
    "Block", "Elements", "Function", "Module", "Opaque", "Operation", "Port", "Symbol",
    "element_type", "parse", "tensor_of",
]  # fmt: skip
