"""`--mesh` on a one-chip model: the results are the source's, whatever it does with its batch."""

import jax
import jax.numpy as jnp
import networks
import numpy as np
import pytest
import random_graphs
from accuracy import BOUND, error
from jax import lax
from mesh.meshes import assert_reads_back, own_shapes, traffic
from support import assert_agrees, assert_like_jax, sample, ttnn_ops

import ttweave

TOKENS = sample((4, 32), np.uint8).astype(np.int32)
NETWORKS = {
    "resnet": (networks.resnet, [sample((4, 3, 32, 32), np.float32)]),
    "encoder": (networks.encoder, [TOKENS, TOKENS % 5]),
    "decoder": (networks.decoder, [sample((4, 32, 128), np.float32)]),
}


@pytest.mark.parametrize("precision", ["source", "bf16"])
@pytest.mark.parametrize(("mesh", "rows"), [("1x2", 2), ("2x2", 1)])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_chip_runs_the_one_chip_program_on_its_rows(name, mesh, rows, precision):
    network, arrays = NETWORKS[name]
    function = network(np.float32)
    executable = ttweave.compile(function, *arrays, mesh=mesh, precision=precision)
    alone = ttweave.compile(function, *(array[:rows] for array in arrays), precision=precision)
    (result,), expected = executable.run(*arrays), function(*arrays)
    if precision == "source":
        assert_agrees(result, expected)
    else:
        assert error(result, expected) < BOUND
    for start in range(0, len(result), rows):
        (own,) = alone.run(*(array[start : start + rows] for array in arrays))
        assert_agrees(result[start : start + rows], own)
    assert not traffic(executable)
    assert ttnn_ops(executable).total() <= ttnn_ops(alone).total() + 2


MIXING = {
    "batch norm": lambda x: (x - x.mean(0)) * lax.rsqrt(x.var(0) + 1e-5),
    "softmax": lambda x: jax.nn.softmax(x, 0),
    "cumsum": lambda x: x.cumsum(0),
    "sort": lambda x: (jnp.sort(x, 0), x.argmax(0)),
    "similarity": lambda x: x @ x.T,
    "covariance": lambda x: x.T @ x,
    "neighbours": lambda x: x[1:] - x[:-1],
    "roll": lambda x: jnp.roll(x, 1, 0) + x[::-1],
    "pad": lambda x: jnp.pad(x, ((1, 1), (0, 0))),
    "lookup": lambda x: x[(x[:, 0] > 0).astype(int) * 3],
    "straddling reshape": lambda x: x.reshape(3, 8) + 1,
    "extremes": lambda x: (x.max(), x.min(0), x.prod(0), (x > 1).any(0), (x > -1).all(0)),
    "row numbers": lambda x: x * jnp.arange(4)[:, None],
}


@pytest.mark.parametrize("mesh", ["1x2", "2x2"])
@pytest.mark.parametrize("name", MIXING)
def test_work_across_the_batch(name, mesh):
    weight, x = sample((6, 6), np.float32, 1), sample((4, 6), np.float32)
    executable = assert_like_jax(lambda x: MIXING[name](x @ weight), x, mesh=mesh)
    assert own_shapes(executable)["x"][0] == 4 // np.prod(executable.module.mesh)
    assert bool(traffic(executable)) == (name != "row numbers")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.tanh(x.swapaxes(0, 1).reshape(12, 6)).reshape(3, 4, 6).swapaxes(0, 1),
        lambda x: jnp.subtract(*jnp.split(jnp.tanh(jnp.concatenate([x, 2 * x])), 2)),
        lambda x: jnp.sort(x.reshape(2, 2, 18), 2),
    ],
)
def test_the_batch_may_merge_with_other_axes(function):
    weight = sample((6, 6), np.float32, 1)
    x = sample((4, 3, 6), np.float32)
    assert not traffic(assert_like_jax(lambda x: function(x @ weight), x, mesh="1x2"))


