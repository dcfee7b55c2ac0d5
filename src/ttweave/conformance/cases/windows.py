"""Convolutions, pools and resizing."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import lax
from torch.nn import functional as F

from ttweave.canonical_ir.types import F16
from ttweave.conformance.case import Case, Input, Lacks, reals, weights
from ttweave.conformance.cases.common import transposed
from ttweave.conformance.forge_writer import op

type Pair = tuple[int, int]
IMAGE, _SIGNAL = reals(2, 8, 10, 12), reals(2, 8, 20)
_KERNEL = weights(16, 8, 3, 3)


def jax_conv(
    x: Any, w: Any, *bias: Any, stride: Pair = (1, 1), padding: Pair = (0, 0),
    dilation: Pair = (1, 1), groups: int = 1,
) -> Any:  # fmt: skip
    edges = [(width, width) for width in padding]
    y = lax.conv_general_dilated(x, w, stride, edges, None, dilation, feature_group_count=groups)
    return y + bias[0][:, None, None] if bias else y


def forge_conv(
    x: Any, w: Any, *bias: Any, stride: Pair = (1, 1), padding: Pair = (0, 0),
    dilation: Pair = (1, 1), groups: int = 1, channel_last: bool = False,
) -> Any:  # fmt: skip
    """The generator adds the bias with an op of its own."""
    y = op.Conv2d(
        x, w, stride=list(stride), padding=list(padding * 2), dilation=list(dilation),
        groups=groups, channel_last=channel_last,
    )  # fmt: skip
    return op.Add(y, op.Unsqueeze(op.Unsqueeze(bias[0], dim=1), dim=1)) if bias else y


def _conv(name: str, *inputs: Input, **how: Any) -> Case:
    in_jax, in_torch, forge = (partial(f, **how) for f in (jax_conv, F.conv2d, forge_conv))
    return Case(f"conv2d{name}", inputs, in_jax, in_torch, forge)


def _conv_transpose(name: str, size: int, stride: int, padding: int) -> Case:
    edges = [(size - 1 - padding,) * 2] * 2
    return Case(
        f"conv_transpose{name}",
        [IMAGE, weights(8, 16, size, size)],
        lambda x, w: lax.conv_transpose(
            x, w, (stride, stride), edges, None, ("NCHW", "OIHW", "NCHW"), transpose_kernel=True
        ),
        partial(F.conv_transpose2d, stride=stride, padding=padding),
        partial(op.Conv2dTranspose, stride=stride, padding=padding, channel_last=False),
    )


def _slide(window: Pair, stride: Pair, padding: Pair, overhang: int = 0) -> list[Any]:
    edges = [(width, width + overhang) for width in padding]
    return [(1, 1, *window), (1, 1, *stride), [(0, 0), (0, 0), *edges]]


def _max_pool(
    name: str, window: Pair, stride: Pair, padding: Pair = (0, 0), *, dilation: int = 1,
    ceil_mode: bool = False,
) -> Case:  # fmt: skip
    """JAX has no ceil mode; its users pad the far edges."""
    slide = _slide(window, stride, padding, overhang=1 if ceil_mode else 0)
    gaps = (1, 1, dilation, dilation)
    how = {"kernel_size": window, "stride": stride, "dilation": dilation, "ceil_mode": ceil_mode}
    return Case(
        f"max_pool{name}",
        [IMAGE],
        lambda x: lax.reduce_window(x, -jnp.inf, lax.max, *slide, window_dilation=gaps),
        partial(F.max_pool2d, padding=padding, **how),
        partial(op.MaxPool2d, padding=[padding[1]] * 2 + [padding[0]] * 2, **how),
    )


def _avg_pool(name: str, size: int, stride: int, padding: int, count_padding: bool = True) -> Case:
    def total(x: Any) -> Any:
        return lax.reduce_window(
            x, 0.0, lax.add, *_slide((size,) * 2, (stride,) * 2, (padding,) * 2)
        )

    how = {"kernel_size": size, "stride": stride, "count_include_pad": count_padding}
    return Case(
        f"avg_pool{name}",
        [IMAGE],
        lambda x: total(x) / (size * size if count_padding else total(jnp.ones_like(x))),
        partial(F.avg_pool2d, padding=padding, **how),
        partial(op.AvgPool2d, padding=[padding] * 4, **how),
    )


def _resize(name: str, in_jax: str, mode: str) -> Case:
    return Case(
        f"resize_{name}",
        [IMAGE],
        lambda x: jax.image.resize(x, (2, 8, 20, 24), in_jax),
        partial(F.interpolate, scale_factor=2, mode=mode),
        partial(op.Resize2d, sizes=[20, 24], mode=mode),
    )


def _forge_conv1d(x: Any, w: Any) -> Any:
    plane = forge_conv(op.Unsqueeze(x, dim=2), op.Unsqueeze(w, dim=2), padding=(0, 1))
    return op.Squeeze(plane, dim=2)


def _forge_oihw(hwio: Any) -> Any:
    return transposed(op.Transpose(op.Transpose(hwio, dim0=0, dim1=3), dim0=1, dim1=2))


# fmt: off
CONVOLUTIONS = [
    _conv("", IMAGE, _KERNEL),
    _conv("_bias", IMAGE, _KERNEL, weights(16), padding=(1, 1)),
    _conv("_pointwise", IMAGE, weights(16, 8, 1, 1)),
    _conv("_strided", IMAGE, _KERNEL, stride=(2, 2), padding=(1, 1)),
    _conv("_oblong", IMAGE, weights(16, 8, 1, 5), stride=(2, 1), padding=(0, 2)),
    _conv("_dilated", IMAGE, _KERNEL, dilation=(2, 2), padding=(2, 2)),
    _conv("_grouped", IMAGE, weights(16, 4, 3, 3), groups=2),
    _conv("_depthwise", IMAGE, weights(8, 1, 3, 3), weights(8), groups=8, padding=(1, 1)),
    _conv("_patches", reals(1, 3, 16, 16), weights(32, 3, 4, 4), weights(32), stride=(4, 4)),
    _conv("_batch_of_one", reals(1, 8, 10, 12), _KERNEL, weights(16), padding=(1, 1)),
    _conv("_one_channel", reals(2, 1, 10, 12), weights(16, 1, 3, 3)),
    _conv("_one_filter", IMAGE, weights(1, 8, 3, 3), weights(1)),
    _conv("_whole_image", IMAGE, weights(16, 8, 10, 12)),
    _conv("_f16", IMAGE._replace(dtype=F16), _KERNEL._replace(dtype=F16)),
    Case("conv2d_uneven_padding", [IMAGE, _KERNEL], lambda x, w: lax.conv(x, w, (2, 2), "SAME"),
         lambda x, w: F.conv2d(F.pad(x, (0, 1, 0, 1)), w, stride=2),
         partial(op.Conv2d, stride=2, padding=[0, 0, 1, 1], channel_last=False)),
    Case("conv2d_channels_last", [reals(2, 10, 12, 8), weights(3, 3, 8, 16)],
         partial(lax.conv_general_dilated, window_strides=(1, 1), padding="SAME",
                 dimension_numbers=("NHWC", "HWIO", "NHWC")),
         lambda x, w: F.conv2d(x.movedim(3, 1), w.permute(3, 2, 0, 1), padding=1).movedim(1, 3),
         lambda x, w: forge_conv(x, _forge_oihw(w), padding=(1, 1), channel_last=True)),
    Case("conv1d", [_SIGNAL, weights(16, 8, 3)], lambda x, w: lax.conv(x, w, (1,), "SAME"),
         partial(F.conv1d, padding=1), _forge_conv1d),
    Case("conv3d", [reals(1, 4, 4, 6, 6), weights(8, 4, 2, 3, 3)],
         lambda x, w: lax.conv(x, w, (1, 1, 1), "VALID"), F.conv3d, Lacks("a 3-D convolution")),
    _conv_transpose("", 2, 2, 0),
    _conv_transpose("_padded", 4, 2, 1),
]

POOLS = [
    _max_pool("", (2, 2), (2, 2)),
    _max_pool("_padded", (3, 3), (2, 2), (1, 1)),
    _max_pool("_oblong", (3, 2), (1, 2), (1, 0)),
    _max_pool("_dilated", (2, 2), (1, 1), dilation=2),
    _max_pool("_ceil", (3, 3), (2, 2), ceil_mode=True),
    Case("max_pool1d", [_SIGNAL],
         lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3), (1, 1, 2), "VALID"),
         partial(F.max_pool1d, kernel_size=3, stride=2),
         partial(op.MaxPool1d, kernel_size=3, stride=2)),
    _max_pool("_batch_of_one", (2, 2), (2, 2))._replace(inputs=[reals(1, 8, 10, 12)]),
    _max_pool("_one_channel", (2, 2), (2, 2))._replace(inputs=[reals(2, 1, 10, 12)]),
    _max_pool("_whole_image", (10, 12), (1, 1)),
    _avg_pool("", 2, 2, 0),
    _avg_pool("_padded", 3, 2, 1),
    _avg_pool("_padding_not_counted", 3, 1, 1, count_padding=False),
    Case("avg_pool_global", [IMAGE], lambda x: x.mean((2, 3), keepdims=True),
         torch.nn.AdaptiveAvgPool2d(1), partial(op.AvgPool2d, kernel_size=[10, 12], padding=0)),
    _resize("nearest", "nearest", "nearest"),
    _resize("bilinear", "linear", "bilinear"),
]
# fmt: on
