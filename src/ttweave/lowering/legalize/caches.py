"""Scatters that replace whole rows, as the write into a cache does. Some may be in place."""

import math
from functools import reduce

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.collectives import may_vary
from ttweave.canonical_ir.graph import post_order
from ttweave.canonical_ir.types import F64, I32
from ttweave.device_ir import ops as ttnn
from ttweave.lowering.checks import LATE_CHECK
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import alone

RULES = Rules()

_OUTSIDE = -1


@RULES.on(ops.SCATTER)
def whole_rows(node: Value) -> Value | None:
    cache, index, rows = node.operands
    if node.rank != 4 or node.attrs != {"dim": 2, "scatter_reduce_type": "invalid"}:
        return None
    positions, (batch, heads, count, size) = tt.unbroadcast(index), rows.shape
    is_whole = (batch, heads, size) == (*cache.shape[:2], cache.shape[3])
    if not is_whole or math.prod(positions.shape[1::2]) > 1 or node.dtype is F64:
        return None
    positions = tt.reshape(positions, positions.shape[::2])
    positions = tt.cast(tt.broadcast_to(positions, (positions.shape[0], count)), I32)
    return ttnn.WRITE_ROWS(cache, positions, rows, in_place=False)


@RULES.on(ttnn.WRITE_ROWS)
def in_place(node: Value) -> Value | None:
    """If the result is the cache's next state, and nothing reads the old one. A call that fails
    must leave state as it was, so the rows are dropped unless all assertions hold. On a mesh, a
    chip does not learn that another one's has failed."""
    cache, positions, rows = node.operands
    if node.attrs["in_place"] or cache.op is not ops.ARGUMENT or not alone(cache) or rows is cache:
        return None
    updates = (user for user in node.users if user.op is ops.UPDATE)
    if not any(user.attrs["state"] is cache.attrs["argument"] for user in updates):
        return None
    claims = [root.operands[0] for root in node.graph.roots if root.op in (ops.ASSERT, LATE_CHECK)]
    if claims:
        if node in post_order(claims) or any(map(may_vary, claims)):
            return None
        holds = reduce(
            Value.__and__, [tt.all(tt.reshape(x, (1, -1)), 1, keep=True) for x in claims]
        )
        positions = tt.where(holds, positions, _OUTSIDE)
    return ttnn.WRITE_ROWS(cache, positions, rows, in_place=True)
