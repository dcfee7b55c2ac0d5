"""Formats, external data, and the sizes of inputs."""

import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx_frontend.oracle import assert_agrees, assert_same, floats, parse

import ttweave
from ttweave import CompileError

X, W = floats(2, 40), floats(40, 50)


def linear(weight=W):
    text = "g (float[batch, ?] x) => (float[batch, ?] y) { t = MatMul(x, w) y = Relu(t) }"
    return parse(text, w=weight)


def assert_linear(model):
    assert_same(ttweave.compile(model, X, frontend="onnx").run(X), [np.maximum(X @ W, 0)])


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("suffix", [".onnx", ".onnxtxt", ".textproto", ".json"])
def test_formats(tmp_path, suffix):
    path = tmp_path / f"model{suffix}"
    onnx.save(linear(), path)
    assert_linear(path)
    if suffix != ".onnx":
        path.write_bytes(b"\xef\xbb\xbf\r\n" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert_linear(path.rename(path.with_suffix(suffix.upper())))


def test_objects():
    model = linear()
    for source in (model, model.SerializeToString(), onnx.printer.to_text(model)):
        assert_linear(source)
    assert model == linear()


def test_nodes_in_any_order_and_dead_ones():
    model = linear()
    model.graph.node.append(onnx.helper.make_node("NonZero", ["x"], ["unused"]))
    model.graph.node.reverse()
    assert_linear(model)


def test_an_input_with_an_initializer_is_a_weight():
    model = linear()
    model.graph.input.insert(0, onnx.helper.make_tensor_value_info("w", 1, W.shape))
    assert_linear(model)


def test_sparse_initializer():
    model = parse("g (float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }")
    values, places = (onnx.numpy_helper.from_array(a, "w") for a in (floats(2), np.int64([1, 5])))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [2, 3]))
    assert_agrees(model, floats(2, 3))


def test_a_compiled_model_outlives_its_file(tmp_path):
    onnx.save(linear(), tmp_path / "model.onnx")
    executable = ttweave.compile(tmp_path / "model.onnx", X)
    onnx.save(linear(-W), tmp_path / "model.onnx")
    assert_same(executable.run(X), [np.maximum(X @ W, 0)])


def save_external(folder, location="weights.bin", weight=W):
    """The data goes in `weights.bin`, wherever the model says that it is."""
    folder.mkdir(exist_ok=True)
    model = linear(weight)
    (tensor,) = model.graph.initializer
    (folder / "weights.bin").write_bytes(b"header" + tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, location, 6, weight.nbytes)
    tensor.ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data(tmp_path):
    assert_linear(save_external(tmp_path))


def test_external_data_is_not_copied(tmp_path):
    weight = floats(2048, 2048)
    path = save_external(tmp_path, weight=weight)
    assert_linear(linear())  # so that imports are not counted
    tracemalloc.start()
    try:
        ttweave.compile(path, input={"x": "1x2048"}).save(tmp_path / "model.ttnn")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < weight.nbytes / 2


def test_links_as_in_the_hugging_face_cache(tmp_path):
    save_external(tmp_path / "blobs", "model.onnx_data")
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.onnx").symlink_to("../blobs/model.onnx")
    (tmp_path / "snapshot/model.onnx_data").symlink_to("../blobs/weights.bin")
    assert_linear(tmp_path / "snapshot/model.onnx")


@pytest.mark.parametrize(
    "location", ["../weights.bin", "..\\weights.bin", "{}/weights.bin", "link"]
)
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    save_external(tmp_path)
    path = save_external(tmp_path / "inner", location.format(tmp_path))
    (tmp_path / "inner/link").symlink_to(tmp_path / "weights.bin")
    with pytest.raises(CompileError, match="leaves the model's folder"):
        ttweave.compile(path, X)


@pytest.mark.parametrize(
    ("location", "message"),
    [("gone.bin", "cannot read .*gone.bin"), ("short", "cut short"), ("", "not a regular file")],
)
def test_broken_external_data(tmp_path, location, message):
    path = save_external(tmp_path, location)
    (tmp_path / "short").write_bytes(bytes(100))
    with pytest.raises(CompileError, match=message):
        ttweave.compile(path, X)


def test_a_proto_cannot_find_its_external_data(tmp_path):
    with pytest.raises(CompileError, match="pass the model's path"):
        ttweave.compile(onnx.load(save_external(tmp_path), load_external_data=False), X)


def test_unbound_dimensions_are_listed_together():
    with pytest.raises(CompileError, match="--dim batch=SIZE --dim x_1=SIZE"):
        ttweave.compile(linear())
    executable = ttweave.compile(linear(), dim={"batch": 2, "x_1": 40})
    assert_same(executable.run(X), [np.maximum(X @ W, 0)])


def test_a_dimension_may_be_a_formula_of_others():
    model = parse("""g (float[past] old, float[new] x, float[total] mask) => (float[total] y) {
        all = Concat<axis = 0>(old, x)
        y = Mul(all, mask)
    }""")
    model.graph.input[2].type.tensor_type.shape.dim[0].dim_param = "past + new"
    old, x, mask = floats(3), floats(2), floats(5)
    results = ttweave.compile(model, dim={"past": 3, "new": 2}).run(old, x, mask)
    assert_same(results, [np.concatenate([old, x]) * mask])


def test_the_command_imports_no_other_framework(tmp_path):
    onnx.save(linear(), tmp_path / "model.onnx")
    code = (
        "import sys; from ttweave.cli import main\n"
        "main('onnx model.onnx --input x=2x40 -o model.ttnn'.split(), standalone_mode=False)\n"
        "assert not {'torch', 'jax', 'jaxlib', 'onnxruntime'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert_same(ttweave.load(tmp_path / "model.ttnn").run(X), [np.maximum(X @ W, 0)])
