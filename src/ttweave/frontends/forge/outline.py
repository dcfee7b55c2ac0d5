"""What a Python file defines and imports, found with `ast`. Nothing in the file is run."""

import ast
import warnings
from collections.abc import Iterator

from ttweave.errors import CompileError, Location
from ttweave.frontends.limits import within
from ttweave.frontends.ttir.source import Source

MAX_CHARACTERS = 1 << 24
_BASES = ("ForgeModule", "PyBudaModule")


class Outline:
    """`classes` holds the methods of each class derived from ForgeModule."""

    def __init__(self, source: Source) -> None:
        self.classes: dict[str, dict[str, ast.FunctionDef]] = {}
        self.imports: dict[str, str] = {}
        for statement in _parse(source).body:
            match statement:
                case ast.Import(names):
                    self.imports |= {each.asname: each.name for each in names if each.asname}
                case ast.ImportFrom(module, names):
                    self.imports |= {a.asname or a.name: f"{module}.{a.name}" for a in names}
                case ast.ClassDef(name, bases, _, body):
                    if any(self.dotted(base).endswith(_BASES) for base in bases):
                        methods = [each for each in body if isinstance(each, ast.FunctionDef)]
                        self.classes[name] = {method.name: method for method in methods}

    def dotted(self, node: ast.expr) -> str:
        """The full name that `forge.op.Add` spells, or an empty string for other expressions."""
        parts = []
        while isinstance(node, ast.Attribute):
            parts.append(node.attr)
            node = node.value
        if not isinstance(node, ast.Name):
            return ""
        name = ".".join([self.imports.get(node.id, node.id), *reversed(parts)])
        return "forge" + name.removeprefix("pybuda") if name.startswith("pybuda.") else name

    def calls(self, class_name: str, method: str) -> Iterator[tuple[str, int]]:
        """The name and line of each call in a method."""
        if definition := self.classes[class_name].get(method):
            for node in ast.walk(definition):
                if isinstance(node, ast.Call):
                    yield self.dotted(node.func), node.lineno

    def roots(self) -> list[str]:
        """The classes that are no other's layers."""
        if len(self.classes) == 1:
            return list(self.classes)
        layers = {called for name in self.classes for called, _ in self.calls(name, "__init__")}
        return [name for name in self.classes if name not in layers]

    def source_names(self, class_name: str) -> dict[str, str]:
        """For a module with layers: each layer's parameter, and its name in the original model."""
        method = self.classes[class_name].get("process_framework_parameters")
        names = {}
        for statement in method.body if method else ():
            match statement:
                case ast.Assign(
                    [ast.Name("flattened_to_hierarchical_map")], ast.Dict(keys, places)
                ):
                    for entry in zip(keys, places, strict=True):
                        match entry:
                            case (
                                ast.Constant(str(name)),
                                ast.Tuple([ast.Constant(str(layer)), ast.Constant(str(local))]),
                            ):
                                names[f"{layer}.{local}"] = name
        return names


def _parse(source: Source) -> ast.Module:
    within(len(source.text), MAX_CHARACTERS, "the length of a Python module")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source.text)
    except SyntaxError as error:
        place = Location("", f"line {error.lineno or 1}")
        raise CompileError(f"not valid Python: {error.msg}", place) from None
    except ValueError as error:
        raise CompileError(f"not valid Python: {error}") from None
    except RecursionError, MemoryError:
        raise CompileError("the module nests too deeply for Python's parser") from None
