"""Ops that are defined by a body of other ops: a model's own functions, and ONNX's."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import onnx

from ttweave.canonical_ir import Value
from ttweave.errors import CompileError
from ttweave.frontends.onnx.bodies import Attribute, Body, Node, domain_name
from ttweave.frontends.onnx.registry import Item, describe
from ttweave.frontends.onnx.tensors import type_code

OLDEST_OPSET = 7


class Function(NamedTuple):
    body: Body
    opsets: Mapping[str, int]
    defaults: Mapping[str, Attribute]
    attribute_names: frozenset[str]


def read_opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    opsets = {domain_name(entry.domain): entry.version for entry in imports}
    newest = onnx.defs.onnx_opset_version()
    if not 0 < opsets.get("", 1) <= newest:
        raise CompileError(
            f"the model uses opset {opsets['']}, and the onnx package knows 1 to {newest}; "
            "upgrade onnx, or export with an older opset"
        )
    return opsets


def read_function(proto: onnx.FunctionProto, opsets: Mapping[str, int]) -> Function:
    body = Body(proto.node, proto.input[:], proto.output[:], {})
    body.require_closed()
    defaults = {attribute.name: Attribute(attribute) for attribute in proto.attribute_proto}
    names = frozenset([*proto.attribute, *defaults])
    return Function(body, {**opsets, **read_opsets(proto.opset_import)}, defaults, names)


def _schema(op: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, opset)
    except onnx.defs.SchemaError, TypeError:  # a name that is not text is a TypeError
        return None


def is_outdated(op: str, opset: int) -> bool:
    """Whether the op meant something else then than in the oldest opset that is supported."""
    schema = _schema(op, OLDEST_OPSET) if opset < OLDEST_OPSET else None
    return schema is not None and schema.since_version > opset


def defining_schema(op: str, opset: int) -> onnx.defs.OpSchema | None:
    """The schema of a standard op, if it defines the op as a function."""
    schema = _schema(op, opset)
    defines = schema and (schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]
    return schema if defines else None


def expand(
    schema: onnx.defs.OpSchema,
    node: Node,
    inputs: Sequence[Item | None],
    attributes: Mapping[str, Attribute],
    opset: int,
) -> Function:
    """The body that ONNX gives a standard op, for these operands and attributes."""
    outputs = [name or "unused" for name in node.outputs]
    proto = onnx.helper.make_node(node.op, node.inputs, outputs)
    for name, attribute in attributes.items():
        proto.attribute.append(attribute.proto)
        proto.attribute[-1].name = name
    types = list(map(_type_proto, inputs))
    try:
        # The builders of bodies are native code that trusts its input, so check that first.
        typed = {name: type for name, type in zip(node.inputs, types, strict=True) if name}
        onnx.shape_inference.infer_node_outputs(schema, proto, typed)
        function = onnx.FunctionProto.FromString(_body(schema, proto, types, opset))
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, RuntimeError) as e:
        raise CompileError(f"ONNX rejects this node: {e}") from None
    if not function.output:
        raise CompileError("ONNX defines no body for these operand types and attributes")
    del function.output[len(node.outputs) :]  # a body may not define those that the node leaves out
    defaults = [a.default_value for a in schema.attributes.values() if a.default_value.type]
    function.attribute_proto.extend(defaults)
    function.attribute.extend(schema.attributes)
    return read_function(function, {"": opset})


def _body(schema: object, node: onnx.NodeProto, types: list[onnx.TypeProto], opset: int) -> bytes:
    native: Any = schema
    dependent = native.context_dependent_function_opset_versions
    versions = dependent or native.function_opset_versions
    version = max((v for v in versions if v <= opset), default=min(versions))
    if not dependent:
        return bytes(native.get_function_with_opset_version(version))
    serialized = [type.SerializeToString() for type in types]
    build = native.get_context_dependent_function_with_opset_version
    return bytes(build(version, node.SerializeToString(), serialized))


def _type_proto(item: Item | None) -> onnx.TypeProto:
    if item is None:
        return onnx.TypeProto()
    if not isinstance(item, Value):
        raise CompileError(f"an operand cannot be {describe(item)}")
    return onnx.helper.make_tensor_type_proto(type_code(item.dtype), item.shape)
