"""A Torch program as plain data: what an export, an archive and the torch dialect are read into."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ttweave.errors import Location

type Size = int | str
"""A number, or an expression over symbols that `expressions.evaluate` reads."""


@dataclass(frozen=True, slots=True)
class Ref:
    """An argument that an input or an earlier node defines."""

    name: str


class Recorded(NamedTuple):
    """What the source says of a tensor. Without `strides` it is contiguous."""

    dtype: Any
    shape: Sequence[Size]
    strides: Sequence[Size] | None = None
    offset: Size = 0


class Node(NamedTuple):
    """One call. `location.op` names what is called: `aten.add.Tensor`, `higher_order.cond` or
    `operator.mul`. A list of `results` unpacks the value, a single name takes it whole."""

    location: Location
    args: Sequence[Any]
    kwargs: dict[str, Any]
    results: str | list[str]


@dataclass(eq=False)
class Block:
    """A function. As an argument of a node, it is a branch or the body of a loop."""

    inputs: list[str] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: Sequence[Any] = ()
    recorded: dict[str, Recorded] = field(default_factory=dict)
    has_views: bool = True  # otherwise every result is a contiguous tensor of its own

    def run(self, arguments: Sequence[Any], step: Callable[[Node, Any, Any], Any]) -> list[Any]:
        """The outputs, where `step(node, args, kwargs)` gives each node's value."""
        values = dict(zip(self.inputs, arguments, strict=True))
        for node in self.nodes:
            kwargs = {name: _resolved(value, values) for name, value in node.kwargs.items()}
            result = step(node, _resolved(node.args, values), kwargs)
            if isinstance(node.results, str):
                values[node.results] = result
            elif node.results:
                parts = result if isinstance(result, list | tuple) else [result]
                values.update(zip(node.results, parts, strict=True))
        return list(_resolved(self.outputs, values))


def _resolved(argument: Any, values: dict[str, Any]) -> Any:
    if argument.__class__ is Ref:
        return values[argument.name]
    if isinstance(argument, list | tuple):
        return [_resolved(item, values) for item in argument]
    return argument


class Kind(enum.Enum):
    TENSOR = enum.auto()  # given in each call
    WEIGHT = enum.auto()  # a parameter, buffer or constant; `data` is its tensor
    FIXED = enum.auto()  # a Python value that was fixed at export; `data` is that value
    SIZE = enum.auto()  # a dynamic integer; `data` is its `Size`


class Input(NamedTuple):
    name: str
    kind: Kind
    data: Any = None
    path: str = ""  # how `Program.guards` spell it
    is_buffer: bool = False
    is_state: bool = False  # even if this program only reads it


class Output(NamedTuple):
    """A result, or the new value of the input that it `updates`, given by its position."""

    name: str | None = None
    updates: int | None = None


@dataclass
class Program:
    """`inputs` and `outputs` describe those of `block`, one for one."""

    block: Block
    inputs: list[Input]
    outputs: list[Output]
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    guards: Sequence[str] = ()  # conditions on the inputs' sizes, under which it was traced
    symbols: dict[str, str] = field(default_factory=dict)  # the user's names for symbols
    traced: dict[str, int] = field(default_factory=dict)  # each symbol's size when it was traced
    sizes: dict[str, int] = field(default_factory=dict)  # symbols that are already bound
    is_live: bool = False  # its weights are a module's own tensors, and not read from a file
    is_traced: bool = False  # by us, from a module, so its inputs have their sizes
    examples: Callable[[], Sequence[Any]] = list  # loads what it was traced with, flattened


def place(module: str, name: str, stack_trace: str) -> str:
    """Where a node is: its module, its name, and the innermost frame's file and line."""
    where = f"{module}/{name}" if module else name
    file, found, rest = stack_trace.rpartition('File "')[2].partition('", line ')
    if not found:
        return where
    basename = file.replace("\\", "/").rpartition("/")[2]
    return f"{where} ({basename}:{rest.partition(',')[0]})"
