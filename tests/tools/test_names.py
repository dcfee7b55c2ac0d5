"""A name from a model stays text, wherever it is written."""

import ast

import numpy as np
import pytest
from browser import opened
from jaxlib.mlir import ir
from onnx import TensorProto, helper, numpy_helper

import ttweave

NAMES = [
    "</script><script>alert(1)</script><img src=x onerror=alert(2)>",
    'a "quote\'\nimport os; raise SystemExit("""\\',
]


def compiled(name):
    """The name is on the input, the weight, the node and the result."""
    x, w, y = (f"{role}{name}" for role in "xwy")
    graph = helper.make_graph(
        [helper.make_node("Mul", [x, w], [y], name)],
        name,
        [helper.make_tensor_value_info(x, TensorProto.FLOAT, [4])],
        [helper.make_tensor_value_info(y, TensorProto.FLOAT, [4])],
        [numpy_helper.from_array(np.arange(4, dtype=np.float32), w)],
    )
    return ttweave.compile(helper.make_model(graph))


@pytest.mark.parametrize("name", NAMES)
def test_in_the_page(name, tmp_path):
    compiled(name).save(tmp_path / "model.ttnn")
    ttweave.inspect(tmp_path / "model.ttnn").save_html(tmp_path / "page.html")
    with opened(tmp_path / "page.html") as page:
        for row, role in (("inputs", "x"), ("outputs", "y")):
            assert role + name in page.locator(f"tr:has(th:text-is('{row}')) td").text_content()
        assert name in page.locator("#call1").text_content()


@pytest.mark.parametrize("name", NAMES)
def test_in_the_terminal(name, tmp_path):
    texts = []
    for each in (name, "plain"):
        compiled(each).save(tmp_path / "model.ttnn")
        texts.append(str(ttweave.inspect(tmp_path / "model.ttnn")))
    assert texts[0].count("\n") == texts[1].count("\n")


@pytest.mark.parametrize("name", NAMES)
def test_in_mlir(name):
    executable, plain = compiled(name), compiled("plain")
    for text, ordinary in ((executable.ttir, plain.ttir), (executable.ttnn, plain.ttnn)):
        assert text.count("\n") == ordinary.count("\n")
        (line,) = (line for line in text.splitlines() if '.multiply"' in line)
        with ir.Context():  # MLIR's own parser reads the place back
            parsed = ir.Module.parse(f"module {{}}{line[line.index(' loc(') :]}")
            assert name in parsed.operation.location.child_loc.name_str
    again = ttweave.compile(executable.ttir, frontend="ttir").load()
    assert [port.name for port in (*again.inputs, *again.outputs)] == [r + name for r in "xwy"]


@pytest.mark.parametrize("name", NAMES)
def test_in_python(name):
    hostile, plain = (list(ast.walk(ast.parse(compiled(n).python))) for n in (name, "plain"))
    assert list(map(type, hostile)) == list(map(type, plain))
    assert f"w{name}" in [node.value for node in hostile if isinstance(node, ast.Constant)]
