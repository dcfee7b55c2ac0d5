"""The kernel that fills the heads of a tensor: from a projection, or with a cache's new rows."""

from dataclasses import replace
from functools import lru_cache

from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.chip import Chip, ceil_div
from ttweave.device_ir.launch import Launch
from ttweave.device_ir.program import STORAGES, TILE, Spec, tiles
from ttweave.device_ir.region import Region
from ttweave.kernels.views import Heads, Steps
from ttweave.kernels.workers import Work, item_bytes, launch, most_workers, turns

_BLOCKS = 4096, 1024 + TILE  # the words in which rows and tiles land, and those of the positions
_ROWS_AT_ONCE = 4  # fewer do not repay a worker's start

type _Operand = tuple[int, Heads]
"""A tensor's number, and where its heads are."""


def _launch(
    region: Region,
    storage: str,
    target: _Operand,
    whole: _Operand | None,
    rows: _Operand | None,
    positions: Spec | None,
    chip: Chip,
) -> Launch:
    batch, heads, height, size = target[1].shape
    count, lines = rows[1].shape[2] if rows else 0, batch * heads * tiles(size)
    pieces = tiles(height) if whole else ceil_div(count, _ROWS_AT_ONCE)
    parts = max(1, min(pieces, most_workers(chip) // lines))
    per_batch = positions is not None and positions.shape[0] > 1
    arguments = [batch, heads, tiles(size), height, parts, item_bytes(Spec((), storage))]
    arguments += [whole is not None, count, positions is not None, per_batch]
    for tensor, x in (target, whole or target, rows or target):
        arguments += [tensor, *x.view]
    workers = min(lines * parts, most_workers(chip))
    copied = ceil_div(tiles(height), parts) * bool(whole)
    written = count if whole else ceil_div(count, parts)
    instructions = turns(lines * parts, chip) * (300 + 150 * copied + 170 * written + 10 * count)
    work = Work(("row_writer.cpp",), workers, arguments, _BLOCKS, instructions=instructions)
    return launch(work, region, [positions or Spec((1,), storage)], chip)


def _share(x: Heads) -> float:
    """Of its tensor's bytes, padding included."""
    rows = x.held_shape[-2]
    return rows / (tiles(rows) * TILE) * (x.shape[1] * x.shape[3] / x.width if x.width else 1)


@lru_cache(1024)
def heads_launch(x: Heads, storage: str, chip: Chip) -> Launch:
    """Makes a projection's heads a tensor of their own."""
    steps = Steps(STORAGES[storage].dtype.name)
    region, target = steps.region(steps.heads(0, x)), (1, Heads(x.shape))
    whole, rows = ((0, x), None) if x.view.in_whole_tiles else (None, (0, x))
    made = _launch(region, storage, target, whole, rows, None, chip)
    return replace(made, passes=(_share(x), _share(target[1])))


@lru_cache(1024)
def cache_launch(cache: Spec, positions: Spec, rows: Heads, in_place: bool, chip: Chip) -> Launch:
    """For `ttnn.WRITE_ROWS`. In place, it has no result."""
    dtype, heads = STORAGES[cache.storage].dtype.name, Heads(cache.shape)
    steps = Steps(dtype, "i32", dtype)
    written = steps.add(ttnn.WRITE_ROWS, 0, 1, steps.heads(2, rows), in_place=in_place)
    target, whole = ((0, heads), None) if in_place else ((3, heads), (0, heads))
    region = steps.region() if in_place else steps.region(written)
    made = _launch(region, cache.storage, target, whole, (2, rows), positions, chip)
    touched = rows.shape[2] / (tiles(cache.shape[2]) * TILE) if in_place else 1
    return replace(made, passes=(touched, 1, _share(rows), *[1] * (not in_place)))
