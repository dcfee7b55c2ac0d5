"""Each pattern fuses in its usual spellings, its near misses do not, and both agree with JAX."""

import jax
import jax.numpy as jnp
import networks
import numpy as np
import pytest
from accuracy import error, in_float64
from jax import lax, nn
from support import assert_agrees, assert_like_jax, kernels, sample, ttir_ops, ttnn_ops

import ttweave

F32, BF16 = np.float32, jnp.bfloat16
X, ROW, MATRIX = sample((2, 5, 64), F32), sample(64, F32, 1), sample((64, 64), F32, 2) / 8


def mean(x, axis=-1):
    return x.mean(axis, keepdims=True)


def fused_ops(function, *arrays, **options):
    found = ttir_ops(assert_like_jax(function, *arrays, **options))
    del found["constant"]
    return found


def bfloat16_ops(function, x, device):
    """For results of size about 1, half of which may be zero."""
    executable = ttweave.compile(function, x)
    (result,) = executable.load(device).run(x)
    np.testing.assert_allclose(result.astype(F32), np.asarray(function(x), F32), 2e-2, 2e-2)
    return ttnn_ops(executable)


def tanh_gelu(x, cubic=0.044715):
    return 0.5 * x * (1 + jnp.tanh(0.7978845608 * x * (1 + cubic * x * x)))


def exp_shifted(x, axis=-1):
    return jnp.exp(x - x.max(axis, keepdims=True))


def centred(x, axis=-1):
    return x - mean(x, axis)


MATCHES = {
    "softmax": [
        nn.softmax,
        lambda x: nn.softmax(x, 1),
        lambda x: exp_shifted(x) * (1 / exp_shifted(x).sum(-1, keepdims=True)),
    ],
    "gelu": [
        nn.gelu,
        tanh_gelu,
        lambda x: nn.gelu(x, approximate=False),
        lambda x: x * (lax.erf(x / 1.4142135) + 1) * 0.5,
        lambda x: (0.5 + 0.5 * lax.erf(0.70710678 * x)) * x,
    ],
    "silu": [nn.silu, lambda x: x / (1 + jnp.exp(-x))],
    "relu6": [nn.relu6, lambda x: jnp.clip(x, 0, 6), lambda x: jnp.maximum(0, jnp.minimum(6, x))],
    "hardsigmoid": [nn.hard_sigmoid, lambda x: jnp.clip(x / 6 + 0.5, 0, 1)],
    "rms_norm": [
        lambda x: ROW * (x * lax.rsqrt(mean(x * x) + 1e-6)),
        lambda x: x / jnp.sqrt((x**2).sum(-1, keepdims=True) / 64 + 1e-6),
    ],
    "layer_norm": [
        lambda x: centred(x) / jnp.sqrt(mean(centred(x) ** 2) + 1e-5) * ROW + ROW,
        lambda x: (
            (x - mean(x)) * (lax.rsqrt(jnp.maximum(0, mean(x * x) - mean(x) ** 2) + 1e-5) * ROW)
        ),
    ],
    "linear": [
        lambda x: ROW + x @ MATRIX,
        lambda x: (x @ MATRIX - ROW) * ROW + ROW,
        lambda x: (x.reshape(10, 64) @ MATRIX).reshape(x.shape) + ROW,
    ],
}


@pytest.mark.parametrize(
    ("op", "function"), [(op, f) for op, forms in MATCHES.items() for f in forms]
)
def test_one_op_is_left(op, function):
    assert fused_ops(function, X) == {op: 1}


def test_hard_swish():
    for function in (nn.hard_swish, lambda x: x * jnp.clip(x + 3, 0, 6) / 6):
        assert fused_ops(function, X) == {"hardsigmoid": 1, "multiply": 1}


def test_group_norm():
    def group_norm(x):
        groups = centred(x.reshape(2, 5, 4, 16), (2, 3))
        return (groups * lax.rsqrt(mean(groups * groups, (2, 3)) + 1e-5)).reshape(x.shape)

    assert fused_ops(group_norm, X) == {"layer_norm": 1}


def test_casts_around_a_norm_go():
    def norm(x):
        wide = x.astype(F32)
        return (wide * lax.rsqrt(mean(wide * wide) + 1e-6)).astype(BF16) * ROW.astype(BF16)

    assert fused_ops(norm, X.astype(BF16)) == {"rms_norm": 1}


