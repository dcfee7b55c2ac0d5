"""A case may differ between frontends only if the frameworks do. Here is an input for each on which
they give different results, and each frontend still gives its own framework's."""

import numpy as np
import pytest
import torch

import ttweave
from ttweave.conformance.cases.disputes import DISPUTES
from ttweave.conformance.exports import export_all
from ttweave.conformance.matrix import chosen_cases
from ttweave.frontends.onnx import run_source
from ttweave.options import parse_options
from ttweave.tools.comparison import difference

pytest.importorskip("onnxruntime")

# For each input in turn: what its first element becomes, or its whole first row, or None.
WITNESSES = {
    "sign": [np.nan],
    "softsign": [np.inf],
    "divide_int": [2**24 + 1, 1],
    "floor_divide_int": [None, 0],
    "fmod_int": [None, 0],
    "remainder": [1e9, 0.7],
    "atan2": [0, -1],
    "cast_float32_to_int8": [200],
    "top_k": [-np.nan],
    "embedding": [None, -1],
    "gather": [None, -1],
    "write_row": [None, -1],
    "resize_bilinear": [np.inf],
    "attention_bias": [None, None, None, [-np.inf] * 32],
}


@pytest.fixture(scope="module")
def exported():
    cases = [case for cases in chosen_cases(list(DISPUTES)).values() for case in cases]
    return {case.name: (case, cells) for case, cells in zip(cases, export_all(cases), strict=True)}


def in_torch(case, arrays):
    try:
        results = case.torch(*map(torch.tensor, arrays))
    except IndexError, RuntimeError:
        return None
    return [x.numpy() for x in (results if isinstance(results, tuple) else [results])]


def in_onnx(model, arrays):
    try:
        return run_source(model, (), parse_options(), arrays)
    except ttweave.CompileError:
        return None


def agree(first, second):
    pairs = zip(first, second, strict=True)
    return all(difference(np.asarray(a), np.asarray(b)).within(1e-4) for a, b in pairs)


@pytest.mark.parametrize("name", DISPUTES)
def test_the_frameworks_disagree(exported, name):
    case, cells = exported[name]
    arrays = list(case.arrays().values())
    for array, start in zip(arrays, WITNESSES[name], strict=False):
        if start is not None:
            array.flat[: np.size(start)] = start
    sources = {
        "stablehlo": cells["stablehlo"].model.call(*arrays),
        "torch": in_torch(case, arrays),
        "onnx": in_onnx(cells["onnx"].model, arrays),
    }
    assert not all(each and agree(each, sources["stablehlo"]) for each in sources.values())
    for frontend, expected in sources.items():
        executable = ttweave.compile(cells[frontend].model)
        if expected is None:
            with pytest.raises(ttweave.CompileError):
                executable.run(*arrays)
        elif frontend != "onnx" or name not in ("top_k", "cast_float32_to_int8"):  # unspecified
            assert agree(executable.run(*arrays), expected), frontend
