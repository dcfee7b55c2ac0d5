"""Sums of tensors that are zero but for one slab. The gradient of a loop over `x[t]` is one."""

from typing import NamedTuple

from ttweave.canonical_ir import Value, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import alone

RULES = Rules()

_FEWEST = 4  # slabs, and times that each fits into the whole


class _Slab(NamedTuple):
    content: Value
    axis: int
    start: int


def _slab(term: Value) -> _Slab | None:
    """What the term holds between zeros, along one axis."""
    if term.op is ops.PAD and not term.attrs["value"].array:
        (content,) = term.operands
        axes = [axis for axis in range(term.rank) if content.shape[axis] != term.shape[axis]]
        return (
            _Slab(content, axes[0], term.attrs["padding"][2 * axes[0]]) if len(axes) == 1 else None
        )
    if term.op is ops.CONCAT and len(term.operands) <= 3:
        axis, parts = term.attrs["dim"], term.operands
        if len(filled := [i for i, part in enumerate(parts) if splat(part) != 0]) == 1:
            return _Slab(parts[filled[0]], axis, sum(p.shape[axis] for p in parts[: filled[0]]))
    return None


def _is_partial_sum(x: Value) -> bool:
    if x.op is not ops.ADD or not alone(x):
        return False
    (user,) = x.users
    return user.op is ops.ADD and user.type is x.type and user.operands[0] is not user.operands[1]


@RULES.on(ops.ADD, rounds=True)
def sum_of_slabs(node: Value) -> Value | None:
    """pad(a) + pad(b) + ... adds each of a, b, ... where it lies, and never adds the zeros."""
    if _is_partial_sum(node):
        return None
    slabs, others, pending = [], [], node.operands[::-1]
    while pending:
        term = pending.pop()
        if _is_partial_sum(term):
            pending += reversed(term.operands)
        elif (
            term.type is node.type
            and (slab := _slab(term))
            and _FEWEST * slab.content.size <= node.size
        ):
            slabs.append(slab)
        else:
            others.append(term)
    if len(slabs) < _FEWEST:
        return None
    total = tt.full_like(node, 0)
    for content, axis, start in slabs:
        earlier = tt.slice_axis(total, axis, start, start + content.shape[axis])
        total = tt.overwrite(
            total, content if splat(earlier) == 0 else earlier + content, axis, start
        )
    return sum(others, total)
