"""Several entry points in one binary, over one copy of the weights and of the state."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from support import assert_agrees, sample
from torch import nn

import ttweave
from ttweave import CompileError
from ttweave.device_ir.memory import footprint


class Method(nn.Module):
    """Runs a function of a module, which it holds under a name of its own."""

    def __init__(self, module, function, name="inner"):
        super().__init__()
        self.add_module(name, module)
        self.name, self.function = name, function

    def forward(self, *inputs):
        return self.function(getattr(self, self.name), *inputs)


def holder(**buffers):
    module = nn.Module()
    for name, tensor in buffers.items():
        module.register_buffer(name, tensor.clone())
    return module


class Attention(nn.Module):
    """One layer of a language model, with a cache."""

    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(50, 128), nn.RMSNorm(128)
        self.q, self.k, self.v, self.out = (nn.Linear(128, 128) for _ in range(4))
        self.register_buffer("keys", torch.zeros(1, 2, 64, 64))
        self.register_buffer("values", torch.zeros(1, 2, 64, 64))
        self.register_buffer("length", torch.zeros((), dtype=torch.int64))

    def forward(self, ids):
        x, places = self.norm(self.table(ids)), self.length + torch.arange(ids.shape[1])
        q, k, v = (f(x).unflatten(2, (2, 64)).transpose(1, 2) for f in (self.q, self.k, self.v))
        self.keys.index_copy_(2, places, k)
        self.values.index_copy_(2, places, v)
        self.length.add_(ids.shape[1])
        seen = torch.arange(64) <= places[:, None]
        y = nn.functional.scaled_dot_product_attention(q, self.keys, self.values, seen)
        y = self.out(y.transpose(1, 2).flatten(2)) * 0.5
        return (y @ self.table.weight.T).float()

    def clear(self):
        self.keys.zero_(), self.values.zero_(), self.length.zero_()
        return self.length + 0


def assert_rows_agree(ours, theirs):
    """As `ttweave verify` judges bfloat16."""
    expected = theirs.float().numpy()
    errors, norms = (np.linalg.norm(x, axis=-1) for x in (ours.astype("f") - expected, expected))
    assert (errors <= 5e-2 * norms).all()


@pytest.fixture(scope="module")
def language_model():
    torch.manual_seed(0)
    model, ids = Attention().to(torch.bfloat16).requires_grad_(False), torch.randint(50, (1, 32))
    entry_points = {"prefill": (model, ids), "decode": (model, ids[:, :1])}
    return model, ids, ttweave.compile(entry_points | {"clear": Method(model, Attention.clear)})


@pytest.mark.parametrize("trace", [False, True])
def test_prefill_and_decode_take_turns_over_one_cache(language_model, trace, device, tmp_path):
    source, ids, executable = language_model
    executable.save(tmp_path / "model.ttnn")
    model = ttweave.load(tmp_path / "model.ttnn", device, trace=trace)
    assert [*model] == ["prefill", "decode", "clear"]
    for turn in range(3):
        source.clear()
        model["clear"].run()
        for name, tokens in [("prefill", ids), ("decode", ids[:, :1]), ("decode", ids[:, 1:2])]:
            tokens = (tokens + turn) % 50
            assert_rows_agree(model[name].run(tokens.numpy())[0], source(tokens))
    state = model.read_state()
    assert state["length"] == 34
    for name in ("keys", "values"):
        assert_rows_agree(state[name], getattr(source, name))


def test_the_weights_are_stored_and_prepared_once(language_model):
    source, ids, executable = language_model
    alone = ttweave.compile(source, ids)
    assert executable.weights.keys() == alone.weights.keys()
    assert footprint(executable.module).weights == footprint(alone.module).weights
    assert prepared_matrices(executable) == prepared_matrices(alone)
    assert (128, 3 * 128) in prepared_matrices(executable)


def prepared_matrices(executable):
    cached = [program for program in executable.module.programs.values() if not program.is_entry]
    shapes = (tensor.spec.shape for program in cached for tensor in program.outputs)
    return sorted(shape for shape in shapes if shape[-2:-1] == (128,))


def test_an_entry_point_must_be_named(language_model):
    *_, executable = language_model
    with pytest.raises(CompileError, match="has the entry points prefill, decode, clear; name one"):
        executable.run()
    with pytest.raises(CompileError, match="no entry point named 'encode'; it has prefill, dec"):
        executable["encode"]


def test_equal_names_in_two_models_are_not_confused():
    def step(module, x):
        return module.seen.add_(module.layer(x)) + 0

    x, models = torch.ones(4), [holder(seen=torch.zeros(4)) for _ in range(2)]
    for each in models:
        each.layer = nn.Linear(4, 4).requires_grad_(False)
    executable = ttweave.compile(
        {n: (Method(m, step), x) for n, m in zip("ab", models, strict=True)}
    )
    for name in "aabab":
        expected = step(models["ab".index(name)], x)
        assert_agrees(executable[name].run(x.numpy())[0], expected.numpy())
    assert [*executable["a"].read_state()] == ["inner.seen", "b/inner.seen"]


@pytest.mark.parametrize(
    "first", [torch.arange(3), torch.tensor(2.0), torch.arange(40.0), torch.ones(40)], ids=str
)
def test_a_buffer_that_one_writes_is_state_in_all(first, device):
    def write(module, x):
        return module.kept.add_(x) + 0

    def read(module, x):
        return x * module.kept - module.kept

    module, x = holder(kept=first), first + 3
    entry_points = {"read": (Method(module, read, "a"), x), "write": (Method(module, write), x)}
    model = ttweave.compile(entry_points).load(device)
    for function in (read, write, read, write, write, read):
        assert_agrees(model[function.__name__].run(x.numpy())[0], function(module, x).numpy())


def test_files_share_the_state_of_one_name(tmp_path):
    def saved(name, function, first):
        exported = torch.export.export(Method(holder(kept=first), function), (x,))
        torch.export.save(exported, tmp_path / f"{name}.pt2")
        return tmp_path / f"{name}.pt2"

    x = torch.arange(4)
    write = saved("write", lambda m, x: m.kept.add_(x) + 0, x)
    reads = {n: saved(n, lambda m, x: m.kept * x, v) for n, v in [("same", x), ("other", x + 1)]}
    executable = ttweave.compile({"write": write} | reads)
    executable["write"].run(x.numpy())
    assert_agrees(executable["same"].run(x.numpy())[0], (2 * x * x).numpy())
    assert_agrees(executable["other"].run(x.numpy())[0], ((x + 1) * x).numpy())
    again = saved("again", lambda m, x: m.kept.sub_(x) + 0, x + 1)
    with pytest.raises(CompileError, match=r"state inner\.kept starts with other values in again"):
        ttweave.compile({"write": write, "again": again})


def test_jax_functions_share_refs_and_closed_over_arrays(device):
    weight = jnp.asarray(sample((4000, 40), np.float32))
    total = jax.new_ref(np.zeros((1, 40), np.float32))

    def add(x):
        total[...] += x * jnp.tanh(weight).max(0)
        return total[...]

    def scaled(sums, x):
        return sums[...] * x + jnp.tanh(weight).max(0)

    x = sample((1, 40), np.float32)
    executable = ttweave.compile({"add": (add, x), "scaled": (scaled, total, x)})
    assert sorted(array.size for array in executable.weights.values()) == [40, weight.size]
    assert sum(not program.is_entry for program in executable.module.programs.values()) == 1
    model = executable.load(device)
    for _ in range(2):
        assert_agrees(model["add"].run(x)[0], add(x), 1e-3)
        assert_agrees(model["scaled"].run(x)[0], scaled(total, x), 1e-3)


def test_a_copy_of_a_cache_does_not_follow_its_writes(device):
    def write(module, entry, place):
        return module.cache.index_copy_(2, place, entry).amax(2)

    def save(module):
        return module.saved.copy_(module.cache)[0, 0, 0]

    blank = torch.zeros(1, 2, 32, 32, dtype=torch.bfloat16)
    module, entry = holder(cache=blank, saved=blank), blank[:, :, :1] + 1
    writer = Method(module, write), entry, torch.tensor([0])
    executable = ttweave.compile({"write": writer, "save": Method(module, save)})
    assert any(not step.outputs for entry in executable.module.entries for step in entry.work)
    model = executable.load(device)
    for place in range(3):
        model["save"].run()
        model["write"].run(np.ones(entry.shape), [place])
    assert [array.sum() / 64 for array in model.read_state().values()] == [3, 2]


def test_parameters_that_are_passed_are_shared_and_may_change(device):
    def text(op):
        row, mark = "tensor<2x3xf32>", "{ttcore.argument_type = #ttcore.argument_type<parameter>}"
        return f"""func.func @main(%x: {row}, %w: {row} {mark}) -> {row} {{
          %0 = "ttir.abs"(%w) : ({row}) -> {row}
          %1 = "ttir.{op}"(%x, %0) : ({row}, {row}) -> {row}
          return %1 : {row} }}"""

    model = ttweave.compile({op: text(op) for op in ("add", "subtract")}).load(device)
    x = sample((2, 3), np.float32)
    for name, w in [("add", x), ("subtract", x), ("subtract", 2 * x), ("add", x), ("add", 3 * x)]:
        assert_agrees(model[name].run(x, w)[0], getattr(np, name)(x, np.abs(w)))
    assert len(model._pool.parameters) == len(model._pool.cached) == 1


@pytest.mark.parametrize(
    ("model", "examples", "cause"),
    [
        ({}, (), "give each entry point with its own example inputs"),
        ({"a": jnp.sin}, (1.0,), "give each entry point with its own example inputs"),
        ({"a b": (jnp.sin, 1.0)}, (), "ASCII letters, digits and underscores"),
        ({"a": ()}, (), "entry point a needs a model"),
        ({"a": (jnp.sin, 1.0), "b": (jnp.sin, 1.0, 2.0)}, (), r"could not trace(?s:.*)\(in b\)"),
    ],
)
def test_bad_entry_points(model, examples, cause):
    with pytest.raises(CompileError, match=cause):
        ttweave.compile(model, *examples)
