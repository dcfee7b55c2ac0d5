"""How TT-NN spreads an op with a sliding window over the cores, and the time and L1 that it takes.

Such ops always work on shards. TT-NN keeps the sharding of an image that has one, and otherwise
makes one. It gathers each shard with the halo that its windows reach into, computes the result on
the same rows of cores, and moves that if it was asked for elsewhere.
"""

import math
from functools import lru_cache
from typing import NamedTuple

from ttweave.device_ir.chip import (
    ACCUMULATOR,
    CYCLES_PER_TILE,
    DISPATCH,
    Chip,
    ceil_div,
    most_cores,
    tile_bytes,
)
from ttweave.device_ir.needs import KB, Scratch
from ttweave.device_ir.program import BLOCKS, ROWS, STORAGES, TILE, Instruction, Spec, tiles

_BUFFER_BUDGET = 512 * KB
_BLOCK_BUDGET = 128 * KB  # for the rows that are unfolded at once
_NARROW = TILE // 2  # so few channels are not padded to a tile in a row-major image
_ACTIVATION_BLOCKS = 3  # two of unfolded rows, and one of the same rows in tiles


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

    @classmethod
    def of(cls, step: Instruction, added_rows: int, added_columns: int, *, pooling: bool) -> Window:
        attrs = step.attrs
        height, width = attrs["input_height"] + added_rows, attrs["input_width"] + added_columns
        kernel, stride, dilation = attrs["kernel_size"], attrs["stride"], attrs["dilation"]
        reach, span = ((size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True))
        lines, line = (height - reach) // stride[0] + 1, (width - span) // stride[1] + 1
        return cls(pooling, height, width, kernel, stride, reach, lines, line)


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
    narrow = not image.tiled and image.shape[3] <= _NARROW
    pixel = (_NARROW if narrow else own_channels * TILE) * item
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


def spread_of(window: Window, step: Instruction, chip: Chip) -> Spread | None:
    """How an op with a sharded image or result runs, if it can."""
    image, result = step.inputs[0].spec, step.outputs[0].spec
    shards = image.shards or result.shards
    assert shards
    return _spread(window, image, result, shards.scheme, chip)


def cycles(window: Window, step: Instruction, chip: Chip) -> float:
    image, result = step.inputs[0].spec, step.outputs[0].spec
    if image.shards or result.shards:
        spread = spread_of(window, step, chip)
        work = spread.cycles if spread else math.inf
    else:  # TT-NN has further ways, so this never rules the op out
        options = (_spread(window, image, result, s, chip) for s in (ROWS, BLOCKS))
        work = min((option.cycles for option in options if option), default=0)
    gathering = 0 if image.shards else DISPATCH + chip.scattering(image)
    in_place = result.shards and (
        not image.shards
        or (image.shards.scheme, image.cores[0]) == (result.shards.scheme, result.cores[0])
    )
    return 2 * DISPATCH + gathering + work + (0 if in_place else DISPATCH + chip.scattering(result))


def scratch(window: Window, step: Instruction, chip: Chip) -> Scratch | None:
    image, result = step.inputs[0].spec, step.outputs[0].spec
    if image.shards or result.shards:
        spread = spread_of(window, step, chip)
        return spread and Scratch(spread.circular + 16 * KB, spread.temporary)
    # TT-NN shards the image by rows, or in blocks if that takes less. It picks a grid that divides
    # the image well, so it may leave a fifth of the cores down idle, and a quarter of those across.
    most_across = min(chip.columns, tiles(image.shape[3]))
    by_rows = _scratch_on_grid(window, step, chip.cores * 4 // 5, 1)
    in_blocks = _scratch_on_grid(window, step, chip.rows * 4 // 5, max(1, most_across * 3 // 4))
    return by_rows if sum(by_rows) < sum(in_blocks) else in_blocks


def _scratch_on_grid(window: Window, step: Instruction, down: int, across: int) -> Scratch:
    """With the result's rows split over `down` cores, and the channels over `across`."""
    attrs, image, result = step.attrs, step.inputs[0].spec, step.outputs[0].spec
    in_blocks, tile = across > 1, tile_bytes(image.storage)

    # What falls to one core. Its rows and filters are counted in tiles.
    all_rows = tiles(result.shape[2])
    rows = ceil_div(all_rows, max(1, min(all_rows, down)))
    filters = ceil_div(tiles(result.shape[3]), across)
    is_narrow = not in_blocks and not image.tiled and image.shape[3] <= _NARROW
    channels = _NARROW if is_narrow else TILE * ceil_div(tiles(image.shape[3]), across)

    # It holds its shard of the image, then that shard with its halo twice, and its results.
    share, padding = rows / all_rows, 2 * max(attrs["padding"])
    height, width = attrs["input_height"] + padding, attrs["input_width"] + padding
    halo_lines = window.reach - 1 + window.stride[0]
    shard_pixels = int(image.shape[2] * share + TILE)
    haloed_pixels = int(attrs["batch_size"] * height * width * share + halo_lines * width)
    pixel_bytes = channels * int(STORAGES[image.storage].item_bytes)
    temporary = (shard_pixels + 2 * haloed_pixels) * pixel_bytes + rows * filters * tile

    # By rows, it unfolds one row of the filter at a time. In blocks it unfolds the whole filter,
    # and accumulates all its results at once.
    kernel_rows, kernel_columns = window.kernel
    unfolded = tiles(channels * kernel_columns * (kernel_rows if in_blocks else 1))
    sums = rows * filters if in_blocks else filters
    circular = unfolded * (_ACTIVATION_BLOCKS + filters) * tile + sums * ACCUMULATOR
    if window.pooling:
        circular = 4 * tiles(channels) * tile
    return Scratch(circular + 48 * KB, temporary)
