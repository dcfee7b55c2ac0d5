"""The kernel of a depthwise convolution in bfloat16. TT-NN's fills the filter with zeros until it
is dense, and so multiplies each channel by every other. `sources/depthwise.h` describes ours."""

import math
from functools import cache, lru_cache
from typing import NamedTuple

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir.ops.linear import window_counts
from ttweave.canonical_ir.types import BF16, Shape
from ttweave.device_ir.chip import Chip, ceil_div
from ttweave.device_ir.launch import COMPUTE, READER, WRITER, Buffer, Kernel, Launch
from ttweave.device_ir.program import BFLOAT16
from ttweave.device_ir.region import Operation, Region
from ttweave.device_ir.timing import Cycles
from ttweave.kernels.text import filled, mover, share
from ttweave.kernels.vector_code import compute_source
from ttweave.kernels.vector_ops import FLOAT, vector_op

_FACE, _TILE = 16, 64  # pixels of 16 channels
_PIXEL_BYTES = 32
_MOST_PIXELS, _MOST_TAPS = 2048, 81
_RECTIFIERS = {ops.RELU.name: 1, ops.RELU6.name: 2}  # which the packer applies


class Filter(NamedTuple):
    """`image` is NHWC, and `padding` is top, left, bottom and right."""

    image: Shape
    taps: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    @classmethod
    def of(cls, node: Value) -> Filter | None:
        """That of a convolution, if the kernel takes it."""
        (x, weight, *_), attrs = node.operands, node.attrs
        if node.dtype is not BF16 or not 1 < attrs["groups"] == x.shape[3] == node.shape[3]:
            return None
        own = cls(x.shape, weight.shape[2:], attrs["stride"], attrs["padding"], attrs["dilation"])
        fits = math.prod(own.taps) <= _MOST_TAPS and own.stride[0] * own.plane(1) <= _MOST_PIXELS
        return own if fits and min(own.padding) >= 0 else None

    @property
    def window(self) -> dict[str, Shape]:
        return {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}

    @property
    def pitch(self) -> int:
        return self.padding[1] + self.image[2] + self.padding[3]

    @property
    def reach(self) -> int:
        return (self.taps[0] - 1) * self.dilation[0] + 1

    def plane(self, lines: int) -> int:
        """The pixels of each plane of a band that gives so many lines."""
        return (lines + (self.reach - 1) // self.stride[0]) * self.pitch

    def offsets(self, lines: int) -> list[int]:
        rows = (divmod(tap * self.dilation[0], self.stride[0]) for tap in range(self.taps[0]))
        starts = [plane * self.plane(lines) + line * self.pitch for line, plane in rows]
        return [start + tap * self.dilation[1] for start in starts for tap in range(self.taps[1])]


def _tiles(f: Filter, lines: int, line: int) -> int:
    return ceil_div((lines - 1) * f.pitch + (line - 1) * f.stride[1] + 1, _TILE)


def _cycles(f: Filter, lines: int, counts: Shape, activating: int, chip: Chip) -> Cycles:
    batch, _, width, channels = f.image
    own = ceil_div(batch * ceil_div(counts[0], lines) * ceil_div(channels, _FACE), chip.cores)
    tiles, read = _tiles(f, lines, counts[1]), (lines - 1) * f.stride[0] + f.reach
    pixels, products = lines * counts[1], math.prod(f.taps) + 1
    writes = pixels if f.stride[1] > 1 else lines + pixels / _FACE
    reading = 350 + 45 * read * width / _FACE + 45 * read
    cleared = 2 * min(own, 2) * f.stride[0] * f.plane(lines)
    return Cycles(
        tensix=200 + own * tiles * (products * 33 + activating),
        movers=max(1100 + own * reading, 300 + own * (100 + 30 * writes + 2 * pixels)),
        threads=500 + own * (100 + tiles * (40 + products * 34)),
        noc=(cleared + own * (3 * read * width + pixels)) * _PIXEL_BYTES / chip.link_rate,
    )


@cache
def _sources(activation: Operation | None) -> dict[str, str]:
    code = vector_op(activation, FLOAT).code.format("x") if activation else "x"
    functions, own = [filled("activation.h", activated=code)], {"activates": bool(activation)}
    return {
        READER: mover("depthwise_reader.cpp"),
        WRITER: mover("depthwise_writer.cpp"),
        COMPUTE: compute_source("depthwise_compute.cpp", functions, 1, None, own),
    }


def _region(f: Filter, has_bias: bool, activation: Operation | None) -> Region:
    count, channels = 2 + has_bias, f.image[3]
    window = (*f.window.items(), ("groups", channels))
    steps = [
        Operation(ops.RESHAPE.name, FLOAT, (0,), (("shape", f.image),)),
        Operation(ops.PERMUTE.name, FLOAT, (1,), (("permutation", (1, 0)),)),
        Operation(ops.RESHAPE.name, FLOAT, (count + 1,), (("shape", (channels, 1, *f.taps)),)),
        Operation(ops.CONV2D.name, FLOAT, (count, count + 2, *range(2, count)), window),
    ]
    for step in filter(None, [activation, Operation(ops.TYPECAST.name, BF16.name)]):
        steps.append(step._replace(operands=(count + len(steps) - 1,)))
    return Region((FLOAT,) * count, tuple(steps), (count + len(steps) - 1,))


@lru_cache(1024)
def depthwise_launch(f: Filter, has_bias: bool, activation: Operation | None, chip: Chip) -> Launch:
    """Its inputs are the pixels as one matrix, a row of gains for each tap, and the bias."""
    (batch, height, width, channels), taps = f.image, math.prod(f.taps)
    counts = window_counts(f.image, f.taps, **f.window)
    rectifier = _RECTIFIERS.get(activation.op, 0) if activation else 0
    smooth = None if rectifier else activation
    activating = 32 * vector_op(smooth, FLOAT).cycles if smooth else 0
    options = {
        lines: _cycles(f, lines, counts, activating, chip)
        for lines in {ceil_div(counts[0], bands) for bands in range(1, counts[0] + 1)}
        if f.stride[0] * f.plane(lines) <= _MOST_PIXELS
    }
    lines = min(options, key=lambda lines: (max(options[lines]), -lines))
    strips, bands = ceil_div(channels, _FACE), ceil_div(counts[0], lines)
    tiles, offsets = _tiles(f, lines, counts[1]), f.offsets(lines)
    image_pages = max(f.stride[0] * f.plane(lines), max(offsets) + tiles * _TILE)
    gain_pages = 2 * _FACE * (ceil_div(taps, _FACE) + 1)
    cores, dealt = share(batch * bands * strips, chip)
    arguments = (
        *(*dealt, strips, bands, lines, height, width, *counts, *f.padding[:2], f.pitch),
        *(*f.stride, f.reach, f.plane(lines), image_pages, tiles),
        *(taps, gain_pages, int(has_bias), rectifier, *offsets),
    )
    staged = ceil_div(((lines - 1) * f.stride[0] + f.reach + 1) * width, _TILE) + 1
    buffers = (
        Buffer(BFLOAT16, _PIXEL_BYTES, 2 * image_pages),
        Buffer(BFLOAT16, _PIXEL_BYTES, 2 * gain_pages),
        *(Buffer(BFLOAT16, _TILE * _PIXEL_BYTES, pages) for pages in (2 * tiles, staged, 1)),
    )
    kernels = tuple(Kernel(role, text, arguments) for role, text in _sources(smooth).items())
    reread = min(height, (lines - 1) * f.stride[0] + f.reach) * bands / height
    return Launch(
        _region(f, has_bias, activation),
        cores,
        kernels,
        buffers,
        cycles=options[lines],
        passes=(reread, batch * bands * taps / _FACE, *[batch * bands / 32] * has_bias),
        multiply_adds=batch * math.prod(counts) * channels * taps,
    )
