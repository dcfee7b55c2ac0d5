"""No cost grows faster than its job, and the spellings that see to that are right."""

import cProfile
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from growth import programs
from growth.costs import blow_ups, cost_of
from growth.programs import LOOPS, OPS, WINDOWS, gradient, pool, x
from growth.stretching import torch_samples
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from onnx_frontend.oracle import Fixed, one_node, run_onnxruntime
from support import assert_agrees, assert_like_jax, ttir_ops
from torch.nn import functional as F

import ttweave
from ttweave.canonical_ir import Graph
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.evaluation import evaluate
from ttweave.canonical_ir.types import I32, tensor_type
from ttweave.compiler import optimized
from ttweave.options import parse_options

QUICK = [
    *(name for name in LOOPS if name not in ("Torch appends", "Torch writes out of order")),
    *(name for name in WINDOWS if "pool" in name),
    "convolution in 3-D", "integer convolution", "embedding_bag",
    "cumsum's gradient", "take's gradient", "searchsorted",
]  # fmt: skip


@pytest.mark.parametrize("name", QUICK)
def test_counts_keep_to_the_job(name):
    ((_, allowed, compiles),) = programs.written_samples(name.__eq__, steps=4)
    assert blow_ups(*map(cost_of, compiles), **allowed) == {}


def test_stretched_samples_keep_to_the_job():
    pytest.importorskip("expecttest")
    samples = list(torch_samples({"cumsum", "roll", "nn.functional.embedding"}.__contains__))
    assert len(samples) >= 6
    for name, allowed, compiles in samples:
        assert blow_ups(*map(cost_of, compiles), **allowed) == {}, name


def test_a_blow_up_is_found():
    def pairs(n):
        return partial(ttweave.compile, lambda x: jnp.tanh(x[:, None] + x) @ x, x(n))

    def taps(n):
        return partial(ttweave.compile, lambda x: sum(x[i : i + 4] for i in range(n)), x(n + 4))

    assert "largest" in blow_ups(cost_of(pairs(40)), cost_of(pairs(400)))
    assert "calls" in blow_ups(cost_of(taps(10)), cost_of(taps(100)))


def test_the_compilers_own_work_is_linear_in_a_scan():
    def python_calls(n):
        text = jax.jit(gradient(programs.recurrence)).lower(x(n, 8)).as_text()
        with cProfile.Profile() as profile:
            ttweave.compile(text)
        return sum(entry.callcount for entry in profile.getstats())

    python_calls(2)  # imports
    assert python_calls(60) < 6.5 * python_calls(10)


def assert_like_source(model, *inputs, device="host", **options):
    if isinstance(model, torch.nn.Module):
        expected = [each.numpy() for each in jax.tree.leaves(model(*inputs))]
    elif callable(model):
        return assert_like_jax(model, *inputs, device=device, **options)
    else:
        expected = run_onnxruntime(model, *inputs)
    executable = ttweave.compile(model, *inputs, **options)
    results = executable.load(device).run(*map(np.asarray, inputs))
    for result, wanted in zip(results, expected, strict=True):
        assert_agrees(result, wanted)
    return executable


@pytest.mark.parametrize("name", LOOPS)
def test_loops_are_right(name, device):
    assert_like_source(*LOOPS[name](11), device=device)


@pytest.mark.parametrize("name", ["pool of any function", "integer convolution", "embedding_bag"])
def test_large_windows_are_right(name, device):
    assert_like_source(*(WINDOWS | OPS)[name](7), device=device)


def test_deep_filter_in_groups(device):
    window = {"window_strides": (2, 1, 1), "padding": "SAME", "rhs_dilation": (2, 1, 1)}
    convolve = partial(lax.conv_general_dilated, feature_group_count=2, **window)
    assert_like_jax(convolve, x(2, 4, 21, 5, 6), x(6, 2, 9, 2, 3), device=device, tolerance=1e-2)


def test_a_scan_stacks_once_without_optimisation():
    executable = assert_like_jax(programs.recurrence, x(40, 8), opt_level=0)
    assert executable.ttnn.count('"ttnn.concat"') == 1


