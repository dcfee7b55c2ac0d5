"""Small networks in JAX, with weights that the compiler sees as constants."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


class Weights:
    def __init__(self, dtype):
        self.rng, self.dtype = np.random.default_rng(0), dtype

    def __call__(self, *shape, scale=None, mean=0.0):
        scale = shape[0] ** -0.5 if scale is None else scale
        return (mean + scale * self.rng.standard_normal(shape)).astype(self.dtype)


def layer_norm(x, w):
    h = x.astype(jnp.float32)
    h = h - h.mean(-1, keepdims=True)
    h = (h * lax.rsqrt((h * h).mean(-1, keepdims=True) + 1e-5)).astype(x.dtype)
    return h * w(x.shape[-1], scale=0.1, mean=1) + w(x.shape[-1], scale=0.1)


def rms_norm(x, w):
    h = x.astype(jnp.float32)
    h = (h * lax.rsqrt((h * h).mean(-1, keepdims=True) + 1e-5)).astype(x.dtype)
    return h * w(x.shape[-1], scale=0.1, mean=1)


def dense(x, w, width):
    return x @ w(x.shape[-1], width) + w(width, scale=0.1)


def heads(x, size):
    return x.reshape(*x.shape[:2], -1, size).swapaxes(1, 2)


def attend(q, k, v, keep):
    k, v = (jnp.repeat(t, q.shape[1] // t.shape[1], 1) for t in (k, v))
    scores = jnp.where(keep, q @ k.swapaxes(2, 3) * q.shape[3] ** -0.5, jnp.finfo(q.dtype).min)
    mixed = jax.nn.softmax(scores.astype(jnp.float32)).astype(q.dtype) @ v
    return mixed.swapaxes(1, 2).reshape(len(q), q.shape[2], -1)


def encoder(dtype, layers=2):
    """Takes token numbers below 3000, and a padding mask."""

    def forward(tokens, mask):
        w = Weights(dtype)
        x = jnp.asarray(w(3000, 64, scale=1))[tokens] + w(tokens.shape[1], 64, scale=0.3)
        for _ in range(layers):
            q, k, v = (heads(dense(x, w, 64), 32) for _ in range(3))
            x = layer_norm(x + dense(attend(q, k, v, mask[:, None, None] != 0), w, 64), w)
            hidden = jax.nn.gelu(dense(x, w, 128), approximate=False)
            x = layer_norm(x + dense(hidden, w, 64), w)
        return x

    return forward


def decoder(dtype, layers=2):
    """Takes embeddings of width 128. It has rotary positions and grouped heads."""

    def forward(x):
        w, length = Weights(dtype), x.shape[1]
        angle = np.arange(length)[:, None] * 1e4 ** -np.tile(np.arange(32) / 32, 2)
        cos, sin = np.cos(angle).astype(dtype), np.sin(angle).astype(dtype)

        def rotate(t):
            return t * cos + jnp.concatenate([-t[..., 32:], t[..., :32]], -1) * sin

        for _ in range(layers):
            h = rms_norm(x, w)
            q, k, v = (heads(h @ w(128, width), 64) for width in (128, 64, 64))
            x = x + attend(rotate(q), rotate(k), v, np.tri(length, dtype=bool)) @ w(128, 128)
            h = rms_norm(x, w)
            x = x + (jax.nn.silu(h @ w(128, 160)) * (h @ w(128, 160))) @ w(160, 128)
        return jax.nn.gelu(dense(rms_norm(x, w), w, 40))

    return forward


def resnet(dtype):
    """Takes NCHW images of three channels. It has two residual blocks."""

    def forward(image):
        w = Weights(dtype)

        def conv_bn(x, width, size, stride=1):
            kernel = w(width, x.shape[1], size, size, scale=(x.shape[1] * size * size) ** -0.5)
            x = lax.conv_general_dilated(x, kernel, (stride, stride), [(size // 2,) * 2] * 2)
            mean, shift = w(width, 1, 1, scale=0.1), w(width, 1, 1, scale=0.1)
            variance = w(width, 1, 1, scale=0.1, mean=1)
            return (x - mean) * lax.rsqrt(variance + dtype(1e-5)) + shift

        x = jax.nn.relu(conv_bn(image, 16, 3, 2))
        edges = [(0, 0), (0, 0), (1, 1), (1, 1)]
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), edges)
        x = jax.nn.relu(x + conv_bn(jax.nn.relu(conv_bn(x, 16, 3)), 16, 3))
        x = jax.nn.relu(conv_bn(x, 32, 1, 2) + conv_bn(jax.nn.relu6(conv_bn(x, 32, 3, 2)), 32, 3))
        return dense(x.mean((2, 3)), w, 10)

    return forward
