"""The kernels of a dense layer in bfloat16 with few rows: a matmul with its bias, activation, gate
and residual. TT-NN's matmul lays the result's rows and columns along the grid's, so few rows leave
most of the cores idle. This one takes any cores, and sums in the registers from start to end."""

import itertools
import math
from functools import cache, lru_cache
from typing import NamedTuple

from ttweave.canonical_ir.types import Shape
from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.chip import CYCLES_PER_TILE, Chip, ceil_div, tile_bytes
from ttweave.device_ir.launch import COMPUTE, READER, WRITER, Buffer, Kernel, Launch
from ttweave.device_ir.program import BFLOAT16, TILE, Spec, tiles
from ttweave.device_ir.timing import Cycles
from ttweave.kernels.products import activation_op
from ttweave.kernels.text import filled, mover
from ttweave.kernels.vector_code import MOST_TILES, compute_source
from ttweave.kernels.vector_ops import FLOAT, vector_op
from ttweave.kernels.views import Steps

_TILE_BYTES = tile_bytes(BFLOAT16)
_SUMS = 6  # tiles of the registers, beside one for a bias or a residual and the scratch tile
_TEAMS = (1, 2, 3, 4, 6, 8)  # cores along a side; each one in a chain delays the start of the next
_DEPTH = 8  # tiles of the inner axis in a step


class Dense(NamedTuple):
    """As `ttnn.DENSE`, with the shape in which the left factor is held."""

    left: Shape
    columns: int
    weight_storage: str
    activation: str | None
    is_gated: bool
    has_bias: bool
    has_residual: bool

    @property
    def fidelity(self) -> str:
        """Two passes cover the 7 bits of a bfloat8_b weight."""
        return "HiFi4" if self.weight_storage == BFLOAT16 else "HiFi2"


class Plan(NamedTuple):
    """A core computes `rows` by `columns` tiles at a time, in a team of `down` by `across` cores.
    `passes` are how often the left factor and the weights are read. The best plan is first in
    `order`, which also counts a little of the work that its `time` hides."""

    order: float
    time: float
    rows: int
    columns: int
    down: int
    across: int
    units: int
    cores: int
    cycles: Cycles
    passes: tuple[int, int]


def _finishing(layer: Dense) -> int:
    """The cycles for a tile of the result, after its sums."""
    weights, vectors = 1 + layer.is_gated, min(TILE, 4 * ceil_div(layer.left[-2], 4))
    each = 8 * (layer.has_bias * weights + layer.is_gated + layer.has_residual)
    if activation := activation_op(layer.activation):
        each += vector_op(activation, FLOAT).size + 16
    return 100 + 150 * (layer.has_bias + layer.has_residual) + each * vectors


