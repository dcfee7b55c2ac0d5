"""A NaN that a bfloat16 matmul would lose fails the run, and one that does no harm does not."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_agrees, sample

import ttweave
from ttweave import CompileError
from ttweave.device_ir.host_checks import has_nan

torch = pytest.importorskip("torch")

BF16 = ml_dtypes.bfloat16
X, W = sample((8, 32), BF16), sample((32, 32), BF16, 1)
ROWS = np.arange(8)[:, None] < 4


def spoiled(array, *place):
    array = array.copy()
    array[place] = np.nan
    return array


@pytest.mark.parametrize("dtype", [BF16, np.float16, np.float32])
def test_each_nan_is_seen_and_nothing_else(dtype):
    clean = np.array([np.inf, -np.inf, -0.0, 1], dtype)
    assert not has_nan(clean)
    for index in (0, 1):
        bits = clean.view(f"u{clean.itemsize}").copy()
        bits[index] += 1
        assert has_nan(bits.view(dtype))


# Each has a place in x whose NaN is lost, and perhaps one whose NaN does no harm.
PROGRAMS = {
    "plain": (lambda x, w: x @ w, (3, 3), None),
    "after a norm": (lambda x, w: jax.nn.standardize(x) @ w, (3, 3), None),
    "into a decision": (lambda x, w: jnp.argmax(x @ w, 1), (3, 3), None),
    "tested afterwards": (lambda x, w: jnp.isnan(x @ w), (3, 3), None),
    "some columns kept": (lambda x, w: (x @ w)[:, :5], (3, 30), None),
    "masked before": (lambda x, w: jnp.where(ROWS, x, 0) @ w, (3, 3), (6, 3)),
    "sliced before": (lambda x, w: x[:4] @ w, (3, 3), (6, 3)),
    "looked up": (lambda x, w: x[np.array([1, 3, 3])] @ w, (3, 3), (2, 3)),
    "replaced before": (lambda x, w: jnp.where(jnp.isnan(x), 0, x) @ w, None, (3, 3)),
    "masked after": (lambda x, w: jnp.where(ROWS, x @ w, 0), None, (6, 3)),
    "sliced after": (lambda x, w: jnp.tanh(x @ w)[0] @ w, None, (6, 3)),
    "never multiplied": (lambda x, w: (jnp.sqrt(x), w @ w)[0], None, (3, 3)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_input_is_refused_only_for_a_nan_that_would_be_lost(name, device):
    function, lost, harmless = PROGRAMS[name]
    model = ttweave.compile(function, X, W).load(device)
    if lost:
        with pytest.raises(CompileError, match=f"input {model.inputs[0].name} holds a NaN"):
            model.run(spoiled(X, *lost), W)
    x = spoiled(X, *harmless) if harmless else X
    assert_agrees(*model.run(x, W), function(jnp.asarray(x), jnp.asarray(W)), 0.1)


STEPS = [
    lambda x, w: x @ w,
    lambda x, w: jnp.tanh(x) + 1,
    lambda x, w: x[::-1],
    lambda x, w: jnp.tile(x[:4], (2, 1)),
    lambda x, w: jnp.tile(x[:, 16:], (1, 2)),
    lambda x, w: x.reshape(4, 2, 8, 4).swapaxes(0, 3).reshape(8, 32),
    lambda x, w: jnp.where(ROWS, x, 1),
    lambda x, w: jax.nn.softmax(x, 0),
    lambda x, w: jnp.concatenate([x[2:], w[:2]]),
]


@settings(max_examples=25)
@given(st.lists(st.sampled_from(STEPS), min_size=2, max_size=5), st.randoms())
def test_a_refused_nan_always_shows_in_the_source(steps, random):
    def function(x, w):
        for step in steps:
            x = step(x, w)
        return x

    model = ttweave.compile(function, X, W).load()
    for _ in range(8):
        arrays = [X, W]
        index = random.randrange(2)
        arrays[index] = spoiled(arrays[index], *map(random.randrange, arrays[index].shape))
        try:
            model.run(*arrays)
        except CompileError:
            assert jnp.isnan(function(*map(jnp.asarray, arrays))).any()


class Tagger(torch.nn.Module):
    """It keeps each token's vector in a cache, and gives the first one's scores."""

    def __init__(self):
        super().__init__()
        self.table, self.head = torch.nn.Embedding(50, 32), torch.nn.Linear(32, 8)
        self.register_buffer("cache", torch.zeros(200, 32))

    def forward(self, token, place):
        self.cache.index_copy_(0, place, self.table(token))
        return self.head(self.cache).sum(0)


def tagger(change=None, **options):
    module, one = Tagger().requires_grad_(False), torch.tensor([1])
    if change:
        change(module)
    return ttweave.compile(module, one, one.clone(), **{"precision": "bf16"} | options)


def at(*numbers):
    return [np.array([number]) for number in numbers]


@pytest.mark.parametrize("precision", ["bf16", "tf32"])
def test_a_weight_is_named_also_once_it_is_saved(precision, tmp_path):
    tagger(lambda m: m.head.weight[2, 3].fill_(np.nan), precision=precision).save(
        tmp_path / "m.ttnn"
    )
    with pytest.raises(CompileError, match=r"weight head\.weight holds a NaN"):
        ttweave.load(tmp_path / "m.ttnn").run(*at(1, 1))


def test_float32_gives_the_nan_instead():
    executable = tagger(lambda m: m.head.weight[2, 3].fill_(np.nan), precision="source")
    assert np.flatnonzero(np.isnan(*executable.run(*at(1, 1)))).tolist() == [2]


def test_a_table_is_refused_only_for_the_rows_that_are_read(tmp_path):
    tagger(lambda m: m.table.weight[7, 3].fill_(np.nan)).save(tmp_path / "m.ttnn")
    model = ttweave.load(tmp_path / "m.ttnn")
    assert np.isfinite(*model.run(*at(6, 0))).all()
    before = model.read_state()["cache"]
    with pytest.raises(CompileError, match=r"weight table\.weight holds a NaN"):
        model.run(*at(7, 1))
    np.testing.assert_array_equal(model.read_state()["cache"], before)


def test_state_is_refused_unless_the_call_overwrites_its_nan(device):
    model = tagger(lambda m: m.cache[5, 3].fill_(np.nan)).load(device)
    with pytest.raises(CompileError, match="state cache holds a NaN"):
        model.run(*at(1, 4))
    for place in (5, 4):
        assert np.isfinite(*model.run(*at(1, place))).all()


def test_a_constant_is_refused_while_compiling():
    text = """func.func @main(%x: tensor<2x2xbf16>) -> tensor<2x2xbf16> {
      %w = stablehlo.constant dense<[[1.0, 0x7FC0], [2.0, 3.0]]> : tensor<2x2xbf16>
      %y = stablehlo.dot %x, %w : (tensor<2x2xbf16>, tensor<2x2xbf16>) -> tensor<2x2xbf16>
      return %y : tensor<2x2xbf16>
    }"""
    with pytest.raises(CompileError, match="a constant holds a NaN"):
        ttweave.compile(text)
