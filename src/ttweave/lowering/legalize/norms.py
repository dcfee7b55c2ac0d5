"""Softmax and the norms. Their fused kernels are for bfloat16: given float32 they keep three
digits, so float32 is spelled out in kernels that keep all of them."""

import math
import operator

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BF16
from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.program import TILE
from ttweave.lowering.legalize.floats import in_float32
from ttweave.optimize.driver import Rules

RULES = Rules()


NEEDS_BFLOAT16 = "its kernel is only accurate enough for bfloat16; try --precision bf16"


def note_unfused(node: Value, reason: str) -> None:
    node.graph.notes.append((f"{node.op} is unfused: {reason}", node.location))


@RULES.on(ops.SOFTMAX)
def softmax(node: Value) -> Value | None:
    (x,), axis = node.operands, node.attrs["dimension"]
    if x.dtype is BF16:
        if axis != x.rank - 1:
            return tt.transpose(tt.softmax(tt.transpose(x, axis, -1)), axis, -1)
        if missing := -x.shape[-1] % TILE:  # the kernel would count the tile's padding as zeros
            return tt.slice_axis(
                tt.softmax(tt.pad_axis(x, -1, 0, missing, -math.inf)), -1, 0, -missing
            )
        return kernel_softmax(x)
    note_unfused(node, NEEDS_BFLOAT16)
    for _ in range(3):  # each maximum has 11 of the 24 bits
        x = x - ttnn.MAX(x, dim_arg=(axis,), keep_dim=True)
    weights = tt.exp(x)
    return ttnn.DIVIDE(weights, tt.mean(weights, axis, keep=True) * x.shape[axis])


def kernel_softmax(x: Value) -> Value:
    """Over a last axis of whole tiles. On a long row the kernel's total falls short, which scales
    all the weights alike, so they are divided by their own sum."""
    weights = ttnn.SOFTMAX(x, dimension=x.rank - 1)
    if x.shape[-1] <= ttnn.ROW_REACH:
        return weights
    wide = tt.widened(weights)
    return tt.cast(ttnn.DIVIDE(wide, tt.mean(wide, -1, keep=True) * x.shape[-1]), x.dtype)


@RULES.on(ops.LAYER_NORM, ops.RMS_NORM)
def norm(node: Value) -> Value | None:
    x, *affine = node.operands
    if x.dtype is BF16:
        return None if x.shape[-1] <= ttnn.ROW_REACH else in_float32(node)
    long = x.shape[-1] > ttnn.ROW_REACH
    note_unfused(node, "its kernel's error grows on rows this long" if long else NEEDS_BFLOAT16)
    if node.op is ops.LAYER_NORM:
        x = x - tt.mean(x, -1, keep=True)
    x = x * tt.rsqrt(tt.mean(x * x, -1, keep=True) + node.attrs["epsilon"])
    for apply, row in zip((operator.mul, operator.add), affine, strict=False):
        x = apply(x, row)
    return x
