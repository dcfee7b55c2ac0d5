"""Products, convolutions and batch norm."""

import re
from typing import Any

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import F32, Shape
from ttweave.frontends.decompositions import norms, products
from ttweave.frontends.stablehlo.converter import Site, converts, sizes

_MOST_DIGITS = re.compile("HIGHEST|lhs_precision_type = f(32|64)|num_primitive_operations = [369]")


def _in_result_type(site: Site, *operands: Value) -> list[Value]:
    """The result's type is the accumulator's. If it is the narrower, rounding comes last."""
    narrower = [x.dtype for x in operands if x.dtype.is_float and not site.dtype.holds(x.dtype)]
    dtype = max(narrower, key=lambda d: d.bits) if narrower and site.dtype.is_float else site.dtype
    return [tt.cast(x, dtype) for x in operands]


def _note_precision(site: Site, operand: Value, config: Any, algorithm: Any = None) -> None:
    """Any one float32 product that asks for the most digits gets them for the whole program."""
    if operand.dtype is F32 and _MOST_DIGITS.search(f"{config} {algorithm}"):
        site.graph.highest_precision = True


@converts("dot_general")
def dot_general(
    site: Site,
    a: Value,
    b: Value,
    *,
    dot_dimension_numbers: Any,
    precision_config: Any = None,
    algorithm: Any = None,
) -> Value:
    a, b = _in_result_type(site, a, b)
    _note_precision(site, a, precision_config, algorithm)
    product = products.dot_general(a, b, dot_dimension_numbers[:2], dot_dimension_numbers[2:])
    return tt.cast(product, site.dtype)


@converts("dot")
def dot(site: Site, a: Value, b: Value, *, precision_config: Any = None) -> Value:
    return dot_general(
        site,
        a,
        b,
        dot_dimension_numbers=([a.rank - 1], [0], [], []),
        precision_config=precision_config,
    )


@converts("convolution", "dynamic_conv")
def convolution(
    site: Site,
    x: Value,
    kernel: Value,
    *dynamic_padding: Value,
    dimension_numbers: Any,
    feature_group_count: int,
    batch_group_count: int,
    window_strides: Shape = (),
    padding: Any = None,
    lhs_dilation: Shape = (),
    rhs_dilation: Shape = (),
    window_reversal: tuple[bool, ...] = (),
    precision_config: Any = None,
) -> Value:
    x_order, kernel_order, result_order = (
        [*dimension_numbers[i : i + 2], *dimension_numbers[i + 2]] for i in (0, 3, 6)
    )
    x, kernel = _in_result_type(site, tt.permute(x, x_order), tt.permute(kernel, kernel_order))
    _note_precision(site, x, precision_config)
    kernel = tt.flip(kernel, [axis for axis, flipped in enumerate(window_reversal, 2) if flipped])
    ones = (1,) * (x.rank - 2)
    flat = (
        sizes(dynamic_padding[0])
        if dynamic_padding
        else [0, 0] * len(ones)
        if padding is None
        else padding.ravel().tolist()
    )
    if batch_group_count > 1:  # each group of the batch becomes a group of channels
        grouped = tt.reshape(x, (batch_group_count, x.shape[0] // batch_group_count, *x.shape[1:]))
        x = tt.reshape(tt.transpose(grouped, 0, 1), (grouped.shape[1], -1, *x.shape[2:]))
    result = products.convolution(
        x,
        kernel,
        stride=window_strides or ones,
        edges=list(zip(flat[::2], flat[1::2], strict=True)),
        dilation=rhs_dilation or ones,
        groups=feature_group_count * batch_group_count,
        input_dilation=lhs_dilation,
    )
    return tt.cast(tt.permute(result, tt.inverse(result_order)), site.dtype)


@converts("batch_norm_inference")
def batch_norm_inference(
    _: Site,
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    feature_index: int,
) -> Value:
    return norms.batch_norm(x, mean, variance, scale, offset, epsilon, feature_index)


@converts("batch_norm_training")
def batch_norm_training(
    _: Site, x: Value, scale: Value, offset: Value, *, epsilon: float, feature_index: int
) -> list[Value]:
    axes = [axis for axis in range(x.rank) if axis != feature_index]
    mean = tt.mean(x, axes)
    centred = x - tt.channel_vector(mean, x, feature_index)
    variance = tt.mean(centred * centred, axes)
    return [
        norms.batch_norm(x, mean, variance, scale, offset, epsilon, feature_index),
        mean,
        variance,
    ]


@converts("batch_norm_grad")
def batch_norm_grad(
    _: Site,
    x: Value,
    scale: Value,
    mean: Value,
    variance: Value,
    grad: Value,
    *,
    epsilon: float,
    feature_index: int,
) -> list[Value]:
    axes = [axis for axis in range(x.rank) if axis != feature_index]
    scale, mean, variance = (
        tt.channel_vector(v, x, feature_index) for v in (scale, mean, variance)
    )
    inverse = tt.rsqrt(variance + epsilon)
    normal = (x - mean) * inverse
    centred = (
        grad - tt.mean(grad, axes, keep=True) - normal * tt.mean(grad * normal, axes, keep=True)
    )
    return [centred * (scale * inverse), tt.sum(grad * normal, axes), tt.sum(grad, axes)]
