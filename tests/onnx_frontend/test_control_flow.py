"""Branches, loops, sequences and functions."""

import numpy as np
import pytest
from onnx_frontend.oracle import assert_agrees, assert_same, floats, parse

import ttweave
from ttweave import CompileError

X = floats(4, 3)


@pytest.mark.parametrize("flag", [True, False])
def test_branches_on_an_input(flag):
    model = parse("""g (bool flag, float[4, 3] x) => (float[4, 3] y) {
        y = If(flag) <
            then_branch = a () => (float[4, 3] r) { r = Relu(x) },
            else_branch = b () => (float[4, 3] r) { r = Neg(x) }
        >
    }""")
    assert_agrees(model, np.array(flag), X)


@pytest.mark.parametrize("row", [2, 99])
def test_a_branch_that_is_not_taken_may_index_out_of_range(row):
    model = parse(
        """g (int64 row, float[4, 3] x) => (float[3] y) {
            inside = Less(row, rows)
            y = If(inside) <
                then_branch = a () => (float[3] r) { r = Gather(x, row) },
                else_branch = b () => (float[3] r) { r = ReduceMax<keepdims = 0>(x, axes) }
            >
        }""",
        rows=4,
        axes=[0],
    )
    assert_agrees(model, np.array(row), X)


BY_SIZE = """g (float[n] x) => (float[?] y) {
    size = Size(x)
    small = Less(size, limit)
    y = If(small) <
        then_branch = a () => (float[?] r) { r = Concat<axis = 0>(x, x) },
        else_branch = b () => (float[?] r) { r = RandomNormalLike(x) }
    >
}"""


def test_only_the_branch_that_a_constant_selects_is_compiled():
    assert_agrees(parse(BY_SIZE, limit=5), floats(3))
    with pytest.raises(CompileError, match=r"unsupported operations:\s+onnx.RandomNormalLike"):
        ttweave.compile(parse(BY_SIZE, limit=5), floats(7))


def test_branches_of_different_shapes_are_refused():
    model = parse("""g (bool flag, float[4] x) => (float[?] y) {
        y = If(flag) <
            then_branch = a () => (float[?] r) { r = Concat<axis = 0>(x, x) },
            else_branch = b () => (float[?] r) { r = Neg(x) }
        >
    }""")
    with pytest.raises(CompileError, match=r"onnx.If at y: .*tensor<8xf32> or tensor<4xf32>"):
        ttweave.compile(model)


def loop(condition, outputs="float[3] total", count="trips", **initializers):
    names = ", ".join(output.rpartition(" ")[2] for output in outputs.split("; "))
    scanned = ", float[3] row" if ";" in outputs else ""
    text = f"""g (float[4, 3] x, float[3] start) => ({outputs.replace(";", ",")}) {{
        {names} = Loop({count}, yes, start) <body = b (int64 i, bool go, float[3] sum)
            => (bool again, float[3] next{scanned}) {{
            row = Gather(x, i)
            next = Add(sum, row)
            {condition}
        }}>
    }}"""
    return parse(text, yes=True, **initializers)


WITH_ROWS = "float[3] total; float[?, 3] rows"
WHILE_SMALL = "top = ReduceMax<keepdims = 0>(next) again = Less(top, limit)"


@pytest.mark.parametrize("trips", [0, 1, 4])
def test_counted_loop(trips):
    assert_agrees(loop("again = Identity(go)", WITH_ROWS, trips=trips), X, floats(3))


def test_loop_whose_condition_folds():
    assert_agrees(loop("again = Less(i, limit)", WITH_ROWS, count='""', limit=2), X, floats(3))


def test_the_body_may_stop_a_loop_that_has_no_condition():
    model = loop("again = Less(i, limit)", WITH_ROWS, trips=4, limit=1)
    model.graph.node[0].input[1] = ""
    assert_agrees(model, X, floats(3))


@pytest.mark.parametrize("limit", [0.5, 2.5, 99])
def test_counted_loop_that_may_stop_early(limit):
    model = loop(WHILE_SMALL, trips=4, limit=np.float32(limit))
    assert_agrees(model, np.ones_like(X), np.zeros(3, np.float32))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (loop(WHILE_SMALL, count='""', limit=np.float32(1)), "depends on input "),
        (loop(WHILE_SMALL, WITH_ROWS, trips=4, limit=np.float32(1)), "depends on input "),
        (loop("again = Identity(go)", trips=10**9), "10,000 steps at most"),
    ],
)
def test_loops_of_unknown_or_huge_length_are_refused(model, message):
    with pytest.raises(CompileError, match=message):
        ttweave.compile(model)


def test_scan_with_axes_and_directions():
    model = parse("""g (float[4] start, float[4, 3] x) => (float[4] last, float[4, 3] sums) {
        last, sums = Scan(start, x) <
            num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[4] sum, float[4] column) => (float[4] next, float[4] seen) {
                next = Add(sum, column)
                seen = Tanh(next)
            }
        >
    }""")
    assert_agrees(model, floats(4), X)


def test_sequences_exist_while_compiling():
    model = parse(
        """g (float[4, 3] x) => (float[3, 4] y, int64 length) {
            rows = SplitToSequence<keepdims = 0>(x)
            last = SequenceAt(rows, back)
            fewer = SequenceErase(rows, one)
            more = SequenceInsert(fewer, last, one)
            y = ConcatFromSequence<axis = 1, new_axis = 1>(more)
            length = SequenceLength(fewer)
        }""",
        back=-1,
        one=1,
    )
    assert_agrees(model, X)


FUNCTION = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'


def test_local_functions_pass_attributes_on():
    model = parse(f"""g (float[4, 3] x) => (float[4, 3] y, float[4, 3] z) {{
        y = local.Twice<slope = 0.5>(x)
        z = local.Leak(x)
    }}
    {FUNCTION} Leak <a: float = 0.25> (x) => (y) {{ y = LeakyRelu<alpha: float = @a>(x) }}
    {FUNCTION} Twice <slope> (x) => (y) {{
        t = local.Leak<a: float = @slope>(x)
        y = local.Leak<a: float = @slope>(t)
    }}""")
    expected = np.where(X < 0, X / 4, X)
    assert_same(ttweave.compile(model).run(X), [expected, expected])


def test_an_error_in_a_function_names_the_call():
    model = parse(f"""g (float[4, 3] x) => (float[4, 3] y) {{ [call] y = local.Square(x) }}
    {FUNCTION} Square (x) => (y) {{ [product] y = MatMul(x, x) }}""")
    with pytest.raises(CompileError, match=r"onnx\.MatMul at call/product: .*inner sizes differ"):
        ttweave.compile(model)


@pytest.mark.parametrize(
    ("last", "levels", "message"),
    [("local.F0", 3, "calls itself"), ("Relu", 25, "1,000,000 nodes"), ("Relu", 500, "100 deep")],
)
def test_endless_inlining_is_refused(last, levels, message):
    callees = [*(f"local.F{level}" for level in range(1, levels)), last]
    functions = "\n".join(
        f"{FUNCTION} F{level} (x) => (y) {{ t = {callee}(x) y = {callee}(t) }}"
        for level, callee in enumerate(callees)
    )
    with pytest.raises(CompileError, match=message):
        ttweave.compile(parse(f"g (float[1] x) => (float[1] y) {{ y = local.F0(x) }} {functions}"))
