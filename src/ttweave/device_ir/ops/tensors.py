"""Ops that make or free a tensor, or change where it is, its layout or its element type."""

from functools import partial
from typing import Any

import numpy as np

from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.mlir_text import SPELLINGS
from ttweave.canonical_ir.op import Dense, Op
from ttweave.canonical_ir.types import I32, Array, DType
from ttweave.device_ir.call import Call, placement, plain
from ttweave.device_ir.evaluation import apply, nineteen_bits, through_core, unchanged
from ttweave.device_ir.needs import all_of_l1, by_rows, streaming
from ttweave.device_ir.op import (
    ANY_LAYOUT,
    ANYWHERE,
    NUMBERS,
    Demand,
    DeviceOp,
    Format,
    Trait,
    kernel_like,
)
from ttweave.device_ir.ops import movement_time
from ttweave.device_ir.program import BFLOAT8, BFLOAT16, HOST, STORAGES, Instruction
from ttweave.device_ir.timing import off_chip, streamed

_BLOCK, _BLOCK_DIGITS = 16, 7  # of bfloat8_b

LOAD_CACHED = DeviceOp(
    "load_cached",
    format=Format("LoadCachedOp", "inputs", outputs="outputs"),
    attrs={"callee_name": "", "program_idx": "", "program_hash": ""},
    demands=[ANYWHERE],
    traits=Trait.CALLS_ONCE,
    call=lambda c: f"cached[{c['callee_name']}]",
    evaluate=lambda step, cached: cached[step.attrs["callee_name"]],
    scratch=all_of_l1,
    cycles=off_chip,
)
DEALLOCATE = DeviceOp(
    "deallocate",
    format=Format("DeallocateOp", "in", outputs=""),
    attrs={"force": "bool"},
    demands=[ANY_LAYOUT],
    traits=Trait.FREES,
    call=lambda c: c("deallocate", *c.inputs, c["force"], memory_config=None),
    evaluate=unchanged,
    scratch=all_of_l1,
    cycles=off_chip,
)
FULL = DeviceOp(
    "full",
    format=Format("FullOp", "", "device dtype layout memcfg"),
    attrs={"shape": "shape", "fill_value": "scalar"},
    demands=[],
    call=lambda c: c("full", c["shape"], c.number("fill_value"), c.dtype, c.layout, "device"),
    evaluate=lambda step: np.full(step.attrs["shape"], step.attrs["fill_value"][1]["value"]),
    scratch=all_of_l1,
    cycles=off_chip,
)


def _constant_array(step: Instruction) -> Array:
    dtype = STORAGES[step.attrs["input_dtype"]].dtype.numpy
    return np.frombuffer(step.attrs["input"], dtype).reshape(step.outputs[0].spec.shape)


def _constant_call(c: Call) -> str:
    content, name = c.attrs["input"].hex(), STORAGES[c.result.storage].dtype.numpy_name
    array = f"from_bytes(bytes.fromhex({content!r}), {name!r})"
    return f"upload(device, {array}, {list(c.result.shape)}, {placement(c.result)})"


CONSTANT = DeviceOp(
    "constant",
    format=Format("ConstantOp", "", "device dtype layout memcfg"),
    attrs={"input": "", "input_dtype": ""},
    printed=lambda step: {"value": str(SPELLINGS["dense"](Dense(_constant_array(step))))},
    demands=[],
    call=_constant_call,
    evaluate=_constant_array,
    scratch=all_of_l1,
    cycles=off_chip,
)
TO_DEVICE = DeviceOp(
    "to_device",
    format=Format("ToDeviceOp", "in", "device memcfg"),
    demands=[Demand(tiled=None, on_host=True)],
    call=lambda c: c("to_device", *c.inputs, "device"),
    evaluate=unchanged,
    scratch=all_of_l1,
    cycles=off_chip,
)
FROM_DEVICE = DeviceOp(
    "from_device",
    format=Format("FromDeviceOp", "in"),
    demands=[ANY_LAYOUT],
    call=plain("from_device"),
    evaluate=unchanged,
    scratch=all_of_l1,
    cycles=off_chip,
)
ASSIGN = DeviceOp(
    "assign",
    format=Format("AssignOp", "input", outputs="output"),
    demands=[ANY_LAYOUT],
    call=plain("assign"),
    evaluate=lambda _, x: x.copy(),
    scratch=all_of_l1,
    cycles=streamed(0),
)


