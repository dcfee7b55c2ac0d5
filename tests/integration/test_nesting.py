"""A model that nests to the limit fits in the stack, and one level more is refused."""

import numpy as np
import onnx
import pytest
from forge_frontend.writing import module

import ttweave
from ttweave import CompileError
from ttweave.frontends.limits import MAX_NESTING

X = np.float32([1, -2])
T = "tensor<2xf32>"


def calls(negation, depth):
    """`depth` functions, each of which calls the next."""
    bodies = [f"func.call @f{level}(%x) : ({T}) -> {T}" for level in range(1, depth)]
    names = ["@main", *(f"private @f{level}" for level in range(1, depth))]
    return "\n".join(
        f"func.func {name}(%x: {T}) -> {T} {{\n%y = {body}\nreturn %y : {T}\n}}"
        for name, body in zip(names, [*bodies, negation], strict=True)
    )


def stablehlo_calls(depth):
    return calls(f"stablehlo.negate %x : {T}", depth)


def ttir_calls(depth):
    return calls(f'"ttir.neg"(%x) : ({T}) -> {T}', depth + 1)


def onnx_branches(depth):
    """Built in place, since protobuf copies no message this deep."""
    header = '<ir_version: 10, opset_import: ["": 21]>'
    model = onnx.parser.parse_model(f"""{header} g (float[2] x) => (float[2] y0) {{
        zero = Constant<value_float = 0.0>()
        top = ReduceMax<keepdims = 0>(x)
        flag = Greater(top, zero)
    }}""")
    graph = model.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["flag"], output=[f"y{level}"])
        graph, other = (
            node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            for name in ("then_branch", "else_branch")
        )
        graph.output.add(name=f"y{level + 1}")
        other.output.add(name="x")
    graph.node.add(op_type="Neg", input=["x"], output=[f"y{depth}"])
    return model


def forge_expression(depth):
    nested = "x"
    for _ in range(depth - 1):
        nested = f"forge.op.Identity('', {nested})"
    return module("x", f"return forge.op.Multiply('', {nested}, -1.0)")


@pytest.mark.parametrize(
    ("model", "frontend"),
    [
        (stablehlo_calls, "stablehlo"),
        (ttir_calls, "ttir"),
        (onnx_branches, "onnx"),
        (forge_expression, "forge"),
    ],
)
def test_the_limit_is_reached_and_kept(model, frontend):
    (result,) = ttweave.compile(model(MAX_NESTING), X, frontend=frontend).run(X)
    np.testing.assert_array_equal(result, -X)
    with pytest.raises(CompileError, match=f"{MAX_NESTING} deep|limit of {MAX_NESTING}"):
        ttweave.compile(model(MAX_NESTING + 1), X, frontend=frontend)
