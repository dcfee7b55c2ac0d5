"""Regions of elementwise ops and row reductions: what is fused, and that it is right."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import random_regions
from random_graphs import check
from support import assert_like_jax, sample, ttnn_ops

import ttweave

BF16 = ml_dtypes.bfloat16


def calls(executable):
    """Without the reshapes, which are views here."""
    ops = ttnn_ops(executable)
    return ops.total() - ops["reshape"]


def adam(weight, grad, mean, square):
    mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad * grad
    return weight - 1e-3 * (mean / (jnp.sqrt(square) + 1e-8) + 0.01 * weight), mean, square


def test_several_results_come_from_one_kernel(device):
    arrays = [sample((70, 100), np.float32, seed) for seed in range(4)]
    arrays[0][0, 0], arrays[3] = np.nan, np.abs(arrays[3])
    executable = assert_like_jax(adam, *arrays, device=device, tolerance=1e-6)
    assert ttnn_ops(executable) == {"empty": 3, "generic": 1}


def test_operands_of_any_type_broadcast_along_any_axes(device):
    def model(x, rows, columns, scalars, planes):
        return jnp.where(columns, x * rows + scalars, planes.astype(np.float32))

    arrays = [
        sample((2, 3, 40, 70), np.float32),
        sample((2, 1, 1, 70), np.float32, 1),
        sample((1, 3, 40, 1), bool),
        sample((2, 3, 1, 1), np.float32, 2),
        sample((1, 1, 40, 70), np.int32),
    ]
    assert calls(assert_like_jax(model, *arrays, device=device, tolerance=1e-6)) == 2


def test_bfloat16_rounds_after_each_op(device):
    def model(x, w, row, column):
        return jnp.abs((x @ w) * row + column) / 3

    x, w = np.eye(64, dtype=BF16), sample((64, 96), BF16)
    row, column = sample((1, 96), BF16, 1), sample((64, 1), BF16, 2)
    executable = ttweave.compile(model, x, w, row, column, opt_level=0)
    (actual,) = executable.load(device).run(x, w, row, column)
    np.testing.assert_array_equal(actual, np.abs(w * row + column) / BF16(3))


def layer_norm(x, residual, gain, bias):
    x = x + residual
    return jax.nn.standardize(x, algorithm="stable") * gain + bias, x


@pytest.mark.parametrize("shape", [(5, 7), (2, 37, 300), (128, 768), (3, 40000)])
def test_softmax_and_norms_are_one_kernel_in_float32(shape, device):
    x, other = sample(shape, np.float32) * 4 + 10, sample(shape, np.float32, 1)
    x.flat[0] = np.nan
    gain, bias = sample((2, shape[-1]), np.float32)
    for function, arrays in [
        (jax.nn.softmax, [x]),
        (jax.nn.log_softmax, [x]),
        (layer_norm, [x, other, gain, bias]),
    ]:
        executable = assert_like_jax(function, *arrays, device=device, tolerance=1e-5)
        assert ttnn_ops(executable)["generic"] == 1
        assert calls(executable) <= 3


def test_each_reduction_with_results_of_both_widths(device):
    def model(x, scale, n):
        y, keep = x * scale, {"axis": -1, "keepdims": True}
        hit = (y > 2).any(**keep) ^ (y > -2).all(**keep)
        extremes = jnp.where(hit, y.min(**keep), (y / 64 + 1).prod(**keep))
        return extremes, jnp.where(hit, n.max(**keep), n.min(**keep) + n.sum(**keep)), y - extremes

    x, n = sample((3, 9, 45), np.float32), sample((3, 9, 45), np.int32)
    executable = assert_like_jax(model, x, sample((3, 1, 1), np.float32), n, device=device)
    assert ttnn_ops(executable)["generic"] == 1


def test_a_sum_does_not_drift_on_a_long_row(device):
    x = np.full((1, 1 << 20), 0.1, np.float32)
    (total,) = ttweave.compile(lambda x: x.sum(-1), x).load(device).run(x)
    np.testing.assert_allclose(total, x.sum(-1, np.float64), rtol=1e-6)


def test_a_region_too_large_for_one_kernel_is_cut(device):
    def model(*arrays):
        total = arrays[0]
        for index, x in enumerate(arrays):
            total = jnp.sin(total) * x + jnp.cos(total * (index / 24))
        return total

    arrays = [sample((33, 33), np.float32, seed) / 4 for seed in range(12)]
    executable = assert_like_jax(model, *arrays, device=device)
    assert 2 <= ttnn_ops(executable)["generic"] <= 3


def test_kernels_that_differ_only_in_sizes_have_one_source():
    def sources(rows, width):
        x = np.zeros((rows, width), np.float32)
        program = ttweave.compile(lambda x: jax.nn.softmax(x / width), x).module.entry
        launches = [step.attrs["program"] for step in program.work if "program" in step.attrs]
        return [kernel.source for launch in launches for kernel in launch.kernels]

    assert sources(10, 30) == sources(4000, 777) != []


@pytest.mark.parametrize("seed", range(25))
def test_a_random_region_agrees_with_its_source(seed, device):
    random_regions.compare(seed, device)


@pytest.mark.mock
def test_both_kinds_of_kernel_build():
    def model(x, gain):
        y = jax.nn.softmax(x.astype(np.float32) * gain)
        return y.astype(BF16), jnp.where(x > 0, x.astype(np.float32) / gain, 0)

    executable = ttweave.compile(model, sample((40, 70), BF16), sample(70, np.float32))
    assert check(executable, quick=False).device_programs


def test_a_lone_op_that_ttnn_has_right_stays():
    x = sample((32, 32), np.float32)
    assert ttnn_ops(assert_like_jax(jnp.add, x, x * 2)) == {"add": 1}
