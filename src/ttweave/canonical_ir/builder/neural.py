"""Products, windows, norms and attention, in the forms that TT-NN runs as one op."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.builder import reductions
from ttweave.canonical_ir.builder.pointwise import cast, exp, full, full_like, log, where
from ttweave.canonical_ir.builder.shapes import (
    axis_of,
    broadcast_shapes,
    broadcast_to,
    pad,
    pad_axis,
    repeat,
    reshape,
    slice_axis,
    transpose,
    unsqueeze,
)
from ttweave.canonical_ir.graph import Value
from ttweave.canonical_ir.op import Op, require
from ttweave.canonical_ir.ops.linear import window_count
from ttweave.canonical_ir.ops.movement import replaced
from ttweave.canonical_ir.types import ints

Edges = Sequence[Sequence[int]]

_RUN = 8


def matmul(a: Value, b: Value) -> Value:
    """`numpy.matmul`, with its rules for vectors and for batch axes."""
    require(a.rank and b.rank, "matmul cannot take scalars", a.type, b.type)
    if a.rank == 1:
        product = matmul(reshape(a, (1, a.size)), b)
        return reshape(product, product.shape[:-2] + (product.shape[-1:] if b.rank > 1 else ()))
    if b.rank == 1:
        return reshape(matmul(a, reshape(b, (b.size, 1))), a.shape[:-1])
    batch = a.shape[:-2] if b.rank == 2 else broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rank = len(batch) + 2
    a = reshape(a, (1,) * (rank - a.rank) + a.shape)
    if math.prod(b.shape[:-2]) == 1:
        b = reshape(b, b.shape[-2:])
    else:
        b = reshape(b, (1,) * (rank - b.rank) + b.shape)
    if not (a.size and b.size):
        return full(a.graph, ops.MATMUL.infer(a.type, b.type).shape, 0, a.dtype)
    return ops.MATMUL(a, b)


def conv2d(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    stride: Sequence[int] = (1, 1),
    edges: Edges = ((0, 0), (0, 0)),
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
) -> Value:
    """NHWC input and OIHW weight. `edges` is ((top, bottom), (left, right)); negative ones cut."""
    x = pad(x, [(0, 0), *[(min(low, 0), min(high, 0)) for low, high in edges], (0, 0)])
    padding = ints(max(0, pair[side]) for side in (0, 1) for pair in edges)
    attrs = {"stride": ints(stride), "padding": padding, "dilation": ints(dilation)}
    if x.size and weight.size:
        result = ops.CONV2D(x, weight, groups=int(groups), **attrs)
    else:
        shape = ops.CONV2D.infer(x.type, weight.type, groups=groups, **attrs).shape
        result = full(x.graph, shape, 0, x.dtype)
    return result + reshape(bias, (bias.size,)) if bias else result


def max_pool2d(
    x: Value,
    kernel: Sequence[int],
    stride: Sequence[int],
    edges: Edges = ((0, 0), (0, 0)),
    dilation: Sequence[int] = (1, 1),
) -> Value:
    """NHWC floats. `edges` is ((top, bottom), (left, right)); padding never wins."""
    padding = ints(pair[side] for side in (0, 1) for pair in edges)
    return ops.MAX_POOL2D(
        x, kernel=ints(kernel), stride=ints(stride), padding=padding, dilation=ints(dilation)
    )


def window_taps(x: Value, axis: int, window: int, stride: int, dilation: int) -> list[Value]:
    """For each position in a sliding window, the element that it meets in every window."""
    span = max(0, (window_count(x.shape[axis], window, stride, dilation) - 1) * stride + 1)
    return [slice_axis(x, axis, i * dilation, i * dilation + span, stride) for i in range(window)]


def reduce_windows(
    combine: Callable[[Value, Value], Value],
    x: Value,
    identity: float,
    window: Sequence[int],
    stride: Sequence[int],
    edges: Edges,
    dilation: Sequence[int],
) -> Value:
    """Slides a window over every axis. `combine` must be associative and commutative, so that
    the axes can be taken in turn; `identity` is its neutral element, and the padding."""
    for axis, (low, high) in enumerate(edges):
        x = pad_axis(x, axis, low, high, identity)
        x = _slide(combine, x, axis, window[axis], stride[axis], dilation[axis])
    return x


def _slide(
    combine: Callable[[Value, Value], Value],
    x: Value,
    axis: int,
    window: int,
    stride: int,
    dilation: int,
) -> Value:
    """A long window is a window of runs, so its ops and its error grow with its logarithm."""
    size = x.shape[axis]
    if window <= 2 * _RUN or not window_count(size, window, stride, dilation):
        return reduce(combine, window_taps(x, axis, window, stride, dilation))
    count, rest = divmod(window, _RUN)
    runs = _slide(combine, slice_axis(x, axis, 0, size - rest * dilation), axis, _RUN, 1, dilation)
    others = window_taps(slice_axis(x, axis, count * _RUN * dilation), axis, rest, stride, dilation)
    return reduce(combine, others, _slide(combine, runs, axis, count, stride, _RUN * dilation))


def softmax(x: Value, axis: int = -1) -> Value:
    return ops.SOFTMAX(x, dimension=axis_of(axis, x.rank))


def log_softmax(x: Value, axis: int = -1) -> Value:
    shifted = x - reductions.max(x, axis, keep=True)
    return shifted - log(reductions.sum(exp(shifted), axis, keep=True))


def _norm(
    op: Op, x: Value, weight: Value | None, bias: Value | None, epsilon: float, axis: int
) -> Value:
    axis = axis_of(axis, x.rank)
    rows = reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    result = reshape(op(rows, epsilon=float(np.float32(epsilon))), x.shape)
    result = result * cast(weight, x.dtype) if weight else result
    return result + cast(bias, x.dtype) if bias else result


def layer_norm(
    x: Value, weight: Value | None, bias: Value | None, epsilon: float, axis: int = -1
) -> Value:
    """Normalises over `axis` and all later axes. Weight and bias broadcast against `x`."""
    return _norm(ops.LAYER_NORM, x, weight, bias, epsilon, axis)


def rms_norm(x: Value, weight: Value | None, epsilon: float, axis: int = -1) -> Value:
    """Normalises over `axis` and all later axes. The weight broadcasts against `x`."""
    return _norm(ops.RMS_NORM, x, weight, None, epsilon, axis)


def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
) -> Value:
    """softmax(q k' * scale + mask) v, over [..., heads, tokens, size].

    Key and value heads may each serve a run of query heads. A boolean mask says what to keep.
    `causal` lets query i see keys 0 to i. A row with nothing to see gives NaN, as its softmax does.
    """
    scale = float(np.float32(q.shape[-1] ** -0.5 if scale is None else scale))
    if mask and mask.dtype.is_bool:
        mask = where(mask, full_like(mask, 0, q.dtype), -math.inf)
    fusable = min(q.rank, k.rank, v.rank) > 1 and q.size and k.size and v.size
    if causal and (mask or not fusable):
        visible = q.graph.constant(np.tri(q.shape[-2], k.shape[-2], dtype=bool))
        mask, causal = where(visible, mask or full(q.graph, (), 0, q.dtype), -math.inf), False
    if not fusable or k.shape[-3:-2] != v.shape[-3:-2] or min(q.rank, k.rank) < 4:
        k, v = (_one_head_per_query(x, q) for x in (k, v))
    if not fusable:
        scores = matmul(q, transpose(k)) * scale
        return matmul(softmax(scores + mask if mask else scores), v)
    return _fused_attention([q, k, v, *filter(None, [mask])], bool(causal), scale)


def _fused_attention(operands: list[Value], causal: bool, scale: float) -> Value:
    """Broadcasts the leading axes, and merges them into a batch and heads."""
    rank = max(x.rank for x in operands)
    operands = [reshape(x, (1,) * (max(rank, 3) - x.rank) + x.shape) for x in operands]
    q, k, v, *masks = [unsqueeze(x, 1) for x in operands] if rank < 4 else operands
    batch = broadcast_shapes(*(x.shape[:-3] for x in (q, k, v, *masks)))
    key_heads = max(k.shape[-3], v.shape[-3])
    heads = max(q.shape[-3], key_heads, *(mask.shape[-3] for mask in masks))

    def merged(x: Value, heads: int, batch: Sequence[int] = batch) -> Value:
        matrices = (heads, *x.shape[-2:])
        return reshape(broadcast_to(x, (*batch, *matrices)), (math.prod(batch), *matrices))

    masks = [
        merged(m, m.shape[-3], batch if max(m.shape[:-3]) > 1 else m.shape[:-3]) for m in masks
    ]
    q, k, v = merged(q, heads), merged(k, key_heads), merged(v, key_heads)
    result = ops.ATTENTION(q, k, v, *masks, is_causal=causal, scale=scale)
    return reshape(result, (*(*batch, heads)[: rank - 2], *result.shape[-2:]))


def _one_head_per_query(x: Value, q: Value) -> Value:
    grouped = min(x.rank, q.rank) > 2 and 1 < x.shape[-3] < q.shape[-3]
    return repeat(x, q.shape[-3] // x.shape[-3], -3) if grouped else x


def channel_vector(vector: Value, x: Value, axis: int) -> Value:
    """A vector with one number for each index of `axis`, shaped to broadcast against `x`."""
    return reshape(vector, replaced((1,) * x.rank, axis_of(axis, x.rank), vector.size))
