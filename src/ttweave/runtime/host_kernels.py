"""Each TT-NN op on the host, in terms of the canonical op or the kernel that defines it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.op import OPS, Dense, Op
from ttweave.canonical_ir.types import BF16, Array, dtype_of, is_bfloat16, tensor_type
from ttweave.device_ir import collectives, kernels, ops
from ttweave.device_ir.ops import DeviceOp
from ttweave.device_ir.printer import constant_array
from ttweave.device_ir.program import BFLOAT16, STORAGES, Instruction

type Kernel = Callable[..., Any]


def _apply(op: Op, instruction: Instruction, *arrays: Array, **attrs: Any) -> Any:
    """Evaluates `op`, with the instruction's attributes where they have the same name."""
    attrs = {name: attrs[name] if name in attrs else instruction.attrs[name] for name in op.attrs}
    specs = [tensor.spec for tensor in instruction.outputs]
    types = tuple(tensor_type(spec.shape, STORAGES[spec.storage].dtype) for spec in specs)
    return op.compute(arrays, attrs, types if len(types) > 1 else types[0])


def _as(op: Op, **attrs: Any) -> Kernel:
    return lambda instruction, *arrays: _apply(op, instruction, *arrays, **attrs)


def _by_name(op: DeviceOp) -> Kernel:
    return _as(OPS.get(f"kernel.{op.name}") or OPS[op.name], approximate="none")


def _converting(op: Op) -> Kernel:
    return lambda i, x: _apply(op, i, x, dtype=STORAGES[i.outputs[0].spec.storage].dtype)


def _activated(name: str | None, x: Array) -> Any:
    if not name:
        return x
    op, _, form = name.lower().partition("_")
    attrs = {"approximate": form or "none"} if op == "gelu" else {}
    return OPS[op].compute([x], attrs, tensor_type(x.shape, dtype_of(x.dtype)))


def _wide(*arrays: Array) -> list[Array]:
    return [array.astype(np.float32, copy=False) for array in arrays]


def _product(instruction: Instruction, a: Array, b: Array, *bias: Array) -> Any:
    a, b, *rows = _wide(a, b, *bias)
    a = a.swapaxes(-1, -2) if instruction.attrs["transpose_a"] else a
    b = b.swapaxes(-1, -2) if instruction.attrs["transpose_b"] else b
    with np.errstate(all="ignore"):
        product = (ttir.LINEAR if rows else ttir.MATMUL).evaluate(a, b, *(r.ravel() for r in rows))
    return _activated(instruction.attrs.get("activation"), product)


def _images(instruction: Instruction, x: Array) -> Array:
    attrs = instruction.attrs
    return x.reshape(attrs["batch_size"], attrs["input_height"], attrs["input_width"], -1)


def _conv2d(instruction: Instruction, x: Array, *weights: Array) -> Any:
    attrs = instruction.attrs
    top, bottom, left, right = attrs["padding"]
    window = {name: attrs[name] for name in ("stride", "dilation", "groups")}
    with np.errstate(all="ignore"):
        result = ttir.CONV2D.evaluate(
            *_wide(_images(instruction, x), *weights), padding=(top, left, bottom, right), **window
        )
    activation = attrs["conv2d_config"].get("activation", {}).get("op_type")
    return _activated(activation, result.reshape(1, 1, -1, attrs["out_channels"]))


def _max_pool2d(instruction: Instruction, x: Array) -> Any:
    kernel = instruction.attrs["kernel_size"]
    pooled = _apply(ttir.MAX_POOL2D, instruction, _images(instruction, x), kernel=kernel)
    return pooled.reshape(1, 1, -1, pooled.shape[-1])


def _norm(op: Op) -> Kernel:
    return lambda i, x, *affine: _apply(op, i, x, *(row.ravel() for row in affine))


def _finite(scores: Array) -> Any:
    """The kernels take an infinity as a large number, so a row of -inf gets equal weights."""
    return np.nan_to_num(scores.astype(np.float32))


def _repeat(instruction: Instruction, x: Array) -> Array:
    counts = instruction.attrs["repeat_dims"]
    if all(1 in pair for pair in zip(counts, x.shape, strict=True)):
        return np.broadcast_to(x, tuple(np.multiply(counts, x.shape)))
    return np.tile(x, counts)


def _full(instruction: Instruction) -> Array:
    value = instruction.attrs["fill_value"][1]["value"]
    return np.full(instruction.attrs["shape"], value)


def _unchanged(_: Instruction, x: Array) -> Array:
    return x


def _across(instruction: Instruction, *line: Array) -> Any:
    """Takes the array of each chip in a line, and gives each one's result."""
    op, result = OPS[instruction.op.name], tensor_type((), dtype_of(line[0].dtype))
    return op.compute(line, instruction.attrs, (result,) * len(line))


