"""Seeded random regions of elementwise ops and row reductions, on inputs with special values.

Each op is correctly rounded, so JAX, run one op at a time, gives the only right answer. One
elementary function ends each region. `python tests/random_regions.py COUNT [--first N] [--device
ttnn]` runs many of them.
"""

import argparse
import random

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import ttweave

FLOATS = [jnp.float32, jnp.float32, jnp.bfloat16]
DTYPES = [*FLOATS, *FLOATS, jnp.int32, jnp.int32, jnp.int8, jnp.uint32, jnp.bool_]
SHAPES = [(5, 7), (33, 40), (2, 3, 70), (2, 2, 34, 5)]
SPECIAL_FLOATS = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 2.0**31]
SPECIAL_INTEGERS = [0, 1, -1, 31, 32, 2**24 + 1, 2**31 - 1, -(2**31)]
FUNCTIONS = [lax.exp, lax.log, lax.log1p, lax.expm1, lax.tanh, lax.erf, lax.atan, lax.rsqrt]


def is_float(x):
    return jnp.issubdtype(x.dtype, jnp.floating)


def unsigned_zero(x):
    """Frameworks differ on the sign of the larger of two zeros."""
    return jnp.where(x == 0, jnp.zeros((), x.dtype), x) if is_float(x) else x


class Region:
    """Each step draws from `self.random`, so calling it twice computes the same."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        shape = self.random.choice(SHAPES)
        others = [[self.random.choice([1, n, n]) for n in shape] for _ in range(seed % 3)]
        self.inputs = [self.array(each) for each in (shape, *others)]

    def array(self, shape):
        rng, dtype = np.random.default_rng(self.random.getrandbits(32)), self.random.choice(DTYPES)
        if dtype == jnp.bool_:
            return rng.random(shape) < 0.5
        if dtype in FLOATS:
            usual, special = rng.standard_normal(shape) * 4, SPECIAL_FLOATS
        else:
            usual, special = rng.integers(-99, 99, shape), SPECIAL_INTEGERS
        return np.where(rng.random(shape) < 0.1, rng.choice(special, shape), usual).astype(dtype)

    def __call__(self, *inputs):
        self.random, self.pool = random.Random(-self.seed - 1), list(map(jnp.asarray, inputs))
        steps = [self.binary] * 5 + [self.unary, self.unary, self.cast, self.choice, self.reduced]
        x = self.pool[0]
        for _ in range(self.random.randint(3, 10)):
            self.pool.append(x := self.random.choice(steps)(x))
        last = self.random.choice(FUNCTIONS)(x.astype(jnp.float32))
        return last, x, self.random.choice(self.pool[len(inputs) :])

    def partner(self, x):
        if self.random.random() < 0.25:
            return np.asarray(self.random.choice([1, 2, 3, 7, 100])).astype(x.dtype)
        return self.random.choice(self.pool).astype(x.dtype)

    def binary(self, x):
        functions = [jnp.less, jnp.equal, jnp.less_equal, lambda a, b: unsigned_zero(lax.max(a, b))]
        if x.dtype != bool:
            functions += [jnp.add, jnp.subtract, jnp.multiply, lax.div] * 3 + [lax.rem]
        if not is_float(x):
            functions += [jnp.bitwise_and, jnp.bitwise_xor]
        if jnp.issubdtype(x.dtype, jnp.integer):
            functions += [lax.shift_left, lax.shift_right_arithmetic, lax.shift_right_logical]
        operands = jnp.broadcast_arrays(*self.random.sample([x, self.partner(x)], 2))
        result = self.random.choice(functions)(*operands)
        return jnp.where(result, x, self.partner(x)) if result.dtype != x.dtype else result

    def unary(self, x):
        if not is_float(x):
            return ~x
        functions = [lax.neg, lax.abs, lax.sign, lax.floor, lax.ceil, lax.sqrt]
        return self.random.choice(functions)(x)

    def cast(self, x):
        return x.astype(self.random.choice(DTYPES))

    def choice(self, x):
        return jnp.where(self.random.choice(self.pool) > 0, x, self.partner(x))

    def reduced(self, x):
        reduce = self.random.choice([jnp.max, jnp.min])
        return jnp.where(x > 0, x, unsigned_zero(reduce(x, -1, keepdims=True)))


def compare(seed, device="host"):
    region = Region(seed)
    executable = ttweave.compile(region, *region.inputs, opt_level=0)
    results = executable.load(device).run(*region.inputs)
    with jax.disable_jit():
        expected = [np.asarray(x) for x in region(*region.inputs)]
    np.testing.assert_allclose(results[0], expected[0], rtol=1e-5, atol=1e-37)
    for actual, wanted in zip(results[1:], expected[1:], strict=True):
        assert actual.dtype == wanted.dtype
        np.testing.assert_array_equal(actual.astype(np.float64), wanted.astype(np.float64))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--device", default="host")
    options, failed = parser.parse_args(), []
    for done, seed in enumerate(range(options.first, options.first + options.count), 1):
        try:
            compare(seed, options.device)
        except (AssertionError, ttweave.CompileError) as error:
            failed.append(seed)
            print(seed, " ".join(str(error).split())[:400], flush=True)
        if done % 25 == 0 or done == options.count:
            print(f"{done - len(failed)} of {done} agree", flush=True)
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
