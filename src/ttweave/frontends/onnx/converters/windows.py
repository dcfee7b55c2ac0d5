"""Convolution and pooling."""

import math
from collections.abc import Callable, Sequence
from typing import TypedDict

import numpy as np

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import I64
from ttweave.errors import CompileError
from ttweave.frontends import checks
from ttweave.frontends.decompositions import pooling, products
from ttweave.frontends.decompositions.windows import Pool, Window
from ttweave.frontends.decompositions.winners import winners
from ttweave.frontends.limits import MAX_AXIS
from ttweave.frontends.onnx.converters.indexing import positions
from ttweave.frontends.onnx.registry import Call, Ints, converts, one_of
from ttweave.frontends.onnx.tensors import MAX_COMPUTED, check_shape

MAX_WINDOW = 1 << 16
_AUTO_PADS = ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")


def check_window(kernel: Sequence[int]) -> None:
    fits = min(kernel, default=0) > 0 and math.prod(kernel) <= MAX_WINDOW
    require(fits, f"a window must hold 1 to {MAX_WINDOW} elements", list(kernel))


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    """The odd element goes at the end for SAME_UPPER, and otherwise at the start."""
    low = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return low, total - low


def read_window(
    sizes: Ints,
    kernel: Ints,
    strides: Ints,
    pads: Ints,
    dilations: Ints = (),
    auto_pad: str = "NOTSET",
) -> Window:
    """From ONNX's attributes, of which the empty ones take their defaults."""
    one_of("auto_pad", auto_pad, *_AUTO_PADS)
    rank = len(sizes)
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    pads = pads if pads and auto_pad != "VALID" else (0,) * (2 * rank)
    fits = len(kernel) == len(strides) == len(dilations) == rank and len(pads) == 2 * rank
    fits = fits and all(0 < number <= MAX_AXIS for number in (*kernel, *strides, *dilations))
    require(rank and fits, f"not a window over {rank} axes", kernel, strides, pads, dilations)
    window = Window(kernel, strides, tuple(zip(pads[:rank], pads[rank:], strict=True)), dilations)
    if auto_pad.startswith("SAME"):
        spans = zip(sizes, strides, window.spans, strict=True)
        totals = [max(0, (size - 1) // step * step + span - size) for size, step, span in spans]
        window = window._replace(edges=tuple(_halves(total, auto_pad) for total in totals))
    check_shape(window.padded(sizes))
    return window


class ConvAttributes(TypedDict, total=False):
    """Those of `conv`, for the ops that hand them on to it."""

    auto_pad: str
    dilations: Ints
    group: int
    kernel_shape: Ints
    pads: Ints
    strides: Ints


def _kernel(weight: Value, kernel_shape: Ints) -> Ints:
    kernel = weight.shape[2:]
    require(kernel_shape in ((), kernel), "kernel_shape is not the weight's", kernel_shape, kernel)
    check_window(kernel)
    return kernel


@converts("Conv")
def conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    w = read_window(x.shape[2:], _kernel(weight, kernel_shape), strides, pads, dilations, auto_pad)
    return products.convolution(
        x, weight, bias, stride=w.stride, edges=w.edges, dilation=w.dilation, groups=group
    )


@converts("ConvTranspose")
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    sizes = x.shape[2:]
    w = read_window(sizes, _kernel(weight, kernel_shape), strides, pads, dilations, auto_pad)
    extra, edges = output_padding or (0,) * len(sizes), w.edges
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-len(sizes) :] or np.multiply(sizes, w.stride).tolist()
        axes = zip(sizes, w.stride, w.spans, extra, wanted, strict=True)
        totals = [(size - 1) * step + span + more - out for size, step, span, more, out in axes]
        edges = tuple(_halves(total, auto_pad) if total > 0 else (0, total) for total in totals)
    return products.conv_transpose(
        x, weight, bias, stride=w.stride, edges=edges, dilation=w.dilation, output_padding=extra,
        groups=group,
    )  # fmt: skip


def _read_pool(
    x: Value, kernel: Ints, strides: Ints, pads: Ints, dilations: Ints, auto_pad: str, ceil: int
) -> Pool:
    sizes = x.shape[2:]
    declared = read_window(sizes, kernel, strides, pads, dilations, auto_pad)
    if kernel != sizes:
        check_window(kernel)
    return Pool(x.shape, declared, ceil_mode=bool(ceil))


@converts("MaxPool")
def max_pool(
    x: Value,
    *,
    call: Call,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> tuple[Value, Value | None]:
    check_window(kernel_shape)
    pool = _read_pool(x, kernel_shape, strides, pads, dilations, auto_pad, ceil_mode)
    pooled = pooling.max_pool(x, *pool.window.over_all_axes(x.rank))
    return pooled, _max_positions(x, pool, storage_order) if call.wants(1) else None


def _max_positions(x: Value, pool: Pool, column_major: int) -> Value:
    """Where in the flattened input each window first has its maximum, or -1 in padding alone."""
    for count, length in zip(pool.window.counts(pool.sizes), pool.window.kernel, strict=True):
        check_shape([count, length], MAX_COMPUTED)
    taps, spatial = pool.taps(), range(2, x.rank)
    coordinates = [positions(x, 0), positions(x, 1), *winners(x, taps, "first", 2)]
    order = [0, 1, *(reversed(spatial) if column_major else spatial)]
    place = tt.linear_index([coordinates[axis] for axis in order], [x.shape[a] for a in order])
    for axis, rows in enumerate(taps, 2):
        if not (meets := rows.max(1) >= 0).all():
            place = tt.where(tt.channel_vector(x.graph.constant(meets), x, axis), place, -1)
    return tt.cast(place, I64)


@converts("AveragePool")
def average_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    pool = _read_pool(x, kernel_shape, strides, pads, dilations, auto_pad, ceil_mode)
    # What ceil_mode adds is not padding to Torch and onnxruntime, but is to ONNX's reference.
    # A plain window may come from Torch and follows it. Nothing settles a dilated one.
    if count_include_pad and pool.window != pool.declared and max(pool.window.dilation) > 1:
        raise CompileError(
            "runtimes disagree on whether a dilated window counts what ceil_mode makes it "
            "overhang; write the overhang as pads, or set count_include_pad to 0"
        )
    total = pooling.sum_pool(tt.widened(x), *pool.window.over_all_axes(x.rank))
    for count, length in zip(total.shape[2:], kernel_shape, strict=True):
        check_shape([count, length], MAX_COMPUTED)
    divisor = tt.full(x.graph, (), 1, total.dtype)
    for axis, counts in enumerate(pool.divisors(count_padding=bool(count_include_pad)), 2):
        counted = x.graph.constant(np.maximum(counts, 1), total.dtype)
        divisor *= tt.unbroadcast(tt.channel_vector(counted, total, axis))
    return tt.cast(total / divisor, x.dtype)


def p_norm(x: Value, p: int, total: Callable[[Value], Value]) -> Value:
    """`total` sums over whatever the norm is taken of."""
    require(p > 0, "p must be positive", p)
    wide = tt.widened(x)
    if p == 1:
        return total(tt.abs(wide))
    if p == 2:
        return tt.sqrt(total(wide * wide))
    return tt.power(total(tt.power(tt.abs(wide), p)), 1 / p)


@converts("LpPool")
def lp_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    pool = _read_pool(x, kernel_shape, strides, pads, dilations, auto_pad, ceil_mode)
    window = pool.window.over_all_axes(x.rank)
    return tt.cast(p_norm(x, p, lambda terms: pooling.sum_pool(terms, *window)), x.dtype)


@converts("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return tt.mean(x, range(2, x.rank), keep=True)


@converts("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return tt.max(x, range(2, x.rank), keep=True)


@converts("GlobalLpPool")
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    return tt.cast(p_norm(x, p, lambda terms: tt.sum(terms, range(2, x.rank), keep=True)), x.dtype)


@converts("MaxUnpool")
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Ints = (),
    *,
    call: Call,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    w = read_window(x.shape[2:], kernel_shape, strides, (0,) * len(pads))
    cut = [sum(pads[axis :: len(w.kernel)]) for axis in range(len(w.kernel))]
    axes = zip(x.shape[2:], w.stride, w.kernel, cut, strict=True)
    shape = output_shape or (*x.shape[:2], *((n - 1) * step + k - c for n, step, k, c in axes))
    check_shape(shape)
    zeros = tt.full(x.graph, [math.prod(shape)], 0, x.dtype)
    return tt.reshape(tt.put(zeros, checks.index(indices, zeros.size), x), shape)


@converts("Col2Im")
def columns_to_image(
    x: Value,
    image_shape: Ints,
    block_shape: Ints,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    check_window(block_shape)
    w = read_window(image_shape, block_shape, strides, pads, dilations)
    counts, padded = w.counts(image_shape), w.padded(image_shape)
    require(x.shape[2:] == (math.prod(counts),), "the blocks do not tile the image", x.type, counts)
    blocks = tt.widened(tt.reshape(x, (x.shape[0], -1, math.prod(block_shape), x.shape[2])))
    check_shape([*blocks.shape[:2], *padded])
    zeros = tt.full(x.graph, (*blocks.shape[:2], math.prod(padded)), 0, blocks.dtype)
    total = tt.put(zeros, tt.transpose(w.places(x.graph, image_shape)), blocks, 2, "sum")
    image = tt.reshape(tt.cast(total, x.dtype), (*blocks.shape[:2], *padded))
    return tt.pad(image, [(-low, -high) for low, high in w.over_all_axes(image.rank).edges])
