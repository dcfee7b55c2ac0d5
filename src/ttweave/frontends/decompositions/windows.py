"""Where the windows of a convolution or a pool lie, whichever framework describes them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ttweave.canonical_ir import Graph, Value
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.ops.linear import window_count
from ttweave.canonical_ir.types import I32, Array, Shape


class Window(NamedTuple):
    """A sliding window, with an entry for each spatial axis. Those are a tensor's last axes.

    `edges` has the padding before and after each axis. The methods that take `sizes` want the
    lengths of the spatial axes, without padding.
    """

    kernel: Shape
    stride: Shape
    edges: tuple[tuple[int, int], ...]
    dilation: Shape

    @property
    def spans(self) -> list[int]:
        """How many elements a window covers, with the gaps of its dilation."""
        return [(size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilation, strict=True)]

    def padded(self, sizes: Sequence[int]) -> list[int]:
        return [size + sum(pair) for size, pair in zip(sizes, self.edges, strict=True)]

    def counts(self, sizes: Sequence[int]) -> list[int]:
        """How many windows fit along each axis."""
        axes = zip(self.padded(sizes), self.kernel, self.stride, self.dilation, strict=True)
        return [window_count(*axis) for axis in axes]

    def require_fit(self, x: Value) -> None:
        fits = all(self.counts(x.shape[-len(self.kernel) :]))
        require(fits, "the window is larger than the padded input", list(self.kernel), x.type)

    def with_ceiling(self, sizes: Sequence[int]) -> Window:
        """Padded further, for a last window that starts inside the input but overhangs it."""
        edges = []
        for size, span, step, (low, high) in zip(
            sizes, self.spans, self.stride, self.edges, strict=True
        ):
            last = -(-(size + low + high - span) // step) * step
            edges.append((low, max(high, last + span - size - low) if last < size + low else high))
        return self._replace(edges=tuple(edges))

    def places(self, graph: Graph, sizes: Sequence[int]) -> Value:
        """A row for each window, with the row-major place in the padded image of each tap."""
        starts = offsets = np.zeros(1, np.int64)
        axes = zip(
            self.padded(sizes),
            self.counts(sizes),
            self.kernel,
            self.stride,
            self.dilation,
            strict=True,
        )
        for size, count, length, step, gap in axes:
            starts = np.add.outer(starts * size, np.arange(count) * step).ravel()
            offsets = np.add.outer(offsets * size, np.arange(length) * gap).ravel()
        return graph.constant(starts[:, None], I32) + graph.constant(offsets[None], I32)

    def over_all_axes(self, rank: int) -> Window:
        """With an entry for each axis of a tensor. Along the leading axes it does nothing."""
        leading = rank - len(self.kernel)
        ones, unpadded = (1,) * leading, ((0, 0),) * leading
        kernel, stride, edges, dilation = self
        return Window(ones + kernel, ones + stride, unpadded + edges, ones + dilation)


class Pool:
    """The windows of a pool over the last axes of a tensor of this shape.

    `declared` is the window as the source gives it, and `window` is the one that slides. They
    differ by the padding that `ceil_mode` adds at the far edges.
    """

    def __init__(self, shape: Shape, declared: Window, *, ceil_mode: bool) -> None:
        self.sizes = shape[-len(declared.kernel) :]
        self.declared = declared
        self.window = declared.with_ceiling(self.sizes) if ceil_mode else declared

    def starts(self) -> list[Array]:
        """For each axis, where each window starts. The input's first element is at 0."""
        window = self.window
        axes = zip(window.counts(self.sizes), window.stride, window.edges, strict=True)
        return [np.arange(count) * step - low for count, step, (low, _) in axes]

    def taps(self) -> list[Array]:
        """For each axis, a row for each window: the positions that it reads, or -1 in padding."""
        taps = []
        for size, starts, span, gap in zip(
            self.sizes, self.starts(), self.window.spans, self.window.dilation, strict=True
        ):
            places = starts[:, None] + np.arange(0, span, gap)
            taps.append(np.where((places >= 0) & (places < size), places, -1))
        return taps

    def divisors(self, *, count_padding: bool) -> list[Array]:
        """For each axis, how many elements each window averages. The divisor of a window is the
        product over the axes. The padding that only `ceil_mode` adds never counts."""
        kernel, _, edges, dilation = self.declared
        divisors = []
        for size, starts, length, gap, (low, high) in zip(
            self.sizes, self.starts(), kernel, dilation, edges, strict=True
        ):
            first, end = (-low, size + high) if count_padding else (0, size)
            taps_before_first = np.clip(-((starts - first) // gap), 0, length)
            taps_before_end = np.clip(-((starts - end) // gap), 0, length)
            divisors.append(taps_before_end - taps_before_first)
        return divisors
