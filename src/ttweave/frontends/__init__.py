"""Finds the frontend for a model. A framework is imported only when its frontend is used."""

import importlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ttweave.errors import CompileError
from ttweave.files import read_bytes

if TYPE_CHECKING:
    from ttweave.canonical_ir import Graph
    from ttweave.options import Options


@dataclass(frozen=True)
class Frontend:
    """One source format.

    `module` has `read(model, example_inputs, options) -> Graph`, where `model` is a `Path` or the
    framework's own object, and may have `run_source(model, example_inputs, options, arrays)`,
    which runs the model in its framework. A file is this frontend's by its suffix, or else by a
    `marker` in its content; an object by the top-level package of one of its classes.
    """

    name: str
    summary: str
    module: str
    suffixes: tuple[str, ...] = ()
    marker: bytes | None = None
    packages: tuple[str, ...] = ()

    def call(self, function: str, *arguments: Any) -> Any:
        try:
            return getattr(importlib.import_module(self.module), function)(*arguments)
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] not in self.packages:
                raise
            raise CompileError(
                f"the {self.name} frontend needs {error.name}: pip install 'ttweave[{self.name}]'"
            ) from None


FRONTENDS = {
    frontend.name: frontend
    for frontend in [
        Frontend(
            "stablehlo",
            "StableHLO text or bytecode, or a saved jax.export",
            "ttweave.frontends.stablehlo",
            (".mlirbc", ".stablehlo"),
            rb"ML\xefR|\b(stablehlo|chlo|vhlo)\.\w",
            ("jax", "jaxlib"),
        ),
        Frontend(
            "onnx",
            "an ONNX model",
            "ttweave.frontends.onnx",
            (
                ".onnx",
                ".onnxtxt",
                ".onnxtext",
                ".textproto",
                ".prototxt",
                ".pbtxt",
                ".txtpb",
                ".onnxjson",
            ),
            packages=("onnx",),
        ),
        Frontend(
            "torch",
            "a torch.export archive (.pt2), or torch-mlir's torch dialect",
            "ttweave.frontends.torch",
            (".pt2", ".pt", ".pth"),
            rb"!torch\.vtensor",
            ("torch",),
        ),
        Frontend(
            "forge",
            "a Forge module (.py), graph dump (.forge) or ttir.mlir",
            "ttweave.frontends.forge",
            (".py", ".forge"),
            rb'"content"\s*:',
        ),
        Frontend(
            "ttir", "tt-mlir's TTIR, or our own", "ttweave.frontends.ttir", (".ttir",), rb"ttir\.\w"
        ),
    ]
}


def as_model(model: Any) -> Any:
    """A `Path` for anything that names a file, and the object itself otherwise."""
    names_file = isinstance(model, os.PathLike) or (isinstance(model, str) and "\n" not in model)
    return Path(model) if names_file else model


def find_frontend(model: Any, name: str | None) -> Frontend:
    if name is not None:
        if name not in FRONTENDS:
            raise CompileError(f"unknown frontend {name!r}; there are {', '.join(FRONTENDS)}")
        return FRONTENDS[name]
    frontends = FRONTENDS.values()
    if isinstance(model, Path):
        found = [f for f in frontends if model.suffix.lower() in f.suffixes]
        found = found or _by_marker(read_bytes(model))
    elif isinstance(model, str | bytes):
        found = _by_marker(model.encode() if isinstance(model, str) else model)
    else:
        packages = {cls.__module__.partition(".")[0] for cls in type(model).__mro__}
        found = [f for f in frontends if packages.intersection(f.packages)]
        found = found or ([FRONTENDS["stablehlo"]] if callable(model) else [])
    if not found:
        what = model if isinstance(model, Path) else f"this {type(model).__name__}"
        raise CompileError(f"cannot tell the format of {what}; name one of {', '.join(FRONTENDS)}")
    return found[0]


def _by_marker(content: bytes) -> list[Frontend]:
    """The frontends whose marker is in the content, most often seen first."""
    counts = {f: len(re.findall(f.marker, content)) for f in FRONTENDS.values() if f.marker}
    return sorted((f for f in counts if counts[f]), key=lambda f: -counts[f])


def read(
    model: Any, example_inputs: Sequence[Any], name: str | None, options: "Options"
) -> "Graph":
    model = as_model(model)
    graph: Graph = find_frontend(model, name).call("read", model, example_inputs, options)
    return graph
