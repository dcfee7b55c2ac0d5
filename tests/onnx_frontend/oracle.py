"""Small ONNX models, and their comparison with onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ttweave

IR_VERSION = 10


def floats(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


class Fixed:
    """Marks an operand of `one_node` as an initializer."""

    def __init__(self, data, dtype=None):
        self.array = np.asarray(data, dtype)


def parse(text, opset=21, **initializers):
    """A model from ONNX's text syntax, without the header."""
    opsets = f'["" : {opset}, "com.microsoft" : 1, "local" : 1]'
    model = onnx.parser.parse_model(f"<ir_version: {IR_VERSION}, opset_import: {opsets}>\n{text}")
    for name, array in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def one_node(op, *operands, opset=21, outputs=1, domain="", **attributes):
    """The model and its inputs. An operand is an array, a `Fixed` one, or None if left out.
    `outputs` is a count, or a list of names."""
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    named = [(name, operand) for name, operand in zip(names, operands, strict=True) if name]
    inputs = {name: np.asarray(x) for name, x in named if not isinstance(x, Fixed)}
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results if name],
        [numpy_helper.from_array(x.array, name) for name, x in named if isinstance(x, Fixed)],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), *inputs.values()


def run_onnxruntime(model, *inputs, optimize=False):
    onnxruntime = pytest.importorskip("onnxruntime")
    settings = onnxruntime.SessionOptions()
    if not optimize:
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, settings)
    names = [declared.name for declared in session.get_inputs()]
    return session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))


def assert_same(results, expected, tolerance=1e-5):
    """Integers must be equal, and floats within `tolerance`, absolute plus relative."""
    for result, wanted in zip(results, expected, strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(result, wanted)
        else:
            np.testing.assert_allclose(
                result.astype(float), wanted.astype(float), tolerance, tolerance
            )


def assert_agrees(model, *inputs, tolerance=1e-5):
    results = ttweave.compile(model, *inputs).run(*inputs)
    assert_same(results, run_onnxruntime(model, *inputs), tolerance)
