"""What the parser makes of a file."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ttweave.frontends.limits import MAX_NESTING
from ttweave.frontends.mlir_syntax.literals import STRING, unquoted

_FIRST_NAME = re.compile(rf"(#[\w.$-]+)|({STRING})(:\d+:\d+)?")


@dataclass(frozen=True)
class Opaque:
    """A dialect's attribute, or a type: `#ttcore.reduce_type<sum>` has the body `sum`."""

    name: str
    body: str = ""

    def __str__(self) -> str:
        return f"{self.name}<{self.body}>" if self.body else self.name


@dataclass(frozen=True)
class Symbol:
    name: str


@dataclass(frozen=True)
class Signature:
    inputs: tuple[str, ...]
    results: tuple[str, ...]


class Port(NamedTuple):
    """An argument, or (without a name) a function's result."""

    name: str
    type: str
    attrs: Mapping[str, Any]


class Block(NamedTuple):
    arguments: list[Port]
    operations: list[Operation]


@dataclass(slots=True)
class Operation:
    """Values go by their names in the text; the results of `%0:2` are `%0` and `%0#1`.

    `attrs` holds properties and attributes alike. It is shared, so copy it before changing it.
    In a custom form (`name %a, 1 : t, u -> v`), `literals` is whatever stands among the operands,
    and types before no arrow are the results' types, if there are results.
    `loc` is the text inside `loc(...)`.
    """

    name: str
    results: Sequence[str]
    operands: Sequence[str]
    attrs: Mapping[str, Any]
    signature: Signature
    line: int
    literals: Sequence[Any] = ()
    regions: Sequence[list[Block]] = ()
    loc: str = ""


class Function(NamedTuple):
    name: str
    arguments: list[Port]
    results: list[Port]
    operations: list[Operation]
    is_private: bool
    attrs: Mapping[str, Any]


@dataclass
class Module:
    """Every function that has a body, however deep in wrappers, and the wrappers' attributes."""

    functions: dict[str, Function] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)
    locations: dict[str, str] = field(default_factory=dict)

    def place(self, operation: Operation) -> str:
        """The first name or source position in an op's location, or else its line in this text."""
        text = operation.loc
        for _ in range(MAX_NESTING):
            if not (found := _FIRST_NAME.search(text)):
                break
            alias, name, position = found.groups("")
            if not alias:
                name = unquoted(name)
                return (re.split(r"[/\\]", name)[-1] + position) if position else name
            text = self.locations.get(alias, "")
        return f"line {operation.line}"