def _relaid(step: Instruction, x: Array) -> Any:
    return x if step.outputs[0].spec.memory == HOST else through_core(unchanged)(step, x)


TO_LAYOUT = DeviceOp(
    "to_layout",
    format=Format("ToLayoutOp", "in", "layout memcfg"),
    demands=[ANYWHERE],
    call=lambda c: c("to_layout", *c.inputs, c.layout),
    evaluate=_relaid,
    scratch=by_rows(4),
    cycles=movement_time.relaying,
)

RETYPE = kernel_like(ttir.TYPECAST, lambda x, dtype: x, "retype")
"""An op of the graph that needs no call: the stored value is already right for the new type."""


def _truncated(x: Array, dtype: DType) -> Any:
    """A float that no int32 holds gives the lowest one."""
    is_rounded = x.dtype.kind == "f" and dtype.is_integer
    return np.where(np.abs(x) < 2.0**31, x, I32.lowest) if is_rounded else x


def block_rounded(x: Array) -> Array:
    """In bfloat8_b, a block of a row shares its largest exponent, and keeps 7 bits below it."""
    width, largest = x.shape[-1], 2**_BLOCK_DIGITS - 1
    padded = np.pad(x.astype(np.float32), [(0, 0)] * (x.ndim - 1) + [(0, -width % _BLOCK)])
    blocks = padded.reshape(*x.shape[:-1], -1, _BLOCK)
    exponent = np.frexp(np.abs(blocks).max(-1, keepdims=True))[1]
    step = np.ldexp(np.float32(1), exponent - _BLOCK_DIGITS)
    rounded: Array = np.clip(np.rint(blocks / step), -largest, largest) * step
    return rounded.reshape(padded.shape)[..., :width].astype(x.dtype)


def _converted(op: Op, step: Instruction, x: Array) -> Any:
    storage = step.outputs[0].spec.storage
    result = apply(op, step, x, dtype=STORAGES[storage].dtype)
    return block_rounded(result) if storage == BFLOAT8 else result


TYPECAST = DeviceOp(
    "typecast",
    format=Format("TypecastOp", "in", "dtype memcfg"),
    demands=[ANY_LAYOUT],
    call=lambda c: c("typecast", *c.inputs, c.dtype),
    evaluate=through_core(partial(_converted, kernel_like(ttir.TYPECAST, _truncated))),
    scratch=streaming,
    cycles=streamed(300),
)


def _reinterpreted(x: Array, dtype: DType) -> Array:
    return nineteen_bits(x.view(np.float32)) if dtype.is_float else x.view(dtype.numpy)


_REINTERPRET = kernel_like(ttir.BITCAST, _reinterpreted)


def _bitcast_fault(step: Instruction) -> object:
    spec = step.inputs[0].spec
    return not spec.tiled and spec.storage != BFLOAT16 and "needs tiles, but for bfloat16"


BITCAST = DeviceOp(
    "bitcast_convert",
    format=Format("BitcastConvertOp", "in", "dtype memcfg"),
    demands=[NUMBERS._replace(tiled=None)],
    condition=_bitcast_fault,
    kernel=_REINTERPRET,
    call=lambda c: c("bitcast", *c.inputs, c.dtype),
    evaluate=through_core(partial(_converted, _REINTERPRET), reads_as_stored=True),
    scratch=streaming,
    cycles=streamed(300),
)
