"""Several sizes in one binary, and when a call between them is padded."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.parser import parse_model
from onnx_frontend.oracle import run_onnxruntime
from programs.test_entry_points import Method, holder
from support import assert_agrees, sample
from torch import nn

import ttweave
from ttweave import CompileError

W = sample((8, 8), np.float32)
POOLED = """<ir_version: 10, opset_import: ["": 20]>
pooled (int64[batch, tokens] ids, float[batch, tokens] mask)
    => (float[batch, tokens, 2] rows, float[batch, 2] total)
    <float[3, 2] table = {1, 2, 3, 5, 8, 13}, int64[1] one = {1}, int64[1] two = {2}> {
  rows = Gather(table, ids)
  weights = Unsqueeze(mask, two)
  kept = Mul(rows, weights)
  total = ReduceSum<keepdims = 0>(kept, one)
}"""


def in_onnx(body):
    return parse_model(f"""<ir_version: 10, opset_import: ["": 20]>
    model (float[b, 8] x) => (float[] y)
        <int64[1] zero = {{0}}, int64[1] three = {{3}}, int64[2] rest = {{2, 4}}> {{
      shape = Shape(x)
      b = Gather(shape, zero)
      {body}
    }}""")


def in_jax(function, size="b"):
    shape = jax.export.symbolic_shape(f"{size}, 8")
    return jax.export.export(jax.jit(function))(jax.ShapeDtypeStruct(shape, np.float32))


def in_torch(function, module=None):
    module, shapes = Method(module or nn.Module(), function), [[{0: torch.export.Dim("b")}]]
    return torch.export.export(module, (torch.ones(5, 8),), dynamic_shapes=[tuple(shapes[0])])


def run_source(model, x):
    if isinstance(model, torch.export.ExportedProgram):
        return model.module()(torch.from_numpy(x)).detach().numpy()
    return model.call(x) if hasattr(model, "call") else run_onnxruntime(model, x)[0]


APART = {
    "onnx": lambda: in_onnx(
        "s = Concat<axis = 0>(b, rest) r = Reshape(x, s) y = Softmax<axis = 1>(r)"
    ),
    "jax": lambda: in_jax(lambda x: jax.nn.softmax((x @ W + 1).reshape(-1, 2, 4))[:, 0].T),
    "jax, merged": lambda: in_jax(lambda x: (x.reshape(-1, 4) @ W[:4]).reshape(x.shape[0], 16)),
    "jax, largest": lambda: in_jax(lambda x: x - x.max()),
    "torch, repeated": lambda: in_torch(
        lambda m, x: x * m.bias.expand(x.shape[0], 8).softmax(1), nn.Linear(8, 8)
    ),
    "torch": lambda: in_torch(
        lambda m, x: (
            torch.cat([m(x), m.bias.expand(x.shape[0], 8)], 1)
            .view(x.shape[0] * 2, 8)
            .sin()
            .view(-1, 16)
        ),
        nn.Linear(8, 8),
    ),
}
MIXED = {
    "mean": (lambda: in_jax(lambda x: x - x.mean(0)), "mixes its rows"),
    "reversed": (lambda: in_jax(lambda x: x[::-1]), "mixes its rows"),
    "products": (lambda: in_jax(lambda x: x @ x.T), "mixes its rows"),
    "regrouped": (
        lambda: in_jax(lambda x: jax.nn.softmax(x.reshape(8, -1)).reshape(-1, 8)),
        "its (size|rows)",
    ),
    "positions": (lambda: in_jax(lambda x: x + jnp.arange(x.shape[0])[:, None]), "its position"),
    "flattened": (lambda: in_jax(jnp.ravel), "axis 0 of result 0 follows it"),
    "scaled": (lambda: in_jax(lambda x: x / x.shape[0]), "its size"),
    "jax, parity": (lambda: in_jax(lambda x: x + jnp.array(x.shape[0]) % 2), "with its size"),
    "jax, counted": (
        lambda: in_jax(lambda x: x * (jnp.ones(len(x.T[0].shape) * x.shape[0]).sum() == 3)),
        "with its size",
    ),
    "onnx, one size": (
        lambda: in_onnx("e = Equal(b, three) n = Neg(x) y = Where(e, n, x)"),
        "Where .* computes with its size",
    ),
    "torch, parity": (lambda: in_torch(lambda _, x: x + x.shape[0] % 2), "computes with its size"),
    "torch, summed": (
        lambda: in_torch(lambda m, x: x + m.bias.expand(x.shape[0], 8).sum(0), nn.Linear(8, 8)),
        "depends on its size",
    ),
    "torch, state": (
        lambda: in_torch(lambda m, x: x + m.total.add_(x.sum()), holder(total=torch.zeros(()))),
        "mixes its rows",
    ),
}


@pytest.mark.parametrize("name", APART)
@pytest.mark.parametrize("sizes", [(4, 8), (1, 8)], ids=str)
def test_rows_that_never_mix_are_padded(name, sizes):
    source = APART[name]()
    executable = ttweave.compile(source, dim={"b": sizes})
    for size in (1, 3, 7, 8):
        x = -np.abs(sample((size, 8), np.float32, size))
        assert_agrees(executable.run(x)[0], run_source(source, x))


@pytest.mark.parametrize("name", MIXED)
def test_other_models_run_only_their_own_sizes(name):
    make, cause = MIXED[name]
    source, x = make(), sample((8, 8), np.float32)
    executable = ttweave.compile(source, dim={"b": [4, 8]})
    with pytest.raises(CompileError, match=f"b is 3, and is not padded up.*{cause}.*sizes b=4,8"):
        executable.run(x[:3])
    assert_agrees(executable.run(x[:4])[0], run_source(source, x[:4]))


def test_sizes_that_the_export_rules_out_are_not_padded():
    module = Method(nn.Module(), lambda _, x: x + 1 if x.shape[0] > 3 else -x)
    shapes = [({0: torch.export.Dim("b", min=4)},)]
    source = torch.export.export(module, (torch.ones(5, 8),), dynamic_shapes=shapes)
    executable = ttweave.compile(source, dim={"b": [4, 8]})
    assert_agrees(executable.run(W[:5])[0], W[:5] + 1)
    with pytest.raises(CompileError, match="only sizes from 4 are padded up"):
        executable.run(W[:3])


def test_padding_trips_no_check():
    class Quotient(nn.Module):
        def forward(self, a, b):
            torch._assert_async((a > 0).all(), "a must be positive")
            return a // b

    a, shapes = torch.tensor([7, 8, 9]), [{0: (size := torch.export.Dim("n"))}, {0: size}]
    source = torch.export.export(Quotient(), (a, a + 1), dynamic_shapes=shapes)
    executable = ttweave.compile(source, dim={"n": [4, 8]})
    assert_agrees(executable.run([7, 8, 9], [1, 2, 3])[0], np.array([7, 4, 3]))
    with pytest.raises(CompileError, match="a must be positive"):
        executable.run([7, -8, 9], [1, 2, 3])


@pytest.fixture(scope="module")
def pooled():
    sizes = {"batch": [1, 4], "tokens": "3, 8"}
    return ttweave.compile(parse_model(POOLED), dim=sizes, pad={"mask": 0})


def tokens(batch, count):
    return sample((batch, count), np.int64) % 3, sample((batch, count), np.float32)


@settings(max_examples=15)
@given(st.integers(1, 4), st.integers(1, 8))
def test_a_named_fill_allows_padding(pooled, batch, count):
    inputs = tokens(batch, count)
    expected = run_onnxruntime(parse_model(POOLED), *inputs)
    for ours, theirs in zip(pooled.run(*inputs), expected, strict=True):
        assert_agrees(ours, theirs)


def test_a_dimension_of_one_size_is_padded_with_a_fill(device):
    source, inputs = parse_model(POOLED), tokens(2, 5)
    model = ttweave.compile(source, dim={"batch": 2, "tokens": 8}, pad=["mask=0"]).load(device)
    assert_agrees(model.run(*inputs)[1], run_onnxruntime(source, *inputs)[1], 1e-3)


def test_a_model_describes_its_sizes(pooled):
    model = pooled.load()
    assert model.sizes == {"batch": (1, 4), "tokens": (3, 8)}
    assert [info.shape for info in model.inputs + model.outputs] == [
        (4, 8),
        (4, 8),
        (4, 8, 2),
        (4, 2),
    ]


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ([(5, 3), (5, 3)], "batch is 5, which is too large. .* batch=1,4 tokens=3,8"),
        ([(0, 3), (0, 3)], "only sizes from 1 are padded"),
        ([(2, 3), (3, 3)], "batch is 2 in input ids and 3 in input mask"),
        ([(2, 3), (2, 3, 1)], r"input mask has shape \[2, 3, 1\], where \[4, 3\] would fit"),
        ([(), (1, 3)], r"input ids has shape \[\]"),
    ],
)
def test_a_call_that_fits_no_size(pooled, shapes, cause):
    with pytest.raises(CompileError, match=cause):
        pooled.run(*(np.zeros(shape, int) for shape in shapes))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"pad": {"masks": 0}}, "no input masks to pad; .* are ids, mask"),
        ({"pad": {"ids": 0.5}}, "input ids cannot be padded: the number 0.5 does not fit"),
        ({"pad": {"mask": "none"}}, "the fill for input mask must be a number"),
        ({"dim": {"batch": []}}, "dimension batch needs at least one size"),
        ({"dim": ["batch=1,,2"]}, "dimension batch must be a whole number"),
        ({"dim": {"batch": [1, 2], "tokens": 3, "rows": [1, 2]}}, "no dimension named rows"),
        ({"dim": {"batch": range(40), "tokens": range(40)}}, "may hold 1024 programs"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(CompileError, match=cause):
        ttweave.compile(parse_model(POOLED), **{"dim": {"batch": 1, "tokens": [3, 8]}} | options)


def test_an_entry_point_takes_only_its_own_dimensions():
    entry_points = {"many": in_jax(jnp.sin), "one": (jnp.cos, W)}
    executable = ttweave.compile(entry_points, dim={"b": [2, 8]})
    assert [p.name for p in executable.module.entries] == ["many_2", "many_8", "one"]
    assert_agrees(executable["many"].run(W[:5])[0], np.sin(W[:5]))


def test_state_cannot_follow_a_size():
    source = in_torch(lambda _, x: x.add_(1) + 0)
    with pytest.raises(CompileError, match=r"is f32 \[2, 8\] in main \(b=2\), but f32 \[4, 8\]"):
        ttweave.compile(source, dim={"b": [2, 4]})


def test_sizes_hold_one_copy_of_prepared_filters(device):
    layers = nn.Sequential(nn.Conv2d(32, 32, 3), nn.BatchNorm2d(32)).eval().requires_grad_(False)
    x, shapes = torch.randn(4, 32, 8, 8), [{0: torch.export.Dim("b")}]
    source = torch.export.export(layers, (x,), dynamic_shapes=shapes)
    model = ttweave.compile(source, dim={"b": [1, 2, 4]}, precision="tf32").load(device)
    for size in (1, 2, 3):
        assert_agrees(model.run(x[:size].numpy())[0], layers(x[:size]).numpy(), 1e-2)
    prepared = {
        id(k.value) for inputs, all in model._pool.cached.values() for k in all.parts[len(inputs) :]
    }
    assert len(model._pool.cached) >= 3 > len(prepared)
