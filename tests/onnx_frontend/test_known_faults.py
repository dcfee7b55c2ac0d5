"""Small graphs that other compilers have got wrong, as ONNX spells them."""

import ml_dtypes
import numpy as np
import pytest
from onnx_frontend.oracle import Fixed, one_node, parse

import ttweave

f32, i32, i64 = np.float32, np.int32, np.int64
TABLE = f32(1000.25 + np.arange(8).reshape(4, 2))
WIDE = np.arange(3 * 494, dtype=i32).reshape(3, 494)
RAMP = np.arange(56 * 56, dtype=f32).reshape(1, 1, 56, 56)
WINDOW_ENDS = np.minimum(np.arange(28) * 2 + 2, 55)
SEVENS = np.full((1, 32, 4), 7, f32)


def graph(text, *inputs, **initializers):
    return parse(text, **initializers), *inputs


FAULTS = {
    "lost axis": (
        one_node("ReduceSum", np.ones((100, 100), f32), Fixed([-2])), np.full((1, 100), 100, f32),
    ),
    "empty axes": (one_node("ReduceSumSquare", f32([3]), noop_with_empty_axes=1), f32([9])),
    "empty axes, as an input": (
        one_node("ReduceSumSquare", f32([3]), Fixed([], i64), noop_with_empty_axes=1), f32([9]),
    ),
    "integer sum": (one_node("ReduceSum", i32([6400, 1600, 400])), i32([8400])),
    "integer sum past float32": (one_node("ReduceSum", i32([16777216, 1])), i32([16777217])),
    "wide constant": (one_node("Clip", i64([0, 0]), Fixed(1), Fixed(2**63 - 1)), i64([1, 1])),
    "booleans": (
        graph(
            """g (bool[4] a, bool[4] b) => (bool[4] y) {
                p = Cast<to = 2>(a) q = Cast<to = 2>(b) r = BitwiseOr(p, q) y = Greater(r, zero)
            }""",
            np.bool_([0, 0, 1, 1]), np.bool_([0, 1, 0, 1]), zero=np.uint8(0),
        ),
        np.bool_([0, 1, 1, 1]),
    ),
    "argmax": (one_node("ArgMax", i32([49406, 320, 1125, 49407])), i64([3])),
    "integer gather": (one_node("Gather", i64([1900]), i64([0])), i64([1900])),
    "float gather": (one_node("Gather", TABLE, i64([3, 0])), TABLE[[3, 0]]),
    "scatter, window first": (
        one_node("ScatterElements", 0 * WIDE, i64(493 - WIDE % 494), WIDE, axis=1), WIDE[:, ::-1],
    ),
    "scatter, repeats": (
        one_node("ScatterElements", f32([0, 0]), i64([0, 0, 1]), f32([1, 2, 3]), reduction="add"),
        f32([3, 3]),
    ),
    "padding in a reduction": (
        graph(
            "g (bfloat16[1, 10] x) => (bfloat16[1, 1] y) { e = Exp(x) y = ReduceSum(e) }",
            np.zeros((1, 10), ml_dtypes.bfloat16),
        ),
        np.full((1, 1), 10, ml_dtypes.bfloat16),
    ),
    "padding in a cache": (
        one_node("TensorScatter", SEVENS, np.ones((1, 28, 4), f32), i64([0]), opset=24),
        np.where(np.arange(32)[:, None] < 28, 1, SEVENS),
    ),
    "returned broadcast": (
        one_node("Expand", f32([[1], [2]]), Fixed([2, 4])), f32([[1] * 4, [2] * 4]),
    ),
    "uneven pool padding": (
        one_node("MaxPool", RAMP, kernel_shape=[3, 3], strides=[2, 2], pads=[0, 0, 1, 1]),
        f32([[56 * WINDOW_ENDS[:, None] + WINDOW_ENDS]]),
    ),
    "pad into pool": (
        graph(
            """g (float[1, 1, 3, 3] x) => (float[1, 1, 3, 3] y) {
                p = Pad(x, pads, five) y = MaxPool<kernel_shape = [3, 3]>(p)
            }""",
            np.ones((1, 1, 3, 3), f32), pads=[0, 0, 1, 1] * 2, five=f32(5),
        ),
        f32([[[[5, 5, 5], [5, 1, 5], [5, 5, 5]]]]),
    ),
    "negative pad": (one_node("Pad", f32([1, 2, 3]), Fixed([-1, 1])), f32([2, 3, 0])),
    "negative step": (
        one_node("Slice", i32(range(10)), Fixed([9]), Fixed([0]), None, Fixed([-3])),
        i32([9, 6, 3]),
    ),
    "dropped attribute": (
        one_node("Gemm", f32([[1]]), f32([[1, 2]]), f32([10, 20]), alpha=2.0, beta=3.0),
        f32([[32, 64]]),
    ),
    "scalar on the left": (one_node("Div", Fixed(2, f32), f32([1, 4, 8])), f32([2, 0.5, 0.25])),
    "remainder's sign": (one_node("Mod", i32([-7]), i32([3])), i32([2])),
    "remainder's sign, fmod": (one_node("Mod", i32([-7]), i32([3]), fmod=1), i32([-1])),
}  # fmt: skip


@pytest.mark.parametrize(("case", "expected"), FAULTS.values(), ids=FAULTS)
def test_known_fault(case, expected, device):
    model, *inputs = case
    (result,) = ttweave.compile(model).load(device).run(*inputs)
    np.testing.assert_array_equal(result, expected, strict=True)


def test_each_run_reads_its_own_write(device):
    model = parse(
        """g (float[1, 2, 4] x) => (float[2, 3, 4] y) {
            filled = TensorScatter(cache, x)
            y = Tile(filled, twice)
        }""",
        24,
        cache=np.zeros((1, 3, 4), f32),
        twice=[2, 1, 1],
    )
    program = ttweave.compile(model).load(device)
    for fill in (3, 5):
        (result,) = program.run(np.full((1, 2, 4), fill, f32))
        np.testing.assert_array_equal(result, np.broadcast_to([[fill], [fill], [0]], (2, 3, 4)))
