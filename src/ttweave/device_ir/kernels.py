"""TT-NN kernels that are not a canonical op as it stands, with what they really compute.

Lowering rewrites a graph until each node is one kernel: a canonical op that TT-NN gets right for
that element type, or one of these. The host executor evaluates these too, flaws included, so a
lowering that leans on a kernel for more than it gives fails without a device.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.types import BF16, Array, DType, Shape, TensorType, dtype_of, tensor_type
from ttweave.device_ir.program import TILE, tiles

_INT32_MIN = -(2**31)

ATTENTION_REACH = 8 * TILE
"""The most keys, and the widest heads, for which lowering uses the attention kernel. It holds
scores and running sums in bfloat16 and adds one tile at a time, so its error grows with both."""
ROW_REACH = 1024 * TILE
"""The longest row that softmax and the norms sum to within bfloat16's rounding. They take a long
row in pieces. Softmax cuts its running sum to 19 bits after each, and layer norm drifts too."""
_ROW_PIECE = 80 * TILE


def flushed(x: Array) -> Array:
    """What is left of floats in the matrix unit's registers, which all bfloat16 passes through:
    a NaN is an infinity, and a denormal or a negative zero is zero."""
    limits = dtype_of(x.dtype).finfo
    bits, sign = x.view(f"u{x.itemsize}"), 1 << limits.bits - 1
    smallest = 1 << limits.nmant
    size, infinity = bits & (sign - 1), sign - smallest
    kept = (np.minimum(size, infinity) | (bits & sign)) * (size >= smallest)
    return np.asarray(kept).view(x.dtype)


def nineteen_bits(x: Array) -> Array:
    """Those registers also keep only 10 bits of a float32's mantissa."""
    return (flushed(x).view(np.int32) & -(1 << 13)).view(np.float32)


def _kernel(name: str, like: Op, evaluate: Callable[..., Any] | None = None) -> Op:
    return Op(
        f"kernel.{name}",
        like.infer,
        evaluate or like.evaluate,
        like.attrs,
        elementwise=like.elementwise,
        moves=like.moves,
    )


def _losing_nan(like: Op, instead: float) -> Op:
    def evaluate(x: Array) -> Any:
        result = like.evaluate(x)
        return np.where(np.isnan(x), instead, result) if np.isnan(result).any() else result

    return _kernel(like.name, like, evaluate)


def _root(like: Op) -> Op:
    return _kernel(like.name, like, lambda x: np.where(np.signbit(x), np.nan, like.evaluate(x)))


def _typecast(x: Array, dtype: DType) -> Any:
    if x.dtype.kind == "f" and dtype.is_integer:
        return np.where(np.abs(x) < 2.0**31, x, _INT32_MIN)
    return x


def _bitcast(x: Array, dtype: DType) -> Array:
    return nineteen_bits(x.view(np.float32)) if dtype.is_float else x.view(dtype.numpy)


def _max(x: Array, dim_arg: Shape, keep_dim: Any) -> Any:
    """Rounds float32 to 19 bits, and lets the lowest int32 beat other negative numbers."""
    largest = x.max(dim_arg, keepdims=keep_dim)
    if x.dtype.kind == "f":
        return nineteen_bits(largest)
    lowest = (x == _INT32_MIN).any(dim_arg, keepdims=keep_dim)
    return np.where(lowest & (largest < 0), _INT32_MIN, largest)


def _divide(a: Array, b: Array) -> Any:
    if not (np.isinf(b) | (b == 0)).any():
        return a / b
    return np.where(np.isinf(b), np.nan, np.where(np.isnan(a) & (b == 0), np.inf, a / b))


def _power(a: Array, b: Array) -> Any:
    return np.where(np.isfinite(a) & np.isfinite(b) & (a != 0), np.power(a, b), np.nan)


def _softmax(x: Array, dimension: int) -> Any:
    """Beyond its reach, the kernel's total falls short."""
    weights = ops.SOFTMAX.evaluate(x, dimension)
    if x.shape[-1] <= ROW_REACH:
        return weights
    total = np.zeros((*x.shape[:-1], 1), np.float32)
    for start in range(0, x.shape[-1], _ROW_PIECE):
        piece = weights[..., start : start + _ROW_PIECE]
        total = nineteen_bits(total + piece.sum(-1, keepdims=True))
    return weights / total


def _rounded(x: Array) -> Array:
    return x.astype(BF16.numpy).astype(np.float32)


