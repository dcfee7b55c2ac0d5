"""Attention, alone and with its projections."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.nn import functional as F

from ttweave.canonical_ir.types import BF16, F32, DType
from ttweave.conformance.case import Case, Function, Input, reals
from ttweave.conformance.cases.common import dense, layer, linear, negative, transposed
from ttweave.conformance.forge_writer import op

_SIZE = 32
_sdpa = F.scaled_dot_product_attention


def _heads(batch: int = 2, heads: int = 4, tokens: int = 32, dtype: DType = F32) -> Input:
    return reals(batch, heads, tokens, _SIZE, low=-1, high=1, dtype=dtype)


def _in_jax(*operands: Any, **how: Any) -> Any:
    """JAX has tokens before heads."""
    q, k, v = (x.swapaxes(1, 2) for x in operands[:3])
    return jax.nn.dot_product_attention(q, k, v, *operands[3:], **how).swapaxes(1, 2)


def _in_forge(
    q: Any, k: Any, v: Any, mask: Any = None, scale: float = _SIZE**-0.5, group: int = 1
) -> Any:
    if group > 1:
        k, v = (op.RepeatInterleave(x, repeats=group, dim=1) for x in (k, v))
    scores = op.Multiply(op.Matmul(q, transposed(k)), scale)
    return op.Matmul(op.Softmax(scores if mask is None else op.Add(scores, mask), dim=-1), v)


def _forms(q: Input, k: Input, causal: bool, **scale: Any) -> list[Function]:
    group = q.shape[1] // k.shape[1]
    later = np.where(np.tri(q.shape[2], k.shape[2]), 0, -np.inf).astype(q.dtype.numpy)
    return [
        partial(_in_jax, is_causal=causal, **scale),
        partial(_sdpa, is_causal=causal, enable_gqa=group > 1, **scale),
        partial(_in_forge, mask=later if causal else None, group=group, **scale),
    ]


def _attention(name: str, q: Input, k: Input, causal: bool = False, **scale: float) -> Case:
    in_jax, in_torch, forge = _forms(q, k, causal, **scale)
    return Case(f"attention{name}", [q, k, k], in_jax, in_torch, forge)


def _self_attention(name: str, q: Input, k: Input, causal: bool = False) -> Case:
    batch, heads, tokens, _ = q.shape
    counts, width = (heads, k.shape[1], k.shape[1]), heads * _SIZE

    def block(project: Function, attend: Function, reshape: Function, swap: Function) -> Function:
        def apply(x: Any, *w: Any) -> Any:
            split = [
                swap(reshape(project(x, *w[2 * i : 2 * i + 2]), (batch, tokens, count, _SIZE)))
                for i, count in enumerate(counts)
            ]
            return project(reshape(swap(attend(*split)), (batch, tokens, width)), *w[6:])

        return apply

    in_jax, in_torch, forge = _forms(q, k, causal)
    layers = [w for count in (*counts, heads) for w in layer(count * _SIZE, width, q.dtype)]
    swap = partial(op.Transpose, dim0=1, dim1=2)
    return Case(
        f"self_attention{name}",
        [reals(batch, tokens, width, low=-0.5, high=0.5, dtype=q.dtype), *layers],
        block(dense, in_jax, jnp.reshape, lambda x: x.swapaxes(1, 2)),
        block(F.linear, in_torch, torch.reshape, lambda x: x.transpose(1, 2)),
        block(linear, forge, lambda x, shape: op.Reshape(x, shape=shape), swap),
    )


def _spelled_out(softmax: Function) -> Function:
    return lambda q, k, v, mask: softmax(q @ k.mT / math.sqrt(_SIZE) + mask, -1) @ v


def _rotary(concatenate: Function) -> Function:
    return lambda x, cos, sin: x * cos + concatenate([-x[..., 16:], x[..., :16]], -1) * sin


def _forge_rotary(x: Any, cos: Any, sin: Any) -> Any:
    first, second = (op.Index(x, dim=-1, start=at, stop=at + 16, stride=1) for at in (0, 16))
    turned = op.Concatenate(negative(second), first, axis=-1)
    return op.Add(op.Multiply(x, cos), op.Multiply(turned, sin))


_USUAL, _HALF = _heads(), _heads(dtype=BF16)

# fmt: off
CASES = [
    _attention("", _USUAL, _USUAL),
    _attention("_causal", _USUAL, _USUAL, causal=True),
    _attention("_scale", _USUAL, _USUAL, scale=0.3),
    _attention("_cross", _USUAL, _heads(tokens=64)),
    _attention("_grouped", _USUAL, _heads(heads=2)),
    _attention("_grouped_causal", _USUAL, _heads(heads=2), causal=True),
    _attention("_one_key_head", _USUAL, _heads(heads=1)),
    _attention("_one_query", _heads(tokens=1), _USUAL),
    _attention("_bf16", _HALF, _HALF),
    _attention("_causal_bf16", _HALF, _HALF, causal=True),
    Case("attention_bias", [*[_USUAL] * 3, reals(2, 1, 32, 32)], _in_jax, _sdpa, _in_forge),
    Case("attention_spelled_out", [*[_USUAL] * 3, reals(2, 1, 1, 32)], _spelled_out(jax.nn.softmax),
         _spelled_out(F.softmax), _in_forge),
    _self_attention("", _heads(heads=2), _heads(heads=2)),
    _self_attention("_batch_of_one", _heads(1, 2), _heads(1, 2), causal=True),
    _self_attention("_grouped_bf16", _heads(1, 4, dtype=BF16), _heads(1, 2, dtype=BF16), True),
    Case("rotary", [_USUAL, reals(32, 32), reals(32, 32)], _rotary(jnp.concatenate),
         _rotary(torch.cat), _forge_rotary),
]
# fmt: on
