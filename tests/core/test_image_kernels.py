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


def picker(rows, columns):
    """Each column picks a row and perhaps negates it, so small whole numbers stay exact."""
    picked = np.random.default_rng(0).integers(rows, size=columns)
    return (np.eye(rows)[:, picked] * np.sign(sample(columns, np.float32))).astype(BF16)


@pytest.mark.parametrize(
    ("before", "after", "dtype"),
    [
        ((3, 7, 7, 200), (147, 200), BF16),
        ((3 * 197, 70), (3, 197, 70), BF16),
        ((2, 40, 300), (4, 20, 300), BF16),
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
        x = image @ picker(32, 512)
        for _ in range(2):
            x = jax.nn.relu(x + jax.nn.relu(x @ picker(512, 256)) @ picker(256, 512))
        return x

    image = np.rint(8 * sample((7, 14, 14, 32), np.float32)).astype(BF16)
    executable = ttweave.compile(block, image)
    launches = [step.attrs.get("program") for step in executable.module.entry.work]
    on_shards = [[b.tensor for b in each.buffers] for each in launches if each and each.for_shards]
    assert on_shards == [[0, 1, 2], [0, 1, None]]
    executable.save(tmp_path / "block.ttnn")
    (result,) = ttweave.load(tmp_path / "block.ttnn", device=device).run(image)
    assert_agrees(result, block(jnp.asarray(image)), 0)


@pytest.mark.parametrize("shape", [(3, 7, 7), (35, 3, 3), (2, 19, 17)], ids=str)
@pytest.mark.parametrize("pool", [jnp.mean, jnp.sum])
def test_a_global_pool_reads_only_each_image_s_own_pixels(shape, pool, device):
    """The first image is huge, and shares a tile with the second."""
    image = sample((*shape, 32), BF16)
    image[0] *= BF16(1e30)
    weight = picker(32, 72)
    executable = ttweave.compile(lambda x: pool(x @ weight, (1, 2)), image)
    assert pool.__name__ in regions(executable)
    (result,) = executable.load(device).run(image)
    exact = pool(jnp.asarray(image @ weight, jnp.float32), (1, 2))
    for actual, expected in zip(result, exact.astype(BF16), strict=True):
        assert_agrees(actual, expected, 1e-2)


DEPTHWISE = {
    "small images": ((5, 7, 7, 400), (3, 3), (1, 1), "SAME", (1, 1), jax.nn.relu6),
    "strided": ((2, 45, 38, 24), (3, 3), (2, 2), "SAME", (1, 1), jax.nn.relu),
    "many taps": ((1, 30, 33, 40), (7, 7), (1, 1), "VALID", (1, 1), None),
    "uneven": ((3, 19, 21, 8), (5, 2), (3, 2), [(4, 0), (0, 3)], (2, 3), None),
    "one line": ((2, 1, 300, 48), (1, 4), (1, 1), [(0, 0), (3, 0)], (1, 1), jax.nn.silu),
}


@pytest.mark.parametrize("name", DEPTHWISE)
def test_a_depthwise_convolution_is_a_kernel_of_our_own(name, device):
    """Small whole numbers keep every sum exact."""
    shape, taps, stride, padding, dilation, activation = DEPTHWISE[name]
    image, gains, bias = (
        np.rint(sample(each, np.float32)).astype(BF16)
        for each in (shape, (*taps, 1, shape[3]), shape[3])
    )

    def function(x):
        layout = ("NHWC", "HWIO", "NHWC")
        y = jax.lax.conv_general_dilated(
            x, gains, stride, padding, None, dilation, layout, shape[3]
        )
        return activation(y + bias) if activation else y

    tolerance = None if activation is jax.nn.silu else 0
    executable = assert_like_jax(function, image, device=device, tolerance=tolerance)
    assert "conv2d" in regions(executable)


REARRANGEMENTS = {
    "upsampling": ((2, 5, 7, 48), lambda x: x.repeat(2, 1).repeat(3, 2)),
    "windows": (
        (1, 14, 21, 32),
        lambda x: x.reshape(2, 7, 3, 7, 32).swapaxes(1, 2).reshape(6, 49, 32),
    ),
    "pixel shuffle": (
        (3, 9, 5, 64),
        lambda x: x.reshape(3, 9, 5, 2, 32).swapaxes(2, 3).reshape(54, 160),
    ),
}


@pytest.mark.parametrize("dtype", [BF16, np.float32])
@pytest.mark.parametrize("name", REARRANGEMENTS)
def test_rearranged_runs_keep_every_bit(name, dtype, device):
    shape, function = REARRANGEMENTS[name]
    x = sample(shape, dtype)
    x.flat[::97] = np.nan
    assert_same_bits(function, x, device=device)
    assert not {"permute", "repeat"} & ttnn_ops(ttweave.compile(function, x)).keys()


def test_an_upsampled_image_stays_channels_last(device):
    first, second = picker(32, 32).T[..., None, None], picker(48, 32).T[..., None, None]

    def function(x, skip):
        x = jax.lax.conv(x.transpose(0, 3, 1, 2), first, (1, 1), "SAME").repeat(2, 2).repeat(2, 3)
        x = jnp.concatenate([x, skip.transpose(0, 3, 1, 2)], 1)
        return jax.lax.conv(x, second, (1, 1), "SAME").transpose(0, 2, 3, 1)

    images = sample((1, 5, 6, 32), BF16), sample((1, 10, 12, 16), BF16)
    executable = assert_like_jax(function, *images, device=device, tolerance=0)
    assert "permute" not in ttnn_ops(executable)
    assert regions(executable).count("broadcast") == 1


def test_patches_are_cut_from_the_planes_in_one_kernel(device):
    filters = picker(3 * 8 * 16, 40).T.reshape(40, 3, 8, 16)

    def function(x):
        return jax.lax.conv(x, filters, (8, 16), "VALID").transpose(0, 2, 3, 1)

    executable = assert_like_jax(function, sample((2, 3, 40, 80), BF16), device=device, tolerance=0)
    assert [step.op.name for step in executable.module.entry.work[:2]] == ["generic", "matmul"]
