"""The table of converters. A converter's signature is its op's schema.

A positional parameter takes the node's input at that position, or else the attribute of its name,
which covers the ops whose attributes became inputs. A keyword-only parameter is an attribute.
The annotation says what it must be: `Value` is any tensor, while `int`, `float`, `Ints`, `Floats`
and `Array` must be known while compiling. A parameter annotated `Call` gets the context.
Optional attributes that several ops share are a `TypedDict`, taken as `**name: Unpack[...]`.
"""

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import onnx

from ttweave.canonical_ir import Graph, Operand, Value, known, ops
from ttweave.canonical_ir.graph import post_order
from ttweave.canonical_ir.types import Array
from ttweave.errors import CompileError
from ttweave.frontends.onnx.tensors import Narrow, check_shape, type_name

type Ints = tuple[int, ...]
type Floats = tuple[float, ...]
type Strings = tuple[str, ...]
type Stored = Value | Narrow
type Tensors = list[Value]
"""An ONNX sequence. It exists only while compiling."""
type Item = Value | Narrow | Tensors
"""What a name of the model holds."""

MICROSOFT = "com.microsoft"
_MAX_STATIC = 1 << 20


class Subgraph(Protocol):
    """A graph attribute, bound to the values around it."""

    output_types: Sequence[onnx.TypeProto]

    def __call__(self, *inputs: Item, runs: int = 1) -> list[Item]:
        """Inlines it. This is one of `runs` like calls."""


@dataclass(slots=True)
class Call:
    """The context of a converter."""

    graph: Graph
    opset: int
    outputs: Sequence[str]

    def wants(self, position: int) -> bool:
        """Whether the node has this optional output."""
        return position < len(self.outputs) and bool(self.outputs[position])


def describe(item: object) -> str:
    if isinstance(item, Narrow):
        return f"a tensor of {type_name(item.code)}"
    if isinstance(item, Value):
        return str(item.type)
    return "a sequence" if isinstance(item, list) else repr(item)[:80]


class NotConstantError(CompileError):
    """A value that must be known while compiling depends on the model's `inputs`.
    A `{}` in the reason stands for them."""

    def __init__(self, value: Value, reason: str) -> None:
        arguments = (node for node in post_order([value]) if node.op is ops.ARGUMENT)
        self.inputs: list[str] = [a.attrs["argument"].name for a in arguments if not a.static]
        super().__init__(reason.replace("{}", f"input {', '.join(self.inputs)}", 1))


def static(item: object) -> Array:
    """The numbers of an attribute, or of a tensor that does not depend on the inputs."""
    if not isinstance(item, Value):
        return np.asarray(_instance(int, float, tuple)(item))
    check_shape(item.shape, _MAX_STATIC)
    if (array := known(item)) is None:
        raise NotConstantError(
            item, "must be known while compiling, but depends on {}; make it a constant"
        )
    return array


def _numbers(kinds: str, convert: Callable[[Any], Any], single: bool) -> Callable[[Any], Any]:
    def read(item: object) -> Any:
        array = static(item)
        if (array.size and array.dtype.kind not in kinds) or (single and array.size != 1):
            wanted = f"one {convert.__name__}" if single else f"a list of {convert.__name__}s"
            raise CompileError(f"must be {wanted}, got {describe(item)}")
        numbers = tuple(map(convert, array.ravel().tolist()))
        return numbers[0] if single else numbers

    return read


def _instance(*classes: type) -> Callable[[Any], Any]:
    def read(item: object) -> Any:
        if not isinstance(item, classes):
            raise CompileError(f"cannot be {describe(item)}")
        return item

    return read


def _subgraph(item: object) -> Any:
    if not callable(item):
        raise CompileError(f"must be a graph, got {describe(item)}")
    return item


def _members(annotation: Any) -> frozenset[Any]:
    """The alternatives of a union, without None. An alias counts as a type of its own."""
    is_union = isinstance(annotation, types.UnionType)
    return frozenset(typing.get_args(annotation) if is_union else [annotation]) - {types.NoneType}


