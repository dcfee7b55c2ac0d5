"""The time of TT-NN's ops that move or reduce data. The data movers bound nearly all of them."""

import math
from collections.abc import Sequence

from ttweave.device_ir.chip import Chip, ceil_div, tile_bytes
from ttweave.device_ir.program import STORAGES, TILE, Instruction, Spec, tiles
from ttweave.device_ir.timing import STARTUP, Cycles, by_tiles, own_tiles, with_traffic

_FACE = TILE // 2


def moving(units: int, instructions: float, chip: Chip, *specs: Spec) -> Cycles:
    """A program that deals out so many units, each of so many `instructions`, and moves its tensors
    once."""
    own = ceil_div(units, chip.cores)
    noc = sum(spec.bytes for spec in specs) * own / units / chip.link_rate
    return with_traffic(Cycles(movers=STARTUP + own * instructions, noc=noc), chip, specs)


def _matrix(spec: Spec) -> tuple[int, int]:
    *_, height, width = 1, 1, *spec.shape
    return height, width


def _untilizing(x: Spec, chip: Chip) -> Cycles:
    return moving(x.grid[0], 1300, chip, x, x._replace(tiled=False))


def _tilizing(result: Spec, chip: Chip) -> Cycles:
    """It fills the padding word by word."""
    (height, width), item = _matrix(result), STORAGES[result.storage].item_bytes
    rows = result._replace(tiled=False)
    cycles = moving(result.grid[0], 790, chip, rows, result)
    own = ceil_div(result.grid[0], chip.cores)
    below = ceil_div(own, tiles(height)) * (-height % TILE) * width
    beside = own * TILE * (-width % TILE)
    return cycles._replace(movers=cycles.movers + 3.5 * (below + beside) * item / 4)


def _through_rows(
    specs: Sequence[Spec], units: int, instructions: float, chip: Chip
) -> list[Cycles]:
    """For an op that takes its inputs out of their tiles, and copies rows."""
    rows = specs[-1]._replace(tiled=False)
    copying = moving(units, instructions, chip, rows, rows)
    return [*(_untilizing(x, chip) for x in specs[:-1]), copying, _tilizing(specs[-1], chip)]


def relaying(step: Instruction, chip: Chip) -> list[Cycles]:
    x, result = step.specs
    return [_tilizing(result, chip) if result.tiled else _untilizing(x._replace(tiled=True), chip)]


def is_free_reshape(x: Spec, result: Spec) -> bool:
    """Whether each element stays at its address."""
    (above, before), (below, after) = _matrix(x), _matrix(result)
    return before == after and (not x.tiled or above == below or above % TILE == below % TILE == 0)


def reshaping(step: Instruction, chip: Chip) -> list[Cycles]:
    """In tiles, it copies each run of elements that lies in one row of a face on both sides."""
    x, result = step.specs
    if is_free_reshape(x, result):
        return []
    if not x.tiled:
        return [moving(max(x.grid[0], result.grid[0]), 85, chip, x, result)]
    (_, before), (height, after) = _matrix(x), _matrix(result)
    width = min(after, TILE)
    runs, each = ceil_div(width, _FACE), 48
    if before != after and (before % _FACE or after % _FACE):
        runs = min(width, runs + 1 + ceil_div(width, min(before, _FACE)))
        each = 44 if before == 1 else 72
    return [moving(math.prod(result.grid), min(height, TILE) * runs * each, chip, x, result)]


def permuting(step: Instruction, chip: Chip) -> list[Cycles]:
    (x, result), order = step.specs, step.attrs["permutation"]
    last = len(order) - 1
    if min(order[-2:]) >= last - 1:
        return [by_tiles(step.specs, chip, movers=85)]
    if order[-1] == last:
        return [moving(math.prod(x.grid), 85 * min(x.shape[-2], TILE), chip, x, result)]
    others = math.prod(x.shape) // (x.shape[-1] * result.shape[-1])
    return [moving(others * tiles(x.shape[-1]) * tiles(result.shape[-1]), 2250, chip, x, result)]


def repeating(step: Instruction, chip: Chip) -> list[Cycles]:
    rows, copies = math.prod(step.specs[0].shape[:-1]), math.prod(step.attrs["repeat_dims"])
    return _through_rows(step.specs, rows, 36 * copies, chip)


def takes_tiles(slicing: Instruction) -> bool:
    begins, strides = slicing.attrs["begins"], slicing.attrs["step"]
    return not any(begin % TILE for begin in begins[-2:]) and max(strides) == 1


def slicing(step: Instruction, chip: Chip) -> list[Cycles]:
    x, result = step.specs
    if takes_tiles(step):
        return [by_tiles([x._replace(shape=result.shape), result], chip, movers=60)]
    each = 85 + 10 * result.shape[-1] * (step.attrs["step"][-1] > 1)
    return _through_rows(step.specs, math.prod(result.shape[:-1]), each, chip)


def joining(step: Instruction, chip: Chip) -> list[Cycles]:
    (*parts, result), axis = step.specs, step.attrs["dim"]
    if axis >= len(result.shape) - 2 and any(part.shape[axis] % TILE for part in parts):
        return _through_rows(step.specs, math.prod(result.shape[:-1]), 65, chip)
    return [moving(math.prod(result.grid), 65, chip, *step.specs)]


def _filling(x: Spec, chip: Chip) -> list[Cycles]:
    """Writes a number over the padding of the tiles at the edges, if there is any."""
    (height, width), (bands, across) = _matrix(x), x.grid
    edges = bands * bool(width % TILE) + bands // tiles(height) * across * bool(height % TILE)
    return [Cycles(movers=STARTUP + 4200 * ceil_div(edges, chip.cores))] * bool(edges)


def padding(step: Instruction, chip: Chip) -> list[Cycles]:
    copying = [] if step.op.is_view(step) else [by_tiles(step.specs, chip, movers=100)]
    return [*_filling(step.specs[0], chip), *copying]


def reducing(step: Instruction, chip: Chip) -> list[Cycles]:
    """One core reads all the tiles that make a tile of the result."""
    x, result = step.specs
    read = own_tiles(result, chip) * math.prod(x.grid) / math.prod(result.grid)
    own = Cycles(movers=STARTUP + 64 * read, noc=read * tile_bytes(x.storage) / chip.link_rate)
    return [*_filling(x, chip), with_traffic(own, chip, step.specs)]
