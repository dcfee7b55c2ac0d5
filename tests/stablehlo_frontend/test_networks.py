import jax
import jax.numpy as jnp
import networks
import numpy as np
import pytest
from accuracy import BOUND
from support import assert_agrees, kernels, sample, ttnn_ops

import ttweave

TOKENS = np.random.default_rng(1).integers(0, 3000, (2, 40)).astype(np.int32)
MASK = (np.arange(40) < np.array([[40], [29]])).astype(np.int32)
NETWORKS = {
    "encoder": lambda dtype: (networks.encoder(dtype), [TOKENS, MASK]),
    "decoder": lambda dtype: (networks.decoder(dtype), [sample((1, 32, 128), dtype)]),
    "ragged decoder": lambda dtype: (networks.decoder(dtype, 1), [sample((2, 37, 128), dtype)]),
    "resnet": lambda dtype: (networks.resnet(dtype), [sample((2, 3, 32, 32), dtype)]),
}


def row_cosines(a, b):
    a, b = (np.asarray(x, np.float64).reshape(len(x), -1) for x in (a, b))
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def norm_of(expected):
    """A cosine does not see a wrong scale."""
    return pytest.approx(np.linalg.norm(np.asarray(expected, np.float32)), BOUND)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("opt_level", [0, 2])
def test_float32_agrees_with_jax(name, opt_level, device):
    function, arrays = NETWORKS[name](np.float32)
    (result,) = ttweave.compile(function, *arrays, opt_level=opt_level).load(device).run(*arrays)
    # The chip's matrix unit keeps about three digits of a float32.
    assert_agrees(result, function(*arrays), 1e-4 if device == "host" else 5e-2)
    assert row_cosines(result, function(*arrays)).min() > 0.99999


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("opt_level", [0, 2])
def test_bfloat16_agrees_with_jax(name, opt_level, device):
    function, arrays = NETWORKS[name](jnp.bfloat16)
    (result,) = ttweave.compile(function, *arrays, opt_level=opt_level).load(device).run(*arrays)
    assert result.dtype == jnp.bfloat16
    assert row_cosines(result, function(*arrays)).min() > 0.999
    assert np.linalg.norm(result.astype(np.float32)) == norm_of(function(*arrays))


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("precision", ["bf16", "bfp8"])
def test_lower_precision_keeps_the_declared_types(name, precision, device):
    function, arrays = NETWORKS[name](np.float32)
    executable = ttweave.compile(function, *arrays, precision=precision)
    (result,) = executable.load(device).run(*arrays)
    assert result.dtype == np.float32
    assert ("tile<32x32, bfp_bf8>" in executable.ttnn) == (precision == "bfp8")
    assert row_cosines(result, function(*arrays)).min() > (0.999 if precision == "bf16" else 0.998)
    assert np.linalg.norm(result) == norm_of(function(*arrays))


def test_a_decoder_layer_is_what_an_expert_would_write():
    def count(layers):
        function = networks.decoder(jnp.bfloat16, layers)
        return kernels(ttweave.compile(function, sample((1, 32, 128), jnp.bfloat16)))

    layer = {"norm": 2, "turned_heads": 1, "attend": 1, "dense": 4}
    assert count(3) - count(2) == layer


def test_a_cnn_needs_no_permute():
    """A kernel of our own moves the image, and the layers stay channels-last."""
    function, arrays = NETWORKS["resnet"](jnp.bfloat16)
    found = ttnn_ops(ttweave.compile(function, *arrays))
    assert (found["permute"], found["conv2d"], found["multiply"], found["add"]) == (0, 6, 0, 0)


@pytest.mark.mock
@pytest.mark.many_kernels
@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_passes_validation(name, dtype, tmp_path):
    function, arrays = NETWORKS[name](dtype)
    ttweave.compile(function, *arrays).save(tmp_path / "model.ttnn")
    report = ttweave.check(tmp_path / "model.ttnn", quick=True)
    assert report.device_programs > report.ops / 2 > 0


def test_a_plan_obeys_its_chips_sizes(tmp_path):
    """Two activations of 50 MB fit in Blackhole's L1, and not in Wormhole's."""
    x, weight = (
        jax.ShapeDtypeStruct((24_576, 1024), jnp.bfloat16),
        sample((1024, 1024), jnp.bfloat16),
    )
    for arch, grid, peak in [("blackhole", "11, 10", 2), ("wormhole", "8, 8", 1)]:
        executable = ttweave.compile(lambda x: jnp.sin(x @ weight) @ weight, x, arch=arch)
        steps = ttweave.inspect(executable.save(tmp_path / "model.ttnn")[0]).steps
        assert f"core_coord<{grid}>" in executable.ttnn
        assert max(step.l1 for step in steps) == peak * 24_576 * 1024 * 2
