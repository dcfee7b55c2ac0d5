"""The blocks of a transformer that TT-NN runs as one op."""

from typing import Any

import numpy as np

from ttweave.canonical_ir.op import Op, require
from ttweave.canonical_ir.ops.movement import require_axes
from ttweave.canonical_ir.types import Array, TensorType, tensor_type


def _softmax_type(x: TensorType, dimension: int) -> TensorType:
    require_axes(x, dimension)
    require(x.dtype.is_float, "softmax takes floats", x)
    return x


def _softmax(x: Array, dimension: int) -> Any:
    weights = x - x.max(dimension, keepdims=True)
    np.exp(weights, out=weights)
    weights /= weights.sum(dimension, keepdims=True)
    return weights


def _norm_type(x: TensorType, *affine: TensorType, epsilon: float) -> TensorType:
    """Normalises the last axis. A weight may follow the input, and a bias the weight."""
    require(x.dtype.is_float and x.rank, "a norm takes floats of rank 1 or more", x)
    row = tensor_type(x.shape[-1:], x.dtype)
    require(affine in ((), (row,), (row, row)), f"weight and bias must be {row}", *affine)
    return x


def _rms_norm(x: Array, *affine: Array, epsilon: float) -> Any:
    mean_square = np.einsum("...i,...i", x, x)[..., None] / x.shape[-1]
    result = x * (1 / np.sqrt(mean_square + epsilon))
    for apply, row in zip((np.multiply, np.add), affine, strict=False):
        apply(result, row, out=result)
    return result


def _layer_norm(x: Array, *affine: Array, epsilon: float) -> Any:
    return _rms_norm(x - x.mean(-1, keepdims=True), *affine, epsilon=epsilon)


def _attention_type(
    q: TensorType, k: TensorType, v: TensorType, *mask: TensorType, is_causal: bool, **_: object
) -> TensorType:
    """Batch x heads x tokens x size. Key heads may each serve a run of query heads. The mask is
    added to the scaled scores, but an entry at or below `replaces_below` takes the score's place.
    Causal attention lets query i see keys 0 to i, whatever the other keys hold."""
    alike = all(t.rank == 4 and t.dtype is q.dtype for t in (q, k, v, *mask)) and q.dtype.is_float
    require(alike, "attention needs rank 4 and one float type", q, k, v, *mask)
    batch, heads, tokens, size = q.shape
    fits = k.shape[:3] == v.shape[:3] and k.shape[::3] == (batch, size) and heads % k.shape[1] == 0
    require(fits, "query, key and value do not match", q, k, v)
    scores = (batch, heads, tokens, k.shape[2])
    for added in mask:
        fits = all(a in (1, b) for a, b in zip(added.shape, scores, strict=True))
        require(fits and not is_causal, f"the mask must broadcast to {scores}, alone", added)
    return tensor_type((batch, heads, tokens, v.shape[3]), q.dtype)


def _attention(
    q: Array,
    k: Array,
    v: Array,
    *mask: Array,
    is_causal: bool,
    scale: float,
    replaces_below: float | None = None,
) -> Any:
    if (group := q.shape[1] // k.shape[1]) > 1:
        k, v = np.repeat(k, group, 1), np.repeat(v, group, 1)
    scores = q @ k.swapaxes(2, 3)
    scores *= scale
    if is_causal:
        scores = np.where(np.tri(q.shape[2], k.shape[2], dtype=np.bool_), scores, -np.inf)
    for added in mask:
        if replaces_below is not None:
            scores = np.where(added <= replaces_below, 0, scores)
        scores += added
    return _softmax(scores, 3) @ v


SOFTMAX = Op("softmax", _softmax_type, _softmax, {"dimension": "si32"})
LAYER_NORM = Op("layer_norm", _norm_type, _layer_norm, {"epsilon": "f32"})
RMS_NORM = Op("rms_norm", _norm_type, _rms_norm, {"epsilon": "f32"})
ATTENTION = Op(
    "scaled_dot_product_attention",
    _attention_type,
    _attention,
    {"is_causal": "bool", "scale": "f32"},
    optional={"replaces_below": "f32"},
)