NEAR_MISSES = {
    "softmax": [
        lambda x: exp_shifted(x) / exp_shifted(x).sum(1, keepdims=True),
        lambda x: (exp_shifted(x) / exp_shifted(x).sum(-1, keepdims=True), exp_shifted(x)),
    ],
    "gelu": [
        lambda x: tanh_gelu(x, 0.05),
        lambda x: x * (lax.erf(x / 1.5) + 1) * 0.5,
        lambda x: x * (lax.erf(x / 1.4142135) + 2),
    ],
    "silu": [lambda x: x * nn.sigmoid(1.702 * x), lambda x: (x * nn.sigmoid(x), nn.sigmoid(x))],
    "relu6": [lambda x: jnp.clip(x, 0, 5)],
    "hardsigmoid": [lambda x: jnp.clip(x / 5 + 0.5, 0, 1)],
    "rms_norm": [
        lambda x: x / (jnp.sqrt(mean(x * x)) + 1e-2),
        lambda x: x * lax.rsqrt(mean(x * x) + ROW**2),
        lambda x: x * lax.rsqrt((x * x).sum(-1, keepdims=True) / 63 + 1e-6),
    ],
    "layer_norm": [lambda x: centred(x, 1) * lax.rsqrt(mean(centred(x, 1) ** 2) + 1e-5)],
    "linear": [lambda x: x @ MATRIX + X[0], lambda x: (x @ MATRIX + ROW, x @ MATRIX)],
}


@pytest.mark.parametrize(
    ("op", "function"), [(op, f) for op, forms in NEAR_MISSES.items() for f in forms]
)
def test_a_near_miss_stays_unfused(op, function):
    assert op not in fused_ops(function, X)


def qkv(dtype=F32, size=32, tokens=7, keys=7, kv_heads=4):
    shapes = [(2, 4, tokens, size), (2, kv_heads, keys, size), (2, kv_heads, keys, size)]
    return [sample(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def scores(q, k):
    return q @ k.swapaxes(2, 3) * 0.2


KEEP = np.tri(7, k=-2, dtype=bool)[None, None]  # its first two rows keep nothing
LOWEST = float(jnp.finfo(BF16).min)
ATTENTION = "scaled_dot_product_attention"
ATTENTIONS = {
    "scaled scores": lambda q, k, v, keep: nn.softmax(scores(q, k)) @ v,
    "scaled query": lambda q, k, v, keep: nn.softmax(jnp.einsum("bhqd,bhkd->bhqk", q / 3, k)) @ v,
    "einsums": lambda q, k, v, keep: jnp.einsum("bhqk,bhkd->bdhq", nn.softmax(scores(q, k)), v),
    "chosen": lambda q, k, v, keep: nn.softmax(jnp.where(keep, scores(q, k), LOWEST)) @ v,
    "added": lambda q, k, v, keep: (
        nn.softmax(scores(q, k) + (1 - keep.astype(q.dtype)) * LOWEST) @ v
    ),
    "causal": lambda q, k, v, keep: (
        nn.softmax(jnp.where(np.tri(7, dtype=bool), scores(q, k), -1e4)) @ v
    ),
    "guarded": lambda q, k, v, keep: (
        jnp.where(jnp.isnan(p := nn.softmax(jnp.where(keep, scores(q, k), -jnp.inf))), 0, p) @ v
    ),
}


def attended(function, arrays, device):
    """Holds bfloat16 attention to float64, closely enough that a scale that is 5% wrong fails."""
    executable = ttweave.compile(function, *arrays)
    (result,), expected = executable.load(device).run(*arrays), in_float64(function, *arrays)
    assert error(result, expected) < 0.005
    assert_agrees(result.astype(F32), expected.astype(F32), 0.03)
    q, *others = arrays
    assert error(result, in_float64(function, q.astype(F32) * 1.05, *others)) > 0.005
    return executable


@pytest.mark.parametrize("name", ATTENTIONS)
@pytest.mark.parametrize("dtype", [F32, BF16])
def test_attention(name, dtype, device):
    arrays = *qkv(dtype), KEEP
    if dtype is F32:
        tolerance = 1e-4 if device == "host" else 1e-2
        executable = assert_like_jax(ATTENTIONS[name], *arrays, device=device, tolerance=tolerance)
    else:
        executable = attended(ATTENTIONS[name], arrays, device)
    found = ttir_ops(executable)
    assert (found[ATTENTION], found["matmul"], found["softmax"]) == (1, 0, 0)


@pytest.mark.parametrize("kv_heads", [4, 2])
def test_jaxs_own_attention(kv_heads):
    arrays = [x.swapaxes(1, 2) for x in qkv(kv_heads=kv_heads)]
    found = fused_ops(lambda *x: nn.dot_product_attention(*x, is_causal=True), *arrays)
    assert (found[ATTENTION], found["matmul"]) == (1, 0)


def test_a_decode_step_with_a_cache(device):
    def decode(q, k, v, position):
        k, v = (lax.dynamic_update_slice_in_dim(c, q[:, :2], position, 2) for c in (k, v))
        seen = jnp.where(jnp.arange(64) <= position, scores(q, jnp.repeat(k, 2, 1)), LOWEST)
        return nn.softmax(seen) @ jnp.repeat(v, 2, 1)

    arrays = *qkv(BF16, tokens=1, keys=64, kv_heads=2), np.int32(40)
    found = kernels(attended(decode, arrays, device))
    assert (found["attend"], found["write_rows"], found["repeat"]) == (1, 2, 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v, keep: nn.softmax(scores(q, k), 2) @ v,
        lambda q, k, v, keep: ((p := nn.softmax(scores(q, k))) @ v, p),
        lambda q, k, v, keep: nn.softmax(jnp.where(keep, scores(q, k), -1e4)) @ v,
        lambda q, k, v, keep: nn.softmax(jnp.where(KEEP, scores(q, k), -1e4)) @ v,
    ],
    ids=["other axis", "shared weights", "weak mask", "weak mask on a fully masked row"],
)
def test_near_misses_of_attention(function):
    assert ATTENTION not in fused_ops(function, *qkv(), KEEP)


def test_a_head_size_off_the_tile_is_padded(device):
    arrays = *qkv(BF16, size=40), KEEP
    found = kernels(attended(ATTENTIONS["chosen"], arrays, device))
    assert (found["attend"], found["matmul"]) == (1, 0)


@pytest.mark.parametrize(
    "activation", [nn.relu, nn.relu6, nn.silu, nn.gelu, lambda x: nn.gelu(x, False)]
)
def test_an_activation_runs_inside_its_product(activation, device):
    arrays = [x.astype(BF16) for x in (X, MATRIX, ROW)]
    found = bfloat16_ops(lambda x: activation(x @ arrays[1] + arrays[2]), arrays[0], device)
    is_smooth = activation not in (nn.relu, nn.relu6)
    assert found == ({"empty": 1, "generic": 1} if is_smooth else {"linear": 1})


@pytest.mark.parametrize("activation", [nn.relu, nn.relu6, nn.silu, lambda x: nn.gelu(x, False)])
def test_an_activation_runs_inside_its_convolution(activation, device):
    kernel, numbers = (sample((3, 3, 32, 32), F32) / 17).astype(BF16), ("NHWC", "HWIO", "NHWC")

    def convolve(x):
        return activation(
            lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=numbers)
        )

    assert set(bfloat16_ops(convolve, sample((1, 8, 8, 32), BF16), device)) == {"conv2d", "reshape"}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.concatenate([x[:, :2], x[:, 2:]], 1),
        lambda x: jnp.concatenate([x * 2, x], 2)[..., 64:],
        lambda x: lax.dynamic_update_slice(x * 2, x, (1, 2, 3)),
        lambda x: x.transpose(2, 0, 1).reshape(64, 10).T.reshape(x.shape),
        lambda x: lax.bitcast_convert_type(lax.bitcast_convert_type(x, np.int32), F32),
        lambda x: x * 1 + 0,
    ],
)
def test_a_round_trip_leaves_nothing(function):
    assert not fused_ops(function, X)


