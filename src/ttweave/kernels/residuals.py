"""The kernel for `relu(a + b)` in bfloat16, which ends a residual block. TT-NN can fuse the two,
but the binary format cannot ask for that. It works on shards where they lie."""

from functools import cache, lru_cache, partial

from ttweave.canonical_ir import ops
from ttweave.device_ir.chip import Chip, ceil_div, tile_bytes
from ttweave.device_ir.launch import COMPUTE, READER, WRITER, Buffer, Kernel, Launch
from ttweave.device_ir.program import BFLOAT16, TILE, Spec
from ttweave.device_ir.region import Operation, Region
from ttweave.device_ir.timing import Cycles
from ttweave.kernels.text import filled, mover

_STEPS = Operation(ops.ADD.name, "bf16", (0, 1)), Operation(ops.RELU.name, "bf16", (2,))
_REGION = Region(("bf16", "bf16"), _STEPS, (3,))
_PAGES = 8


@cache
def _sources() -> dict[str, str]:
    return {
        READER: mover("residual_mover.cpp", reads=True),
        WRITER: mover("residual_mover.cpp", reads=False),
        COMPUTE: filled("residual_compute.cpp"),
    }


@lru_cache(1024)
def residual_launch(specs: tuple[Spec, ...], chip: Chip) -> Launch:
    """The tensors have one shape, and those that are sharded have the same shards."""
    (rows, columns), tile = specs[0].grid, tile_bytes(BFLOAT16)
    if shards := next((spec.shards for spec in specs if spec.shards), None):
        cores, (height, width) = shards.cores, (size // TILE for size in shards.shape)
    else:
        rows, columns, width = rows * columns, 1, 1
        height = ceil_div(rows, chip.cores)
        cores = chip.first_cores(ceil_div(rows, height))
    sharded, own = [bool(spec.shards) for spec in specs], height * width
    flags = sum(flag << n for n, flag in enumerate(sharded))
    arguments = cores[0][2] + 1, rows, height, columns, width, flags
    buffers = tuple(
        Buffer(BFLOAT16, tile, own, tensor=n) if flag else Buffer(BFLOAT16, tile, _PAGES)
        for n, flag in enumerate(sharded)
    )
    cycles = Cycles(
        movers=300 + own * 60 * max(2 - sum(sharded[:2]), 1 - sharded[2]),
        threads=450 + own * 40,
        noc=own * (3 - sum(sharded)) * tile / chip.link_rate,
    )
    kernels = tuple(Kernel(role, text, arguments) for role, text in _sources().items())
    for_shards = partial(residual_launch, chip=chip)
    return Launch(_REGION, cores, kernels, buffers, cycles=cycles, for_shards=for_shards)
