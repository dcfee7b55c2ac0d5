"""Runs a module's steps on graph values. Calls are inlined and loops unrolled by running them."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ttweave.canonical_ir import Graph, Value, known, ops
from ttweave.canonical_ir.types import DType, Shape, ints, tensor_type
from ttweave.errors import CompileError, Location, unsupported
from ttweave.frontends.limits import MAX_NESTING
from ttweave.frontends.size_flow import SizeFlow, Vocabulary
from ttweave.frontends.stablehlo.steps import Block, Reader, Step

MAX_STEPS = 5_000_000
_ON_SIZES = Vocabulary(
    read={"get_dimension_size"},
    take_as_shape={"dynamic_reshape": 1, "dynamic_broadcast_in_dim": 1, "dynamic_iota": 0},
    pass_on=dict.fromkeys(["broadcast_in_dim", "concatenate", "convert", "reshape"]),
    multiply="multiply",
    compare="compare",
    ignore={"func.call", "@.shape_assertion"},
    bound={"real_dynamic_slice", "dynamic_gather"},
)

type Convert = Callable[..., Any]
CONVERTERS: dict[str, tuple[Convert, frozenset[str] | None]] = {}


def converts[Function: Convert](*names: str) -> Callable[[Function], Function]:
    """Registers `function(site, *operands, **attributes)`. Its keywords are the op's schema: any
    other attribute is an error, unless a dialect prefix marks it as a hint."""

    def register(function: Function) -> Function:
        spec = inspect.getfullargspec(function)
        schema = None if spec.varkw else frozenset(spec.kwonlyargs)
        for name in names:
            CONVERTERS[name if "." in name else f"stablehlo.{name}"] = function, schema
        return function

    return register


def op_name(step: Step) -> str:
    """A custom call goes by its target."""
    return (
        f"@.{step.attrs['call_target_name']}" if step.name == "stablehlo.custom_call" else step.name
    )


def callees(step: Step) -> Iterator[str]:
    if step.name == "func.call":
        yield step.attrs["callee"]
    elif step.name == "stablehlo.composite" and step.attrs["name"] not in CONVERTERS:
        yield step.attrs["decomposition"]


class Site(NamedTuple):
    """What a converter may ask about the op that it converts."""

    importer: Importer
    step: Step

    @property
    def graph(self) -> Graph:
        return self.importer.graph

    @property
    def shape(self) -> Shape:
        return self.step.types[0].shape

    @property
    def dtype(self) -> DType:
        dtype: DType = self.step.types[0].dtype
        return dtype

    def run(self, region: int, *arguments: Any) -> list[Any]:
        return self.importer.run(self.step.regions[region], arguments)

    def map(self, region: int, *arguments: Value) -> list[Value]:
        """Applies a region on scalars to each element of tensors that broadcast together."""
        importer = self.importer
        before, importer.mapping = importer.mapping, True
        try:
            return self.run(region, *arguments)
        finally:
            importer.mapping = before

    def unknowns(self, region: int) -> list[Value]:
        """Stand-ins for a region's arguments, to see what it computes from them."""
        types = [tensor_type((), type.dtype) for type in self.step.regions[region].types]
        values = [Value(self.graph, ops.ARGUMENT, (), {}, type) for type in types]
        for value in values:
            value.static = False
        return values


def sizes(value: Value, what: str = "shape") -> Shape:
    if (array := known(value)) is None:
        raise CompileError(f"the {what} depends on the data; the device needs it at compile time")
    return ints(array.ravel())


class Importer:
    def __init__(self, reader: Reader, graph: Graph, *, follow_sizes: bool = False) -> None:
        self.reader = reader
        self.graph = graph
        self.flow = SizeFlow(graph, _ON_SIZES) if follow_sizes else None
        self.values: dict[int, Any] = {}
        self.constants: dict[int, Value] = {}  # by the identity of their attribute
        self.shardings: dict[int, Any] = {}  # what GSPMD's annotation says of a value
        self.replicas = 1  # the graph's chips are so many replicas, each of several partitions
        self.mapping = False
        self.depth = 0
        self.budget = MAX_STEPS

    def reachable(self, main: Block) -> Iterator[Step]:
        pending, seen = [main], set()
        while pending:
            for step in pending.pop().steps:
                yield step
                pending += step.regions
                for callee in callees(step):
                    if callee not in seen:
                        seen.add(callee)
                        pending.append(self.reader.function(callee))

    def refuse_unsupported(self, main: Block) -> None:
        missing = [
            Location(name.replace("@.", "stablehlo.custom_call @"), step.location.place)
            for step in self.reachable(main)
            if (name := op_name(step)) not in CONVERTERS
        ]
        if missing:
            raise unsupported(missing)

    def run(self, block: Block, arguments: Sequence[Any]) -> list[Any]:
        self.depth += 1
        self.budget -= len(block.steps) + 1
        if self.depth > MAX_NESTING:
            raise CompileError(f"calls are nested more than {MAX_NESTING} deep, or recursive")
        if self.budget < 0:
            raise CompileError(f"inlined and unrolled, the model has over {MAX_STEPS:,} ops")
        values, graph, caller = self.values, self.graph, self.graph.location
        values.update(zip(block.arguments, arguments, strict=True))
        for step in block.steps:
            graph.location = step.location
            name, operands = op_name(step), [values[n] for n in step.operands]
            try:
                results = self.convert(name, step, step.attrs, operands)
                if self.flow:
                    results = self.flow.follow(name.removeprefix("stablehlo."), operands, results)
            except CompileError as error:
                raise error.at(step.location) from None
            values.update(enumerate(results, step.result))
        self.depth -= 1
        graph.location = caller
        return [values[number] for number in block.returned]

    def convert(
        self, name: str, step: Step, attrs: dict[str, Any], operands: list[Any]
    ) -> Sequence[Any]:
        function, schema = CONVERTERS[name]
        if schema is not None and not schema.issuperset(attrs):
            attrs = {key: value for key, value in attrs.items() if "." not in key and key[0] != "_"}
            if unknown := attrs.keys() - schema:
                raise CompileError(f"attribute {min(unknown)} is not supported")
        results = function(Site(self, step), *operands, **attrs)
        results = [results] if isinstance(results, Value) else results
        for result, (shape, dtype) in zip(results, step.types, strict=True):
            fits = dtype is None or result.type.dtype is dtype
            if fits and dtype and not self.mapping and result.type.shape != shape:
                fits = len(shape) == result.rank and all(
                    a in (None, b) for a, b in zip(shape, result.shape, strict=True)
                )
            if not fits:
                raise CompileError(
                    f"the result is {result.type}, but is declared as {list(shape)} of {dtype}"
                )
        return results
