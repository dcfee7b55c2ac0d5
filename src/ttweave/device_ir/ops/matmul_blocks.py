"""Chooses how a matmul with a weight is spread over the cores, by an estimate of its time.

Left to itself, TT-NN steps through the inner axis one or two tiles at a time, falls back to a
kernel without reuse for wide results, and runs bias and activation as programs of their own.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from ttweave.device_ir.chip import ACCUMULATOR, CYCLES_PER_TILE, Chip, ceil_div, grid_of, tile_bytes
from ttweave.device_ir.program import BLOCKS, COLUMNS, ROWS, TILE, Instruction, Spec, tiles

UNFUSED_ACTIVATION = "gelu_tanh"
"""The format can name it only as a string, and TT-NN then runs it as a program of its own."""
_BUFFER_BUDGET = 384 << 10
_CYCLES_PER_BLOCK = 500  # to hand a block round by multicast
_REGISTER_TILES = 4  # of float32 results


class Blocks(NamedTuple):
    """In tiles. A core computes `per_core`, `block` at a time, `depth` of the inner axis a step.

    `spread` says which axes of the result go across the cores, as a scheme of sharding does.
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
def _choose_blocks(a: Spec, b: Spec, result: Spec, fidelity: str, chip: Chip) -> Blocks | None:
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
        depth, blocks = fitting[-1], own_rows // height * (own_columns // width)
        arithmetic = own_rows * own_columns * inner * CYCLES_PER_TILE[fidelity]
        received = blocks * inner * step / chip.link_rate
        weights = own_rows // height * b.bytes / chip.dram_rate
        cycles = max(arithmetic, received, weights) + blocks * inner // depth * _CYCLES_PER_BLOCK
        buffers = 2 * depth * step + fixed
        if a.shards and spread == ROWS and depth < own_inner:  # it copies the whole shard, in steps
            buffers += max(0, own_rows * own_inner - 2 * depth * height) * left
        options.append(
            Blocks(cycles, spread, (own_rows, own_columns), (height, width), depth, buffers)
        )
    return min(options, key=_preference, default=None)


def _preference(blocks: Blocks) -> tuple[object, ...]:
    return blocks.cycles, (BLOCKS, COLUMNS, ROWS).index(blocks.spread), blocks


def fused_activation(name: str) -> dict[str, Any]:
    """An activation as a kernel's setting. Gelu's parameter asks for the accurate form."""
    return {"op_type": name.title(), "params": (0.0,) if name == "gelu" else ()}


def blocks_of(step: Instruction, chip: Chip) -> Blocks | None:
    """The best blocks for a matmul with a weight. Only a sharding can leave none that fit."""
    a, b, result = (tensor.spec for tensor in (*step.inputs[:2], *step.outputs))
    return _choose_blocks(a, b, result, step.attrs["compute_config"]["math_fidelity"], chip)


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
    if activation and activation != UNFUSED_ACTIVATION:
        config["fused_activation"] = fused_activation(activation)
    if blocks.spread == BLOCKS:
        return "MatmulMultiCoreReuseMultiCastProgramConfig", config | {"transpose_mcast": False}
    config |= {"mcast_in0": blocks.spread == COLUMNS, "hop_cores": {"core_ranges": ()}}
    return "MatmulMultiCoreReuseMultiCast1DProgramConfig", config
