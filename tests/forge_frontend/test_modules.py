"""Generated modules: whole models, layers, weights, and what is refused."""

import subprocess
import sys

import numpy as np
import pytest
from forge_frontend.writing import module

import ttweave
from ttweave import CompileError

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)
IMAGE = {"x": "1x2x5x5:f32", "w": "2x2x3x1:f32"}
CLASSIFIER = module(
    "pixels",
    """
    conv_0 = forge.op.Conv2d("conv_0", pixels, self.get_parameter("conv.weight"), stride=[2, 2],
        padding=[1, 0, 1, 0], dilation=1, groups=1, channel_last=False).set_src_layer("Net::conv")
    relu_1 = forge.op.Relu("", conv_0)
    conv_0._value = None
    flat_2 = forge.op.Reshape("", relu_1, shape=(1, 4, 1, 12))
    mean_3 = forge.op.ReduceAvg("", flat_2, dim=-1, keep_dim=True)
    flat_4 = forge.op.Reshape("", mean_3, shape=(1, 4))
    turned_5 = forge.op.Transpose("", self.get_parameter("head.weight"), dim0=-2, dim1=-1)
    product_6 = forge.op.Matmul("", flat_4, turned_5)
    logits = forge.op.Multiply("", product_6, self.get_constant("const_00"))
    return logits, flat_4
    """,
    """
    self.add_parameter("conv.weight", forge.Parameter(*(4, 3, 3, 3), requires_grad=True,
        dev_data_format=forge.DataFormat.Float32))
    self.add_parameter("head.weight", forge.Parameter(*(4, 4), requires_grad=True,
        dev_data_format=forge.DataFormat.Float32))
    self.add_constant("const_00", shape=(1,), dtype=torch.float32)
    """,
)
LAYERED = """
from forge import ForgeModule, Parameter
from forge.op import Multiply as Times
class Submodel(ForgeModule):
    def __init__(self, name):
        super().__init__(name)
        self.add_parameter("scale", Parameter(*(3,), requires_grad=True), prepend_name=True)
    def forward(self, x):
        return Times("", forge.op.Add("", x, 1), self.get_parameter("scale"))
class Net(ForgeModule):
    def __init__(self, name):
        super().__init__(name)
        self.num_layers = 3
        self.layers = []
        for i in range(self.num_layers):
            self.layers.append(Submodel(f"layer_{i}"))
    def forward(self, x):
        x = self.layers[0](x)
        for i in range(1, 3):
            x = self.layers[i](x)
        return x
    def process_framework_parameters(self, model):
        flattened_to_hierarchical_map = {'blocks.1.gain' : ('layer_1', 'scale'),}
"""


def compile_body(body, init="pass", inputs=None):
    inputs = inputs or {"x": X}
    return ttweave.compile(module(", ".join(inputs), body, init), frontend="forge", input=inputs)


def test_a_state_dict_and_forges_own_constants_give_the_original_model(tmp_path):
    torch = pytest.importorskip("torch")
    conv, head = torch.nn.Conv2d(3, 4, 3, 2, (1, 0), bias=False), torch.nn.Linear(4, 4, bias=False)
    torch.save(torch.nn.ModuleDict({"conv": conv, "head": head}).state_dict(), tmp_path / "w.pt")
    torch.save({"const_00": torch.tensor(1e-7)}, tmp_path / "Net_params.pt")
    (path := tmp_path / "Net.py").write_bytes(
        b"\xef\xbb\xbf" + CLASSIFIER.encode().replace(b"\n", b"\r\n")
    )
    exe = ttweave.compile(path, input=["pixels=1x3x8x8:f32"], weights=tmp_path / "w.pt")
    pixels = torch.randn(1, 3, 8, 8)
    with torch.no_grad():
        features = conv(pixels).relu().mean((2, 3))
        logits, pooled = exe.run(pixels=pixels.numpy())
        np.testing.assert_allclose(logits * 1e7, head(features), atol=1e-5)
    np.testing.assert_allclose(pooled, features, atol=1e-6)
    assert 'ttir.name = "logits"' in exe.ttir
    assert 'loc("forge.op.Conv2d"("Net::conv"))' in exe.ttir


def test_without_weights_parameters_follow_the_inputs_in_order():
    exe = ttweave.compile(CLASSIFIER, np.zeros((1, 3, 8, 8), np.float32), frontend="forge")
    names = [argument.attrs["argument"].name for argument in exe.graph.arguments]
    assert names == ["pixels", "conv.weight", "head.weight", "const_00"]