def test_only_lossless_casts_cancel():
    assert not fused_ops(lambda x: x.astype(F32).astype(BF16), X.astype(BF16))
    (result,) = ttweave.compile(lambda x: x.astype(BF16).astype(F32), X).run(X)
    np.testing.assert_array_equal(result, X.astype(BF16).astype(F32))


def test_dead_loop_values_and_repeats_go():
    def function(x):
        kept, _, twin = lax.fori_loop(
            0, 3, lambda _, c: (jnp.sin(c[0]), jnp.exp(c[1]), jnp.sin(c[2])), (x, x, x)
        )
        return kept * twin

    assert fused_ops(jax.jit(function), X) == {"sin": 3, "multiply": 1}


def wide(function):
    """From bfloat16 to bfloat16, through float32."""
    return lambda x: function(x.astype(F32)).astype(BF16)


HALF = X.astype(BF16)
FUSED_FORMS = {
    **{op: (wide(forms[0]), [HALF]) for op, forms in MATCHES.items()},
    "attention": (ATTENTIONS["chosen"], [*qkv(BF16), KEEP]),
    "rotary embedding and heads": (networks.decoder(BF16, 1), [sample((1, 32, 128), BF16)]),
    "batch norm and activations": (networks.resnet(BF16), [sample((2, 3, 32, 32), BF16)]),
}


@pytest.mark.parametrize("name", FUSED_FORMS)
def test_fused_and_unfused_agree(name, device):
    function, arrays = FUSED_FORMS[name]
    fused, unfused = (
        ttweave.compile(function, *arrays, opt_level=level, precision="bf16" if level else "source")
        for level in (2, 0)
    )
    assert ttir_ops(fused).total() - ttir_ops(fused)["typecast"] < ttir_ops(unfused).total()
    a, b = (executable.load(device).run(*arrays)[0].astype(F32) for executable in (fused, unfused))
    assert np.linalg.norm(a - b) < 3e-2 * np.linalg.norm(b)
