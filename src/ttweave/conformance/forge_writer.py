"""Writes a function over `op` as the module that Forge's generator would write for it."""

import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ttweave.canonical_ir.types import Array
from ttweave.conformance.case import Function

_TEMPLATE = """\
import forge
import forge.op
from forge import ForgeModule
import torch


class Model(ForgeModule):
    def __init__(self, name):
        super().__init__(name)
{declarations}

    def forward(self, {arguments}):
{statements}
        return {results}
"""


@dataclass
class _Module:
    statements: list[str] = field(default_factory=list)
    constants: dict[str, Array] = field(default_factory=dict)


@dataclass
class _Variable:
    """`dtype` is that of the first operand all the way back, which numbers beside it take."""

    module: _Module
    name: str
    dtype: Any


def _operand(given: Any, like: _Variable) -> str:
    """The generator never writes a number as an operand: each is a named constant."""
    if isinstance(given, _Variable):
        return given.name
    constants = like.module.constants
    name = f"const_{len(constants)}"
    constants[name] = given if isinstance(given, np.ndarray) else np.array([given], like.dtype)
    return f'self.get_constant("{name}")'


def _call(function: str, *operands: Any, **keywords: Any) -> _Variable:
    variables = [each for each in operands if isinstance(each, _Variable)]
    like = variables[-1] if function in ("Where", "Embedding") else variables[0]
    arguments = ['""', *(_operand(each, like) for each in operands)]
    arguments += [f"{key}={_literal(value)}" for key, value in keywords.items()]
    name = f"{function.lower()}_{len(like.module.statements)}"
    like.module.statements.append(f"{name} = forge.op.{function}({', '.join(arguments)})")
    dtype = str(keywords.get("dtype", like.dtype)).removeprefix("torch.")
    return _Variable(like.module, name, "int32" if function == "Argmax" else dtype)


def _literal(value: Any) -> str:
    return re.sub(r"^-?inf$", r'float("\g<0>")', repr(value))


class _Ops:
    """`op.Add(x, y)` writes `forge.op.Add("", x, y)`. Operands go by position, the rest by name."""

    def __getattr__(self, function: str) -> Function:
        return partial(_call, function)


op = _Ops()


def write_module(function: Function, inputs: dict[str, Array]) -> tuple[str, dict[str, Array]]:
    """The module's text, and the values of its constants."""
    module = _Module()
    returned = function(*(_Variable(module, name, x.dtype) for name, x in inputs.items()))
    declarations = [
        f'self.add_constant("{name}", shape={array.shape}, dtype=torch.{array.dtype})'
        for name, array in module.constants.items()
    ]
    results = returned if isinstance(returned, tuple) else (returned,)
    text = _TEMPLATE.format(
        declarations=_indented(declarations),
        arguments=", ".join(inputs),
        statements=_indented(module.statements),
        results=", ".join(result.name for result in results),
    )
    return text, module.constants


def _indented(lines: list[str]) -> str:
    return "\n".join(" " * 8 + line for line in lines)
