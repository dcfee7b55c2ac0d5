"""Normalisations that are not over the trailing axes."""

import math

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt


def _affine(x: Value, weight: Value | None, bias: Value | None, axis: int) -> Value:
    x = x * tt.channel_vector(tt.cast(weight, x.dtype), x, axis) if weight else x
    return x + tt.channel_vector(tt.cast(bias, x.dtype), x, axis) if bias else x


def batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    weight: Value | None,
    bias: Value | None,
    epsilon: float,
    axis: int = 1,
) -> Value:
    """With given statistics: a scale and a shift for each channel, which fold into weights."""
    scale = tt.rsqrt(tt.widened(variance) + epsilon)
    scale = scale * tt.cast(weight, scale.dtype) if weight else scale
    return _affine(_affine(x, None, -mean, axis), scale, bias, axis)


def group_norm(
    x: Value, groups: int, weight: Value | None, bias: Value | None, epsilon: float
) -> Value:
    """For N, C, spatial.... One group for each channel is instance normalisation."""
    rows = tt.reshape(x, [x.shape[0], groups, math.prod(x.shape[1:]) // groups])
    return _affine(tt.reshape(tt.layer_norm(rows, None, None, epsilon), x.shape), weight, bias, 1)
