"""Two more kinds of random program for `random_graphs.py`, whose answers a rewrite could change.

Each runs on NumPy for the reference, since XLA's own rewrites round differently too.
"""

import random

import jax
import jax.numpy as jnp
import numpy as np
from support import assert_agrees

import ttweave

F32, F16, BF16 = np.float32, np.float16, jnp.bfloat16
SPECIALS = [np.nan, np.inf, -np.inf]


class Roundings:
    """Correctly rounded arithmetic on awkward numbers, which ends in decisions.

    Only whole numbers are summed, so that the order of the terms does not matter.
    """

    FACTORS = (41, 1 / 41, 3, 0.3333, 0.1, 10, 7, 300, 256, 1 / 256, 0.5, -1, 1)
    NUMBERS = (0, 1, 1, 1, 2, 3, 7, 9, 10, 41, 41, 49, 300, 1681, -1, -41, 0.1, 0.5, 2.4, 2.5)

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.dtypes = self.random.choice([[F32], [F32], [F16], [F32, F16], [BF16, F32]])
        self.shape = (8, self.random.choice([3, 41]))
        numbers = [*self.NUMBERS, *self.random.choice([[], SPECIALS])]
        self.inputs = [self.array(numbers, self.shape, self.dtypes[0]) for _ in range(3)]

    def array(self, numbers, shape, dtype):
        rng = np.random.default_rng(self.random.getrandbits(32))
        return rng.choice(numbers, shape).astype(dtype)

    def __call__(self, *inputs, xp=jnp):
        self.random, self.pool, self.xp = random.Random(-self.seed - 1), list(inputs), xp
        self.has_matmul = False
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        for _ in range(self.random.randint(1, 6)):
            x = self.pool[-1] if self.random.random() < 0.8 else self.random.choice(self.pool)
            self.pool.append(self.random.choice(steps)(x))
        return [self.decision(self.pool[-1])]

    def check(self, actual, expected, device):
        assert_agrees(actual, expected, 0)

    def partner(self, x):
        return self.random.choice(self.pool).astype(x.dtype)

    def number(self, x, numbers=FACTORS):
        return np.array(self.random.choice(numbers), x.dtype)

    def wholes(self, x, most):
        x = self.xp.where(x == x, x, self.number(x, [1]))
        return self.xp.floor(self.clipped(x, most))

    def clipped(self, x, most):
        return self.xp.minimum(self.xp.maximum(x, self.number(x, [-most])), self.number(x, [most]))

    def decision(self, x):
        xp, y = self.xp, self.partner(x)
        decisions = [
            lambda: xp.floor(x),
            lambda: xp.ceil(x),
            lambda: xp.round(x),
            lambda: self.clipped(xp.where(x == x, x, y == y), 1 << 14).astype(np.int32),
            lambda: x == y,
            lambda: x < y,
            lambda: x >= self.number(x, self.NUMBERS),
            lambda: xp.argmax(x, 1).astype(np.int32),
        ]
        if not self.has_matmul:  # after one, these two do not ask for every bit
            decisions += [lambda: xp.isinf(x), lambda: xp.isnan(x)]
        return self.random.choice(decisions)()

    def step_arithmetic(self, x):
        y = self.partner(x) if self.random.random() < 0.6 else self.number(x)
        return self.random.choice([x + y, x - y, y - x, x * y, x / y, y / x])

    def step_root(self, x):
        root = self.xp.sqrt(self.partner(x))
        return self.random.choice([x / root, x * (self.number(x, [1]) / root), root])

    def step_reciprocal(self, x):
        return self.number(x, [1]) / x * self.number(x)

    def step_scales(self, x):
        return x * self.number(x) * self.number(x)

    def step_mean(self, x):
        total = self.wholes(x, 4).astype(F32).sum(1, keepdims=True).astype(x.dtype)
        count = self.shape[1]
        means = [total * self.number(x, [1 / count]), total / self.number(x, [count])]
        return self.xp.broadcast_to(self.random.choice(means), self.shape)

    def step_matmul(self, x):
        if BF16 in self.dtypes:  # whose NaNs are lost after a matmul
            return x
        self.has_matmul, count = True, self.shape[1]
        y = self.wholes(x, 4) @ self.array([-1, 0, 1, 2], (count, count), x.dtype)
        for _ in range(self.random.randint(0, 3)):
            row = self.array(self.FACTORS, self.random.choice([(), (count,)]), x.dtype)
            y = self.random.choice([y * row, y + row, y - row])
        return y

    def step_cancelling_sum(self, x):
        offset = self.number(x, [1.5 * 2 ** jnp.finfo(x.dtype).nmant, 1000, 1])
        return (x + offset) - offset

    def step_cast(self, x):
        return x.astype(self.random.choice(self.dtypes))

    def step_round(self, x):
        return self.random.choice([self.xp.floor, self.xp.ceil, self.xp.round])(x)

    def step_mask(self, x):
        fill = self.number(x, [*SPECIALS, 1, -1e4])
        return self.xp.where(self.partner(x) < self.partner(x), fill, x)

    def step_rectifier(self, x):
        zero = self.number(x, [0])
        return self.xp.where(x > zero, x, x * self.number(x))


