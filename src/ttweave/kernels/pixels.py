"""The kernel that turns images of a few channels from NCHW into the shards that a convolution
reads. In tiles, TT-NN would pad each pixel to 32 channels on the way."""

import math
from functools import lru_cache

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.types import Shape
from ttweave.device_ir.chip import Chip, ceil_div
from ttweave.device_ir.launch import Launch
from ttweave.device_ir.program import BFLOAT16, L1, ROWS, Shards, Spec
from ttweave.device_ir.region import Operation, Region
from ttweave.kernels.workers import Work, launch, rounded_up

MOST_CHANNELS, CHANNELS_LAST = 8, (0, 2, 3, 1)
_CHUNK = 512


def sharded_pixels(pixels: int, channels: int, cores: int, chip: Chip) -> Spec:
    """Row-major, on about so many cores."""
    height = rounded_up(ceil_div(pixels, cores))
    shards = Shards(ROWS, (height, MOST_CHANNELS), chip.first_cores(ceil_div(pixels, height)))
    return Spec((1, 1, pixels, channels), BFLOAT16, False, L1, shards)


@lru_cache(64)
def pixels_launch(planes: Spec, shape: Shape, result: Spec, chip: Chip) -> Launch:
    """`shape` is the images' own. The `planes` have its last axis."""
    assert result.shards
    _, channels, height, width = shape
    chunk, share = min(_CHUNK, rounded_up(width)), result.shards.shape[0] // 2
    arguments = [channels, height, math.prod(shape) // channels, share, chunk]
    working = share * channels * 3.8 + 200 * channels * (share / chunk + 1)
    work = Work(("pixels.cpp",), 2 * result.cores[0], arguments, [channels * chunk], 0, working)
    steps = (
        Operation(ops.RESHAPE.name, "bf16", (0,), (("shape", shape),)),
        Operation(ops.PERMUTE.name, "bf16", (1,), (("permutation", CHANNELS_LAST),)),
    )
    return launch(work, Region(("bf16",), steps, (2,)), [planes], chip)
