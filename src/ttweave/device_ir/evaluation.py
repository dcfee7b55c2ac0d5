"""What the host evaluations of device ops share: NumPy with the flaws of the chip's compute cores.

A lowering that leans on a kernel for more than it gives therefore fails without a device.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.types import BF16, Array, dtype_of, is_bfloat16, tensor_type
from ttweave.device_ir.program import BFLOAT16, STORAGES, Instruction

type Evaluation = Callable[..., Any]

_LOST_MANTISSA_BITS = 13
_ACTIVATIONS = {op.name: op for op in (ttir.RELU, ttir.RELU6, ttir.SILU, ttir.GELU)}


def flushed(x: Array) -> Array:
    """What is left of floats in the matrix unit's registers, which all bfloat16 passes through:
    a NaN is an infinity, and a denormal or a negative zero is zero."""
    limits = dtype_of(x.dtype).finfo
    bits, sign = x.view(f"u{x.itemsize}"), 1 << limits.bits - 1
    smallest = 1 << limits.nmant
    size, infinity = bits & (sign - 1), sign - smallest
    kept = np.where(size >= smallest, np.minimum(size, infinity) | (bits & sign), 0)
    return kept.view(x.dtype)


def nineteen_bits(x: Array) -> Array:
    """Those registers also keep only 10 bits of a float32's mantissa."""
    return (flushed(x).view(np.int32) & -(1 << _LOST_MANTISSA_BITS)).view(np.float32)


def apply(op: Op, step: Instruction, *arrays: Array, **attrs: Any) -> Any:
    """Evaluates an op of the graph, with the instruction's attributes where these are not given."""
    attrs = {name: attrs[name] if name in attrs else step.attrs[name] for name in op.attrs}
    specs = [tensor.spec for tensor in step.outputs]
    types = tuple(tensor_type(spec.shape, STORAGES[spec.storage].dtype) for spec in specs)
    return op.compute(arrays, attrs, types if len(types) > 1 else types[0])


def like(op: Op, **attrs: Any) -> Evaluation:
    return lambda step, *arrays: apply(op, step, *arrays, **attrs)


def unchanged(_: Instruction, x: Array) -> Array:
    return x


def through_core(evaluate: Evaluation, *, reads_as_stored: bool = False) -> Evaluation:
    """For an op that does more than copy, so that bfloat16 is flushed on its way in and out."""

    def flawed(step: Instruction, *arrays: Array) -> Any:
        if not reads_as_stored:
            arrays = tuple(flushed(x) if is_bfloat16(x.dtype) else x for x in arrays)
        result = evaluate(step, *arrays)
        if len(step.outputs) != 1 or step.outputs[0].spec.storage != BFLOAT16:
            return result
        with np.errstate(all="ignore"):
            return flushed(result.astype(BF16.numpy, copy=False))

    return flawed


def in_float32(*arrays: Array) -> list[Array]:
    return [array.astype(np.float32, copy=False) for array in arrays]


def finite(scores: Array) -> Any:
    """Kernels take an infinity as a large number, so a row of -inf gets equal weights."""
    return np.nan_to_num(scores.astype(np.float32))


def activated(step: Instruction, x: Array) -> Any:
    """Applies the activation that runs inside the op. Its name may be like `gelu_tanh`."""
    if not (activation := step.op.activation(step)):
        return x
    name, _, form = activation.partition("_")
    op = _ACTIVATIONS[name]
    attrs = dict.fromkeys(op.attrs, form or "none")
    return op.compute([x], attrs, tensor_type(x.shape, dtype_of(x.dtype)))
