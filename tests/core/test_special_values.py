"""NaN, infinities and -0.0 in bfloat16, which the chip's compute cores do not keep."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from jax import lax
from support import SPECIALS, assert_like_jax, assert_same_bits, sample, ttnn_ops, with_specials
from torch_frontend.comparing import Function

import ttweave
from ttweave.frontends.torch.arrays import to_tensor

BF16, F32, I32 = jnp.bfloat16, np.float32, np.int32


def special(shape, seed=0):
    return with_specials(shape, BF16, seed)


MOVES = {
    "layout": lambda x, y, i: [x.T, x[1:, ::2], x[::-1], x.reshape(-1), jnp.stack([y[0]] * 3)],
    "joins": lambda x, y, i: [jnp.concatenate([x, y], 0), jnp.concatenate([x, y], 1)],
    "pads": lambda x, y, i: [jnp.pad(x, 1), jnp.pad(y, 2, constant_values=np.nan)],
    "rows": lambda x, y, i: [x[i], x[i].T, jnp.take(y, i + 2, 0), y.T[i]],
    "columns": lambda x, y, i: [x[:, i], x.at[:, i].set(y[:, :2])],
    "where": lambda x, y, i: jnp.where(jnp.arange(x.shape[1]) % 2 == i[0] % 2, x, y),
    "casts": lambda x, y, i: [x.astype(F32), jnp.where(y > 0, y * F32(1.003), y).astype(BF16)],
    "constants": lambda x, y, i: [jnp.full_like(x, np.nan), jnp.full_like(x, -0.0)],
    "bits": lambda x, y, i: [
        lax.bitcast_convert_type(x.T, np.uint16),
        lax.bitcast_convert_type(lax.bitcast_convert_type(y, np.int16) | 1 << 7, BF16).T,
    ],
}


@pytest.mark.parametrize("shape", [(5, 33), (33, 4)], ids=str)
@pytest.mark.parametrize("name", MOVES)
def test_moving_changes_no_bit(name, shape, device):
    arrays = special(shape), special(shape, 1), np.array([3, 0], I32)
    assert_same_bits(MOVES[name], *arrays, device=device)


@pytest.mark.parametrize("width", [1, 257, 8192])
def test_rows_of_any_width_keep_their_bits(width, device):
    def rows(table, index):
        found = table.at[index].get(mode="promise_in_bounds")
        return found, found[::-1]

    assert_same_bits(rows, special((5, width)), np.array([[4, 0], [1, 1]], I32), device=device)


def test_bits_pass_between_the_two_half_floats(device):
    def swapped(x, y):
        cast = lax.bitcast_convert_type
        return cast(x.T, np.float16).T, cast(y, BF16).T

    x, y = special((5, 33)), special((5, 33), 1).astype(np.float16)
    assert_same_bits(swapped, x, y, device=device)


def test_a_large_constant_keeps_its_nans(device):
    table = special((300, 257))
    assert_same_bits(
        lambda keep: jnp.where(keep, table, table[::-1]), sample(table.shape, bool), device=device
    )


def test_ordering_passes_nan_on(device):
    def ordered(x, y):
        pairs = [jnp.maximum(x, y), jnp.minimum(x, y), jax.nn.relu(x), jnp.clip(x, -1, 1)]
        return [*pairs, x.max(0), x.min(1), jnp.sort(x), jnp.argsort(x), x.argmax(1), x.argmin(0)]

    assert_like_jax(ordered, special((7, 5)), special((7, 5), 1), device=device, tolerance=0)


def test_decisions_are_exact(device):
    def decisions(x, y):
        tests = [jnp.isnan(x), jnp.isinf(x.T), jnp.signbit(y[::-1]), jnp.nan_to_num(x)]
        return [*tests, x > 0, x == y, x * y <= x - y, jnp.isnan(x / y), (x + y).astype(I32)]

    assert_same_bits(decisions, special((9, 33)), special((9, 33), 1), device=device)


def test_each_step_before_a_decision_still_rounds(device):
    x = np.array([0.25, 1, 3, np.nan], BF16)
    assert_same_bits(lambda x, big: x + big - big > 0.5, x, np.full(4, 256, BF16), device=device)


def test_a_sum_is_rounded_before_its_bits_are_read(device):
    x, y = sample((2, 40), BF16)
    assert_same_bits(lambda x, y: lax.bitcast_convert_type(x + y, np.int16), x, y, device=device)


@pytest.mark.parametrize(
    "name", ["sqrt", "rsqrt", "log", "log1p", "acos", "asin", "acosh", "atanh", "erf_inv", "tanh"]
)
def test_a_function_makes_and_keeps_nan(name, device):
    x = np.array([-3, -0.5, 0.5, 3, np.nan], BF16)
    assert_like_jax(getattr(lax, name), x, device=device)


def test_undefined_quotients_and_powers_are_nan(device):
    x, y = np.array([[0, -2, 3, np.inf, np.nan], [0, 0.5, 2, np.inf, 1]], BF16)
    assert_like_jax(
        lambda x, y: [x / y, x**y, lax.rem(x, y), jnp.tanh(x / y) * y + 1], x, y, device=device
    )


def test_one_sum_or_product_keeps_nan(device):
    def alone(x, y):
        return [x + y, (x - 1).T, x * y, x.sum(0), x.mean(1), jnp.cumsum(x, 1), x.prod(1)]

    assert_like_jax(alone, special((9, 3)), special((9, 3), 1), device=device)


def test_a_test_for_nan_sees_past_a_product(device):
    x, w = (np.sign(sample((4, 33), F32, seed)).astype(BF16) for seed in (0, 1))
    assert_same_bits(lambda x, w: jnp.isnan(jnp.sqrt(x @ w.T) + 1), x, w, device=device)


@pytest.mark.parametrize("after", [lambda y: y, jnp.nan_to_num], ids=["returned", "tested"])
def test_a_softmax_of_nothing_is_nan(after, device):
    x = sample((5, 64), BF16)
    x[0], x[1, 3], x[2, 1:], x[3, 39] = -np.inf, np.inf, -np.inf, np.nan
    executable = assert_like_jax(lambda x: after(jax.nn.softmax(x)), x, device=device)
    assert ttnn_ops(executable) == {"empty": 1, "generic": 1}


def test_state_is_read_with_its_nans(device):
    def step(module, x):
        seen = module.kept.isnan(), module.kept.T.clone()
        module.kept.copy_(x)
        return seen

    x = special((3, 5))
    module = Function(step, kept=torch.zeros(3, 5).bfloat16())
    model = ttweave.compile(module, to_tensor(x)).load(device)
    model.run(x)
    lost, turned = model.run(x)
    np.testing.assert_array_equal(lost, np.isnan(x))
    assert turned.tobytes() == x.T.tobytes()


def test_a_printed_nan_is_nan(device, capsys):
    def noisy(x):
        torch._higher_order_ops.print("{}", x[1:])
        return x + 1

    x = np.array([1, np.nan, 2], BF16)
    ttweave.compile(Function(noisy), to_tensor(x)).load(device).run(x)
    assert capsys.readouterr().out.endswith("[nan 2]\n")


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: x,
        lambda x, w: x * w + jnp.sqrt(x),
        lambda x, w: jnp.maximum(x.T @ w, x).T,
        lambda x, w: jnp.where(x @ w > 0, x @ w, w),
    ],
)
def test_other_work_stays_in_bfloat16(function):
    x = sample((32, 32), BF16)
    assert "xf32" not in ttweave.compile(function, x, x).ttnn


def test_a_chain_of_sums_and_products_keeps_nan(device):
    x = np.array([np.nan, np.inf, -0.0, 3, 1], BF16)
    assert_same_bits(lambda x, y: [x * y + 1, x * x - y * y, x * (y - y)], x, x, device=device)


def test_the_slots_are_bfloat16_even_where_float32_moves_the_data():
    program = ttweave.compile(lambda x: jnp.sqrt(x.T)[1:], sample((4, 8), BF16)).module.entry
    assert {tensor.spec.storage for tensor in (*program.inputs, *program.outputs)} == {"BFloat16"}


def test_the_host_loses_what_the_chip_loses(device):
    """The expected values are the simulator's, not JAX's: this pins the documented limit."""
    x, w = np.array([[np.nan, np.inf, -0.0, 1e-40, 1]], BF16), np.ones((1, 32), BF16)
    (result,) = ttweave.compile(lambda x, w: w @ w.T / 32 + x, x, w).load(device).run(x, w)
    np.testing.assert_array_equal(result.astype(F32), [[np.inf, np.inf, 1, 1, 2]])


STEPS = [
    jnp.transpose,
    jnp.flip,
    jnp.negative,
    lambda x: jnp.pad(x, 1),
    lambda x: jnp.concatenate([x, x[:1]]),
    lambda x: x[np.array([0, -1, 0])],
    lambda x: x.reshape(x.shape[::-1]),
    lambda x: jnp.where(x < 1, x, x[::-1]),
]


@settings(max_examples=40)
@given(
    arrays(F32, (3, 4), elements=st.sampled_from([*SPECIALS, 1.5, -3])),
    st.lists(st.sampled_from(STEPS), max_size=4),
    st.sampled_from([0, 2]),
)
def test_any_chain_of_moves_changes_no_bit(x, steps, level):
    def chain(x):
        for step in steps:
            x = step(x)
        return x

    assert_same_bits(chain, x.astype(BF16), opt_level=level)
