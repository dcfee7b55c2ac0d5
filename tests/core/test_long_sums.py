"""Every fused kernel and reduction, up to ten times its usual length and width, against float64.

The host executor sums in float32, so it is the simulator that shows an error growing with an axis.
Data is around 0, where terms cancel, and has a mean, where a running sum outgrows its terms.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from accuracy import BOUND, error, in_float64
from jax import lax, nn
from random_graphs import check
from support import sample, ttnn_ops

import ttweave
from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.program import BFLOAT16, Instruction, Spec, Tensor
from ttweave.lowering.legalize import attention as forms

F32, BF16 = np.float32, jnp.bfloat16
both_types = pytest.mark.parametrize("dtype", [BF16, F32])


def around(mean, shape, dtype, seed=0):
    return (sample(shape, F32, seed) + mean).astype(dtype)


def weights(shape, like):
    """With a mean too, and the same numbers in every type."""
    return (around(0.5, shape, F32, 9) / 8).astype(BF16).astype(like.dtype)


def assert_within_bound(function, runs, device, **options):
    """`runs` has the arguments of each run."""
    executable = ttweave.compile(function, *runs[0], **options)
    model = executable.load(device)
    errors = [error(model.run(*arrays)[0], in_float64(function, *arrays)) for arrays in runs]
    print(" ".join(f"{each:.2%}" for each in errors))
    assert max(errors) < BOUND
    return executable


def sweep(function, shape, dtype, device, means=(0, 1), **options):
    runs = [[around(mean, shape, dtype)] for mean in means]
    return assert_within_bound(function, runs, device, **options)


def attention(kind):
    def function(q, k, v, keep):
        k, v = (jnp.repeat(x, q.shape[1] // k.shape[1], 1) for x in (k, v))
        scores = q @ k.swapaxes(2, 3) * q.shape[3] ** -0.5
        if kind != "plain":
            seen = np.tri(*scores.shape[2:], dtype=bool) if kind == "causal" else keep
            scores += jnp.where(seen, 0, -jnp.inf).astype(q.dtype)
        return nn.softmax(scores) @ v

    return function


def attention_runs(heads, tokens, keys, size, dtype, means):
    """`means` has a mean for the queries and keys, and one for the values, of each run."""
    shapes = [(1, heads[0], tokens, size), *[(1, heads[1], keys, size)] * 2]
    keep = np.random.default_rng(0).random(keys) < 0.8
    return [
        [
            *(
                around(m, s, dtype, i)
                for i, (m, s) in enumerate(zip((a, a, b), shapes, strict=True))
            ),
            keep,
        ]
        for a, b in means
    ]


LONG_ATTENTION = [
    ("plain", (1, 1), 32, 288, 64),
    ("plain", (1, 1), 32, 32_768, 32),
    ("masked", (4, 2), 1, 100, 64),
    ("plain", (2, 1), 1, 2048, 128),
    ("masked", (8, 2), 1, 8192, 128),
    ("masked", (1, 1), 1, 33_001, 32),
    ("masked", (4, 2), 45, 1500, 64),
    ("causal", (2, 1), 1280, 1280, 64),
    ("causal", (2, 2), 333, 333, 80),
    ("causal", (2, 1), 256, 256, 256),
    ("plain", (1, 1), 32, 128, 512),
    ("masked", (2, 1), 33, 300, 1280),
]


@pytest.mark.parametrize(("kind", "heads", "tokens", "keys", "size"), LONG_ATTENTION, ids=str)
def test_long_or_wide_attention(kind, heads, tokens, keys, size, device):
    runs = attention_runs(heads, tokens, keys, size, BF16, [(0, 0), (0, 1), (1, 0)])
    assert_within_bound(attention(kind), runs, device)


@pytest.mark.parametrize("fill", [-jnp.inf, float(jnp.finfo(BF16).min)])
def test_rows_with_nothing_to_see(fill, device):
    """They get no weights under -inf, as in Torch, and otherwise equal ones."""

    def function(q, k, v, keep):
        p = nn.softmax(jnp.where(keep, q @ k.swapaxes(2, 3) / 8, fill))
        return (jnp.where(jnp.isnan(p), 0, p) if fill == -jnp.inf else p) @ v

    ((*arrays, _),) = attention_runs((1, 1), 32, 260, 64, BF16, [(0, 1)])
    assert_within_bound(function, [[*arrays, np.tri(32, 260, -8, bool)]], device)


@pytest.mark.parametrize("kind", ["masked", "causal"])
def test_a_float32_prompt_in_blocks(kind, device, monkeypatch):
    monkeypatch.setattr(forms, "_SCORES_AT_ONCE", 1 << 17)
    runs = attention_runs((4, 2), 270, 270, 32, F32, [(0, 0), (0, 1)])

    def function(q, _, x, keep):
        k, v = (x @ (sample((32, 32), BF16, seed).astype(x.dtype) / 8) for seed in (3, 4))
        return attention(kind)(q, k, v, keep)

    executable = assert_within_bound(function, runs, device)
    own = [count for text, count in executable.module.entry.regions.items() if "matmul(" in text]
    assert ttnn_ops(executable)["matmul"] + sum(own) >= 8


def centred(x):
    return x - x.mean(-1, keepdims=True)


def rms_norm(x):
    return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5)


def wide(function):
    """As models write it: in float32 at least."""
    return lambda x: function(x.astype(jnp.promote_types(x.dtype, F32))).astype(x.dtype)


def scaled(norm):
    return lambda x: wide(norm)(x) * weights(x.shape[-1], x)


ROWS = {
    "softmax": wide(nn.softmax),
    "log softmax": wide(nn.log_softmax),
    "layer norm": scaled(lambda x: rms_norm(centred(x))),
    "rms norm": scaled(rms_norm),
    "rms norm of a sum": lambda x: scaled(rms_norm)(x + weights(x.shape, x)),
}


@pytest.mark.parametrize("width", [32_768, 81_921])
@pytest.mark.parametrize("name", ROWS)
def test_long_rows(name, width, device):
    sweep(ROWS[name], (2, width), BF16, device, means=(0, 10))


@pytest.mark.parametrize("name", ["softmax", "layer norm"])
def test_long_rows_of_float32(name, device):
    sweep(ROWS[name], (2, 81_921), F32, device, means=(0, 10))


def summed_into_four(x):
    return jnp.zeros((len(x), 4), x.dtype).at[:, np.arange(x.shape[1]) % 4].add(x)


def pooled(combine, start, window, stride):
    sizes = (1, *window, 1), (1, *stride, 1)
    return lambda x: lax.reduce_window(x, start, combine, *sizes, "VALID")


REDUCTIONS = {
    "sum of rows": (lambda x: x.sum(1), (8, 81_921)),
    "sum of columns": (lambda x: x.sum(0), (81_921, 8)),
    "sum of everything": (jnp.sum, (600, 1000)),
    "mean of rows": (lambda x: x.mean(1), (8, 81_921)),
    "mean of images": (lambda x: x.mean((1, 2)), (2, 250, 250, 8)),
    "variance": (lambda x: x.var(1), (8, 40_960)),
    "cumsum of rows": (lambda x: x.cumsum(1), (2, 10_240)),
    "cumsum of columns": (lambda x: x.cumsum(0), (10_240, 2)),
    "prod": (lambda x: jnp.where(x > 0, 129 / 128, 127 / 128).astype(x.dtype).prod(1), (8, 10_240)),
    "matmul": (lambda x: x @ weights((x.shape[1], 32), x), (4, 81_920)),
    "linear": (lambda x: x @ weights((x.shape[1], 32), x) + weights(32, x), (4, 81_952)),
    "batch of matmuls": (lambda x: x @ x.swapaxes(1, 2), (2, 8, 40_960)),
    "scatter-add": (summed_into_four, (4, 20_480)),
    "sum pool": (pooled(lax.add, 0.0, (1, 640), (1, 160)), (1, 1, 1600, 8)),
    "sum pool of squares": (pooled(lax.add, 0.0, (30, 30), (10, 10)), (1, 50, 50, 8)),
    "max pool": (pooled(lax.max, -jnp.inf, (1, 640), (1, 160)), (1, 1, 1600, 8)),
    "max pool of squares": (pooled(lax.max, -jnp.inf, (30, 30), (10, 10)), (1, 50, 50, 8)),
    "max pool of many channels": (pooled(lax.max, -jnp.inf, (3, 3), (2, 2)), (1, 5, 5, 20_480)),
}


@both_types
@pytest.mark.parametrize("name", REDUCTIONS)
def test_long_reductions(name, dtype, device):
    sweep(*REDUCTIONS[name], dtype, device)


@pytest.mark.parametrize("options", [{"opt_level": 1}, {"precision": "bfp8"}], ids=str)
@pytest.mark.parametrize("name", ["matmul", "linear"])
def test_long_matmuls_under_other_options(name, options, device):
    sweep(*REDUCTIONS[name], BF16, device, **options)


def test_the_host_shows_the_drift_of_ttnns_attention():
    """Earlier releases saved binaries that use that kernel at any length. They still run."""
    errors = []
    for keys in (512, 32_768):
        ((*arrays, keep),) = attention_runs((2, 1), 32, keys, 32, BF16, [(0, 1)])
        result = ttnn.ATTENTION.evaluate(attention_step(*arrays), *arrays)
        errors.append(error(result, in_float64(attention("plain"), *arrays, keep)))
    assert errors[0] < BOUND < 0.1 < errors[1]


def attention_step(*arrays):
    q, k, v, result = (Tensor(Spec(x.shape, BFLOAT16)) for x in (*arrays, arrays[0]))
    return Instruction(ttnn.ATTENTION, [q, k, v], [result], {"is_causal": False, "scale": 32**-0.5})


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_a_long_prompt_takes_bounded_memory(dtype):
    """All its scores would take 32 GiB."""
    x = f"tensor<1x8x32768x64x{dtype}>"
    text = f"""func.func @main(%x: {x}) -> {x} {{
      %y = "ttir.scaled_dot_product_attention"(%x, %x, %x) <{{is_causal = true}}>
        : ({x}, {x}, {x}) -> {x}
      return %y : {x}
    }}"""
    module = ttweave.compile(text, frontend="ttir").module
    results = [
        [t.spec.bytes for i in p.instructions for t in i.outputs] for p in module.programs.values()
    ]
    assert max(results[0]) <= 256 << 20
    kept = [t for p in module.programs.values() if not p.is_entry for t in p.outputs]
    assert sum(tensor.spec.bytes for tensor in kept) <= 16 << 20


@pytest.mark.parametrize("gain", [1.05, 1 / 1.05])
def test_a_scale_that_is_five_percent_wrong_would_fail(gain):
    ((q, *others),) = attention_runs((2, 1), 32, 288, 64, BF16, [(0, 0)])
    function = attention("masked")
    (result,) = ttweave.compile(function, q, *others).run(q, *others)
    assert error(result, in_float64(function, q.astype(F32) * gain, *others)) > BOUND


@pytest.mark.mock
@pytest.mark.many_kernels
@pytest.mark.parametrize(
    ("kind", "tokens", "keys"),
    [("masked", 1, 131_072), ("causal", 2048, 2048), ("plain", 577, 577)],
)
def test_attention_at_full_size_fits_the_smallest_chip(kind, tokens, keys):
    shapes = [(1, 32, tokens, 128), *[(1, 8, keys, 128)] * 2]
    arrays = [*(jax.ShapeDtypeStruct(shape, BF16) for shape in shapes), np.ones(keys, bool)]
    assert check(ttweave.compile(attention(kind), *arrays, arch="wormhole"), quick=True).ops


def test_the_host_shows_the_softmax_kernels_drift(monkeypatch):
    """On the simulator, the kernel's weights for a row this long add up to 1.018."""
    monkeypatch.setattr(ttnn, "ROW_REACH", 262_144)
    x = sample((2, 262_144), BF16)
    (result,) = ttweave.compile(lambda x: wide(nn.softmax)(np.eye(2, dtype=BF16) @ x), x).run(x)
    np.testing.assert_allclose(result.astype(F32).sum(1), 1.018, atol=0.008)
