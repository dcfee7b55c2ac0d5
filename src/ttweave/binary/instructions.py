"""Which flatbuffer table holds each TT-NN op, and where its tensors go. It works both ways."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from ttweave.binary.ttnn_schema import SCHEMA
from ttweave.device_ir import collectives, ops
from ttweave.device_ir.ops import DeviceOp
from ttweave.device_ir.program import HOST, Instruction, Spec, Tensor, memory_config

DEVICE = {"global_id": 0}
place_config = cache(memory_config)  # the writer stores an object that it meets twice only once

# Fields that only repeat what the result's own description says.
_DERIVED: dict[str, Callable[[Spec], Any]] = {
    "device": lambda _: DEVICE,
    "memcfg": lambda spec: place_config(spec.memory, spec.shards),
    "memory_config": lambda spec: place_config(spec.memory, spec.shards),
    "dtype": lambda spec: spec.storage,
    "output_dtype": lambda spec: spec.storage,
    "layout": lambda spec: "Tile" if spec.tiled else "RowMajor",
}
_ON_HOST = {"memcfg", "memory_config"}  # left out for a host tensor, which has none


class _Encoding(NamedTuple):
    table: str
    inputs: list[str]
    outputs: list[str]
    fixed: dict[str, Any]
    derived: list[str]


def _encoding(table: str, inputs: str, outputs: str = "out", **fixed: Any) -> _Encoding:
    """A tensor field named `inputs` or `outputs` takes them all."""
    fields = SCHEMA.tables[table].keys()
    implied = _DERIVED.keys() - ({"output_dtype"} if table.startswith("Prepare") else set())
    return _Encoding(
        table, inputs.split(), outputs.split(), fixed, [f for f in fields if f in implied]
    )


def _family(family: list[DeviceOp], table: str, inputs: str) -> dict[DeviceOp, _Encoding]:
    """Elementwise ops are members of an enum in one of two tables."""
    aliases = {
        "eq": "equal",
        "ne": "notequal",
        "lt": "lessthan",
        "le": "lessequal",
        "pow_tensor": "pow",
    }
    members = {
        member.lower(): _encoding(name, inputs, type=member)
        for name in (f"{table}Op", f"{table}CompositeOp")
        for member in SCHEMA.enums[f"{name}Type"][1]
    }
    return {op: members[aliases.get(op.name, op.name.replace("_", ""))] for op in family}


ENCODINGS = {
    **_family(ops.UNARY, "EltwiseUnary", "in"),
    **_family(ops.BINARY, "EltwiseBinary", "lhs rhs"),
    **{
        op: _encoding("ReductionOp", "in", type=op.name.title())
        for op in (ops.SUM, ops.MEAN, ops.MAX, ops.MIN)
    },
    ops.WHERE: _encoding("EltwiseTernaryWhereOp", "first second third"),
    ops.CLAMP: _encoding("EltwiseUnaryCompositeOp", "in", type="ClampScalar"),
    ops.LOAD_CACHED: _encoding("LoadCachedOp", "inputs", "outputs"),
    ops.DEALLOCATE: _encoding("DeallocateOp", "in", ""),
    ops.FULL: _encoding("FullOp", ""),
    ops.CONSTANT: _encoding("ConstantOp", ""),
    ops.TO_DEVICE: _encoding("ToDeviceOp", "in"),
    ops.FROM_DEVICE: _encoding("FromDeviceOp", "in"),
    ops.TO_LAYOUT: _encoding("ToLayoutOp", "in"),
    ops.TYPECAST: _encoding("TypecastOp", "in"),
    ops.BITCAST: _encoding("BitcastConvertOp", "in"),
    ops.RESHAPE: _encoding("ReshapeOp", "in"),
    ops.PERMUTE: _encoding("PermuteOp", "in"),
    ops.REPEAT: _encoding("RepeatOp", "in"),
    ops.SLICE: _encoding("SliceOp", "in", type="SliceStaticOp"),
    ops.CONCAT: _encoding("ConcatOp", "inputs"),
    ops.PAD: _encoding("PadOp", "in"),
    ops.EMBEDDING: _encoding("EmbeddingOp", "input weight"),
    ops.GATHER: _encoding("GatherOp", "input index"),
    ops.SCATTER: _encoding("ScatterOp", "input index source"),
    ops.ARGMAX: _encoding("ReductionArgMaxOp", "in"),
    ops.CUMSUM: _encoding("CumSumOp", "in"),
    ops.MATMUL: _encoding("MatmulOp", "a b"),
    ops.LINEAR: _encoding("LinearOp", "a b bias"),
    ops.CONV2D: _encoding("Conv2dOp", "input weight bias"),
    ops.PREPARE_WEIGHTS: _encoding("PrepareConv2dWeightsOp", "weight_tensor"),
    ops.PREPARE_BIAS: _encoding("PrepareConv2dBiasOp", "bias_tensor"),
    ops.MAX_POOL2D: _encoding(
        "Pool2dOp", "in", type="MaxPool2d", extra_params=("MaxPool2dExtraParams", {})
    ),
    ops.SOFTMAX: _encoding("SoftmaxOp", "in"),
    ops.LAYER_NORM: _encoding("LayerNormOp", "input weight bias"),
    ops.RMS_NORM: _encoding("RMSNormOp", "input weight bias"),
    ops.ADD_RMS_NORM: _encoding("DitRMSNormUnaryFusedOp", "input weight residual_input"),
    ops.ATTENTION: _encoding("ScaledDotProductAttentionOp", "query key value attention_mask"),
    ops.ROTARY: _encoding("RotaryEmbeddingOp", "input cos_cache sin_cache"),
    ops.SPLIT_HEADS: _encoding("SplitQueryKeyValueAndSplitHeadsOp", "in", "q_out k_out v_out"),
    ops.UPDATE_CACHE: _encoding("UpdateCacheOp", "cache input update_index", ""),
    ops.CONCAT_HEADS: _encoding("ConcatenateHeadsOp", "in"),
    **{
        op: _encoding(f"{op.name.title().replace('_', '')}Op", "in")
        for op in collectives.COLLECTIVES
    },
}
# Attributes that sit in a table of their own, in the union `params`.
_NESTED = {ops.SLICE: "SliceStaticOpParams", ops.CLAMP: "ClampScalarOpParams"}
_OPS = {(e.table, e.fixed.get("type")): op for op, e in ENCODINGS.items()}


def encode_instruction(
    instruction: Instruction, reference: Callable[[Tensor], dict[str, Any]]
) -> tuple[str, dict[str, Any]]:
    """The instruction as a member of the `OpType` union."""
    table, inputs, outputs, fixed, derived = ENCODINGS[instruction.op]
    fields = fixed | instruction.attrs
    for names, tensors in ((inputs, instruction.inputs), (outputs, instruction.outputs)):
        if names in (["inputs"], ["outputs"]):
            fields[names[0]] = list(map(reference, tensors))
        else:
            fields.update(zip(names, map(reference, tensors), strict=False))
    for name in derived:
        spec = instruction.outputs[0].spec
        if spec.memory != HOST or name not in _ON_HOST:
            fields[name] = _DERIVED[name](spec)
    if nested := _NESTED.get(instruction.op):
        fields["params"] = (nested, {name: fields.pop(name) for name in SCHEMA.tables[nested]})
    return table, fields


def decode_instruction(
    table: str, fields: dict[str, Any], tensor: Callable[[dict[str, Any]], Tensor]
) -> Instruction:
    op = _OPS[table, fields.get("type")]
    _, inputs, outputs, fixed, derived = ENCODINGS[op]
    attrs = {name: v for name, v in fields.items() if name not in fixed and name not in derived}
    if op in _NESTED:
        attrs |= attrs.pop("params")[1]

    def tensors(names: list[str]) -> list[Tensor]:
        if names in (["inputs"], ["outputs"]):
            return list(map(tensor, attrs.pop(names[0])))
        return [tensor(attrs.pop(name)) for name in names if name in attrs]

    return Instruction(op, tensors(inputs), tensors(outputs), attrs)