def _attention(q: Array, k: Array, v: Array, *mask: Array, is_causal: bool, scale: float) -> Any:
    """Beyond its reach, the kernel's running sums outgrow what a tile of keys adds to them."""
    tokens, keys = q.shape[2], k.shape[2]
    if keys <= ATTENTION_REACH:
        return ops.ATTENTION.evaluate(q, k, v, *mask, is_causal=is_causal, scale=scale)
    k, v = (np.repeat(x, q.shape[1] // k.shape[1], 1) for x in (k, v))
    largest = np.full((*q.shape[:3], 1), np.finfo(np.float32).min)
    result, totals = np.zeros_like(q), np.zeros((*q.shape[:3], TILE), np.float32)
    for start in range(0, keys, TILE):
        own = slice(start, start + TILE)
        scores = _rounded(q @ k[:, :, own].swapaxes(2, 3)) * scale + sum(m[..., own] for m in mask)
        if is_causal:
            scores = np.where(np.tri(tokens, TILE, -start, np.bool_), scores, -np.inf)
        before, largest = largest, np.maximum(largest, scores.max(3, keepdims=True))
        weights, fading = np.exp(scores - largest), np.exp(before - largest)
        result = _rounded(result * fading + weights @ v[:, :, own])
        totals = _rounded(totals * fading + weights)
    return result / totals.sum(3, keepdims=True)


def _rotate(x: Array, cos: Array, sin: Array) -> Any:
    low, high = np.split(x, 2, -1)
    rotated = x * cos + np.concatenate([-high, low], -1) * sin
    return np.pad(
        rotated, [(0, 0), (0, 0), (0, -x.shape[2] % TILE), (0, 0)], constant_values=np.nan
    )


def _rotate_type(x: TensorType, cos: TensorType, sin: TensorType) -> TensorType:
    """The result shows its padding, up to whole tiles of tokens."""
    batch, heads, tokens, size = x.shape
    return tensor_type((batch, heads, tiles(tokens) * TILE, size), x.dtype)


def _split_heads_type(x: TensorType, num_heads: int, num_kv_heads: int) -> tuple[TensorType, ...]:
    batch, tokens, width = x.shape
    size = width // (num_heads + 2 * num_kv_heads)
    counts = (num_heads, num_kv_heads, num_kv_heads)
    return tuple(tensor_type((batch, count, tokens, size), x.dtype) for count in counts)


def _split_heads(x: Array, num_heads: int, num_kv_heads: int) -> Any:
    heads = x.reshape(*x.shape[:2], num_heads + 2 * num_kv_heads, -1).swapaxes(1, 2)
    return np.split(heads, [num_heads, num_heads + num_kv_heads], 1)


def _concat_heads_type(x: TensorType) -> TensorType:
    batch, heads, tokens, size = x.shape
    return tensor_type((batch, tokens, heads * size), x.dtype)


def _concat_heads(x: Array) -> Array:
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


def _update_cache(cache: Array, entry: Array, position: Array) -> Array:
    """In place. The entry is 1 x heads x batch x size."""
    cache[:, :, position.item()] = entry[0].swapaxes(0, 1)
    return cache


RETYPE = _kernel("retype", ops.TYPECAST, lambda x, dtype: x)
"""No kernel at all: the stored value is already right for the new type."""

TYPECAST = _kernel("typecast", ops.TYPECAST, _typecast)
BITCAST = _kernel("bitcast_convert", ops.BITCAST, _bitcast)
DIVIDE = _kernel("divide", ops.DIV, _divide)
POWER = _kernel("pow_tensor", ops.POW, _power)
MODULO = _kernel("remainder", ops.REMAINDER, np.mod)
SHIFT_LEFT = _kernel("logical_left_shift", ops.SHIFT_LEFT, lambda x, n: x << (n & 31))
SHIFT_RIGHT = _kernel(
    "logical_right_shift", ops.SHIFT_RIGHT, lambda x, n: x.view("u4") >> (n & 31).view("u4")
)
MAX = _kernel("max", ops.MAX, _max)
ATTENTION = _kernel("scaled_dot_product_attention", ops.ATTENTION, _attention)
SOFTMAX = _kernel("softmax", ops.SOFTMAX, _softmax)
"""Takes whole tiles on the last axis, and is good to three digits in float32."""

MIXED_MATMUL = Op(
    "kernel.mixed_matmul",
    lambda a, b, dtype: tensor_type((*a.shape[:-1], b.shape[-1]), dtype),
    lambda a, b, dtype: a @ b,
    {"dtype": ""},
)
"""The matmul kernel lets each factor, and the result, be float32 or bfloat16."""

ROW_MAJOR_EMBEDDING = _kernel("row_major_embedding", ops.EMBEDDING)
"""Leaves its rows out of tiles, and so keeps their every bit."""

ROOTS = {op: _root(op) for op in (ops.SQRT, ops.RSQRT)}
LOSING_NAN = {
    op: _losing_nan(op, instead)
    for op, instead in {ops.ERF: 1, ops.SIGMOID: 0, ops.RECIPROCAL: 0, ops.HARDSIGMOID: 1}.items()
}

CLAMP = Op(
    "kernel.clamp_scalar",
    lambda x, min, max: x,
    lambda x, min, max: np.clip(x, min, max),
    {"min": "i32", "max": "i32"},
    elementwise=True,
)
ADD_RMS_NORM = Op(
    "kernel.dit_rms_norm_unary_fused",
    lambda x, weight, residual, epsilon: x,
    lambda x, weight, residual, epsilon: ops.RMS_NORM.evaluate(
        x + residual, weight, epsilon=epsilon
    ),
    {"epsilon": "f32"},
)
ROTARY = Op("kernel.rotary_embedding", _rotate_type, _rotate)
SPLIT_HEADS = Op(
    "kernel.split_query_key_value_and_split_heads",
    _split_heads_type,
    _split_heads,
    {"num_heads": "", "num_kv_heads": ""},
    moves=True,
)
UPDATE_CACHE = Op("kernel.update_cache", lambda cache, *_: cache, _update_cache, moves=True)
"""As a node it gives the new cache, and so must be the only user of the old one."""

CONCAT_HEADS = Op("kernel.concatenate_heads", _concat_heads_type, _concat_heads, moves=True)
