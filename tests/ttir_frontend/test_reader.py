"""Spellings, destinations and refusals."""

import json

import numpy as np
import pytest
from ttir_frontend.writing import compile_text, expanded, one_op, type_of

import ttweave
from ttweave import CompileError

either_frontend = pytest.mark.parametrize("frontend", ["ttir", "forge"])
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@either_frontend
@pytest.mark.parametrize("level", [0, 2])
def test_every_spelling_of_an_axis_gives_one_text(frontend, level):
    x, mean = np.zeros((1, 1, 49, 2048), np.float32), np.zeros((1, 1, 1, 2048), np.float32)
    texts = {
        compile_text(
            one_op("mean", [x], [mean], f"{axis}, keep_dim = true", destination=destination),
            frontend,
            opt_level=level,
        ).ttir
        for axis in ("dim = -2 : si32", "dim = [-2 : i32]", "dim_arg = [-2 : i32]")
        for destination in ("", "tensor.empty", "ttir.empty")
    }
    assert len(texts) == 1
    assert "<{dim_arg = [2 : i32], keep_dim = true}>" in texts.pop()


@either_frontend
def test_forges_axis_is_not_lost(frontend):
    ones, sums = np.ones((100, 100), np.float32), np.full((1, 100), 100, np.float32)
    exe = compile_text(one_op("sum", [ones], [sums], "dim = -2 : si32, keep_dim = true"), frontend)
    np.testing.assert_array_equal(exe.run(ones)[0], sums, strict=True)


@either_frontend
@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ("axes = [0], keep_dim = true", r"ttir\.sum at line 3: unknown attribute axes"),
        ("dim = 0, dim_arg = [1], keep_dim = true", "dim_arg is given twice"),
        ("dim_arg = [2], keep_dim = true", "axis 2 is out of range"),
        ("dim_arg = [1], keep_dim = true", r"declared as tensor<1x3xf32>.*\[2, 1\]"),
        ('dim_arg = "0", keep_dim = true', "dim_arg must be a list of integers"),
        ("dim = 0, dim = 0", "dim is given twice"),
    ],
)
def test_a_wrong_attribute_is_an_error(frontend, attrs, message):
    with pytest.raises(CompileError, match=message):
        compile_text(one_op("sum", [X], [X[:1]], attrs), frontend)


@either_frontend
@pytest.mark.parametrize("empty", ["tensor.empty", "ttir.empty"])
def test_returning_a_destination_is_refused(frontend, empty):
    text = one_op("transpose", [X], [X.T], "dim0 = -2 : si32, dim1 = -1 : si32", destination=empty)
    np.testing.assert_array_equal(compile_text(text, frontend).run(X)[0], X.T)
    reason = r"returns %empty, the destination of ttir\.transpose on line 3.*uninitialised.*%r0"
    with pytest.raises(CompileError, match=reason):
        compile_text(text.replace("return %r0", "return %empty"), frontend)


def test_destinations_of_one_type_do_not_merge_results():
    exe = compile_text(
        """func.func @main(%x: <2x3>, %spare: <2x3>) -> (<2x3>, <2x3>, <2x3>) {
          %0 = tensor.empty() : <2x3>
          %1 = "ttir.neg"(%x, %0) : (<2x3>, <2x3>) -> <2x3>
          %2 = tensor.empty() : <2x3>
          %3 = "ttir.add"(%x, %x, %2) <{operandSegmentSizes = array<i32: 2, 1>,
            operand_constraints = [#any_device, #any_device]}> : (<2x3>, <2x3>, <2x3>) -> <2x3>
          %4 = "ttir.multiply"(%x, %x, %spare) : (<2x3>, <2x3>, <2x3>) -> <2x3>
          return %1, %3, %4 : <2x3>, <2x3>, <2x3>
        }"""
    )
    np.testing.assert_array_equal(exe.run(X, X + 1), [-X, X + X, X * X])


def test_a_remainder_has_the_sign_that_its_writer_means():
    a, b = np.int32([-7]), np.int32([3])
    text = one_op("remainder", [a, b], [a], function="forward")
    named = text.replace(") {", ' {ttir.name = "Net.output_remainder_0"}) {')
    assert compile_text(text).run(a, b)[0] == -1
    assert compile_text(text, "forge").run(a, b)[0] == 2
    assert compile_text(named).run(a, b)[0] == 2
    for frontend in ("ttir", "forge"):
        assert compile_text(compile_text(named).ttir, frontend).run(a, b)[0] == 2


def test_an_old_forges_le_needs_its_name():
    old = one_op("le", [X, X], [X], destination="ttir.empty")
    with pytest.raises(CompileError, match="for `less` as well"):
        compile_text(old, "forge")
    for name, expected in [("less_3", 0), ("less_equal_3", 1)]:
        located = old.replace("\n  return", f' loc("{name}"("forward":1:2))\n  return')
        assert (compile_text(located, "forge").run(X, X)[0] == expected).all()
    assert compile_text(old).run(X, X)[0].all()
    assert compile_text(one_op("le", [X, X], [X]), "forge").run(X, X)[0].all()


def test_a_broadcast_that_forge_dropped_shows_in_the_result():
    text = one_op("add", [X[0], X[:1]], [X])
    np.testing.assert_array_equal(compile_text(text, "forge").run(X[0], X[:1])[0], [X[0] * 2] * 2)
    with pytest.raises(CompileError, match="declared as"):
        compile_text(text)


