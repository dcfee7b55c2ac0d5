"""Norms, and the blocks that networks are built from."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import lax
from torch.nn import functional as F

from ttweave.canonical_ir.types import BF16
from ttweave.conformance.case import Case, Function, Input, reals, weights
from ttweave.conformance.cases.common import X, dense, layer, linear, rsqrt, silu, transposed
from ttweave.conformance.cases.windows import IMAGE, forge_conv, jax_conv
from ttweave.conformance.forge_writer import op

_AFFINE, _CHANNEL_AFFINE = ([weights(n, low=0.5, high=1.5), weights(n)] for n in (40, 8))
_STATISTICS = [weights(8), weights(8, low=0.5, high=1.5), *_CHANNEL_AFFINE]
_KERNEL = weights(8, 8, 3, 3)


def _jax_layer_norm(x: Any, weight: Any, bias: Any, epsilon: float = 1e-5) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt(x.var(-1, keepdims=True) + epsilon) * weight + bias


def _torch_layer_norm(x: Any, weight: Any, bias: Any, epsilon: float = 1e-5) -> Any:
    return F.layer_norm(x, weight.shape, weight, bias, epsilon)


def _jax_rms_norm(x: Any, epsilon: float = 1e-6) -> Any:
    return x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + epsilon)


def _forge_rms_norm(x: Any, epsilon: float = 1e-6) -> Any:
    mean_square = op.ReduceAvg(op.Multiply(x, x), dim=-1, keep_dim=True)
    return op.Multiply(x, rsqrt(op.Add(mean_square, epsilon)))


def _forge_standardized(x: Any) -> Any:
    centred = op.Subtract(x, op.ReduceAvg(x, dim=-1, keep_dim=True))
    variance = op.ReduceAvg(op.Multiply(centred, centred), dim=-1, keep_dim=True)
    return op.Multiply(centred, rsqrt(op.Add(variance, 1e-5)))


def _jax_batch_norm(x: Any, *statistics: Any) -> Any:
    mean, variance, weight, bias = (each[:, None, None] for each in statistics)
    return (x - mean) * (lax.rsqrt(variance + 1e-5) * weight) + bias


def _forge_batch_norm(x: Any, mean: Any, variance: Any, weight: Any, bias: Any) -> Any:
    return op.Batchnorm(x, weight, bias, mean, variance, epsilon=1e-5)


def _group_norm(name: str, groups: int, in_torch: Function) -> Case:
    def in_jax(x: Any, weight: Any, bias: Any) -> Any:
        normed = jax.nn.standardize(x.reshape(2, groups, -1), epsilon=1e-5).reshape(x.shape)
        return normed * weight[:, None, None] + bias[:, None, None]

    def in_forge(x: Any, weight: Any, bias: Any) -> Any:
        rows = op.Reshape(x, shape=(2, groups, math.prod(IMAGE.shape[1:]) // groups))
        normed = op.Reshape(_forge_standardized(rows), shape=IMAGE.shape)
        weight, bias = (op.Reshape(each, shape=(8, 1, 1)) for each in (weight, bias))
        return op.Add(op.Multiply(normed, weight), bias)

    return Case(name, [IMAGE, *_CHANNEL_AFFINE], in_jax, in_torch, in_forge)


def _mlp(apply: Function, activation: Function) -> Function:
    return lambda x, *w: apply(activation(apply(x, *w[:2])), *w[2:])


def _residual_conv(conv: Function, norm: Function, relu: Function, add: Function) -> Function:
    def block(x: Any, *w: Any) -> Any:
        inner = relu(norm(conv(x, w[0], padding=(1, 1)), *w[1:5]))
        return relu(add(norm(conv(inner, w[5], padding=(1, 1)), *w[6:]), x))

    return block


def _inverted_residual(conv: Function, relu6: Function, add: Function) -> Function:
    def block(x: Any, *w: Any) -> Any:
        wide = relu6(conv(relu6(conv(x, *w[:2])), *w[2:4], padding=(1, 1), groups=16))
        return add(conv(wide, *w[4:]), x)

    return block


def _lstm_cell(
    project: Function, split: Function, sigmoid: Function, tanh: Function, add: Function,
    multiply: Function,
) -> Function:  # fmt: skip
    def cell(x: Any, hidden: Any, state: Any, *w: Any) -> tuple[Any, Any]:
        enter, keep, new, leave = split(add(project(x, *w[:2]), project(hidden, *w[2:])))
        state = add(multiply(sigmoid(keep), state), multiply(sigmoid(enter), tanh(new)))
        return multiply(sigmoid(leave), tanh(state)), state

    return cell


def _forge_quarters(x: Any) -> list[Any]:
    return [op.Index(x, dim=-1, start=at, stop=at + 16, stride=1) for at in range(0, 64, 16)]


def _in_float32(function: Function) -> Function:
    """JAX's layers widen half floats for a norm, as Torch's kernel does."""
    return lambda *given: function(*(x.astype(jnp.float32) for x in given)).astype(given[0].dtype)


def _in_bfloat16(*inputs: Input) -> list[Input]:
    return [each._replace(dtype=BF16) for each in inputs]


# fmt: off
NORMS = [
    Case("layer_norm", [X, *_AFFINE], _jax_layer_norm, _torch_layer_norm, op.Layernorm),
    Case("layer_norm_epsilon", [X, *_AFFINE], partial(_jax_layer_norm, epsilon=1e-12),
         partial(_torch_layer_norm, epsilon=1e-12), partial(op.Layernorm, epsilon=1e-12)),
    Case("layer_norm_one_token", [reals(1, 1, 40), *_AFFINE], _jax_layer_norm, _torch_layer_norm,
         op.Layernorm),
    Case("layer_norm_bf16", _in_bfloat16(X, *_AFFINE), _in_float32(_jax_layer_norm),
         _torch_layer_norm, op.Layernorm),
    Case("layer_norm_plain", [X], partial(jax.nn.standardize, epsilon=1e-5),
         lambda x: F.layer_norm(x, (40,)), _forge_standardized),
    Case("layer_norm_without_bias", [X, _AFFINE[0]],
         lambda x, weight: jax.nn.standardize(x, epsilon=1e-5) * weight,
         lambda x, weight: F.layer_norm(x, (40,), weight),
         lambda x, weight: op.Multiply(_forge_standardized(x), weight)),
    Case("layer_norm_two_axes", [X], partial(jax.nn.standardize, axis=(1, 2), epsilon=1e-5),
         lambda x: F.layer_norm(x, (6, 40)),
         lambda x: op.Reshape(_forge_standardized(op.Reshape(x, shape=(2, 240))), shape=X.shape)),
    Case("rms_norm", [X, _AFFINE[0]], lambda x, weight: _jax_rms_norm(x) * weight,
         lambda x, weight: F.rms_norm(x, (40,), weight, 1e-6),
         lambda x, weight: op.Multiply(weight, _forge_rms_norm(x))),
    Case("rms_norm_epsilon", [X], partial(_jax_rms_norm, epsilon=1e-5),
         lambda x: F.rms_norm(x, (40,), eps=1e-5), partial(_forge_rms_norm, epsilon=1e-5)),
    Case("rms_norm_plain", [X], _jax_rms_norm, lambda x: F.rms_norm(x, (40,), eps=1e-6),
         _forge_rms_norm),
    Case("rms_norm_bf16", [X._replace(dtype=BF16)],
         lambda x: _jax_rms_norm(x.astype(jnp.float32)).astype(x.dtype),
         lambda x: F.rms_norm(x.float(), (40,), eps=1e-6).to(x.dtype),
         lambda x: op.Cast(_forge_rms_norm(op.Cast(x, dtype=torch.float32)), dtype=torch.bfloat16)),
    Case("batch_norm", [IMAGE, *_STATISTICS], _jax_batch_norm, F.batch_norm, _forge_batch_norm),
    _group_norm("group_norm", 2, lambda x, *affine: F.group_norm(x, 2, *affine)),
    _group_norm("instance_norm", 8, lambda x, w, b: F.instance_norm(x, weight=w, bias=b)),
]

BLOCKS = [
    Case("mlp_relu", [X, *layer(64, 40), *layer(40, 64)], _mlp(dense, jax.nn.relu),
         _mlp(F.linear, F.relu), _mlp(linear, op.Relu)),
    Case("mlp_gelu", [X, *layer(64, 40), *layer(40, 64)],
         _mlp(dense, partial(jax.nn.gelu, approximate=False)), _mlp(F.linear, F.gelu),
         _mlp(linear, op.Gelu)),
    Case("mlp_bf16", _in_bfloat16(X, *layer(64, 40), *layer(40, 64)), _mlp(dense, jax.nn.silu),
         _mlp(F.linear, F.silu), _mlp(linear, silu)),
    Case("lstm_cell", [reals(2, 40), reals(2, 16), reals(2, 16), *layer(64, 40), *layer(64, 16)],
         _lstm_cell(dense, partial(jnp.split, indices_or_sections=4, axis=-1), jax.nn.sigmoid,
                    jnp.tanh, jnp.add, jnp.multiply),
         lambda x, hidden, state, *w: torch.lstm_cell(x, (hidden, state), *w[::2], *w[1::2]),
         _lstm_cell(linear, _forge_quarters, op.Sigmoid, op.Tanh, op.Add, op.Multiply)),
    Case("swiglu", [X, weights(40, 64), weights(40, 64), weights(64, 40)],
         lambda x, gate, up, down: (jax.nn.silu(x @ gate) * (x @ up)) @ down,
         lambda x, gate, up, down: (F.silu(x @ gate) * (x @ up)) @ down,
         lambda x, gate, up, down: op.Matmul(
             op.Multiply(silu(op.Matmul(x, gate)), op.Matmul(x, up)), down)),
    Case("residual_norm", [X, *layer(40, 40), *_AFFINE],
         lambda x, w, b, *affine: _jax_layer_norm(x + dense(x, w, b), *affine),
         lambda x, w, b, *affine: _torch_layer_norm(x + F.linear(x, w, b), *affine),
         lambda x, w, b, *affine: op.Layernorm(op.Add(x, linear(x, w, b)), *affine)),
    Case("conv_batch_norm_relu", [IMAGE, _KERNEL, *_STATISTICS],
         lambda x, w, *rest: jax.nn.relu(_jax_batch_norm(jax_conv(x, w), *rest)),
         lambda x, w, *rest: F.relu(F.batch_norm(F.conv2d(x, w), *rest)),
         lambda x, w, *rest: op.Relu(_forge_batch_norm(forge_conv(x, w), *rest))),
    Case("residual_conv", [IMAGE, *[_KERNEL, *_STATISTICS] * 2],
         _residual_conv(jax_conv, _jax_batch_norm, jax.nn.relu, jnp.add),
         _residual_conv(F.conv2d, F.batch_norm, F.relu, torch.add),
         _residual_conv(forge_conv, _forge_batch_norm, op.Relu, op.Add)),
    Case("inverted_residual",
         [IMAGE, weights(16, 8, 1, 1), weights(16), weights(16, 1, 3, 3), weights(16),
          weights(8, 16, 1, 1), weights(8)],
         _inverted_residual(jax_conv, jax.nn.relu6, jnp.add),
         _inverted_residual(F.conv2d, F.relu6, torch.add),
         _inverted_residual(forge_conv, partial(op.Clip, min=0.0, max=6.0), op.Add)),
    Case("upsample_and_join", [reals(2, 4, 5, 6), reals(2, 4, 10, 12), _KERNEL],
         lambda x, skip, w: jax_conv(
             jnp.concatenate([jax.image.resize(x, skip.shape, "nearest"), skip], 1), w),
         lambda x, skip, w: F.conv2d(torch.cat([F.interpolate(x, scale_factor=2), skip], 1), w),
         lambda x, skip, w: forge_conv(
             op.Concatenate(op.Resize2d(x, sizes=[10, 12], mode="nearest"), skip, axis=1), w)),
    Case("patch_embedding",
         [reals(1, 3, 16, 16), weights(40, 3, 4, 4), weights(40), weights(16, 40)],
         lambda x, w, b, places: jax_conv(x, w, b, stride=(4, 4)).reshape(1, 40, 16).mT + places,
         lambda x, w, b, places: F.conv2d(x, w, b, stride=4).flatten(2).mT + places,
         lambda x, w, b, places: op.Add(transposed(op.Reshape(
             forge_conv(x, w, b, stride=(4, 4)), shape=(1, 40, 16))), places)),
    Case("squeeze_excite", [IMAGE, weights(8, 8, 1, 1), weights(8)],
         lambda x, *w: x * jax.nn.sigmoid(jax_conv(x.mean((2, 3), keepdims=True), *w)),
         lambda x, *w: x * F.conv2d(F.adaptive_avg_pool2d(x, 1), *w).sigmoid(),
         lambda x, *w: op.Multiply(x, op.Sigmoid(
             forge_conv(op.AvgPool2d(x, kernel_size=[10, 12], padding=0), *w)))),
    Case("classifier", [IMAGE, *layer(10, 8)],
         lambda x, *w: jax.nn.softmax(dense(x.mean((2, 3)), *w)),
         lambda x, *w: F.linear(F.adaptive_avg_pool2d(x, 1).flatten(1), *w).softmax(-1),
         lambda x, *w: op.Softmax(linear(op.Reshape(
             op.AvgPool2d(x, kernel_size=[10, 12], padding=0), shape=(2, 8)), *w), dim=-1)),
]
# fmt: on
