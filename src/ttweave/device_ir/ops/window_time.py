"""The time of each device program of TT-NN's convolution and pooling."""

import math
from typing import NamedTuple

from ttweave.device_ir.chip import CYCLES_PER_TILE, Chip, tile_bytes
from ttweave.device_ir.ops.matmul_time import ACTIVATION_CYCLES
from ttweave.device_ir.program import TILE, Spec, tiles
from ttweave.device_ir.timing import STARTUP, Cycles, with_traffic


class Share(NamedTuple):
    """What falls to one of `across` cores in a row, in tiles: the rows and channels of the image,
    and the rows and filters of the result. One row of the filter meets `unfolded` tiles, and
    `block` rows are unfolded at once. `halo` is the bytes of the image that its windows span."""

    in_rows: bool
    across: int
    image: float
    channels: int
    rows: float
    filters: int
    unfolded: int
    block: int
    halo: int


def resharding(spec: Spec, rows: float, columns: int, chip: Chip) -> Cycles:
    """Between an interleaved tensor and shards of so many tiles."""
    moving = 40 * rows * (columns if spec.tiled else TILE)
    noc = rows * columns * tile_bytes(spec.storage) / chip.link_rate
    return with_traffic(Cycles(movers=STARTUP + moving, noc=noc), chip, [spec])


def gathering(share: Share, image: Spec, line: int, chip: Chip) -> Cycles:
    """Takes a shard out of its tiles, and sends each line to the cores whose windows reach it."""
    lines = share.image * TILE / line
    movers = 2 * STARTUP + 50 * lines + 100 * share.image * image.tiled
    threads = (2 * STARTUP + share.image * (60 + 20 * share.channels)) * image.tiled
    return Cycles(movers=movers, threads=threads, noc=2 * share.halo / chip.link_rate)


def convolving(
    share: Share, kernel: tuple[int, int], activation: str | None, result: Spec, chip: Chip
) -> Cycles:
    """A step multiplies one row of the filter, for the channels of one core."""
    in_rows, across, _, _, rows, filters, unfolded, block, _ = share
    passes, tile = rows // block, tile_bytes(result.storage)
    steps, inner = kernel[0] * across, kernel[0] * across * unfolded
    own = rows * kernel[0] * unfolded
    products = rows * filters * inner
    tensix = products * CYCLES_PER_TILE["HiFi4"] + 4 * rows * inner + 25 * own
    tensix += rows * filters * ACTIVATION_CYCLES.get(activation or "", 0)
    threads = 4 * STARTUP + 180 * passes * steps + 12 * rows * inner + 70 * own
    weights = (1 if in_rows else passes) * inner * filters
    movers = STARTUP + 8 * rows * TILE * kernel[0] + 35 * weights + 70 * passes * steps
    noc = (2 * (weights + filters) + 2 * own + (0 if in_rows else own + rows * inner)) * tile
    dram = weights / filters * tiles(result.shape[3]) * tile / chip.dram_rate
    return Cycles(tensix, movers, threads, noc=noc / chip.link_rate, dram=dram)


def pooling(share: Share, kernel: tuple[int, int], result: Spec, chip: Chip) -> Cycles:
    """It reduces each window by itself."""
    pixels = share.rows * TILE
    noc = 2 * share.rows * share.channels * math.prod(kernel) * tile_bytes(result.storage)
    threads = STARTUP + pixels * (25 + 90 * share.channels)
    return Cycles(threads=threads, noc=noc / chip.link_rate)
