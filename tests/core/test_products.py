"""float32 matmuls and convolutions against float64. Only the simulator runs their kernels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from accuracy import error, in_float64
from jax import lax
from support import sample, ttnn_ops

import ttweave

SOURCE, HIGHEST = 5e-5, 5e-6


def normal(*shapes):
    return [sample(shape, np.float32, seed) for seed, shape in enumerate(shapes)]


def run(function, arrays, device, **options):
    return ttweave.compile(function, *arrays, **options).load(device).run(*arrays)[0]


def error_of(function, arrays, device, **options):
    return error(run(function, arrays, device, **options), in_float64(function, *arrays))


@pytest.mark.parametrize(
    ("formula", "left", "right"),
    [
        ("mk,kn->mn", (64, 768), (768, 128)),
        ("mk,kn->mn", (1, 300), (300, 5000)),
        ("mk,kn->mn", (1100, 70), (70, 1000)),
        ("mk,kn->mn", (5, 40_000), (40_000, 7)),
        ("bmk,kn->bmn", (3, 70, 301), (301, 99)),
        ("mk,nk->mn", (33, 130), (200, 130)),
        ("km,kn->mn", (90, 40), (90, 17)),
        ("bhmk,bhnk->bhmn", (2, 3, 50, 64), (2, 3, 70, 64)),
        ("bmk,bkn->bmn", (150, 20, 16), (150, 16, 40)),
    ],
)
def test_a_matmul_keeps_its_digits(formula, left, right, device):
    assert error_of(lambda a, b: jnp.einsum(formula, a, b), normal(left, right), device) < SOURCE


@pytest.mark.parametrize("batches", [((2, 1), (1, 3)), ((2, 1, 2, 1, 2), (1, 2, 1, 2, 2))])
def test_batches_broadcast(batches, device):
    torch = pytest.importorskip("torch")

    class Product(torch.nn.Module):
        def forward(self, a, b):
            return a @ b

    a, b = normal((*batches[0], 9, 40), (*batches[1], 40, 35))
    (result,) = ttweave.compile(Product(), *map(torch.tensor, (a, b))).load(device).run(a, b)
    assert error(result, a.astype(np.float64) @ b) < SOURCE


@pytest.mark.parametrize("inner", [768, 20_000])
def test_highest_is_as_good_as_float32(inner, device):
    """Terms of one sign show a bias that others would hide."""
    a, b = normal((33, inner), (inner, 40))
    function = jax.tree_util.Partial(jnp.dot, precision="highest")
    model = ttweave.compile(function, a, b).load(device)
    for arrays in ((a, b), (abs(a), abs(b))):
        assert error(*model.run(*arrays), in_float64(function, *arrays)) < HIGHEST / 5


def test_each_precision_chooses_its_kernels():
    a, b = normal((40, 64), (64, 32))

    def digits(model, *arrays, **options):
        regions = ttweave.compile(model, *arrays, **options).module.entry.regions
        return {text.partition("count=")[2][0] for text in regions if "count=" in text}

    highest = ttweave.compile(lambda a, b: jnp.dot(a, b, precision="highest"), a, b)
    assert digits(jnp.dot, a, b) == {"2"}
    assert digits(jnp.dot, a, b, precision="highest") == digits(highest.ttir) == {"4"}
    assert digits(lambda a, b: lax.dot(a, b, precision="F32_F32_F32"), a, b) == {"4"}
    assert ttnn_ops(ttweave.compile(highest.ttir, precision="tf32")) == {"matmul": 1}


def test_each_row_and_column_has_its_own_scale(device):
    a, b = normal((70, 200), (200, 50))
    rows, columns = np.logspace(-25, 25, 70)[:, None], np.logspace(10, -5, 50)
    a, b = (a * rows).astype(np.float32), (b * columns).astype(np.float32)
    a[3], b[:, 7], a[:, 16:48] = 0, 0, 0
    result, expected = run(jnp.dot, [a, b], device), a.astype(np.float64) @ b
    assert error(result / rows / columns, expected / rows / columns) < SOURCE
    assert not result[3].any()
    assert not result[:, 7].any()


def test_the_largest_floats_stay_finite(device):
    a, b = normal((70, 200), (200, 50))
    a[:, 5], a[0], b = np.finfo(np.float32).min, np.finfo(np.float32).max, b / 1000
    assert error_of(jnp.dot, [a, b], device) < SOURCE


def test_small_whole_numbers_are_exact(device):
    a, b = (np.round(x * 40) for x in normal((70, 200), (200, 50)))
    np.testing.assert_array_equal(run(jnp.dot, [a, b], device), a @ b)


@pytest.mark.parametrize(
    ("formula", "precision"),
    [("mk,kn->mn", "source"), ("mk,nk->mn", "source"), ("mk,kn->mn", "highest")],
)
def test_nan_and_infinities_reach_just_their_own_sums(formula, precision, device):
    a, b = normal((100, 70), (70, 130))
    a[0, 0], a[40, 69], a[41, [3, 50]], a[99, 33] = np.inf, np.nan, np.inf, -np.inf
    b[0, :3], b[33, 5], b[20, 64], b[68, 129] = (0, 1e-30, -1e-30), np.inf, np.nan, -np.inf
    a[7, 68], a[8, 68] = 0, 1e-20
    a.view(np.uint32)[70, 2] = 0xFF800001  # a NaN that looks infinite once it is truncated
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None].astype(np.float64) * b).sum(1)
    right = b if "kn" in formula else b.T.copy()
    result = run(lambda a, b: jnp.einsum(formula, a, b), [a, right], device, precision=precision)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(result[~finite], expected[~finite])
    assert error(result[finite], expected[finite]) < (SOURCE if precision == "source" else HIGHEST)


def test_padding_that_holds_nan_spoils_nothing(device):
    """The padding of a logarithm's last tiles is the logarithm of 0, or of anything."""
    arrays = [abs(x) for x in normal((33, 40), (40, 35))]
    assert error_of(lambda a, b: jnp.log(a) @ jnp.log(b), arrays, device) < SOURCE


