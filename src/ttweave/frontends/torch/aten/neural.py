"""Norms, softmax, attention and dropout."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ttweave.canonical_ir import Value, known
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BOOL, F32, F64, DType
from ttweave.errors import CompileError
from ttweave.frontends.decompositions import norms
from ttweave.frontends.torch.aten.reductions import var_mean
from ttweave.frontends.torch.aten.registry import converts
from ttweave.frontends.torch.aten.shapes import at_least_1d

Sizes = Sequence[int]


def _softmax(function: Callable[..., Value], x: Value, dim: int, dtype: DType | None) -> Value:
    x = tt.cast(x, dtype or x.dtype)
    return tt.reshape(function(at_least_1d(x), dim), x.shape) if x.size else x


def _log_softmax(x: Value, dim: int) -> Value:
    return tt.cast(tt.log_softmax(tt.widened(x), dim), x.dtype)


def _safe_softmax(x: Value, dim: int) -> Value:
    return tt.where(tt.all(tt.equal(x, -math.inf), dim, keep=True), 0, tt.softmax(x, dim))


converts("softmax")(partial(_softmax, tt.softmax))
converts("log_softmax")(partial(_softmax, _log_softmax))
converts("_safe_softmax")(partial(_softmax, _safe_softmax))
converts("_softmax")(lambda x, dim, widen: _softmax(tt.softmax, x, dim, F32 if widen else None))
converts("_log_softmax")(lambda x, dim, wide: _softmax(_log_softmax, x, dim, F32 if wide else None))


@converts("layer_norm")
def layer_norm(
    x: Value, shape: Sizes, weight: Value | None, bias: Value | None, epsilon: float, *_cudnn: bool
) -> Value:
    return tt.layer_norm(x, weight, bias, epsilon, -len(shape))


@converts("rms_norm")
def rms_norm(x: Value, shape: Sizes, weight: Value | None, epsilon: float | None) -> Value:
    if epsilon is None:
        epsilon = float(np.finfo(np.float64 if x.dtype is F64 else np.float32).eps)
    return tt.rms_norm(x, weight, epsilon, -len(shape))


@converts("group_norm")
def group_norm(
    x: Value, groups: int, weight: Value | None, bias: Value | None, epsilon: float, *_cudnn: bool
) -> Value:
    return norms.group_norm(x, groups, weight, bias, epsilon)


def _statistics(
    x: Value, axes: Sizes, keep: bool, epsilon: float, like: Value
) -> list[Callable[[], Value]]:
    """The mean and the reciprocal deviation, which a norm saves for its gradient."""
    moments = partial(var_mean, tt.widened(x), list(axes), correction=0, keepdim=keep)
    return [
        lambda: tt.cast(moments()[1], like.dtype),
        lambda: tt.cast(tt.rsqrt(moments()[0] + epsilon), like.dtype),
    ]


@converts("native_layer_norm")
def native_layer_norm(
    x: Value, shape: Sizes, weight: Value | None, bias: Value | None, epsilon: float
) -> list[Any]:
    saved = _statistics(x, range(-len(shape), 0), True, epsilon, weight or x)
    return [layer_norm(x, shape, weight, bias, epsilon), *saved]


@converts("native_group_norm")
def native_group_norm(
    x: Value, weight: Value | None, bias: Value | None, batch: int, channels: int, pixels: int,
    groups: int, epsilon: float,
) -> list[Any]:  # fmt: skip
    rows = tt.reshape(x, [batch, groups, channels // groups * pixels])
    saved = _statistics(rows, [2], False, epsilon, weight or x)
    return [group_norm(x, groups, weight, bias, epsilon), *saved]


@converts("batch_norm")
def batch_norm(
    x: Value, weight: Value | None, bias: Value | None, mean: Value, variance: Value,
    training: bool, _momentum: float, epsilon: float, *_cudnn: bool,
) -> Any:  # fmt: skip
    """Training is left to Torch's decomposition, which also writes the running statistics."""
    if not x.size:
        return x
    return (
        NotImplemented if training else norms.batch_norm(x, mean, variance, weight, bias, epsilon)
    )


@converts("native_batch_norm _native_batch_norm_legit.default")
def native_batch_norm(x: Value, *arguments: Any) -> Any:
    result = batch_norm(x, *arguments)
    nothing = tt.full(x.graph, [0], 0, x.dtype)
    return result if result is NotImplemented else (result, nothing, nothing)


@converts("_native_batch_norm_legit_no_training")
def batch_norm_no_training(x: Value, *arguments: Any) -> Any:
    *tensors, momentum, epsilon = arguments
    return native_batch_norm(x, *tensors, False, momentum, epsilon)


@converts("instance_norm")
def instance_norm(
    x: Value, weight: Value | None, bias: Value | None, mean: Value | None, _variance: Value | None,
    _own_statistics: bool, _momentum: float, epsilon: float, _cudnn: bool,
) -> Any:  # fmt: skip
    return NotImplemented if mean else norms.group_norm(x, x.shape[1], weight, bias, epsilon)


@converts("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def dropout(x: Value, probability: float, training: bool) -> Value:
    if training and probability:
        raise CompileError("dropout draws random numbers in training; call model.eval() first")
    return x


@converts("native_dropout")
def native_dropout(x: Value, probability: float, training: bool | None) -> tuple[Value, Value]:
    return dropout(x, probability, training is not False), tt.full_like(x, True, BOOL)


def _visible(mask: Value, q: Value, k: Value, causal: bool) -> Value:
    visible = mask if mask.dtype.is_bool else tt.not_equal(mask, -math.inf)
    if causal:
        visible &= q.graph.constant(np.tri(q.shape[-2], k.shape[-2], dtype=bool))
    return visible


@converts("scaled_dot_product_attention")
def attention(
    q: Value, k: Value, v: Value, mask: Value | None, dropped: float, causal: bool, *,
    scale: float | None, enable_gqa: bool = False,
) -> Value:  # fmt: skip
    """A query that may see no key gives zeros in Torch, where a plain softmax gives NaN."""
    dropout(q, dropped, True)
    if mask is None:
        return tt.attention(q, k, v, scale=scale, causal=causal)
    mask = at_least_1d(tt.unbroadcast(mask))
    mask = mask if mask.dtype.is_bool else tt.cast(mask, q.dtype)
    result = tt.attention(q, k, v, mask, scale=scale, causal=causal)
    sighted = tt.any(_visible(mask, q, k, causal), -1, keep=True)
    always = known(sighted)
    return result if always is not None and always.all() else tt.where(sighted, result, 0)


@converts("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    q: Value, k: Value, v: Value, dropped: float, causal: bool, *, attn_mask: Value | None,
    scale: float | None,
) -> tuple[Value, Callable[[], Value]]:  # fmt: skip
    def log_sum_exp() -> Value:
        keys = tt.repeat(tt.widened(k), q.shape[-3] // k.shape[-3], -3)
        scores = tt.matmul(tt.widened(q), tt.transpose(keys)) * (scale or q.shape[-1] ** -0.5)
        scores = scores + tt.widened(attn_mask) if attn_mask else scores
        scores = tt.where(_visible(scores, q, k, causal), scores, -math.inf)
        return tt.max(scores, -1) - tt.max(tt.log_softmax(scores), -1)

    return attention(q, k, v, attn_mask, dropped, causal, scale=scale), log_sum_exp
