"""JAX functions with random keys, refs, and arrays that they close over."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_agrees

import ttweave
from ttweave import CompileError

X = np.arange(4, dtype=np.float32)


def noisy(x, key):
    first, second = jax.random.split(key)
    return x + jax.random.uniform(first, x.shape), second


def assert_noisy(results, key):
    expected, next_key = noisy(X, key)
    assert_agrees(results[0], expected)
    assert_agrees(results[1], jax.random.key_data(next_key))


FORMS = {
    "function": lambda *_: noisy,
    "lowered": lambda *examples: jax.jit(noisy).lower(*examples),
    "exported": lambda *examples: jax.export.export(jax.jit(noisy))(*examples),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_key_is_given_as_it_is_or_as_its_data(form):
    examples, key = (X, jax.random.key(0)), jax.random.key(7)
    executable = ttweave.compile(FORMS[form](*examples), *examples)
    assert_noisy(executable.run(X, key), key)
    assert_noisy(executable.run(X, jax.random.key_data(key)), key)
    assert ttweave.verify(FORMS[form](*examples), *examples).agrees


def test_a_batch_of_keys_by_its_type_alone():
    keys = jax.random.split(jax.random.key(1), 3)
    draw = jax.vmap(lambda key: jax.random.bits(key, (2,)))
    executable = ttweave.compile(draw, jax.ShapeDtypeStruct(keys.shape, keys.dtype))
    assert_agrees(executable.run(keys)[0], draw(keys))


def test_jit_takes_and_gives_keys(device):
    key = jax.random.key(3)
    result, next_key = ttweave.jit(noisy, device=device)(X, key)
    assert next_key.dtype == key.dtype
    assert_noisy([result, np.asarray(jax.random.key_data(next_key))], key)


def accumulator():
    total, scale = jax.new_ref(jnp.ones(4)), jax.new_ref(jnp.full(4, 2.0))

    @jax.jit
    def add(x):
        total[...] += x * scale[...]

    def step(x):
        add(x)
        return total[...].sum()

    return step, total, scale


def test_a_ref_that_is_written_is_state(device):
    step, total, _ = accumulator()
    model = ttweave.compile(step, X).load(device)
    assert ttweave.verify(step, X).agrees
    np.testing.assert_array_equal(total[...], 1)
    for _ in range(3):
        assert_agrees(model.run(X)[0], step(X))
    (state,) = model.read_state().values()
    assert_agrees(state, total[...])


def test_a_reader_shares_a_ref_with_its_writer():
    cache = jax.new_ref(jnp.zeros(4))

    def write(x):
        cache[1:3] = x[:2] + 5

    writer = ttweave.compile(write, X).load()
    reader = ttweave.compile(lambda x: cache[...] * x, X).load(share_state=writer)
    assert writer.run(X) == []
    assert list(writer.read_state()) == ["cache"]
    np.testing.assert_array_equal(reader.run(X)[0], [0, 5, 12, 0])


def test_refs_as_arguments_and_a_key_in_a_ref():
    def step(key, scale, x):
        result, key[...] = noisy(x * scale[...], key[...])
        return result

    ours, theirs, scale = *(jax.new_ref(jax.random.key(5)) for _ in "ab"), jax.new_ref(X)
    executable, jitted = ttweave.compile(step, ours, scale, X), ttweave.jit(step)
    assert ttweave.verify(step, ours, scale, X).agrees
    for _ in range(2):
        expected = step(theirs, scale, X)
        assert_agrees(executable.run(scale[...], X)[0], expected)
        assert_agrees(jitted(ours, scale, X), expected)


def test_jit_reads_and_writes_the_callers_refs():
    (step, total, scale), (theirs, their_total, their_scale) = accumulator(), accumulator()
    jitted = ttweave.jit(step)
    for call in range(3):
        scale[0] = their_scale[0] = total[3] = their_total[3] = float(call)
        assert_agrees(jitted(X + 1), theirs(X + 1))
        np.testing.assert_array_equal(total[...], their_total[...])


def test_a_lowering_with_a_ref_is_refused():
    with pytest.raises(CompileError, match="compile the function itself"):
        ttweave.compile(jax.jit(accumulator()[0]).lower(X))


@pytest.mark.parametrize(
    ("function", "example"),
    [
        (lambda x: x + np.ones(3), X),
        (lambda x: x[0, 0], X),
        (lambda x: x, 2**70),
        (lambda x: x, "text"),
        (lambda x: x * 2, X.astype(np.complex64)),
        (lambda x: x, jnp.zeros(4, jnp.int4)),
        (lambda x: x, jnp.zeros(4, jnp.float8_e4m3fn)),
        (lambda x: x, np.zeros(4, jax.dtypes.float0)),
        (lambda x: jax.new_ref(x), X),
        (lambda key: jax.random.bits(key, (4,)), jax.random.key(0, impl="rbg")),
    ],
)
def test_what_cannot_be_compiled_is_a_compile_error(function, example):
    with pytest.raises(CompileError):
        ttweave.compile(function, example)
    with pytest.raises(CompileError):
        ttweave.jit(function)(example)


@pytest.mark.parametrize("size", [4, 4096])
@pytest.mark.parametrize("wrap", ["plain", "jit", "checkpoint", "scan", "in place"])
def test_a_second_compile_sees_the_arrays_of_its_own_time(wrap, size):
    weights, x = np.ones(size, np.float32), np.ones(size, np.float32)

    def scaled(x):
        return x * weights

    def body(x, _):
        return scaled(x), None

    function = {
        "jit": jax.jit(scaled),
        "checkpoint": jax.checkpoint(scaled),
        "scan": lambda x: jax.lax.scan(body, x, length=1)[0],
    }.get(wrap, scaled)
    first = ttweave.compile(function, x)
    if wrap == "in place":
        weights *= 3
    else:
        weights = weights * 3
    np.testing.assert_array_equal(ttweave.compile(function, x).run(x)[0], 3)
    np.testing.assert_array_equal(first.run(x)[0], 1)
    assert ttweave.verify(function, x).agrees


def test_annotations_are_never_evaluated():
    def double(x: OnlyForTypeCheckers, factor=2):  # noqa: F821
        return x * factor

    assert_agrees(ttweave.compile(double, X).run(X)[0], X * 2)
    assert_agrees(ttweave.jit(double, static_argnames="factor")(X, factor=3), X * 3)
