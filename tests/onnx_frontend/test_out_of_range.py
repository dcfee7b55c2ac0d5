"""An index out of range, or an integer divisor of zero, is refused just where onnxruntime does."""

import numpy as np
import pytest
from onnx_frontend.oracle import Fixed, assert_same, floats, one_node, parse, run_onnxruntime

import ttweave
from ttweave import CompileError
from ttweave.extend import converts, tt

X = floats(3, 4)
WHOLE = np.arange(4, dtype=np.int32)

USES = {
    "Gather": lambda i: one_node("Gather", X, [i], axis=1),
    "GatherElements": lambda i: one_node("GatherElements", X, [[i], [0]], axis=1),
    "GatherND": lambda i: one_node("GatherND", X, [[1, i]]),
    "GatherND, first axis": lambda i: one_node("GatherND", X, [[i, 1]]),
    "GatherND, batched": lambda i: one_node("GatherND", X, [[0], [i], [0]], batch_dims=1),
    "ScatterND": lambda i: one_node("ScatterND", X, [[1, i]], floats(1)),
    "ScatterElements": lambda i: one_node("ScatterElements", X, [[i], [0]], floats(2, 1), axis=1),
    "ReverseSequence": lambda i: one_node("ReverseSequence", X, [1, i, 3, 2]),
    "RoiAlign": lambda i: one_node(
        "RoiAlign", floats(3, 1, 4, 4), np.float32([[0, 0, 2, 2]]), [i], sampling_ratio=1
    ),
    "RotaryEmbedding": lambda i: one_node(
        "RotaryEmbedding", floats(1, 1, 1, 8), Fixed(X), Fixed(-X), [[i]], opset=23
    ),
    "RNN": lambda i: one_node(
        "RNN", floats(3, 1, 2), floats(1, 2, 2), floats(1, 2, 2), None, np.int32([i]), hidden_size=2
    ),
    "Div": lambda i: one_node("Div", WHOLE, np.int32([i])),
    "Mod": lambda i: one_node("Mod", WHOLE, np.int32([i])),
    "Mod, as in C": lambda i: one_node("Mod", WHOLE, np.int32([i]), fmod=1),
}


@pytest.mark.parametrize("name", USES)
def test_each_use_refuses_what_onnxruntime_refuses(name, device):
    errors = pytest.importorskip("onnxruntime.capi.onnxruntime_pybind11_state")
    source, *examples = USES[name](1)
    model, refused = ttweave.compile(source, *examples).load(device), set()
    for index in (-5, -4, -1, 0, 2, 3, 4):
        _, *inputs = USES[name](index)
        try:
            expected = run_onnxruntime(source, *inputs)
        except errors.Fail, errors.InvalidArgument, errors.RuntimeException:
            refused.add(index)
            with pytest.raises(CompileError, match=r"out of range|by zero"):
                model.run(*inputs)
        else:
            assert_same(model.run(*inputs), expected, 1e-2)
    assert refused


def test_a_cache_is_not_written_past_its_end():
    source, *inputs = one_node("TensorScatter", floats(1, 4, 2), floats(1, 2, 2), [2], opset=24)
    executable = ttweave.compile(source, *inputs)
    np.testing.assert_array_equal(executable.run(*inputs)[0][:, 2:], inputs[1])
    with pytest.raises(CompileError, match="index 4, which is out of range"):
        executable.run(*inputs[:2], [3])


def test_only_the_branch_that_is_taken_may_not_divide_by_zero():
    model = parse("""g (bool flag, int32[2] a, int32[2] b) => (int32[2] y) {
        y = If(flag) <
            then_branch = t () => (int32[2] r) { r = Div(a, b) },
            else_branch = e () => (int32[2] r) { r = Neg(a) }
        >
    }""")
    executable = ttweave.compile(model)
    np.testing.assert_array_equal(executable.run(False, [4, 6], [2, 0])[0], [-4, -6])
    with pytest.raises(CompileError, match="by zero"):
        executable.run(True, [4, 6], [2, 0])


@converts("onnx", "local::NegatedRow")
def negated_row(x, row):
    return -tt.take(x, row)


def test_another_packages_lookup_is_checked_in_the_branch_that_is_taken():
    model = parse("""g (bool flag, float[3, 4] x, int64 row) => (float[4] y) {
        y = If(flag) <
            then_branch = t () => (float[4] r) { r = local.NegatedRow(x, row) },
            else_branch = e () => (float[4] r) { r = Constant<value_floats = [1., 2., 3., 4.]>() }
        >
    }""")
    executable = ttweave.compile(model)
    np.testing.assert_array_equal(executable.run(True, X, 2)[0], -X[2])
    np.testing.assert_array_equal(executable.run(False, X, 3)[0], [1, 2, 3, 4])
    with pytest.raises(CompileError, match="index 3, which is out of range"):
        executable.run(True, X, 3)
