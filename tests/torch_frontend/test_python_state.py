"""State that a module keeps in Python is refused, and what only looks like state is not."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import assert_agrees

import ttweave
from ttweave import CompileError

X = torch.arange(4.0)


class Stepping(torch.nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.count, self.first, self.table, self.history = step, 0, True, None, []
        self.cache, self.total = SimpleNamespace(layers=[SimpleNamespace(length=0)]), torch.ones(4)

    def forward(self, x):
        return self.step(self, x)


def counter(self, x):
    self.count += 1
    return x * self.count


def nested_counter(self, x):
    self.cache.layers[0].length += len(x)
    return x + torch.tensor(self.cache.layers[0].length)


def threshold(self, x):
    self.count += 1
    return x * 2 if self.count > 500 else x


def flag(self, x):
    first, self.first = self.first, False
    return x * 2 if first else x


def plain_tensor(self, x):
    self.total = self.total + x
    return self.total


def lazy_tensor(self, x):
    self.table = x * 2 if self.table is None else self.table + x
    return self.table


def growing_list(self, x):
    self.history.append(x * 2)
    return torch.stack(self.history).sum(0)


def unread_counter(self, x):
    self.count += 1
    return x * 2


def lazy_table(self, x):
    if self.first:
        self.first, self.table = False, torch.arange(4.0).cos()
    self.last = x * self.table
    return self.last


def log_of_results(self, x):
    self.total = x + 1
    self.history.append(self.total)
    return self.total * 2


@pytest.mark.filterwarnings("ignore:The tensor attribute")
@pytest.mark.parametrize(
    ("step", "name"),
    [
        (counter, "self.count"),
        (nested_counter, "length of self.cache.layers"),
        (threshold, "self.count"),
        (flag, "self.first"),
        (plain_tensor, "self.total"),
        (lazy_tensor, "self.table"),
        (growing_list, "self.history"),
    ],
)
def test_state_in_python_is_refused_and_left_as_it_was(step, name):
    module = Stepping(step)
    with pytest.raises(CompileError, match=f"keeps state in Python: each call changes {name}"):
        ttweave.compile(module, X)
    assert torch.equal(module(X), Stepping(step)(X))


@pytest.mark.filterwarnings("ignore:The tensor attribute")
@pytest.mark.parametrize("step", [unread_counter, lazy_table, log_of_results])
def test_attributes_that_no_later_call_depends_on_may_change(step):
    executable, module = ttweave.compile(Stepping(step), X), Stepping(step)
    for x in (X, X + 1):
        assert_agrees(executable.run(x)[0], module(x))


def test_a_second_compile_sees_rebound_tensors():
    scale = torch.ones(4)

    def step(self, x):
        return torch.cond(
            x.sum() > 0, lambda x: x * scale * self.count, torch.neg, (x * self.total,)
        )

    module = Stepping(step)
    compiled = torch.compile(lambda x: x * scale * module.total * module.count, backend="ttweave")
    for value in (1.0, 2.0, 3.0):
        scale, module.total, module.count = X + value, X * value, value
        assert_agrees(ttweave.compile(module, X).run(X)[0], X * scale * module.total * value)
        assert_agrees(compiled(X).numpy(), X * scale * module.total * value)


def tiny(family, **options):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(
        vocab_size=64, hidden_size=16, intermediate_size=16, num_hidden_layers=1, head_dim=8,
        num_attention_heads=2, num_key_value_heads=1, initializer_range=0.5, **options,
    )  # fmt: skip
    return transformers.AutoModelForCausalLM.from_config(config).eval()


class WithItsCache(torch.nn.Module):
    """A model of one layer, whose static cache has its tensors in buffers."""

    def __init__(self, model):
        super().__init__()
        self.model, self.cache = (
            model,
            pytest.importorskip("transformers").StaticCache(model.config, 8),
        )
        with torch.no_grad():  # the cache makes its tensors in its first call
            model(torch.tensor([[0]]), cache=self.cache)
        for name in ("keys", "values", "cumulative_length"):
            if torch.is_tensor(held := getattr(self.cache.layers[0], name)):
                self.register_buffer(name, torch.zeros_like(held))

    def forward(self, tokens):
        vars(self.cache.layers[0]).update(self.named_buffers(recurse=False))
        return self.model(tokens, cache=self.cache).logits


def test_a_cache_that_counts_in_python_is_refused():
    model = tiny("Gemma3Text", sliding_window=4, layer_types=["sliding_attention"])
    with pytest.raises(CompileError, match="keeps state in Python"):
        ttweave.compile(WithItsCache(model), torch.tensor([[3, 5, 7]]))


def test_entry_points_share_a_cache_that_counts_in_a_tensor():
    step, tokens = WithItsCache(tiny("Llama")), torch.tensor([[3, 5, 7, 9, 11]])
    lm = ttweave.compile({"prefill": (step, tokens[:, :3]), "decode": (step, tokens[:, :1])})
    parts = zip(["prefill", "decode", "decode"], tokens.split([3, 1, 1], 1), strict=True)
    logits = np.concatenate([lm[name].run(part.numpy())[0] for name, part in parts], 1)
    np.testing.assert_allclose(logits, step.model(tokens).logits.detach(), atol=1e-4)
