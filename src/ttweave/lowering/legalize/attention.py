"""The two forms of attention: our kernel for bfloat16, and two matmuls around a softmax."""

import math

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BF16
from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.program import TILE, tiles
from ttweave.kernels.attention import LARGEST_HEAD
from ttweave.lowering.legalize.heads import HEADS_FIRST
from ttweave.lowering.legalize.norms import NEEDS_BFLOAT16, note_unfused
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import alone

RULES = Rules()

_SCORES_AT_ONCE = 1 << 26


@RULES.on(ops.ATTENTION)
def attend(node: Value) -> Value:
    if node.dtype is BF16 and max(node.shape[3], node.operands[0].shape[3]) <= LARGEST_HEAD:
        return _by_kernel(node)
    too_wide = f"its kernel takes heads of up to {LARGEST_HEAD}"
    note_unfused(node, too_wide if node.dtype is BF16 else NEEDS_BFLOAT16)
    return tt.cast(_by_matmuls(node), node.dtype)


def _by_kernel(node: Value) -> Value:
    """The kernel sums over whole tiles of a head, so the padding of queries and keys is zeroed."""
    q, k, v, *masks = node.operands
    q, k = (tt.pad_axis(x, 3, 0, -x.shape[3] % TILE) for x in (q, k))
    masks = [tt.broadcast_to(mask, (*mask.shape[:3], k.shape[2])) for mask in masks]
    attrs = {"replaces_below": None} | node.attrs
    return ttnn.ATTEND(q, k, v, *masks, **attrs, joined=False)


@RULES.on(ops.PERMUTE, ops.RESHAPE)
def joined_heads(node: Value) -> Value | None:
    """The kernel writes each token's heads side by side, if that is how they are used."""
    (x,) = node.operands
    if x.op is not ttnn.ATTEND or x.attrs["joined"] or not alone(x) or x.shape[3] % TILE:
        return None
    if node.op is ops.PERMUTE:
        is_by_token = node.attrs["permutation"] == HEADS_FIRST
    else:
        is_by_token = x.shape[2] == 1 and node.shape[-1] == x.shape[1] * x.shape[3]
    if not is_by_token:
        return None
    return tt.reshape(ttnn.ATTEND(*x.operands, **x.attrs | {"joined": True}), node.shape)


def _by_matmuls(node: Value) -> Value:
    """In float32. Queries are taken a block at a time, so that the scores of a long prompt never
    exist all at once."""
    q, k, v, *masks = map(tt.widened, node.operands)
    (batch, heads, tokens, _), keys = q.shape, k.shape[2]
    scale, k = node.attrs["scale"], tt.transpose(k)
    step = max(1, _SCORES_AT_ONCE // (batch * heads * keys * TILE)) * TILE
    blocks = []
    for start in range(0, tokens, step):
        queries = tt.slice_axis(q, 2, start, start + step)
        scores = (
            _causal_scores(queries, k, start, scale)
            if node.attrs["is_causal"]
            else _by_head(queries, k) * scale
        )
        for mask in masks:
            own = tt.slice_axis(mask, 2, start, start + step) if mask.shape[2] > 1 else mask
            scores = _masked(scores, own, node.attrs.get("replaces_below"))
        values = tt.slice_axis(v, 2, 0, scores.shape[3])
        weights = tt.reshape(tt.softmax(_grouped(scores, v)), scores.shape)
        blocks.append(_by_head(weights, values))
    return tt.concat(blocks, 2)


def _masked(scores: Value, mask: Value, threshold: float | None) -> Value:
    """Where the source replaces a hidden score, so do we, since it may be NaN."""
    return scores + mask if threshold is None else tt.where(mask <= threshold, mask, scores + mask)


def _grouped(x: Value, shared: Value) -> Value:
    """The heads of x that share a key head, as one taller matrix."""
    return tt.reshape(x, (*shared.shape[:2], -1, x.shape[3]))


def _by_head(x: Value, shared: Value) -> Value:
    """x @ shared, where `shared` has the heads of the keys."""
    return tt.reshape(tt.matmul(_grouped(x, shared), shared), (*x.shape[:3], -1))


def _causal_scores(queries: Value, k: Value, start: int, scale: float) -> Value:
    """For the queries from `start` on, up to the last tile of keys that they see. Only the keys
    from `start` on need a mask, so all blocks share one."""
    rows, first = queries.shape[2], min(start, (k.shape[3] - 1) // TILE * TILE)
    recent = tt.slice_axis(k, 3, first, tiles(start + rows) * TILE)
    row = tt.iota(k.graph, (1, 1, rows, 1), 2)
    seen = tt.iota(k.graph, (1, 1, 1, recent.shape[3]), 3) <= row + (start - first)
    scores = tt.where(seen, _by_head(queries, recent) * scale, -math.inf)
    if not first:
        return scores
    return tt.concat([_by_head(queries, tt.slice_axis(k, 3, 0, first)) * scale, scores], 3)
