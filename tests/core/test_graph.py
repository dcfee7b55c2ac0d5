"""The IR core and the rewrite driver."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ttweave import CompileError
from ttweave.canonical_ir import Graph, evaluate, ops, print_graph, verify
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import F32, I32, tensor_type
from ttweave.compiler import optimized
from ttweave.options import Options


def argument(*shape, dtype=F32):
    return Graph().argument("x", tensor_type(shape, dtype))


def optimised(graph):
    verify(optimized(graph, Options()))
    return [node.op for node in graph.nodes() if node.operands]


def test_equal_pure_ops_are_one_and_constants_fold():
    x = argument(3)
    assert tt.exp(x) + 1 is tt.exp(x) + 1
    assert tt.exp(x.graph.constant([0, 0, 0], F32)) is tt.full_like(x, 1)
    assert x * 0.0 is not x * -0.0


def test_effects_are_neither_dropped_nor_merged_nor_reordered():
    x = argument(3)
    tt.cos(x)
    for _ in range(2):
        ops.PRINT(x * 1, message="a")
        ops.ASSERT(x > 0, message="b")
    ops.DEALLOC(x)
    effects = [op for op in optimised(x.graph) if op is not ops.LT]
    assert effects == [ops.PRINT, ops.ASSERT, ops.PRINT, ops.ASSERT, ops.DEALLOC]


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda x: x + tt.reshape(x, (3, 2)), "do not broadcast"),
        (lambda x: x + tt.cast(x, I32), "one element type"),
        (lambda x: tt.reshape(x, (7,)), "element count"),
        (lambda x: tt.sum(x, 2), "axis 2 is out of range"),
        (lambda x: ops.SUM(x, dim_arg=(1, 0), keep_dim=True), "sorted"),
        (lambda x: tt.matmul(x, x), "inner sizes"),
    ],
)
def test_type_rules_refuse(build, reason):
    with pytest.raises(CompileError, match=reason):
        build(argument(2, 3))


def test_the_verifier_finds_a_wrong_type():
    x = argument(2, 3)
    x.graph.output(wrong := tt.exp(x))
    wrong.type = tensor_type((3, 2), F32)
    with pytest.raises(CompileError, match="cannot give"):
        verify(x.graph)


def test_axes_have_one_spelling():
    x = argument(1, 4, 49, 8)
    assert tt.sum(x, [-2, 1, 2]) is tt.sum(x, (1, 2))
    x.graph.output(tt.sum(x, -2, keep=True))
    assert "<{dim_arg = [2 : i32], keep_dim = true}>" in print_graph(x.graph)


def test_a_long_chain_needs_no_recursion():
    x = y = argument(2)
    for _ in range(20_000):
        y = -tt.sin(-y)
    x.graph.output(y)
    assert len(optimised(x.graph)) == 20_003


MOVES = st.lists(
    st.tuples(
        st.sampled_from(["permute", "reshape", "slice", "broadcast", "negate", "sum"]), st.randoms()
    ),
    max_size=8,
)


@given(MOVES)
def test_chains_of_moves_keep_their_meaning(moves):
    given_array = expected = np.arange(48, dtype=np.int32).reshape(2, 1, 4, 6)
    x = argument(*expected.shape, dtype=I32)
    for move, random in moves:
        axis = random.randrange(x.rank)
        if move == "permute":
            order = random.sample(range(x.rank), x.rank)
            x, expected = tt.permute(x, order), expected.transpose(order)
        elif move == "reshape":
            shape = [
                *x.shape[:axis],
                random.choice([1, 2 - x.shape[axis] % 2]),
                -1,
                *x.shape[axis + random.choice([1, 2]) :],
            ]
            x, expected = tt.reshape(x, shape), expected.reshape(shape)
        elif move == "slice":
            cut = slice(random.randrange(x.shape[axis]), None, random.choice([1, 2, -1]))
            x, expected = (
                tt.slice_axis(x, axis, cut.start, None, cut.step),
                expected[(slice(None),) * axis + (cut,)],
            )
        elif move == "broadcast":
            x, expected = tt.repeat(x, 2, axis), expected.repeat(2, axis)
        elif move == "sum":
            x, expected = tt.sum(x, axis, keep=True), expected.sum(axis, keepdims=True)
        else:
            x, expected = -x, -expected
    x.graph.output(x)
    optimised(x.graph)
    np.testing.assert_array_equal(evaluate(x.graph, given_array)[0], expected)
