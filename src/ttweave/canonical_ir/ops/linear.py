"""Matrix products, and the 2-D window ops, which are channels-last."""

from collections.abc import Iterator
from functools import cache, reduce
from typing import Any

import numpy as np

from ttweave.canonical_ir.op import Op, require
from ttweave.canonical_ir.ops.pointwise import broadcast_shape
from ttweave.canonical_ir.types import Array, Shape, TensorType, tensor_type


@cache
def _matmul_type(a: TensorType, b: TensorType) -> TensorType:
    """`b` is a matrix, or has `a`'s rank; then leading axes of size 1 broadcast."""
    require(a.dtype is b.dtype and not a.dtype.is_bool, "matmul needs one number type", a, b)
    require(a.rank >= 2 and b.rank in (2, a.rank), "matmul needs matrices", a, b)
    require(a.shape[-1] == b.shape[-2], "matmul's inner sizes differ", a, b)
    batch = a.shape[:-2]
    if b.rank > 2:
        batch = broadcast_shape(tensor_type(batch, a.dtype), tensor_type(b.shape[:-2], a.dtype))
    return tensor_type((*batch, a.shape[-2], b.shape[-1]), a.dtype)


def _matmul(a: Array, b: Array) -> Any:
    if b.ndim == 2 and a.size:  # one BLAS call, where NumPy would loop over the batch
        return (a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[1])
    return a @ b


def _linear_type(a: TensorType, b: TensorType, bias: TensorType) -> TensorType:
    fits = b.rank == 2 and bias is tensor_type(b.shape[1:], b.dtype)
    require(fits, "linear needs a matrix, and one bias for each of its columns", b, bias)
    return _matmul_type(a, b)


def _linear(a: Array, b: Array, bias: Array) -> Any:
    product = _matmul(a, b)
    product += bias
    return product


def window_count(size: int, window: int, stride: int, dilation: int) -> int:
    """How many windows fit along an axis whose `size` includes its padding."""
    return max(0, (size - (window - 1) * dilation - 1) // stride + 1)


def window_counts(
    shape: Shape, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape
) -> tuple[int, int]:
    """`padding` is top, left, bottom, right."""
    counts = [len(shape), len(kernel), len(stride), len(padding), len(dilation)]
    fits = counts == [4, 2, 2, 4, 2] and min(*kernel, *stride, *dilation) > 0 <= min(padding)
    require(fits, "not a 2-D window over NHWC", shape, kernel, stride, padding, dilation)
    height, width = (
        window_count(shape[i + 1] + padding[i] + padding[i + 2], kernel[i], stride[i], dilation[i])
        for i in (0, 1)
    )
    return height, width


def window_taps(
    x: Array, fill: float, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape
) -> Iterator[Array]:
    """For each position in the window, the input that it meets at every output pixel."""
    height, width = window_counts(x.shape, kernel, stride, padding, dilation)
    if any(padding):
        x = np.pad(x, [(0, 0), padding[::2], padding[1::2], (0, 0)], constant_values=fill)
    for row, column in np.ndindex(*kernel):
        tap = x[:, row * dilation[0] :: stride[0], column * dilation[1] :: stride[1]]
        yield tap[:, :height, :width]


def _conv_type(
    x: TensorType, weight: TensorType, *bias: TensorType, groups: int, **window: Shape
) -> TensorType:
    """NHWC input, OIHW weight, and an optional 1x1x1xO bias."""
    require(x.dtype is weight.dtype and x.dtype.is_float, "conv2d needs one float type", x, weight)
    height, width = window_counts(x.shape, weight.shape[2:], **window)
    filters, channels = weight.shape[:2]
    fits = channels * groups == x.shape[3] and filters % groups == 0
    require(fits, f"channels do not match in {groups} groups", x, weight)
    expected = tensor_type((1, 1, 1, filters), x.dtype)
    require(bias in ((), (expected,)), f"the bias must be {expected}", *bias)
    return tensor_type((x.shape[0], height, width, filters), x.dtype)


def _conv(x: Array, weight: Array, *bias: Array, groups: int, **window: Shape) -> Any:
    filters, channels = weight.shape[:2]
    taps = list(window_taps(x, 0, weight.shape[2:], **window))
    by_tap = weight.transpose(0, 2, 3, 1).reshape(filters, len(taps), channels)
    if channels == 1 and filters == groups:
        result = sum(tap * by_tap[:, i, 0] for i, tap in enumerate(taps))
    else:
        parts = []
        for group, kernels in enumerate(np.split(by_tap, groups)):
            own = [tap[..., group * channels : (group + 1) * channels] for tap in taps]
            columns = own[0] if len(own) == 1 else np.concatenate(own, -1)
            parts.append(_matmul(columns, kernels.reshape(len(kernels), -1).T))
        result = parts[0] if groups == 1 else np.concatenate(parts, -1)
    for row in bias:
        result += row
    return result


def _max_pool_type(x: TensorType, **window: Shape) -> TensorType:
    require(x.dtype.is_float, "max_pool2d takes floats", x)
    return tensor_type((x.shape[0], *window_counts(x.shape, **window), x.shape[3]), x.dtype)


_WINDOW = {"stride": "i32 array", "padding": "i32 array", "dilation": "i32 array"}

MATMUL = Op("matmul", _matmul_type, _matmul)
LINEAR = Op("linear", _linear_type, _linear)
CONV2D = Op("conv2d", _conv_type, _conv, {**_WINDOW, "groups": "i32"})
MAX_POOL2D = Op(
    "max_pool2d",
    _max_pool_type,
    lambda x, **window: reduce(np.maximum, window_taps(x, -np.inf, **window)),
    {**_WINDOW, "kernel": "i32 array"},
)
