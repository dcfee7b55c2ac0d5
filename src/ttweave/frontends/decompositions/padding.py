"""Padding a tensor with its own elements."""

import numpy as np

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import I32


def extend(x: Value, edges: tt.Edges, mode: str) -> Value:
    """`mode` is NumPy's "reflect", "edge" or "wrap". There is a pair for each of the last axes; a
    negative edge cuts, after the other side is padded."""
    for axis, (low, high) in enumerate(edges, x.rank - len(edges)):
        size, widths = x.shape[axis], (max(low, 0), max(high, 0))
        if any(widths):
            sources = np.pad(np.arange(size), widths, mode)  # type: ignore[call-overload]
            margins = sources[: widths[0]], sources[widths[0] + size :]
            before, after = (tt.take(x, x.graph.constant(each, I32), axis) for each in margins)
            x = tt.concat([before, x, after], axis)
        x = tt.pad_axis(x, axis, min(low, 0), min(high, 0))
    return x
