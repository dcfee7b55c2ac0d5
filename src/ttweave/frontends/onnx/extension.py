"""Another package's converter, as one of ours."""

from collections.abc import Mapping, Sequence
from typing import Any

from ttweave.canonical_ir import Value
from ttweave.errors import CompileError
from ttweave.frontends.extensions import Extension
from ttweave.frontends.onnx.bodies import domain_name
from ttweave.frontends.onnx.registry import Call, Converter, Item, describe, replace_converter


class _Adapter(Converter):
    def __init__(self, extension: Extension) -> None:
        self.extension = extension

    def __call__(
        self, call: Call, inputs: Sequence[Item | None], attributes: Mapping[str, Any]
    ) -> Sequence[Item | None]:
        operands = list(inputs)
        while operands and operands[-1] is None:
            operands.pop()
        for operand in operands:
            if not isinstance(operand, Value | None):
                raise CompileError(f"{self.extension.name} cannot take {describe(operand)}")
        return self.extension(call.graph, operands, attributes)


def add(name: str, extension: Extension) -> None:
    """`name` is `Op` or `domain::Op`."""
    domain, _, op = name.rpartition("::")
    replace_converter(domain_name(domain), op, _Adapter(extension))
