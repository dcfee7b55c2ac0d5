"""Max and sum pooling over any axes."""

import operator
from collections.abc import Sequence

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import I32, I64

Sizes = Sequence[int]


def max_pool(x: Value, window: Sizes, stride: Sizes, edges: tt.Edges, dilation: Sizes) -> Value:
    """Each argument has an entry for every axis of `x`. Padding never wins."""
    still = [a for a in range(x.rank) if (window[a], stride[a], *edges[a]) == (1, 1, 0, 0)]
    if x.rank == 3 and still and x.dtype.is_float:  # TT-NN's kernel takes rank 4
        at = min({0, 1, 2} - {*still}, default=0) if len(still) > 1 else 0
        window, stride, dilation = ([*s[:at], 1, *s[at:]] for s in (window, stride, dilation))
        edges = [*edges[:at], (0, 0), *edges[at:]]
        return tt.squeeze(max_pool(tt.unsqueeze(x, at), window, stride, edges, dilation), at)
    if (
        x.rank == 4
        and x.dtype.is_float
        and x.size
        and len(still) >= 2
        and min(map(min, edges)) >= 0
    ):
        batch, channel = still[0], still[1] if 3 not in still else 3
        plane = [axis for axis in range(4) if axis not in (batch, channel)]
        order = [batch, *plane, channel]
        pooled = tt.max_pool2d(
            tt.permute(x, order),
            [window[axis] for axis in plane],
            [stride[axis] for axis in plane],
            [edges[axis] for axis in plane],
            [dilation[axis] for axis in plane],
        )
        return tt.permute(pooled, tt.inverse(order))
    fill = x.dtype.lowest
    meets_input = all(
        max(edge) <= 0 or (step == 1 and max(edge) < size)
        for edge, step, size in zip(edges, dilation, window, strict=True)
    )
    if x.dtype is I64 and x.size and meets_input and not x.static:  # the device holds no lower one
        fill = I32.lowest
    return tt.reduce_windows(tt.maximum, x, fill, window, stride, edges, dilation)


def sum_pool(x: Value, window: Sizes, stride: Sizes, edges: tt.Edges, dilation: Sizes) -> Value:
    """Each argument has an entry for every axis of `x`. Padding counts as zero."""
    whole = [
        a for a in range(x.rank) if (window[a], dilation[a], *edges[a]) == (x.shape[a], 1, 0, 0)
    ]
    x = tt.sum(x, whole, keep=True)
    window = [1 if axis in whole else size for axis, size in enumerate(window)]
    wide = tt.widened(x) if max(window, default=1) > 1 else x
    return tt.cast(
        tt.reduce_windows(operator.add, wide, 0, window, stride, edges, dilation), x.dtype
    )
