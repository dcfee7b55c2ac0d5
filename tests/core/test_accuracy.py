"""Results that need more digits than TT-NN's direct kernels keep. NumPy is the reference, as XLA
divides by a constant through its reciprocal."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_agrees, assert_like_jax, sample, ttnn_ops

import ttweave

F32 = np.float32


def run(function, *arrays, device):
    return ttweave.compile(function, *arrays).load(device).run(*arrays)


def test_a_whole_quotient_is_not_a_step_short(device):
    divisors = (sample((64, 64), np.int16) | 1).astype(F32) / 64
    wholes = sample((64, 64), np.int8, 1).astype(F32)
    results = run(
        lambda a, b: (jnp.floor(a / b), (a / b).astype(np.int32)),
        wholes * divisors,
        divisors,
        device=device,
    )
    for result in results:
        np.testing.assert_array_equal(result, wholes)


def test_a_quotient_that_is_compared_is_correctly_rounded(device):
    a, b = sample((2, 64, 64), F32) * F32(2) ** (sample((2, 64, 64), np.int8) // 4)
    a.flat[:7] = [0, -0.0, 1, np.inf, 1, 3e38, 1e-30]
    b.flat[:7] = [3, 3, 0, 3, np.inf, 4, 0.5]
    with np.errstate(divide="ignore"):
        arrays = a, b, a / b, 1 / b
    for same in run(lambda a, b, q, r: (a / b == q, 1 / b == r), *arrays, device=device):
        assert same.all()


def test_a_mean_of_equal_integers_is_that_integer(device):
    wholes = np.arange(64, dtype=F32)
    rows = np.repeat(wholes[:, None], 41, 1)
    np.testing.assert_array_equal(
        run(lambda x: jnp.floor(x.mean(1)), rows, device=device)[0], wholes
    )


def test_a_quotient_that_stays_a_float_is_one_kernel():
    assert ttnn_ops(ttweave.compile(lambda x: x / 3, sample(8, F32))) == {"divide": 1}


@pytest.mark.parametrize(
    "shapes",
    [[(33, 3), (3, 3)], [(2, 3, 4, 15), (2, 1, 15, 40)], [(7,), (7,)], [(5000, 3), (3, 33)]],
    ids=str,
)
def test_a_short_product_keeps_float32s_digits(shapes, device):
    a, b = (sample(shape, F32, seed) for seed, shape in enumerate(shapes))
    assert_agrees(run(jnp.matmul, a, b, device=device)[0], a @ b, 1e-5)


def test_a_short_filter_keeps_float32s_digits(device):
    def filtered(x, taps):
        return lax.conv_general_dilated(x, taps, (2,), [(3, 1)], None, (2,), feature_group_count=5)

    arrays = sample((2, 5, 40), F32), sample((5, 1, 4), F32, 1)
    assert_like_jax(filtered, *arrays, device=device, tolerance=1e-5)
