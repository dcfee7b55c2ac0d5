"""The kernels of attention in bfloat16. They take the keys four tiles at a time, and keep each
query's largest score, total and weighted sum in float32, so no error grows with the keys."""

import math
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.chip import ACCUMULATOR, Chip, ceil_div, tile_bytes
from ttweave.device_ir.launch import COMPUTE, READER, WRITER, Buffer, Kernel, Launch
from ttweave.device_ir.needs import KB
from ttweave.device_ir.program import BFLOAT16, FLOAT32, TILE, UINT32, tiles
from ttweave.device_ir.region import Region
from ttweave.device_ir.timing import Cycles
from ttweave.kernels.text import float_bits, mover, source
from ttweave.kernels.vector_code import MOST_TILES, compute_source
from ttweave.kernels.views import Heads, Steps, View

LARGEST_HEAD = 16 * TILE
"""Two steps of its keys and values take half a megabyte of L1."""

_CHUNK, _TALLEST = 4, 4  # tiles of keys in a step, and of queries in a unit
_TILE_BYTES = tile_bytes(BFLOAT16)
_STATE_BYTES = 192 * KB  # for a unit's queries and sums, and for those that a team sends


class Attention(NamedTuple):
    """The mask has all keys. For a single token, one for each head is held by key head."""

    queries: Heads
    keys: Heads
    values: Heads
    mask: Heads | None
    result: Heads
    is_causal: bool
    scale: float
    replaces_below: float | None

    @property
    def group(self) -> int:
        return self.queries.shape[1] // self.keys.shape[1]

    @property
    def shares_tiles(self) -> bool:
        """Whether the heads of a group are the rows of one tile, in place of its one token."""
        return self.queries.shape[2] == 1 and self.group > 1 and not self.is_causal

    @property
    def multiply_adds(self) -> int:
        """Causality halves them."""
        pairs = math.prod(self.queries.shape[:3]) * self.keys.shape[2] // (1 + self.is_causal)
        return pairs * (self.keys.shape[3] + self.values.shape[3])

    @property
    def held_mask(self) -> Heads | None:
        if self.mask and self.shares_tiles and self.mask.shape[1] > 1:
            batch, _, _, keys = self.mask.shape
            return Heads((batch, self.keys.shape[1], self.group, keys))
        return self.mask


class _Job(NamedTuple):
    """As `attention.h` describes it."""

    grid_columns: int
    cores: int
    units: int
    team: int
    height: int
    batches: int
    key_heads: int
    group: int
    tokens: int
    keys: int
    depth: int
    width: int
    is_causal: int


