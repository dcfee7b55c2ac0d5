"""Scans and binary search, which are kernels of our own."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax import lax
from support import assert_like_jax, calls, sample, with_specials
from torch_frontend.comparing import Function

import ttweave
from ttweave.frontends.torch.arrays import to_tensor

BF16, F32, I32 = jnp.bfloat16, np.float32, np.int32


@pytest.mark.parametrize("shape", [(2, 35, 300), (3, 17000)], ids=str)
def test_integer_scans_are_exact(shape, device):
    def scans(x, bits):
        along = [jnp.cumsum(x, axis) for axis in range(x.ndim)]
        return along, jnp.cumprod(x | 1, -1), lax.cummin(x, 1), lax.cummax(bits, 1, reverse=True)

    assert_like_jax(scans, sample(shape, I32), sample(shape, np.uint32), device=device)


def test_float_scans_pass_special_values_on(device):
    def scans(x):
        return jnp.cumsum(x, 1), jnp.cumprod(x / 8 + 1, 1), lax.cummax(x, 1), lax.cummin(x, 1)

    x = sample((6, 600), F32)
    x[0, 300], x[1, 17], x[2, 255], x[2, 400], x[3, 0] = np.nan, np.inf, -np.inf, np.inf, -np.nan
    assert_like_jax(scans, x, device=device)


@pytest.mark.parametrize("shape", [(33, 16000), (1, 500_001)], ids=str)
def test_a_running_sum_does_not_drift(shape, device):
    x = np.full(shape, 0.1, F32)
    (sums,) = ttweave.compile(lambda x: jnp.cumsum(x, 1), x).load(device).run(x)
    np.testing.assert_allclose(sums, np.cumsum(x, 1, np.float64), 3e-7)


def test_a_bfloat16_sum_is_rounded_once(device):
    x, ones = np.eye(32, dtype=BF16), np.ones((32, 1500), BF16)
    (sums,) = ttweave.compile(lambda x, y: jnp.cumsum(x @ y, 1), x, ones).load(device).run(x, ones)
    assert sums.tobytes() == np.cumsum(ones, 1, F32).astype(BF16).tobytes()


def assert_like_torch(function, *arrays, device):
    tensors = list(map(to_tensor, arrays))
    results = ttweave.compile(Function(function), *tensors).load(device).run(*arrays)
    for actual, expected in zip(results, function(*tensors), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("dtype", [F32, BF16, np.int8], ids=["f32", "bf16", "i8"])
def test_a_search_agrees_with_torch(dtype, device):
    def searches(edges, x):
        order = edges[0].flip(0).argsort()
        return (
            torch.searchsorted(edges, x),
            torch.searchsorted(edges, x, right=True),
            torch.bucketize(x.reshape(2, -1), edges[1]),
            torch.searchsorted(edges[0].flip(0), x[0, 0], sorter=order),
            torch.searchsorted(edges[0, :0], x),
        )

    drawn = sample if dtype is np.int8 else with_specials
    edges, x = np.sort(drawn((3, 70), dtype).astype(F32)).astype(dtype), drawn((3, 90), dtype, 1)
    x[:, :20] = edges[:, 20:40]
    assert_like_torch(searches, edges, x, device=device)


def test_a_search_among_more_edges_than_l1_holds(device):
    edges, x = np.sort(sample((100_000,), F32)), sample((5000,), F32, 1)
    assert_like_torch(lambda *arrays: [torch.searchsorted(*arrays)], edges, x, device=device)


def test_the_calls_do_not_grow_with_the_size():
    x = torch.zeros(512, 4096)
    assert calls(ttweave.compile(Function(torch.searchsorted), x, x)) == 2
    assert calls(ttweave.compile(Function(lambda x: x.cumsum(1)), x)) == 2
