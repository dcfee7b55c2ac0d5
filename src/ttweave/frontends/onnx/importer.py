"""Walks a model's nodes and builds the graph. Calls, branches and loops are inlined."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from ttweave.canonical_ir import Graph, Value
from ttweave.canonical_ir.types import Array
from ttweave.errors import CompileError, Location, unsupported
from ttweave.frontends.limits import MAX_NESTING
from ttweave.frontends.onnx import converters, functions  # noqa: F401 (converters register)
from ttweave.frontends.onnx.bodies import Attribute, Body, Node, domain_name
from ttweave.frontends.onnx.functions import OLDEST_OPSET, Function
from ttweave.frontends.onnx.registry import Call, Converter, Item, Stored, describe, find_converter
from ttweave.frontends.onnx.shape_memo import ShapeMemo
from ttweave.frontends.onnx.tensors import Narrow, Storage, check_shape, holder
from ttweave.frontends.size_flow import SizeFlow, Vocabulary

MAX_NODES = 1_000_000
"""The most nodes that a model may come to, with its calls inlined and its loops unrolled."""
_SMALL_CONSTANT = 1024
_MALFORMED = (ValueError, IndexError, ArithmeticError, MemoryError)
"""What Python and NumPy raise in a converter when ranks, lengths or sizes make no sense."""
_ON_SIZES = Vocabulary(
    read={"Shape", "Size"},
    take_as_shape={"Reshape": 1, "Expand": 1, "ConstantOfShape": 0},
    pass_on={"Concat": None, "Where": (1, 2)}
    | dict.fromkeys(
        ["Cast", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"], (0,)
    ),
    multiply="Mul",
    compare="Equal",
)


@dataclass(frozen=True)
class Scope:
    """What a body is converted under.

    `attributes` are those of the enclosing call, `prefix` leads the places of its nodes, and
    `location`, where given, stands for them. `runs` says how often enclosing loops repeat it.
    """

    opsets: Mapping[str, int]
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    prefix: str = ""
    location: Location | None = None
    runs: int = 1
    depth: int = 0


type Names = dict[str, Item | None]


class Importer:
    """Creating one checks the model's structure, and that every op it surely runs is supported."""

    def __init__(self, model: onnx.ModelProto, storage: Storage) -> None:
        self.model = model
        self._storage = storage
        self._opsets = functions.read_opsets(model.opset_import)
        self._main = Body.of_graph(model.graph)
        self._main.require_closed()
        self._local = {(domain_name(f.domain), f.name, f.overload): f for f in model.functions}
        self._functions: dict[tuple[str, str, str], tuple[Function, int] | None] = {}
        self._handlers: dict[tuple[str, str, int | None], Any] = {}
        self._arrays: dict[int, tuple[object, Array]] = {}
        self._unsupported: list[Location] = []
        self._sizes: dict[Body, int] = {}
        self._memo = ShapeMemo()
        self._survey(self._main, self._opsets, 0)
        if not all(self._is_supported(node, self._opsets) for node in self._main.nodes):
            raise unsupported(self._unsupported)

    def new_graph(self, *, follow_sizes: bool) -> Graph:
        """Starts a conversion. All share the parsed model and its arrays."""
        self.graph, self._converted = Graph(), 0
        self._tensors: dict[int, Stored] = {}
        self._flow = SizeFlow(self.graph, _ON_SIZES) if follow_sizes else None
        return self.graph

    def run_main(self, inputs: Mapping[str, Item]) -> list[Item]:
        return _present(self._run(self._main, dict(inputs), Scope(self._opsets)))

    def _survey(self, body: Body, opsets: Mapping[str, int], depth: int) -> int:
        """Notes the unsupported ops, and counts the nodes that inlining the body gives."""
        _check_depth(depth)
        size = len(body.nodes)
        for node in body.nodes:
            try:
                if node.key in self._local:
                    size += self._function(node, depth)[1]
                elif not self._is_supported(node, opsets):
                    self._unsupported.append(node.location)
                for attribute in node.attributes.values():
                    size += self._survey(attribute.body, opsets, depth + 1) if attribute.body else 0
                _check_size(size)
            except CompileError as error:
                raise error.at(node.location) from None
        self._sizes[body] = size
        return size

    def _function(self, node: Node, depth: int) -> tuple[Function, int]:
        if node.key not in self._functions:
            self._functions[node.key] = None
            function = functions.read_function(self._local[node.key], self._opsets)
            size = self._survey(function.body, function.opsets, depth + 1)
            self._functions[node.key] = function, size
        if (found := self._functions[node.key]) is None:
            raise CompileError("the function calls itself; recursion cannot be inlined")
        return found

    def _is_supported(self, node: Node, opsets: Mapping[str, int]) -> bool:
        return node.key in self._local or self._handler(node, opsets) is not None

    def _handler(self, node: Node, opsets: Mapping[str, int]) -> Any:
        """The op's `Converter`, or else the schema that defines it as a function, or None."""
        domain, op, opset = key = node.domain, node.op, opsets.get(node.domain)
        if key not in self._handlers:
            if not domain and opset is None:
                raise CompileError("the model names no opset for ONNX's ops; is it cut short?")
            if not domain and functions.is_outdated(op, opset := opset or 1):
                raise CompileError(
                    f"opset {opset} is older than {OLDEST_OPSET}; "
                    "upgrade the model with onnx.version_converter"
                )
            found: Any = find_converter(domain, op, opset or 1)
            if not found and not domain:
                found = functions.defining_schema(op, opset or 1)
            self._handlers[key] = found
        return self._handlers[key]

    def _run(self, body: Body, names: Names, scope: Scope) -> list[Item | None]:
        """Converts a body. `names` holds its inputs and free names, and receives the others."""
        _check_depth(scope.depth)
        self._converted += len(body.nodes) + 1
        _check_size(max(self._converted, scope.runs * (self._sizes.get(body, 0) + 1)))
        graph = self.graph
        for name, tensor in body.initializers.items():
            graph.location = Location("initializer", str(name))
            try:
                names[name] = self._tensor(tensor, str(name), is_weight=True)
            except CompileError as error:
                raise error.at(graph.location) from None
        for node in body.nodes:
            location = scope.location or node.location
            if scope.prefix and not scope.location:
                location = Location(location.op, scope.prefix + location.place)
            graph.location = location
            inputs = [names[name] if name else None for name in node.inputs]
            try:
                convert = partial(self._convert, node, inputs, names, scope)
                is_main = body is self._main and not self._local
                results = self._memo.results(graph, node, inputs, convert) if is_main else convert()
                if self._flow and node.key not in self._local:
                    op = f"{node.domain}.{node.op}" if node.domain else node.op
                    results = self._flow.follow(op, inputs, results)
                _bind_results(node, results, names)
            except CompileError as error:
                raise error.at(location) from None
            except _MALFORMED as error:
                operands = ", ".join(describe(item) for item in inputs[:10] if item is not None)
                reason = f"its attributes and operands ({operands}) do not fit together: {error}"
                raise CompileError(reason, location) from error
        return [names[name] for name in body.outputs]

    def _convert(
        self, node: Node, inputs: list[Item | None], names: Names, scope: Scope
    ) -> Sequence[Item | None]:
        attributes = {}
        for name, attribute in node.attributes.items():
            reference = attribute.proto.ref_attr_name
            if found := scope.attributes.get(reference) if reference else attribute:
                if reference and found.body and found.body.free:
                    raise CompileError("a graph that is passed to a function cannot capture values")
                attributes[name] = found
        if self._local and node.key in self._local:
            scope = replace(scope, prefix=f"{self.graph.location.place}/")
            return self._inline(self._function(node, scope.depth)[0], inputs, attributes, scope)
        handler = self._handler(node, scope.opsets)
        opset = scope.opsets.get(node.domain, 1)
        if isinstance(handler, Converter):
            values = {
                name: self._attribute(a, node, names, scope) for name, a in attributes.items()
            }
            return handler(Call(self.graph, opset, node.outputs), inputs, values)
        if handler is None:
            raise unsupported(self._unsupported or [node.location])
        function = functions.expand(handler, node, inputs, attributes, opset)
        return self._inline(
            function, inputs, attributes, replace(scope, location=self.graph.location)
        )

    def _inline(
        self,
        function: Function,
        inputs: list[Item | None],
        attributes: dict[str, Attribute],
        scope: Scope,
    ) -> list[Item | None]:
        body = function.body
        if unknown := attributes.keys() - function.attribute_names:
            raise CompileError(f"unknown attribute {', '.join(sorted(map(str, unknown)))}")
        if any(item is not None for item in inputs[len(body.inputs) :]):
            raise CompileError(f"the function takes {len(body.inputs)} inputs, got {len(inputs)}")
        names: Names = dict.fromkeys(body.inputs) | dict(zip(body.inputs, inputs, strict=False))
        given = {**function.defaults, **attributes}
        inner = replace(scope, opsets=function.opsets, attributes=given, depth=scope.depth + 1)
        return self._run(body, names, inner)

    def _attribute(self, attribute: Attribute, node: Node, names: Names, scope: Scope) -> Any:
        proto = attribute.proto
        if attribute.body:
            return _Closure(self, attribute.body, names, scope)
        match proto.type:
            case AttributeProto.INT:
                return proto.i
            case AttributeProto.FLOAT:
                return proto.f
            case AttributeProto.STRING:
                return proto.s.decode(errors="replace")
            case AttributeProto.INTS:
                return tuple(proto.ints)
            case AttributeProto.FLOATS:
                return tuple(proto.floats)
            case AttributeProto.STRINGS:
                return tuple(text.decode(errors="replace") for text in proto.strings)
            case AttributeProto.TENSOR | AttributeProto.SPARSE_TENSOR:
                tensor = proto.t if proto.type == AttributeProto.TENSOR else proto.sparse_tensor
                return self._tensor(tensor, str(node.outputs[0]), is_weight=False)
        raise CompileError(f"attribute {proto.name!r} is of a kind that is not supported")

    def _tensor(self, proto: Any, name: str, *, is_weight: bool) -> Stored:
        """Made once, however often a loop or a call meets it."""
        if id(proto) not in self._tensors:
            sparse = isinstance(proto, onnx.SparseTensorProto)
            if id(proto) not in self._arrays:  # keeping the proto keeps its id from being reused
                read = self._storage.dense if sparse else self._storage.array
                self._arrays[id(proto)] = proto, read(proto)
            array = self._arrays[id(proto)][1]
            if is_weight or array.size > _SMALL_CONSTANT:
                value = self.graph.weight(name, array)
            else:
                value = self.graph.constant(np.array(array))
            code = (proto.values if sparse else proto).data_type
            self._tensors[id(proto)] = Narrow(value, code) if holder(code) else value
        return self._tensors[id(proto)]


