"""The kernels of our own for a transformer's layer, against JAX in float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from support import assert_same_bits, kernels, sample, ttnn_ops, with_specials, writes_in_place

import ttweave

BF16, F32 = jnp.bfloat16, np.float32
LOWEST = float(jnp.finfo(BF16).min)
ROUNDINGS = 6e-3  # of each row's norm: two or three roundings to bfloat16


def halves(*shapes):
    return [sample(shape, BF16, seed) for seed, shape in enumerate(shapes)]


def assert_near(function, *arrays, device, tolerance=ROUNDINGS, **options):
    """Each row is compared by itself, so that one wrong row shows."""
    executable = ttweave.compile(function, *arrays, **options)
    wide = [x.astype(F32) if x.dtype == BF16 else x for x in arrays]
    expected = jax.tree.leaves(jax.jit(function)(*wide))
    for actual, wanted in zip(executable.load(device).run(*arrays), expected, strict=True):
        errors = np.linalg.norm(actual.astype(F32) - wanted, axis=-1)
        np.testing.assert_array_less(errors, tolerance * np.linalg.norm(wanted, axis=-1))
    return executable


def attend(q, k, v, keep=None, bias=0):
    k, v = (jnp.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * 0.125 + bias
    scores = scores if keep is None else jnp.where(keep, scores, LOWEST)
    return jax.nn.softmax(scores.astype(F32)).astype(q.dtype) @ v


# batch, heads, key heads, tokens, keys, the size of a key and of a value
SIZES = [
    (1, 2, 2, 32, 32, 32, 32),
    (2, 4, 2, 37, 171, 64, 64),
    (1, 6, 2, 1, 700, 128, 128),
    (3, 2, 2, 1, 5, 64, 32),
    (1, 40, 1, 1, 70, 32, 32),
    (1, 1, 1, 70, 200, 80, 200),
    (2, 64, 16, 64, 96, 32, 32),
]


def operands(batch, heads, key_heads, tokens, keys, size, width):
    return halves(
        (batch, heads, tokens, size),
        (batch, key_heads, keys, size),
        (batch, key_heads, keys, width),
    )


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_attention_without_a_mask(sizes, device):
    executable = assert_near(attend, *operands(*sizes), device=device)
    assert kernels(executable) == {"attend": 1} or sizes[5] % 32


@pytest.mark.parametrize("tokens", [32, 45, 300])
def test_causal_attention(tokens, device):
    arrays = operands(1, 12, 3, tokens, tokens, 64, 64)
    executable = assert_near(
        lambda *x: attend(*x, jnp.tri(tokens, dtype=bool)), *arrays, device=device
    )
    assert kernels(executable) == {"attend": 1}


@pytest.mark.parametrize("sizes", SIZES[1:5], ids=str)
@pytest.mark.parametrize("mask", ["keys", "rows", "heads"])
def test_attention_with_a_bias(sizes, mask, device):
    batch, heads, _, tokens, keys, *_ = sizes
    shape = {"keys": (batch, 1, 1), "rows": (1, 1, tokens), "heads": (1, heads, 1)}[mask]
    bias = sample((*shape, keys), BF16, 7)
    assert_near(lambda *x: attend(*x[:3], bias=x[3]), *operands(*sizes), bias, device=device)


@pytest.mark.parametrize("tokens", [1, 40])
def test_hidden_keys_count_for_nothing_unless_all_are_hidden(tokens, device):
    """The rows of the batch see a start, an end, a middle, one key, and none."""
    q, k, v = operands(5, 4, 2, tokens, 333, 64, 64)
    key = np.arange(333)
    keep = np.stack([key < 70, key > 290, (key > 64) & (key < 128), key == 332, key < 0])
    k[:4][np.broadcast_to(~keep[:4, None], (4, 2, 333))] = np.nan
    assert_near(lambda *x: attend(*x[:3], x[3][:, None, None]), q, k, v, keep, device=device)


def test_the_padding_of_keys_and_values_counts_for_nothing(device):
    """A logarithm leaves -inf in the padding of its tiles."""
    arrays = [np.abs(x) + BF16(1) for x in operands(1, 2, 2, 7, 9, 32, 32)]
    assert_near(lambda *x: attend(*map(jnp.log, x)), *arrays, device=device, tolerance=0.01)


def rms_norm(x, weight):
    wide = x.astype(F32)
    return (wide * lax.rsqrt((wide * wide).mean(-1, keepdims=True) + 1e-5)).astype(x.dtype) * weight


def layer_norm(x, weight, bias):
    wide = x.astype(F32)
    wide -= wide.mean(-1, keepdims=True)
    wide *= lax.rsqrt((wide * wide).mean(-1, keepdims=True) + 1e-5)
    return wide.astype(x.dtype) * weight + bias


@pytest.mark.parametrize(
    "shape", [(1, 32), (7, 96), (2, 37, 768), (3, 1, 2080), (500, 1024)], ids=str
)
@pytest.mark.parametrize("norm", [rms_norm, layer_norm])
def test_norms(norm, shape, device):
    x, *rows = halves(shape, *[shape[-1:]] * (1 + (norm is layer_norm)))
    executable = assert_near(norm, x + BF16(20), *rows, device=device)
    assert kernels(executable)["norm"] == 1


def rotate(x, cos, sin):
    low, high = jnp.split(x, 2, -1)
    return x * cos + jnp.concatenate([-high, low], -1) * sin


def self_attention(size, *, turns, normalises):
    """Four heads share two of keys, and a lone token sees earlier ones. It returns its keys."""
    shapes = [(64, count * size) for count in (4, 2, 2)]
    weights = [w * BF16(0.125) for w in halves(*shapes)]
    gains = [BF16(1) + gain * BF16(0.25) for gain in halves(size, size)]

    def function(x, cos, sin):
        q, k, v = ((x @ w).reshape(*x.shape[:2], -1, size) for w in weights)
        q, k = map(rms_norm, (q, k), gains, strict=True) if normalises else (q, k)
        q, k, v = (heads.swapaxes(1, 2) for heads in (q, k, v))
        q, k = (rotate(heads, cos[:, None], sin[:, None]) if turns else heads for heads in (q, k))
        past = [] if x.shape[1] > 1 else halves((len(x), 2, 32, size))
        keys, values = (jnp.concatenate([*past, new], 2) for new in (k, v))
        return attend(q, keys, values).swapaxes(1, 2).reshape(*x.shape[:2], -1), k

    return function


@pytest.mark.parametrize(
    ("batch", "tables", "tokens", "size", "turns", "normalises"),
    [
        (2, 1, 40, 64, True, False),
        (2, 2, 33, 128, True, True),
        (1, 1, 20, 64, False, True),
        (1, 1, 64, 32, False, False),
        (5, 1, 1, 64, True, True),
        (37, 37, 1, 128, True, False),
    ],
)
def test_heads_stay_in_their_projection(batch, tables, tokens, size, turns, normalises, device):
    function = self_attention(size, turns=turns, normalises=normalises)
    x, angles = halves((batch, tokens, 64), (tables, tokens, size))
    arrays = x, np.cos(angles), np.sin(angles)
    counts = ttnn_ops(assert_near(function, *arrays, device=device, tolerance=0.015))
    assert counts.keys() <= {"generic", "empty", "reshape", "matmul", "concat"}


@pytest.mark.parametrize("dtype", [BF16, F32, np.int32])
@pytest.mark.parametrize(("count", "size"), [(1, 64), (45, 40)])
def test_a_run_of_rows_is_written_bit_for_bit(dtype, count, size, device):
    make = sample if dtype is np.int32 else with_specials
    cache, rows = make((3, 2, 100, size), dtype), make((3, 2, count, size), dtype, 1)

    def function(cache, rows, start):
        return lax.dynamic_update_slice(cache, rows, (0, 0, start, 0))

    executable = assert_same_bits(function, cache, rows, np.int32(31), device=device)
    assert kernels(executable)["write_rows"] == 1


class Cache(torch.nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.register_buffer("keys", torch.zeros(3, 2, 70, 64, dtype=dtype))

    def forward(self, rows, positions):
        self.keys.scatter_(2, positions[:, None, :, None].expand(rows.shape), rows)
        torch._assert_async((rows < 100).all(), "a key is too large")
        return rows + rows


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("count", [1, 35])
def test_state_is_written_in_place_unless_the_call_fails(dtype, count, device):
    module, order = Cache(dtype), torch.stack([torch.randperm(70) for _ in range(3)])
    rows = torch.randn(3, 2, count, 64).to(dtype)
    executable = ttweave.compile(module, rows, order[:, :count])
    assert writes_in_place(executable)
    model = executable.load(device)
    for positions in (order[:, :count], order[:, -count:]):
        model.run(rows.float().numpy(), positions.numpy())
        module(rows, positions)
        rows = rows.flip(0)
    with pytest.raises(ttweave.CompileError, match="too large"):
        model.run((rows + 200).float().numpy(), positions.numpy())
    np.testing.assert_array_equal(model.read_state()["keys"].astype(F32), module.keys.float())


def weight(*shape, seed):
    return sample(shape, BF16, seed) * BF16(shape[0] ** -0.5)


@pytest.mark.parametrize(
    ("shape", "inner", "activation", "has_bias", "precision"),
    [
        ((1, 1, 64), 96, jax.nn.silu, False, "source"),
        ((2, 37, 300), 200, jax.nn.gelu, True, "source"),
        ((100, 1024), 2000, jax.nn.silu, True, "source"),
        ((5, 1, 256), 320, jax.nn.silu, False, "bfp8"),
    ],
)
def test_a_gated_block_is_two_programs(shape, inner, activation, has_bias, precision, device):
    sizes = [(shape[-1], inner), (shape[-1], inner), (inner, shape[-1])]
    weights = [weight(*size, seed=seed) for seed, size in enumerate(sizes)]
    biases = halves(*(size[1] for size in sizes))

    def function(x):
        def layer(n, h):
            return h @ weights[n] + biases[n] if has_bias else h @ weights[n]

        return x + layer(2, activation(layer(0, x)) * layer(1, x))

    tolerance = ROUNDINGS if precision == "source" else 0.02
    arrays, options = halves(shape), {"precision": precision, "tolerance": tolerance}
    executable = assert_near(function, *arrays, device=device, **options)
    assert kernels(executable)["dense"] == 2
    assert kernels(executable).keys() <= {"dense", "generic"}  # single tokens are regrouped


@settings(max_examples=12)
@given(st.data())
def test_any_spelling_of_a_layer_is_right(data):
    """Sizes of 1 and equal sizes make a layout ambiguous, and a shown value has another reader."""

    def choose(*options):
        return data.draw(st.sampled_from(options))

    batch, tokens, size = choose(1, 2), choose(1, 2, 4, 35), choose(32, 64)
    counts = choose((1, 1, 1), (2, 2, 2), (4, 2, 2), (4, 1, 1))
    widths, shown = [count * size for count in counts], choose(*range(5))
    is_merged, turns, gain = choose(False, True), choose("", "before", "after"), choose(0, 1)
    w, past = weight(64, sum(widths), seed=1), halves((batch, counts[1], 3, size))
    cuts = np.cumsum(widths)[:2]

    def function(x, cos, sin):
        parts = jnp.split(x @ w, cuts, -1) if is_merged else [x @ p for p in np.split(w, cuts, 1)]
        q, k, v = (part.reshape(batch, tokens, -1, size) for part in parts)
        seen = [parts[0], k]
        q, k = (rms_norm(y, past[0][0, 0, 0]) if gain else y for y in (q, k))
        if turns == "before":
            q, k = (rotate(y, cos[:, :, None], sin[:, :, None]) for y in (q, k))
        q, k, v = (y.swapaxes(1, 2) for y in (q, k, v))
        if turns == "after":
            q, k = (rotate(y, cos[:, None], sin[:, None]) for y in (q, k))
        result = attend(q, *(jnp.concatenate([*past, y], 2) for y in (k, v)))
        return result.swapaxes(1, 2).reshape(batch, tokens, -1), [*seen, q, v, result][shown]

    x, angles = halves((batch, tokens, 64), (choose(1, batch), tokens, size))
    assert_near(function, x, np.cos(angles), np.sin(angles), device="host", tolerance=0.03)
