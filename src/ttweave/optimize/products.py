"""One form for a matrix product whose operands have different batch axes."""

import math

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import alone

RULES = Rules()


@RULES.on(ops.MATMUL)
def shared_right_operand(node: Value) -> Value | None:
    """The last batch axes, if only `a` has them, are more rows of `a`."""
    a, b = node.operands
    own = b.rank - 2
    while own and b.shape[own - 1] == 1:
        own -= 1
    if not own or math.prod(a.shape[own:-2]) == 1:
        return None
    rows = tt.reshape(a, (*a.shape[:own], -1, a.shape[-1]))
    return tt.reshape(tt.matmul(rows, tt.reshape(b, b.shape[:own] + b.shape[-2:])), node.shape)


@RULES.on(ops.RESHAPE)
def unit_batch_axes(node: Value) -> Value | None:
    """JAX drops the batch axes of size 1 before a product, and puts them back after."""
    (product,) = node.operands
    if product.op is not ops.MATMUL or node.shape[-2:] != product.shape[-2:] or not alone(product):
        return None
    sources = [x.operands[0] if x.op is ops.RESHAPE else x for x in product.operands]
    wanted = [node.shape[:-2] + x.shape[-2:] for x in product.operands]
    return ops.MATMUL(*sources) if [x.shape for x in sources] == wanted else None


@RULES.on(ops.PERMUTE)
def shared_left_operand(node: Value) -> Value | None:
    """A matrix times a batch of them, which JAX lays side by side and takes apart again."""
    (apart,) = node.operands
    if apart.op is not ops.RESHAPE or (product := apart.operands[0]).op is not ops.MATMUL:
        return None
    a, joined = product.operands
    if joined.op is not ops.RESHAPE or (moved := joined.operands[0]).op is not ops.PERMUTE:
        return None
    (b,), rank = moved.operands, node.rank
    rows_first = (rank - 2, *range(rank - 2), rank - 1)
    fits = moved.attrs["permutation"] == rows_first == tt.inverse(node.attrs["permutation"])
    fits = fits and a.rank == joined.rank == 2 and a.shape[1] == b.shape[-2] and not b.static
    fits = fits and node.shape == (*b.shape[:-2], a.shape[0], b.shape[-1])
    return tt.matmul(a, b) if fits and alone(apart) and alone(product) else None
