"""Softmax, norms, attention and windows. Their fused kernels are for bfloat16: given float32 they
keep three digits, so float32 is spelled out in kernels that keep all of them."""

import math
import operator

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BF16
from ttweave.device_ir import kernels
from ttweave.device_ir.program import TILE
from ttweave.lowering.legalize import attention, limits
from ttweave.lowering.legalize.floats import in_float32
from ttweave.optimize.driver import Rules

RULES = Rules()


_NEEDS_BFLOAT16 = "its kernel is only accurate enough for bfloat16; try --precision bf16"


def _note(node: Value, reason: str) -> None:
    node.graph.memo.setdefault("notes", []).append(
        (f"{node.op} is unfused: {reason}", node.location)
    )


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
        return attention.kernel_softmax(x)
    _note(node, _NEEDS_BFLOAT16)
    for _ in range(3):  # each maximum has 11 of the 24 bits
        x = x - kernels.MAX(x, dim_arg=(axis,), keep_dim=True)
    weights = tt.exp(x)
    return kernels.DIVIDE(weights, tt.mean(weights, axis, keep=True) * x.shape[axis])


@RULES.on(ops.LAYER_NORM, ops.RMS_NORM)
def norm(node: Value) -> Value | None:
    x, *affine = node.operands
    if x.dtype is BF16:
        return None if x.shape[-1] <= kernels.ROW_REACH else in_float32(node)
    long = x.shape[-1] > kernels.ROW_REACH
    _note(node, "its kernel's error grows on rows this long" if long else _NEEDS_BFLOAT16)
    if node.op is ops.LAYER_NORM:
        x = x - tt.mean(x, -1, keep=True)
    x = x * tt.rsqrt(tt.mean(x * x, -1, keep=True) + node.attrs["epsilon"])
    for apply, row in zip((operator.mul, operator.add), affine, strict=False):
        x = apply(x, row)
    return x


@RULES.on(ops.ATTENTION)
def attend(node: Value) -> Value:
    if reason := attention.obstacle(node) if node.dtype is BF16 else _NEEDS_BFLOAT16:
        _note(node, reason)
        return attention.by_matmuls(node)
    return attention.by_kernel(node)


@RULES.on(ops.CONV2D)
def narrow_convolution(node: Value) -> Value | None:
    """The kernel's table of rows overflows if they are shorter than three pixels."""
    if (missing := 3 - node.shape[2]) <= 0:
        return None
    *others, right = node.attrs["padding"]
    padding = (*others, right + missing * node.attrs["stride"][1])
    return tt.slice_axis(
        node.op(*node.operands, **node.attrs | {"padding": padding}), 2, 0, -missing
    )


@RULES.on(ops.MAX_POOL2D)
def max_pool(node: Value) -> Value | None:
    (x,), attrs = node.operands, node.attrs
    top, left, bottom, right = attrs["padding"]
    height, width = attrs["kernel"]
    modest = 2 * max(top, bottom) <= height and 2 * max(left, right) <= width
    plain = modest and attrs["dilation"] == (1, 1) and height * width > 1
    if x.dtype is BF16 and plain and limits.suits_pooling(node):
        if not (missing := -x.shape[3] % TILE):
            return None
        # On part of a tile of channels, the kernel's result misstates its own size.
        padded = tt.pad_axis(tt.reshape(x, (1, 1, -1, x.shape[3])), 3, 0, missing)
        pooled = node.op(tt.reshape(padded, (*x.shape[:3], -1)), **attrs)
        flat = tt.reshape(pooled, (1, 1, -1, pooled.shape[3]))
        return tt.reshape(tt.slice_axis(flat, 3, 0, -missing), node.shape)
    demands = "its kernel takes little padding, no dilation and a window that fits in L1"
    _note(node, demands if x.dtype is BF16 else _NEEDS_BFLOAT16)
    window, stride, dilation = ((1, *attrs[name], 1) for name in ("kernel", "stride", "dilation"))
    edges = [(0, 0), (top, bottom), (left, right), (0, 0)]
    return tt.reduce_windows(tt.maximum, x, -math.inf, window, stride, edges, dilation)
