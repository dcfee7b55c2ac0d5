"""Exact ops on axes long enough for TT-NN to pick another kernel, or to work in pieces."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_like_jax, sample

F32, BF16, I32 = np.float32, jnp.bfloat16, np.int32
SHAPES = {"wide": (2, 50_257), "tall": (4_099, 3), "square": (515, 259)}


def moves(x, index):
    rows, columns = (index % size for size in x.shape)
    return [
        *(x.T, x.reshape(x.shape[::-1]), x[1:, 1::2], x[::-1, ::-1], jnp.pad(x, 1)),
        *(jnp.concatenate([x, x[:1]]), jnp.concatenate([x, x[:, :1]], 1)),
        *(x[rows], x[:, columns], lax.dynamic_slice(x, (rows[0], columns[0]), (2, 2))),
        *(x.at[rows[:1]].set(x[-1]), x.at[:, columns[:2]].set(x[:, :1])),
    ]


def reductions(x, index):
    whole = x if x.dtype == I32 else jnp.sign(x).astype(F32)
    return [
        found
        for axis in (0, 1)
        for found in (x.max(axis), x.argmin(axis), (x > 0).sum(axis), whole.sum(axis))
    ] + [jnp.cumsum(whole.ravel()[:5_000]), lax.top_k(x.ravel()[:3_000], 5)]


@pytest.mark.parametrize("dtype", [F32, BF16, I32])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("function", [moves, reductions])
def test_exact(function, shape, dtype, device):
    arrays = sample(SHAPES[shape], dtype), sample(40, I32)
    assert_like_jax(function, *arrays, device=device, tolerance=0)


@pytest.mark.parametrize("dtype", [F32, BF16, I32])
def test_many_parts_join(dtype, device):
    def shuffled(x):
        return [jnp.concatenate(jnp.split(x, 70, axis)[::-1], axis) for axis in (0, 1)]

    assert_like_jax(shuffled, sample((70, 140), dtype), device=device, tolerance=0)


@pytest.mark.slow
def test_an_image_that_is_pooled_in_slices(device):
    def pooled(x):
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")

    assert_like_jax(pooled, sample((1, 1024, 1024, 64), BF16), device=device, tolerance=0)
