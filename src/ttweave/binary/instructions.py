"""An instruction as a table of the flatbuffer, and back, as its op's `Format` describes."""

from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

from ttweave.device_ir.op import DEVICE_OPS
from ttweave.device_ir.program import HOST, Instruction, Spec, Tensor, memory_config

DEVICE = {"global_id": 0}
place_config = cache(memory_config)  # the writer stores an object that it meets twice only once

_PLACES = ("memcfg", "memory_config")
_ON_DEVICE = (*_PLACES, "device")  # left out for a host tensor
_IMPLIED: dict[str, Callable[[Spec], Any]] = {
    **dict.fromkeys(_PLACES, lambda spec: place_config(spec.memory, spec.shards)),
    **dict.fromkeys(("dtype", "output_dtype"), lambda spec: spec.storage),
    "layout": lambda spec: "Tile" if spec.tiled else "RowMajor",
    "device": lambda _: DEVICE,
}
_LISTS = ("inputs", "outputs")
_OPS = {(op.format.table, op.format.fixed.get("type")): op for op in DEVICE_OPS.values()}


@lru_cache(4096)
def implied_fields(names: str, result: Spec) -> Mapping[str, Any]:
    """The fields of these names, which repeat what the result's own description says."""
    absent = _ON_DEVICE if result.memory == HOST else ()
    return {name: _IMPLIED[name](result) for name in names.split() if name not in absent}


def encode_instruction(
    instruction: Instruction, reference: Callable[[Tensor], dict[str, Any]]
) -> tuple[str, dict[str, Any]]:
    """The instruction as a member of the `OpType` union."""
    table, inputs, implied, outputs, fixed, params = instruction.op.format
    fields = {**fixed, **instruction.attrs}
    for names, tensors in ((inputs, instruction.inputs), (outputs, instruction.outputs)):
        if names in _LISTS:
            fields[names] = list(map(reference, tensors))
        else:
            fields.update(zip(names.split(), map(reference, tensors), strict=False))
    if implied:
        fields |= implied_fields(implied, instruction.outputs[0].spec)
    if params:
        fields["params"] = (params[0], {name: fields.pop(name) for name in params[1].split()})
    return table, fields


def decode_instruction(
    table: str, fields: dict[str, Any], tensor: Callable[[dict[str, Any]], Tensor]
) -> Instruction:
    op = _OPS[table, fields.get("type")]
    given = fields | fields["params"][1] if op.format.params else fields

    def tensors(names: str) -> list[Tensor]:
        if names in _LISTS:
            return list(map(tensor, fields[names]))
        return [tensor(fields[name]) for name in names.split() if name in fields]

    attrs = {name: given[name] for name in op.attrs if name in given}
    return Instruction(op, tensors(op.format.inputs), tensors(op.format.outputs), attrs)
