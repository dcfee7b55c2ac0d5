"""Gathers and scatters, which are kernels of our own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_like_jax, assert_same_bits, calls, sample, with_specials

import ttweave
from ttweave.device_ir.host_checks import Check

BF16, F32, I32 = jnp.bfloat16, np.float32, np.int32
COMBINERS = ["set", "add", "multiply", "max", "min"]


def values(shape, dtype, seed=0):
    is_float = jnp.issubdtype(dtype, jnp.floating)
    return (with_specials if is_float else sample)(shape, dtype, seed)


def indices(shape, size, seed=0):
    return np.random.default_rng(seed).integers(0, size, shape, I32)


@pytest.mark.parametrize("dtype", [BF16, I32], ids=lambda t: np.dtype(t).name)
def test_gathers_keep_every_bit(dtype, device):
    @jax.jit
    def gathers(x, listed, each):
        along = [jnp.take_along_axis(x, each, axis, mode="clip") for axis in range(3)]
        picked = jnp.take_along_axis(x, each[..., :1], 2, mode="clip")
        taken = [jnp.take(x, listed, axis, mode="clip") for axis in range(3)]
        return along, picked, taken, x.reshape(-1)[listed * 7], x.reshape(-1, 50)[listed]

    x = values((3, 35, 50), dtype)
    assert_same_bits(gathers, x, indices((2, 19), 50), indices(x.shape, 50), device=device)


def test_gathers_from_a_large_table(device):
    @jax.jit
    def gathers(table, line, tokens):
        return table[tokens], line[tokens * 3], line[:20000].reshape(4, -1)[:, tokens[0, :3] % 99]

    arrays = sample((3000, 1100), F32), values((70001,), F32), indices((2, 70), 3000)
    assert_same_bits(gathers, *arrays, device=device)


@pytest.mark.parametrize(("axis", "dtype"), [(0, I32), (1, F32), (2, np.uint32)])
def test_scatters_combine_in_order(axis, dtype, device):
    """A third of the indices are out of range, and many are repeated."""

    def scatters(x, listed, each, updates):
        places = x.at[(slice(None),) * axis + (listed,)]
        along = jnp.put_along_axis(x, each, updates, axis, inplace=False, mode="drop")
        return along, [getattr(places, how)(updates) for how in COMBINERS]

    x = values((2, 35, 36), dtype)
    shape, reach = (*x.shape[:axis], 40, *x.shape[axis + 1 :]), x.shape[axis] * 3 // 2
    arrays = x, indices(40, reach), indices(shape, reach), values(shape, dtype, 1)
    assert_like_jax(scatters, *arrays, device=device, tolerance=0)


def test_a_bfloat16_scatter_rounds_once(device):
    """After a product, it is not held in float32."""

    def counted(x, index, ones):
        table, updates = x @ x, ones @ x
        return table.at[index].add(updates), table.T.at[:, index].add(updates.T), table[:, index]

    arrays = np.eye(2, dtype=BF16), indices(603, 2), np.ones((603, 2), BF16)
    expected = jax.jit(counted)(arrays[0].astype(F32), arrays[1], arrays[2].astype(F32))
    results = ttweave.compile(counted, *arrays).load(device).run(*arrays)
    for actual, wanted in zip(results, expected, strict=True):
        assert actual.tobytes() == np.asarray(wanted).astype(BF16).tobytes()


def test_scatters_into_a_large_table(device):
    def scatters(table, line, tokens, rows):
        return table.at[tokens].add(rows), line.at[tokens * 20].max(line[:1500])

    arrays = sample((5000, 100), F32), sample((100_001,), F32), indices(1500, 5000)
    assert_like_jax(scatters, *arrays, sample((1500, 100), F32), device=device, tolerance=0)


def test_the_calls_do_not_grow_with_the_size():
    table, tokens = np.zeros((50257, 768), F32), np.zeros(1024, I32)
    assert calls(ttweave.compile(lambda x, i: x[i], table, tokens)) <= 6
    rows = table[:1024]
    assert calls(ttweave.compile(lambda x, i, y: x.at[i].max(y), table, tokens, rows)) <= 8


UNCHECKED = """func.func @main(%x: tensor<4x40xf32>, %i: tensor<4x40xi32>)
    -> (tensor<4x40xf32>, tensor<4x40xf32>) {
  %0 = "ttir.gather"(%x, %i) <{dim = 0 : i32}>
    : (tensor<4x40xf32>, tensor<4x40xi32>) -> tensor<4x40xf32>
  %1 = "ttir.scatter"(%x, %i, %0) <{dim = 0 : i32, scatter_reduce_type = #ttcore.reduce_type<sum>}>
    : (tensor<4x40xf32>, tensor<4x40xi32>, tensor<4x40xf32>) -> tensor<4x40xf32>
  return %0, %1 : tensor<4x40xf32>, tensor<4x40xf32>
}"""


@pytest.mark.simulator
def test_a_kernel_stays_inside_its_tensors_without_the_host_s_check(monkeypatch):
    """Another runtime does not make that check."""
    monkeypatch.setattr("ttweave.lowering.checks._host_checks", lambda *_: list[Check]())
    x, index = sample((4, 40), F32), sample((4, 40), I32)
    taken, written = ttweave.compile(UNCHECKED).load("ttnn").run(x, index)
    np.testing.assert_array_equal(taken, np.broadcast_to(x[-1], x.shape))
    np.testing.assert_array_equal(written, x)
