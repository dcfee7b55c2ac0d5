"""Each op of a generated kernel, against NumPy in float64. The host only evaluates the region, so
it is the simulator that tests the kernels' own arithmetic."""

import math

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from random_graphs import check
from support import ttnn_ops

import ttweave

TINY, LARGEST = np.finfo(np.float32).tiny, np.finfo(np.float32).max
SPECIAL = np.float32([0, np.inf, np.nan, 1, 2, 3, 0.5, 10, TINY, LARGEST, 2**23, 2**31, 65520])
SPECIAL = np.concatenate(
    [SPECIAL, np.nextafter(np.float32([1, 1, 2, 4]), np.float32([0, 2, 0, 0]))]
)
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])
COUNT = 8192


def floats(seed):
    """Two operands: each pair of special values, ordinary numbers, and any normal float32."""
    rng = np.random.default_rng(seed)
    grid = np.stack(np.meshgrid(SPECIAL, SPECIAL)).reshape(2, -1)
    anything = np.ldexp(rng.uniform(1, 2, (2, 2048)), rng.integers(-126, 127, (2, 2048)))
    anything *= rng.choice([-1, 1], anything.shape)
    whole = rng.integers(-12, 13, (2, 512))
    usual = rng.standard_normal((2, COUNT)) * rng.choice([0.01, 1, 1, 4, 40], (2, COUNT))
    both = np.concatenate([grid, anything, whole, usual], 1)[:, :COUNT]
    return both.astype(np.float32).reshape(2, -1, 128)


def fused(functions, *arrays, **options):
    """All the functions in one kernel: their operands pass through a choice that they share."""

    def model(keep, *given):
        given = [jnp.where(keep, x, x.dtype.type(0)) for x in given]
        return [function(*given) for function in functions]

    return ttweave.compile(model, np.ones(arrays[0].shape, bool), *arrays, opt_level=0, **options)


def run_fused(functions, device, *arrays):
    executable = fused(functions, *arrays)
    assert ttnn_ops(executable).keys() == {"empty", "generic"}
    return executable.load(device).run(np.ones(arrays[0].shape, bool), *arrays)


def assert_within_places(name, actual, exact, places, floor=0.0):
    """NaNs and infinities must be the same. The device takes a denormal for zero."""
    with np.errstate(all="ignore"):
        rounded = exact.astype(np.float32)
        allowed = places * np.spacing(np.abs(rounded).clip(TINY, LARGEST / 2)) + floor
        near = np.abs(actual - (exact if places else rounded)) <= allowed
        lost = (np.abs(exact) < 2 * TINY) & (np.abs(actual) < 2 * TINY)
        wrong = ~(near | lost | (actual == rounded) | (np.isnan(actual) & np.isnan(rounded)))
    assert not wrong.any(), (
        name,
        wrong.sum(),
        np.flatnonzero(wrong)[:5],
        actual[wrong][:5],
        exact[wrong][:5],
    )


erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)

# Each has the JAX function, NumPy's, and the places by which a float32 may be off.
GROUPS = {
    "arithmetic": {
        "add": (lax.add, np.add, 0),
        "subtract": (lax.sub, np.subtract, 0),
        "multiply": (lax.mul, np.multiply, 0),
        "divide": (lax.div, np.divide, 0),
        "remainder": (lax.rem, np.fmod, 0),
        "maximum": (lax.max, np.maximum, 0),
        "minimum": (lax.min, np.minimum, 0),
    },
    "rounding": {
        "sqrt": (lambda x, _: lax.sqrt(x), lambda x, _: np.sqrt(x), 0),
        "floor": (lambda x, _: lax.floor(x), lambda x, _: np.floor(x), 0),
        "ceil": (lambda x, _: lax.ceil(x), lambda x, _: np.ceil(x), 0),
        "sign": (lambda x, _: lax.sign(x), lambda x, _: np.sign(x), 0),
        "rsqrt": (lambda x, _: lax.rsqrt(x), lambda x, _: 1 / np.sqrt(x), 2),
        "cbrt": (lambda x, _: lax.cbrt(x), lambda x, _: np.cbrt(x), 4),
        "pow": (lax.pow, np.power, 8),
    },
    "exponentials": {
        "exp": (lambda x, _: lax.exp(x), lambda x, _: np.exp(x), 3),
        "expm1": (lambda x, _: lax.expm1(x), lambda x, _: np.expm1(x), 5),
        "log": (lambda x, _: lax.log(x), lambda x, _: np.log(x), 4),
        "log1p": (lambda x, _: lax.log1p(x), lambda x, _: np.log1p(x), 4),
        "tanh": (lambda x, _: lax.tanh(x), lambda x, _: np.tanh(x), 5),
        "asinh": (lambda x, _: lax.asinh(x), lambda x, _: np.arcsinh(x), 5),
        "erf": (lambda x, _: lax.erf(x), lambda x, _: erf(x), 16),
    },
    "angles": {
        "sin": (lambda x, _: lax.sin(x), lambda x, _: np.sin(x), 3),
        "cos": (lambda x, _: lax.cos(x), lambda x, _: np.cos(x), 3),
        "asin": (lambda x, _: lax.asin(x), lambda x, _: np.arcsin(x), 5),
        "acos": (lambda x, _: lax.acos(x), lambda x, _: np.arccos(x), 5),
        "atan": (lambda x, _: lax.atan(x), lambda x, _: np.arctan(x), 4),
        "atan2": (lax.atan2, np.arctan2, 4),
        "erfc": (lambda x, _: lax.erfc(x), lambda x, _: erfc(x), 200),  # x * x is rounded
    },
}


