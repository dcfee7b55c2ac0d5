"""The single-op modules that Forge generated from real models, against Torch.

FORGE_MODULES names a copy of `forge/test/models_ops` from tt-forge-onnx at 9f09d11c7. Every class
is compiled with the three smallest of its listed inputs. Those that run quickly are compared by
value, and the others by the type of their result.
"""

import ast
import math
import os
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from forge_frontend.oracle import as_array, assert_same, evaluate, instantiate  # noqa: E402

import ttweave  # noqa: E402

FOLDER = os.environ.get("FORGE_MODULES")
FILES = sorted(Path(FOLDER).glob("test_*.py")) if FOLDER else []
RUN_LIMIT = 500_000


def cases_of(path):
    """Each class's name and text, with the shapes and types of its inputs."""
    text = path.read_text()
    lines, body = text.splitlines(keepends=True), ast.parse(text).body
    classes = {
        each.name: "".join(lines[each.lineno - 1 : each.end_lineno])
        for each in body
        if isinstance(each, ast.ClassDef)
    }
    listed = {name: [] for name in classes}
    for entry in next(each for each in body if isinstance(each, ast.Assign)).value.elts:
        name, inputs = (entry.args[0] if isinstance(entry, ast.Call) else entry).elts[:2]
        listed[name.id].append(evaluate(ast.unparse(inputs)))
    for name, every in listed.items():
        every.sort(key=lambda inputs: sum(math.prod(shape) for shape, _ in inputs))
        yield from [(name, classes[name], inputs) for inputs in every[:3]]


def random(shape, dtype, device, rows):
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=dtype, device=device)
    return torch.randint(0, 2 if dtype is torch.bool else rows, shape, device=device).to(dtype)


def forward(model, inputs, device):
    """Integers are below the length of every table, so that they can serve as indices."""
    every = [*inputs, *model.declared.values()]
    rows = min((shape[0] for shape, dtype in every if shape and dtype.is_floating_point), default=2)
    arguments = [random(*each, device, rows) for each in inputs]
    parameters = {name: random(*each, device, rows) for name, each in model.declared.items()}
    model.values.update(parameters)
    return [*arguments, *parameters.values()], model.forward(*arguments)


@pytest.mark.slow
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem[5:])
def test_generated_modules_agree_with_torch(path):
    torch.manual_seed(0)
    compiled = compared = 0
    for name, source, inputs in cases_of(path):
        model = instantiate(source, name)
        tensors, result = forward(model, inputs, "meta")
        exe = ttweave.compile(source, *tensors[: len(inputs)], frontend="forge")
        (output,) = exe.graph.outputs
        assert (output.shape, f"torch.{output.dtype.numpy}") == (result.shape, str(result.dtype))
        compiled += 1
        if max(tensor.numel() for tensor in [*tensors, result]) <= RUN_LIMIT:
            tensors, result = forward(model, inputs, "cpu")
            with np.errstate(all="ignore"):
                assert_same(*exe.run(*map(as_array, tensors)), result)
            compared += 1
    print(f"\n{path.name}: {compiled} compiled, {compared} compared")
    assert compiled
