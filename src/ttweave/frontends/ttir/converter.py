"""A converter is a function whose signature is its op's schema.

Positional parameters are the operands. Keyword-only ones are the attributes, and their
annotations say what each may hold. Two more keywords are filled in if a function asks for them:
`graph`, and `result`, the type that the source declares (None where it declares none).
"""

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ttweave.canonical_ir import Graph, Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import DType, TensorType
from ttweave.errors import CompileError
from ttweave.frontends.mlir_syntax import Elements, Opaque

type Ints = tuple[int, ...]
"""A list of integers. One integer stands for a list of one."""


_SIDES = {
    "kernel": ("height", "width"),
    "stride": ("height", "width"),
    "dilation": ("height", "width"),
    "padding": ("top", "left", "bottom", "right"),
    "output_padding": ("height", "width"),
}
_KIND_NAMES: dict[object, str] = {
    int: "an integer", float: "a number", bool: "true or false", str: "a string",
    Ints: "a list of integers", Elements: "a dense constant", DType: "an element type",
}  # fmt: skip


def _is_integer(given: object) -> bool:
    return type(given) is int and abs(given) <= 1 << 64


def _as_kind(given: Any, kind: object) -> Any:
    """The attribute as that kind of value, or None if it is not one."""
    if kind == Ints:
        items = tuple(given) if isinstance(given, tuple | list) else (given,)
        return items if all(map(_is_integer, items)) else None
    if kind is bool:
        return bool(given) if isinstance(given, int) and given in (0, 1) else None
    if kind is str and isinstance(given, Opaque):
        return given.body or None
    if kind is int or kind is float:
        is_number = kind is float and isinstance(given, float | bool)
        return given if is_number or _is_integer(given) else None
    return given if isinstance(kind, type) and isinstance(given, kind) else None


def checked(name: str, given: Any, *kinds: object) -> Any:
    for kind in kinds:
        if (value := _as_kind(given, kind)) is not None:
            return value
    if given is None and type(None) in kinds:
        return None
    wanted = " or ".join(_KIND_NAMES[kind] for kind in kinds if kind in _KIND_NAMES)
    raise CompileError(f"attribute {name} must be {wanted}, got {str(given)[:60]}")


class Converter:
    """`aliases` maps other spellings of an attribute to its own. An op that `broadcasts` may be
    declared with a larger result than its operands imply."""

    def __init__(
        self, function: Callable[..., Any], aliases: Mapping[str, str], *, broadcasts: bool
    ) -> None:
        self.function, self.aliases, self.broadcasts = function, aliases, broadcasts
        parameters = inspect.signature(function).parameters.values()
        operands = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        self.fewest = sum(1 for p in operands if p.default is p.empty)
        is_variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        self.most = float("inf") if is_variadic else len(operands)
        keywords = {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}
        self.wants = [name for name in ("graph", "result") if keywords.pop(name, None)]
        self.kinds = {name: _kinds(p.annotation) for name, p in keywords.items()}
        self.defaults = {
            name: p.default for name, p in keywords.items() if p.default is not p.empty
        }
        self.sided = [name for name in _SIDES if self.kinds.get(name) == (Ints,)]

    def attributes(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every attribute by its own name and of its own kind. One that is unknown is refused."""
        attrs: dict[str, Any] = {}
        for spelling, value in (self._with_sides_joined(given) if self.sided else given).items():
            name = self.aliases.get(spelling, spelling)
            if name not in self.kinds:
                takes = ", ".join(self.kinds) or "none"
                raise CompileError(f"unknown attribute {spelling}; this op takes {takes}")
            value = checked(spelling, value, *self.kinds[name])
            if attrs.setdefault(name, value) is not value and attrs[name] != value:
                raise CompileError(f"{name} is given twice, as {attrs[name]} and as {value}")
        attrs = self.defaults | attrs
        if len(attrs) < len(self.kinds):
            missing = ", ".join(name for name in self.kinds if name not in attrs)
            raise CompileError(f"missing attribute {missing}")
        return attrs

    def _with_sides_joined(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """In 2024 a window had a scalar for each side: `stride_height`, `padding_left`."""
        attrs = dict(given)
        for name in self.sided:
            parts = [f"{name}_{side}" for side in _SIDES[name]]
            if name not in attrs and all(part in attrs for part in parts):
                attrs[name] = tuple(attrs.pop(part) for part in parts)
        return attrs

    def check_operands(self, operands: Sequence[Value | None]) -> None:
        if not self.fewest <= len(operands) <= self.most:
            takes = self.fewest if self.fewest == self.most else f"{self.fewest} to {self.most}"
            raise CompileError(f"this op takes {takes} operands, got {len(operands)}")
        if None in (operands if self.most == float("inf") else operands[: self.fewest]):
            raise CompileError("an operand that this op needs is absent")

    def __call__(
        self,
        graph: Graph,
        operands: Sequence[Value | None],
        attrs: Mapping[str, Any],
        result: TensorType | None = None,
    ) -> Any:
        self.check_operands(operands)
        keywords = self.attributes(attrs)
        for name in self.wants:
            keywords[name] = graph if name == "graph" else result
        return self.function(*operands, **keywords)


def _kinds(annotation: object) -> tuple[object, ...]:
    return typing.get_args(annotation) or (annotation,)


class Table(dict[str, Converter]):
    def converts[Function: Callable[..., Any]](
        self, names: str, *, broadcasts: bool = False, **aliases: str
    ) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            converter = Converter(function, aliases, broadcasts=broadcasts)
            self.update(dict.fromkeys(names.split(), converter))
            return function

        return register


TTIR = Table()
converts = TTIR.converts


def conformed(value: Value, declared: TensorType, *, may_broadcast: bool) -> Value:
    """A result in its declared type. Only leading axes of size 1 may come or go."""
    if value.type is declared:
        return value
    surplus = max(0, value.rank - declared.rank)
    shape = (1,) * (declared.rank - value.rank) + value.shape[surplus:]
    pairs = zip(shape, declared.shape, strict=True)
    fits = all(size == wanted or (may_broadcast and size == 1) for size, wanted in pairs)
    if not fits or any(size != 1 for size in value.shape[:surplus]):
        raise CompileError(
            f"its result is declared as {declared}, but its operands and attributes give "
            f"shape {list(value.shape)}"
        )
    return tt.broadcast_to(tt.cast(tt.reshape(value, shape), declared.dtype), declared.shape)
