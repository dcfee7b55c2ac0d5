"""Whole networks give one device program from Torch, its ONNX export and JAX.

Each holds its weights as its framework does, and the ONNX exporter folds some, so the work at load
differs. What runs in each call must not.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax import lax
from support import assert_agrees, sample
from torch import nn
from torch.nn import functional as F

import ttweave
from ttweave.device_ir import ops

WORDS, TOKENS, WIDTH, HEADS = 96, 32, 64, 2


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        normed = self.first(x)
        heads = (
            f(normed).unflatten(-1, (HEADS, -1)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        attended = F.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.second(x))))


class Transformer(nn.Module):
    """It clips its tokens, since the frameworks disagree on one that is out of range."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(TOKENS, WIDTH)
        self.layers = nn.Sequential(Layer(), Layer())
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS)

    def forward(self, tokens):
        x = self.words(tokens.clamp(0, WORDS - 1)) + self.places(torch.arange(TOKENS))
        return self.head(self.norm(self.layers(x)))


def dense(w, name, x):
    return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]


def transformer(w, tokens):
    def norm(name, x):
        return jax.nn.standardize(x, epsilon=1e-5) * w[f"{name}.weight"] + w[f"{name}.bias"]

    x = jnp.take(w["words.weight"], jnp.clip(tokens, 0, WORDS - 1), 0) + w["places.weight"]
    for layer in ("layers.0", "layers.1"):
        normed = norm(f"{layer}.first", x)
        heads = (dense(w, f"{layer}.{n}", normed).reshape(1, TOKENS, HEADS, -1) for n in "qkv")
        attended = jax.nn.dot_product_attention(*heads, is_causal=True)
        x = x + dense(w, f"{layer}.out", attended.reshape(x.shape))
        hidden = dense(w, f"{layer}.up", norm(f"{layer}.second", x))
        x = x + dense(w, f"{layer}.down", jax.nn.gelu(hidden, approximate=False))
    return dense(w, "head", norm("norm", x))


class ResidualNet(nn.Module):
    def __init__(self):
        super().__init__()
        shapes = {"stem": (3, 32, 3, 2, 1), "a": (32, 64, 3, 2, 1), "b": (64, 64, 3, 1, 1)}
        for name, shape in (shapes | {"skip": (32, 64, 1, 2, 0)}).items():
            layers = nn.Conv2d(*shape, bias=False), nn.BatchNorm2d(shape[1])
            self.add_module(name, nn.Sequential(*layers))
        self.head = nn.Linear(64, 10)

    def forward(self, x):
        x = F.max_pool2d(self.stem(x).relu(), 3, 2, 1)
        x = (self.b(self.a(x).relu()) + self.skip(x)).relu()
        return self.head(F.adaptive_avg_pool2d(x, 1).flatten(1))


def residual_net(w, x):
    """Channels-last inside, as JAX models are."""

    def conv(name, x, stride):
        kernel = w[f"{name}.0.weight"].transpose(2, 3, 1, 0)
        edges = [(len(kernel) // 2,) * 2] * 2
        x = lax.conv_general_dilated(
            x, kernel, (stride,) * 2, edges, None, None, ("NHWC", "HWIO", "NHWC")
        )
        scale = lax.rsqrt(w[f"{name}.1.running_var"] + 1e-5) * w[f"{name}.1.weight"]
        return (x - w[f"{name}.1.running_mean"]) * scale + w[f"{name}.1.bias"]

    x = jax.nn.relu(conv("stem", x.transpose(0, 2, 3, 1), 2))
    edges = [(0, 0), (1, 1), (1, 1), (0, 0)]
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), edges)
    x = jax.nn.relu(conv("b", jax.nn.relu(conv("a", x, 2)), 1) + conv("skip", x, 2))
    return dense(w, "head", x.mean((1, 2)))


def device_program(executable):
    """Each call with its settings, its tensors' layouts and places, and its wiring."""
    numbers = {}

    def described(tensors):
        return [(numbers.setdefault(t, len(numbers)), t.static, t.spec) for t in tensors]

    return [
        (call.op.name, call.attrs, described(call.inputs), described(call.outputs))
        for call in executable.module.entry.instructions
        if call.op is not ops.LOAD_CACHED
        and not (call.op is ops.DEALLOCATE and call.inputs[0].static)
    ]


@pytest.mark.parametrize(
    ("network", "in_jax", "x"),
    [
        (Transformer, transformer, np.arange(0, WORDS, 3, np.int32)[None]),
        (ResidualNet, residual_net, sample((2, 3, 32, 32), np.float32)),
    ],
    ids=["transformer", "cnn"],
)
def test_one_device_program(network, in_jax, x):
    torch.manual_seed(0)
    module = network().eval()
    for tensor in module.state_dict().values():
        if tensor.ndim == 1:  # as if trained: no norm is left at ones and zeros
            tensor.add_(torch.rand_like(tensor) / 4)
    weights = {name: tensor.numpy() for name, tensor in module.state_dict().items()}
    program = torch.export.export(module, (torch.tensor(x),))
    sources = [
        program,
        torch.onnx.export(program, verbose=False).model_proto,
        jax.export.export(jax.jit(partial(in_jax, weights)))(x),
    ]
    expected = module(torch.tensor(x)).detach().numpy()
    for precision, tolerance in (("source", 1e-4), ("bf16", 0.1)):
        executables = [ttweave.compile(source, precision=precision) for source in sources]
        from_torch, from_onnx, from_jax = map(device_program, executables)
        assert from_onnx == from_torch
        assert from_jax == from_torch
        for executable in executables:
            assert_agrees(executable.run(x)[0], expected, tolerance)
