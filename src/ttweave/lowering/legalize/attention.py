"""The two forms of attention: TT-NN's kernel, and two matmuls with a softmax between them."""

import math

from ttweave.canonical_ir import Graph, Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BF16, F32, DType
from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.program import TILE, tiles
from ttweave.lowering.legalize.norms import NEEDS_BFLOAT16, note_unfused
from ttweave.optimize.driver import Rules

RULES = Rules()

_SCORES_AT_ONCE = 1 << 26


@RULES.on(ops.ATTENTION)
def attend(node: Value) -> Value:
    if reason := _obstacle(node) if node.dtype is BF16 else NEEDS_BFLOAT16:
        note_unfused(node, reason)
        return _by_matmuls(node)
    return _by_kernel(node)


def _obstacle(node: Value) -> str | None:
    """Why bfloat16 attention does not use the kernel, if it does not. The kernel's exponential is
    coarse at any length, so it is kept for short prompts, whose time goes in launching ops."""
    q, k, v, *_ = node.operands
    if q.shape[3] % TILE or v.shape[3] != q.shape[3]:
        return f"its kernel needs one head size, a multiple of {TILE}"
    if max(k.shape[2:]) > ttnn.ATTENTION_REACH:
        return f"its kernel's error grows beyond {ttnn.ATTENTION_REACH} keys, or heads that wide"
    if q.shape[2] == 1:
        return "for one query, matmuls are more accurate and read shared keys once"
    return None


def _by_kernel(node: Value) -> Value:
    q, k, v, *masks = node.operands
    tokens, keys, causal = q.shape[2], k.shape[2], node.attrs["is_causal"]
    if causal and (keys % TILE or tokens != keys):
        seen = _seen(q.graph, tokens, keys, keys)
        masks, causal = [tt.where(seen, tt.full(q.graph, (), 0, BF16), -math.inf)], False
    k, v, masks = _in_whole_tiles(k, v, masks)
    masks = [tt.broadcast_to(mask, (*mask.shape[:2], tokens, k.shape[2])) for mask in masks]
    return ttnn.ATTENTION(q, k, v, *masks, is_causal=causal, scale=node.attrs["scale"])


def _by_matmuls(node: Value) -> Value:
    """Scores and weights are float32. Queries are taken a block at a time, so that the scores of
    a long prompt never exist all at once."""
    q, k, v, *masks = node.operands
    (batch, heads, tokens, _), keys, causal = q.shape, k.shape[2], node.attrs["is_causal"]
    if node.dtype is BF16:
        k, v, padded_masks = _in_whole_tiles(k, v, masks)
        masks = [] if causal else padded_masks  # causality hides the padding too
    scale, k = node.attrs["scale"], tt.transpose(k)
    if node.dtype is BF16:  # in float32, scaling the scores is part of the softmax's kernel
        q, scale = tt.widened(q) * scale, 1
    step = max(1, _SCORES_AT_ONCE // (batch * heads * keys * TILE)) * TILE
    blocks = []
    for start in range(0, tokens, step):
        queries = tt.slice_axis(q, 2, start, start + step)
        scores = (
            _causal_scores(queries, k, start, keys, scale)
            if causal
            else _by_head(queries, k) * scale
        )
        for mask in masks:
            own = tt.slice_axis(mask, 2, start, start + step) if mask.shape[2] > 1 else mask
            scores = _masked(scores, tt.widened(own), node)
        values = tt.slice_axis(v, 2, 0, scores.shape[3])
        weights = tt.reshape(tt.softmax(_grouped(scores, v)), scores.shape)
        blocks.append(_by_head(weights, values, node.dtype))
    return tt.concat(blocks, 2)


def _masked(scores: Value, mask: Value, node: Value) -> Value:
    """Where the source replaces a hidden score, float32 does too, since it may be NaN."""
    threshold = node.attrs.get("replaces_below")
    if node.dtype is BF16 or threshold is None:
        return scores + mask
    return tt.where(mask <= threshold, mask, scores + mask)


def _grouped(x: Value, shared: Value) -> Value:
    """The heads of x that share a key head, as one taller matrix."""
    return tt.reshape(x, (*shared.shape[:2], -1, x.shape[3]))


def _by_head(x: Value, shared: Value, dtype: DType = F32) -> Value:
    """x @ shared, where x is float32 and `shared` has the heads of the keys."""
    grouped = _grouped(x, shared)
    if shared.dtype is BF16:
        result = ttnn.MIXED_MATMUL(grouped, shared, dtype=dtype)
    else:
        result = tt.matmul(grouped, shared)
    return tt.reshape(result, (*x.shape[:3], -1))


def _causal_scores(queries: Value, k: Value, start: int, keys: int, scale: float) -> Value:
    """For the queries from `start` on, up to the last tile of keys that they see. Only the keys
    from `start` on need a mask, so all blocks share one."""
    rows = queries.shape[2]
    first = min(start, (keys - 1) // TILE * TILE)
    recent = tt.slice_axis(k, 3, first, tiles(start + rows) * TILE)
    seen = _seen(k.graph, rows, recent.shape[3], keys - first, start - first)
    scores = tt.where(seen, _by_head(queries, recent) * scale, -math.inf)
    if not first:
        return scores
    return tt.concat([_by_head(queries, tt.slice_axis(k, 3, 0, first)) * scale, scores], 3)


def _seen(graph: Graph, rows: int, columns: int, keys: int, lead: int = 0) -> Value:
    """Row i sees columns 0 to i + `lead`, of which only the first `keys` are real."""
    row = tt.iota(graph, (1, 1, rows, 1), 2)
    column = tt.iota(graph, (1, 1, 1, columns), 3)
    return column <= tt.minimum(row + lead, keys - 1)


def _in_whole_tiles(k: Value, v: Value, masks: list[Value]) -> tuple[Value, Value, list[Value]]:
    """Both kernels read whole tiles of keys, so their padding is zeroed and masked."""
    keys = k.shape[2]
    if not (missing := -keys % TILE):
        return k, v, masks
    # The lowest finite numbers would tie with the padding on a row with nothing to see.
    masks = [tt.where(tt.isfinite(m), tt.maximum(m, -1e30), m) for m in masks]
    masks = masks or [tt.full(k.graph, (1, 1, 1, 1), 0, BF16)]
    masks = [tt.broadcast_to(mask, (*mask.shape[:3], keys)) for mask in masks]
    masks = [tt.pad_axis(mask, 3, 0, missing, -math.inf) for mask in masks]
    return tt.pad_axis(k, 2, 0, missing), tt.pad_axis(v, 2, 0, missing), masks
