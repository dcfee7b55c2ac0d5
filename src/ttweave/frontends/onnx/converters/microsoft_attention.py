"""The attention ops of onnxruntime's `com.microsoft` domain, as its CPU kernels compute them."""

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import I32
from ttweave.errors import CompileError
from ttweave.frontends import checks
from ttweave.frontends.onnx.converters.attention import (
    additive_mask,
    after_past,
    band,
    by_batch,
    for_each_query_head,
    key_positions,
    merge_heads,
    rotary_embedding,
    score_stages,
    split_heads,
)
from ttweave.frontends.onnx.converters.control import element
from ttweave.frontends.onnx.converters.indexing import positions
from ttweave.frontends.onnx.registry import MICROSOFT, Call, Ints, converts, one_of


def _unpadded(mask: Value, k: Value) -> Value:
    """Which keys are real, from lengths, from ends and then starts, or from ones and zeros."""
    batch, keys = k.shape[0], key_positions(k)
    if mask.shape == (batch,):
        return keys < by_batch(mask)
    if mask.shape == (2 * batch,):
        ends, starts = map(by_batch, tt.split(mask, [batch, batch], 0))
        return (keys >= starts) & (keys < ends)
    require(mask.rank in (2, 3), "this form of padding mask is not supported", mask.type)
    return tt.unsqueeze(mask, (1, 2) if mask.rank == 2 else 1) > 0


def _attend(
    q: Value,
    k: Value,
    v: Value,
    padding: Value | None,
    bias: Value | None,
    past: int | None,
    scale: float,
    mask_filter_value: float,
) -> Value:
    """`past` counts the keys before the first query, if attention is causal."""
    visible = [_unpadded(padding, k)] if padding else []
    # A finite filter value must stay finite in half floats, or a padded row would be NaN.
    hidden = max(mask_filter_value, float(q.dtype.finfo.min))
    mask = additive_mask(bias, visible, q.dtype, hidden)
    if past:
        mask = additive_mask(mask, band(q, k, past, -1, 0), q.dtype)
    return merge_heads(tt.attention(q, k, v, mask, scale=scale or None, causal=past == 0))


