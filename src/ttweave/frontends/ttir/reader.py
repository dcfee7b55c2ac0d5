"""Walks a TTIR function: its signature, destinations, calls and in-place writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ttweave.canonical_ir import Graph, Role, Value
from ttweave.canonical_ir.mesh import Mesh
from ttweave.canonical_ir.printer import HIGHEST_PRECISION
from ttweave.canonical_ir.types import TensorType
from ttweave.errors import UNKNOWN, CompileError, Location, unsupported
from ttweave.frontends.limits import MAX_NESTING, MAX_OPERATIONS, within
from ttweave.frontends.mlir_syntax import Function, Module, Operation, Symbol, tensor_of
from ttweave.frontends.ttir import origin, signature, verbatim
from ttweave.frontends.ttir.converter import Converter, conformed
from ttweave.frontends.ttir.ops import TTIR
from ttweave.frontends.ttir.ops.caches import IN_PLACE
from ttweave.frontends.ttir.ops.indexing import GATHER_SLICES

_EMPTY = ("tensor.empty", "ttir.empty")
_CALL = ("call", "func.call")
_RETURN = ("return", "func.return")
CONVERTED = {f"ttir.{name}": name for name in TTIR}
_HINTS = ("operandSegmentSizes", "operand_constraints", "ttir.should_hoist", "should_hoist")


@dataclass(slots=True)
class _Tensor:
    """What a name stands for now; a cache op changes it. It has no value if it is uninitialised."""

    type: TensorType
    value: Value | None
    destination_of: Operation | None = None

    def read(self, name: str, verb: str) -> Value:
        if self.value:
            return self.value
        if not (writer := self.destination_of):
            raise CompileError(f"it {verb} {name}, an uninitialised tensor that nothing computes")
        raise CompileError(
            f"it {verb} {name}, the destination of {writer.name} on line {writer.line}, which is "
            f"an uninitialised tensor: the op's value is its result. Use {writer.results[0]}"
        )


type Scope = dict[str, _Tensor]


@dataclass
class _Survey:
    """Of a function and all that it calls: the count of ops, and the arguments it writes."""

    size: int
    written: set[int]


class Reader:
    def __init__(self, module: Module, function: Function, *, from_forge: bool) -> None:
        self.module, self.function, self.graph = module, function, Graph()
        for each in module.functions.values():
            for operation in each.operations:
                if operation.name in _CALL:
                    verbatim.restore_marked(operation)
        self.is_ours = any(verbatim.our_location(each.loc) for each in function.operations)
        self.from_forge = from_forge and not self.is_ours
        self.unsupported: list[Location] = []
        self.surveys: dict[str, _Survey] = {}

    def read(self, inputs: signature.InputTypes, mesh: Mesh | None = None) -> Graph:
        written = self._survey(self.function, 0).written
        if self.unsupported:
            raise unsupported(self.unsupported)
        self.graph.mesh = signature.find_mesh(self.module, mesh)
        self.graph.highest_precision = HIGHEST_PRECISION in self.function.attrs
        parts = signature.declare(self.graph, self.function, written, inputs)
        tensors = [_Tensor(part.type, part) for part in parts]
        results = self._run(self.function, tensors)
        self.graph.location = UNKNOWN
        signature.deliver(self.graph, self.function, results)
        for index in sorted(written):
            state, port = self.graph.arguments[index], self.function.arguments[index]
            if state.attrs["argument"].role is Role.STATE:
                kept = tensors[index].read(port.name, "keeps")
                self.graph.update(state, signature.whole(kept, port))
        return self.graph

    def _location(self, operation: Operation) -> Location:
        return Location(operation.name, self.module.place(operation))

    def _callee(self, operation: Operation) -> Function:
        symbol = operation.attrs.get("callee") or next(iter(operation.literals), None)
        if not isinstance(symbol, Symbol) or symbol.name not in self.module.functions:
            raise CompileError("it calls no function of this file", self._location(operation))
        return self.module.functions[symbol.name]

    def _survey(self, function: Function, depth: int) -> _Survey:
        if function.name in self.surveys:
            return self.surveys[function.name]
        within(depth, MAX_NESTING, f"the depth of calls (is @{function.name} recursive?)")
        size = len(function.operations)
        written: set[str] = set()
        for operation in function.operations:
            if name := CONVERTED.get(operation.name):
                if name in IN_PLACE and not operation.results:
                    written.update(operation.operands[:1])
            elif operation.name in _CALL:
                inner = self._survey(self._callee(operation), depth + 1)
                size += inner.size
                written.update(x for i, x in enumerate(operation.operands) if i in inner.written)
            elif operation.name not in _EMPTY + _RETURN:
                self.unsupported.append(self._location(operation))
        within(size, MAX_OPERATIONS, "the count of operations, with calls inlined,")
        indices = {i for i, port in enumerate(function.arguments) if port.name in written}
        return self.surveys.setdefault(function.name, _Survey(size, indices))

    def _run(self, function: Function, arguments: Sequence[_Tensor]) -> list[Value]:
        _check_types("its arguments", arguments, [port.type for port in function.arguments])
        scope: Scope = {}
        _define(scope, [port.name for port in function.arguments], arguments)
        for operation in function.operations:
            try:
                if missing := [name for name in operation.operands if name not in scope]:
                    raise CompileError(f"{missing[0]} is not defined before its use")
                operands = [scope[name] for name in operation.operands]
                _check_types("its operands", operands, operation.signature.inputs)
                if operation.name not in _RETURN:
                    _define(scope, operation.results, self._step(operation, operands))
                    continue
                if operation is not function.operations[-1]:
                    raise CompileError("operations follow it")
                _check_types("the results", operands, [port.type for port in function.results])
                return [scope[name].read(name, "returns") for name in operation.operands]
            except CompileError as error:
                raise error.at(Location(operation.name, self._whereabouts(operation))) from None
        raise CompileError(f"function @{function.name} does not end with a return")

    def _whereabouts(self, operation: Operation) -> str:
        place, line = self.module.place(operation), f"line {operation.line}"
        return line if self.is_ours or place == line else f"{line} ({place})"

    def _step(self, operation: Operation, operands: list[_Tensor]) -> list[_Tensor]:
        types = [tensor_of(text) for text in operation.signature.results]
        if operation.regions or (operation.literals and operation.name not in _CALL):
            raise CompileError('write it in the generic form, with no region: "name"(operands)')
        if operation.name in _EMPTY:
            if operation.attrs or operands:
                raise CompileError(f"it takes no attribute or operand, got {[*operation.attrs]}")
            return [_Tensor(type, None) for type in types]
        if operation.name in _CALL:
            values = self._run(self._callee(operation), operands)
        else:
            values = self._convert(operation, operands, types)
        tensors = [_Tensor(value.type, value) for value in values]
        _check_types("its results", tensors, operation.signature.results)
        return tensors

    def _convert(
        self, operation: Operation, tensors: list[_Tensor], types: list[TensorType]
    ) -> list[Value]:
        name, attrs = CONVERTED[operation.name], operation.attrs
        converter = TTIR[name]
        destinations = _destinations(tensors, types, converter)
        sources = zip(operation.operands, tensors[: len(tensors) - len(destinations)], strict=False)
        operands: list[Any] = [tensor.read(source, "reads") for source, tensor in sources]
        for destination in destinations:
            destination.value, destination.destination_of = None, operation
        if any(hint in attrs for hint in _HINTS):
            operands = _with_gaps(operands, attrs, len(tensors))
            attrs = {key: value for key, value in attrs.items() if key not in _HINTS}
        if self.is_ours:
            self.graph.location = verbatim.our_location(operation.loc) or UNKNOWN
            if same := verbatim.rebuild(self.graph, name, converter, operands, attrs, types):
                return same
        else:
            self.graph.location = self._location(operation)
        if name == "gather" and "slice_sizes" in attrs:
            converter = GATHER_SLICES
        elif self.from_forge and name == "remainder":
            converter = origin.REMAINDER
        elif self.from_forge and name == "le" and destinations:
            converter = TTIR[origin.meaning_of_le(self.graph.location.place)]
        if not types and "result" in converter.wants:
            raise CompileError("it has no result")
        made = converter(self.graph, operands, attrs, types[0] if types else None)
        if name in IN_PLACE and not types:
            tensors[0].value = made
            return []
        values = [made] if isinstance(made, Value) else made or ()
        if len(values) != len(types):
            raise CompileError(f"it has {len(values)} results, not {len(types)}")
        widens = self.from_forge and converter.broadcasts
        return [conformed(x, t, may_broadcast=widens) for x, t in zip(values, types, strict=True)]


def _define(scope: Scope, names: Sequence[str], tensors: Sequence[_Tensor]) -> None:
    if len(names) != len(tensors):
        raise CompileError(f"it names {len(names)} results, but has {len(tensors)}")
    for name, tensor in zip(names, tensors, strict=True):
        if name in scope:
            raise CompileError(f"{name} is defined twice")
        scope[name] = tensor


def _check_types(what: str, tensors: Sequence[_Tensor], declared: Sequence[str]) -> None:
    actual = [tensor.type for tensor in tensors]
    if actual != [tensor_of(text) for text in declared]:
        raise CompileError(
            f"{what} are declared as {[*declared]}, but are {actual}".replace("'", "")
        )


def _destinations(
    operands: list[_Tensor], results: list[TensorType], converter: Converter
) -> list[_Tensor]:
    """Until December 2025 an op took a last operand for each result, to write into."""
    last = operands[len(operands) - len(results) :]
    if [tensor.type for tensor in last] != results:
        return []
    is_spare = len(operands) - len(last) >= converter.fewest
    is_empty = not any(tensor.value for tensor in last)
    return last if is_spare and (is_empty or len(operands) > converter.most) else []


def _with_gaps(operands: list[Value], attrs: Mapping[str, Any], total: int) -> list[Any]:
    """The operands, with None for each optional one that `operandSegmentSizes` leaves out."""
    sizes = attrs.get("operandSegmentSizes", (total,))
    counts = isinstance(sizes, tuple) and all(type(size) is int and size >= 0 for size in sizes)
    if not counts or sum(sizes) != total:
        raise CompileError(f"operandSegmentSizes must add up to {total}, got {sizes}")
    spread: list[Value | None] = []
    for size in sizes:
        taken, operands = operands[:size], operands[size:]
        spread += taken or [None]
    while spread and not spread[-1]:
        spread.pop()
    return spread
