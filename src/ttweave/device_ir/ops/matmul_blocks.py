"""Chooses how a matmul with a weight is spread over the cores, by an estimate of its time.

Left to itself, TT-NN steps through the inner axis one or two tiles at a time, falls back to a
kernel without reuse for wide results, and runs bias and activation as programs of their own.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from ttweave.device_ir.chip import ACCUMULATOR, Chip, ceil_div, grid_of, tile_bytes
from ttweave.device_ir.ops import matmul_time
from ttweave.device_ir.ops.matmul_time import UNFUSED_ACTIVATION, Product, Tiling
from ttweave.device_ir.program import (
    BLOCKS,
    COLUMNS,
    DRAM,
    L1,
    ROWS,
    TILE,
    Instruction,
    Spec,
    tiles,
)

_BUFFER_BUDGET = 384 << 10


class Blocks(NamedTuple):
    """`buffers` are the bytes of a core's circular buffers."""

    cycles: float
    tiling: Tiling
    buffers: int


def _even(size: int, most: int) -> tuple[int, int]:
    """(block, size): at most `most`, and a size no smaller that is a multiple of it."""
    count = ceil_div(size, most)
    return ceil_div(size, count), ceil_div(size, count) * count


type Layout = tuple[str, tuple[int, int], tuple[int, int]]
"""A spread, what one core computes, and its block."""


def _free_layouts(rows: int, columns: int, chip: Chip) -> Iterator[Layout]:
    for spread in (BLOCKS, COLUMNS, ROWS):
        down, across = grid_of(spread, chip)
        for tallest, widest in ((4, 8), (8, 4), (4, 4), (2, 4)):
            height, own_rows = _even(ceil_div(rows, down), tallest)
            width, own_columns = _even(ceil_div(columns, across), widest)
            yield spread, (own_rows, own_columns), (height, width)


def _sharded_layouts(a: Spec, result: Spec, chip: Chip) -> Iterator[Layout]:
    """A core computes the rows of its shard, in blocks of all its columns."""
    shards = result.shards or a.shards
    assert shards
    across = result.cores[1] if result.shards else grid_of(shards.scheme, chip)[1]
    own_rows, own_columns = shards.shape[0] // TILE, ceil_div(result.grid[1], across)
    for height in range(1, min(own_rows, 8) + 1):
        if own_rows % height == 0:
            yield shards.scheme, (own_rows, own_columns), (height, own_columns)


@lru_cache(maxsize=4096)
def _choose_blocks(product: Product, chip: Chip) -> Blocks | None:
    a, b, result, *_ = product
    (rows, inner), columns = a.grid, tiles(b.shape[-1])
    left, right = tile_bytes(a.storage), tile_bytes(b.storage)
    sharded = a.shards or result.shards
    own_inner = a.shards.shape[1] // TILE if a.shards else inner
    options = []
    for spread, (own_rows, own_columns), (height, width) in (
        _sharded_layouts(a, result, chip) if sharded else _free_layouts(rows, columns, chip)
    ):
        step = height * left + width * right
        fixed = height * width * (left + ACCUMULATOR) + width * left
        fitting = [
            d for d in range(1, 9) if own_inner % d == 0 and 2 * d * step + fixed <= _BUFFER_BUDGET
        ]
        if not fitting:
            continue
        depth = fitting[-1]
        tiling = Tiling(spread, (own_rows, own_columns), (height, width), depth)
        cycles = max(matmul_time.with_weight(product, tiling, chip)) + tiling.stalls(inner)
        buffers = 2 * depth * step + fixed
        if a.shards and spread == ROWS and depth < own_inner:  # it copies the whole shard, in steps
            buffers += max(0, own_rows * own_inner - 2 * depth * height) * left
        options.append(Blocks(cycles, tiling, buffers))
    return min(options, key=_preference, default=None)


def matmul_cycles(product: Product, chip: Chip) -> float:
    """Of the best blocks for tensors without shards, as the simulator would count them."""
    blocks = _blocks_anywhere(product, chip)
    assert blocks
    return blocks.cycles - blocks.tiling.stalls(product.a.grid[1])


def _preference(blocks: Blocks) -> tuple[object, ...]:
    return blocks.cycles, (BLOCKS, COLUMNS, ROWS).index(blocks.tiling.spread), blocks


def fused_activation(name: str) -> dict[str, Any]:
    """An activation as a kernel's setting. Gelu's parameter asks for the accurate form."""
    return {"op_type": name.title(), "params": (0.0,) if name == "gelu" else ()}


def blocks_of(step: Instruction, chip: Chip) -> Blocks | None:
    """The best blocks for a matmul with a weight. Only a sharding can leave none that fit."""
    return _blocks_anywhere(Product.of(step), chip)


@lru_cache(maxsize=4096)
def _blocks_anywhere(product: Product, chip: Chip) -> Blocks | None:
    """Placement sets room aside for the blocks, so they may not depend on what it decides."""
    a, result = (spec._replace(memory=L1) for spec in (product.a, product.result))
    weight = product.b._replace(memory=DRAM)
    return _choose_blocks(product._replace(a=a, b=weight, result=result), chip)


@lru_cache(maxsize=4096)
def program_config(
    blocks: Blocks, activation: str | None, chip: Chip
) -> tuple[str, dict[str, Any]]:
    spread, per_core, (height, width), depth = blocks.tiling
    down, across = matmul_time.subblock(height, width)
    config: dict[str, Any] = {
        "compute_with_storage_grid_size": {"x": chip.columns, "y": chip.rows},
        "in0_block_w": depth,
        "out_subblock_h": down,
        "out_subblock_w": across,
        "out_block_h": height,
        "out_block_w": width,
        "per_core_m": per_core[0],
        "per_core_n": per_core[1],
        "fuse_batch": True,
    }
    if activation and activation != UNFUSED_ACTIVATION:
        config["fused_activation"] = fused_activation(activation)
    if spread == BLOCKS:
        return "MatmulMultiCoreReuseMultiCastProgramConfig", config | {"transpose_mcast": False}
    config |= {"mcast_in0": spread == COLUMNS, "hop_cores": {"core_ranges": ()}}
    return "MatmulMultiCoreReuseMultiCast1DProgramConfig", config
