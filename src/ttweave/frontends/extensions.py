"""Op converters from other packages. They have one form, whichever frontend calls them.

Each frontend's `extension` module adapts that form to its own table.
"""

import importlib
import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ttweave import plugins
from ttweave.canonical_ir import Graph, Value
from ttweave.canonical_ir.types import TensorType
from ttweave.errors import CompileError
from ttweave.frontends import checks

EXTENSIBLE = ("onnx", "stablehlo", "torch", "ttir")


class Extension:
    """A converter function, and the check of each call against its signature."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.name = function, plugins.name_of(function)
        self.signature = inspect.signature(function, annotation_format=Format.FORWARDREF)

    def __call__(
        self,
        graph: Graph,
        operands: Sequence[Any],
        attributes: Mapping[str, Any],
        result_type: TensorType | None = None,
    ) -> list[Value]:
        keywords = dict(attributes)
        for name, context in {"graph": graph, "result_type": result_type}.items():
            if name in self.signature.parameters:
                keywords[name] = context
        try:
            self.signature.bind(*operands, **keywords)
        except TypeError as error:
            raise CompileError(
                f"its operands and attributes do not fit the extension {self.name}: {error}"
            ) from None
        before = len(graph.fresh)
        with plugins.blaming(self.name):
            made = self.function(*operands, **keywords)
        results = list(made) if isinstance(made, list | tuple) else [made]
        if not all(isinstance(result, Value) and result.graph is graph for result in results):
            raise CompileError(f"the extension {self.name} must return values, got {made!r:.80}")
        return checks.guard_lookups(graph.fresh[before:], results) if graph.condition else results


_declared: dict[str, dict[str, Extension]] = {frontend: {} for frontend in EXTENSIBLE}
_installed: dict[tuple[str, str], Extension] = {}


def converts[Function: Callable[..., Any]](
    frontend: str, *ops: str
) -> Callable[[Function], Function]:
    """Registers `function(*operands, **attributes)` for these ops of a frontend. It returns a
    `Value` for each result, and takes the place of a converter that ttweave has for the op."""
    if frontend not in EXTENSIBLE or not ops:
        raise CompileError(
            f"converts takes one of {', '.join(EXTENSIBLE)} and then op names, "
            f"got {(frontend, *ops)}"
        )

    def register(function: Function) -> Function:
        extension = Extension(function)
        for op in ops:
            before = _declared[frontend].get(op, extension)
            if before.name != extension.name:  # the same name is a reloaded module
                raise CompileError(f"{before.name} and {extension.name} both convert {op}")
            _declared[frontend][op] = extension
        return function

    return register


def install(frontend: str) -> None:
    """Hands a frontend the converters of installed packages, and those declared since last time."""
    for entry in plugins.entry_points("converters"):
        if entry.name not in EXTENSIBLE:
            raise plugins.broken(entry, f"must be named one of {', '.join(EXTENSIBLE)}")
        if entry.name == frontend:
            plugins.load(entry)
    for op, extension in _declared[frontend].copy().items():
        if _installed.get((frontend, op)) is not extension:
            importlib.import_module(f"ttweave.frontends.{frontend}.extension").add(op, extension)
            _installed[frontend, op] = extension
