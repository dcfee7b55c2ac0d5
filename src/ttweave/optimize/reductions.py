"""Reductions and sorts, where a frontend takes more steps than it needs."""

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import REDUCTIONS, alone, viewed_axes

RULES = Rules()


@RULES.on(*[op for op in REDUCTIONS if op is not ops.ARGMAX], rescales=True)
def axis_after_axis(node: Value) -> Value | None:
    """sum(sum(x, a), b) = sum(x, a and b), and likewise for the others"""
    (inner,) = node.operands
    if inner.op is not node.op and not (inner.op is ops.RESHAPE and alone(inner)):
        return None
    first, axes = viewed_axes(inner, limit=1)
    if first.op is not node.op or not alone(first):
        return None
    reduced = {*first.attrs["dim_arg"], *(axes[axis] for axis in node.attrs["dim_arg"])}
    both = node.op(first.operands[0], dim_arg=tuple(sorted(reduced - {-1})), keep_dim=True)
    return tt.reshape(both, node.shape)


@RULES.on(ops.MAX, ops.MIN)
def extremum_of_flags(node: Value) -> Value | None:
    """max(cast(b)) = cast(any(b)); min(cast(b)) = cast(all(b))"""
    (x,) = node.operands
    if x.op is not ops.TYPECAST or not x.operands[0].dtype.is_bool:
        return None
    logical = ops.ANY if node.op is ops.MAX else ops.ALL
    return tt.cast(logical(x.operands[0], **node.attrs), node.dtype)


@RULES.on(ops.REVERSE)
def sorted_backward(node: Value) -> Value | None:
    """reverse(sort(x)) = sort(x, descending), but for the order of zeros of either sign"""
    (values,) = node.operands
    both = values.operands[0] if values.op is ops.RESULT and not values.attrs["index"] else values
    if both.op is not ops.SORT or not (alone(both) and alone(values)):
        return None
    if node.attrs["dimensions"] != (axis := both.attrs["dim"],):
        return None
    return tt.sort(both.operands[0], axis, descending=not both.attrs["descending"])[0]
