"""How TT-NN spreads an op with a sliding window over the cores, and the time and L1 that it takes.

Such ops always work on shards. TT-NN keeps the sharding of an image that has one, and otherwise
makes one. It gathers each shard with the halo that its windows reach into, computes the result on
the same rows of cores, and moves that if it was asked for elsewhere.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from ttweave.device_ir.chip import ACCUMULATOR, Chip, ceil_div, most_cores, tile_bytes
from ttweave.device_ir.needs import KB, Scratch
from ttweave.device_ir.ops import window_time
from ttweave.device_ir.ops.window_time import Share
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
from ttweave.device_ir.timing import STARTUP, Cycles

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
    activation: str | None

    @classmethod
    def of(cls, step: Instruction, added_rows: int, added_columns: int, *, pooling: bool) -> Window:
        attrs = step.attrs
        height, width = attrs["input_height"] + added_rows, attrs["input_width"] + added_columns
        kernel, stride, dilation = attrs["kernel_size"], attrs["stride"], attrs["dilation"]
        reach, span = ((size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True))
        lines, line = (height - reach) // stride[0] + 1, (width - span) // stride[1] + 1
        return cls(
            pooling, height, width, kernel, stride, reach, lines, line, step.op.activation(step)
        )


class Spread(NamedTuple):
    """`circular` and `temporary` are bytes in each core."""

    scheme: str
    share: Share
    circular: int
    temporary: int

    @property
    def fits(self) -> bool:
        return self.circular <= _BUFFER_BUDGET


def _haloed_pixels(window: Window, pixels: int, images: int) -> int:
    """A bound on the run of the padded image that so many results in a row span."""
    down, across = window.stride
    lines = min(ceil_div(pixels, window.line), images * window.lines - 1)
    lines_apart = max(0, down * window.width - window.line * across)
    crossed = min(ceil_div(pixels, window.lines * window.line), images - 1)
    beyond = window.reach - 1 + crossed * max(0, window.height - window.lines * down)
    span = window.width - (window.line - 1) * across
    return pixels * across + lines * lines_apart + beyond * window.width + span


@lru_cache(maxsize=4096)
def _spread(window: Window, image: Spec, result: Spec, scheme: str, chip: Chip) -> Spread | None:
    rows, channels, filters = tiles(result.shape[2]), *(tiles(s.shape[3]) for s in (image, result))
    item, tile = int(STORAGES[image.storage].item_bytes), tile_bytes(image.storage)
    in_rows = scheme == ROWS
    if image.shards:
        down, across = image.cores
    else:
        most = result.cores[0] if result.shards else chip.cores if in_rows else chip.rows
        down = most_cores(rows, most)
        across = 1 if in_rows else most_cores(channels, chip.columns)
    own_rows, own_channels = ceil_div(rows, down), ceil_div(channels, across)
    own_filters = ceil_div(filters, 1 if in_rows else most_cores(filters, chip.columns))
    if not (in_rows or (scheme == BLOCKS and across > 1)):
        return None
    narrow = not image.tiled and image.shape[3] <= _NARROW
    pixel = (_NARROW if narrow else own_channels * TILE) * item
    images = result.shape[2] // (window.lines * window.line)
    halo = _haloed_pixels(window, own_rows * TILE, images) * pixel
    own_image = ceil_div(tiles(image.shape[2]), down)
    copy = 0 if image.shards else own_image * TILE * pixel
    temporary = copy + 2 * halo + own_rows * own_filters * tile

    kernel_rows, kernel_columns = window.kernel
    unfolded = tiles(pixel // item * kernel_columns)
    most = 1 if window.pooling else max(1, _BLOCK_BUDGET // (2 * unfolded * tile))
    block = max(n for n in range(1, min(most, own_rows) + 1) if own_rows % n == 0)
    held_weights = unfolded * own_filters * (kernel_rows if in_rows else 1)
    circular = (held_weights + 2 * block * unfolded + own_filters + 4 * own_channels) * tile
    circular += block * own_filters * ACCUMULATOR
    if window.pooling:
        circular = (4 * own_channels + 24) * tile
    elif narrow:
        unfolded = tiles(ceil_div(image.shape[3], 8) * 8 * kernel_columns)
        halo = halo * ceil_div(image.shape[3], 8) * 8 // _NARROW
    own = own_image, own_channels, own_rows, own_filters
    return Spread(scheme, Share(in_rows, across, *own, unfolded, block, halo), circular, temporary)


@lru_cache(maxsize=4096)
def _programs(
    window: Window, share: Share, image: Spec, result: Spec, chip: Chip
) -> tuple[Cycles, ...]:
    if window.pooling:
        programs = [window_time.pooling(share, window.kernel, result, chip)]
    else:
        programs = [window_time.convolving(share, window.kernel, window.activation, result, chip)]
    if window.kernel == window.stride and not window.pooling:  # a matmul of reshaped rows
        programs.insert(0, window_time.resharding(image._replace(tiled=True), share.image, 1, chip))
    elif image.shards:
        programs.insert(0, window_time.gathering(share, image, window.line, chip))
    else:
        programs[:0] = (
            window_time.resharding(image, share.image, share.channels, chip),
            window_time.gathering(share, image, window.line, chip),
        )
        if not window.pooling:  # it moves the halo to where the shards were
            programs.insert(2, Cycles(movers=STARTUP, noc=2 * share.halo / chip.link_rate))
    if not _stays(image, result, chip):
        programs.append(window_time.resharding(result, share.rows, share.filters, chip))
    return tuple(programs)


def _stays(image: Spec, result: Spec, chip: Chip) -> bool:
    """Whether the result is asked for where TT-NN computes it."""
    if not (shards := result.shards):
        return False
    if image.shards:
        return (image.shards.scheme, image.cores[0]) == (shards.scheme, result.cores[0])
    return shards.scheme != ROWS or shards.cores == chip.first_cores(result.cores[0])


def _preference(
    window: Window, spread: Spread, image: Spec, result: Spec, chip: Chip
) -> tuple[bool, float]:
    return not spread.fits, sum(map(max, _programs(window, spread.share, image, result, chip)))


def _spreads(window: Window, image: Spec, result: Spec, chip: Chip) -> list[Spread]:
    return [*filter(None, (_spread(window, image, result, s, chip) for s in (ROWS, BLOCKS)))]


@lru_cache(maxsize=4096)
def _fastest(window: Window, image: Spec, result: Spec, chip: Chip) -> Spread:
    """Placement sets room aside for it, so it may not depend on what that decides."""
    image, result = image._replace(memory=L1), result._replace(memory=L1)
    spreads = _spreads(window, image, result, chip)
    return min(spreads, key=lambda spread: _preference(window, spread, image, result, chip))


def spread_of(window: Window, step: Instruction, chip: Chip) -> Spread | None:
    """How the op runs. That follows from a tensor that is sharded, and otherwise a convolution that
    takes shards is told the fastest way. None leaves it to TT-NN, if it can be done at all."""
    image, result = step.inputs[0].spec, step.outputs[0].spec
    if shards := image.shards or result.shards:
        is_possible = shards.scheme == ROWS or (image.tiled and not window.pooling)
        spread = _spread(window, image, result, shards.scheme, chip) if is_possible else None
    else:
        is_told = "shard_layout" in step.attrs.get("conv2d_config", ())
        is_told = is_told or bool(step.op.sharding and step.op.sharding.writes(step))
        spread = _fastest(window, image, result, chip) if is_told else None
    return spread if spread and spread.fits else None


def _left_to_ttnn(window: Window, image: Spec, result: Spec, chip: Chip) -> Spread:
    """It unfolds one row of tiles at a time. It pools a row-major image on all cores."""
    spreads = _spreads(window, image, result, chip)
    if window.pooling and not image.tiled:
        pixels, rows = (ceil_div(spec.shape[2], chip.cores) / TILE for spec in (image, result))
        spreads = [spreads[0]._replace(share=spreads[0].share._replace(image=pixels, rows=rows))]
    spreads = [spread._replace(share=spread.share._replace(block=1)) for spread in spreads]
    return min(spreads, key=lambda spread: _preference(window, spread, image, result, chip))


def cycles(window: Window, step: Instruction, chip: Chip) -> Sequence[Cycles] | None:
    image, result = step.inputs[0].spec, step.outputs[0].spec
    if not (spread := spread_of(window, step, chip)) and (image.shards or result.shards):
        return None
    if not spread or image.memory == result.memory == DRAM:
        spread = _left_to_ttnn(window, image, result, chip)
    return _programs(window, spread.share, image, result, chip)


def scratch(window: Window, step: Instruction, chip: Chip) -> Scratch | None:
    image, result = step.inputs[0].spec, step.outputs[0].spec
    if spread := spread_of(window, step, chip):
        return Scratch(spread.circular + 16 * KB, spread.temporary)
    if image.shards or result.shards:
        return None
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
