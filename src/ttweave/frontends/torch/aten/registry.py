"""The table of converters."""

from collections.abc import Callable
from typing import Any, TypeVar

Converter = Callable[..., Any]
F = TypeVar("F", bound=Converter)

CONVERTERS: dict[str, Converter] = {}
"""By full name (`aten.max.dim`), or by the name that all overloads share (`aten.add`)."""

FACTORIES: set[Converter] = set()
"""The converters that may get no tensor, and so take the graph first."""


def converts(names: str, *, factory: bool = False) -> Callable[[F], F]:
    """Registers a converter for space-separated names, which are ATen's unless they say `prims`."""

    def register(converter: F) -> F:
        for name in names.split():
            CONVERTERS[name if name.startswith("prims.") else f"aten.{name}"] = converter
        if factory:
            FACTORIES.add(converter)
        return converter

    return register
