"""Softmax, norms, attention and windows. Their fused kernels are for bfloat16: given float32 they
keep three digits, so float32 is spelled out in kernels that keep all of them."""

import math
import operator
from functools import reduce

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BF16
from ttweave.device_ir import kernels
from ttweave.device_ir.program import TILE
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
        return None
    _note(node, _NEEDS_BFLOAT16)
    for _ in range(3):  # each maximum has 11 of the 24 bits
        x = x - kernels.MAX(x, dim_arg=(axis,), keep_dim=True)
    weights = tt.exp(x)
    return kernels.DIVIDE(weights, tt.mean(weights, axis, keep=True) * x.shape[axis])


@RULES.on(ops.LAYER_NORM, ops.RMS_NORM)
def norm(node: Value) -> Value | None:
    x, *affine = node.operands
    if x.dtype is BF16:
        return None
    _note(node, _NEEDS_BFLOAT16)
    if node.op is ops.LAYER_NORM:
        x = x - tt.mean(x, -1, keep=True)
    x = x * tt.rsqrt(tt.mean(x * x, -1, keep=True) + node.attrs["epsilon"])
    for apply, row in zip((operator.mul, operator.add), affine, strict=False):
        x = apply(x, row)
    return x


def _causal_mask(q: Value, k: Value) -> Value:
    rows, columns = (tt.iota(q.graph, (1, 1, q.shape[2], k.shape[2]), axis) for axis in (2, 3))
    return tt.where(columns <= rows, tt.full(q.graph, (), 0, q.dtype), -math.inf)


@RULES.on(ops.ATTENTION)
def attention(node: Value) -> Value | None:
    """The kernel reads whole tiles of keys, so their padding is zeroed and masked."""
    q, k, v, *masks = node.operands
    (batch, heads, tokens, size), keys = q.shape, k.shape[2]
    causal, scale = node.attrs["is_causal"], node.attrs["scale"]
    fused = q.dtype is BF16 and size % TILE == 0 and v.shape[3] == size
    missing = -keys % TILE
    if causal and (missing or tokens != keys or not fused):
        masks, causal = [_causal_mask(q, k)], False
    if not fused:  # the query heads of one key head are taken as one matrix
        _note(
            node,
            f"its kernel needs one head size, a multiple of {TILE}"
            if q.dtype is BF16
            else _NEEDS_BFLOAT16,
        )
        grouped = (batch, k.shape[1], heads // k.shape[1] * tokens)
        scores = tt.matmul(tt.widened(tt.reshape(q, (*grouped, size))), tt.widened(tt.transpose(k)))
        scores = tt.reshape(scores, (batch, heads, tokens, keys)) * scale
        scores = reduce(operator.add, map(tt.widened, masks), scores)
        if q.dtype is BF16:  # large scores would lose the differences that matter
            scores = tt.cast(scores - kernels.MAX(scores, dim_arg=(3,), keep_dim=True), BF16)
        return tt.reshape(
            tt.matmul(tt.reshape(tt.softmax(scores), (*grouped, keys)), v), node.shape
        )
    if missing:
        k, v = (tt.pad_axis(x, 2, 0, missing) for x in (k, v))
        # The lowest finite numbers would tie with the padding on a row with nothing to see.
        masks = [tt.where(tt.isfinite(m), tt.maximum(m, -1e30), m) for m in masks]
        masks = masks or [tt.full(q.graph, (1, 1, 1, 1), 0, BF16)]
    masks = [tt.broadcast_to(mask, (*mask.shape[:2], mask.shape[2], keys)) for mask in masks]
    masks = [tt.pad_axis(mask, 3, 0, missing, -math.inf) for mask in masks]
    masks = [tt.broadcast_to(mask, (*mask.shape[:2], tokens, keys + missing)) for mask in masks]
    return kernels.ATTENTION(q, k, v, *masks, is_causal=causal, scale=scale)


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
    if x.dtype is BF16 and modest and attrs["dilation"] == (1, 1) and height * width > 1:
        if not (missing := -x.shape[3] % TILE):
            return None
        # On part of a tile of channels, the kernel's result misstates its own size.
        padded = tt.pad_axis(tt.reshape(x, (1, 1, -1, x.shape[3])), 3, 0, missing)
        pooled = node.op(tt.reshape(padded, (*x.shape[:3], -1)), **attrs)
        flat = tt.reshape(pooled, (1, 1, -1, pooled.shape[3]))
        return tt.reshape(tt.slice_axis(flat, 3, 0, -missing), node.shape)
    _note(
        node,
        "its kernel takes little padding and no dilation" if x.dtype is BF16 else _NEEDS_BFLOAT16,
    )
    window, stride, dilation = ((1, *attrs[name], 1) for name in ("kernel", "stride", "dilation"))
    edges = [(0, 0), (top, bottom), (left, right), (0, 0)]
    return tt.reduce_windows(tt.maximum, x, -math.inf, window, stride, edges, dilation)
