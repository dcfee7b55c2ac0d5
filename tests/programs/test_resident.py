"""What stays on the device under `ttweave.jit` and `torch.compile`."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from support import assert_agrees, sample
from torch import nn

import ttweave
from ttweave import CompileError
from ttweave.runtime.pool import Pool

X = sample((4, 8), np.float32)


@pytest.fixture
def uploads(monkeypatch):
    """The shape of each array that goes to an executor."""
    shapes, upload = [], Pool.upload
    monkeypatch.setattr(
        Pool, "upload", lambda *given, **k: shapes.append(given[3].shape) or upload(*given, **k)
    )
    return shapes


def train(state, ids, y):
    def loss(p):
        return jnp.mean((jnp.tanh(p["table"][ids] @ p["w"] + p["b"]) - y) ** 2)

    params, count = state
    value, gradients = jax.value_and_grad(loss)(params)
    return (jax.tree.map(lambda p, g: p - 0.1 * g, params, gradients), count + 1), value


def test_a_training_steps_parameters_do_not_travel(device, uploads):
    shapes = {"table": (10, 16), "w": (16, 8), "b": (8,)}
    ours = theirs = {n: sample(shape, np.float32) / 4 for n, shape in shapes.items()}, np.int32(0)
    step, ids = ttweave.jit(train, device=device, donate_argnums=0), np.int32([1, 5, 5, 9])
    for _ in range(3):
        uploads.clear()
        (ours, loss), (theirs, expected) = step(ours, ids, X), train(theirs, ids, X)
        assert float(loss) == pytest.approx(float(expected), 1e-2)
    assert uploads == [ids.shape, X.shape]
    jax.tree.map(lambda a, b: assert_agrees(np.asarray(a), b, 1e-2), ours, theirs)
    assert len(step._programs) == 1


def test_a_donated_array_is_gone_but_its_twin_is_not(device):
    first, second = ttweave.jit(lambda x: (x, x), device=device, keep_on_device=True)(X)
    result = ttweave.jit(lambda x: jnp.abs(x) + x, device=device, donate_argnames="x")(first)
    assert (first.is_deleted(), second.is_deleted()) == (True, False)
    with pytest.raises(CompileError, match="donated"):
        np.asarray(first)
    assert_agrees(result - second, np.abs(X))


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, np.int8, np.uint32, bool])
def test_a_resident_array_holds_what_a_downloaded_one_would(dtype, device):
    def make(x):
        return (jnp.abs(x) * 40).astype(dtype)

    def use(x):
        return x.T.astype(np.float32) * 3

    kept, plain = (ttweave.jit(make, device=device, keep_on_device=k)(X) for k in (True, False))
    use = ttweave.jit(use, device=device)
    assert_agrees(use(kept), use(plain), 0)


def test_a_resident_array_reads_like_an_array():
    x = X.copy()
    kept = ttweave.jit(lambda x: x, keep_on_device=True)(x)
    x[...] = 0
    assert (kept.shape, kept.dtype, kept.ndim, len(kept)) == ((4, 8), np.float32, 2, 4)
    for read in (kept[...], kept + 0, copy.deepcopy(kept), jnp.asarray(kept), np.stack([*kept])):
        assert_agrees(np.asarray(read), X, 0)


def test_bad_donations():
    with pytest.raises(CompileError, match="no argument 2 to donate"):
        ttweave.jit(lambda x: x, donate_argnums=2)
    with pytest.raises(CompileError, match="both static and donated"):
        ttweave.jit(lambda x: x, donate_argnums=0, static_argnames="x")
    with pytest.raises(CompileError, match="compiles for the sizes that it meets"):
        ttweave.jit(lambda x: x, dim={"b": [1, 2]})


def test_torch_compile_shares_weights_among_sizes(device, uploads):
    torch.compiler.reset()
    model = nn.Sequential(nn.Linear(8, 40), nn.ReLU(), nn.Linear(40, 8)).requires_grad_(False)
    compiled = torch.compile(model, backend="ttweave", options={"device": device})
    for rows in (2, 3, 4):
        x = torch.from_numpy(X[:rows])
        assert_agrees(compiled(x).numpy(), model(x).numpy(), 1e-2)
    assert uploads.count((40, 8)) == uploads.count((8, 40)) == 1
    model[0].weight.mul_(2)
    assert_agrees(compiled(x).numpy(), model(x).numpy(), 1e-2)