def block_rounded(x: Array) -> Array:
    """bfloat8_b: each 16 numbers of a row share the largest exponent, and keep 7 bits below it."""
    width = x.shape[-1]
    padded = np.pad(x.astype(np.float32), [(0, 0)] * (x.ndim - 1) + [(0, -width % 16)])
    blocks = padded.reshape(*x.shape[:-1], -1, 16)
    step = np.ldexp(np.float32(1), np.frexp(np.abs(blocks).max(-1, keepdims=True))[1] - 7)
    rounded: Array = np.clip(np.rint(blocks / step), -127, 127) * step
    return rounded.reshape(padded.shape)[..., :width].astype(x.dtype)


KERNELS: dict[DeviceOp, Kernel] = {
    **{op: _by_name(op) for op in (*ops.UNARY, *ops.BINARY, ops.WHERE)},
    **{op: _by_name(op) for op in (ops.RESHAPE, ops.PERMUTE, ops.SLICE, ops.CONCAT)},
    **{op: _by_name(op) for op in (ops.EMBEDDING, ops.GATHER, ops.CUMSUM)},
    **{op: _by_name(op) for op in (ops.SUM, ops.MEAN, ops.MAX, ops.MIN)},
    **{
        op: _by_name(op) for op in (ops.ADD_RMS_NORM, ops.ROTARY, ops.SPLIT_HEADS, ops.CONCAT_HEADS)
    },
    **dict.fromkeys([ops.TO_DEVICE, ops.FROM_DEVICE, ops.TO_LAYOUT], _unchanged),
    ops.CLAMP: lambda i, x: _apply(
        kernels.CLAMP, i, x, **{end: i.attrs[end][1]["value"] for end in ("min", "max")}
    ),
    ops.UPDATE_CACHE: lambda _, *arrays: kernels.UPDATE_CACHE.evaluate(*arrays),
    **dict.fromkeys(collectives.COLLECTIVES, _across),
    ops.FULL: _full,
    ops.CONSTANT: constant_array,
    ops.TYPECAST: _converting(kernels.TYPECAST),
    ops.BITCAST: _converting(kernels.BITCAST),
    ops.REPEAT: _repeat,
    ops.PAD: lambda i, x: _apply(ttir.PAD, i, x, value=Dense(np.array(i.attrs["value"], x.dtype))),
    ops.SCATTER: lambda i, *arrays: _apply(
        ttir.SCATTER, i, *arrays, scatter_reduce_type=i.attrs["scatter_reduce_type"].lower()
    ),
    ops.ARGMAX: lambda i, x: _apply(ttir.ARGMAX, i, x, dim_arg=(i.attrs["dim"],)),
    ops.MATMUL: _product,
    ops.LINEAR: _product,
    ops.CONV2D: _conv2d,
    # Same values, in the memory order that the convolution reads.
    ops.PREPARE_WEIGHTS: lambda _, w: w.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2),
    ops.PREPARE_BIAS: _unchanged,
    ops.MAX_POOL2D: _max_pool2d,
    ops.SOFTMAX: lambda i, x: _apply(kernels.SOFTMAX, i, _finite(x)),
    ops.ATTENTION: lambda i, q, k, v, *masks: _apply(
        kernels.ATTENTION, i, q, k, v, *map(_finite, masks)
    ),
    ops.LAYER_NORM: _norm(ttir.LAYER_NORM),
    ops.RMS_NORM: _norm(ttir.RMS_NORM),
}

_COPYING = {ops.FULL, ops.CONSTANT, ops.TO_DEVICE, ops.FROM_DEVICE, ops.RESHAPE, ops.SCATTER}
_COPYING |= {ops.UPDATE_CACHE, ops.PREPARE_WEIGHTS, ops.PREPARE_BIAS}
_READING_AS_STORED = (ops.BITCAST, ops.EMBEDDING, ops.MATMUL, ops.LINEAR, ops.CONV2D)
_ON_MATRIX_UNIT = [ops.DEVICE_OPS[name] for name in ("add", "subtract", "multiply")]


def compute(instruction: Instruction, arrays: Sequence[Array]) -> Any:
    """Runs the kernel. Unless it only copies, bfloat16 loses its NaNs on the way in and out. Some
    slices and permutes do copy, but lowering may not count on which."""
    op, kernel = instruction.op, KERNELS[instruction.op]
    if op in _COPYING or (op is ops.EMBEDDING and not instruction.outputs[0].spec.tiled):
        return kernel(instruction, *arrays)
    if op not in _READING_AS_STORED:
        arrays = [kernels.flushed(x) if is_bfloat16(x.dtype) else x for x in arrays]
    result = kernel(instruction, *arrays)
    if len(instruction.outputs) != 1 or instruction.outputs[0].spec.storage != BFLOAT16:
        return result
    if op in _ON_MATRIX_UNIT:  # there, inf - inf and 0 * inf are 0
        result = np.where(np.isnan(result), np.zeros((), result.dtype), result)
    with np.errstate(all="ignore"):
        return kernels.flushed(result.astype(BF16.numpy, copy=False))
