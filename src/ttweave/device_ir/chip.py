"""What the back end needs to know of a chip."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

from ttweave.device_ir.program import (
    BLOCKS,
    COLUMNS,
    L1_SMALL_RESERVE,
    ROWS,
    STORAGES,
    TILE,
    Cores,
    Shards,
    Spec,
)

# Bytes a cycle from all DRAM channels: the published bandwidth over the published clock.
_DRAM_RATE = {"Blackhole": 512 / 1.35, "Wormhole_b0": 288 / 1.0}
_NOC_RATE = {"Blackhole": 64, "Wormhole_b0": 32}
_CHANNELS = {"Blackhole": 8, "Wormhole_b0": 12}  # of DRAM
_HERTZ = {"Blackhole": 1.35e9, "Wormhole_b0": 1e9}

CYCLES_PER_TILE = {"HiFi2": 32, "HiFi4": 64}
ACCUMULATOR = 4096  # the bytes of a tile of float32 sums


class Chip(NamedTuple):
    """`l1` is what one core has for buffers and circular buffers. Rates are bytes a cycle."""

    columns: int
    rows: int
    l1: int
    dram_rate: float
    link_rate: int
    hertz: float
    channels: int

    @classmethod
    def of(cls, system: dict[str, Any]) -> Chip:
        chip = system["chip_descs"][0]
        grid, arch = chip["grid_size"], chip["arch"]
        l1 = chip["l1_size"] - chip["l1_unreserved_base"] - L1_SMALL_RESERVE
        return cls(
            grid["x"],
            grid["y"],
            l1,
            _DRAM_RATE[arch],
            _NOC_RATE[arch],
            _HERTZ[arch],
            _CHANNELS[arch],
        )

    @property
    def cores(self) -> int:
        return self.columns * self.rows

    def first_cores(self, count: int) -> Cores:
        """So many cores, row by row."""
        lines, rest = divmod(count, self.columns)
        whole = ((0, 0, self.columns - 1, lines - 1),) if lines else ()
        return (*whole, (0, lines, rest - 1, lines)) if rest else whole

    def share(self, spec: Spec) -> int:
        """The bytes that a tensor takes in every core. Interleaved pages go round them all, and a
        shard's addresses are set aside even in the cores that hold none."""
        if spec.shards:
            return int(math.prod(spec.shards.shape) * STORAGES[spec.storage].item_bytes)
        rows, columns = spec.grid
        if spec.tiled:
            return ceil_div(rows * columns, self.cores) * tile_bytes(spec.storage)
        row = int(columns * STORAGES[spec.storage].item_bytes)
        return ceil_div(rows, self.cores) * ceil_div(row, 64) * 64

    def split(self, spec: Spec, scheme: str) -> Shards | None:
        """The tensor on as many cores as the scheme allows. Columns are only split evenly."""
        return _split(self, *spec.grid, spec.shape[-1] % TILE == 0, scheme)


@lru_cache(maxsize=4096)
def _split(chip: Chip, rows: int, columns: int, whole: bool, scheme: str) -> Shards | None:
    most_down, most_across = grid_of(scheme, chip)
    down = most_cores(rows, most_down)
    across = max(n for n in range(1, min(most_across, columns) + 1) if columns % n == 0)
    if scheme != ROWS and (across == 1 or not whole):
        return None
    if scheme == BLOCKS:
        cores: Cores = ((0, 0, across - 1, down - 1),) if down > 1 else ()
    else:
        cores = chip.first_cores(down * across)
    shape = ceil_div(rows, down) * TILE, columns // across * TILE
    return Shards(scheme, shape, cores) if cores else None


def grid_of(scheme: str, chip: Chip) -> tuple[int, int]:
    """The most cores that a scheme puts along a matrix's rows, and along its columns."""
    grids = {BLOCKS: (chip.rows, chip.columns), COLUMNS: (1, chip.cores), ROWS: (chip.cores, 1)}
    return grids[scheme]


def most_cores(count: int, limit: int) -> int:
    """The fewest cores among which `count` tiles are spread as thinly as among `limit`."""
    return ceil_div(count, ceil_div(count, limit))


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def tile_bytes(storage: str) -> int:
    return int(TILE * TILE * STORAGES[storage].item_bytes)
