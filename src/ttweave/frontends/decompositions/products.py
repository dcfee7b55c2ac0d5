"""General contractions and convolutions, as matmul and conv2d."""

import math
from collections.abc import Sequence

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import F32, ints
from ttweave.frontends.decompositions.windows import Window

Axes = Sequence[int]

_FAR_APART = 4
_FEW_TAPS = 8


def dot_general(a: Value, b: Value, contract: tuple[Axes, Axes], batch: tuple[Axes, Axes]) -> Value:
    """The result's axes are the batch axes, then `a`'s free axes, then `b`'s."""
    free_a = [i for i in range(a.rank) if i not in (*contract[0], *batch[0])]
    free_b = [i for i in range(b.rank) if i not in (*contract[1], *batch[1])]
    outer = [a.shape[i] for i in batch[0]]
    rows, columns = [a.shape[i] for i in free_a], [b.shape[i] for i in free_b]
    inner = math.prod(a.shape[i] for i in contract[0])
    pairs = sorted(zip(*contract, strict=True))  # any order gives the same sum
    a = tt.permute(a, [*batch[0], *free_a, *(i for i, _ in pairs)])
    b = tt.permute(b, [*batch[1], *(i for _, i in pairs), *free_b])
    a = tt.reshape(a, [*outer, math.prod(rows), inner] if outer else [*(rows or [1]), inner])
    b = tt.reshape(b, [*outer, inner, math.prod(columns)])
    if a.dtype.is_bool:
        return tt.reshape(tt.matmul(_counted(a), _counted(b)) > 0, outer + rows + columns)
    return tt.reshape(tt.matmul(a, b), outer + rows + columns)


def _counted(flags: Value) -> Value:
    return tt.where(flags, tt.full(flags.graph, (), 1, F32), 0)


def convolution(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    stride: Axes,
    edges: tt.Edges,
    dilation: Axes,
    groups: int = 1,
    input_dilation: Axes | None = None,
) -> Value:
    """Any number of spatial axes. Input and result are N, C, spatial...; the weight is
    O, I/groups, spatial.... `edges` has a (low, high) pair for each spatial axis."""
    require(x.rank == weight.rank == len(stride) + 2, "ranks do not match", x.type, weight.type)
    spread = list(input_dilation or [1] * len(stride))
    result = _convolve_spread(
        tt.moveaxis(x, 1, -1), weight, list(stride), list(edges), list(dilation), spread, groups
    )
    return tt.moveaxis(result + tt.reshape(bias, [-1]) if bias else result, -1, 1)


