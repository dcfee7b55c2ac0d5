"""The kernels that let a CNN keep its pixels as one matrix: reshapes, residuals, global pools."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_agrees, assert_like_jax, assert_same_bits, sample, ttnn_ops

import ttweave

BF16 = jnp.bfloat16


def regions(executable):
    return " ".join(executable.module.entry.regions)


def weight(*shape):
    return (sample(shape, np.float32, 1) * shape[0] ** -0.5).astype(BF16)


@pytest.mark.parametrize(
    ("before", "after", "dtype"),
    [
        ((3, 7, 7, 200), (147, 200), BF16),
        ((3 * 197, 70), (3, 197, 70), BF16),
        ((40, 1, 64), (2, 20, 64), np.float32),
        ((5, 48, 4100), (3, 80, 4100), BF16),
    ],
    ids=str,
)
def test_regrouped_rows_keep_every_bit(before, after, dtype, device):
    x = sample(before, dtype)
    x.flat[::97] = np.nan

    def function(x):
        return x.reshape(after).swapaxes(-1, -2) if dtype is np.float32 else x.reshape(after)

    assert_same_bits(function, x, device=device)
    assert "reshape" in regions(ttweave.compile(function, x))


@pytest.mark.parametrize("shape", [(3, 45, 70), (1, 1, 33 * 32, 450)], ids=str)
def test_a_residual_is_one_kernel(shape, device):
    a, b = sample(shape, BF16), sample(shape, BF16, 1)
    executable = assert_like_jax(lambda a, b: jax.nn.relu(a + b), a, b, device=device)
    assert ttnn_ops(executable).keys() == {"empty", "generic"}


def test_a_residual_works_on_shards_where_they_lie(device, tmp_path):
    def block(image):
        x = image @ weight(32, 512)
        for _ in range(2):
            x = jax.nn.relu(x + jax.nn.relu(x @ weight(512, 256)) @ weight(256, 512))
        return x

    image = sample((7, 14, 14, 32), BF16)
    executable = ttweave.compile(block, image)
    launches = [step.attrs.get("program") for step in executable.module.entry.work]
    on_shards = [[b.tensor for b in each.buffers] for each in launches if each and each.for_shards]
    assert on_shards == [[0, 1, 2], [0, 1, None]]
    executable.save(tmp_path / "block.ttnn")
    (result,) = ttweave.load(tmp_path / "block.ttnn", device=device).run(image)
    assert_agrees(result, block(jnp.asarray(image)))


@pytest.mark.parametrize("shape", [(3, 7, 7), (35, 3, 3), (2, 19, 17)], ids=str)
@pytest.mark.parametrize("pool", [jnp.mean, jnp.sum])
def test_a_global_pool_reads_only_each_image_s_own_pixels(shape, pool, device):
    """The first image is huge, and shares a tile with the second."""
    image = sample((*shape, 32), BF16)
    image[0] *= BF16(1e30)
    identity = np.eye(32, 72, dtype=BF16) + np.eye(32, 72, 40, dtype=BF16)
    executable = ttweave.compile(lambda x: pool(x @ identity, (1, 2)), image)
    assert pool.__name__ in regions(executable)
    (result,) = executable.load(device).run(image)
    exact = pool(jnp.asarray(image @ identity, jnp.float32), (1, 2))
    for actual, expected in zip(result, exact.astype(BF16), strict=True):
        assert_agrees(actual, expected, 1e-2)
