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


def test_a_root_that_is_compared_is_correctly_rounded(device):
    x = np.abs(sample((64, 64), F32)) * F32(2) ** (sample((64, 64), np.int8) // 2)
    x.flat[:5] = [0, -0.0, np.inf, -1, np.nan]
    x[1] = np.nextafter(F32(2) ** np.arange(-32, 32, dtype=F32), 0)
    x[2] = np.nextafter(F32(2) ** np.arange(-32, 32, dtype=F32), np.inf)
    with np.errstate(invalid="ignore"):
        root = np.sqrt(x)
    (same,) = run(lambda x, root: jnp.sqrt(x) == root, x, root, device=device)
    np.testing.assert_array_equal(same, ~np.isnan(root))


def test_a_whole_power_is_not_a_step_short(device):
    x, y = np.meshgrid(np.arange(-12, 13, dtype=F32), np.arange(7, dtype=F32))
    x[0, :4], y[0, :4] = [10, 6.5, 2, -3], [9, 0.5, -1, 15]
    (result,) = run(lambda x, y: (x**y).astype(np.int32), x, y, device=device)
    np.testing.assert_array_equal(result, (x.astype(float) ** y).astype(np.int32))


@pytest.mark.parametrize("base", [2, 10])
def test_a_logarithm_is_whole_just_at_the_powers_of_its_base(base, device):
    torch = pytest.importorskip("torch")
    logarithm = getattr(torch, f"log{base}")

    class Steps(torch.nn.Module):
        def forward(self, x):
            return logarithm(x).floor(), logarithm(x).ceil()

    powers = float(base) ** np.arange(-37, 38)
    near = powers[(powers > 1) & (powers < 2e5)]
    others = [0, -1, np.inf, np.nan, 3e38, 1.5e-38, *range(1, 1100)]
    x = torch.tensor([*powers, *(near - 1), *(near + 1), *others], dtype=torch.float32)
    results = ttweave.compile(Steps(), x).load(device).run(x.numpy())
    for result, expected in zip(results, Steps()(x), strict=True):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.skipif(not hasattr(lax, "fma"), reason="this JAX has no fma")
def test_a_fused_multiply_add_rounds_once(device):
    a, b = sample((2, 32, 32), F32)
    a.flat[0] = np.inf
    for c in (-(a * b), sample((32, 32), F32, 1)):
        (result,) = run(lax.fma, a, b, c, device=device)
        np.testing.assert_allclose(result, lax.fma(a, b, c), 2e-7)


def test_a_quotient_that_stays_a_float_is_one_kernel():
    assert ttnn_ops(ttweave.compile(lambda x: x / 3, sample((2, 8), F32)))["generic"] == 1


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


EXTREMES = np.array(
    [1.2e-38, 4.1e-37, 1e-33, 1e-20, 0.7, 1, 41, 1e20, 1e35, 1e37, 2.0**126, 1e38, 2e38, -3.4e38],
    F32,
)


def test_quotients_and_roots_hold_to_both_ends_of_the_range(device):
    def functions(a, b, xp=jnp):
        return a / b, 1 / b, a / F32(2e38), xp.sqrt(b), 1 / xp.sqrt(b), xp.arctan2(a, b)

    a, b = np.meshgrid(EXTREMES, EXTREMES)
    with np.errstate(all="ignore"):
        expected = [x.astype(F32) for x in functions(a.astype(float), b.astype(float), np)]
    for result, wanted in zip(run(functions, a, b, device=device), expected, strict=True):
        np.testing.assert_allclose(result, wanted, 4e-7, np.finfo(F32).tiny)


def test_decisive_quotients_and_roots_hold_there_too(device):
    a, b = np.meshgrid(EXTREMES, np.abs(EXTREMES))
    with np.errstate(all="ignore"):
        quotient = a / b
    normal = np.abs(quotient) >= np.finfo(F32).tiny
    arrays = a, b, quotient, np.sqrt(b)
    for same in run(lambda a, b, q, r: (a / b == q, jnp.sqrt(b) == r), *arrays, device=device):
        assert same[normal].all()


def test_a_remainder_is_exact_whatever_the_quotient(device):
    a, b = sample((2, 32, 32), F32) * F32(2) ** (sample((2, 32, 32), np.int8) * F32(0.75)).round()
    a[:8] = b[:8] * np.arange(1, 33, dtype=F32) ** 4  # just beside a multiple
    a[8, :6], b[8, :6] = [0, 3e38, np.inf, 1, 1, np.nan], [3, 1e-20, 2, np.inf, 0, 1]
    results = run(lambda a, b: [lax.rem(a, y) for y in (b, F32(1), F32(-360))], a, b, device=device)
    with np.errstate(invalid="ignore"):
        for result, divisor in zip(results, (b, F32(1), F32(-360)), strict=True):
            np.testing.assert_array_equal(result, np.fmod(a, divisor))