def _jobs(a: Attention, chip: Chip) -> Iterator[_Job]:
    (batches, key_heads, keys, size), width = a.keys.shape, tiles(a.values.shape[3])
    group, tokens = (1, a.group) if a.shares_tiles else (a.group, a.queries.shape[2])
    sizes = batches, key_heads, group, tokens, keys, tiles(size), width, int(a.is_causal)
    lines, state = group * tiles(tokens), (1 + width) * ACCUMULATOR + tiles(size) * _TILE_BYTES
    most = max(1, _STATE_BYTES // state)
    for height in range(1, min(most, _TALLEST) + 1):
        if lines % height == 0:
            units = batches * key_heads * lines // height
            yield _Job(chip.columns, min(units, chip.cores), units, 1, height, *sizes)
    units = batches * key_heads * lines
    for team in range(2, min(chip.cores // units, tiles(keys), most) + 1):
        yield _Job(chip.columns, units * team, units, team, 1, *sizes)


def _key_tiles(job: _Job) -> tuple[float, float]:
    """The tiles of keys that the busiest core takes in all, and that a unit has on average."""
    turns, most = ceil_div(job.units, job.cores // job.team), tiles(job.keys)
    if not job.is_causal:
        return turns * ceil_div(most, job.team), most
    most = min(most, tiles(job.tokens))
    mean = most - most * (most - 1) / 2 / tiles(job.tokens)
    return max(ceil_div(most, job.team), job.units * mean / job.cores + 1), mean


def _cycles(job: _Job, has_mask: bool, chip: Chip) -> Cycles:
    """As if the mask hid no tile."""
    keys, turns = _key_tiles(job)[0], ceil_div(job.units, job.cores // job.team)
    steps, across = max(turns, keys / _CHUNK), job.depth + job.width
    quads = min(8, ceil_div(job.tokens, 4))
    each_key = 50 * across + 100 + quads * (92 if has_mask else 80)
    each_step = 450 + 130 * job.width + quads * (50 + 10 * job.width)
    each_unit = 300 + 130 * job.width + quads * (30 + 10 * job.width)
    merging = (job.team - 1) * (150 * (1 + job.width) + quads * (30 + 14 * job.width))
    working = job.height * (keys * each_key + steps * each_step + turns * each_unit) + merging
    sent = (job.team - 1) * (1 + job.width) * ACCUMULATOR
    return Cycles(
        threads=1000 + 1.1 * working,
        movers=600 + keys * (50 * across + 200 * has_mask),
        noc=((keys + turns * job.height) * across * _TILE_BYTES + sent) / chip.link_rate,
    )


def _choose(a: Attention, chip: Chip) -> _Job:
    def time(job: _Job) -> float:
        """The keys and values may be in DRAM."""
        read = job.units * _key_tiles(job)[1] * (job.depth + job.width) * _TILE_BYTES
        working = max(_cycles(job, a.mask is not None, chip))
        return max(working, read / chip.dram_rate / 2) + working / 10

    return min(_jobs(a, chip), key=time)


def _buffers(job: _Job) -> tuple[Buffer, ...]:
    """In the order in which `attention.h` names them."""

    def halves(pages: int) -> Buffer:
        return Buffer(BFLOAT16, _TILE_BYTES, pages)

    def floats(pages: int) -> Buffer:
        return Buffer(FLOAT32, ACCUMULATOR, pages, direct=True)

    return (
        halves(job.height * job.depth),
        halves(2 * _CHUNK * job.depth),
        halves(2 * _CHUNK * job.width),
        halves(2 * _CHUNK),
        Buffer(UINT32, 64, 4),
        halves(_CHUNK),
        floats(job.height),
        floats(1),
        floats(job.height * job.width),
        halves(4),
        floats(1),
        floats(max(1, (job.team - 1) * (1 + job.width))),
        Buffer(UINT32, KB + 64, 1),
    )


@cache
def _compute_source() -> str:
    functions = [source("attention_vectors.h")]
    return compute_source("attention_compute.cpp", functions, MOST_TILES, None, {})


def _region(a: Attention) -> Region:
    operands = [x for x in (a.queries, a.keys, a.values, a.mask) if x]
    steps = Steps(*["bf16"] * len(operands))
    attrs = {name: getattr(a, name) for name in ("is_causal", "scale", "replaces_below")}
    given = [steps.heads(number, x) for number, x in enumerate(operands)]
    return steps.region(steps.add(ttnn.ATTEND, *given, **attrs, joined=bool(a.result.width)))


@lru_cache(1024)
def attention_launch(a: Attention, chip: Chip) -> Launch:
    """Its inputs are the queries, keys and values, and the mask if there is one. The heads of the
    first two are whole tiles wide, and the keys and values lie in whole tiles."""
    job, mask = _choose(a, chip), a.held_mask
    queries, result = (
        x.view.grouped(a.group) if a.shares_tiles else x.view for x in (a.queries, a.result)
    )
    views = queries, a.keys.view, a.values.view, mask.view if mask else View(0, 0, 0, 0)
    reading = [n for tensor, view in enumerate(views) for n in (tensor, *view)]
    threshold = -math.inf if a.replaces_below is None else a.replaces_below
    kernels = (
        Kernel(READER, mover("attention_reader.cpp"), (*job, *reading, int(bool(mask)))),
        Kernel(WRITER, mover("attention_writer.cpp"), (*job, 4 if mask else 3, *result)),
        Kernel(COMPUTE, _compute_source(), (*job, float_bits(a.scale), float_bits(threshold))),
    )
    keys = job.units * _key_tiles(job)[1] / (job.batches * job.key_heads * tiles(job.keys))

    def share(x: Heads) -> float:
        return x.shape[1] * x.shape[3] / x.width if x.width else 1

    passes = [share(a.queries) * job.team, share(a.keys) * keys, share(a.values) * keys]
    if mask:
        reads = job.units * job.height / math.prod([*mask.shape[:2], tiles(mask.shape[2])])
        passes.append(reads if mask.shape[2] > 1 else reads / TILE)
    return Launch(
        _region(a),
        chip.first_cores(job.cores),
        kernels,
        _buffers(job),
        semaphores=1,
        all_registers=True,
        cycles=_cycles(job, bool(mask), chip),
        passes=(*passes, 1),
        multiply_adds=a.multiply_adds,
    )
