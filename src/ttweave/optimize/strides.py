"""Follows a value back through reshapes, permutes and broadcasts, as NumPy's strides would."""

import math

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir.types import Shape

_LONGEST_CHAIN = 8

type Axis = list[tuple[int, int]]
"""Its parts from the outermost in, each as a size above 1 and a stride in the source's elements."""


def _regrouped(axes: list[Axis], shape: Shape) -> list[Axis] | None:
    parts = [part for axis in axes for part in axis]
    regrouped: list[Axis] = []
    for size in reversed(shape):
        axis: Axis = []
        while size > 1:
            own, stride = parts.pop()
            if (taken := min(own, size)) != math.gcd(own, size):
                return None
            axis.insert(0, (taken, stride))
            parts += [(own // taken, stride * taken)] * (own > taken)
            size //= taken
        regrouped.insert(0, axis)
    return regrouped


def strided_view(node: Value) -> tuple[Value, list[Axis]] | None:
    """The value that the node rearranges, and the node's axes. None if it has no permute."""
    chain: list[Value] = []
    while node.op in (ops.RESHAPE, ops.PERMUTE, ops.BROADCAST) and len(chain) < _LONGEST_CHAIN:
        chain.append(node)
        (node,) = node.operands
    if not any(step.op is ops.PERMUTE for step in chain) or not node.size:
        return None
    shape = node.shape
    axes = [[(size, math.prod(shape[n + 1 :]))] * (size > 1) for n, size in enumerate(shape)]
    for step in reversed(chain):
        if step.op is ops.PERMUTE:
            axes = [axes[axis] for axis in step.attrs["permutation"]]
        elif step.op is ops.BROADCAST:
            axes = [a or [(size, 0)] * (size > 1) for a, size in zip(axes, step.shape, strict=True)]
        elif regrouped := _regrouped(axes, step.shape):
            axes = regrouped
        else:
            return None
    return node, axes