def test_layers_are_unrolled_and_take_the_original_names(tmp_path):
    scales = {"layer_0.scale": X[0], "blocks.1.gain": X[1], "layer_2.scale": X[0] + 7}
    np.savez(tmp_path / "w.npz", **scales)
    exe = ttweave.compile(LAYERED, X, frontend="forge", weights=tmp_path / "w.npz")
    np.testing.assert_array_equal(exe.run(X)[0], (((X + 1) * X[0] + 1) * X[1] + 1) * (X[0] + 7))


def test_one_of_several_classes_is_named_after_a_colon(tmp_path):
    other = module("x", 'return forge.op.Relu("", x)').replace("Model", "Other")
    (path := tmp_path / "ops.py").write_text(module("x", 'return forge.op.Abs("", x)') + other)
    with pytest.raises(CompileError, match=r"Model, Other.*ops\.py:Model"):
        ttweave.compile(path, X)
    exe = ttweave.compile(f"{path}:Other", X, frontend="forge")
    np.testing.assert_array_equal(exe.run(X)[0], np.maximum(X, 0))


def test_nothing_in_a_module_runs(tmp_path):
    touch = f"open({str(tmp_path / 'ran')!r}, 'w')"
    ttweave.compile(f"{touch}\n" + module("x", "return x"), X, frontend="forge")
    with pytest.raises(CompileError, match=r"line 12: cannot call open.*never run"):
        compile_body(f"{touch}\nreturn x")
    assert not (tmp_path / "ran").exists()


def test_no_framework_is_imported(tmp_path):
    (path := tmp_path / "m.py").write_text(module("x", 'return forge.op.Exp("", x)'))
    script = (
        "import sys, ttweave; e = ttweave.compile(sys.argv[1], input=['x=2:f32']);"
        "ttweave.compile(e.ttir); assert not {'torch', 'jax', 'jaxlib', 'onnx'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == 0


def test_unsupported_ops_are_listed_at_once():
    with pytest.raises(CompileError, match=r"Prelu at line 12.*\n.*Downsample2d at line 13"):
        compile_body('a = forge.op.Prelu("", x, x)\nreturn forge.op.Downsample2d("", a, 2)')


def test_shapes_must_be_given():
    with pytest.raises(CompileError, match="--input pixels=SHAPE:TYPE"):
        ttweave.compile(CLASSIFIER, frontend="forge")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ("padding=[0, 0, 1, 1], channel_last=0", "after 2025-03-07.*channel_last=False"),
        ("padding='same'", r"write \[top, left, bottom, right\]"),
        ("padding=(1, 0)", r"write \[top, left, bottom, right\]"),
    ],
)
def test_a_padding_whose_order_is_unknown_is_refused(keywords, message):
    with pytest.raises(CompileError, match=message):
        compile_body(f'return forge.op.Conv2d("", x, w, {keywords})', inputs=IMAGE)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("Relu('', x, threshold=2.0)", X * (X >= 2)),
        ("Relu('', x, threshold=1.0, mode='max')", X.clip(0, 1)),
        ("CumSum('', x, axis=1, exclusive=True)", X.cumsum(1) - X),
        ("ReduceMax('', x, dim=-1, stride=3)", X.max(1, keepdims=True)),
    ],
)
def test_the_keywords_of_2024_keep_their_meaning(call, expected):
    np.testing.assert_array_equal(compile_body(f"return forge.op.{call}").run(X)[0], expected)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "return forge.op.ReduceSum('', x, axis=0)",
            "ReduceSum at line 12: unknown attribute axis",
        ),
        ("return forge.op.ReduceSum('', x)", "missing argument dim"),
        ("return forge.op.ReduceSum('', x, dim='last')", "dim must be a list of integers"),
        ("return forge.op.Max('', x, 'y')", "must be a tensor or a number"),
        ("return forge.op.Dropout('', x)", "random when training"),
        ("return forge.op.Add('', x, self.get_parameter('w'))", "w is not added in __init__"),
        ("return forge.op.Repeat('', x, repeats=[2**20, 1])", "BinOp is not a form"),
        ("return forge.op.Repeat('', x, repeats=[99999999, 99999999])", "past the limit"),
        ("if x:\n    return x", "If is not a form"),
        ("return y", "y is not defined"),
        ("return 3", "must return a tensor"),
        ("return (x", "not valid Python"),
        ("return " + "-" * 101 + "1", "limit of 100"),
        ("return " + "-" * 100_000 + "1", "nests too deeply"),
        ("for i in range(1000000000):\n    pass", "limit of 4096"),
        ("again = Model('again')\nreturn again(x)", "limit of 100"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_module_is_refused_with_the_cause(body, message):
    with pytest.raises(CompileError, match=message):
        compile_body(body)
