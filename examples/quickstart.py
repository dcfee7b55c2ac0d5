"""Compiles a transformer block from JAX, runs the saved binary, and compares the two."""

import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import ttweave

rng = np.random.default_rng(0)
query, key, value, out, up, down = rng.standard_normal((6, 128, 128), np.float32) / 128**0.5


def norm(x):
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)


def block(x):
    q, k, v = ((norm(x) @ weight).reshape(1, 32, 4, 32) for weight in (query, key, value))
    x = x + jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ out
    return x + jax.nn.gelu(norm(x) @ up) @ down


x = rng.standard_normal((1, 32, 128), np.float32)
expected = np.asarray(block(x))
with tempfile.TemporaryDirectory() as folder:
    for precision, allowed in [("source", 1e-4), ("bf16", 1e-1)]:
        executable = ttweave.compile(block, x, precision=precision)
        executable.save(Path(folder, "block.ttnn"))
        (result,) = ttweave.load(Path(folder, "block.ttnn"), device="host").run(x)
        error = np.abs(result - expected).max()
        print(
            f"precision {precision}: {executable.summary}; differs from JAX by at most {error:.1e}"
        )
        assert error < allowed
