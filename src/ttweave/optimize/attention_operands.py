"""Strips attention of its operands' scales, of repeated heads and of a causal mask."""

import numpy as np

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.optimize.analyses import once_per_value
from ttweave.optimize.attention import behind_views, scale_as_meant, viewed
from ttweave.optimize.attention_scores import HIDES, known_mask
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import alone, scaled
from ttweave.optimize.transposes import permute_last

RULES = Rules()

_ROWS_AT_ONCE = 128


def _unscaled(x: Value) -> tuple[float, Value]:
    """(c, y) such that x = c * y and c > 0, looking through reshapes and permutes."""
    inner, views = behind_views(x)
    factor, source = scaled(inner)
    if source is inner or factor <= 0 or not all(map(alone, [inner, *views])):
        return 1, x
    return factor, viewed(source, views)


@RULES.on(ops.ATTENTION, rounds=True)
def scale_from_operands(node: Value) -> Value | None:
    """attention(a * q, b * k, scale) = attention(q, k, a * b * scale)"""
    (a, q), (b, k) = map(_unscaled, node.operands[:2])
    if [q, k] == node.operands[:2]:
        return None
    scale = scale_as_meant(a * b * node.attrs["scale"], q)
    return node.op(q, k, *node.operands[2:], **node.attrs | {"scale": scale})


def _unrepeated(x: Value) -> Value | None:
    """The heads of which x has each several times in a row."""
    spread = x.operands[0] if x.op is ops.RESHAPE else x
    if spread.op is not ops.BROADCAST:
        return None
    (source,), group = spread.operands, spread.size // spread.operands[0].size
    batch, heads, *rest = x.shape
    grouped = (batch, heads // group, group, *rest)
    if heads % group or tt.narrow_like(source.shape, spread.shape, grouped) != (
        *grouped[:2],
        1,
        *rest,
    ):
        return None
    return tt.reshape(source, (*grouped[:2], *rest))


@RULES.on(ops.ATTENTION)
def grouped_heads(node: Value) -> Value | None:
    """Keys and values that are repeated alike need not be."""
    q, k, v, *mask = node.operands
    keys, values = _unrepeated(k), _unrepeated(v)
    if not (keys and values) or keys.shape[1] != values.shape[1]:
        return None
    return node.op(q, keys, values, *mask, **node.attrs)


def _same_for_group(mask: Value, tokens: int, group: int) -> Value | None:
    """The mask for one query of each token, if that serves all heads."""
    if mask.shape[2] == 1:
        return mask if mask.shape[1] == 1 else None
    split = tt.reshape(mask, (*mask.shape[:2], tokens, group, mask.shape[3]))
    spread = split.operands[0] if split.op is ops.RESHAPE else split
    source = tt.unbroadcast(spread)
    narrow = tt.narrow_like(source.shape, spread.shape, split.shape)
    fits = narrow and narrow[1] == narrow[3] == 1
    return tt.reshape(source, (*narrow[:3], narrow[4])) if narrow and fits else None


@RULES.on(ops.ATTENTION)
def heads_among_rows(node: Value) -> Value | None:
    """JAX makes the query heads that share a key into further rows of one head."""
    q, k, v, *masks = node.operands
    moved = q.operands[0] if q.op is ops.RESHAPE else q
    if moved.op is not ops.PERMUTE or moved.rank < 4 or node.attrs["is_causal"]:
        return None
    (tokens, group, size), order = moved.shape[-3:], moved.attrs["permutation"]
    is_group = order[-2] in (order[-3] - 1, order[-4] + 1) and min(tokens, group) > 1
    if not is_group or (tokens * group, size) != q.shape[2:] or q.shape[1] != k.shape[1]:
        return None
    kept = [_same_for_group(mask, tokens, group) for mask in masks]
    if not all(kept):
        return None
    heads = tt.reshape(tt.transpose(moved, -3, -2), (q.shape[0], -1, tokens, size))
    if heads.op is ops.RESHAPE and heads.operands[0].op is ops.PERMUTE:
        heads = permute_last(heads) or heads
    result = node.op(heads, k, v, *filter(None, kept), **node.attrs)
    result = tt.reshape(result, (*q.shape[:2], group, tokens, -1))
    return tt.reshape(tt.transpose(result, 2, 3), node.shape)


@RULES.on(ops.ATTENTION, rounds=True)
def constant_mask(node: Value) -> Value | None:
    """A mask of zeros goes, and one that hides just the later keys becomes `is_causal`."""
    if len(node.operands) < 4:
        return None
    *tensors, mask = node.operands
    if mask.op is ops.BROADCAST:
        return node.op(*tensors, mask.operands[0], **node.attrs)
    if (causal := _causality(mask, node.shape[2], tensors[1].shape[2])) is None:
        return None
    return node.op(*tensors, is_causal=causal, scale=node.attrs["scale"])


@once_per_value
def _causality(value: Value, tokens: int, keys: int) -> bool | None:
    """True if the mask hides just the later keys, False if it hides none, and otherwise None.
    It looks at a few rows at a time, since a mask for long sequences is large."""
    if (mask := known_mask(value)) is None:
        return None
    if not mask.any():
        return False
    rows = np.broadcast_to(mask, (*mask.shape[:2], tokens, keys))
    for start in range(0, tokens, _ROWS_AT_ONCE):
        block = rows[:, :, start : start + _ROWS_AT_ONCE].astype(np.float32)
        seen = np.tri(block.shape[2], keys, start, np.bool_)
        if not np.where(seen, block == 0, block <= HIDES).all():
            return None
    return True
