"""Convolutions and pooling: how TT-NN spreads them over the cores, their time and their L1.

They always work on shards. TT-NN keeps the sharding of an image that has one, and otherwise makes
one. It gathers each shard with the halo that its windows reach into, computes the result on the
same rows of cores, and moves that if it was asked for elsewhere.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

from ttweave.device_ir import ops
from ttweave.device_ir.program import (
    BLOCKS,
    DRAM,
    L1,
    ROWS,
    STORAGES,
    TILE,
    Instruction,
    Spec,
    tiles,
)
from ttweave.lowering.planning.chip import (
    CYCLES_PER_TILE,
    DISPATCH,
    Chip,
    ceil_div,
    most_cores,
    tile_bytes,
)

OPS = (ops.CONV2D, ops.MAX_POOL2D)
_BUFFER_BUDGET = 512 << 10
_BLOCK_BUDGET = 128 << 10  # for the rows that are unfolded at once


class Window(NamedTuple):
    """The padded image, the part of it that one window spans, and the windows that fit."""

    pooling: bool
    height: int
    width: int
    kernel: tuple[int, int]
    stride: tuple[int, int]
    reach: int
    lines: int
    line: int


def window_of(step: Instruction) -> Window | None:
    if step.op not in OPS:
        return None
    attrs, pooling = step.attrs, step.op is ops.MAX_POOL2D
    top, bottom, left, right = attrs["padding"]
    bottom, left = (left, bottom) if pooling else (bottom, left)
    height, width = attrs["input_height"] + top + bottom, attrs["input_width"] + left + right
    kernel, stride, dilation = attrs["kernel_size"], attrs["stride"], attrs["dilation"]
    reach, span = ((size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True))
    lines, line = (height - reach) // stride[0] + 1, (width - span) // stride[1] + 1
    return Window(pooling, height, width, kernel, stride, reach, lines, line)


def reads_shards(step: Instruction) -> bool:
    """TT-NN turns a convolution whose windows just tile the image into a product, on a path of
    its own. Weights that are prepared in the call would follow the image's sharding unchecked."""
    if step.op is not ops.CONV2D:
        return step.op is ops.MAX_POOL2D
    prepared = all(tensor.static for tensor in step.inputs[1:])
    return prepared and step.attrs["kernel_size"] != step.attrs["stride"]


def writes_shards(step: Instruction) -> bool:
    return step.op is ops.CONV2D and reads_shards(step)


class Spread(NamedTuple):
    """`block` is the rows of tiles that are unfolded at once; the sizes are bytes in each core."""

    cycles: float
    block: int
    circular: int
    temporary: int


@lru_cache(maxsize=4096)
def _spread(window: Window, image: Spec, result: Spec, scheme: str, chip: Chip) -> Spread | None:
    rows, channels, filters = tiles(result.shape[2]), *(tiles(s.shape[3]) for s in (image, result))
    item, tile = int(STORAGES[image.storage].item_bytes), tile_bytes(image.storage)
    in_rows = scheme == ROWS
    if image.shards:
        down, across = image.cores
    else:
        down = most_cores(rows, chip.cores if in_rows else chip.rows)
        across = 1 if in_rows else most_cores(channels, chip.columns)
    own_rows, own_channels = ceil_div(rows, down), ceil_div(channels, across)
    own_filters = ceil_div(filters, 1 if in_rows else most_cores(filters, chip.columns))
    if not (in_rows or (scheme == BLOCKS and across > 1 and image.tiled)):
        return None
    narrow = not image.tiled and image.shape[3] <= TILE // 2
    pixel = (TILE // 2 if narrow else own_channels * TILE) * item
    pixels = own_rows * TILE
    crossed = ceil_div(pixels, window.lines * window.line)
    lines = ceil_div(pixels, window.line) * window.stride[0] + window.reach
    lines += crossed * max(0, window.height - window.lines * window.stride[0])
    halo = lines * window.width * pixel
    copy = 0 if image.shards else ceil_div(tiles(image.shape[2]), down) * TILE * pixel
    own_result = own_rows * own_filters * tile
    temporary = copy + 2 * halo + own_result

    kernel_rows, kernel_columns = window.kernel
    unfolded = tiles(pixel // item * kernel_columns)
    if window.pooling:
        cycles = own_rows * unfolded * kernel_rows * CYCLES_PER_TILE["HiFi4"]
        return Spread(cycles, 1, (4 * own_channels + 24) * tile, temporary) if in_rows else None
    most = max(1, _BLOCK_BUDGET // (2 * unfolded * tile)) if image.shards else 1
    block = max(n for n in range(1, min(most, own_rows) + 1) if own_rows % n == 0)
    held_weights = unfolded * own_filters * (kernel_rows if in_rows else 1)
    circular = (held_weights + 2 * block * unfolded + own_filters + 4 * own_channels) * tile
    if circular > _BUFFER_BUDGET:
        return None
    inner = unfolded * across * kernel_rows
    arithmetic = own_rows * own_filters * inner * CYCLES_PER_TILE["HiFi4"]
    passes = 1 if in_rows else own_rows // block
    received = inner * tile * (passes * own_filters + (0 if in_rows else own_rows))
    fetching = passes * inner * filters * tile / chip.dram_rate
    busy = max(arithmetic, received / chip.link_rate, fetching)
    return Spread(busy + halo / chip.link_rate, block, circular, temporary)


def spread_of(step: Instruction, chip: Chip) -> Spread | None:
    """How an op with a sharded image or result runs, if it can."""
    image, result, window = step.inputs[0].spec, step.outputs[0].spec, window_of(step)
    shards = image.shards or result.shards
    assert shards
    return _spread(window, image, result, shards.scheme, chip)


def cycles(step: Instruction, chip: Chip) -> float:
    image, result = step.inputs[0].spec, step.outputs[0].spec
    if image.shards or result.shards:
        spread = spread_of(step, chip)
        work = spread.cycles if spread else math.inf
    else:  # TT-NN has further ways, so this never rules the op out
        options = (_spread(window_of(step), image, result, s, chip) for s in (ROWS, BLOCKS))
        work = min((option.cycles for option in options if option), default=0)
    gathering = 0 if image.shards else DISPATCH + chip.scattering(image)
    in_place = result.shards and (
        not image.shards
        or (image.shards.scheme, image.cores[0]) == (result.shards.scheme, result.cores[0])
    )
    return 2 * DISPATCH + gathering + work + (0 if in_place else DISPATCH + chip.scattering(result))


def settings(step: Instruction, chip: Chip) -> dict[str, Any]:
    """The attributes that make a convolution run as its tensors were placed."""
    image, result = step.inputs[0].spec, step.outputs[0].spec
    found: dict[str, Any] = {}
    if image.memory == DRAM and result.memory == L1:
        found["conv2d_slice_config"] = {"slice_type": "L1Full"}
    if shards := image.shards or result.shards:
        spread = spread_of(step, chip)
        assert spread
        chosen = {"shard_layout": shards.scheme, "act_block_h_override": spread.block * TILE}
        found["conv2d_config"] = step.attrs["conv2d_config"] | chosen
    return found
