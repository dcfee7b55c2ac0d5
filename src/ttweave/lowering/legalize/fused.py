"""Kernels that do several ops at once: rotary embedding, head split, cache update and so on."""

from collections.abc import Mapping

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.collectives import may_vary
from ttweave.canonical_ir.types import BF16, F32, I32
from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.program import TILE
from ttweave.lowering.checks import LATE_CHECK
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import alone, both_orders, private

RULES = Rules()
IF_PRESENT = {ttnn.ADD_RMS_NORM: Rules(), ttnn.PAGED_UPDATE_CACHE: Rules()}
"""The rules that need a kernel which older runtimes lack."""

_MOST_CACHE_ROWS = 32  # of a batch; every chip has a core for each
_HEADS_FIRST = (0, 2, 1, 3)


def _heads_of(x: Value) -> Value | None:
    """The only use of x, if it turns [batch, tokens, width] into [batch, heads, tokens, size].
    For a single head or a single token, that is just a reshape."""
    if not alone(x) or x.static or (view := next(iter(x.users))).op is not ops.RESHAPE:
        return None
    if view.rank != 4 or view.shape[3] % TILE or view.dtype not in (BF16, F32, I32) or not x.rank:
        return None
    heads = next(iter(view.users))
    if alone(view) and heads.op is ops.PERMUTE and heads.attrs["permutation"] == _HEADS_FIRST:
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


def _merged_product(parts: list[Value]) -> Value | None:
    """x @ a, x @ b and x @ c side by side are x @ [a b c]."""
    if any(p.op not in (ops.MATMUL, ops.LINEAR) or p.operands[1].rank > 2 for p in parts):
        return None
    if not all(weight.static for part in parts for weight in part.operands[1:]):
        return None
    x, weight = parts[0].operands[0], tt.concat([part.operands[1] for part in parts], 1)
    if all(part.op is ops.MATMUL for part in parts):
        return ops.MATMUL(x, weight)
    zeros = [tt.full(x.graph, part.shape[-1:], 0, x.dtype) for part in parts]
    biases = [(*p.operands, zero)[2] for p, zero in zip(parts, zeros, strict=True)]
    return ops.LINEAR(x, weight, tt.concat(biases, 0))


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
        whole = _merged_product(parts)
    q, k, v = (heads[part] for part in parts)
    if not whole or k.shape != v.shape:
        return None
    tokens = tt.reshape(whole, (q.shape[0], q.shape[2], -1))
    split = ttnn.SPLIT_HEADS(tokens, num_heads=q.shape[1], num_kv_heads=k.shape[1])
    return {old: ops.RESULT(split, index=i) for i, old in enumerate((q, k, v))}


@RULES.on(ops.RESHAPE)
def concat_heads(node: Value) -> Value | None:
    (tokens,) = node.operands
    if tokens.op is not ops.PERMUTE or tokens.attrs["permutation"] != _HEADS_FIRST:
        return None
    _, _, heads, size = tokens.shape
    if size % TILE or node.shape[-1:] != (heads * size,) or node.dtype not in (BF16, F32, I32):
        return None
    return tt.reshape(ttnn.CONCAT_HEADS(tokens.operands[0]), node.shape) if alone(tokens) else None


def _rotation(node: Value) -> tuple[Value, Value, Value] | None:
    """(x, cos, sin) if the node is x * cos + [-x2, x1] * sin, where x = [x1, x2]."""
    if node.op is not ops.ADD or node.rank != 4 or node.dtype is not BF16:
        return None
    for straight, crossed in both_orders(node):
        if straight.op is not ops.MULTIPLY or crossed.op is not ops.MULTIPLY:
            return None
        (x, cos), (turned, sin) = straight.operands, crossed.operands
        if turned.op is ops.CONCAT and x.type is node.type and cos.shape == sin.shape:
            low, high = tt.split(x, [x.shape[3] // 2, x.shape[3] - x.shape[3] // 2], 3)
            if turned.operands == [-high, low] and private(node, x, cos, sin):
                return x, cos, sin
    return None


@RULES.on(ops.ADD, rounds=True)
def rotary_embedding(node: Value) -> Value | None:
    """The kernel wants one table for all heads and batch rows, and whole tiles in each half."""
    if not (found := _rotation(node)):
        return None
    x, cos, sin = found
    _, first, second, size = x.shape
    if size % (2 * TILE) and size != TILE:
        return None
    if cos.shape == (1, 1, second, size) and second > 1:
        return tt.slice_axis(ttnn.ROTARY(x, cos, sin), 2, 0, second)
    if cos.shape == (1, first, 1, size) and first > 1:
        x, cos, sin = (tt.permute(t, _HEADS_FIRST) for t in found)
        return tt.permute(tt.slice_axis(ttnn.ROTARY(x, cos, sin), 2, 0, first), _HEADS_FIRST)
    return None


def _single_position(node: Value) -> Value | None:
    """The one position of a cache that a scatter writes, if it may write in place: its result is
    the cache's next state, and nothing reads the old one."""
    cache, index, entry = node.operands
    if (
        cache.op is not ops.ARGUMENT
        or not alone(cache)
        or cache.rank != 4
        or cache.dtype is not BF16
    ):
        return None
    kept = any(
        u.op is ops.UPDATE and u.attrs["state"] is cache.attrs["argument"] for u in node.users
    )
    position, (length, size) = tt.unbroadcast(index), cache.shape[2:]
    plain = (
        node.attrs == {"dim": 2, "scatter_reduce_type": "invalid"}
        and position.size == entry.shape[2] == 1
    )
    if not (kept and plain) or size % TILE or length % TILE:
        return None
    is_final = not any(root.op is LATE_CHECK for root in node.graph.roots)  # it cannot be undone
    return tt.cast(position, I32) if is_final else None


@IF_PRESENT[ttnn.PAGED_UPDATE_CACHE].on(ops.SCATTER)
def cache_entry(node: Value) -> Value | None:
    """This kernel reads the position on the device, so a trace can replay it."""
    if not (position := _single_position(node)):
        return None
    (cache, _, entry), (batch, heads, *_) = node.operands, node.shape
    if batch > _MOST_CACHE_ROWS or heads > TILE or entry.static:
        return None
    positions = tt.broadcast_to(tt.reshape(position, [1]), [batch])
    return ttnn.PAGED_UPDATE_CACHE(cache, entry, positions)


@RULES.on(ops.SCATTER)
def cache_entry_by_the_host(node: Value) -> Value | None:
    """The host reads the position, from the first chip. This kernel takes the rows of a batch in
    pairs, and drops an odd one."""
    position, (cache, _, entry) = _single_position(node), node.operands
    if not position or may_vary(position) or node.shape[0] not in (1, 2, 4, 8, 16, 32):
        return None
    return ttnn.UPDATE_CACHE(cache, tt.permute(entry, (2, 1, 0, 3)), position)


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
