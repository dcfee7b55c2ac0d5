"""Programs of any size n: unrolled loops in each frontend, and JAX's primitives that are not
elementwise. Each entry gives a model and its example inputs."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import lax
from onnx_frontend.oracle import parse
from support import sample

import ttweave

F32, I32 = np.float32, np.int32


def x(*shape):
    return sample(shape, F32, len(shape))


def places(size, *shape):
    return np.random.default_rng(size).integers(0, size, shape, I32)


def gradient(function):
    return jax.grad(lambda *arrays: (function(*arrays) ** 2).sum())


def recurrence(xs, reverse=False):
    return lax.scan(lambda h, x: (h := jnp.tanh(h * x + x), h), xs[0], xs, reverse=reverse)[1]


def filled(write):
    def loop(xs):
        return lax.fori_loop(
            1, xs.shape[1], lambda t, out: write(out, t, jnp.sin(out[:, t - 1])), xs
        )

    return loop


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def writes(xs):
    out = torch.zeros_like(xs)
    for t in range(xs.shape[1]):
        out[:, t] = torch.tanh(xs[:, t] + out[:, t - 1])
    return out


def scattered_writes(xs):
    out = xs.clone()
    for t in range(xs.shape[1]):
        out[1][t * 7 % xs.shape[1]] += out[1][t]
    return out


def appends(xs):
    out = xs[:, :1]
    for t in range(1, xs.shape[1]):
        out = torch.cat([out, torch.tanh(xs[:, t : t + 1] + out[:, -1:])], 1)
    return out


def in_torch(function):
    return lambda n: (Module(function), torch.from_numpy(x(2, n, 8)))


def onnx_scan(n):
    text = f"""g (float[8] h, float[{n}, 8] xs) => (float[8] last, float[{n}, 8] ys) {{
        last, ys = Scan<num_scan_inputs = 1, body = b (float[8] a, float[8] x) => (c, y) {{
            s = Add(a, x)  c = Tanh(s)  y = Identity(c) }}>(h, xs) }}"""
    return parse(text), x(8), x(n, 8)


def onnx_loop(step, n):
    """The `step` makes `new` of `old`, the `row` at `at`, and a constant `zero`."""
    text = f"""g (float[{n}, 8] xs) => (float[m, 8] ys) {{
        ys = Loop<body = b (int64 i, bool go, old) => (again, new) {{
            again = Identity(go)  at = Unsqueeze(i, zero)  taken = Gather(old, at)
            row = Tanh(taken)  {step} }}>(count, true, xs) }}"""
    return parse(text, count=n, true=True, zero=[0]), x(n, 8)


# fmt: off
LOOPS = {
    "scan": lambda n: (recurrence, x(n, 8)),
    "scan backwards": lambda n: (partial(recurrence, reverse=True), x(n, 8)),
    "scan's gradient": lambda n: (gradient(recurrence), x(n, 8)),
    "map": lambda n: (partial(lax.map, jnp.sin), x(n, 2, 8)),
    "loop that sets": lambda n: (filled(lambda out, t, y: out.at[:, t].set(y)), x(2, n, 8)),
    "loop that adds": lambda n: (filled(lambda out, t, y: out.at[:, t].add(y)), x(2, n, 8)),
    "gradient of rows": lambda n: (
        gradient(lambda xs: sum(jnp.sin(xs[t]) for t in range(n))), x(n, 8)),
    "stack and unstack": lambda n: (
        lambda xs: sum(jnp.unstack(jnp.stack([jnp.sin(row) for row in xs]))), x(n, 8)),
    "Torch writes": in_torch(writes),
    "Torch writes out of order": in_torch(scattered_writes),
    "Torch appends": in_torch(appends),
    "ONNX Scan": onnx_scan,
    "ONNX Loop that writes": partial(
        onnx_loop, "nd = Unsqueeze(at, zero)  new = ScatterND(old, nd, row)"),
    "ONNX Loop that appends": partial(onnx_loop, "new = Concat<axis = 0>(old, row)"),
}
"""These take n steps."""


def pool(combine, start, n, stride=1, padding="VALID"):
    return lambda x: lax.reduce_window(
        x, start, combine, (1, n, n, 1), (1, stride, stride, 1), padding)


def convolve(x, w, stride=1, **options):
    return lax.conv_general_dilated(x, w, (stride,) * (x.ndim - 2), "VALID", **options)


def image(n):
    return x(1, 2 * n, 2 * n, 2)


def bags(n):
    return (
        Bags(), torch.from_numpy(x(50, 4)), torch.from_numpy(places(50, 40 * n)).long(),
        torch.arange(0, 40 * n, 4))


class Bags(torch.nn.Module):
    def forward(self, table, indices, offsets):
        return torch.nn.functional.embedding_bag(indices, table, offsets)


WINDOWS = {
    "max pool": lambda n: (pool(lax.max, -np.inf, n), image(n)),
    "min pool": lambda n: (pool(lax.min, np.inf, n), image(n)),
    "sum pool": lambda n: (pool(lax.add, 0.0, n, padding="SAME"), image(n)),
    "pool of any function": lambda n: (pool(jnp.logaddexp, -np.inf, n), image(n)),
    "max pool's gradient": lambda n: (gradient(pool(lax.max, -np.inf, n, n)), image(n)),
    "min pool's gradient": lambda n: (gradient(pool(lax.min, np.inf, n, 1, "SAME")), image(n)),
    "sum pool's gradient": lambda n: (gradient(pool(lax.add, 0.0, n, n)), image(n)),
    "convolution": lambda n: (convolve, x(1, 2, 4, 2 * n), x(2, 2, 2, n)),
    "convolution's gradient": lambda n: (
        gradient(partial(convolve, stride=n)), x(1, 2, 2 * n, 2 * n), x(2, 2, n, n)),
    "depthwise convolution": lambda n: (
        partial(convolve, feature_group_count=4), x(1, 4, 2 * n), x(4, 1, n)),
    "convolution in 3-D": lambda n: (convolve, x(1, 2, 2 * n, 4, 4), x(2, 2, n, 2, 2)),
    "integer convolution": lambda n: (
        convolve, places(9, 1, 2, 4, 2 * n), places(9, 2, 2, 2, n)),
    "patches": lambda n: (
        lambda x: lax.conv_general_dilated_patches(x, (n,), (n,), "VALID"), x(1, 2, 4 * n)),
    "gather of windows": lambda n: (
        jax.vmap(lambda x, i: lax.dynamic_slice(x, i, (n, n)), (None, 0)),
        x(2 * n, 2 * n), places(n, 3, 2)),
}
"""These have a window of n, which may do n times the work for each element."""


def combined(name):
    return lambda n: (
        lambda x, i, new: getattr(x.at[i], name)(new), x(n, 4), places(n, n), x(n, 4))


def along(function):
    return lambda n: (function, x(4, n))


OPS = {
    **{f.__name__: along(partial(f, axis=1)) for f in (
        lax.cumsum, lax.cumprod, lax.cummax, lax.cumlogsumexp, jnp.argmax, jnp.prod, jnp.sort,
        jnp.argsort, jnp.flip, jnp.median, jax.nn.softmax, jax.nn.logsumexp)},
    **{f"scatter {name}": combined(name) for name in ("set", "add", "multiply", "max")},
    "scatter of any function": lambda n: (
        lambda x, i: x.at[i].apply(jnp.sin), x(n, 4), places(n, n)),
    "reduce of any function": along(lambda x: lax.reduce(x, -np.inf, jnp.logaddexp, [1])),
    "top_k": along(lambda x: lax.top_k(x, 4)),
    "top_k's gradient": along(gradient(lambda x: lax.top_k(x, 4)[0])),
    "sort's gradient": along(gradient(jnp.sort)),
    "cumsum's gradient": along(gradient(partial(jnp.cumsum, axis=1))),
    "interior padding": lambda n: (lambda x: lax.pad(x, 1.0, [(0, 0, 0), (1, 1, n)]), x(4, 4)),
    "strided slice's gradient": along(gradient(lambda x: x[:, ::2])),
    "take": lambda n: (lambda x, i: x[i], x(n, 4), places(n, n)),
    "take's gradient": lambda n: (gradient(lambda x, i: x[i]), x(n, 4), places(n, n)),
    "take_along_axis": lambda n: (partial(jnp.take_along_axis, axis=1), x(4, n), places(n, 4, n)),
    "diagonal": lambda n: (jnp.diagonal, x(n, n)),
    "dynamic_slice": lambda n: (
        lambda x, i: lax.dynamic_slice(x, i, (2, n // 2)), x(4, n), places(2, 2)),
    "dynamic_update_slice": lambda n: (
        lax.dynamic_update_slice, x(4, n), x(2, n // 2), places(2, 2)),
    "roll": lambda n: (jnp.roll, x(n), places(n)),
    "repeat": lambda n: (
        partial(jnp.repeat, total_repeat_length=n), x(n), places(3, n)),
    "segment_sum": lambda n: (
        partial(jax.ops.segment_sum, num_segments=n), x(n, 4), places(n, n)),
    "bincount": lambda n: (partial(jnp.bincount, length=n), places(n, n)),
    "searchsorted": lambda n: (jnp.searchsorted, np.sort(x(n)), x(n)),
    "nonzero": lambda n: (partial(jnp.nonzero, size=n), places(2, n)),
    "unique": lambda n: (partial(jnp.unique, size=n), places(n, n)),
    "random bits": lambda n: (
        lambda seed: jax.random.uniform(jax.random.key(seed), (4, n)), places(9)),
    "embedding_bag": bags,
}
"""These have an axis of n."""
# fmt: on


def written_samples(wanted, steps=12):
    """Each wanted program's name, the growth that it is allowed, and its compile at two sizes."""
    for table, n, allowed in [
        (LOOPS, steps, {"steps": 10}),
        (WINDOWS, 8, {"work": 10}),
        (OPS, 40, {}),
    ]:
        for name, program in table.items():
            if wanted(name):
                yield name, allowed, [partial(ttweave.compile, *program(m)) for m in (n, 10 * n)]
