"""argmax, top-k and sort, which are kernels of our own."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax import lax
from support import assert_like_jax, assert_same_bits, calls, sample, with_specials
from torch_frontend.comparing import Function

import ttweave
from ttweave.frontends.torch.arrays import to_tensor

BF16, F32, I32 = jnp.bfloat16, np.float32, np.int32
TYPES = [BF16, F32, np.float16, I32, np.uint32, np.int8, np.bool_]


def awkward(shape, dtype):
    """Rows with ties, of one sign, in order, and with special values of either sign."""
    x = sample(shape, dtype)
    rows = x.reshape(-1, shape[-1])
    rows[0] = np.resize(rows[0, :5], shape[-1])
    rows[1] = np.sort(rows[1].astype(np.float64)).astype(dtype)
    if jnp.issubdtype(dtype, jnp.floating):
        rows[2], rows[3] = -abs(rows[2]), abs(rows[3])
        rows[2, -3:], rows[3, -3:] = (-0.0, 0, -0.0), (0, -0.0, 0)
        rows[4], rows[5, -2] = with_specials(shape[-1:], dtype), -np.nan
    return x


@pytest.mark.parametrize("dtype", TYPES, ids=lambda dtype: np.dtype(dtype).name)
def test_every_type_is_ranked_as_in_jax(dtype, device):
    @jax.jit
    def rankings(x):
        orders = jnp.argsort(x), jnp.argsort(x, descending=True), jnp.sort(x)
        return x.argmax(-1), x.argmin(-1), *orders, [] if dtype is np.bool_ else lax.top_k(x, 7)

    assert_same_bits(rankings, awkward((2, 4, 700), dtype), device=device)


@pytest.mark.parametrize("shape", [(300, 3), (3, 1, 35, 1)], ids=str)
def test_any_axis_is_ranked(shape, device):
    @jax.jit
    def rankings(x):
        return [(x.argmax(a), x.argmin(a, keepdims=True), x.argsort(a)) for a in range(x.ndim)]

    assert_same_bits(rankings, with_specials(shape, BF16), device=device)


@pytest.mark.parametrize(
    ("shape", "k"), [((6, 2048), 2048), ((7, 1100), 1025), ((6, 5001), 1500)], ids=str
)
def test_long_rankings_are_merged(shape, k, device):
    assert_same_bits(partial(lax.top_k, k=k), awkward(shape, BF16), device=device)


def test_a_row_longer_than_all_the_workers_lists_is_sorted(device):
    x = with_specials((230_001,), F32)
    assert_same_bits(lambda x: (jnp.argsort(x), x.argmin(), lax.top_k(x, 40)), x, device=device)


def test_a_vocabulary_is_ranked(device):
    x = awkward((8, 128256), BF16)
    assert_like_jax(lambda x: (x.argmax(-1), lax.top_k(x, 32)[1]), x, device=device)


def test_torch_ranks_a_nan_of_either_sign_highest(device):
    def rankings(x):
        ordered = [x.sort(stable=True, descending=down) for down in (False, True)]
        return x.argmax(1), x.argmin(1), ordered[0].indices, ordered[1].indices[:, :9]

    x = awkward((6, 300), F32)
    results = ttweave.compile(Function(rankings), to_tensor(x)).load(device).run(x)
    for actual, expected in zip(results, rankings(torch.from_numpy(x)), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("dtype", [BF16, np.int8], ids=["bf16", "i8"])
@pytest.mark.parametrize("shape", [(50,), (2, 3, 70000)], ids=str)
def test_the_calls_do_not_grow_with_the_size(shape, dtype):
    x = np.zeros(shape, dtype)
    for function, most in [
        (partial(jnp.argmax, axis=-1), 4),
        (partial(jnp.argmin, axis=-1), 4),
        (partial(lax.top_k, k=32), 6),
        (jnp.sort, 7),
    ]:
        assert calls(ttweave.compile(function, x)) <= most
