"""A Llama layer in the Megatron style: each chip has some of the heads and of the hidden units."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, lax
from networks import attend, heads

_COLUMNS, _ROWS = P(None, "model"), P("model")
SPECS = {
    **dict.fromkeys(["q", "k", "v", "gate", "up"], _COLUMNS),
    **dict.fromkeys(["out", "down"], _ROWS),
    **dict.fromkeys(["first_norm", "second_norm"], P()),
}
HEAD = 64


def weights(dtype, width=256, kv_heads=2, inner=384):
    shapes = {
        **dict.fromkeys(["q", "out"], (width, width)),
        **dict.fromkeys(["k", "v"], (width, kv_heads * HEAD)),
        **dict.fromkeys(["gate", "up"], (width, inner)),
        "down": (inner, width),
    }
    rng = np.random.default_rng(0)
    arrays = {n: rng.standard_normal(s, np.float32) * s[0] ** -0.5 for n, s in shapes.items()}
    arrays |= {name: rng.normal(1, 0.1, width) for name in ("first_norm", "second_norm")}
    return {name: array.astype(dtype) for name, array in arrays.items()}


def layer(w, x, total=lambda term: term):
    """`total` adds up the chips' terms of a projection."""
    length = x.shape[1]
    angle = np.arange(length)[:, None] * 5e5 ** -np.tile(np.arange(HEAD // 2) * 2 / HEAD, 2)
    cos, sin = np.cos(angle).astype(x.dtype), np.sin(angle).astype(x.dtype)

    def rotate(t):
        low, high = jnp.split(t, 2, -1)
        return t * cos + jnp.concatenate([-high, low], -1) * sin

    def norm(x, scale):
        h = x.astype(jnp.float32)
        return (h * lax.rsqrt((h * h).mean(-1, keepdims=True) + 1e-5)).astype(x.dtype) * scale

    h = norm(x, w["first_norm"])
    q, k, v = (heads(h @ w[name], HEAD) for name in "qkv")
    x = x + total(attend(rotate(q), rotate(k), v, np.tri(length, dtype=bool)) @ w["out"])
    h = norm(x, w["second_norm"])
    return x + total((jax.nn.silu(h @ w["gate"]) * (h @ w["up"])) @ w["down"])


def parallel_layer(mesh):
    """A mesh with a `data` axis also splits the batch."""
    rows = P("data") if "data" in mesh.axis_names else P()
    return jax.shard_map(
        lambda w, x: layer(w, x, lambda term: lax.psum(term, "model")),
        mesh=mesh,
        in_specs=(SPECS, rows),
        out_specs=rows,
    )


def as_text(function, weights, x):
    """StableHLO in which the weights are marked as parameters, as tt-xla marks them."""
    text = jax.export.export(function)(weights, x).mlir_module()
    for index in range(len(weights)):
        head, found, rest = text.partition(f"%arg{index}: ")
        type, _, rest = rest.partition(">")
        rest = f", {rest[2:]}" if rest.startswith(" {") else f"}}{rest}"
        text = f'{head}{found}{type}> {{ttcore.argument_type = "parameter"{rest}'
    return text
