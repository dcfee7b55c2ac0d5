"""TT-NN's attention, and its kernels for heads, rotary embedding and the cache. Only binaries of
formats 1 and 2 have the first and the last."""

from typing import Any

import numpy as np

from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.types import BF16, Array, TensorType, tensor_type
from ttweave.device_ir.call import plain
from ttweave.device_ir.evaluation import apply, finite, like, through_core
from ttweave.device_ir.needs import SMALL_BUFFERS, Scratch, by_rows, streaming, tile_row
from ttweave.device_ir.op import (
    FLOATS,
    HALVES,
    Demand,
    DeviceOp,
    Format,
    Trait,
    kernel_like,
)
from ttweave.device_ir.ops.movement_time import moving
from ttweave.device_ir.program import INT32, TILE, Instruction, tiles
from ttweave.device_ir.spellings import optional_operands
from ttweave.device_ir.timing import by_bands

ATTENTION_REACH = 8 * TILE
"""The most keys for which the kernel is about as good as bfloat16's rounding. It holds scores and
running sums in bfloat16, and adds one tile at a time."""


def _rounded(x: Array) -> Array:
    return x.astype(BF16.numpy).astype(np.float32)


def _attention(q: Array, k: Array, v: Array, *mask: Array, is_causal: bool, scale: float) -> Any:
    """Beyond its reach, the kernel's running sums outgrow what a tile of keys adds to them."""
    tokens, keys = q.shape[2], k.shape[2]
    if keys <= ATTENTION_REACH:
        return ttir.ATTENTION.evaluate(q, k, v, *mask, is_causal=is_causal, scale=scale)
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


def _attention_fault(step: Instruction) -> object:
    q, k, _, *masks = (tensor.spec.shape for tensor in step.inputs)
    if q[3] % TILE:
        return f"needs a head size that is a multiple of {TILE}"
    if k[2] % TILE:
        return "would attend to the padding of its keys"
    if step.attrs["is_causal"] and q[2] != k[2]:
        return "is only causal with as many keys as queries"
    return any(mask[2:] != (q[2], k[2]) for mask in masks) and "needs a mask of full size"


_ATTENTION = kernel_like(ttir.ATTENTION, _attention)
ATTENTION = DeviceOp(
    "scaled_dot_product_attention",
    format=Format("ScaledDotProductAttentionOp", "query key value attention_mask", "memcfg"),
    attrs={"is_causal": "bool", "scale": "f32"},
    printed=optional_operands(5),
    demands=[HALVES, HALVES, HALVES, HALVES._replace(in_dram="attention reads its mask there")],
    condition=_attention_fault,
    call=lambda c: c(
        "transformer.scaled_dot_product_attention",
        *c.inputs[:3],
        attn_mask=c.input(3),
        **c.named("is_causal", "scale"),
    ),
    evaluate=through_core(
        lambda step, q, k, v, *masks: apply(_ATTENTION, step, q, k, v, *map(finite, masks))
    ),
    scratch=lambda step, _: Scratch(12 * tile_row(step.inputs[0].spec) + SMALL_BUFFERS),
)


def _rotated(x: Array, cos: Array, sin: Array) -> Any:
    low, high = np.split(x, 2, -1)
    rotated = x * cos + np.concatenate([-high, low], -1) * sin
    padding = [(0, 0), (0, 0), (0, -x.shape[2] % TILE), (0, 0)]
    return np.pad(rotated, padding, constant_values=np.nan)


def _rotated_type(x: TensorType, cos: TensorType, sin: TensorType) -> TensorType:
    """The result shows its padding, up to whole tiles of tokens."""
    batch, heads, tokens, size = x.shape
    return tensor_type((batch, heads, tiles(tokens) * TILE, size), x.dtype)


_ROTARY = Op("kernel.rotary_embedding", _rotated_type, _rotated)
ROTARY = DeviceOp(
    "rotary_embedding",
    format=Format("RotaryEmbeddingOp", "input cos_cache sin_cache", "memcfg"),
    attrs={"compute_config": "compute"},
    demands=[HALVES],
    kernel=_ROTARY,
    call=lambda c: c("experimental.rotary_embedding", *c.inputs, compute_kernel_config=c.compute),
    evaluate=through_core(like(_ROTARY)),
    scratch=by_rows(12),
)


def _heads_types(x: TensorType, num_heads: int, num_kv_heads: int) -> tuple[TensorType, ...]:
    batch, tokens, width = x.shape
    size = width // (num_heads + 2 * num_kv_heads)
    counts = (num_heads, num_kv_heads, num_kv_heads)
    return tuple(tensor_type((batch, count, tokens, size), x.dtype) for count in counts)


def _heads(x: Array, num_heads: int, num_kv_heads: int) -> Any:
    heads = x.reshape(*x.shape[:2], num_heads + 2 * num_kv_heads, -1).swapaxes(1, 2)
    return tuple(np.split(heads, [num_heads, num_heads + num_kv_heads], 1))


_SPLIT = "split_query_key_value_and_split_heads"
_SPLIT_HEADS = Op(
    f"kernel.{_SPLIT}", _heads_types, _heads, {"num_heads": "", "num_kv_heads": ""}, moves=True
)
SPLIT_HEADS = DeviceOp(
    _SPLIT,
    format=Format("SplitQueryKeyValueAndSplitHeadsOp", "in", "memcfg", "q_out k_out v_out"),
    attrs={"num_heads": "ui32", "num_kv_heads": "ui32", "transpose_key": "bool"},
    demands=[FLOATS],
    kernel=_SPLIT_HEADS,
    call=lambda c: c(f"transformer.{_SPLIT}", *c.inputs, **c.named(*c.attrs)),
    evaluate=through_core(like(_SPLIT_HEADS)),
    cycles=by_bands(movers=52),
    scratch=streaming,
)


def _joined_type(x: TensorType) -> TensorType:
    batch, heads, tokens, size = x.shape
    return tensor_type((batch, tokens, heads * size), x.dtype)


def _joined(x: Array) -> Array:
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


_CONCAT_HEADS = Op("kernel.concatenate_heads", _joined_type, _joined, moves=True)
CONCAT_HEADS = DeviceOp(
    "concatenate_heads",
    format=Format("ConcatenateHeadsOp", "in", "memcfg"),
    demands=[FLOATS],
    kernel=_CONCAT_HEADS,
    call=plain("transformer.concatenate_heads"),
    evaluate=through_core(like(_CONCAT_HEADS)),
    cycles=lambda step, chip: [
        moving(step.specs[1].grid[0], 55 * step.specs[1].grid[1], chip, *step.specs)
    ],
    scratch=by_rows(2),
)


def _with_entry(cache: Array, entry: Array, position: Array) -> Array:
    """In place. The entry is 1 x heads x batch x size."""
    cache[:, :, position.item()] = entry[0].swapaxes(0, 1)
    return cache


UPDATE_CACHE = DeviceOp(
    "update_cache",
    format=Format("UpdateCacheOp", "cache input update_index", outputs=""),
    attrs={"batch_offset": "i32"},
    demands=[HALVES, HALVES, Demand((INT32,), tiled=None)],
    traits=Trait.IN_PLACE | Trait.READS_ON_HOST,
    call=lambda c: c(
        "update_cache",
        *c.inputs[:2],
        f"int(download({c.inputs[2]}).flat[0])",
        memory_config=None,
        **c.named("batch_offset"),
    ),
    evaluate=lambda _, *arrays: _with_entry(*arrays),
    scratch=by_rows(80),
)
