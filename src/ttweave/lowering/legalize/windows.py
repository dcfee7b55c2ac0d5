"""Chooses the form of each convolution and pooling: TT-NN's kernel, or other ops where it fails."""

import math

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BF16, F32
from ttweave.device_ir.program import TILE
from ttweave.kernels.depthwise import Filter
from ttweave.kernels.digits import FACE
from ttweave.kernels.pixels import CHANNELS_LAST
from ttweave.lowering.legalize import convolution, limits
from ttweave.lowering.legalize.norms import NEEDS_BFLOAT16, note_unfused
from ttweave.lowering.legalize.products import SHORT
from ttweave.optimize.driver import Rules

RULES, FUSIONS, BY_DIGITS = Rules(), Rules(), Rules()

_DENSE_AT_ONCE = 1 << 24  # weights that a grouped filter may grow to
_TAPS = 128  # the most that are summed one by one
_TAPS_PER_PART = 2  # so many take as many device programs as one convolution


@FUSIONS.on(ops.CONV2D)
def pointwise_convolution(node: Value) -> Value | None:
    """A 1x1 convolution is a matmul, whose blocks we can choose."""
    x, weight, *bias = node.operands
    plain = (
        node.attrs["stride"] == (1, 1)
        and node.attrs["groups"] == 1
        and not any(node.attrs["padding"])
    )
    if not plain or weight.shape[2:] != (1, 1):
        return None
    return _times(x, tt.reshape(weight, weight.shape[:2]), bias)


@FUSIONS.on(ops.CONV2D)
def patches_of_planes(node: Value) -> Value | None:
    """Windows that just tile an NCHW image are the rows of a matmul. If they are whole faces wide,
    one kernel lays them out, and the few channels are never padded to a tile."""
    (x, weight, *bias), attrs = node.operands, node.attrs
    filters, channels, tall, wide = weight.shape
    if x.op is not ops.PERMUTE or x.attrs["permutation"] != CHANNELS_LAST or wide % FACE:
        return None
    if node.dtype is not BF16 or attrs["dilation"] != (1, 1) or not limits.tiles_image(node):
        return None
    batch, lines, line, _ = node.shape
    cut = tt.reshape(x.operands[0], (batch, channels, lines, tall, line, wide))
    rows = tt.reshape(tt.permute(cut, (0, 2, 4, 1, 3, 5)), (batch, lines, line, -1))
    return _times(rows, tt.reshape(weight, (filters, -1)), bias)


def _times(x: Value, filters: Value, bias: list[Value]) -> Value:
    matrix = tt.transpose(filters)
    return ops.LINEAR(x, matrix, tt.reshape(bias[0], [-1])) if bias else ops.MATMUL(x, matrix)


def _is_depthwise(node: Value) -> bool:
    return bool(node.attrs["groups"] == node.operands[0].shape[3] == node.shape[3])


@BY_DIGITS.on(ops.CONV2D)
def float32_convolution(node: Value) -> Value | None:
    """TT-NN's kernel keeps three digits and loses a NaN."""
    if node.dtype is not F32:
        return None
    if _is_depthwise(node) and math.prod(node.operands[1].shape[2:]) <= _TAPS:
        return convolution.by_taps(node)
    return convolution.by_windows(node) or convolution.by_matmul(node)


def _is_depthwise_row(node: Value) -> bool:
    x, weight, *_ = node.operands
    return x.shape[1] == weight.shape[2] == 1 and _is_depthwise(node)


