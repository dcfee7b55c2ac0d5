"""Convolutions, pools and upsampling. TTIR's are channels-last; Forge's say which they are."""

import math
from collections.abc import Callable, Sequence

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.frontends.decompositions import pooling, products, resize
from ttweave.frontends.decompositions.windows import Pool, Window
from ttweave.frontends.limits import MAX_TABLE, MAX_WINDOW, check_shape, within
from ttweave.frontends.ttir.converter import Ints, converts
from ttweave.frontends.ttir.ops.promotion import alike, as_float


def per_axis(name: str, sizes: Ints, count: int, least: int = 1) -> Ints:
    fits = len(sizes) in (1, count) and least <= min(sizes) and max(sizes) <= MAX_WINDOW
    require(fits, f"{name} needs {count} sizes from {least} to {MAX_WINDOW}", list(sizes))
    return sizes * (count // len(sizes))


def _edges(padding: Ints, count: int) -> tuple[tuple[int, int], ...]:
    """One width, one for each axis, or all the low ones and then all the high ones."""
    widths = per_axis("padding", padding * 2 if len(padding) == count else padding, 2 * count, 0)
    return tuple(zip(widths[:count], widths[count:], strict=True))


def _channels_first(x: Value, order: Ints, apply: Callable[[Value], Value]) -> Value:
    """Applies a function of N, C, spatial... to a tensor that has those axes at `order`."""
    fits = sorted(order) == [*range(x.rank)]
    require(fits, f"the input needs {len(order)} axes, at {list(order)}", x.type)
    return tt.permute(apply(tt.permute(x, order)), tt.inverse(order))


def _order(channel_last: bool, *axes: int) -> Ints:
    return axes if channel_last else tuple(range(len(axes)))


def _convolution(
    x: Value,
    weight: Value,
    bias: Value | None,
    order: Ints,
    *,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: int,
    output_padding: Ints | None = None,
) -> Value:
    count = len(order) - 2
    fits = weight.rank == len(order) and weight.size and groups > 0 and not weight.shape[0] % groups
    require(
        fits, f"the weight needs {len(order)} axes, and to divide into groups", weight.type, groups
    )
    stride, dilation = per_axis("stride", stride, count), per_axis("dilation", dilation, count)
    if count > 2 or not (x.dtype.is_float or weight.dtype.is_float):
        within(math.prod(weight.shape[2:]), MAX_WINDOW, "the size of the kernel")
    edges, dtype = _edges(padding, count), x.dtype
    x, weight = alike(x, weight)
    bias = bias and tt.cast(bias, x.dtype)

    def convolve(x: Value) -> Value:
        channels = weight.shape[1] * groups if output_padding is None else weight.shape[0]
        require(x.shape[1] == channels and x.size, "the channels do not match", x.type, weight.type)
        if output_padding is None:
            Window(weight.shape[2:], stride, edges, dilation).require_fit(x)
            return products.convolution(
                x, weight, bias, stride=stride, edges=edges, dilation=dilation, groups=groups
            )
        check_shape((*x.shape[:2], *(n * gap for n, gap in zip(x.shape[2:], stride, strict=True))))
        return products.conv_transpose(
            x, weight, bias, stride=stride, edges=edges, dilation=dilation, groups=groups,
            output_padding=per_axis("output_padding", output_padding, count, 0),
        )  # fmt: skip

    convolved = _channels_first(x, order, convolve)
    return tt.cast(convolved, dtype) if dtype.is_float else convolved


@converts("conv1d")
def conv1d(
    x: Value, weight: Value, bias: Value | None = None, *, stride: Ints, padding: Ints,
    dilation: Ints, groups: int, batch_dim: int = 0, length_dim: int = 1, channel_dim: int = 2,
) -> Value:  # fmt: skip
    order = batch_dim, channel_dim, length_dim
    return _convolution(
        x, weight, bias, order, stride=stride, padding=padding, dilation=dilation, groups=groups
    )


@converts("conv2d")
def conv2d(
    x: Value, weight: Value, bias: Value | None = None, *, stride: Ints, padding: Ints,
    dilation: Ints, groups: int, batch_dim: int = 0, height_dim: int = 1, width_dim: int = 2,
    channel_dim: int = 3, channel_last: bool = True,
) -> Value:  # fmt: skip
    order = _order(channel_last, batch_dim, channel_dim, height_dim, width_dim)
    return _convolution(
        x, weight, bias, order, stride=stride, padding=padding, dilation=dilation, groups=groups
    )


@converts("conv3d")
def conv3d(
    x: Value, weight: Value, bias: Value | None = None, *, stride: Ints, padding: Ints,
    groups: int, batch_dim: int = 0, depth_dim: int = 1, height_dim: int = 2, width_dim: int = 3,
    channel_dim: int = 4, padding_mode: str = "zeros",
) -> Value:  # fmt: skip
    require(padding_mode == "zeros", "conv3d supports padding with zeros only", padding_mode)
    order = batch_dim, channel_dim, depth_dim, height_dim, width_dim
    return _convolution(
        x, weight, bias, order, stride=stride, padding=padding, dilation=(1,), groups=groups
    )


@converts("conv_transpose2d")
def conv_transpose2d(
    x: Value, weight: Value, bias: Value | None = None, *, stride: Ints, padding: Ints,
    dilation: Ints, groups: int, output_padding: Ints = (0,), batch_dim: int = 0,
    height_dim: int = 1, width_dim: int = 2, channel_dim: int = 3, channel_last: bool = True,
) -> Value:  # fmt: skip
    order = _order(channel_last, batch_dim, channel_dim, height_dim, width_dim)
    return _convolution(
        x, weight, bias, order, stride=stride, padding=padding, dilation=dilation, groups=groups,
        output_padding=output_padding,
    )  # fmt: skip


def _read_pool(
    x: Value, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> Pool:
    """A 2-D pool over an NCHW input."""
    require(x.size, "a pool needs a non-empty input", x.type)
    within(max(x.shape[2:]), MAX_TABLE, "the length of a pooled axis")
    edges = _edges(padding, 2)
    kernel, stride = per_axis("kernel", kernel, 2), per_axis("stride", stride, 2)
    declared = Window(kernel, stride, edges, per_axis("dilation", dilation, 2))
    pool = Pool(x.shape, declared, ceil_mode=ceil_mode)
    pool.window.require_fit(x)
    return pool


@converts("max_pool2d", kernel_size="kernel")
def max_pool2d(
    x: Value, *, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints = (1,),
    ceil_mode: bool = False, channel_last: bool = True,
) -> Value:  # fmt: skip
    def pool(x: Value) -> Value:
        window = _read_pool(x, kernel, stride, padding, dilation, ceil_mode).window
        return pooling.max_pool(x, *window.over_all_axes(x.rank))

    return _channels_first(x, _order(channel_last, 0, 3, 1, 2), pool)


@converts("avg_pool2d", kernel_size="kernel")
def avg_pool2d(
    x: Value, *, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints = (1,),
    ceil_mode: bool = False, count_include_pad: bool = True, channel_last: bool = True,
) -> Value:  # fmt: skip
    x = as_float(x)
    order = _order(channel_last, 0, 3, 1, 2)

    def pool(x: Value) -> Value:
        if x.shape[2:] in (kernel, kernel * 2) and set(padding) == {0} and set(dilation) == {1}:
            return tt.mean(x, (2, 3), keep=True)
        windows = _read_pool(x, kernel, stride, padding, dilation, ceil_mode)
        total = pooling.sum_pool(tt.widened(x), *windows.window.over_all_axes(x.rank))
        divisors = windows.divisors(count_padding=count_include_pad)
        rows, columns = (  # ceil_mode does not count a last window that starts in the padding
            counts[:-1] if ceil_mode and starts[-1] >= size else counts
            for counts, starts, size in zip(divisors, windows.starts(), windows.sizes, strict=True)
        )
        heights = tt.unbroadcast(x.graph.constant(rows[:, None], total.dtype))
        widths = tt.unbroadcast(x.graph.constant(columns[None, :], total.dtype))
        return tt.cast(total / (heights * widths), x.dtype)

    return _channels_first(x, order, pool)


_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear"}


def resized(
    x: Value, sizes: Sequence[int], mode: str, *, align_corners: bool, channel_last: bool
) -> Value:
    """Torch's `interpolate` over the spatial axes."""
    require(mode in _MODES, f"the mode must be one of {', '.join(_MODES)}", mode)
    fits = x.rank == len(sizes) + 2 and min(sizes, default=0) > 0
    require(fits, "a resize needs a positive size for each spatial axis", list(sizes), x.type)
    within(max(*sizes, *x.shape), MAX_TABLE, "the length of a resized axis")
    check_shape((x.shape[0], x.shape[-1 if channel_last else 1], *sizes))
    axes = range(1, x.rank - 1) if channel_last else range(2, x.rank)
    return resize.interpolate(x, sizes, _MODES[mode], align_corners=align_corners, axes=axes)


@converts("upsample2d")
def upsample2d(
    x: Value, *, scale_factor: Ints, mode: str = "nearest", channel_last: bool = True
) -> Value:
    require(x.rank == 4, "upsample2d needs rank 4", x.type)
    plane = x.shape[1:3] if channel_last else x.shape[2:]
    sizes = [n * k for n, k in zip(plane, per_axis("scale_factor", scale_factor, 2), strict=True)]
    return resized(x, sizes, mode, align_corners=False, channel_last=channel_last)
