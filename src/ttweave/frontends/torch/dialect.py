"""Reads torch-mlir's `torch` dialect, as text with value semantics. Its ops are ATen's."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ttweave.errors import CompileError, Location
from ttweave.frontends import mlir_syntax
from ttweave.frontends.limits import check_shape
from ttweave.frontends.mlir_syntax import Elements, Function, Module, Operation
from ttweave.frontends.torch.arrays import TO_TORCH
from ttweave.frontends.torch.operators import scalar_type
from ttweave.frontends.torch.program import Block, Input, Kind, Node, Output, Program, Recorded, Ref

_TENSOR = re.compile(r"!torch\.vtensor<\s*\[([0-9?,\s]{0,400})\]\s*,\s*(\S+?)\s*>")
# Two custom forms that the generic parser does not read.
_BINDING = re.compile(
    r"torch\.bind_symbolic_shape\s+(\S+),\s*\[([^\]\n]*)\],\s*affine_map<\(\)(?:\[[^\]\n]*\])?"
    r"\s*->\s*\(([^\n]*?)\)>[^\n]*"
)
_CAST = re.compile(r"(= torch\.[\w.]+ %\S+ : \S+) to (?=!torch)")
_RENAMED = {
    "prim.ListConstruct": "operator.list", "prim.TupleConstruct": "operator.list",
    "prim.TupleIndex": "operator.getitem", "aten.__getitem__.t": "operator.getitem",
    "aten.Int.Tensor": "aten.item.default", "aten.Float.Tensor": "aten.item.default",
    "aten.Bool.Tensor": "aten.item.default", "aten.IntImplicit": "aten.item.default",
    "aten.FloatImplicit": "aten.item.default", "aten.ScalarImplicit": "aten.item.default",
    "runtime.assert": "aten._assert_scalar.default",
    "aten.Bool.int": "operator.pos", "aten.Bool.float": "operator.pos",
}  # fmt: skip
_ON_NUMBERS = {
    "Int": "sym_int", "Float": "sym_float", "div": "truediv", "remainder": "mod", "__not__": "not_",
    "__and__": "and_", "__or__": "or_", "max": "sym_max", "min": "sym_min", "sqrt": "sym_sqrt",
}  # fmt: skip
_NUMBER_TYPES = {"!torch.int", "!torch.float", "!torch.bool", "!torch.number"}
_IDENTITIES = ("derefine", "tensor_static_info_cast", "prim.unchecked_cast")


def read_dialect(text: str, origin: str) -> Program:
    if "!torch.tensor" in text:
        raise CompileError(
            f"{origin} has mutable tensors (!torch.tensor); export it with torch_mlir.fx."
            "export_and_import, which gives value semantics"
        )
    bindings = {value: (names, sizes) for value, names, sizes in _BINDING.findall(text)}
    module = mlir_syntax.parse(_CAST.sub(r"\1 -> ", _BINDING.sub("", text)))
    reader = _Reader(module, _entry_point(module, origin))
    try:
        return reader.program(bindings)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise CompileError(
            f"not valid in the torch dialect ({error!r})", reader.location
        ) from error
    except CompileError as error:
        raise error.at(reader.location) from None


def _entry_point(module: Module, origin: str) -> Function:
    public = [function for function in module.functions.values() if not function.is_private]
    chosen = public if len(public) == 1 else [f for f in public if f.name in ("main", "forward")]
    if len(chosen) != 1:
        raise CompileError(f"{origin} must hold one public function, or one named main or forward")
    return chosen[0]


def _recorded(text: str, name: str) -> Recorded | None:
    """An open size is the symbol `<name>_<axis>`."""
    if not (found := _TENSOR.fullmatch(text)) or found[2] == "unk":
        return None
    sizes = re.findall(r"[0-9]+|\?", found[1])
    check_shape(tuple(int(size) for size in sizes if size != "?"))
    shape = [f"{name}_{axis}" if size == "?" else int(size) for axis, size in enumerate(sizes)]
    return Recorded(TO_TORCH[mlir_syntax.element_type(found[2])], shape)


class _Reader:
    def __init__(self, module: Module, function: Function) -> None:
        self.module, self.function = module, function
        self.block = Block(has_views=False)
        self.values: dict[str, Any] = {}
        self.weights: list[tuple[str, Input]] = []
        self.symbols: dict[str, Operation] = {}
        self.location = Location("", f"function @{function.name}")
        self.readers: dict[str, list[str]] = {}
        for operation in function.operations:
            for operand in operation.operands:
                self.readers.setdefault(operand, []).append(operation.name)

    def program(self, bindings: dict[str, tuple[str, str]]) -> Program:
        ports = self.function.arguments
        self.values = {port.name: Ref(port.name) for port in ports}
        for operation in self.function.operations:
            self.location = Location(operation.name, self.module.place(operation))
            self._operation(operation)
        if len(self.block.outputs) != len(self.function.results):
            raise CompileError("the function does not return what its type declares")
        inputs = []
        for port in ports:
            name = re.sub(r"\W", "_", port.name[1:])
            self.location = Location("input", name)
            if not (recorded := _recorded(port.type, f"arg{name}" if name.isdigit() else name)):
                raise CompileError(f"it needs a tensor type with a rank, not {port.type[:80]}")
            if port.name in bindings:
                recorded = recorded._replace(shape=self._bound_shape(*bindings[port.name]))
            self.block.recorded[port.name] = recorded
            inputs.append(Input(name, Kind.TENSOR))
        self.block.inputs = [port.name for port in ports] + [key for key, _ in self.weights]
        inputs += [weight for _, weight in self.weights]
        program = Program(self.block, inputs, [Output() for _ in self.block.outputs])
        for symbol in self.symbols.values():
            bounds = symbol.attrs["min_val"], symbol.attrs["max_val"]
            program.ranges[symbol.literals[0]] = (int(bounds[0]), int(bounds[1]))
        return program

    def _bound_shape(self, symbols: str, sizes: str) -> list[int | str]:
        names = [self.symbols[value].literals[0] for value in re.findall(r"%[\w.$-]+", symbols)]
        sizes = re.sub(r"\bs(\d+)\b", lambda found: f"({names[int(found[1])]})", sizes)
        parts = sizes.replace("floordiv", "//").replace(" mod ", " % ").split(",")
        return [int(part) if part.strip().isdigit() else part.strip() for part in parts if part]

    def _operation(self, operation: Operation) -> None:
        name, results = operation.name.removeprefix("torch."), list(operation.results)
        args = [self._operand(operand) for operand in operation.operands]
        literals = [*operation.literals, *operation.attrs.values()]
        if name in ("return", "func.return"):
            self.block.outputs = args
        elif name.startswith("constant."):
            self.values[results[0]] = _constant(name.removeprefix("constant."), literals)
        elif name == "symbolic_int":
            self.symbols[results[0]] = operation
        elif name in _IDENTITIES:
            (self.values[results[0]],) = args
        elif name == "vtensor.literal":
            self._literal(results[0], *literals)
        else:
            self._call(name, operation, args, literals)

    def _operand(self, name: str) -> Any:
        if name not in self.values:
            raise CompileError(f"{name} is used before it is defined")
        return self.values[name]

    def _literal(self, key: str, elements: Elements) -> None:
        array = elements.array()
        name = elements.body.strip('"') if elements.resources is not None else f"literal_{key[1:]}"
        self.weights.append((key, Input(name, Kind.WEIGHT, np.asarray(array))))
        self.values[key] = Ref(key)

    def _call(self, name: str, operation: Operation, args: list[Any], literals: list[Any]) -> None:
        results, types = list(operation.results), operation.signature
        if name == "operator":
            name = literals.pop(0).removeprefix("torch.")
        if name == "runtime.assert":
            args.append(literals.pop())
        if literals:
            raise CompileError(f"unknown attributes {[*operation.attrs] or literals}"[:200])
        if name == "prim.NumToTensor.Scalar":
            name, args = "aten.scalar_tensor", [*args, _recorded(types.results[0], "")[0]]  # type: ignore[index]
        if name == "aten.to.dtype" and self._only_feeds_a_variance(operation, args):
            args[1] = torch.float32
        unpacks = name in ("prim.ListUnpack", "prim.TupleUnpack")
        if unpacks:
            name, args = "prim.TupleIndex", [[*args], 0]
        whole = len(results) == 1 and not unpacks
        location = self.location._replace(op=_target(name, [*types.inputs, *types.results]))
        self.block.nodes.append(Node(location, args, {}, results[0] if whole else results))
        for result, text in zip(results, types.results, strict=True):
            self.values[result] = Ref(result)
            if recorded := _recorded(text, "open"):
                self.block.recorded[result] = recorded

    def _only_feeds_a_variance(self, cast: Operation, args: Sequence[Any]) -> bool:
        """torch-mlir's decomposition of a variance goes through float64, which the model did not
        ask for. It is computed in float32, as the variance of any other source is."""
        readers = sorted(self.readers.get(cast.results[0], ()))
        centred = readers == ["torch.aten.sub.Tensor", "torch.aten.sum.dim_IntList"]
        return centred and scalar_type(args[1]) is torch.float64


def _constant(kind: str, literals: list[Any]) -> Any:
    if kind in ("none", "device"):
        return None
    (value,) = literals
    if kind == "float" and isinstance(value, int):  # in hexadecimal, a bit pattern
        return float(np.array(value, np.uint64).view(np.float64))
    if not isinstance(value, int | float | str):
        raise CompileError("a constant must be a number or a string")
    return value


def _target(name: str, types: Sequence[str]) -> str:
    if name in _RENAMED:
        return _RENAMED[name]
    parts = name.split(".")
    if parts[0] in ("aten", "prim") and types and _NUMBER_TYPES.issuperset(types):
        return f"operator.{_ON_NUMBERS.get(parts[1], parts[1])}"
    return f"{name}.default" if len(parts) == 2 and parts[0] in ("aten", "prims") else name
