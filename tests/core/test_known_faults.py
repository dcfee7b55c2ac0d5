"""Small graphs that other compilers got wrong, as JAX and StableHLO spell them."""

import jax
import jax.numpy as jnp
import networks
import numpy as np
import pytest
from jax import lax
from support import assert_like_jax, sample

import ttweave

F32, BF16, I32 = np.float32, jnp.bfloat16, np.int32


def run(function, *arrays, device):
    (result,) = ttweave.compile(function, *arrays).load(device).run(*arrays)
    return result.tolist()


def run_text(body, signature, *arrays, device):
    text = f"func.func @main{signature} {{\n{body}\n}}"
    (result,) = ttweave.compile(text, frontend="stablehlo").load(device).run(*arrays)
    return result.tolist()


@pytest.mark.parametrize(("terms", "total"), [([6400, 1600, 400], 8400), ([2**24, 1], 2**24 + 1)])
def test_integer_sum(terms, total, device):
    assert run(jnp.sum, np.array(terms, I32), device=device) == total


def test_float_sum_over_an_inner_axis(device):
    ones = np.ones((100, 100), F32)
    assert run(lambda x: x.sum(-2, keepdims=True), ones, device=device) == [[100] * 100]


def test_wide_constant(device):
    body = """%low = stablehlo.constant dense<1> : tensor<3xi64>
      %high = stablehlo.constant dense<9223372036854775807> : tensor<3xi64>
      %0 = stablehlo.clamp %low, %x, %high : tensor<3xi64>
      return %0 : tensor<3xi64>"""
    signature = "(%x: tensor<3xi64>) -> tensor<3xi64>"
    assert run_text(body, signature, np.zeros(3, np.int64), device=device) == [1, 1, 1]


def test_booleans_through_bytes(device):
    a, b = np.array([[0, 0, 1, 1], [0, 1, 0, 1]], bool)
    either = run(lambda a, b: (a.astype(np.uint8) | b.astype(np.uint8)) != 0, a, b, device=device)
    assert either == [False, True, True, True]


def test_argmax(device):
    assert run(jnp.argmax, np.array([49406, 320, 1125, 49407], I32), device=device) == 3


def test_integer_gather(device):
    body = """%0 = "stablehlo.gather"(%x, %i) {slice_sizes = array<i64: 1>, dimension_numbers =
        #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 0>
      } : (tensor<1xi64>, tensor<1xi64>) -> tensor<i64>
      return %0 : tensor<i64>"""
    signature = "(%x: tensor<1xi64>, %i: tensor<1xi64>) -> tensor<i64>"
    assert run_text(body, signature, np.array([1900]), np.array([0]), device=device) == 1900


def test_float_gather(device):
    table = 1000.25 + np.arange(8, dtype=F32).reshape(4, 2)
    rows = run(lambda t, i: t[i], table, np.array([3, 0], I32), device=device)
    assert rows == [[1006.25, 1007.25], [1000.25, 1001.25]]


def test_scatter_with_its_window_first(device):
    x, updates, columns = (
        sample((3, 494), I32),
        sample((3, 494), I32, 1),
        493 - np.arange(494, dtype=I32),
    )
    scattered = run(lambda x, i, u: x.at[:, i].set(u), x, columns, updates, device=device)
    assert scattered == updates[:, ::-1].tolist()


@pytest.mark.parametrize("dtype", [F32, BF16, I32])
def test_scatter_adds_repeats(dtype, device):
    arrays = np.array([0, 0, 1], I32), np.array([1, 2, 3], dtype)
    assert run(lambda i, u: jnp.zeros(2, dtype).at[i].add(u), *arrays, device=device) == [3, 3]


@pytest.mark.parametrize("dtype", [F32, BF16])
def test_padding_stays_out_of_a_reduction(dtype, device):
    assert run(lambda x: jnp.exp(x).sum(), np.zeros((1, 10), dtype), device=device) == 10


@pytest.mark.parametrize("dtype", [F32, BF16])
def test_padding_stays_out_of_a_cache(dtype, device):
    cache, rows = np.full((1, 1, 32, 4), 7, dtype), np.ones((1, 1, 28, 4), dtype)
    fill = lambda cache, rows, at: lax.dynamic_update_slice(cache, rows, (0, 0, at, 0))  # noqa: E731
    assert run(fill, cache, rows, I32(0), device=device) == [[[[1] * 4] * 28 + [[7] * 4] * 4]]


