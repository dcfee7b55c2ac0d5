"""The kernel for a reshape in tiles that keeps the last axis, such as that of an NHWC image to its
pixels. Each matrix is padded to whole tiles, so the rows move from one tile to another."""

import math
from functools import lru_cache

from ttweave.canonical_ir import ops
from ttweave.device_ir.chip import Chip, ceil_div, tile_bytes
from ttweave.device_ir.launch import Launch
from ttweave.device_ir.ops.movement_time import is_free_reshape
from ttweave.device_ir.program import BFLOAT16, FLOAT32, HOST, MAX_RANK, STORAGES, TILE, Spec, tiles
from ttweave.device_ir.region import Operation, Region
from ttweave.kernels.workers import Work, launch, most_workers

_LONGEST_RUN, _FACE = 8, 16


def _pieces(x: Spec, result: Spec) -> float:
    """How many pieces of rows a full band of the source is written in, on average."""
    lines, height = min(x.shape[-2], TILE), result.shape[-2]
    is_aligned = math.gcd(x.shape[-2], height) % _FACE == 0
    cuts = 0 if is_aligned else (lines - 1) * ceil_div(height, _FACE) / height
    return min(lines, ceil_div(lines, _FACE) + math.ceil(cuts))


@lru_cache(1024)
def regrouping_launch(x: Spec, result: Spec, chip: Chip) -> Launch:
    bands, across, tile = x.grid[0], tiles(x.shape[-1]), tile_bytes(x.storage)

    def most_tiles(run: int) -> int:
        return ceil_div(bands * ceil_div(across, run), most_workers(chip)) * run

    run = min(range(min(_LONGEST_RUN, across), 0, -1), key=most_tiles)
    workers = min(bands * ceil_div(across, run), most_workers(chip))
    own, pieces = most_tiles(run), _pieces(x, result)
    working = own / run * (60 + 50 * pieces) + own * (40 + 55 * pieces)
    filled = math.prod(result.shape[:-1]) / (result.grid[0] * TILE)
    work = Work(("regroup.cpp",), workers, [bands, run], [run * tile // 4], 0, working, (1, filled))
    dtype = STORAGES[x.storage].dtype.name
    step = Operation(ops.RESHAPE.name, dtype, (0,), (("shape", result.shape),))
    return launch(work, Region((dtype,), (step,), (1,)), [x, result], chip)


@lru_cache(1024)
def regroups_faster(x: Spec, result: Spec, chip: Chip) -> bool:
    """Whether the kernel can do the reshape, and saves enough over TT-NN's to be worth a build."""
    if not x.tiled or x.shards or x.memory == HOST or x.storage not in (BFLOAT16, FLOAT32):
        return False
    if not all(2 <= len(spec.shape) <= MAX_RANK for spec in (x, result)):
        return False
    if x.shape[-1] != result.shape[-1]:
        return False
    return not is_free_reshape(x, result) and math.prod(x.grid) > 32
