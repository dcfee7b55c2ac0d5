"""Bad input ends in a `CompileError` that names the cause."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_frontend.oracle import Fixed, floats, one_node, parse

import ttweave
from ttweave import CompileError

X = floats(2, 3)


def graph(nodes, opset=21, **initializers):
    return parse(f"g (float[2, 3] x) => (float[2, 3] y) {{ {nodes} }}", opset, **initializers)


def node(*arguments, **keywords):
    return one_node(*arguments, **keywords)[0]


REFUSALS = {
    r"onnx.Det at a \(and 1 more\)\s+local.Mine at y": graph(
        "a = Det(x) b = Det(a) y = local.Mine(b)"
    ),
    "onnx.Relu at y0: unknown attribute slope": node("Relu", X, slope=2.0),
    "onnx.Softmax at y0: axis must be one int": node("Softmax", X, axis=0.5),
    "onnx.Concat at y0: axis is missing": node("Concat", X, X),
    "input number 2 is not supported": node("Relu", X, X),
    "output number 2": node("Relu", X, outputs=2),
    "shape must be known while compiling, but depends on input x1": node(
        "Reshape", X, np.int64([6])
    ),
    "mode must be one of": node("Pad", X, Fixed([0] * 4), mode="mirror"),
    "do not fit together": node("DepthToSpace", X, blocksize=2),
    "ONNX rejects this node": node("MeanVarianceNormalization", X, axes=1.5),
    "export in evaluation mode": node("Dropout", X, None, Fixed(True)),
    "index 2 is out of range": node("Gather", X, Fixed([2])),
    "cycle through": graph("a = Add(x, y) y = Relu(a)"),
    "onnx.Add at y: nothing defines the value 'w'": graph("y = Add(x, w)"),
    "defined twice": graph("y = Relu(x) y = Neg(x)"),
    "output at y: it is declared as f32": graph("y = Cast<to = 6>(x)"),
    "element type string": node("Cast", X, to=8),
    "opset 6 is older than 7": graph("y = Add(x, x)", 6),
    "uses opset 999": graph("y = Relu(x)", 999),
    "uses opset 0": graph("y = Relu(x)", 0),
    "too large": node("Expand", X, Fixed([2**40, 1, 1])),
    "Range at y0: shape .* too large": node("Range", Fixed(0), Fixed(2**62), Fixed(1)),
    "an axis must stay under": node("ConstantOfShape", Fixed([2**31])),
    "may have 32 axes": node("Unsqueeze", X, Fixed(range(100))),
    "a window must hold": node("MaxPool", floats(1, 1, 3), kernel_shape=[10**9], pads=[10**9, 0]),
}


@pytest.mark.parametrize(("message", "model"), REFUSALS.items(), ids=REFUSALS)
def test_bad_graphs(message, model):
    with pytest.raises(CompileError, match=message):
        ttweave.compile(model)


WHOLE = graph(
    "t = MatMul(x, w) u = Softmax<axis = 0>(t) y = Gemm<transB = 1>(u, w)", w=floats(3, 400)
)
BYTES = WHOLE.SerializeToString()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.onnx", b"", "is empty"),
        ("m.onnx", BYTES[:2000], "cut short"),
        ("m.onnx", b"<html>404</html>", "not a binary ONNX model"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("m.onnx", b"\x08\x07", "no graph with outputs"),
        ("m.onnxtxt", BYTES, "not UTF-8"),
        ("m.onnxtxt", b"g (float[2] x) => (", "not an ONNX model in text"),
        ("m.onnxtxt", b"g (" + b"seq(" * 100_000, "nests more than"),
        ("m.textproto", b"graph { colour: 3 }", "not an ONNX model in text"),
        ("m.json", b"[1, 2]", "not an ONNX model in text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(CompileError, match=message):
        ttweave.compile(tmp_path / name, frontend="onnx")


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(-100, 160), st.integers(0, 255)), min_size=1, max_size=3))
def test_damaged_bytes_compile_or_are_refused(damage):
    content = bytearray(BYTES)
    for position, byte in damage:
        content[position] = byte
    with contextlib.suppress(CompileError):
        assert "func.func" in ttweave.compile(bytes(content), frontend="onnx").ttir
