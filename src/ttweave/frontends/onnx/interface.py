"""A model's inputs and outputs: their declared types, and the sizes that the user binds."""

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx

from ttweave.canonical_ir import Graph, Value
from ttweave.canonical_ir.types import TensorType
from ttweave.errors import CompileError, Location
from ttweave.frontends.inputs import Declared, bind_inputs
from ttweave.frontends.onnx.registry import Item, describe
from ttweave.frontends.onnx.tensors import check_shape, element_type
from ttweave.options import Options

_ANONYMOUS = (
    "",
    "?",
    "None",
    "-1",
    "*",
)  # what exporters write for "any size, unrelated to others"
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def run_time_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """An input that has an initializer is a weight."""
    weights = {tensor.name for tensor in graph.initializer}
    weights |= {sparse.values.name for sparse in graph.sparse_initializer}
    return [declared for declared in graph.input if declared.name not in weights]


def input_types(
    inputs: Sequence[onnx.ValueInfoProto], examples: Sequence[Any], options: Options
) -> list[TensorType]:
    declared = list(map(_declared, inputs))
    sizes = dict(options.dim)
    for name, shape, _ in declared[len(examples) :]:
        for symbol in () if name in options.input else shape or ():
            if isinstance(symbol, str) and (size := _formula(symbol, options.dim)) is not None:
                sizes.setdefault(symbol, size)
    types = bind_inputs(declared, examples, replace(options, dim=sizes))
    for (name, _, _), bound in zip(declared, types, strict=True):
        try:
            check_shape(bound.shape)
        except CompileError as error:
            raise error.at(Location("input", name)) from None
    return types


def _declared(info: onnx.ValueInfoProto) -> Declared:
    name, tensor = str(info.name), info.type.tensor_type
    try:
        if (kind := info.type.WhichOneof("value")) not in ("tensor_type", None):
            raise CompileError(f"it is a {kind.removesuffix('_type')}; a program takes tensors")
        dtype = element_type(tensor.elem_type) if tensor.elem_type else None
    except CompileError as error:
        raise error.at(Location("input", name)) from None
    shape = [_size(size, f"{name}_{axis}") for axis, size in enumerate(tensor.shape.dim)]
    return Declared(name, shape if tensor.HasField("shape") else None, dtype)


def _size(size: onnx.TensorShapeProto.Dimension, fallback: str) -> int | str:
    if size.HasField("dim_value") and size.dim_value >= 0:
        return int(size.dim_value)
    return fallback if size.dim_param in _ANONYMOUS else str(size.dim_param)


def _formula(symbol: str, sizes: Mapping[str, int]) -> int | None:
    """What a symbol such as "past + 1" comes to, if it is arithmetic on known sizes."""

    def value(node: ast.expr) -> int:
        if isinstance(node, ast.BinOp):
            return _ARITHMETIC[type(node.op)](value(node.left), value(node.right))
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            return node.value
        return sizes[ast.unparse(node)]

    try:
        return value(ast.parse(symbol, mode="eval").body) if len(symbol) <= 200 else None
    except SyntaxError, ValueError, KeyError, ZeroDivisionError:
        return None


def add_output(graph: Graph, declared: onnx.ValueInfoProto, result: Item) -> None:
    """Declared shapes are not held against the result: exporters leave stale ones behind."""
    graph.location = Location("output", str(declared.name))
    code = declared.type.tensor_type.elem_type
    try:
        if not isinstance(result, Value):
            raise CompileError(f"it is {describe(result)}, which a program cannot return")
        if code and element_type(code) is not result.dtype:
            raise CompileError(f"it is declared as {element_type(code)}, but is {result.type}")
    except CompileError as error:
        raise error.at(graph.location) from None
    graph.output(result, str(declared.name))