@pytest.mark.parametrize("activation", [jax.nn.relu, jax.nn.gelu])
def test_a_layer_is_two_kernels_and_passes_a_nan_on(activation, device):
    x, w, bias = normal((50, 100), (100, 70), (70,))
    x[9, 9] = np.nan
    executable = ttweave.compile(lambda x: activation(x @ w + bias), x)
    assert ttnn_ops(executable)["generic"] == 2
    (result,) = executable.load(device).run(x)
    expected = in_float64(lambda x, w, bias: activation(x @ w + bias), x, w, bias)
    assert np.isnan(result[9]).all()
    assert error(np.delete(result, 9, 0), np.delete(expected, 9, 0)) < SOURCE


def test_float16_keeps_an_overflow_for_loss_scaling_to_see(device):
    a, b = (x.astype(np.float16) for x in normal((20, 64), (64, 20)))
    a[2, 3], b[3] = np.inf, b[3] / 100
    result = run(jnp.dot, [a, b], device)
    np.testing.assert_allclose(result, a.astype(np.float64) @ b, 1e-3, 1e-3)


@pytest.mark.parametrize(("shared_heads", "causal"), [(4, False), (2, True)])
def test_attention_reads_its_heads_where_they_lie(shared_heads, causal, device):
    widths = 256, 64 * shared_heads, 64 * shared_heads
    x, *weights = normal((2, 40, 96), *((96, width) for width in widths), (256, 96))
    weights = [w / np.float32(10) for w in weights]

    def layer(x):
        q, k, v = ((x @ w).reshape(2, 40, -1, 64).swapaxes(1, 2) for w in weights[:3])
        k, v = (jnp.repeat(t, 4 // shared_heads, 1) for t in (k, v))
        scores = q @ k.swapaxes(2, 3) / 8
        scores = jnp.where(jnp.tri(40, dtype=bool), scores, -jnp.inf) if causal else scores
        return (jax.nn.softmax(scores) @ v).swapaxes(1, 2).reshape(2, 40, -1) @ weights[3]

    executable = ttweave.compile(layer, x)
    if not causal:
        assert ttnn_ops(executable).keys() <= {"generic", "empty"}
    # Four products follow one another.
    assert error(*executable.load(device).run(x), in_float64(layer, x)) < 2 * SOURCE


@pytest.mark.parametrize(
    ("image", "taps", "filters", "groups", "stride", "dilation", "padding"),
    [
        ((2, 14, 15, 64), (3, 3), 40, 1, (1, 1), (1, 1), "SAME"),
        ((1, 19, 37, 24), (3, 2), 33, 1, (2, 3), (2, 1), ((0, 2), (3, 1))),
        ((3, 1, 50, 16), (1, 5), 8, 1, (1, 1), (1, 1), "VALID"),
        ((1, 20, 20, 3), (7, 7), 16, 1, (2, 2), (1, 1), "SAME"),
        ((1, 9, 9, 32), (3, 3), 48, 4, (1, 1), (1, 1), "SAME"),
        ((2, 9, 9, 40), (3, 3), 40, 40, (2, 2), (1, 1), "SAME"),
    ],
    ids=["plain", "ragged", "row", "stem", "grouped", "depthwise"],
)
def test_a_convolution_keeps_its_digits_and_a_nan(
    image, taps, filters, groups, stride, dilation, padding, device
):
    x, w, bias = normal(image, (*taps, image[3] // groups, filters), (filters,))
    x[0, 0, 4, 1] = np.nan

    def layer(x):
        numbers, kernel = ("NHWC", "HWIO", "NHWC"), w.astype(x.dtype)
        y = lax.conv_general_dilated(x, kernel, stride, padding, None, dilation, numbers, groups)
        return jax.nn.relu(y + bias)

    result, expected = run(layer, [x], device), in_float64(layer, x)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(np.isnan(result), ~finite)
    assert error(result[finite], expected[finite]) < SOURCE
