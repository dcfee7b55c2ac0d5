"""`load(trace=True)`: replayed calls give what ordinary ones do. The host ignores the option, so
there these tests only check themselves."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from core.test_runtime import PARAMETER, X, cache_writer, stateful
from core.test_sharding import bottleneck, image
from support import assert_agrees, sample, writes_in_place

import ttweave
from ttweave import CompileError
from ttweave.canonical_ir import Role, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import F32
from ttweave.device_ir.op import DEVICE_OPS


@pytest.fixture
def traced(device, tmp_path):
    def load(executable, **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.ttnn"
        executable.save(path)
        return ttweave.load(path, device, trace=True, **options)

    return load


def test_each_replay_reads_its_own_input(traced):
    network, x = bottleneck(32, 64), image((2, 40, 41, 32), jnp.bfloat16)
    model = traced(ttweave.compile(network, x))
    for turn in range(4):
        x = np.roll(x, turn, 1)
        assert_agrees(model.run(x)[0], jax.jit(network)(x), 0)


def test_a_new_parameter_is_seen(traced):
    model = traced(ttweave.compile(PARAMETER))
    for w in (X, X, X, -X, -X, -X):
        assert_agrees(model.run(X + 1, w=w)[0], (X + 1) * np.exp(w))


def test_a_model_loaded_later_keeps_its_weights(traced):
    first = traced(ttweave.compile(lambda x: jnp.abs(-(x + x)) - x, X))
    for _ in range(3):
        first.run(X)
    second = traced(ttweave.compile(lambda x: x - sample((2, 3), np.float32, 1), X))
    for _ in range(3):
        assert_agrees(first.run(X)[0], np.abs(2 * X) - X)
    assert_agrees(second.run(X)[0], X - sample((2, 3), np.float32, 1))


def test_state_outlasts_the_replays_of_other_entry_points(traced):
    """`churn` frees buffers in DRAM, where a tensor that is made after its capture would land."""
    total = jax.new_ref(X)

    def churn(x):
        a = x @ x.T
        b = a @ a
        return (a @ b) @ (b @ x)

    def add(x):
        total[...] += x * weight
        return total[...]

    weight = sample((2, 3), np.float32, 1)
    model = traced(ttweave.compile({"churn": (churn, X), "add": (add, X)}, opt_level=1))
    for turn, function in enumerate([churn] * 3 + [add, churn] * 4):
        assert_agrees(model[function.__name__].run(X + turn)[0], function(X + turn), 2e-2)
    assert_agrees(model.read_state()["total"], total[...], 1e-3)


def test_state_moves_on_unless_an_assertion_fails(traced):
    def step(graph, a, b, c, x):
        ops.ASSERT(tt.all(x > 0), message="x must be positive")
        for state, new in ((a, b), (b, a), (c, c + a * x)):
            graph.update(state, new)
        graph.output(-c)

    arguments = [(name, (2,), F32, Role.INPUT if name == "x" else Role.STATE) for name in "abcx"]
    model = traced(stateful(step, *arguments))
    model.write_state({"a": [1, 2], "b": [10, 20]})
    a, b, c = np.float32([[1, 2], [10, 20], [0, 0]])
    for x in (1, 2, 3, -1, 4, 5):
        if x < 0:
            with pytest.raises(CompileError, match="must be positive"):
                model.run(x=[x, x])
        else:
            assert_agrees(model.run(x=[x, x])[0], -c, 0)
            a, b, c = b, a, c + a * x
    assert_agrees(model.read_state()["c"], c, 0)


@pytest.mark.parametrize(("batch", "heads"), [(1, 2), (4, 32), (2, 40)])
def test_a_cache_is_written_at_each_calls_own_position(batch, heads, traced):
    executable = cache_writer(batch, heads)
    assert writes_in_place(executable)
    model, expected = traced(executable), np.zeros((batch, heads, 64, 32), jnp.bfloat16)
    for position in (0, 33, 34, 5):
        entry = sample((batch, heads, 1, 32), jnp.bfloat16, position)
        expected[:, :, position : position + 1] = entry
        assert_agrees(model.run(entry=entry, position=[position])[0], expected.max(2), 0)
    assert_agrees(model.read_state()["cache"], expected, 0)


@pytest.mark.simulator
def test_a_call_that_goes_through_the_host_is_refused(tmp_path):
    def convolve(x, kernel):
        return jax.lax.conv(x, kernel, (1, 1), "SAME")

    arrays = sample((1, 8, 8, 8), np.float32), sample((8, 8, 3, 3), np.float32)
    ttweave.compile(convolve, *arrays).save(tmp_path / "model.ttnn")
    with pytest.raises(CompileError, match=r"a trace cannot hold .* without trace"):
        ttweave.load(tmp_path / "model.ttnn", "ttnn", trace=True)


@pytest.fixture
def marks(tmp_path, monkeypatch):
    """A file in which each `add` leaves a mark when it is dispatched."""
    marks, add = tmp_path / "marks", DEVICE_OPS["add"]
    mark = f"open({str(marks)!r}, 'a').write('x')"
    monkeypatch.setattr(add, "call", lambda c, plain=add.call: f"{mark} and {plain(c)}")
    return marks


@pytest.mark.simulator
def test_only_the_first_two_calls_dispatch_their_ops(marks):
    model = ttweave.compile(lambda x: x + x, X).load("ttnn", trace=True)
    results = [model.run(np.full((2, 3), n, np.float32))[0][0, 0] for n in range(5)]
    assert (results, marks.read_text()) == ([0, 2, 4, 6, 8], "xx")


@pytest.mark.simulator
def test_each_entry_point_keeps_its_trace_when_calls_alternate(marks):
    total = jax.new_ref(X)

    def add(x):
        total[...] += x

    entry_points = {"add": (add, X), "read": (lambda x: x + total[...], X)}
    model = ttweave.compile(entry_points).load("ttnn", trace=True)
    for _ in range(3):
        for turn in range(1, 3):
            model["add"].run(X)
            assert_agrees(model["read"].run(X)[0], (turn + 2) * X)
        model.reset_state()
    assert marks.read_text() == "xxxx"