@converts("Attention", domain=MICROSOFT)
def packed_attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask_index: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Ints = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Value, Value | None]:
    one_of("do_rotary", do_rotary, 0)
    one_of("past_present_share_buffer", past_present_share_buffer, 0)
    projected = tt.matmul(x, weights) + bias if bias else tt.matmul(x, weights)
    parts = tt.split(projected, qkv_hidden_sizes or [weights.shape[-1] // 3] * 3, -1)
    q, k, v = (split_heads(part, num_heads) for part in parts)
    if past:
        k, v = (tt.concat([element(past, 0, i), new], 2) for i, new in enumerate((k, v)))
    before = k.shape[2] - q.shape[2] if unidirectional else None
    result = _attend(q, k, v, mask_index, attention_bias, before, scale, mask_filter_value)
    return result, tt.stack([k, v], 0) if k.shape == v.shape else None


@converts("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Value, Value, Value]:
    parts = [head for x in (query, key, value) if x for head in _unpacked(x, num_heads)]
    require(len(parts) == 3, "expected a query, a key and a value", *(p.type for p in parts))
    if bias:
        offsets = tt.split(bias, [part.shape[1] * part.shape[3] for part in parts], 0)
        # Keys and values that come split into heads are a cache, and have their bias already.
        for i in range(1 if key and key.rank == 4 else 3):
            parts[i] += tt.reshape(offsets[i], (num_heads, 1, -1))
    q, k, v = parts
    k, v = after_past(past_key, k), after_past(past_value, v)
    before = (past_key.shape[2] if past_key else 0) if unidirectional and q.shape[2] > 1 else None
    return (
        _attend(q, k, v, key_padding_mask, attention_bias, before, scale, mask_filter_value),
        k,
        v,
    )


def _unpacked(x: Value, heads: int) -> list[Value]:
    """Rank 5 is batch x tokens x heads x (two or three tensors) x size."""
    if x.rank != 5:
        return [split_heads(x, heads)]
    one_of("the number of packed tensors", x.shape[3], 2, 3)
    return [tt.transpose(element(x, 3, i), 1, 2) for i in range(x.shape[3])]


@converts("RotaryEmbedding", domain=MICROSOFT)
def rotary_by_position(
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    call: Call,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    one_of("is_packed_batching", is_packed_batching, 0)
    one_of("scale", scale, 1.0)
    width = rotary_embedding_dim or 2 * cos_cache.shape[-1]
    if position_ids.rank < 2:  # the first token's position
        first = tt.reshape(tt.cast(position_ids, I32), (1, 1))
        position_ids = first + tt.reshape(positions(x, -2), (1, -1))
    return rotary_embedding(
        x, cos_cache, sin_cache, position_ids, call=call, interleaved=interleaved,
        num_heads=num_heads or x.shape[-1] // width, rotary_embedding_dim=width,
    )  # fmt: skip


@converts("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    seqlens_k: Value,
    total_sequence_length: int,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    *,
    call: Call,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> tuple[Value, Value, Value]:
    """Row b has `seqlens_k[b] + 1` tokens, these included, at the start of its cache."""
    one_of("causal", causal, 1)
    one_of("qk_output", qk_output, 0)
    if key and value:
        q, (k, v) = (
            split_heads(query, num_heads),
            (split_heads(x, kv_num_heads) for x in (key, value)),
        )
    else:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = tt.split(split_heads(query, sum(counts)), counts, 1)
    tokens, lengths = q.shape[2], by_batch(seqlens_k) + 1
    fits = k.shape[2] == tokens <= total_sequence_length
    require(fits, "expected a key for each query, within the total length", q.type, k.type)
    is_prompt = tokens == total_sequence_length
    start = tt.full_like(lengths, 0) if is_prompt else lengths - tokens
    places = positions(q, 2) + start
    if do_rotary:
        if not (cos_cache and sin_cache):
            raise CompileError("do_rotary needs cos_cache and sin_cache")
        ids = position_ids or tt.reshape(places, (-1, tokens))
        if is_prompt:  # all rows count on from the very first position
            ids = tt.slice_axis(tt.reshape(ids, [-1]), 0, 0, 1)
        q, k = (
            rotary_by_position(
                x, ids, cos_cache, sin_cache, call=call, interleaved=rotary_interleaved
            )
            for x in (q, k)
        )
    cached_k, cached_v = (
        _appended(past, new, places, total_sequence_length)
        for past, new in [(past_key, k), (past_value, v)]
    )
    k, v = (tt.slice_axis(x, 2, 0, total_sequence_length) for x in (cached_k, cached_v))
    bias = attention_bias and tt.slice_axis(attention_bias, -1, 0, total_sequence_length)
    behind = local_window_size - 1 if local_window_size > 0 else -1
    spelled_out = softcap > 0 or smooth_softmax > 0 or head_sink
    if is_prompt and behind < 0 and not (spelled_out or bias):
        return (
            merge_heads(tt.attention(q, k, v, scale=scale or None, causal=True)),
            cached_k,
            cached_v,
        )
    mask = additive_mask(bias, band(q, k, start, behind, 0), q.dtype)
    if not spelled_out:
        return merge_heads(tt.attention(q, k, v, mask, scale=scale or None)), cached_k, cached_v
    scores = score_stages(q, k, mask, scale or None, softcap)[-1]
    if smooth_softmax > 0 or head_sink:  # one more logit, whose share goes to no value
        sink = (
            tt.reshape(tt.widened(head_sink), (-1, 1, 1))
            if head_sink
            else tt.full(q.graph, (), 0, scores.dtype)
        )
        scores = tt.concat([scores, tt.broadcast_to(sink, (*scores.shape[:3], 1))], 3)
    shares = tt.cast(tt.slice_axis(tt.softmax(scores), 3, 0, k.shape[2]), v.dtype)
    return merge_heads(tt.matmul(shares, for_each_query_head(v, q))), cached_k, cached_v


def _appended(past: Value | None, new: Value, places: Value, total: int) -> Value:
    """The cache, grown to `total` if it is shorter, with `new` written at `places`."""
    past = past or tt.slice_axis(new, 2, 0, 0)
    if new.shape[2] == total:
        return tt.concat([new, tt.slice_axis(past, 2, total)], 2)
    cache = tt.pad_axis(past, 2, 0, max(0, total - past.shape[2]))
    places = checks.index(places, cache.shape[2])
    return tt.put_along_axis(cache, tt.broadcast_to(places, new.shape), new, 2)
