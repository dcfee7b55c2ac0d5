"""An image of a few channels goes from NCHW to a convolution's shards in one kernel of our own."""

import jax.numpy as jnp
import pytest
from jax import lax
from support import assert_like_jax, sample, ttnn_ops

import ttweave

BF16 = jnp.bfloat16


def convolution(channels, size=3, stride=1):
    filters = sample((32, channels, size, size), BF16, 1)
    return lambda x: lax.conv(x, filters, (stride, stride), "SAME").transpose(0, 2, 3, 1)


@pytest.mark.parametrize("shape", [(2, 3, 37, 45), (1, 8, 5, 530)], ids=str)
def test_the_image_is_moved_once(shape, device):
    executable = assert_like_jax(convolution(shape[1]), sample(shape, BF16), device=device)
    assert [step.op.name for step in executable.module.entry.work[:2]] == ["generic", "conv2d"]
    assert ttnn_ops(executable).keys() <= {"empty", "generic", "conv2d", "reshape"}


@pytest.mark.parametrize(
    ("shape", "size", "stride", "options"),
    [
        ((1, 3, 32, 32), 3, 1, {"opt_level": 1}),
        ((1, 9, 32, 32), 3, 1, {}),
        ((1, 3, 32, 32), 4, 4, {}),
        ((16, 3, 512, 512), 3, 1, {}),
    ],
    ids=["unplanned", "many channels", "patches", "beyond L1"],
)
def test_other_images_take_tt_nn_s_way(shape, size, stride, options):
    image = jnp.zeros(shape, BF16)
    executable = ttweave.compile(convolution(shape[1], size, stride), image, **options)
    assert "generic" not in ttnn_ops(executable)