_READERS: dict[frozenset[Any], Callable[[Any], Any]] = {
    _members(annotation): read
    for annotation, read in [
        (Value, _instance(Value)),
        (Operand, _instance(Value, float)),
        (Stored, _instance(Value, Narrow)),
        (Tensors, _instance(list)),
        (Item, _instance(Value, Narrow, list)),
        (int, _numbers("biu", int, single=True)),
        (float, _numbers("iufV", float, single=True)),
        (Ints, _numbers("iu", int, single=False)),
        (Floats, _numbers("iufV", float, single=False)),
        (Array, static),
        (str, _instance(str)),
        (Strings, _instance(tuple)),
        (Subgraph, _subgraph),
    ]
}


class _Parameter(NamedTuple):
    name: str
    read: Callable[[Any], Any]
    default: Any

    def bind(self, given: object) -> Any:
        if given is None:
            if self.default is inspect.Parameter.empty:
                raise CompileError(f"{self.name} is missing")
            return self.default
        try:
            return self.read(given)
        except CompileError as error:
            error.reason = f"{self.name} {error.reason}"
            raise


class Converter:
    """A converter function, and how to hand it a node's inputs and attributes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._positional: list[_Parameter] = []
        self._keywords: list[_Parameter] = []
        self._shared: list[_Parameter] = []
        self._variadic: _Parameter | None = None
        self._takes_call = False
        for p in inspect.signature(function).parameters.values():
            if p.annotation is Call:
                self._takes_call = True
                continue
            if p.kind is p.VAR_KEYWORD:
                (shared,) = typing.get_args(p.annotation)
                self._shared = [
                    _Parameter(name, _READERS[_members(annotation)], None)
                    for name, annotation in shared.__annotations__.items()
                ]
                continue
            optional = types.NoneType in typing.get_args(p.annotation) and p.default is p.empty
            read = _READERS[_members(p.annotation)]
            parameter = _Parameter(p.name, read, None if optional else p.default)
            if p.kind is p.VAR_POSITIONAL:
                self._variadic = parameter
            else:
                (self._keywords if p.kind is p.KEYWORD_ONLY else self._positional).append(parameter)

    def __call__(
        self, call: Call, inputs: Sequence[Item | None], attributes: Mapping[str, Any]
    ) -> Sequence[Item | None]:
        unread = dict(attributes)
        arguments = []
        for position, parameter in enumerate(self._positional):
            given = inputs[position] if position < len(inputs) else None
            given = unread.pop(parameter.name, None) if given is None else given
            arguments.append(parameter.bind(given))
        for position in range(len(arguments), len(inputs)):
            if self._variadic:
                arguments.append(self._variadic.bind(inputs[position]))
            elif inputs[position] is not None:
                raise CompileError(f"input number {position + 1} is not supported")
        keywords = {p.name: p.bind(unread.pop(p.name, None)) for p in self._keywords}
        keywords |= {p.name: p.bind(unread.pop(p.name)) for p in self._shared if p.name in unread}
        if unread:
            raise CompileError(f"unknown attribute {', '.join(map(str, unread))}")
        if self._takes_call:
            keywords["call"] = call
        results = self._function(*arguments, **keywords)
        return results if type(results) is tuple else (results,)


_FUNCTIONS: dict[tuple[str, str], dict[int, Callable[..., Any] | Converter]] = {}


def converts[Function: Callable[..., Any]](
    *ops: str, since: int = 1, domain: str = ""
) -> Callable[[Function], Function]:
    """Registers a converter for these ops, from opset `since` until another one takes over.
    It returns an item, or a tuple with one for each output."""

    def register(function: Function) -> Function:
        for op in ops:
            _FUNCTIONS.setdefault((domain, op), {})[since] = function
        return function

    return register


def find_converter(domain: str, op: str, opset: int) -> Converter | None:
    versions = _FUNCTIONS.get((domain, op), {})
    since = max((version for version in versions if version <= opset), default=None)
    found = None if since is None else versions[since]
    return found if found is None or isinstance(found, Converter) else Converter(found)


def replace_converter(domain: str, op: str, converter: Converter) -> None:
    """For every opset."""
    _FUNCTIONS[domain, op] = {0: converter}


def choose[Choice](name: str, given: object, choices: Mapping[Any, Choice]) -> Choice:
    """What an enumerated attribute stands for."""
    if given not in choices:
        raise CompileError(f"{name} must be one of {list(choices)}, got {given!r}")
    return choices[given]


def one_of(name: str, given: object, *choices: object) -> None:
    choose(name, given, dict.fromkeys(choices))
