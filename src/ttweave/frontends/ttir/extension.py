"""Another package's converter, as one of ours."""

from collections.abc import Mapping, Sequence
from typing import Any

from ttweave.canonical_ir import Graph, Value
from ttweave.canonical_ir.types import TensorType
from ttweave.frontends.extensions import Extension
from ttweave.frontends.mlir_syntax import Elements, Opaque
from ttweave.frontends.ttir.converter import TTIR, Converter
from ttweave.frontends.ttir.reader import CONVERTED


def _plain(attribute: Any) -> Any:
    if isinstance(attribute, list | tuple):
        return tuple(map(_plain, attribute))
    if isinstance(attribute, Mapping):
        return {name: _plain(value) for name, value in attribute.items()}
    if isinstance(attribute, Elements):
        return attribute.array()
    return attribute.body or attribute.name if isinstance(attribute, Opaque) else attribute


class _Adapter(Converter):
    def __init__(self, extension: Extension) -> None:
        super().__init__(lambda *_operands: None, {}, broadcasts=False)
        self.extension = extension

    def __call__(
        self,
        graph: Graph,
        operands: Sequence[Value | None],
        attrs: Mapping[str, Any],
        result: TensorType | None = None,
    ) -> Any:
        return self.extension(graph, operands, _plain(attrs), result)


def add(name: str, extension: Extension) -> None:
    """`name` has its dialect. It is its own key, so that Forge's ops keep their converters."""
    TTIR[name] = _Adapter(extension)
    CONVERTED[name] = name
