"""What planning needs to know of a chip."""

from typing import Any, NamedTuple

from ttweave.device_ir.program import L1_SMALL_SIZE, STORAGES, TILE, Spec

# Bytes a cycle from all DRAM channels: the published bandwidth over the published clock.
_DRAM_RATE = {"Blackhole": 512 / 1.35, "Wormhole_b0": 288 / 1.0}
_NOC_RATE = {"Blackhole": 64, "Wormhole_b0": 32}


class Chip(NamedTuple):
    """`l1` is what one core has for buffers and circular buffers. Rates are bytes a cycle."""

    columns: int
    rows: int
    l1: int
    dram_rate: float
    link_rate: int

    @classmethod
    def of(cls, system: dict[str, Any]) -> "Chip":
        chip = system["chip_descs"][0]
        grid, arch = chip["grid_size"], chip["arch"]
        l1 = chip["l1_size"] - chip["l1_unreserved_base"] - L1_SMALL_SIZE
        return cls(grid["x"], grid["y"], l1, _DRAM_RATE[arch], _NOC_RATE[arch])

    @property
    def cores(self) -> int:
        return self.columns * self.rows

    def share(self, spec: Spec) -> int:
        """The bytes that an interleaved tensor takes in every core: its pages go round them."""
        rows, columns = spec.grid
        if spec.tiled:
            return ceil_div(rows * columns, self.cores) * tile_bytes(spec.storage)
        row = int(columns * STORAGES[spec.storage].item_bytes)
        return ceil_div(rows, self.cores) * ceil_div(row, 64) * 64


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def tile_bytes(storage: str) -> int:
    return int(TILE * TILE * STORAGES[storage].item_bytes)
