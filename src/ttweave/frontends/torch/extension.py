"""Another package's converter, as one of ours."""

from typing import Any

from ttweave.canonical_ir import Graph, Value
from ttweave.frontends.extensions import Extension
from ttweave.frontends.torch import operators
from ttweave.frontends.torch.aten import CONVERTERS, FACTORIES


def add(name: str, extension: Extension) -> None:
    """`name` is `namespace::op`, or `namespace::op.overload` for one overload alone."""

    def convert(first: Any, /, *args: Any, **kwargs: Any) -> Value | list[Value]:
        # Torch's views call their converter again on a changed base, without the graph.
        graph, args = (first, args) if isinstance(first, Graph) else (first.graph, (first, *args))
        results = extension(graph, args, kwargs)
        return results[0] if len(results) == 1 else results

    name = name.replace("::", ".")
    for overload in [known for known in CONVERTERS if known.startswith(f"{name}.")]:
        if CONVERTERS[overload].__module__ != __name__:
            del CONVERTERS[overload]
    CONVERTERS[name] = convert
    FACTORIES.add(convert)
    operators.find.cache_clear()