@lru_cache(1024)
def plan(layer: Dense, chip: Chip) -> Plan:
    """The left factor is taken to be in L1, and the weights in DRAM."""
    (rows, inner), columns = Spec(layer.left, BFLOAT16).grid, tiles(layer.columns)
    weights, finishing = 1 + layer.is_gated, _finishing(layer)
    left, right = inner * _TILE_BYTES, inner * weights * tile_bytes(layer.weight_storage)

    def sides(lines: int, most: int) -> list[tuple[int, int, int]]:
        pairs = itertools.product(range(1, min(lines, most) + 1), _TEAMS)
        return [(b, t, ceil_div(lines, b * t)) for b, t in pairs if b * (t - 1) < lines]

    def planned(tall: tuple[int, int, int], wide: tuple[int, int, int]) -> Plan:
        (height, down, row_turns), (width, across, column_turns) = tall, wide
        team = down * across
        units = row_turns * column_turns * team
        cores = min(units, chip.cores // team * team)
        turns, products = ceil_div(units, cores), height * width * weights
        passed = height * left * min(across, 2) + width * right * min(down, 2)
        served = rows * left * column_turns / chip.cores
        multiplying = inner * (products * (CYCLES_PER_TILE[layer.fidelity] + 2) + 6)
        cycles = Cycles(
            tensix=300 + turns * (multiplying + height * width * finishing),
            movers=500 + turns * inner * (40 * max(height, width * weights) + 15),
            noc=turns * passed / chip.link_rate,
        )
        noc, dram = (
            cycles.noc + served / chip.link_rate,
            row_turns * columns * right / chip.dram_rate,
        )
        step = min(1, _DEPTH / inner) / chip.link_rate
        starting = max(height * left * (across - 1), width * right * (down - 1)) * step
        time = max(*cycles, noc, dram)
        order = time + (starting + noc + cycles.tensix) / 20
        return Plan(
            order,
            time,
            height,
            width,
            down,
            across,
            units,
            cores,
            cycles,
            (column_turns, row_turns),
        )

    return min(
        planned(tall, wide)
        for tall in sides(rows, _SUMS // weights)
        for wide in sides(columns, _SUMS // weights // tall[0])
        if tall[1] * wide[1] <= chip.cores
    )


def _buffers(layer: Dense, rows: int, columns: int) -> tuple[Buffer, ...]:
    """In the order in which `dense.h` names them."""
    storage, sums = layer.weight_storage, columns * (1 + layer.is_gated)
    return (
        Buffer(BFLOAT16, _TILE_BYTES, 2 * _DEPTH * rows),
        Buffer(storage, tile_bytes(storage), 2 * _DEPTH * sums),
        Buffer(BFLOAT16, _TILE_BYTES, _SUMS),
        Buffer(BFLOAT16, _TILE_BYTES, _SUMS),
    )


@cache
def _compute_source(activation: str | None, fidelity: str) -> str:
    op = activation_op(activation)
    functions = [
        filled("dense_vectors.h", activated=vector_op(op, FLOAT).code.format("x") if op else "x")
    ]
    parts = {"fidelity": fidelity, "activates": bool(op)}
    return compute_source("dense_compute.cpp", functions, MOST_TILES, None, parts)


@lru_cache(1024)
def dense_launch(layer: Dense, chip: Chip) -> Launch:
    """Its inputs are the left factor, the weights, their biases as rows, and the residual."""
    chosen, weights = plan(layer, chip), 1 + layer.is_gated
    (rows, inner), flags = Spec(layer.left, BFLOAT16).grid, (layer.has_bias, layer.has_residual)
    dealt = chip.columns, chosen.cores, chosen.units
    job = inner, _DEPTH, chosen.rows, chosen.columns, weights, *map(int, flags)
    layout = (
        rows,
        tiles(layer.columns),
        chosen.down,
        chosen.across,
        tile_bytes(layer.weight_storage),
    )
    quads = min(8, ceil_div(layer.left[-2], 4))
    kernels = (
        Kernel(READER, mover("dense_mover.cpp", side=0), (*dealt, *layout, *job)),
        Kernel(WRITER, mover("dense_mover.cpp", side=1), (*dealt, *layout, *job)),
        Kernel(COMPUTE, _compute_source(layer.activation, layer.fidelity), (*dealt, *job, quads)),
    )
    biases = weights * layer.has_bias
    steps = Steps(*["bf16"] * (1 + weights + biases + layer.has_residual))
    attrs = {name: getattr(layer, name) for name in (*ttnn.DENSE.attrs, "activation")}
    region = steps.region(steps.add(ttnn.DENSE, *range(len(steps.inputs)), **attrs))
    passes = chosen.passes[0], *[chosen.passes[1]] * weights, *[rows / chosen.rows / TILE] * biases
    return Launch(
        region,
        chip.first_cores(chosen.cores),
        kernels,
        _buffers(layer, chosen.rows, chosen.columns),
        semaphores=4,
        all_registers=True,
        cycles=chosen.cycles,
        multiply_adds=math.prod(layer.left) * layer.columns * weights,
        passes=(*passes, *[1] * (1 + layer.has_residual)),
    )