def test_a_constant_cache_shows_each_runs_own_input(device):
    def filled(x, at):
        return jnp.tile(lax.dynamic_update_slice(jnp.zeros((4, 2)), x, (at, 0)), (1, 2))

    model = ttweave.compile(filled, np.ones((1, 2), F32), I32(0)).load(device)
    for row in (1, 2):
        expected = np.zeros((4, 4), F32)
        expected[row] = row
        np.testing.assert_array_equal(model.run(np.full((1, 2), row, F32), I32(row))[0], expected)


def test_returned_broadcast(device):
    column = np.array([[1], [2]], F32)
    assert run(lambda x: jnp.broadcast_to(x, (2, 4)), column, device=device) == [[1] * 4, [2] * 4]


def max_pool(x, edges):
    return lax.reduce_window(
        x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), [(0, 0), edges, edges, (0, 0)]
    )


def test_uneven_pool_padding(device):
    image = np.arange(56 * 56, dtype=F32).reshape(1, 56, 56, 1)
    pooled = np.squeeze(run(lambda x: max_pool(x, (0, 1)), image, device=device))
    assert (pooled.shape, pooled[0, 0], pooled[-1, -1]) == ((28, 28), 114, 3135)


@pytest.mark.parametrize("dtype", [F32, BF16])
def test_a_pad_before_a_pool_counts(dtype, device):
    def padded_pool(x):
        return max_pool(jnp.pad(x, [(0, 0), (1, 0), (1, 0), (0, 0)], constant_values=5), (0, 0))

    assert np.squeeze(run(padded_pool, np.ones((1, 4, 4, 1), dtype), device=device)).tolist() == [
        [5, 5],
        [5, 1],
    ]


def test_negative_pad(device):
    assert run(lambda x: lax.pad(x, 0, [(-1, 1, 0)]), np.array([1, 2, 3], I32), device=device) == [
        2,
        3,
        0,
    ]


def test_negative_step(device):
    assert run(lambda x: x[9:0:-3], np.arange(10, dtype=I32), device=device) == [9, 6, 3]


def test_scalar_on_the_left(device):
    assert run(lambda x: 2 / x, np.array([1, 4, 8], F32), device=device) == [2, 0.5, 0.25]


@pytest.mark.parametrize("dtype", [F32, I32])
def test_remainder_takes_the_dividends_sign(dtype, device):
    assert run(lax.rem, dtype(-7), dtype(3), device=device) == -1


def _convolve(x):
    kernel = (sample((3, 3, x.shape[-1], 8), F32) / 19).astype(x.dtype)
    return lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _attend(x):
    return jax.nn.softmax(x[..., :32] @ x[..., :32].swapaxes(2, 3) / 8) @ x[..., :32]


READERS = {
    "reductions": lambda x: [
        x.mean(2),
        x.mean(3),
        x.max(3),
        x.min(2),
        jnp.cumsum(x.astype(F32), 3),
    ],
    "weight product": lambda x: x @ (sample((40, 9), F32) / 6).astype(x.dtype),
    "products": lambda x: [x @ x.swapaxes(2, 3), x.reshape(35, 40).T @ x.reshape(35, 40)],
    "convolution": _convolve,
    "pool": lambda x: max_pool(x, (1, 1)),
    "softmax": jax.nn.softmax,
    "norms": lambda x: [
        norm(x, networks.Weights(x.dtype)) for norm in (networks.layer_norm, networks.rms_norm)
    ],
    "attention": _attend,
    "gathers": lambda x: [
        jnp.take_along_axis(x, x.astype(I32), 3, mode="promise_in_bounds"),
        x[0, 0].at[x[0, 0, 0].astype(I32)].get(mode="promise_in_bounds"),
    ],
}


@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize("name", READERS)
def test_infinities_in_tile_padding_reach_no_result(name, dtype, device):
    """The reciprocal turns the padding's zeros into infinities."""
    x = (2.0 ** np.random.default_rng(0).integers(-1, 3, (1, 5, 7, 40))).astype(dtype)
    assert_like_jax(lambda x: READERS[name](1 / x), x, device=device, tolerance=0.1)