def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    stride: Axes,
    edges: tt.Edges,
    dilation: Axes,
    output_padding: Axes,
    groups: int = 1,
) -> Value:
    """As `convolution`, with Torch's and ONNX's weight: I, O/groups, spatial...."""
    inputs, outputs, *kernel = weight.shape
    weight = tt.flip(weight, range(2, weight.rank))
    group_axis = [groups] if groups > 1 else []
    grouped = tt.reshape(weight, [*group_axis, inputs // groups, outputs, *kernel])
    weight = tt.transpose(grouped, -weight.rank, 1 - weight.rank)
    weight = tt.reshape(weight, [groups * outputs, inputs // groups, *kernel])
    reach = [(size - 1) * gap for size, gap in zip(kernel, dilation, strict=True)]
    full = [
        (far - low, far - high + extra)
        for far, (low, high), extra in zip(reach, edges, output_padding, strict=True)
    ]
    return convolution(
        x, weight, bias, stride=[1] * len(kernel), edges=full, dilation=dilation, groups=groups,
        input_dilation=stride,
    )  # fmt: skip


def _convolve_spread(
    x: Value,
    weight: Value,
    stride: list[int],
    edges: list[Axes],
    dilation: list[int],
    spread: list[int],
    groups: int,
) -> Value:
    """Channels-last, on an image whose pixels are `spread` apart, with zeros between them.

    Where they are far apart, the zeros are not made. Results that are `gap` apart meet pixels with
    the same taps, so each of the `gap` phases is a shorter filter on the image as it is.
    """
    apart = [i for i, gap in enumerate(spread) if gap >= _FAR_APART and dilation[i] == 1]
    if not (apart and x.size and weight.size):
        x = tt.pad(x, [(0, 0)] * x.rank, 0, [0, *(gap - 1 for gap in spread), 0])
        convolve = _convolve if x.dtype.is_float else _convolve_by_taps
        return convolve(x, weight, stride, edges, dilation, groups)
    i, *_ = apart
    gap, step, (low, high), size = spread[i], stride[i], edges[i], weight.shape[2 + i]
    taps = -(-size // gap)
    stride, spread = ([*each[:i], 1, *each[i + 1 :]] for each in (stride, spread))
    edges = [*edges[:i], (taps - 1, taps - 1), *edges[i + 1 :]]
    phases = _phases(weight, 2 + i, gap, groups)
    result = _convolve_spread(x, phases, stride, edges, dilation, spread, groups)
    pixels, filters = result.shape[:-1], weight.shape[0]
    outer, inner = math.prod(pixels[: i + 2]), math.prod(pixels[i + 2 :])
    result = tt.reshape(result, [outer, inner, groups, gap, filters // groups])
    length = pixels[i + 1] * gap
    result = tt.reshape(
        tt.permute(result, [0, 3, 1, 2, 4]), [*pixels[: i + 1], length, *pixels[i + 2 :], filters]
    )
    # That has every window that meets the image, and a few more at the end.
    wanted = (x.shape[i + 1] - 1) * gap + low + high + 2 - size
    before = low - (size - 1)
    result = tt.pad_axis(result, i + 1, before, max(0, wanted) - before - length)
    return tt.slice_axis(result, i + 1, 0, None, step)


def _phases(weight: Value, axis: int, gap: int, groups: int) -> Value:
    """Within each group, the filters of each phase in turn. Phase p has the last tap but p, and
    every `gap`-th before it."""
    shape = weight.shape
    taps = -(-shape[axis] // gap)
    before, after = math.prod(shape[1:axis]), math.prod(shape[axis + 1 :])
    rows = tt.reshape(weight, [shape[0] * before, shape[axis] * after])
    rows = tt.pad_axis(rows, 1, (taps * gap - shape[axis]) * after, 0)
    split = tt.reshape(rows, [groups, -1, gap, after] if after > 1 else [groups, -1, gap])
    moved = tt.flip(tt.transpose(split, 1, 2), 1)
    return tt.reshape(moved, [shape[0] * gap, *shape[1:axis], taps, *shape[axis + 1 :]])


def _convolve(
    x: Value, weight: Value, stride: list[int], edges: list[Axes], dilation: list[int], groups: int
) -> Value:
    """Channels-last. Missing spatial axes are added, and extra ones summed out tap by tap. Many
    taps become channels instead."""
    if len(stride) == 2:
        return tt.conv2d(x, weight, stride=stride, edges=edges, dilation=dilation, groups=groups)
    if len(stride) < 2:
        x, weight = tt.unsqueeze(x, 1), tt.unsqueeze(weight, 2)
        flat = _convolve(x, weight, [1, *stride], [(0, 0), *edges], [1, *dilation], groups)
        return tt.squeeze(flat, 1)
    if (depth := weight.shape[2]) > _FEW_TAPS and x.size:
        batch, size, *plane, channels = x.shape
        window = Window((depth,), (stride[0],), ((edges[0][0], edges[0][1]),), (dilation[0],))
        places = window.places(x.graph, [size])
        rows = tt.pad_axis(tt.reshape(x, [batch, size, -1]), 1, *edges[0])
        planes = tt.transpose(tt.take(rows, places, 1))
        planes = tt.reshape(planes, [batch * places.shape[0], *plane, channels * depth])
        kernel = tt.reshape(weight, [weight.shape[0], weight.shape[1] * depth, *weight.shape[3:]])
        result = _convolve(planes, kernel, stride[1:], edges[1:], dilation[1:], groups)
        return tt.reshape(result, [batch, places.shape[0], *result.shape[1:]])
    terms = []
    taps = tt.window_taps(tt.pad_axis(x, 1, *edges[0]), 1, weight.shape[2], stride[0], dilation[0])
    for i, tap in enumerate(taps):
        planes = tt.reshape(tap, [tap.shape[0] * tap.shape[1], *tap.shape[2:]])
        kernel = tt.squeeze(tt.slice_axis(weight, 2, i, i + 1), 2)
        term = _convolve(planes, kernel, stride[1:], edges[1:], dilation[1:], groups)
        terms.append(tt.reshape(term, tap.shape[:2] + term.shape[1:]))
    return _total(terms)


def _total(terms: Sequence[Value]) -> Value:
    """By halves, so that a running sum in bfloat16 does not outgrow its terms."""
    half = (len(terms) + 1) // 2
    return _total(terms[:half]) + _total(terms[half:]) if len(terms) > 1 else terms[0]


def _convolve_by_taps(
    x: Value, weight: Value, stride: list[int], edges: list[Axes], dilation: list[int], groups: int
) -> Value:
    """Channels-last, as one product of gathered windows: TT-NN has no integer convolution."""
    filters, channels, *kernel = weight.shape
    window = Window(ints(kernel), ints(stride), tuple((a, b) for a, b in edges), ints(dilation))
    batch, *sizes, _ = x.shape
    pixels, taps = (batch, *window.counts(sizes)), math.prod(kernel)
    image = tt.pad(x, [(0, 0), *edges, (0, 0)])
    planes = tt.reshape(image, [batch, math.prod(image.shape[1:-1]), groups * channels])
    windows = tt.transpose(tt.take(planes, window.places(x.graph, sizes), 1))
    columns = tt.reshape(windows, [math.prod(pixels), groups, channels * taps])
    kernels = tt.reshape(weight, [groups, filters // groups, channels * taps])
    grouped = dot_general(columns, kernels, ([2], [2]), ([1], [0]))
    return tt.reshape(tt.transpose(grouped, 0, 1), [*pixels, filters])


def all_taps(x: Value, window: Axes, stride: Axes, dilation: Axes) -> list[Value]:
    """`window_taps` over every axis, in row-major order of the window."""
    taps = [x]
    for axis, spec in enumerate(zip(window, stride, dilation, strict=True)):
        taps = [tap for partial in taps for tap in tt.window_taps(partial, axis, *spec)]
    return taps
