"""The kernels that give the queries and keys of a projection their norm and rotary embedding."""

from functools import cache, lru_cache

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.types import Shape
from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.chip import ACCUMULATOR, Chip, ceil_div, tile_bytes
from ttweave.device_ir.launch import COMPUTE, READER, WRITER, Buffer, Kernel, Launch
from ttweave.device_ir.program import BFLOAT16, FLOAT32, TILE, tiles
from ttweave.device_ir.timing import Cycles
from ttweave.kernels.text import float_bits, mover, share, source
from ttweave.kernels.vector_code import MOST_TILES, compute_source
from ttweave.kernels.views import Steps

_TILE_BYTES = tile_bytes(BFLOAT16)


def _buffers(depth: int) -> tuple[Buffer, ...]:
    """In the order in which `turn.h` names them."""
    two_heads = Buffer(BFLOAT16, _TILE_BYTES, 2 * depth)
    factor = Buffer(FLOAT32, ACCUMULATOR, 1, direct=True)
    return *[two_heads] * 4, factor, two_heads._replace(pages=4)


@cache
def _compute_source() -> str:
    functions = [source("turn_vectors.h")]
    return compute_source("turn_compute.cpp", functions, MOST_TILES, None, {})


@lru_cache(1024)
def turn_launch(
    shape: Shape,
    table: Shape | None,
    chip: Chip,
    *,
    first: int,
    counts: tuple[int, int],
    size: int,
    epsilon: float | None,
) -> Launch:
    """For `ttnn.TURNED_HEADS`, given the shapes of its projection and of its cosines. Where these
    have single tokens, they are held as matrices. Half a head is whole tiles."""
    (batch, tokens, width), depth, heads = shape, size // TILE, sum(counts)
    matrices, height = (batch, tokens) if tokens > 1 else (1, batch)
    turns, normalises = table is not None, epsilon is not None
    cores, dealt = share(matrices * tiles(height) * heads, chip)
    job = *dealt, heads, counts[0], depth, height, int(turns), int(normalises)
    tables, rows = (table[:2] if tokens > 1 else (1, table[0])) if table else (1, 1)
    moving = *job, tiles(width), first // TILE, rows, tables * tiles(rows)
    kernels = (
        Kernel(READER, mover("turn_mover.cpp", reads=True), moving),
        Kernel(WRITER, mover("turn_mover.cpp", reads=False), moving),
        Kernel(COMPUTE, _compute_source(), (*job, float_bits(1 / size), float_bits(epsilon or 0))),
    )
    shapes = [shape, *([table] * 2 if table else []), *[(size,)] * 2 * normalises]
    steps = Steps(*["bf16"] * len(shapes))
    given = [steps.add(ops.RESHAPE, number, shape=own) for number, own in enumerate(shapes)]
    attrs = {"first": first, "counts": counts, "size": size, "turns": turns, "epsilon": epsilon}
    region = steps.region(steps.add(ttnn.TURNED_HEADS, *given, **attrs))

    own, quads = ceil_div(dealt[2], dealt[1]) * depth, min(8, ceil_div(height, 4))
    cycles = Cycles(
        threads=450 + own * (turns * (200 + 22 * quads) + normalises * (300 + 50 * quads)),
        movers=450 + own * (150 if turns else 50) + normalises * depth * 25 * min(height, TILE),
        noc=own * (4 if turns else 2) * _TILE_BYTES / chip.link_rate,
    )
    reads = heads * matrices / tables if rows > 1 else heads / TILE
    passes = heads * size / width, *[reads] * 2 * turns, *[dealt[1] / TILE] * 2 * normalises, 1
    return Launch(
        region, cores, kernels, _buffers(depth), all_registers=True, cycles=cycles, passes=passes
    )
