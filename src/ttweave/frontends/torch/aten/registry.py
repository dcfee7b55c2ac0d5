"""The table of converters."""

from collections.abc import Callable
from typing import Any

type Converter = Callable[..., Any]

CONVERTERS: dict[str, Converter] = {}
"""By full name (`aten.max.dim`), or by the name that all overloads share (`aten.add`)."""

FACTORIES: set[Converter] = set()
"""The converters that may get no tensor, and so take the graph first."""


def converts[F: Converter](names: str, *, factory: bool = False) -> Callable[[F], F]:
    """Registers a converter for space-separated names, which are ATen's unless they say `prims`."""

    def register(converter: F) -> F:
        for name in names.split():
            CONVERTERS[name if name.startswith("prims.") else f"aten.{name}"] = converter
        if factory:
            FACTORIES.add(converter)
        return converter

    return register