class Masks:
    """Attention under selecting and additive masks, with special values in the hidden keys."""

    def __init__(self, seed):
        self.random, rng = random.Random(seed), np.random.default_rng(seed)
        self.dtype = self.random.choice([F32, F32, BF16, BF16, F16])
        self.tokens, self.group = self.random.choice([7, 32]), self.random.choice([1, 2])
        shapes = [(2, heads, self.tokens, 32) for heads in (2, 2 // self.group, 2 // self.group)]
        q, k, v = (rng.standard_normal(shape).astype(F32) for shape in shapes)
        positions, count = np.arange(self.tokens), self.random.randint(1, 4)
        padded = self.random.choice([positions < count, positions >= self.tokens - count])
        self.keep = ~np.stack([padded, padded & False])[:, None, None]
        self.steps = [self.step() for _ in range(self.random.randint(1, 3))]
        self.steps.insert(self.random.choice([0, 0, len(self.steps)]), ("scale", None, 0.25))
        if bad := self.random.choice([None, *SPECIALS]):
            k[0, :, padded, : self.random.choice([1, 32])] = bad
        self.inputs = [*(x.astype(self.dtype) for x in (q, k, v)), self.keep]

    def step(self):
        """float32's lowest swallows a score, and -1e4 rounds it. In float16 both would overflow."""
        how = self.random.choice(["select", "select", "select the others", "add"])
        fills = [-np.inf, float(jnp.finfo(BF16).min), -1e30]
        fills += [-1e4, -1e9] * (how != "add" or self.dtype is F32)
        fill = self.random.choice([-np.inf, -1e4] if self.dtype is F16 else fills)
        return (
            how,
            self.random.choice(["causal", "window", "padding", "known padding", "both"]),
            fill,
        )

    def __call__(self, q, k, v, keep, xp=jnp):
        causal = np.tri(self.tokens, dtype=bool)
        masks = {"causal": causal, "window": causal & ~np.tri(self.tokens, k=-3, dtype=bool)}
        masks |= {"padding": keep, "known padding": self.keep, "both": keep & causal}
        k, v = (xp.repeat(x, self.group, 1) for x in (k, v))
        scores = q.astype(F32) @ k.astype(F32).swapaxes(2, 3)
        for how, name, number in self.steps:
            if how == "scale":
                scores = scores * F32(number)
            elif how == "add":
                zero, fill = np.array([0, number], self.dtype)
                scores = scores + xp.where(masks[name], zero, fill).astype(F32)
            elif how == "select":
                scores = xp.where(masks[name], scores, F32(number))
            else:
                scores = xp.where(~masks[name], F32(number), scores)
        weights = xp.exp(scores - scores.max(-1, keepdims=True))
        weights = weights / weights.sum(-1, keepdims=True)
        return [(weights.astype(self.dtype) @ v).astype(self.dtype)]

    def check(self, actual, expected, device):
        """A row that sees a bad key need not be finite. It must be NaN with the source, but that
        bfloat16 and the chip's matmul lose a NaN, and that an added mask may hide one if it is
        causal or is fused with a `where`."""
        actual, expected = actual.astype(float), expected.astype(float)
        q, k, v, keep = self.inputs
        with np.errstate(all="ignore"):
            (marked,) = self(q, np.where(np.isfinite(k), k, k * 0), v, keep, xp=np)
        spoiled = np.isnan(marked) | np.isnan(expected)
        added = {name for how, name, _ in self.steps if how == "add"}
        selects = any(how.startswith("select") for how, _, _ in self.steps)
        hides_nan = added == {"causal"} or (added and selects)
        if device == "host" and self.dtype is not BF16 and not hides_nan:
            assert np.isnan(actual[np.isnan(expected)]).all()
        tolerance = 2e-3 if (self.dtype, device) == (F32, "host") else 2e-2
        errors = np.linalg.norm(np.where(spoiled, 0, actual - expected), axis=-1)
        sizes = np.linalg.norm(np.where(spoiled, 0, expected), axis=-1)
        np.testing.assert_array_less(errors, tolerance * (sizes + 1))


def compare(program, device, levels):
    with np.errstate(all="ignore"):
        expected = program(*program.inputs, xp=np)
    lowered = jax.jit(program, keep_unused=True).lower(*program.inputs)
    for level in levels:
        results = ttweave.compile(lowered, opt_level=level).load(device).run(*program.inputs)
        for actual, wanted in zip(results, expected, strict=True):
            program.check(actual, wanted, device)
