"""The kernel for a global pool in bfloat16: the sum or the mean of each image's pixels, where the
pixels of the whole batch are the rows of one matrix. A unit of work is one image's column of tiles.
"""

from functools import cache, lru_cache

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.types import Shape
from ttweave.device_ir.chip import Chip, ceil_div, tile_bytes
from ttweave.device_ir.launch import COMPUTE, READER, WRITER, Buffer, Kernel, Launch
from ttweave.device_ir.program import BFLOAT16, TILE, tiles
from ttweave.device_ir.region import Operation, Region
from ttweave.device_ir.timing import Cycles
from ttweave.kernels.text import float_bits, mover, share, source
from ttweave.kernels.vector_code import compute_source

_BUFFERS = tuple(Buffer(BFLOAT16, tile_bytes(BFLOAT16), pages) for pages in (1, 16, 2))


@cache
def _sources() -> dict[str, str]:
    return {
        READER: mover("pooling_reader.cpp"),
        WRITER: mover("pooling_writer.cpp"),
        COMPUTE: compute_source("pooling_compute.cpp", [source("pooling.h")], 1, _BUFFERS, {}),
    }


@lru_cache(256)
def pooling_launch(op: Op, shape: Shape, chip: Chip) -> Launch:
    """The result has a row for each image."""
    images, pixels, channels = shape
    cores, dealt = share(units := images * tiles(channels), chip)
    scale = float_bits(1 / pixels if op is ops.MEAN else 1)
    arguments = *dealt, pixels, tiles(channels), scale
    steps = (
        Operation(ops.RESHAPE.name, "f32", (0,), (("shape", shape),)),
        Operation(op.name, "f32", (1,), (("dim_arg", (1,)), ("keep_dim", False))),
        Operation(ops.TYPECAST.name, "bf16", (2,)),
    )
    own, bands = ceil_div(units, chip.cores), pixels / TILE + 1
    cycles = Cycles(
        tensix=own * (100 + 40 * bands),
        movers=450 + own * (130 + 38 * bands),
        noc=own * (bands + 1) * tile_bytes(BFLOAT16) / chip.link_rate,
    )
    kernels = tuple(Kernel(role, text, arguments) for role, text in _sources().items())
    return Launch(Region(("f32",), steps, (3,)), cores, kernels, _BUFFERS, cycles=cycles)
