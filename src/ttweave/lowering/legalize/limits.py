"""Which windows TT-NN's convolution and pooling can take, on any chip.

TT-NN spreads the channels over the cores and cuts the image into slices, but never cuts a window.
"""

import operator

from ttweave.canonical_ir import Value
from ttweave.device_ir.program import TILE, tiles

_SHORTEST_SIDE, _LONGEST_SIDE = 8, 13  # of a grid of cores
_L1_BYTES = 1 << 20
_PARTIAL_SUMS = 64  # so many roundings to bfloat16 come to 1%


def suits_pooling(node: Value) -> bool:
    pixel = _own_tiles(node.shape[3]) * TILE
    return _fits(node, _halo(node, *node.attrs["kernel"]) * pixel)


def suits_convolution(node: Value, height: int, groups: int) -> bool:
    """For so many of the groups, and a filter that is `height` taps high. A core holds its part of
    the filter, the windows of a tile of pixels, and the image that they span."""
    _, channels, _, width = node.operands[1].shape
    if _partial_sums(channels, height) > _PARTIAL_SUMS:
        return False
    channels, filters = channels * groups, node.shape[3] // node.attrs["groups"] * groups
    pixel = TILE // 2 if channels <= TILE // 2 else _own_tiles(channels) * TILE
    rows = 1 if tiles_image(node) else height
    buffers = rows * tiles(pixel * width) * (_own_tiles(filters) + 2) * TILE * TILE
    return _fits(node, buffers + _halo(node, rows, width) * pixel)


def _partial_sums(channels: int, height: int) -> int:
    """How often the kernel may round its running sum: for each core that holds some of the
    channels, when they lie on all the cores; or on one side of the grid, for each row of taps."""
    return max(tiles(channels), height * min(tiles(channels), _LONGEST_SIDE))


def tiles_image(node: Value) -> bool:
    """TT-NN turns such a convolution into a matmul, which holds few taps at once."""
    attrs, (x, weight, *_) = node.attrs, node.operands
    covered = tuple(map(operator.mul, node.shape[1:3], attrs["stride"], strict=True))
    plain = attrs["groups"] == 1 and not any(attrs["padding"])
    return plain and (attrs["stride"], covered) == (weight.shape[2:], x.shape[1:3])


def _own_tiles(channels: int) -> int:
    return -(-tiles(channels) // _SHORTEST_SIDE)


def _halo(node: Value, height: int, width: int) -> int:
    """The pixels that a tile of results spans, twice: TT-NN moves them once they are gathered."""
    dilation, stride = node.attrs["dilation"], node.attrs["stride"]
    span = (width - 1) * dilation[1] + min(TILE, node.shape[2]) * stride[1]
    return int(2 * ((height - 1) * dilation[0] + 1) * span)


def _fits(node: Value, elements: int) -> bool:
    return elements * node.dtype.bits // 8 <= _L1_BYTES
