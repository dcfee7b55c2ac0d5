"""Softmax and the norms. TT-NN's kernels keep three digits, and fewer on a long row. Where that is
too few, they are spelled out in float32, which comes to one kernel of our own."""

import operator

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BF16
from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.program import TILE
from ttweave.optimize.driver import Rules

RULES = Rules()

NEEDS_BFLOAT16 = "its kernel is only accurate enough for bfloat16; try --precision bf16"


def note_unfused(node: Value, reason: str) -> None:
    node.graph.notes.append((f"{node.op} is unfused: {reason}", node.location))


@RULES.on(ops.SOFTMAX)
def softmax(node: Value) -> Value | None:
    """TT-NN's kernel would count a tile's padding as zeros."""
    (x,), axis = node.operands, node.attrs["dimension"]
    if axis != x.rank - 1:
        return tt.transpose(tt.softmax(tt.transpose(x, axis, -1)), axis, -1)
    if x.dtype is BF16 and x.shape[-1] % TILE == 0 and x.shape[-1] <= ttnn.ROW_REACH:
        return ttnn.SOFTMAX(x, dimension=axis)
    x = tt.widened(x)
    weights = tt.exp(x - tt.max(x, -1, keep=True))
    return tt.cast(weights * tt.reciprocal(tt.sum(weights, -1, keep=True)), node.dtype)


@RULES.on(ops.LAYER_NORM, ops.RMS_NORM)
def norm(node: Value) -> Value | None:
    if node.dtype is BF16 and node.shape[-1] <= ttnn.ROW_REACH:
        return None
    x, *affine = map(tt.widened, node.operands)
    if node.op is ops.LAYER_NORM:
        x = x - tt.mean(x, -1, keep=True)
    x = x * tt.rsqrt(tt.mean(x * x, -1, keep=True) + node.attrs["epsilon"])
    for apply, row in zip((operator.mul, operator.add), affine, strict=False):
        x = apply(x, row)
    return tt.cast(x, node.dtype)
