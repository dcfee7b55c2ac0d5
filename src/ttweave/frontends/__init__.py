"""Finds the frontend for a model. A framework is imported only when its frontend is used."""

import importlib
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ttweave import plugins
from ttweave.errors import CompileError
from ttweave.files import read_bytes

if TYPE_CHECKING:
    from ttweave.canonical_ir import Graph
    from ttweave.options import Options

type Reading = Callable[[Options], Graph]
"""Gives a new graph of one model in each call, for the sizes and the state in the options."""

_READING = threading.RLock()
"""One model is read at a time. `torch.export` patches Torch while it runs, the modules that JAX
lowers share MLIR contexts, and the filters of `warnings` are global. It costs no throughput, as
reading holds the GIL."""


@dataclass(frozen=True)
class Frontend:
    """One source format.

    `module` has `read(model, example_inputs, options) -> Graph`, where `model` is a `Path` or the
    framework's own object, and may have `run_source(model, example_inputs, options, arrays)`,
    which runs the model in its framework. A file is this frontend's by its suffix, or else by a
    `marker` in its content; an object by the top-level package of one of its classes. If one of
    those `packages` is missing, the user is told to pip install `requirement`.
    """

    name: str
    summary: str
    module: str
    suffixes: tuple[str, ...] = ()
    marker: bytes | None = None
    packages: tuple[str, ...] = ()
    requirement: str | None = None

    @property
    def is_built_in(self) -> bool:
        return FRONTENDS.get(self.name) is self

    def runs_source(self) -> bool:
        return self.has("run_source")

    def has(self, function: str) -> bool:
        with self._opened() as module:
            return hasattr(module, function)

    def call(self, function: str, *arguments: Any) -> Any:
        with self._opened() as module:
            return getattr(module, function)(*arguments)

    @contextmanager
    def _opened(self) -> Iterator[ModuleType]:
        from ttweave.frontends import extensions

        with _READING, nullcontext() if self.is_built_in else plugins.blaming(self.module):
            try:
                module = importlib.import_module(self.module)
                if self.is_built_in:
                    extensions.install("ttir" if self.name == "forge" else self.name)
                yield module
            except ModuleNotFoundError as error:
                if (package := (error.name or "").partition(".")[0]) not in self.packages:
                    raise
                wanted = f"ttweave[{self.name}]" if self.is_built_in else self.requirement
                raise CompileError(
                    f"the {self.name} frontend needs {error.name}: "
                    f"pip install '{wanted or package}'"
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


def frontend_names() -> list[str]:
    """Ours, then those of other packages, which are not imported for this."""
    return [*dict.fromkeys([*FRONTENDS, *(e.name for e in plugins.entry_points("frontends"))])]


def named_frontend(name: str) -> Frontend:
    if name in FRONTENDS:
        return FRONTENDS[name]
    entries = [entry for entry in plugins.entry_points("frontends") if entry.name == name]
    if not entries:
        raise CompileError(f"unknown frontend {name!r}; there are {', '.join(frontend_names())}")
    if entries[1:]:
        raise plugins.broken(entries[1], f"has the name of one in {plugins.package_of(entries[0])}")
    found = plugins.load(entries[0])
    if not isinstance(found, Frontend) or found.name != name:
        raise plugins.broken(entries[0], f"is not a ttweave.extend.Frontend named {name!r}")
    if isinstance(found.suffixes, str) or isinstance(found.packages, str):
        raise plugins.broken(entries[0], "needs tuples for its suffixes and packages")
    try:
        re.compile(b"" + (found.marker or b""))
    except (re.error, TypeError) as error:
        raise plugins.broken(entries[0], f"needs a bytes pattern as marker ({error})") from None
    return found


def find_frontend(model: Any, name: str | None) -> Frontend:
    """Another package's frontend that is broken does not stand in the way of the others."""
    if name is not None:
        return named_frontend(name)
    if isinstance(model, Path) and (found := _by_suffix(model, FRONTENDS.values())):
        return found[0]
    frontends, faults = [], []
    for each in frontend_names():
        try:
            frontends.append(named_frontend(each))
        except CompileError as error:
            faults.append(error.reason)
    if isinstance(model, Path):
        found = _by_suffix(model, frontends) or _by_marker(read_bytes(model), frontends)
    elif isinstance(model, str | bytes):
        content = model.encode(errors="replace") if isinstance(model, str) else model
        found = _by_marker(content, frontends)
    else:
        packages = [cls.__module__.partition(".")[0] for cls in type(model).__mro__]
        found = [f for package in packages for f in frontends if package in f.packages]
        found = found or ([FRONTENDS["stablehlo"]] if callable(model) else [])
    if not found:
        what = model if isinstance(model, Path) else f"this {type(model).__name__}"
        names = ", ".join(frontend.name for frontend in frontends)
        raise CompileError(
            "\nAlso, ".join([f"cannot tell the format of {what}; name one of {names}", *faults])
        )
    return found[0]


def _by_suffix(path: Path, frontends: Iterable[Frontend]) -> list[Frontend]:
    return [f for f in frontends if path.suffix.lower() in map(str.lower, f.suffixes)]


def _by_marker(content: bytes, frontends: Iterable[Frontend]) -> list[Frontend]:
    """The frontends whose marker is in the content, most often seen first."""
    counts = [(len(re.findall(f.marker, content)), f) for f in frontends if f.marker]
    return [f for count, f in sorted(counts, key=lambda pair: -pair[0]) if count]


def reading(
    model: Any, example_inputs: Sequence[Any], name: str | None, options: Options
) -> Reading:
    """Parses the model and opens its weights. One of our frontends may have `parse_once`, which
    takes what its `read` takes, and gives the model and examples in a form that is quick to read.
    """
    from ttweave.canonical_ir import Graph, verify

    model = as_model(model)
    frontend = find_frontend(model, name)
    if frontend.is_built_in and frontend.has("parse_once"):
        model, example_inputs = frontend.call("parse_once", model, example_inputs, options)
    weights = None

    def read(options: Options) -> Graph:
        nonlocal weights
        graph = frontend.call("read", model, example_inputs, options)
        if not isinstance(graph, Graph):
            raise CompileError(f"{frontend.module}.read must return a Graph, got {graph!r:.80}")
        if not frontend.is_built_in:
            verify(graph)
        if options.weights:
            from ttweave.frontends.weights import bind_weights, read_weights

            bind_weights(graph, weights := weights or read_weights(options.weights))
        return graph

    return read


def read(model: Any, example_inputs: Sequence[Any], name: str | None, options: Options) -> Graph:
    return reading(model, example_inputs, name, options)(options)
