"""The kernels of an elementwise region. A unit of work is one tile of the results."""

import math
from functools import lru_cache

from ttweave.device_ir.chip import Chip, ceil_div, tile_bytes
from ttweave.device_ir.launch import COMPUTE, READER, WRITER, Kernel, Launch
from ttweave.device_ir.program import MAX_RANK, Spec, tiles
from ttweave.device_ir.region import Region
from ttweave.device_ir.timing import STARTUP, Cycles
from ttweave.kernels.operands import walk
from ttweave.kernels.text import mover, share
from ttweave.kernels.vector_code import VectorCode, block, compute_source, lane_buffer, vector_loop

_ROW_BITS, _COLUMN_BITS = 0b10110, 0b01001  # of a vector's number in its tile
_ALIGNMENT = 64

type Spread = tuple[bool, bool]
"""Whether an input's first row stands for all its rows, and its first column for all columns."""


@lru_cache(1024)
def compute_kernel(
    region: Region, storages: tuple[str, ...], spreads: tuple[Spread, ...]
) -> tuple[str, tuple[int, ...], int, int]:
    """Its source, its numbers, the tiles that it uses, and its cycles for a vector. Results
    overwrite the whole inputs."""
    code, specs = VectorCode(region), [Spec((), storage) for storage in storages]
    count, results = len(spreads), range(len(region.results))
    whole = [index for index, spread in enumerate(spreads) if not any(spread)]
    places = {index: tile for tile, index in enumerate(whole)}
    tile, before = max(len(whole), len(results)), []
    for index, (rows, columns) in enumerate(spreads):
        vector = "v"
        if rows or columns:
            mask = (0 if rows else _ROW_BITS) | (0 if columns else _COLUMN_BITS)
            places[index], tile, vector = tile, tile + 1, f"v & {mask}"
            before.append(f"spread<{rows:d}, {columns:d}>({places[index]}, {mask});")
        loading = f"load({places[index]}, {vector})"
        code.expressions[index] = code.loaded(index, specs[index], loading)
    sinks = [code.stored(region.results[n], specs[count + n], n, "v") for n in results]
    body = [*before, *vector_loop("32", code.statements(sinks))]
    parts = {
        "first_result": count,
        "takes": [f"take({index}, {places[index]});" for index in range(count)],
        "gives": [f"give({n}, {count + n});" for n in results],
    }
    function = block("VECTOR void compute(const int32_t* numbers)", body)
    buffers = [lane_buffer(spec, 2) for spec in specs]
    text = compute_source("tile_compute.cpp", function, tile, buffers, parts)
    return text, tuple(code.numbers), tile + 1, code.cycles


def _pieces(spec: Spec, spread: Spread) -> tuple[int, int, int]:
    """How many pieces of a tile are read, their bytes, and the bytes from one to the next."""
    face = tile_bytes(spec.storage) // 4
    if spread[0]:
        return 1 if spread[1] else 2, _ALIGNMENT, face
    return (2, face, 2 * face) if spread[1] else (1, 4 * face, 0)


@lru_cache(4096)
def elementwise_launch(region: Region, specs: tuple[Spec, ...], chip: Chip) -> Launch:
    """The tensors are in tiles, and have one rank. The results have one shape."""
    shape, count = specs[-1].shape, len(region.inputs)
    spreads = [(s.shape[-2] < shape[-2], s.shape[-1] < shape[-1]) for s in specs]
    grids = [(*s.shape[:-2], tiles(s.shape[-2]), tiles(s.shape[-1])) for s in specs]
    sizes, strides = walk(grids[-1], grids, [1] * len(specs), MAX_RANK)
    rows, columns = specs[-1].grid
    cores, dealt = share(rows * columns, chip)

    def moving(role: str, operands: range) -> Kernel:
        arguments = [*dealt, len(sizes), len(operands), *sizes]
        for n in operands:
            arguments += [n, tile_bytes(specs[n].storage), *_pieces(specs[n], spreads[n])]
            arguments += strides[n]
        return Kernel(role, mover("tile_mover.cpp", reads=role == READER), tuple(arguments))

    storages = tuple(spec.storage for spec in specs)
    text, numbers, used, cycles = compute_kernel(region, storages, tuple(spreads[:count]))
    kernels = (
        moving(READER, range(count)),
        moving(WRITER, range(count, len(specs))),
        Kernel(COMPUTE, text, (*dealt, *numbers)),
    )
    buffers = tuple(lane_buffer(spec, 2) for spec in specs)
    own, operands = ceil_div(rows * columns, chip.cores), len(specs)
    pieces = [_pieces(*pair)[:2] for pair in zip(specs, spreads, strict=True)]
    moved = [math.prod(each) for each in pieces]
    estimate = Cycles(
        tensix=own * (32 * cycles + 70 * operands),
        movers=STARTUP + own * (100 + 20 * len(sizes)) * max(count, operands - count),
        threads=STARTUP + own * (32 * cycles + 90 + 100 * operands),
        noc=own * sum(moved) / chip.link_rate,
    )
    passes = tuple(rows * columns * size / s.bytes for size, s in zip(moved, specs, strict=True))
    return Launch(
        region, cores, kernels, buffers, all_registers=used > 4, cycles=estimate, passes=passes
    )
