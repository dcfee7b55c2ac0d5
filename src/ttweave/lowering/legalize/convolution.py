"""Convolutions in other forms than one call of TT-NN's kernel. Images are NHWC, weights OIHW."""

import math
import operator
from functools import reduce

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.ops.linear import window_count
from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.program import TILE, tiles
from ttweave.kernels.digits import FACE

_UNFOLDED_AT_ONCE = 1 << 26
_MOSTLY_PADDING = 1 << 22  # elements of unfolded windows that may be
_SLICES_AT_ONCE = 8

type Window = tuple[int, int, int]
"""Along one axis: the taps, the stride and the dilation."""


def _padded_image(node: Value) -> Value:
    top, left, bottom, right = node.attrs["padding"]
    return tt.pad(node.operands[0], [(0, 0), (top, bottom), (left, right), (0, 0)])


def _windows(node: Value) -> list[Window]:
    taps = node.operands[1].shape[2:]
    return list(zip(taps, node.attrs["stride"], node.attrs["dilation"], strict=True))


def by_taps(node: Value) -> Value:
    """A depthwise convolution, as a float32 sum of shifted images that are scaled by channel."""
    _, weight, *bias = map(tt.widened, node.operands)
    down, across = _windows(node)
    rows = tt.window_taps(tt.widened(_padded_image(node)), 1, *down)
    taps = [tap for row in rows for tap in tt.window_taps(row, 2, *across)]
    gains = tt.split(tt.transpose(tt.reshape(weight, (-1, len(taps)))), [1] * len(taps), 0)
    terms = [*map(operator.mul, taps, gains, strict=True), *bias]
    return tt.cast(reduce(operator.add, terms), node.dtype)


def by_groups(node: Value, count: int) -> Value:
    """A grouped convolution, `count` groups at a time."""
    (x, weight, *bias), groups = node.operands, node.attrs["groups"]
    channels, filters = weight.shape[1], weight.shape[0] // groups
    parts = []
    for start in range(0, groups, count):
        stop = min(start + count, groups)
        image = tt.slice_axis(x, 3, start * channels, stop * channels)
        # As a matrix, the weight is tiled without padding each filter to a tile.
        rows = tt.slice_axis(
            tt.reshape(weight, (weight.shape[0], -1)), 0, start * filters, stop * filters
        )
        own = tt.reshape(rows, (-1, *weight.shape[1:]))
        shifts = [tt.slice_axis(row, 3, start * filters, stop * filters) for row in bias]
        parts.append(ops.CONV2D(image, own, *shifts, **node.attrs | {"groups": stop - start}))
    return tt.concat(parts, 3)


def by_windows(node: Value) -> Value | None:
    """A float32 matmul that gathers the windows itself, in pieces of a face's width. That suits a
    plain convolution that is small, or whose channels fill most of those."""
    x, weight, *bias = node.operands
    missing, taps = -x.shape[3] % FACE, weight.shape[2:]
    unfolded = math.prod((*node.shape[:3], *taps, x.shape[3] + missing))
    most = _MOSTLY_PADDING if missing > x.shape[3] else _UNFOLDED_AT_ONCE
    if node.attrs["groups"] > 1 or unfolded > most:
        return None
    matrix = _by_tap(weight)
    if missing:
        by_tap = tt.reshape(matrix, (-1, x.shape[3], node.shape[3]))
        matrix = tt.reshape(tt.pad_axis(by_tap, 1, 0, missing), (-1, node.shape[3]))
    window = {name: node.attrs[name] for name in ("stride", "padding", "dilation")}
    rows = ttnn.WINDOWS(tt.pad_axis(x, 3, 0, missing), kernel=taps, **window)
    return ops.LINEAR(rows, matrix, tt.reshape(bias[0], [-1])) if bias else ops.MATMUL(rows, matrix)


