"""ONNX's attention and rotary embedding, and the pieces that onnxruntime's variants share."""

import math
import operator
from collections.abc import Sequence
from functools import reduce

from ttweave.canonical_ir import Operand, Value, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import I32, DType
from ttweave.frontends import checks
from ttweave.frontends.onnx.converters.indexing import positions
from ttweave.frontends.onnx.registry import Call, converts, one_of


def split_heads(x: Value, heads: int | None) -> Value:
    """Batch x tokens x hidden becomes batch x heads x tokens x size. Rank 4 already is."""
    if x.rank == 4:
        return x
    fits = x.rank == 3 and heads and heads > 0 and x.shape[2] % heads == 0
    require(fits, "the number of heads must divide the last of three axes", heads, x.type)
    count = heads or 1
    return tt.transpose(tt.reshape(x, (*x.shape[:2], count, x.shape[2] // count)), 1, 2)


def merge_heads(x: Value) -> Value:
    batch, heads, tokens, size = x.shape
    return tt.reshape(tt.transpose(x, 1, 2), (batch, tokens, heads * size))


def after_past(past: Value | None, new: Value) -> Value:
    return tt.concat([past, new], 2) if past else new


def key_positions(k: Value) -> Value:
    """Shaped to broadcast against the scores."""
    return tt.transpose(positions(k, 2))


def by_batch(numbers: Value) -> Value:
    """One int32 for each batch entry, shaped to broadcast against the scores."""
    return tt.reshape(tt.cast(numbers, I32), (numbers.size, 1, 1, 1))


def band(q: Value, k: Value, offset: Operand, behind: int, ahead: int) -> list[Value]:
    """The conditions for query i, at position `offset` + i, to see a key. It looks `behind` and
    `ahead` so many positions; a negative number is no limit."""
    distance = key_positions(k) - (positions(q, 2) + offset)
    limits = [(behind, -distance), (ahead, distance)]
    return [way <= min(limit, I32.highest) for limit, way in limits if limit >= 0]


def additive_mask(
    bias: Value | None, visible: Sequence[Value], dtype: DType, hidden: float = -math.inf
) -> Value | None:
    """`bias`, plus `hidden` wherever a condition fails."""
    bias = bias and tt.cast(bias, dtype)
    if not visible or splat(seen := reduce(operator.and_, visible)):
        return bias
    if bias and hidden == -math.inf:
        return tt.where(seen, bias, hidden)
    mask = tt.where(seen, tt.full(seen.graph, (), 0, dtype), hidden)
    return mask + bias if bias else mask


def for_each_query_head(x: Value, q: Value) -> Value:
    require(q.shape[1] % x.shape[1] == 0, "key heads must divide query heads", q.type, x.type)
    return tt.repeat(x, q.shape[1] // x.shape[1], 1)


def score_stages(
    q: Value, k: Value, mask: Value | None, scale: float | None, softcap: float
) -> list[Value]:
    """The scores, in float32 or wider: scaled, then capped, then masked."""
    q, k = tt.widened(q), tt.widened(for_each_query_head(k, q))
    scores = tt.matmul(q, tt.transpose(k)) * (q.shape[-1] ** -0.5 if scale is None else scale)
    capped = tt.tanh(scores / softcap) * softcap if softcap > 0 else scores
    return [scores, capped, capped + tt.widened(mask) if mask else capped]


@converts("Attention", since=23)
def attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    nonpad_kv_seqlen: Value | None = None,
    *,
    call: Call,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> tuple[Value, Value, Value, Value | None]:
    """Softmax is at least as precise as any `softmax_precision` that the device has."""
    one_of("qk_matmul_output_mode", qk_matmul_output_mode, 0, 1, 2, 3)
    q = split_heads(query, q_num_heads)
    k = after_past(past_key, split_heads(key, kv_num_heads))
    v = after_past(past_value, split_heads(value, kv_num_heads))
    offset: Operand = past_key.shape[2] if past_key else 0
    bias, visible = None, []
    if nonpad_kv_seqlen:
        offset = by_batch(nonpad_kv_seqlen) - q.shape[2]
        visible.append(key_positions(k) < by_batch(nonpad_kv_seqlen))
    if attn_mask:
        missing = k.shape[2] - attn_mask.shape[-1] if call.opset > 23 else 0
        if attn_mask.dtype.is_bool:
            visible.append(tt.pad_axis(attn_mask, -1, 0, missing, False))
        else:
            bias = tt.pad_axis(tt.cast(attn_mask, q.dtype), -1, 0, missing, -math.inf)
    spelled_out = softcap > 0 or call.wants(3)
    only_causal = (
        is_causal and not (spelled_out or bias or visible or past_key) and left_window_size < 0
    )
    if not only_causal:
        visible += band(q, k, offset, left_window_size, 0 if is_causal else right_window_size)
    mask = additive_mask(bias, visible, q.dtype)
    stage = None
    if spelled_out:
        stages = score_stages(q, k, mask, scale, softcap)
        stages.append(_zero_blind_rows(tt.softmax(stages[-1]), mask))
        result = tt.matmul(stages[-1], tt.cast(for_each_query_head(v, q), stages[-1].dtype))
        result, stage = tt.cast(result, q.dtype), tt.cast(stages[qk_matmul_output_mode], q.dtype)
    else:
        values = tt.cast(v, q.dtype)
        result = tt.attention(q, k, values, mask, scale=scale, causal=bool(only_causal))
        result = _zero_blind_rows(result, mask)
    return merge_heads(result) if query.rank == 3 else result, k, v, stage


def _zero_blind_rows(x: Value, mask: Value | None) -> Value:
    """A query that may see no key gives zeros, where softmax gives NaN."""
    if mask is None:
        return x
    blind = tt.equal(tt.max(mask, -1, keep=True), -math.inf)
    return x if splat(blind) is False else tt.where(blind, 0, x)


def rotate(x: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    """Rotates the leading pairs of each head of `x`, which is batch x heads x tokens x size.
    `cos` and `sin` are batch x tokens x pairs."""
    pairs = cos.shape[-1]
    require(2 * pairs <= x.shape[-1], "more angles than the heads have pairs", cos.type, x.type)
    turned, rest = tt.split(x, [2 * pairs, x.shape[-1] - 2 * pairs], -1)
    cos, sin = (tt.unsqueeze(tt.cast(table, x.dtype), 1) for table in (cos, sin))
    if interleaved:
        first, second = (tt.slice_axis(turned, -1, start, None, 2) for start in (0, 1))
        partner = tt.reshape(tt.stack([-second, first], -1), turned.shape)
        cos, sin = tt.repeat(cos, 2, -1), tt.repeat(sin, 2, -1)
    else:
        first, second = tt.split(turned, [pairs, pairs], -1)
        partner = tt.concat([-second, first], -1)
        cos, sin = tt.concat([cos, cos], -1), tt.concat([sin, sin], -1)
    return tt.concat([turned * cos + partner * sin, rest], -1)


@converts("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Value,
    cos_cache: Value,
    sin_cache: Value,
    position_ids: Value | None = None,
    *,
    call: Call,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = split_heads(x, num_heads)
    tables = [cos_cache, sin_cache]
    if position_ids:
        tables = [checks.rows(table, position_ids) for table in tables]
    pairs = (rotary_embedding_dim or heads.shape[-1]) // 2
    cos, sin = (tt.slice_axis(table, -1, 0, pairs) for table in tables)
    require(cos.rank == 3 and cos.shape[2] == pairs, f"expected {pairs} angles a token", cos.type)
    result = rotate(heads, cos, sin, interleaved)
    return merge_heads(result) if x.rank == 3 else result
