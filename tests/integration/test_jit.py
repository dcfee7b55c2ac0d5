"""`ttweave.jit` against `jax.jit`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_agrees, sample

import ttweave
from ttweave import CompileError

X, W = sample((4, 8), np.float32), sample((8, 8), np.float32, 1)


def assert_same_tree(ours, theirs, tolerance=None):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    jax.tree.map(lambda a, b: assert_agrees(a, b, tolerance), ours, theirs)


def layer(params, x, scale=2, *, shift=0.0):
    """One layer."""
    hidden = jnp.tanh(x @ params["w"]) * scale + shift
    return {"hidden": hidden, "best": (hidden.argmax(-1), None)}


def test_pytrees_keywords_and_numbers(device):
    jitted = ttweave.jit(layer, device=device)
    assert (jitted.__name__, jitted.__doc__) == ("layer", "One layer.")
    for args, kwargs in [
        (({"w": W}, X), {}),
        (({"w": jnp.asarray(W), "unused": X}, X.astype(np.float64), 3), {"shift": 0.5}),
        ((), {"x": X[:2], "params": {"w": W}}),
    ]:
        expected = jax.jit(layer)(*args, **kwargs)
        assert_same_tree(jitted(*args, **kwargs), expected, None if device == "host" else 1e-2)


def test_a_python_number_is_weakly_typed():
    half = X.astype(jnp.bfloat16)
    jitted = ttweave.jit(jnp.multiply)
    for factor in (2.0, np.float32(2)):
        assert_same_tree(jitted(half, factor), jax.jit(jnp.multiply)(half, factor))


def test_it_compiles_again_only_for_new_shapes_and_static_values():
    traced = []

    @ttweave.jit(static_argnames="axis", opt_level=1)
    def total(x, axis):
        traced.append((x.shape, axis))
        return x.sum(axis)

    for x, axis in [(X, 0), (-X, 0), (X, 1), (W, 1), (X, 0)]:
        assert_agrees(total(x, axis), x.sum(axis))
    assert traced == [((4, 8), 0), ((4, 8), 1), ((8, 8), 1)]
    assert_agrees(total(X, axis=1), X.sum(1))


def test_changed_arguments_are_seen():
    weights, jitted = W.copy(), ttweave.jit(jnp.matmul)
    jitted(X, weights)
    weights *= 2
    assert_agrees(jitted(X, weights), X @ weights)


def test_it_composes_with_transformations():
    @ttweave.jit
    def loss(w):
        return (jnp.tanh(X @ w) ** 2).sum()

    assert_agrees(ttweave.jit(jax.grad(loss))(W), jax.grad(loss.__wrapped__)(W))
    closing = jax.jit(lambda w: ttweave.jit(lambda x: x @ w)(X))
    assert_agrees(np.asarray(closing(W)), X @ W)


def test_a_method_and_its_saved_program(tmp_path):
    class Net:
        @ttweave.jit(static_argnums=0)
        def __call__(self, x):
            return x @ W

    assert_agrees(Net()(X), X @ W)
    Net.__call__.compile(Net(), X).save(tmp_path / "net.ttnn")
    assert_agrees(ttweave.load(tmp_path / "net.ttnn").run(X)[0], X @ W)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ttweave.jit(device="gpu"), "device must be"),
        (lambda: ttweave.jit(precison="bf16"), "unknown option"),
        (lambda: ttweave.jit(layer, static_argnames="axis"), "no argument 'axis'"),
        (lambda: ttweave.jit(layer)({"w": W}, "text"), "must hold arrays"),
        (lambda: ttweave.jit(layer, static_argnums=2)({"w": W}, X, []), "hashable"),
        (lambda: ttweave.jit(lambda x: x if x.sum() else -x)(X), "could not trace"),
        (lambda: ttweave.jit(lambda x: jax.debug.print("{}", x) or x)(X), "Callbacks such as"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(CompileError, match=message):
        call()
