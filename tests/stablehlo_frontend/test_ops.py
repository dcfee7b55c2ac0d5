"""Each lowering against XLA, on awkward values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special
from support import assert_like_jax, sample

F32, BF16, F16, I32, U32 = np.float32, jnp.bfloat16, np.float16, np.int32, np.uint32
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, I32, U32]
SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 2, -2.5, 0.5]


def edge_values(dtype):
    if not jnp.issubdtype(dtype, jnp.integer):
        return np.array(SPECIAL, dtype)
    limits = np.iinfo(dtype)
    edges = [
        limits.min,
        limits.min + 1,
        limits.max,
        0,
        1,
        -1,
        2,
        -7,
        limits.bits,
        limits.bits - 1,
        3,
    ]
    return np.array(edges).astype(dtype)


def awkward(dtype, seed=0):
    """5x33, with the edge values among ordinary ones. Seeds 0 and 1 pair every two of them."""
    x, edges = sample((5, 33), dtype, seed), edge_values(dtype)
    x.flat[: edges.size**2] = (np.tile if seed else np.repeat)(edges, edges.size)
    return x


def named(*functions):
    return [pytest.param(f, id=f.__name__) for f in functions]


COMPARISONS = [lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge]


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(
    "function",
    named(
        lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.lt, lax.ge, lax.eq,
        lax.bitwise_xor, lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic,
    ),
)  # fmt: skip
def test_integer_pairs(function, dtype, device):
    assert_like_jax(function, awkward(dtype), awkward(dtype, 1), device=device)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_functions(dtype, device):
    def functions(x):
        signed = [lax.abs(x)] if np.iinfo(dtype).min else []
        return -x, ~x, lax.sign(x), lax.population_count(x), lax.clz(x), x**3, *signed

    assert_like_jax(functions, awkward(dtype), device=device)


@pytest.mark.parametrize(
    "function",
    named(lax.add, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.pow, lax.atan2, *COMPARISONS),
)
def test_float_pairs(function, device):
    assert_like_jax(function, awkward(F32), awkward(F32, 1), device=device)


@pytest.mark.parametrize(
    "function",
    named(
        lax.abs, lax.sign, lax.floor, lax.ceil, lax.round, jnp.rint, lax.is_finite, lax.exp,
        lax.expm1, lax.log, lax.log1p, lax.sqrt, lax.rsqrt, lax.cbrt, jnp.reciprocal, lax.sin,
        lax.cos, lax.tan, lax.asin, lax.acos, lax.atan, lax.sinh, lax.cosh, lax.tanh, lax.asinh,
        lax.acosh, lax.atanh, lax.erf, lax.erfc, lax.erf_inv, lax.logistic, lax.lgamma, lax.digamma,
        lax.bessel_i1e, jax.nn.relu, jax.nn.relu6, jax.nn.hard_sigmoid,
    ),
)  # fmt: skip
def test_float_functions(function, device):
    assert_like_jax(function, awkward(F32), device=device)


@pytest.mark.parametrize("dtype", [F32, BF16, F16])
def test_activations(dtype, device):
    def functions(x):
        nn = jax.nn
        return [
            f(x) for f in (nn.silu, nn.gelu, lambda x: nn.gelu(x, False), nn.hard_swish, nn.softmax)
        ]

    assert_like_jax(functions, sample((5, 33), dtype), device=device)


def test_polygamma_and_zeta(device):
    x = np.abs(sample((5, 33), F32)) + 0.1
    assert_like_jax(lambda x: (special.polygamma(2, x), special.zeta(x + 1, x)), x, device=device)


@pytest.mark.parametrize("source", [*INTEGERS, F32, F16, np.bool_])
def test_casts(source, device):
    x = sample((5, 33), source) if source is np.bool_ else awkward(source)
    if source is F32:
        x[4] *= 10.0 ** np.linspace(-9, 10, 33)
    targets = [*INTEGERS, F32, F16, np.bool_]
    assert_like_jax(lambda x: [x.astype(t) for t in targets], x, device=device, tolerance=0)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (F32, I32),
        (I32, F32),
        (F16, np.int16),
        (np.uint16, F16),
        (BF16, np.uint16),
        (np.int16, BF16),
        (U32, np.uint8),
    ],
)
def test_bitcasts(source, target, device):
    bitcast = lambda x: lax.bitcast_convert_type(x, target)  # noqa: E731
    assert_like_jax(bitcast, sample((5, 33), source), device=device, tolerance=0)


@pytest.mark.parametrize(("floats", "bits"), [(F32, I32), (F16, np.int16), (BF16, np.int16)])
def test_floats_made_from_bits_feed_other_ops(floats, bits, device):
    x = sample((5, 33), floats).view(bits)
    assert_like_jax(lambda x: -lax.bitcast_convert_type(x, floats), x, device=device, tolerance=0)


@pytest.mark.parametrize("dtype", [F32, I32, U32, np.int8])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_order_statistics(dtype, axis, device):
    def functions(x):
        return (
            x.max(axis),
            x.min(axis),
            x.argmax(axis),
            x.argmin(axis),
            jnp.argsort(x, axis),
            jnp.sort(x, axis),
        )

    assert_like_jax(functions, awkward(dtype, 1), device=device, tolerance=0)


def test_max_does_not_favour_the_lowest_integer(device):
    x = np.array([[-5, -(2**31), -9], [-(2**31)] * 3], I32)
    assert_like_jax(lambda x: (x.max(1), (~x).min(1)), x, device=device)


def test_a_long_sort_is_stable(device):
    x = np.random.default_rng(0).integers(0, 50, (1, 2100)).astype(I32)
    assert_like_jax(lambda x: jnp.argsort(x, descending=True), x, device=device)


def test_sort_by_several_keys(device):
    keys = [sample((3, 20), np.bool_), sample((3, 20), np.int8, 1) // 64, sample((3, 20), F32, 2)]
    assert_like_jax(lambda *x: lax.sort(x, num_keys=2), *keys, device=device, tolerance=0)


@pytest.mark.parametrize("dtype", [F32, BF16, I32, np.uint8])
def test_sums_and_scans(dtype, device):
    def functions(x):
        sums = [lax.reduce(x, dtype(0), lax.add, axes) for axes in [(0,), (1,), (2,), (0, 2)]]
        return *sums, x[:, :3].prod(1, dtype), lax.cummax(x, 2, reverse=True), lax.cumsum(x, 0)

    x = sample((3, 5, 33), dtype)
    if dtype is BF16:  # XLA rounds each partial sum, so these are kept exact
        x = np.round(x.astype(F32)).astype(BF16)
    assert_like_jax(functions, x, device=device)


def test_a_reduction_with_its_own_body(device):
    def xor_and_sum(x):
        return lax.reduce((x, x), (I32(0), I32(0)), lambda a, b: (a[0] ^ b[0], a[1] + b[1]), (1,))

    assert_like_jax(xor_and_sum, sample((3, 7), I32), device=device)


@pytest.mark.parametrize("dtype", [np.int8, I32, np.bool_])
def test_integer_products(dtype, device):
    wide = np.bool_ if dtype is np.bool_ else I32
    a, b = sample((5, 300), dtype), sample((300, 33), dtype, 1)
    assert_like_jax(lambda a, b: jnp.dot(a, b, preferred_element_type=wide), a, b, device=device)


@pytest.mark.parametrize("dtype", [F32, BF16, I32, np.uint8, np.bool_])
@pytest.mark.parametrize("rows", [7, 2500])
def test_gathers(dtype, rows, device):
    def gathers(x, i):
        picks = i[:, :3] % rows
        return x[i], x.T[:, i[0]], jnp.take_along_axis(x, picks, 0), x[i[0], i[1] % 3]

    x = sample((rows, 3), dtype)
    if dtype is F32:
        x.flat[: len(SPECIAL)] = SPECIAL
    index = np.random.default_rng(0).integers(-rows - 2, rows + 2, (2, 35)).astype(I32)
    index[0, :4] = range(4)
    assert_like_jax(gathers, x, index, device=device, tolerance=0)


@pytest.mark.parametrize("dtype", [F32, I32, U32, np.int8])
def test_scatters(dtype, device):
    def scatters(x, i, u):
        at = x.at[i]
        return at.add(u), at.mul(u), at.max(u), at.min(u), x.at[:, i[:2] + 2].set(u[0, 0])

    index = np.array([1, 0, 1, 9, -1, 4, 1], I32)
    assert_like_jax(
        scatters, sample((5, 33), dtype), index, sample((7, 33), dtype, 1), device=device
    )


@pytest.mark.parametrize("start", [-3, 2, 40])
def test_dynamic_slices_clamp(start, device):
    def slices(x, i):
        window = lax.dynamic_slice(x, (i, 0, i), (2, 5, 8))
        row = lax.dynamic_update_slice(x, x[:, :1] * 2, (0, i, 0))
        return window, row, lax.dynamic_update_slice(x, -window, (i, 0, i + 1))

    assert_like_jax(slices, sample((3, 5, 33), F32), I32(start), device=device, tolerance=0)


@pytest.mark.parametrize("dtype", [F32, BF16, I32])
def test_windows(dtype, device):
    def windows(x):
        lowest = dtype(-np.inf if dtype is not I32 else -(2**31))
        return [
            lax.reduce_window(x, lowest, lax.max, (1, 3, 2, 1), (1, 2, 1, 1), "SAME"),
            lax.reduce_window(
                x,
                dtype(0),
                lax.add,
                (1, 2, 1, 1),
                (1, 1, 1, 2),
                "VALID",
                (1, 2, 1, 1),
                (1, 2, 1, 1),
            ),
        ]

    assert_like_jax(windows, sample((2, 9, 8, 5), dtype), device=device)


CONVOLUTIONS = {
    "1-d": ((2, 4, 9), (6, 4, 3), {"window_strides": (2,), "padding": [(2, -1)]}),
    "1-d depthwise": (
        (2, 4, 12),
        (4, 1, 4),
        {"window_strides": (1,), "padding": [(3, 0)], "feature_group_count": 4},
    ),
    "3-d": ((1, 2, 4, 5, 6), (3, 2, 2, 3, 1), {"window_strides": (2, 1, 2), "padding": "SAME"}),
    "grouped": ((1, 8, 8, 8), (4, 4, 2, 2), {"feature_group_count": 2, "rhs_dilation": (2, 2)}),
    "narrow": ((2, 2, 32, 2), (3, 2, 2, 2), {"window_strides": (1, 2)}),
    "batch groups": ((4, 3, 6, 6), (4, 3, 3, 3), {"batch_group_count": 2}),
    "transposed": (
        (1, 3, 5, 5),
        (4, 3, 3, 3),
        {"lhs_dilation": (2, 2), "padding": [(2, 1), (0, 3)]},
    ),
}


@pytest.mark.parametrize("dtype", [F32, jnp.bfloat16])
def test_depthwise_convolution_of_a_row_with_stored_weights(dtype, device):
    kernel = sample((64, 1, 4), dtype, 1)
    convolve = lambda x: lax.conv_general_dilated(  # noqa: E731
        x, kernel, (1,), [(3, 0)], feature_group_count=64
    )
    assert_like_jax(convolve, sample((1, 64, 33), dtype), device=device, tolerance=3e-2)


def test_depthwise_convolution_of_a_padded_row_is_exact_on_small_integers(device):
    image, kernel = (np.round(4 * sample(shape, F32)) for shape in [(1, 32, 1, 40), (32, 1, 1, 3)])
    convolve = lambda x, w: lax.conv_general_dilated(  # noqa: E731
        x, w, (1, 1), [(2, 1), (1, 1)], feature_group_count=32
    )
    assert_like_jax(convolve, image, kernel, device=device, tolerance=0)


@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.parametrize("dtype", [F32, I32])
def test_convolutions(name, dtype, device):
    image, kernel, options = CONVOLUTIONS[name]
    options = {"window_strides": (1, 1), "padding": "VALID"} | options
    convolve = lambda x, w: lax.conv_general_dilated(x, w, **options)  # noqa: E731
    tolerance = None if device == "host" else 1e-2
    assert_like_jax(
        convolve, sample(image, dtype), sample(kernel, dtype, 1), device=device, tolerance=tolerance
    )


@pytest.mark.parametrize(
    "equation",
    ["ab,cb->ca", "abc,cdb->ad", "abc,acd->adb", "a,a->", "ab,c->abc", "abcde,abcef->abcdf"],
)
def test_contractions(equation, device):
    sizes = dict(zip("abcdef", (2, 3, 4, 5, 33, 7), strict=True))
    arrays = [
        sample([sizes[axis] for axis in term], F32) for term in equation.split("-")[0].split(",")
    ]
    tolerance = None if device == "host" else 1e-2
    assert_like_jax(
        lambda a, b: jnp.einsum(equation, a, b), *arrays, device=device, tolerance=tolerance
    )


def test_random_numbers_are_jaxs_own(device):
    def draw(seed):
        first, second = jax.random.split(jax.random.wrap_key_data(seed))
        return (
            jax.random.bits(first, (3, 5)),
            jax.random.uniform(second, (40,)),
            jax.random.randint(first, (9,), -5, 70),
        )

    assert_like_jax(draw, np.array([7, 2**31 + 5], U32), device=device, tolerance=0)


def test_a_training_step(device):
    def loss(weights, x, labels):
        h = jax.nn.relu(lax.conv_general_dilated(x, weights["kernel"], (1, 1), "SAME"))
        h = lax.reduce_window(h, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
        logits = h.reshape(len(x), -1) @ weights["dense"] + weights["table"][labels]
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    weights = {
        "kernel": np.round(sample((4, 2, 3, 3), F32) * 4) / 16,
        "dense": sample((36, 5), F32) / 6,
        "table": sample((5, 5), F32),
    }
    # On short fractions the convolution is exact, so the same pixels win each pool everywhere.
    arrays = weights, np.round(sample((3, 2, 6, 6), F32) * 4) / 4, np.array([1, 4, 1], I32)
    assert_like_jax(
        jax.value_and_grad(loss),
        *arrays,
        device=device,
        tolerance=None if device == "host" else 5e-2,
    )


def test_counted_loops_and_branches(device):
    def function(x, n):
        total, history = lax.scan(lambda c, row: (c * 2 + row, c), x[0], x)
        guarded = lax.cond(n != 0, lambda: total // n, lambda: -total)
        return history, guarded, lax.switch(n, [jnp.negative, jnp.square, jnp.abs], x)

    for n in (0, 1, 7):
        assert_like_jax(function, sample((4, 3), I32), I32(n), device=device)