def test_overlapping_slabs_add_up():
    def sliding(xs):
        return sum(jnp.sin(xs[:, t : t + 3]) for t in range(0, 10, 2)) + xs.sum()

    assert "pad" not in ttir_ops(assert_like_jax(gradient(sliding), x(2, 13)))


_STEP = st.tuples(st.integers(0, 1), st.integers(0, 39), st.integers(0, 39), st.integers(1, 4))


@settings(max_examples=12)
@given(st.lists(_STEP, min_size=1, max_size=60))
def test_writes_and_reads_in_any_order(steps):
    graph, start = Graph(), np.arange(1600, dtype=np.int32).reshape(40, 40)
    buffer, expected = graph.argument("x", tensor_type(start.shape, I32)), start.copy()
    for number, (turn, source, target, length) in enumerate(steps, 1):
        axis, length = turn * (number % 16 == 0), min(length, 40 - source, 40 - target)
        new = tt.slice_axis(buffer, axis, source, source + length) + number
        buffer = tt.overwrite(buffer, new, axis, target)
        rows = np.moveaxis(expected, axis, 0)
        rows[target : target + length] = rows[source : source + length] + number
    graph.output(buffer)
    np.testing.assert_array_equal(evaluate(graph, start)[0], expected)
    np.testing.assert_array_equal(evaluate(optimized(graph, parse_options()), start)[0], expected)


def with_ties(*shape, special=(np.nan, -np.inf, np.inf)):
    rng = np.random.default_rng(shape)
    values = rng.integers(-4, 4, shape).astype(np.float32)
    return np.where(rng.random(shape) < 0.1, rng.choice(special, shape), values).astype(np.float32)


@pytest.mark.parametrize(
    ("combine", "start", "window", "stride", "padding"),
    [
        (lax.max, -np.inf, 2, 2, "VALID"),
        (lax.max, -np.inf, 3, 2, "SAME"),
        (lax.min, np.inf, 7, 1, "SAME"),
        (lax.max, -np.inf, 20, 3, "VALID"),
        (lax.max, -np.inf, 5, 2, [(0, 0), (7, 1), (2, 8), (0, 0)]),
    ],
)
def test_pool_gradient_picks_as_xla_does(combine, start, window, stride, padding, device):
    def backward(image):
        pooled, pull = jax.vjp(pool(combine, start, window, stride, padding), image)
        return pull(jnp.arange(pooled.size, dtype=image.dtype).reshape(pooled.shape))

    # On a CPU, JAX pads with the initial value, which then takes over from a NaN and wins its ties.
    special = (np.nan, -np.inf, np.inf) if padding == "VALID" else [-start]
    assert_like_jax(backward, with_ties(2, 23, 26, 3, special=special), device=device)


@pytest.mark.parametrize("window", [(2, 3), (6, 3), (7, 9)])
def test_pool_indices(window, device):
    torch_pool = programs.Module(lambda x: F.max_pool2d(x, window, 2, 1, return_indices=True)[1])
    assert_like_source(torch_pool, torch.from_numpy(with_ties(2, 3, 13, 14)), device=device)
    image = with_ties(2, 3, 13, 14, special=[-5, 5])
    attributes = {"kernel_shape": window, "pads": [1, 0, 1, 2], "storage_order": window[0] % 2}
    assert_like_source(*one_node("MaxPool", image, outputs=2, **attributes), device=device)


def test_columns_to_image(device):
    sizes = Fixed([9, 11], np.int64), Fixed([5, 3], np.int64)
    attributes = {"pads": [1, 0, 1, 2], "strides": [2, 1], "dilations": [1, 2]}
    assert_like_source(*one_node("Col2Im", x(2, 30, 36), *sizes, **attributes), device=device)


def test_antialiasing_takes_few_calls(device):
    shrink = programs.Module(partial(F.interpolate, size=(3, 4), mode="bilinear", antialias=True))
    executable = assert_like_source(shrink, torch.from_numpy(x(1, 2, 90, 70)), device=device)
    assert len(executable.module.entry.work) < 40
