"""The operator tests that ship with `onnx`, through our `onnx.backend`."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx_frontend.oracle import floats, one_node, parse
from support import TOLERANCE, assert_agrees

from ttweave import CompileError
from ttweave.integrations import onnx_backend

EXACT = {"bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"}
REFUSED = re.compile(
    r"Random|Bernoulli|NonZero|Unique|Compress|NonMaxSuppression|Optional|SequenceMap|TfIdf|Det\b"
    r"|ImageDecoder|DequantizePacked|ai\.onnx\.|dropout in training|runtimes disagree"
    r"|a program (takes tensors|cannot return)|has no float64|does not fit the 32 bits"
)
# Float32 cannot reach the expected values of these; onnxruntime misses them too.
TOO_EXACT = re.compile(r"sce_small_loss|last_window_starts_on_pad")


def _array(value):
    value = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
    usable = isinstance(value, np.ndarray | np.generic) and value.dtype.name in {
        *EXACT,
        *TOLERANCE,
    }
    return np.asarray(value) if usable else None


def test_every_case_is_right_or_refused_for_a_documented_reason():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    right, failures = 0, []
    for case in cases:
        inputs, expected = (list(map(_array, group)) for group in case.data_sets[0])
        if any(array is None for array in inputs + expected) or TOO_EXACT.search(case.name):
            continue
        try:
            results = onnx_backend.run_model(case.model, inputs)
        except CompileError as error:
            failures += [] if REFUSED.search(str(error)) else [f"{case.name}: {error}"]
            continue
        try:
            for result, wanted in zip(results, expected, strict=True):
                assert_agrees(result, wanted)
            right += 1
        except AssertionError as error:
            failures.append(f"{case.name}: {error}")
    assert not failures, "\n".join(failures)
    assert right > len(cases) / 2


def test_backend_compiles_again_for_new_shapes_and_shape_inputs():
    model = parse("g (float[n] x, int64[2] shape) => (float[a, b] y) { y = Reshape(x, shape) }")
    prepared = onnx_backend.prepare(model)
    for size, shape in [(6, [2, 3]), (6, [3, 2]), (8, [2, 4]), (6, [2, 3])]:
        x = floats(size)
        np.testing.assert_array_equal(prepared.run({"x": x, "shape": shape}).y, x.reshape(shape))


def test_backend_runs_one_node():
    x = floats(3)
    (result,) = onnx_backend.run_node(onnx.helper.make_node("Add", ["x", "x"], ["y"]), [x, x])
    np.testing.assert_array_equal(result, x + x)


def test_backend_refuses_other_devices_and_inputs():
    model, x = one_node("Relu", floats(3))
    assert not onnx_backend.supports_device("CUDA")
    with pytest.raises(CompileError, match="unknown device"):
        onnx_backend.prepare(model, "CUDA")
    with pytest.raises(CompileError, match="got 2 inputs"):
        onnx_backend.run_model(model, [x, x])
