"""TT-NN's kernels that do several ops at once: rotary embedding, head split and so on."""

from collections.abc import Mapping

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BF16, F32, I32
from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.program import TILE
from ttweave.lowering.legalize.heads import HEADS_FIRST, merged_product, rotation
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import alone

RULES = Rules()
IF_PRESENT = {ttnn.ADD_RMS_NORM: Rules()}
"""The rules that need a kernel which older runtimes lack."""


def _heads_of(x: Value) -> Value | None:
    """The only use of x, if it turns [batch, tokens, width] into [batch, heads, tokens, size].
    For a single head or a single token, that is just a reshape."""
    if not alone(x) or x.static or (view := next(iter(x.users))).op is not ops.RESHAPE:
        return None
    if view.rank != 4 or view.shape[3] % TILE or view.dtype not in (BF16, F32, I32) or not x.rank:
        return None
    heads = next(iter(view.users))
    if alone(view) and heads.op is ops.PERMUTE and heads.attrs["permutation"] == HEADS_FIRST:
        return heads if x.shape[-1] == view.shape[2] * view.shape[3] else None
    _, count, tokens, size = view.shape
    return view if 1 in (count, tokens) and count * size == x.shape[-1] else None


def _siblings(shared: Value) -> dict[Value, Value]:
    """Each user of `shared` that is then split into heads, and its heads."""
    users = (
        [user for user in shared.users if user.operands[0] is shared]
        if len(shared.users) <= 8
        else []
    )
    return {user: heads for user in users if (heads := _heads_of(user))}


def _whole_of(parts: list[Value]) -> Value | None:
    """The tensor that these slices of its last axis make up, in this order."""
    whole, start = parts[0].operands[0], 0
    for part in parts:
        if part is not tt.slice_axis(whole, -1, start, start + part.shape[-1]):
            return None
        start += part.shape[-1]
    return whole if start == whole.shape[-1] else None


@RULES.on(ops.PERMUTE, ops.RESHAPE)
def split_heads(node: Value) -> Mapping[Value, Value] | None:
    """Three projections of one input, each split into heads, are one product and one split.
    That holds for a single token too, so that prefill and decode read the same merged weight."""
    view = node.operands[0] if node.op is ops.PERMUTE else node
    if view.op is not ops.RESHAPE or node.rank != 4 or (view is node and node.shape[1] == 1):
        return None
    (source,) = view.operands
    if not source.operands or _heads_of(source) is not node:
        return None
    heads = _siblings(source.operands[0])
    if len(heads) != 3 or len({(h.shape[0], *h.shape[2:]) for h in heads.values()}) > 1:
        return None
    if all(part.op is ops.SLICE for part in heads):
        parts = sorted(heads, key=lambda part: part.attrs["begins"])
        whole = _whole_of(parts)
    else:
        parts = sorted(heads, key=lambda part: -part.size)
        whole = merged_product(parts)
    q, k, v = (heads[part] for part in parts)
    if not whole or k.shape != v.shape:
        return None
    tokens = tt.reshape(whole, (q.shape[0], q.shape[2], -1))
    split = ttnn.SPLIT_HEADS(tokens, num_heads=q.shape[1], num_kv_heads=k.shape[1])
    return {old: ops.RESULT(split, index=i) for i, old in enumerate((q, k, v))}


@RULES.on(ops.RESHAPE)
def concat_heads(node: Value) -> Value | None:
    (tokens,) = node.operands
    if tokens.op is not ops.PERMUTE or tokens.attrs["permutation"] != HEADS_FIRST:
        return None
    if tokens.operands[0].op is ops.ATTENTION and node.dtype is BF16:  # its kernel joins them
        return None
    _, _, heads, size = tokens.shape
    if size % TILE or node.shape[-1:] != (heads * size,) or node.dtype not in (BF16, F32, I32):
        return None
    return tt.reshape(ttnn.CONCAT_HEADS(tokens.operands[0]), node.shape) if alone(tokens) else None


@RULES.on(ops.ADD, rounds=True)
def rotary_embedding(node: Value) -> Value | None:
    """The kernel wants one table for all heads and batch rows, and whole tiles in each half."""
    if not (found := rotation(node)):
        return None
    x, cos, sin = found
    _, first, second, size = x.shape
    if size % (2 * TILE) and size != TILE:
        return None
    if cos.shape == (1, 1, second, size) and second > 1:
        return tt.slice_axis(ttnn.ROTARY(x, cos, sin), 2, 0, second)
    if cos.shape == (1, first, 1, size) and first > 1:
        x, cos, sin = (tt.permute(t, HEADS_FIRST) for t in found)
        return tt.permute(tt.slice_axis(ttnn.ROTARY(x, cos, sin), 2, 0, first), HEADS_FIRST)
    return None


@IF_PRESENT[ttnn.ADD_RMS_NORM].on(ops.RMS_NORM, rounds=True)
def add_and_norm(node: Value) -> Value | None:
    """rms_norm(a + b) is one kernel, if nothing else needs the sum."""
    total, *affine = node.operands
    if total.op is not ops.ADD or not alone(total) or len(affine) != 1 or node.dtype is not BF16:
        return None
    if node.shape[-1] > ttnn.ROW_REACH:
        return None
    a, b = total.operands
    return ttnn.ADD_RMS_NORM(a, affine[0], b, **node.attrs) if a.type is b.type else None