def test_float64_that_only_meets_a_constant_is_not_made():
    text = """func.func @main(%x: <3>) -> <3xi1> {
      %0 = "ttir.constant"() <{value = dense<0xFFF0000000000000> : <3xf64>}> : () -> <3xf64>
      %1 = "ttir.typecast"(%x) : (<3>) -> <3xf64>
      %2 = "ttir.eq"(%1, %0) : (<3xf64>, <3xf64>) -> <3xi1>
      return %2 : <3xi1>
    }"""
    got = compile_text(text, opt_level=0).run(np.float32([0, -np.inf, -3e38]))[0]
    assert got.tolist() == [False, True, False]
    with pytest.raises(CompileError, match=r"f(loat)?64"):
        compile_text(text.replace("0xFFF0000000000000", "0.1"))


def test_unsupported_ops_are_listed_at_once_with_their_source_names():
    with pytest.raises(CompileError, match=r"moe_gpt at gather\.1\n.*rand at model\.py:3:4"):
        compile_text(
            """func.func @main(%x: <2>) -> <2> {
              %0 = "ttir.moe_gpt"(%x) : (<2>) -> <2> loc(#loc2)
              %1 = "ttir.rand"() : () -> <2> loc("/home/me/model.py":3:4)
              return %1 : <2>
            }
            #loc1 = loc("gather.1")
            #loc2 = loc(fused[#loc1, unknown])"""
        )


NEGATE = one_op("neg", [X], [X], function="forward")


@pytest.mark.parametrize(
    "saved",
    [
        NEGATE.replace("\n", "\r\n"),
        "\ufeff" + NEGATE,
        NEGATE.replace("\n", " "),
        "// RUN: a comment\n\n" + NEGATE.replace("\n", "  // }\n\n\t"),
        json.dumps({"module": "Net", "content": NEGATE}, indent=4),
        expanded(
            """"builtin.module"() ({
              "func.func"() <{function_type = (<2x3>) -> <2x3>, sym_name = "f"}> ({
              ^bb0(%x: <2x3>):
                %0 = "ttir.neg"(%x) : (<2x3>) -> <2x3>
                "func.return"(%0) : (<2x3>) -> ()
              }) : () -> ()
            }) : () -> ()"""
        ),
    ],
    ids=["crlf", "bom", "one line", "comments", "json", "generic"],
)
def test_a_file_reads_however_it_was_saved(saved, tmp_path):
    (path := tmp_path / "Model.MLIR").write_bytes(saved.encode())
    np.testing.assert_array_equal(ttweave.compile(path).run(X)[0], -X)


def test_another_function_is_named_after_a_colon(tmp_path):
    (path := tmp_path / "ttir.mlir").write_text(one_op("abs", [X], [X], function="back") + NEGATE)
    assert ttweave.compile(path).run(X + 1)[0].max() < 0
    assert ttweave.compile(f"{path}:back", frontend="ttir").run(-X)[0].min() == 0
    with pytest.raises(CompileError, match=r"there is no function step \(there are back, forward"):
        ttweave.compile(f"{path}:step", frontend="ttir")


def doubling_calls(depth):
    call = "call @f{0}() : () -> ()\n" * 2
    functions = [
        f"func.func private @f{i}() {{\n{call.format(i + 1)}return\n}}" for i in range(depth)
    ]
    return "\n".join([*functions, f"func.func @f{depth}() {{\nreturn\n}}"]).replace(
        "private @f0", "@main"
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("// nothing\n", "holds no function"),
        (NEGATE[:-30], "line 4: not valid MLIR text"),
        (b"ML\xefR\x00", "bytecode"),
        (b"\xff\xfe\x00", "not UTF-8"),
        ('{"content": "func', "not valid JSON"),
        ('{"content": 3}', 'no "content"'),
        ('{"a":' * 100_000, "nests too deeply"),
        ("#a = " + "[" * 100_000, "limit of 100"),
        ("module {" * 100_000, "limit of 100"),
        (doubling_calls(40), "limit of 1000000"),
        ("func.func @main() {\ncall @main() : () -> ()\nreturn\n}", "recursive"),
        (NEGATE.replace("2x3", "?x3"), "static shape"),
        (NEGATE.replace("2x3", "9999999x9999999"), "element count"),
        (NEGATE.replace("f32", "f8E5M2"), "f8E5M2 is not supported"),
        (NEGATE.replace("(%arg0)", "(%other)"), "%other is not defined"),
        (NEGATE.replace("xf32>) ->", "xi32>) ->", 1), "its operands are declared as"),
        (NEGATE.replace(">) ->", "> {ttir.scale = 2}) ->", 1), "unknown attribute ttir.scale"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_bad_file_is_refused_with_the_cause(content, message, tmp_path):
    (path := tmp_path / "m.mlir").write_bytes(
        content if type(content) is bytes else content.encode()
    )
    with pytest.raises(CompileError, match=message):
        ttweave.compile(path, frontend="ttir")


@pytest.mark.parametrize(
    ("literal", "expected"),
    [
        ('dense<"0x0000803F00000040">', np.float32([1, 2])),
        ('dense<"0x0000803F">', np.float32([1, 1])),
        ("dense_resource<blob>", np.float32([1, 2])),
        ("dense<[0xFF800000, 1.5e+00]>", np.float32([-np.inf, 1.5])),
        ("dense<[255, -1]>", np.int8([-1, -1])),
        ('dense<"0x0501">', np.bool_([1, 0, 1, 0, 0, 0, 0, 0, 1])),
    ],
)
def test_constants_read_in_each_spelling(literal, expected):
    text = one_op("constant", [], [expected], f"value = {literal} : {type_of(expected)}")
    text += '{-# dialect_resources: { builtin: { blob: "0x040000000000803F00000040" } } #-}'
    np.testing.assert_array_equal(compile_text(text).run()[0], expected, strict=True)
