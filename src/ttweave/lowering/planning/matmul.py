"""Chooses how a product with a weight is spread over the cores, by an estimate of its time.

Left to itself, TT-NN steps through the inner axis one or two tiles at a time, falls back to a
kernel without reuse for wide results, and runs bias and activation as programs of their own.
"""

from functools import lru_cache
from typing import Any, NamedTuple

from ttweave.device_ir.program import Spec, tiles
from ttweave.lowering.planning.chip import Chip, ceil_div, tile_bytes
from ttweave.lowering.selection.table import fused_activation

_BUFFER_BUDGET = 384 << 10
_CYCLES_PER_TILE = {"HiFi2": 32, "HiFi4": 64}
_CYCLES_PER_BLOCK = 500  # to hand a block round by multicast
_ACCUMULATOR = 4096  # a tile of float32
_REGISTER_TILES = 4  # of float32 results


class Blocks(NamedTuple):
    """In tiles. A core computes `per_core`, `block` at a time, `depth` of the inner axis a step.

    `spread` says which axes of the result go across the cores: "both", "columns" or "rows".
    """

    cycles: float
    spread: str
    per_core: tuple[int, int]
    block: tuple[int, int]
    depth: int
    buffers: int


def _even(size: int, most: int) -> tuple[int, int]:
    """(block, size): at most `most`, and a size no smaller that is a multiple of it."""
    count = ceil_div(size, most)
    return ceil_div(size, count), ceil_div(size, count) * count


@lru_cache(maxsize=4096)
def choose_blocks(a: Spec, b: Spec, fidelity: str, chip: Chip) -> Blocks:
    (rows, inner), columns = a.grid, tiles(b.shape[-1])
    left, right = tile_bytes(a.storage), tile_bytes(b.storage)
    grids = {"both": (chip.rows, chip.columns), "columns": (1, chip.cores), "rows": (chip.cores, 1)}
    options = []
    for spread, (down, across) in grids.items():
        for tallest, widest in ((4, 8), (8, 4), (4, 4), (2, 4)):
            height, own_rows = _even(ceil_div(rows, down), tallest)
            width, own_columns = _even(ceil_div(columns, across), widest)
            step = height * left + width * right
            fixed = height * width * (left + _ACCUMULATOR) + width * left
            fitting = [
                d for d in range(1, 9) if inner % d == 0 and 2 * d * step + fixed <= _BUFFER_BUDGET
            ]
            if not fitting:
                continue
            blocks = own_rows // height * (own_columns // width)
            arithmetic = own_rows * own_columns * inner * _CYCLES_PER_TILE[fidelity]
            received = blocks * inner * step / chip.link_rate
            weights = own_rows // height * b.bytes / chip.dram_rate
            cycles = (
                max(arithmetic, received, weights)
                + blocks * inner // fitting[-1] * _CYCLES_PER_BLOCK
            )
            buffers = 2 * fitting[-1] * step + fixed
            options.append(
                Blocks(
                    cycles, spread, (own_rows, own_columns), (height, width), fitting[-1], buffers
                )
            )
    return min(options)


@lru_cache(maxsize=4096)
def program_config(
    blocks: Blocks, activation: str | None, chip: Chip
) -> tuple[str, dict[str, Any]]:
    height, width = blocks.block
    across = max(w for w in range(1, _REGISTER_TILES + 1) if width % w == 0)
    down = max(h for h in range(1, _REGISTER_TILES // across + 1) if height % h == 0)
    config: dict[str, Any] = {
        "compute_with_storage_grid_size": {"x": chip.columns, "y": chip.rows},
        "in0_block_w": blocks.depth,
        "out_subblock_h": down if across == width else 1,
        "out_subblock_w": across,
        "out_block_h": height,
        "out_block_w": width,
        "per_core_m": blocks.per_core[0],
        "per_core_n": blocks.per_core[1],
        "fuse_batch": True,
    }
    if activation and activation != "gelu_tanh":  # which the format can only name as a string
        config["fused_activation"] = fused_activation(activation)
    if blocks.spread == "both":
        return "MatmulMultiCoreReuseMultiCastProgramConfig", config | {"transpose_mcast": False}
    config |= {"mcast_in0": blocks.spread == "columns", "hop_cores": {"core_ranges": ()}}
    return "MatmulMultiCoreReuseMultiCast1DProgramConfig", config
