"""`torch.compile(model, backend="ttweave")`."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from ttweave import CompileError
from ttweave.integrations import torch_compile


@pytest.fixture(autouse=True)
def compiles(monkeypatch):
    """The executables that the backend has made."""
    made, compile = [], torch_compile.compile_graph
    monkeypatch.setattr(
        torch_compile, "compile_graph", lambda *a, **k: made.append(compile(*a, **k)) or made[-1]
    )
    torch.compiler.reset()
    return made


def test_a_model_is_compiled_once_with_its_weights(device, compiles):
    model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.LayerNorm(8))
    compiled = torch.compile(model, backend="ttweave", options={"device": device})
    tolerance = {"rtol": 0, "atol": 1e-5 if device == "host" else 2e-2}
    with torch.no_grad():
        for x in torch.randn(2, 3, 4):
            assert_close(compiled(x), model(x), **tolerance)
    assert [len(executable.load().inputs) for executable in compiles] == [1]


def test_changed_weights_are_seen(compiles):
    model, x = nn.Linear(4, 2), torch.randn(3, 4)
    compiled = torch.compile(model, backend="ttweave")
    with torch.no_grad():
        for _ in range(4):
            assert_close(compiled(x), model(x))
            model.weight.data += 1
    assert len(compiles) == 2


def test_other_sizes_and_numbers():
    def function(x, scale):
        return (x.reshape(x.shape[0] * 2, -1) * scale).t(), x.shape[0] + 1

    compiled = torch.compile(function, backend="ttweave")
    for rows, scale in [(2, 0.5), (3, 1.5), (5, 2.5)]:
        x = torch.randn(rows, 4)
        assert_close(compiled(x, scale), function(x, scale), check_stride=True)


def test_graph_breaks_writes_and_aliases():
    def function(cache, x):
        head = cache[:2]
        cache[2:] += x
        if x.sum() > 0:
            head.mul_(3)
        return cache * 2

    ours, theirs, compiled = (
        torch.ones(4),
        torch.ones(4),
        torch.compile(function, backend="ttweave"),
    )
    for x in (torch.ones(2), -torch.ones(2)):
        assert_close(compiled(ours, x), function(theirs, x))
        assert_close(ours, theirs)


def test_a_plain_graph_needs_no_aot_autograd(monkeypatch):
    monkeypatch.delattr(torch_compile, "aot_autograd")
    ours = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    theirs = copy.deepcopy(ours)

    def step(model, cache, x):
        torch._C._log_api_usage_once("a step")  # as making a module does
        cache[1:] += model(x)
        return cache, (cache * 2).t()

    compiled, caches = torch.compile(step, backend="ttweave"), [torch.ones(4, 4) for _ in range(2)]
    with torch.no_grad():
        for x in torch.arange(24.0).sin().reshape(2, 3, 4):
            results = compiled(ours, caches[0], x)
            assert results[0] is caches[0]
            assert_close(results, step(theirs, caches[1], x), check_stride=True, atol=1e-4, rtol=0)
    assert_close(ours.state_dict(), theirs.state_dict())


def test_tensors_that_overlap_keep_doing_so():
    def written_through(a, b):
        a.add_(1)
        return b * 2

    x = torch.zeros(4)
    assert torch.compile(written_through, backend="ttweave")(x[:3], x[1:]).tolist() == [2, 2, 0]
    view, _ = torch.compile(lambda x: (x[2:], x + 1), backend="ttweave")(x)
    view += 5
    assert x.tolist() == [1, 1, 6, 5]


def test_gradients():
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    ours, x = nn.Sequential(*layers, nn.Linear(16, 3), nn.SiLU()), torch.randn(2, 2, 6, 6)
    theirs = copy.deepcopy(ours)
    for model in (torch.compile(ours, backend="ttweave"), theirs):
        model(x).square().sum().backward()
    assert_close([p.grad for p in ours.parameters()], [p.grad for p in theirs.parameters()])
    assert_close(ours.state_dict(), theirs.state_dict())


def test_attention_stays_one_op(compiles):
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, dropout=0).train(), torch.randn(4, 1, 8)
    with torch.no_grad():
        assert_close(torch.compile(layer, backend="ttweave")(x), layer(x))
    assert "ttir.scaled_dot_product_attention" in compiles[0].ttir


def test_effects(capsys):
    def function(x):
        torch.ops.aten._print("called")
        torch._assert_async(x.sum() > 0, "too small")
        return x + 1

    compiled = torch.compile(function, backend="ttweave", fullgraph=True)
    compiled(torch.ones(2))
    assert capsys.readouterr().out == "called\n"
    with pytest.raises(CompileError, match="too small"):
        compiled(-torch.ones(2))


@pytest.mark.parametrize("options", [{"device": "gpu"}, {"speed": 11}])
def test_bad_options(options):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=next(iter(options))):
        torch.compile(torch.sin, backend="ttweave", options=options)(torch.ones(2))
