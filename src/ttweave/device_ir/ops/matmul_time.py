"""The time of TT-NN's matmuls."""

import math
from functools import cache, lru_cache
from typing import Any, NamedTuple

from ttweave.device_ir.chip import ACCUMULATOR, CYCLES_PER_TILE, Chip, ceil_div, tile_bytes
from ttweave.device_ir.program import BLOCKS, COLUMNS, ROWS, Instruction, Spec, tiles
from ttweave.device_ir.timing import STARTUP, Cycles, with_traffic

UNFUSED_ACTIVATION = "gelu_tanh"
"""The format can name it only as a string, and TT-NN then runs it as a program of its own."""
ACTIVATION_CYCLES = {"relu6": 430, "silu": 1680, "gelu": 2800, UNFUSED_ACTIVATION: 1350}
"""For each tile. The packer applies a relu for nothing."""
_REGISTER_TILES = 4  # of float32 results
_HANDSHAKE = 200  # cycles to hand a step round by multicast, which the simulator cannot count


class Product(NamedTuple):
    a: Spec
    b: Spec
    result: Spec
    fidelity: str
    has_bias: bool
    activation: str | None

    @classmethod
    def of(cls, step: Instruction) -> Product:
        (a, b, *bias), attrs = step.inputs, step.attrs
        fidelity, result = attrs["compute_config"]["math_fidelity"], step.outputs[0].spec
        return cls(a.spec, b.spec, result, fidelity, bool(bias), attrs.get("activation"))


class Tiling(NamedTuple):
    """In tiles. A core computes `per_core`, `block` at a time, `depth` of the inner axis a step.

    `spread` says which axes of the result go across the cores, as a scheme of sharding does.
    """

    spread: str
    per_core: tuple[int, int]
    block: tuple[int, int]
    depth: int

    @classmethod
    def configured(cls, kind: str, config: dict[str, Any]) -> Tiling:
        spread = BLOCKS if "1D" not in kind else COLUMNS if config["mcast_in0"] else ROWS
        per_core = config["per_core_m"], config["per_core_n"]
        block = config["out_block_h"], config["out_block_w"]
        return cls(spread, per_core, block, config["in0_block_w"])

    def stalls(self, inner: int) -> int:
        blocks = math.prod(map(ceil_div, self.per_core, self.block, strict=True))
        return blocks * ceil_div(inner, self.depth) * _HANDSHAKE


@cache
def subblock(height: int, width: int) -> tuple[int, int]:
    """The part of a block that the registers hold at a time."""
    across = max(w for w in range(1, _REGISTER_TILES + 1) if width % w == 0)
    down = max(h for h in range(1, _REGISTER_TILES // across + 1) if height % h == 0)
    return down if across == width else 1, across


@lru_cache(8192)
def with_weight(product: Product, tiling: Tiling, chip: Chip) -> Cycles:
    """The busiest core is the first, which reads both factors and multicasts them to the others."""
    a, b, result, fidelity, has_bias, activation = product
    spread, (own_rows, own_columns), (height, width), depth = tiling
    (rows, inner), columns = a.grid, tiles(b.shape[-1])
    down, across = ceil_div(own_rows, height), ceil_div(own_columns, width)
    results, steps = own_rows * own_columns, ceil_div(inner, depth)
    parts = results // math.prod(subblock(height, width))
    left, right = own_rows * across * inner, own_columns * down * inner
    fused = 0 if activation == UNFUSED_ACTIVATION else ACTIVATION_CYCLES.get(activation or "", 0)
    finishing = results * fused

    multiplying = results * inner * CYCLES_PER_TILE[fidelity]
    multiplying += parts * (3 * inner + 8 * steps) + 16 * results * has_bias
    tensix = max(multiplying, finishing)  # the packer's pipe runs the activation
    threads = 2 * STARTUP + parts * (13 * inner + 70 * steps) + results * (35 + 12 * steps)
    if activation == "gelu":
        threads = max(threads, 3 * STARTUP + 70 * parts * steps + finishing)

    written = 0 if result.shards else results
    movers = STARTUP + max(47 * left * (not a.shards), 47 * right + 75 * written)
    movers += 60 * down * across * steps
    if a.shards:
        received = 0 if spread == ROWS else left + left / a.cores[1]
    else:
        received = left * (1 + (spread != ROWS and columns > own_columns))
    sent = right * (1 + (spread != COLUMNS and rows > own_rows))
    noc = received * tile_bytes(a.storage) + sent * tile_bytes(b.storage)
    noc += (written + 2 * own_columns * has_bias) * tile_bytes(result.storage)
    packer = results * (steps * ACCUMULATOR + tile_bytes(result.storage)) / 64
    own = Cycles(tensix, movers, threads, 0, packer, noc / chip.link_rate)
    return with_traffic(own, chip, (a, b, result), (across, down))


def batched(product: Product, chip: Chip) -> Cycles:
    """Each core takes tiles of the result, and fetches a row and a column of tiles for each."""
    a, b, result, fidelity, *_ = product
    own, inner = ceil_div(math.prod(result.grid), chip.cores), a.grid[1]
    fetched = inner * (tile_bytes(a.storage) + tile_bytes(b.storage)) + tile_bytes(result.storage)
    cycles = Cycles(
        tensix=own * inner * (CYCLES_PER_TILE[fidelity] + 4),
        movers=STARTUP + own * inner * 110,
        noc=own * fetched / chip.link_rate,
    )
    passes = tiles(result.shape[-1]), tiles(result.shape[-2])
    return with_traffic(cycles, chip, (a, b, result), passes)