def test_a_gather_is_noted_with_its_place():
    executable = ttweave.compile(lambda x: jnp.sort(x @ x.T, 0), np.ones((4, 3), "f4"), mesh="1x2")
    ((text, _, place),) = [note for note in executable.module.notes if "gathered" in note[0]]
    assert "ttir.sort" in text
    assert "stablehlo.sort" in place


def mlp(weights, x):
    for w, b in weights:
        x = jnp.tanh(x @ w + b)
    return x


@pytest.mark.parametrize("width", [4, 6])
def test_weights_that_come_as_inputs_are_not_taken_for_the_batch(width):
    weights = [(sample((width, width), "f4", i), sample((width,), "f4", i)) for i in range(2)]
    executable = assert_like_jax(mlp, weights, sample((4, width), np.float32), mesh="1x2")
    assert [port.name for port in executable.module.entry.arguments if port.cuts] == ["x"]
    assert not traffic(executable)


def test_positions_that_all_rows_share_are_not_taken_for_the_batch():
    table = sample((10, 6), np.float32)

    def step(positions, tokens):
        x = jnp.take(table, tokens[None].astype(jnp.uint8)[0], 0, mode="clip")
        return positions + 1, (x + jnp.take(table, positions, 0, mode="clip")) @ table.T

    arrays = np.arange(3, dtype=np.int32), np.arange(12, dtype=np.int32).reshape(4, 3)
    executable = assert_like_jax(step, *arrays, mesh="1x2")
    assert [port.name for port in executable.module.entry.arguments if port.cuts] == ["tokens"]


@pytest.mark.parametrize("batch", [4, 6])
def test_a_training_step_sums_its_gradients(batch):
    def step(weights, kernel, x, y):
        def loss(weights, kernel):
            features = lax.conv(x, kernel, (1, 1), "SAME").mean((2, 3))
            return ((mlp(weights, features) - y) ** 2).mean()

        gradients = jax.grad(loss, (0, 1))(weights, kernel)
        return jax.tree.map(lambda w, g: w - g, (weights, kernel), gradients)

    weights = [(sample((4, 4), "f4", i), sample((4,), "f4", i)) for i in range(2)]
    arrays = [sample(shape, "f4") for shape in [(4, 2, 3, 3), (batch, 2, 5, 5), (batch, 4)]]
    executable = assert_like_jax(step, weights, *arrays, mesh="1x2")
    assert own_shapes(executable)["x"][0] == batch // 2
    assert traffic(executable) == {"all_gather": 5}
    assert not [note for note in executable.module.notes if "gathered" in note[0]]
    assert_reads_back(executable, *jax.tree.leaves(weights), *arrays)


def test_integer_sums_over_the_batch_are_exact():
    assert_like_jax(lambda x: (x.sum(0), x.T @ x), sample((4, 3), np.int32), mesh="1x2")


@pytest.mark.parametrize("batch", [1, 3])
def test_a_batch_that_does_not_divide_is_refused(batch):
    weights = [(np.ones((4, 4), "f4"), np.ones(4, "f4"))]
    with pytest.raises(ttweave.CompileError, match=f"input x, has size {batch}, which does not"):
        ttweave.compile(mlp, weights, np.ones((batch, 4), "f4"), mesh="1x2")


def test_a_model_without_a_batch_is_refused():
    with pytest.raises(ttweave.CompileError, match="no input with a batch"):
        ttweave.compile(jnp.exp, np.float32(1), mesh="1x2")


class Batched(random_graphs.Program):
    def shape(self):
        rest = super().shape()[:3]
        return [self.random.choice([4, 4, 8]), *rest]


def compare(seed):
    program = Batched(seed)
    lowered = jax.jit(program, keep_unused=True).lower(*program.inputs)
    expected = lowered.compile({"xla_backend_optimization_level": 0})(*program.inputs)
    for mesh, level in (("1x2", 2), ("2x2", 0)):
        results = ttweave.compile(lowered, mesh=mesh, opt_level=level).run(*program.inputs)
        for actual, wanted in zip(results, expected, strict=True):
            assert_agrees(actual, wanted, 0)


@pytest.mark.parametrize("seed", range(60))
def test_random_programs_agree_with_xla(seed):
    compare(seed)
