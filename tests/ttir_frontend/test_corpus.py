"""Real files: the public corpus, and tt-mlir's model tests if TT_MLIR names a checkout of it."""

import gc
import math
import os
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ttweave
from ttweave.canonical_ir import ops
from ttweave.canonical_ir.graph import post_order

CORPUS = Path(__file__).parents[3] / "shared/corpus"
FILES = [
    pytest.param(path, frontend, id=f"{frontend}/{path.stem}")
    for frontend in ("forge", "ttir")
    for path in sorted(CORPUS.glob(f"{frontend}/*.mlir"))
]
MODELS = [
    pytest.param(path, "ttir", id=f"tt-mlir/{path.stem}")
    for root in filter(None, [os.environ.get("TT_MLIR")])
    for path in sorted(Path(root).glob("test/ttmlir/models/**/*.mlir"))
    if '"ttir.all_reduce"' not in path.read_text()  # see tests/mesh
]
SMALL = [each for each in FILES if each.values[0].stat().st_size < 6000]
LARGE = [
    pytest.param(*p.values, id=p.id, marks=pytest.mark.slow)
    for p in FILES + MODELS
    if p not in SMALL
]
# Of the root mean square of a result. The two levels round at different steps.
TOLERANCE = {"float32": 1e-4, "bfloat16": 3e-2}


def random_argument(port, is_used, rng):
    """Values that keep a deep model in range: vectors are positive, as a variance must be."""
    dtype, shape, size = port.dtype.numpy, port.shape, math.prod(port.shape)
    if not is_used:
        return np.broadcast_to(np.zeros((), dtype), shape)
    if not port.dtype.is_float:
        return rng.integers(0, 2, shape).astype(dtype)
    if size == max(shape, default=1):
        return rng.uniform(0.5, 1, shape).astype(dtype)
    fan_in = min(shape) if len(shape) == 2 else size // shape[0] if shape[-1] <= 8 else 1
    # The rows of a vocabulary overlap in memory, which saves gigabytes.
    row = size // shape[0]
    step = 7 if size > 1 << 24 else row
    block = rng.standard_normal(row + step * shape[0], np.float32) / np.float32(math.sqrt(fan_in))
    return sliding_window_view(block.astype(dtype), row)[::step][: shape[0]].reshape(shape)


def run_and_free(exe, arrays):
    results = exe.load().run(*arrays)
    gc.collect()
    return results


@pytest.mark.parametrize(("path", "frontend"), FILES)
@pytest.mark.parametrize("level", [0, 2])
def test_it_compiles_and_reads_back(path, frontend, level):
    text = ttweave.compile(path, frontend=frontend, opt_level=level).ttir
    assert ttweave.compile(text, frontend="ttir", opt_level=level).ttir == text


@pytest.mark.parametrize(("path", "frontend"), SMALL + LARGE)
def test_optimising_keeps_the_values(path, frontend):
    plain, optimised = (ttweave.compile(path, frontend=frontend, opt_level=n) for n in (0, 2))
    rng, used = np.random.default_rng(0), set(plain.graph.nodes())
    arrays = [random_argument(each, each in used, rng) for each in plain.graph.arguments]
    expected, got = run_and_free(plain, arrays), run_and_free(optimised, arrays)
    for output, a, b in zip(plain.graph.outputs, expected, got, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if output.dtype.is_float:
            tolerance, a, b = TOLERANCE[a.dtype.name], a.astype(float), b.astype(float)
            assert np.isfinite(a).all()
            assert np.linalg.norm(a - b) <= tolerance * np.linalg.norm(a)
        # A last bit may decide which logit is largest, and these models return the logits too.
        elif not any(node.op is ops.ARGMAX for node in post_order([output])):
            np.testing.assert_array_equal(a, b)


@pytest.mark.mock
@pytest.mark.many_kernels
@pytest.mark.parametrize("depth", ["quick", pytest.param("kernels", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("path", "frontend"), SMALL + LARGE)
def test_ttnn_accepts_it(path, frontend, depth, tmp_path):
    ttweave.compile(path, frontend=frontend).save(tmp_path / "model.ttnn")
    assert ttweave.check(tmp_path / "model.ttnn", quick=depth == "quick").ops
