"""Chains of convolutions, products and elementwise ops whose tensors are kept in shards."""

import random
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from random_graphs import check
from support import assert_agrees, assert_like_jax

import ttweave

F32, BF16 = np.float32, jnp.bfloat16


def sparse(shape, terms, dtype, rng):
    """Weights of 0 and ±1, about four to a sum, so that every sum is small and exact."""
    return (rng.choice([-1, 1], shape) * (rng.random(shape) < 4 / terms)).astype(dtype)


def convolved(x, filters, size, stride, rng, groups=1, padding="SAME"):
    depth = x.shape[3] // groups
    kernel = sparse((size, size, depth, filters), size * size * depth, x.dtype, rng)
    layout = ("NHWC", "HWIO", "NHWC")
    y = lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, None, None, layout, feature_group_count=groups
    )
    rectify = jax.nn.relu6 if x.dtype == BF16 else jax.nn.relu
    return rectify(y + rng.integers(-1, 2, filters).astype(x.dtype))


def pooled(x):
    edges = [(0, 0), (1, 1), (1, 1), (0, 0)]
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), edges)


def bottleneck(narrow, wide):
    def network(x):
        rng = np.random.default_rng(0)
        x = convolved(x, wide, 3, 1, rng)
        y = convolved(convolved(x, narrow, 1, 1, rng), narrow, 3, 1, rng)
        return convolved(jax.nn.relu(x - convolved(y, wide, 1, 1, rng)), narrow, 3, 2, rng)

    return network


def gated(width):
    def network(x):
        rng = np.random.default_rng(0)
        gate, up = (x @ sparse((x.shape[-1], width), x.shape[-1], x.dtype, rng) for _ in range(2))
        gated = jax.nn.relu(gate) * up
        gated = gated - up if x.dtype == BF16 else gated  # two float32 ops would be one kernel
        return gated @ sparse((width, 64), width, x.dtype, rng)

    return network


def image(shape, dtype):
    return np.random.default_rng(1).integers(-2, 3, shape).astype(dtype)


def schemes(executable):
    return set(re.findall(r"#l1>, <(\w+)_sharded>", executable.ttnn))


CHAINS = {
    "rows": (bottleneck(32, 64), (2, 40, 41, 32), "height"),
    "rows of ragged channels": (bottleneck(24, 40), (1, 59, 61, 20), "height"),
    "blocks": (bottleneck(128, 256), (2, 13, 12, 64), "block"),
    "products in blocks": (gated(2048), (500, 64), "block"),
    "products in columns": (gated(28160), (3, 32), "width"),
}


@pytest.mark.parametrize("dtype", [BF16, F32])
@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_keeps_one_sharding_and_its_values(name, dtype, device):
    network, shape, scheme = CHAINS[name]
    options = {"precision": "tf32"} if dtype is F32 else {}  # our own matmuls take no shards
    executable = assert_like_jax(
        network, image(shape, dtype), device=device, tolerance=0, **options
    )
    assert scheme in schemes(executable)
    assert not schemes(ttweave.compile(network, image(shape, dtype), opt_level=1, **options))


def test_infinities_in_the_padding_of_a_shard_reach_no_result(device):
    """The reciprocal turns the padding's zeros into infinities."""

    def network(x):
        rng = np.random.default_rng(0)
        y = jax.nn.relu(1 / x.reshape(-1, 20)) + 1
        y = (y + y * y).reshape(x.shape)
        return convolved(convolved(y, 40, 1, 1, rng) + convolved(y, 40, 3, 1, rng), 8, 1, 1, rng)

    x = 2.0 ** np.random.default_rng(0).integers(-1, 1, (1, 127, 129, 20))
    assert schemes(assert_like_jax(network, x.astype(BF16), device=device, tolerance=0))


@pytest.mark.mock
@pytest.mark.many_kernels
@pytest.mark.parametrize("name", ["rows", "blocks"])
def test_sharding_saves_device_programs(name):
    network, shape, _ = CHAINS[name]
    plain, planned = (
        check(ttweave.compile(network, image(shape, BF16), opt_level=level), quick=True)
        for level in (1, 2)
    )
    assert planned.device_programs < plain.device_programs


def random_chain(seed, largest):
    """A few layers of random kinds and sizes, and their input."""
    draw = random.Random(seed)
    widths = draw.choice([[16, 24, 32, 40, 64, 96], [64, 128, 160, 256, 384]])
    side = largest if widths[0] == 16 else largest // 3
    shape = (draw.randint(1, 3), draw.randint(5, side), draw.randint(5, side), draw.choice(widths))
    kinds = draw.choices(["1x1", "1x1", "3x3", "strided", "depthwise", "residual", "pool"], k=5)
    kinds[0], dtype = draw.choice(["3x3", "strided"]), draw.choice([BF16, BF16, F32])
    kinds = [kind for kind in kinds if kind != "pool" or dtype == BF16]
    layers = [(kind, draw.choice(widths), draw.choice([1, 2, 3, 5])) for kind in kinds]

    def network(x):
        rng = np.random.default_rng(seed)
        for kind, width, size in layers:
            channels = x.shape[3]
            x = {
                "1x1": lambda x=x, w=width: convolved(x, w, 1, 1, rng),
                "3x3": lambda x=x, w=width: convolved(x, w, 3, 1, rng),
                "strided": lambda x=x, w=width, k=size: convolved(x, w, k, 2, rng),
                "depthwise": lambda x=x, c=channels: convolved(x, c, 3, 1, rng, c),
                "residual": lambda x=x, c=channels: jax.nn.relu(x - convolved(x, c, 1, 1, rng)),
                "pool": lambda x=x: pooled(x),
            }[kind]()
        return x

    return network, image(shape, dtype)


@pytest.mark.parametrize("seed", range(16))
def test_random_chains_keep_their_values(seed, device):
    assert_like_jax(*random_chain(seed, 48), device=device, tolerance=0)


@pytest.mark.mock
@pytest.mark.many_kernels
@pytest.mark.parametrize("arch", ["blackhole", "wormhole"])
@pytest.mark.parametrize("seed", range(100, 130))
def test_ttnn_shards_random_chains_as_planned(seed, arch):
    assert check(ttweave.compile(*random_chain(seed, 160), arch=arch), quick=True).ops


@pytest.mark.mock
@pytest.mark.many_kernels
@pytest.mark.parametrize("level", [1, 2])
def test_an_image_too_large_for_l1_is_pooled(level):
    def pooled(x):
        window, stride = (1, 3, 3, 1), (1, 2, 2, 1)
        y = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, stride, "SAME")
        return y @ image((64, 32), BF16)

    x = jax.ShapeDtypeStruct((32, 112, 112, 64), BF16)
    executable = ttweave.compile(pooled, x, arch="wormhole", opt_level=level)
    assert check(executable, quick=True).ops


def test_saved_shards_still_run():
    x = image((2, 8, 8, 32), BF16)
    (result,) = ttweave.load(Path(__file__).parent / "saved/format2.ttnn").run(x)
    assert_agrees(result, jax.jit(bottleneck(8, 8))(x), 0)
