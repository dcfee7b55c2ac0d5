"""All that another package needs to add a frontend, an op converter or a rewrite.

Importing `Frontend` from here does not import NumPy, so a package that declares one keeps
`ttweave --help` quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ttweave.errors import CompileError, Location
from ttweave.files import read_bytes, read_text
from ttweave.frontends import Frontend

if TYPE_CHECKING:
    from ttweave.canonical_ir import Graph, Role, Value, known, splat
    from ttweave.canonical_ir import builder as tt
    from ttweave.canonical_ir.types import DType, TensorType, dtype_of, tensor_type
    from ttweave.frontends.extensions import converts
    from ttweave.frontends.inputs import Declared, bind_inputs
    from ttweave.optimize.extensions import rewrites
    from ttweave.options import Options

__all__ = [
    "CompileError", "DType", "Declared", "Frontend", "Graph", "Location", "Options", "Role",
    "TensorType", "Value", "bind_inputs", "converts", "dtype_of", "known", "read_bytes",
    "read_text", "rewrites", "splat", "tensor_type", "tt",
]  # fmt: skip

_HOMES = {
    **dict.fromkeys(["Graph", "Role", "Value", "known", "splat"], "canonical_ir"),
    **dict.fromkeys(["DType", "TensorType", "dtype_of", "tensor_type"], "canonical_ir.types"),
    **dict.fromkeys(["Declared", "bind_inputs"], "frontends.inputs"),
    "converts": "frontends.extensions",
    "rewrites": "optimize.extensions",
    "Options": "options",
}


def __getattr__(name: str) -> Any:
    if name == "tt":
        return importlib.import_module("ttweave.canonical_ir.builder")
    if name not in _HOMES:
        raise AttributeError(f"module 'ttweave.extend' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ttweave.{_HOMES[name]}"), name)