class _Closure:
    """The `Subgraph` that control flow converters get."""

    def __init__(self, importer: Importer, body: Body, names: Names, scope: Scope) -> None:
        self._importer, self._body, self._scope = importer, body, scope
        self._captured = {name: names[name] for name in body.free}
        self.output_types = body.output_types

    def __call__(self, *inputs: Item, runs: int = 1) -> list[Item]:
        body, outer, graph = self._body, self._scope, self._importer.graph
        if len(inputs) != len(body.inputs):
            raise CompileError(f"its graph takes {len(body.inputs)} inputs, not {len(inputs)}")
        scope = replace(outer, runs=outer.runs * runs, depth=outer.depth + 1)
        names = self._captured | dict(zip(body.inputs, inputs, strict=True))
        location = graph.location
        results = self._importer._run(body, names, scope)
        graph.location = location
        return _present(results)


def _bind_results(node: Node, results: Sequence[Item | None], names: Names) -> None:
    for position, name in enumerate(node.outputs):
        if not name:
            continue
        if position >= len(results) or (result := results[position]) is None:
            raise CompileError(f"output number {position + 1} ({name!r}) is not supported")
        if isinstance(result, Value):
            check_shape(result.shape)
        names[name] = result


def _present(results: list[Item | None]) -> list[Item]:
    if any(result is None for result in results):
        raise CompileError("a graph returns an optional input that was left out")
    return [result for result in results if result is not None]


def _check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise CompileError(f"functions and subgraphs nest more than {MAX_NESTING} deep")


def _check_size(size: int) -> None:
    if size > MAX_NODES:
        raise CompileError(
            f"inlining calls and unrolling loops gives more than {MAX_NODES:,} nodes; "
            "export one step, and run the loop in the caller"
        )
