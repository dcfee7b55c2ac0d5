"""Compiles StableHLO, ONNX, PyTorch and Forge models to TT-NN programs for Tenstorrent cards."""

import importlib
import threading
from typing import TYPE_CHECKING, Any

from ttweave.errors import CompileError

if TYPE_CHECKING:
    from ttweave.compiler import Executable, compile
    from ttweave.integrations.generation.generator import TextGenerator
    from ttweave.integrations.jax_jit import jit
    from ttweave.runtime import Model, check, load
    from ttweave.runtime.resident import DeviceArray
    from ttweave.tools.inspection import inspect
    from ttweave.tools.verification import verify

__all__ = [
    "CompileError", "DeviceArray", "Executable", "Model", "TextGenerator", "check", "compile",
    "inspect", "jit", "load", "verify",
]  # fmt: skip

# Loaded on first use, so that `ttweave --help` does not wait for NumPy.
_HOMES = {
    "compile": "compiler",
    "Executable": "compiler",
    "Model": "runtime",
    "DeviceArray": "runtime.resident",
    "check": "runtime",
    "load": "runtime",
    "inspect": "tools.inspection",
    "verify": "tools.verification",
    "jit": "integrations.jax_jit",
    "TextGenerator": "integrations.generation.generator",
}
_IMPORTING = threading.RLock()  # threads that enter one package by two modules can deadlock


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ttweave' has no attribute {name!r}")
    with _IMPORTING:
        if _HOMES[name] != "compiler":
            importlib.import_module("ttweave.runtime")  # by its root, as `Executable.load` does
        return getattr(importlib.import_module(f"ttweave.{_HOMES[name]}"), name)