def by_matmul(node: Value) -> Value:
    """Lays each window out as a row. Groups become a batch of matmuls."""
    (_, weight, *bias), groups = node.operands, node.attrs["groups"]
    x, matrix = _padded_image(node), _by_tap(weight)
    if groups == 1:
        result = _multiplied(tt.unsqueeze(x, 0), matrix, _windows(node))
    else:
        images = tt.transpose(tt.reshape(x, (-1, x.shape[3])))
        images = tt.transpose(tt.reshape(images, (groups, weight.shape[1], -1)))
        matrices = tt.transpose(tt.reshape(tt.transpose(matrix), (groups, -1, matrix.shape[0])))
        result = _multiplied(
            tt.reshape(images, (groups, *x.shape[:3], -1)), matrices, _windows(node)
        )
        result = tt.transpose(tt.reshape(result, (groups, -1, result.shape[4])))
        result = tt.transpose(tt.reshape(result, (node.shape[3], -1)))
    return reduce(operator.add, bias, tt.reshape(result, node.shape))


def _by_tap(weight: Value) -> Value:
    """A matrix with a column for each filter, and a row for each channel of each tap in turn.
    On the way, no large weight is padded to whole tiles of taps."""
    filters, channels, *_ = weight.shape
    taps = math.prod(weight.shape[2:])
    if weight.op is ops.PERMUTE:
        return tt.reshape(tt.permute(weight, (2, 3, 1, 0)), (-1, filters))
    rows = tt.transpose(tt.reshape(weight, (filters, -1)))
    if 1 in (channels, taps):
        return rows
    if taps < TILE:
        return tt.concat([tt.slice_axis(rows, 0, tap, None, taps) for tap in range(taps)], 0)
    return tt.reshape(tt.transpose(tt.reshape(rows, (channels, taps, -1)), 0, 1), rows.shape)


def _multiplied(images: Value, matrices: Value, windows: list[Window]) -> Value:
    """`images` is groups x NHWC. The result is halved until its windows take bounded memory."""
    groups, batch, height, width, channels = images.shape
    spans = {1: (1, 1, 1), 2: windows[0], 3: windows[1]}
    counts = {axis: window_count(images.shape[axis], *span) for axis, span in spans.items()}
    axis = max(counts, key=counts.__getitem__)
    unfolded = groups * math.prod(counts.values()) * tiles(matrices.shape[-2]) * TILE
    if unfolded > _UNFOLDED_AT_ONCE and counts[axis] > 1:
        (taps, stride, dilation), half = spans[axis], counts[axis] // 2
        halves = (
            tt.slice_axis(images, axis, 0, (half - 1) * stride + (taps - 1) * dilation + 1),
            tt.slice_axis(images, axis, half * stride),
        )
        return tt.concat([_multiplied(each, matrices, windows) for each in halves], axis)
    rows = _unfolded(tt.reshape(images, (groups * batch, height, width, channels)), *windows[1])
    if height > 1:
        rows = tt.transpose(_unfolded(tt.transpose(rows, 1, 2), *windows[0]), 1, 2)
    product = tt.matmul(tt.reshape(rows, (groups, -1, rows.shape[3])), matrices)
    return tt.reshape(product, (groups, *counts.values(), -1))


def _unfolded(x: Value, taps: int, stride: int, dilation: int) -> Value:
    """Joins the channels of the pixels that each window meets along the width. A long window is a
    window of shorter ones, so it takes few slices; those as long as the stride are a reshape."""
    width, channels = x.shape[2:]
    count = window_count(width, taps, stride, dilation)
    folds = dilation == 1 and 1 < stride <= taps
    if taps <= _SLICES_AT_ONCE and not folds:
        return tt.concat(tt.window_taps(x, 2, taps, stride, dilation), 3)
    inner = stride if folds else _SLICES_AT_ONCE
    outer = -(-taps // inner)
    reach = (count - 1) * stride + (outer * inner - 1) * dilation + 1
    x = tt.pad_axis(x, 2, 0, reach - width)
    if folds:
        rows = _unfolded(tt.reshape(x, (*x.shape[:2], -1, inner * channels)), outer, 1, 1)
    else:
        rows = _unfolded(_unfolded(x, inner, 1, dilation), outer, stride, inner * dilation)
    return tt.slice_axis(rows, 3, 0, taps * channels)
