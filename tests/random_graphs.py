"""Seeded random JAX programs, whose results do not depend on how floats are rounded.

Floats hold small integers throughout, so XLA's answer is the only right one, for comparisons and
indices too. `python tests/random_graphs.py COUNT [--first N] [--check]` runs many of them, and
`--kind roundings` or `--kind masks` runs those of `random_decisions.py` instead.
"""

import argparse
import math
import random
import tempfile
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import random_decisions
from jax import lax
from support import assert_agrees

import ttweave

FLOATS = [jnp.float32, jnp.float32, jnp.bfloat16, jnp.float16]
DTYPES = [*FLOATS, jnp.int32, jnp.int32, jnp.int8, jnp.uint8, jnp.int16, jnp.uint32, jnp.bool_]
SIZES = [1, 1, 2, 2, 3, 4, 5, 6, 8, 31, 32, 33]
MAX_ELEMENTS = 20_000
KINDS = {"roundings": random_decisions.Roundings, "masks": random_decisions.Masks}


def small(x):
    """Brings floats back to [-4, 4]."""
    return jnp.clip(x, -4, 4) if jnp.issubdtype(x.dtype, jnp.floating) else x


def numeric(x):
    return x.astype(jnp.int32) if x.dtype == bool else x


class Program:
    """Each step draws from `self.random`, so tracing twice builds the same graph."""

    def __init__(self, seed):
        self.seed = seed
        self.random = random.Random(seed)
        shape = self.shape()
        count = self.random.randint(1, 3)
        self.inputs = [self.array(shape, self.random.choice(DTYPES)) for _ in range(count)]

    def shape(self):
        while (
            math.prod(
                shape := self.random.choices(
                    SIZES, k=self.random.choice([0, 1, 2, 2, 3, 3, 4, 4, 5, 7])
                )
            )
            > 4000
        ):
            pass
        return shape

    def array(self, shape, dtype):
        rng = np.random.default_rng(self.random.getrandbits(32))
        numbers = rng.integers(-4, 5, shape)
        return np.asarray(numbers > 0 if dtype == jnp.bool_ else numbers).astype(dtype)

    def __call__(self, *inputs):
        self.random, self.pool = random.Random(-self.seed - 1), list(inputs)
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        steps += [self.step_binary] * 4 + [self.step_permute] * 2 + [self.step_reshape]
        for _ in range(self.random.randint(3, 14)):
            x = self.pool[-1] if self.random.random() < 0.7 else self.random.choice(self.pool)
            y = self.random.choice(steps)(x)
            if y is not None and 0 < y.size <= MAX_ELEMENTS and y.ndim <= 7:
                self.pool.append(y)
        return [
            self.pool[-1],
            *self.random.sample(self.pool, self.random.randint(0, min(2, len(self.pool)))),
        ]

    def axis(self, x):
        return self.random.randrange(x.ndim)

    def partner(self, x):
        """Something that broadcasts against `x`: an earlier value, a constant or a number."""
        fitting = [
            y
            for y in self.pool
            if y.ndim == x.ndim and all(a in (1, b) for a, b in zip(y.shape, x.shape, strict=True))
        ]
        if self.random.random() < 0.6:
            return self.converted(self.random.choice(fitting or [x]), x.dtype)
        return jnp.asarray(
            self.array([self.random.choice([1, 1, size]) for size in x.shape], x.dtype)
        )

    def converted(self, x, dtype):
        if jnp.issubdtype(dtype, jnp.floating) and jnp.issubdtype(x.dtype, jnp.integer):
            x = x % 5
        return x.astype(dtype)

    def step_binary(self, x):
        functions = [jnp.maximum, jnp.minimum, jnp.less, jnp.equal, jnp.greater_equal]
        if x.dtype != bool:
            functions += [jnp.add, jnp.subtract, jnp.multiply] * 2
        if not jnp.issubdtype(x.dtype, jnp.floating):
            functions += [jnp.bitwise_and, jnp.bitwise_or, jnp.bitwise_xor]
        if jnp.issubdtype(x.dtype, jnp.integer):
            functions += [jnp.floor_divide, jnp.remainder, jnp.left_shift, jnp.right_shift]
        return small(self.random.choice(functions)(*self.random.sample([x, self.partner(x)], 2)))

    def step_unary(self, x):
        return small(
            self.random.choice([jnp.negative, jnp.abs, jnp.sign, jnp.square, jax.nn.relu])(
                numeric(x)
            )
        )

    def step_cast(self, x):
        return self.converted(x, self.random.choice(DTYPES))

    def step_where(self, x):
        return jnp.where(self.partner(x) != self.partner(x), self.partner(x), x)

    def step_permute(self, x):
        return x.transpose(self.random.sample(range(x.ndim), x.ndim))

    def step_reshape(self, x):
        shape = []
        for size in x.shape:
            factor = self.random.choice([d for d in range(1, size + 1) if size % d == 0])
            choice = self.random.random()
            if choice < 0.35 and shape:
                shape[-1] *= size
            else:
                shape += [factor, size // factor] if choice < 0.6 else [size]
        return x.reshape(shape or [1])

    def step_broadcast(self, x):
        axis = self.random.randint(0, x.ndim)
        return jnp.repeat(jnp.expand_dims(x, axis), self.random.randint(1, 3), axis)

    def step_slice(self, x):
        def cut(size):
            start = self.random.randrange(size)
            return slice(
                start, self.random.randint(start + 1, size), self.random.choice([1, 1, 2, 3])
            )

        return x[
            tuple(cut(size) if self.random.random() < 0.5 else slice(None) for size in x.shape)
        ]

    def step_concat(self, x):
        if not x.ndim:
            return None
        axis, other = self.axis(x), jnp.broadcast_to(self.partner(x), x.shape)
        parts = [*jnp.split(x, [self.random.randint(0, x.shape[axis])], axis), other]
        return jnp.concatenate(self.random.sample(parts, self.random.randint(2, 3)), axis)

    def step_pad(self, x):
        edges = [
            (self.random.randint(-1, 2), self.random.randint(0, 2), self.random.choice([0, 0, 1]))
            if self.random.random() < 0.4
            else (0, 0, 0)
            for _ in x.shape
        ]
        return lax.pad(x, self.array([], x.dtype) * (self.random.random() < 0.5), edges)

    def step_flip(self, x):
        return jnp.flip(x, self.axis(x)) if x.ndim else None

    def step_reduce(self, x):
        axes = tuple(axis for axis in range(x.ndim) if self.random.random() < 0.4)
        function = self.random.choice([jnp.sum, jnp.sum, jnp.max, jnp.min, jnp.any, jnp.all])
        wide = x.astype(jnp.float32) if jnp.issubdtype(x.dtype, jnp.floating) else x
        return small(function(wide, axes, keepdims=self.random.random() < 0.5)).astype(x.dtype)

    def step_order(self, x):
        if not x.ndim:
            return None
        function = self.random.choice([jnp.argmax, jnp.argmin, jnp.sort, jnp.argsort, lax.cummax])
        return function(numeric(x), self.axis(x))

    def step_cumsum(self, x):
        return (
            small(jnp.cumsum(jnp.sign(numeric(x)), self.axis(x)))
            if x.ndim and max(x.shape) < 250
            else None
        )

    def index(self, size):
        source = self.random.choice(self.pool).ravel()[: self.random.randint(1, 5)]
        return source.astype(jnp.int32) % (size + 2) - 1

    def step_take(self, x):
        if not x.ndim:
            return None
        axis = self.axis(x)
        return jnp.take(x, self.index(x.shape[axis]), axis, mode="clip")

    def step_scatter(self, x):
        if not x.ndim:
            return None
        x, axis = numeric(x), self.axis(x)
        at = x.at[(slice(None),) * axis + (self.index(x.shape[axis]),)]
        return small(
            self.random.choice([at.add, at.max, at.min])(jnp.flip(at.get(mode="clip"), axis))
        )

    def step_matmul(self, x):
        if not x.ndim or x.shape[-1] > 64:
            return None
        x = numeric(x)
        weight = jnp.sign(self.array([x.shape[-1], self.random.choice(SIZES)], x.dtype))
        return small(
            x
            @ (
                x.swapaxes(-1, -2)
                if x.ndim > 1 and x.shape[-1] < 16 and self.random.random() < 0.3
                else weight
            )
        )

    def step_window(self, x):
        if x.ndim != 4 or not jnp.issubdtype(x.dtype, jnp.floating) or x.shape[1] > 8:
            return None
        size, stride = self.random.randint(1, 2), self.random.randint(1, 2)
        if self.random.random() < 0.4:
            return lax.reduce_window(
                x, -jnp.inf, lax.max, (1, 1, size + 1, size), (1, 1, stride, 1), "SAME"
            )
        kernel = jnp.sign(self.array([self.random.choice(SIZES), x.shape[1], size, size], x.dtype))
        return small(lax.conv_general_dilated(x, kernel, (stride, stride), "SAME"))


def compare(seed, device="host", levels=(0, 2), *, op_by_op=False):
    """Raises if a level disagrees with XLA. Returns the last executable."""
    program = Program(seed)
    lowered = jax.jit(program, keep_unused=True).lower(*program.inputs)
    if op_by_op:
        expected = program(*map(jnp.asarray, program.inputs))
    else:
        expected = lowered.compile({"xla_backend_optimization_level": 0})(*program.inputs)
    for level in levels:
        executable = ttweave.compile(lowered, opt_level=level)
        for actual, wanted in zip(
            executable.load(device).run(*program.inputs), expected, strict=True
        ):
            assert_agrees(actual, wanted, 0 if device == "host" else None)
    return executable


def check(executable, quick):
    with tempfile.TemporaryDirectory() as folder:
        executable.save(Path(folder, "graph.ttnn"))
        return ttweave.check(Path(folder, "graph.ttnn"), quick=quick)


def failures(seeds, options, op_by_op):
    found, levels = 0, (0, 2) if options.device == "host" else (2,)
    for seed in seeds:
        try:
            if options.check:
                program = KINDS.get(options.kind, Program)(seed)
                check(ttweave.compile(program, *program.inputs), options.check == "quick")
            elif options.kind:
                random_decisions.compare(KINDS[options.kind](seed), options.device, levels)
            else:
                compare(seed, options.device, levels, op_by_op=op_by_op)
        except Exception as error:
            found += 1
            print(seed, type(error).__name__, " ".join(str(error).split())[:500], flush=True)
    print(f"seeds {seeds[0]} to {seeds[-1]}: {found} failed", flush=True)
    return found


def failures_apart(seeds, options, op_by_op=False):
    """In a child process, since XLA's compiler crashes on a rare program. That one is then held to
    XLA's results op by op, and fails if that crashes too."""
    try:
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            return pool.submit(failures, seeds, options, op_by_op).result()
    except BrokenProcessPool:
        if len(seeds) > 1:
            return sum(failures_apart(part, options) for part in split(seeds, -(-len(seeds) // 4)))
        print(
            seeds[0], "crashed" if op_by_op else "crashed as a whole; trying op by op", flush=True
        )
        return op_by_op or failures_apart(seeds, options, op_by_op=True)


def split(seeds, size):
    return [seeds[start : start + size] for start in range(0, len(seeds), size)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--kind", choices=KINDS)
    parser.add_argument("--device", default="host")
    parser.add_argument("--check", choices=["quick", "full"], help="only check, on the mock device")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    failed = sum(failures_apart(batch, options) for batch in split(seeds, 250))
    print(f"{options.count - failed} passed, {failed} failed")
    raise SystemExit(bool(failed))