@pytest.mark.parametrize("group", GROUPS)
def test_float32_functions(group, device):
    x, y = floats(0)
    results = run_fused([ours for ours, _, _ in GROUPS[group].values()], device, x, y)
    for (name, (_, reference, places)), actual in zip(GROUPS[group].items(), results, strict=True):
        with np.errstate(all="ignore"):
            exact = reference(x.astype(np.float64), y.astype(np.float64))
        floor = (np.abs(x) > 8192) * 1e-8 if name in ("sin", "cos") else 0.0
        assert_within_places(name, actual, exact, places, floor)
        if not places and name not in ("maximum", "minimum", "sign"):
            zero = exact == 0
            np.testing.assert_array_equal(np.signbit(actual[zero]), np.signbit(exact[zero]), name)


ACTIVATIONS = [jax.nn.sigmoid, jax.nn.silu, jax.nn.relu6, jax.nn.hard_sigmoid, jax.nn.gelu]
ACTIVATIONS += [lambda x: jax.nn.gelu(x, False), lambda x: jnp.tan(jnp.clip(x, -99, 99))]


def test_activations(device):
    x = np.concatenate([SPECIAL, np.linspace(-30, 30, 990, dtype=np.float32)]).reshape(32, 32)

    def model(x):
        return [function(-x) for function in ACTIVATIONS]

    x = np.where(x == np.inf, 1e4, x)  # frameworks differ on an activation of -inf
    for actual, expected in zip(
        ttweave.compile(model, x).load(device).run(x), model(x), strict=True
    ):
        keep = ~(np.abs(x) == LARGEST)
        np.testing.assert_allclose(actual[keep], expected[keep], rtol=3e-6, atol=1e-6)


def test_comparisons_and_casts(device):
    x, y = floats(1)
    functions = [lax.eq, lax.ne, lax.lt, lax.le, lambda x, _: x.astype(jnp.int32)]
    functions += [lambda x, _, t=t: x.astype(t) for t in (jnp.bfloat16, jnp.float16)]
    for actual, function in zip(run_fused(functions, device, x, y), functions, strict=True):
        expected = np.asarray(function(jnp.asarray(x), jnp.asarray(y)))
        np.testing.assert_array_equal(actual.astype(np.float64), expected.astype(np.float64))


INTEGER_GROUPS = [
    [lax.div, lax.rem, lax.mul, lax.lt, lax.max, lambda a, _: lax.sign(a), lambda a, _: a * 1.0],
    [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic, lax.le, lax.min, lax.eq],
    [lambda a, b: a ** (b & 63), lambda a, _: jnp.maximum(a, 0), lambda a, b: ~abs(a) ^ -b],
]


@pytest.mark.parametrize("functions", INTEGER_GROUPS)
def test_int32_functions(functions, device):
    rng = np.random.default_rng(2)
    ends = np.int32([0, 1, -1, 2, 3, 31, 32, -32, 2**24 + 1, 2**30, 2**31 - 1, -(2**31), 1 - 2**31])
    grid = np.stack(np.meshgrid(ends, ends)).reshape(2, -1)
    anything = rng.integers(-(2**31), 2**31, (2, 4096)) >> rng.integers(0, 32, (2, 4096))
    a, b = np.concatenate([grid, anything], 1)[:, :4096].astype(np.int32).reshape(2, 64, 64)
    for actual, function in zip(run_fused(functions, device, a, b), functions, strict=True):
        np.testing.assert_array_equal(actual, jax.jit(function)(a, b))


@pytest.mark.slow
@pytest.mark.mock
@pytest.mark.parametrize("arch", ["blackhole", "wormhole"])
def test_every_function_builds(arch):
    groups = [([ours for ours, _, _ in group.values()], np.float32) for group in GROUPS.values()]
    groups += [(functions, np.int32) for functions in INTEGER_GROUPS]
    groups += [([lambda x, _, f=f: f(x) for f in ACTIVATIONS], np.float32)]
    for functions, dtype in groups:
        x = np.zeros((32, 32), dtype)
        assert check(fused(functions, x, x, arch=arch), quick=False).device_programs


def test_every_bfloat16_passes_a_kernel_unchanged(device):
    """The choice follows a matmul, so nothing is held in float32 for the sake of its NaNs."""
    x = np.arange(1 << 16, dtype=np.uint16).view(ml_dtypes.bfloat16).reshape(256, 256)
    ones = np.ones_like(x)

    def model(x, ones):
        product = ones @ ones
        return jnp.where(product > 0, x, product)

    (actual,) = ttweave.compile(model, x, ones).load(device).run(x, ones)
    is_nan = np.isnan(x.astype(np.float32))
    assert np.isnan(actual[is_nan].astype(np.float32)).all()
    np.testing.assert_array_equal(actual[~is_nan].view(np.uint16), x[~is_nan].view(np.uint16))