@RULES.on(ops.CONV2D)
def depthwise_row(node: Value) -> Value | None:
    """TT-NN has a special kernel for a depthwise convolution of one row, which drops taps. A short
    filter is summed tap by tap. Otherwise a second row of zero weights, which only ever meets
    padding, selects the general kernel."""
    if not _is_depthwise_row(node) or Filter.of(node):
        return None
    (x, weight, *bias), attrs = node.operands, node.attrs
    if weight.shape[3] < SHORT:
        return convolution.by_taps(node)
    if other := _without_kernel(node, 2):
        return other
    top, left, bottom, right = attrs["padding"]
    taller = {
        "padding": (top, left, bottom + top + 1, right),
        "dilation": (top + 1, attrs["dilation"][1]),
    }
    # As a matrix, the weight is tiled without padding each filter to a tile.
    rows = tt.pad_axis(tt.reshape(weight, (-1, weight.shape[3])), 1, 0, weight.shape[3])
    return node.op(x, tt.reshape(rows, (-1, 1, 2, weight.shape[3])), *bias, **attrs | taller)


@RULES.on(ops.CONV2D)
def large_convolution(node: Value) -> Value | None:
    return None if Filter.of(node) else _without_kernel(node, node.operands[1].shape[2])


def _without_kernel(node: Value, height: int) -> Value | None:
    """Another form, if the kernel cannot take the filter when it is `height` taps high. TT-NN
    fills a grouped filter with zeros until it is dense, so parts of it take less memory."""
    (x, weight, *_), groups = node.operands, node.attrs["groups"]
    channels, filters, width = x.shape[3], node.shape[3], weight.shape[3]
    parts = -(-channels * filters * height * width // _DENSE_AT_ONCE) if groups > 1 else 1
    if parts == 1:
        return (
            None if limits.suits_convolution(node, height, groups) else convolution.by_matmul(node)
        )
    if _is_depthwise(node) and math.prod(weight.shape[2:]) <= min(parts * _TAPS_PER_PART, _TAPS):
        return convolution.by_taps(node)
    aligned = TILE // math.gcd(TILE, weight.shape[1])
    count = max(1, groups // parts // aligned) * aligned
    if count * parts <= max(groups, parts) and limits.suits_convolution(node, height, count):
        return convolution.by_groups(node, count)
    return convolution.by_matmul(node)


@RULES.on(ops.CONV2D)
def narrow_convolution(node: Value) -> Value | None:
    """The kernel's table of rows overflows if they are shorter than three pixels."""
    if (missing := 3 - node.shape[2]) <= 0 or Filter.of(node):
        return None
    *others, right = node.attrs["padding"]
    padding = (*others, right + missing * node.attrs["stride"][1])
    return tt.slice_axis(
        node.op(*node.operands, **node.attrs | {"padding": padding}), 2, 0, -missing
    )


@RULES.on(ops.MAX_POOL2D)
def max_pool(node: Value) -> Value | None:
    (x,), attrs = node.operands, node.attrs
    top, left, bottom, right = attrs["padding"]
    height, width = attrs["kernel"]
    modest = 2 * max(top, bottom) <= height and 2 * max(left, right) <= width
    plain = modest and attrs["dilation"] == (1, 1) and height * width > 1
    if x.dtype is BF16 and plain and limits.suits_pooling(node):
        if not (missing := -x.shape[3] % TILE):
            return None
        # On part of a tile of channels, the kernel's result misstates its own size.
        padded = tt.pad_axis(tt.reshape(x, (1, 1, -1, x.shape[3])), 3, 0, missing)
        pooled = node.op(tt.reshape(padded, (*x.shape[:3], -1)), **attrs)
        flat = tt.reshape(pooled, (1, 1, -1, pooled.shape[3]))
        return tt.reshape(tt.slice_axis(flat, 3, 0, -missing), node.shape)
    demands = "its kernel takes little padding, no dilation and a window that fits in L1"
    note_unfused(node, demands if x.dtype is BF16 else NEEDS_BFLOAT16)
    window, stride, dilation = ((1, *attrs[name], 1) for name in ("kernel", "stride", "dilation"))
    edges = [(0, 0), (top, bottom), (left, right), (0, 0)]
    return tt.reduce_windows(tt.maximum, x, -math.inf, window, stride, edges, dilation)
