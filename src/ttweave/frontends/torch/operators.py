"""What Torch's schema says of an operator: its parameters, and what it aliases or writes."""

import re
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import torch
from torch._decomp import decomposition_table

from ttweave.errors import CompileError
from ttweave.frontends.torch.aten import CONVERTERS

_REQUIRED = object()
_NO_EFFECT_ON_VALUES = frozenset({
    "layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit", "sparse_grad",
    "requires_grad",
})  # fmt: skip
_BY_NUMBER: dict[str, dict[int, Any]] = {
    "ScalarType": {
        0: torch.uint8, 1: torch.int8, 2: torch.int16, 3: torch.int32, 4: torch.int64,
        5: torch.float16, 6: torch.float32, 7: torch.float64, 8: torch.complex32,
        9: torch.complex64, 10: torch.complex128, 11: torch.bool, 15: torch.bfloat16,
        27: torch.uint16, 28: torch.uint32, 29: torch.uint64,
    },
    "Layout": {0: torch.strided},
    "MemoryFormat": {
        0: torch.contiguous_format, 1: torch.preserve_format, 2: torch.channels_last,
        3: torch.channels_last_3d,
    },
}  # fmt: skip
"""The numbers of c10's enums, which schemas' defaults and the torch dialect use."""

RANDOM = "it draws random numbers"
COMPLEX = "it works on complex numbers"
DATA_DEPENDENT = "its result's shape depends on the data"


def scalar_type(number: int) -> Any:
    return _BY_NUMBER["ScalarType"][number]


class Parameter(NamedTuple):
    name: str
    type: str  # without `Optional`
    default: Any
    length: int | None  # of a list that one number may stand for
    keyword: bool
    written: bool


def _parameter(argument: Any) -> Parameter:
    kind = re.sub(r"^Optional\[(.*)\]$", r"\1", str(argument.real_type))
    default = argument.default_value if argument.has_default_value() else _REQUIRED
    written = bool(argument.alias_info and argument.alias_info.is_write)
    return Parameter(argument.name, kind, default, argument.N, argument.kwarg_only, written)


class Operator:
    """One overload of `torch.ops`. Find one with `find`."""

    def __init__(self, overload: Any) -> None:
        self.overload = overload
        self.name = str(overload)
        self.family = self.name.rpartition(".")[0]
        self.parameters = [_parameter(argument) for argument in overload._schema.arguments]
        self.names = [parameter.name for parameter in self.parameters]
        self.takes_tensor = [p.type for p in self.parameters[:1]] == ["Tensor"]
        self.is_view: bool = overload.is_view
        self.is_as_strided = self.family.endswith(".as_strided")
        self.reshapes_in_place = torch.Tag.inplace_view in overload.tags
        self.outs = [p.name for p in self.parameters if p.written and p.keyword]
        self.in_place = bool(self.parameters and self.parameters[0].written and not self.outs)
        kept = [p for p in self.parameters if p.name not in _NO_EFFECT_ON_VALUES]
        self.positional = [p.name for p in kept if not p.keyword]
        self.keywords = [p.name for p in kept if p.keyword]
        self.sizes = [p.name for p in kept if re.fullmatch(r"(List\[)?(int|SymInt)\]?", p.type)]

    @cached_property
    def converter(self) -> Any:
        """A view's `_copy` twin shares its converter."""
        if self.in_place or self.outs:
            return None
        family = (
            self.family.removesuffix("_copy") if torch.Tag.view_copy in self.overload.tags else ""
        )
        return CONVERTERS.get(self.name) or CONVERTERS.get(self.family) or CONVERTERS.get(family)

    @cached_property
    def functional(self) -> Operator | None:
        """The overload that returns what this one writes in place or to `out`."""
        if not (self.in_place or self.outs):
            return None
        family = self.family
        if self.in_place:
            family = re.sub(
                r"\.__i(\w+__)$|(?<!_)_$", lambda m: f".__{m[1]}" if m[1] else "", family
            )
        wanted = [p.type for p in self.parameters if p.name not in self.outs]
        namespace, _, packet = family.partition(".")
        overloads = getattr(getattr(torch.ops, namespace), packet, ())
        for other in filter(None, (find(f"{family}.{overload}") for overload in overloads)):
            types = [p.type for p in other.parameters]
            if types == wanted and not any(p.written for p in other.parameters):
                return other
        return None

    @cached_property
    def is_composite(self) -> bool:
        """Whether Torch itself runs it as other operators."""
        if not torch._C._dispatch_has_kernel(self.overload.name()):
            return False
        has, keys = self.overload.has_kernel_for_dispatch_key, torch._C.DispatchKey
        own_kernel = has(keys.CPU) and self.overload in decomposition_table
        return bool(has(keys.CompositeImplicitAutograd) and not own_kernel)

    @cached_property
    def decomposition(self) -> Any:
        if self.is_composite:
            return self.overload.decompose
        return None if self.obstacle else decomposition_table.get(self.overload)

    @cached_property
    def convertible(self) -> bool:
        return bool(self.converter or self.is_as_strided or self.decomposition)

    @cached_property
    def obstacle(self) -> str:
        """Why no program for the device can hold it, if that is so."""
        if torch.Tag.nondeterministic_seeded in self.overload.tags:
            return RANDOM
        if torch.Tag.dynamic_output_shape in self.overload.tags:
            return DATA_DEPENDENT
        return COMPLEX if re.search(r"fft|complex|polar|view_as_real", self.family) else ""

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Every argument by name, in the schema's order and in one spelling."""
        if len(args) > len(self.names) or (kwargs and kwargs.keys() - self.names[len(args) :]):
            raise CompileError(
                f"it takes {self.names}, not {len(args)} arguments and keywords {[*kwargs]}"
            )
        bound = {}
        for position, (name, kind, default, length, _, _) in enumerate(self.parameters):
            value = args[position] if position < len(args) else kwargs.get(name, default)
            if value is _REQUIRED:
                raise CompileError(f"its argument {name} is missing")
            if value.__class__ is int and (length or kind in _BY_NUMBER):
                value = [value] * length if length else _BY_NUMBER[kind][value]
            if kind == "Layout" and value not in (None, torch.strided):
                raise CompileError(f"only dense tensors are supported, not {value}")
            bound[name] = "cpu" if kind == "Device" else value
        return bound

    def call(self, function: Any, bound: dict[str, Any]) -> Any:
        """Calls the overload, or a function with its signature."""
        args = [bound[p.name] for p in self.parameters if not p.keyword]
        return function(*args, **{p.name: bound[p.name] for p in self.parameters if p.keyword})


@cache
def find(name: str) -> Operator | None:
    """The operator that `namespace.name.overload` names, if Torch knows it."""
    parts = re.fullmatch(r"([a-zA-Z_]\w*)\.(\w+)\.(\w+)", name, re.ASCII)
    overload = torch.ops
    for part in parts.groups() if parts else ():
        overload = getattr(overload, part, None)
    return Operator(overload) if isinstance(overload, torch._ops.OpOverload) else None
