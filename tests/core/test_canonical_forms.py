"""The rewrites that give one meaning one form: on random shapes, and on what only looks alike."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_agrees, assert_like_jax, sample, ttir_ops

import ttweave
from ttweave.canonical_ir import Graph, evaluate
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import dtype_of, tensor_type
from ttweave.compiler import optimized
from ttweave.options import parse_options

SHAPES = st.lists(st.sampled_from([1, 1, 2, 3, 4]), min_size=1, max_size=5)


def traced(*arrays):
    graph = Graph()
    types = [tensor_type(array.shape, dtype_of(array.dtype)) for array in arrays]
    return graph, *(graph.argument(f"x{i}", type) for i, type in enumerate(types))


def optimised_result(value, *arrays):
    value.graph.output(value)
    return evaluate(optimized(value.graph, parse_options()), *arrays)[0]


def regrouped(draw, size):
    """A shape of this size, with axes of size 1 among the others."""
    shape = []
    while size > 1 and len(shape) < 4:
        shape.append(draw(st.sampled_from([n for n in range(1, 13) if size % n == 0])))
        size //= shape[-1]
    return draw(st.permutations([*shape, size]))


def random_step(draw, x, array):
    """One op, on the graph and in NumPy."""
    axis = draw(st.integers(0, x.rank - 1))
    size = x.shape[axis]
    match draw(st.integers(0, 11)):
        case 0 | 1:
            shape = regrouped(draw, x.size)
            return tt.reshape(x, shape), array.reshape(shape)
        case 2 | 3 | 4:
            order = draw(st.permutations(range(x.rank)))
            return tt.permute(x, order), array.transpose(order)
        case 5 if x.rank < 6:
            return tt.unsqueeze(x, axis), np.expand_dims(array, axis)
        case 6:
            return tt.flip(x, axis), np.flip(array, axis)
        case 7 if x.size < 300:
            counts = [draw(st.integers(1, 2)) for _ in x.shape]
            return tt.tile(x, counts), np.tile(array, counts)
        case 8:
            keep = x.rank == 1 or draw(st.booleans())
            return tt.sum(x, axis, keep), array.sum(axis, array.dtype, keepdims=keep)
        case 9:
            index = np.array(draw(st.lists(st.integers(0, size - 1), min_size=1, max_size=4)))
            index = index.repeat(draw(st.integers(1, 2)))
            return tt.take(x, x.graph.constant(index), axis), array.take(index, axis)
        case 10:
            index, written = np.array([size - 1, 0, size - 1]), array.copy()
            updates = array.take([0, 0, 0], axis)
            np.add.at(written, (slice(None),) * axis + (index,), updates)
            new = tt.repeat(tt.slice_axis(x, axis, 0, 1), 3, axis)
            return tt.put(x, x.graph.constant(index), new, axis, "sum"), written
    return x + 1, array + 1


@settings(max_examples=400)
@given(SHAPES, st.data())
def test_chains_of_data_movement_keep_every_element(shape, data):
    source = array = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    _, x = traced(source)
    for _ in range(data.draw(st.integers(2, 7))):
        x, array = random_step(data.draw, x, array)
    assert_agrees(optimised_result(x, source), array)


@settings(max_examples=300)
@given(
    st.sampled_from([np.int8, np.uint8, np.int32, np.int64]),
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0, 1, 2, 5, 100, 127])), max_size=4),
    st.sampled_from(["__lt__", "__le__", "__gt__", "__ge__"]),
    st.sampled_from([0, 1, 2, 5, 6, 100, 127]),
)
def test_ranges_decide_only_what_they_prove(dtype, steps, comparison, bound):
    source = array = np.arange(-128, 128).astype(dtype)
    _, x = traced(source)
    for kind, number in steps:
        x = [tt.maximum(x, number), tt.minimum(x, number), x + number, x * number][kind]
        array = [np.maximum, np.minimum, np.add, np.multiply][kind](array, dtype(number))
    chosen = tt.where(getattr(x, comparison)(bound), x, 3)
    expected = np.where(getattr(array, comparison)(bound), array, dtype(3))
    assert_agrees(optimised_result(chosen, source), expected)


@settings(max_examples=100)
@given(SHAPES, st.data())
def test_products_broadcast_any_batch_axes(batch, data):
    own = [[size if data.draw(st.booleans()) else 1 for size in batch] for _ in range(2)]
    a, b = sample((*own[0], 2, 3), np.float32), sample((*own[1], 3, 4), np.float32)
    _, *operands = traced(a, b)
    assert_agrees(optimised_result(tt.matmul(*operands), a, b), a @ b)


@settings(max_examples=60)
@given(st.lists(st.integers(1, 3), max_size=3), st.booleans(), st.data())
def test_attention_of_any_rank_is_one_op(batch, masked, data):
    def operand(*matrix):
        own = [size if data.draw(st.booleans()) else 1 for size in batch]
        return sample((*own[data.draw(st.integers(0, len(own))) :], *matrix), np.float32, len(own))

    arrays = [operand(3, 4), operand(5, 4), operand(5, 2), *[operand(3, 5)] * masked]
    graph, *operands = traced(*arrays)
    q, k, v, *mask = map(torch.tensor, arrays)
    expected = (q @ k.mT / 2 + sum(mask)).softmax(-1) @ v
    assert_agrees(optimised_result(tt.attention(*operands), *arrays), expected.numpy())
    assert not {"matmul", "softmax"} & {node.op.name for node in graph.nodes()}


def two_sided_sigmoid(x, top=1):
    e = jnp.exp(-jnp.abs(x))
    return jnp.where(x >= 0, top, e) / (1 + e)


@pytest.mark.parametrize(
    ("op", "formula", "near_miss"),
    [
        ("sigmoid", two_sided_sigmoid, lambda x: two_sided_sigmoid(x, 2)),
        (
            "asin",
            lambda x: jnp.arctan2(x, jnp.sqrt((1 - x) * (1 + x))),
            lambda x: jnp.arctan2(x, jnp.sqrt((1 - x) * (2 + x))),
        ),
        ("div", lambda x: jnp.log(x) * np.log10(np.e), lambda x: jnp.log(x) * 0.4343),
    ],
)
def test_what_newer_jax_spells_out_is_recognised(op, formula, near_miss):
    x = np.linspace(-1, 1, 41, dtype=np.float32)
    assert ttir_ops(assert_like_jax(formula, x))[op] == 1
    assert ttir_ops(assert_like_jax(near_miss, x))[op] == 0


@settings(max_examples=30)
@given(
    st.tuples(st.integers(1, 2), st.sampled_from([1, 2, 4]), st.integers(1, 2), st.integers(1, 2)),
    st.sampled_from(["none", "causal", "keys", "tokens", "heads"]),
)
def test_jax_attention_is_one_op(sizes, masking):
    batch, tokens, key_heads, group = sizes
    q = sample((batch, tokens, key_heads * group, 8), np.float32)
    k, v = (sample((batch, 4, key_heads, 8), np.float32, seed) for seed in (1, 2))
    shapes = {"keys": (1, 1), "tokens": (1, tokens), "heads": (key_heads * group, tokens)}
    masks = [sample((batch, *shapes[masking], 4), bool)] if masking in shapes else []

    def attend(q, k, v, *mask):
        causal = masking == "causal"
        return jax.nn.dot_product_attention(q, k, v, None, *mask, is_causal=causal)

    counts = ttir_ops(assert_like_jax(attend, q, k, v, *masks))
    assert (counts["scaled_dot_product_attention"], counts["matmul"]) == (1, 0)


@settings(max_examples=25)
@given(SHAPES, st.sampled_from(["clip", "fill"]), st.data())
def test_indices_along_an_axis_may_be_out_of_range(shape, mode, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    x, count = sample(shape, np.float32), data.draw(st.integers(1, 3))
    index = sample([*shape[:axis], count, *shape[axis + 1 :]], np.int32) % 11 - 5
    first = index.take([0], axis)

    def read_and_write(x, index, first):
        taken = jnp.take_along_axis(x, index, axis, mode=mode)
        return taken, jnp.put_along_axis(x, first, 7.0, axis, inplace=False, mode=mode)

    assert_like_jax(read_and_write, x, index, first, tolerance=0)


def test_a_weight_that_is_one_number_takes_part_in_patterns(tmp_path):
    def norm(x, epsilon):
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + epsilon)

    x, epsilon = sample((4, 8), np.float32), np.array([0.5], np.float32)
    np.savez(tmp_path / "weights.npz", epsilon=epsilon)
    executable = ttweave.compile(norm, x, epsilon, weights=tmp_path / "weights.npz")
    assert ttir_ops(executable) == {"rms_norm": 1}
    assert_agrees(executable.run(x)[0], norm(x, epsilon))


def test_a_function_that_only_starts_like_erfc_stays():
    def almost(x):
        return jnp.where(jnp.abs(x) < 1, 1 - jax.lax.erf(x) * 1.001, 1 - jax.lax.erf(x))

    assert_like_jax(almost, 2 * sample(200, np.float32))


@pytest.mark.parametrize(
    "function",
    [lambda x: jnp.floor(jnp.reciprocal(x) * 41), lambda x: jnp.log(1 + x * 1e-12) > 0],
    ids=["floor", "comparison"],
)
def test_a_formula_keeps_its_rounding_before_a_step(function):
    x = np.arange(1, 100, dtype=np.float32)
    assert_agrees(ttweave.compile(function, x).run(x)[0], function(x), tolerance=0)


def test_integer_division_rounds_down_by_any_divisor():
    a, b = (grid.astype(np.int32) for grid in np.mgrid[-7:8, -3:4])
    assert_like_jax(lambda a, b: (a // b, a % b, a // 3, a // -2), a, b)
