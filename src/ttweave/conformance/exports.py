"""Takes cases through each framework's own exporter, and asks the framework for the results."""

import inspect
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from typing import Any, NamedTuple

import jax
import numpy as np
import onnx
import onnx.parser
import onnx.utils
import torch
from onnx.reference import ReferenceEvaluator

from ttweave.canonical_ir.types import Array
from ttweave.conformance.case import Case, Function, Lacks, Nodes
from ttweave.conformance.forge_writer import write_module
from ttweave.frontends.onnx import run_source
from ttweave.frontends.torch.arrays import to_array, to_tensor
from ttweave.options import parse_options

_OPSET = 20  # the default of Torch's exporter


class Export(NamedTuple):
    """A model as its user would hand it over, and what its framework computes. Forge cannot be
    run, so it `expected` nothing of its own; its `constants` come in the weights file."""

    model: Any
    expected: list[Array] | None
    constants: Mapping[str, Array] = {}


type Cells = dict[str, Export | Lacks]


def export_all(cases: Sequence[Case]) -> list[Cells]:
    """The four cells of each case, by frontend."""
    with _quietly():
        rows = [
            {
                "stablehlo": _from_jax(case),
                "torch": _from_torch(case),
                "forge": _from_forge(case),
            }
            for case in cases
        ]
        exported = _through_onnx_exporter(
            [(case, row["torch"]) for case, row in zip(cases, rows, strict=True) if not case.onnx]
        )
        for case, row in zip(cases, rows, strict=True):
            row["onnx"] = _from_onnx(case, exported)
    return rows


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters warn about their own insides, and a case may print."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple | list) else [results]


def _from_jax(case: Case) -> Export | Lacks:
    if isinstance(case.jax, Lacks):
        return case.jax
    arrays, function = case.arrays(), case.jax
    jitted = jax.jit(lambda *given: _listed(function(*given)))
    with jax.default_device(jax.devices("cpu")[0]):
        exported = jax.export.export(jitted, platforms=["cpu"])(*arrays.values())
        return Export(exported, [np.asarray(result) for result in jitted(*arrays.values())])


def _module(function: Function, names: Sequence[str]) -> Any:
    """The exporter names the inputs after the parameters of `forward`."""

    def forward(*arguments: Any) -> list[Any]:
        return _listed(function(*arguments))

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    vars(forward)["__signature__"] = inspect.Signature([inspect.Parameter(n, kind) for n in names])
    module = torch.nn.Module().eval()
    module.forward = forward
    return module


def _tensors(case: Case) -> tuple[Any, ...]:
    return tuple(to_tensor(array).clone() for array in case.arrays().values())


def _from_torch(case: Case) -> Export | Lacks:
    if isinstance(case.torch, Lacks):
        return case.torch
    module = _module(case.torch, list(case.arrays()))
    expected = [np.array(to_array(result)) for result in module(*_tensors(case))]
    return Export(torch.export.export(module, _tensors(case)), expected)


def _from_forge(case: Case) -> Export | Lacks:
    if isinstance(case.forge, Lacks):
        return case.forge
    text, constants = write_module(case.forge, case.arrays())
    return Export(text, None, constants)


def _through_onnx_exporter(cases: Sequence[tuple[Case, Any]]) -> dict[str, onnx.ModelProto]:
    """Starting the exporter costs far more than a case does, so it gets them side by side as one
    module, which is then cut apart."""
    inputs = {case.name: [f"{case.name}/{x}" for x in case.arrays()] for case, _ in cases}
    outputs = {
        case.name: [f"{case.name}/y{i}" for i in range(len(in_torch.expected))]
        for case, in_torch in cases
    }
    if not cases:
        return {}

    def side_by_side(groups: Sequence[Sequence[Any]]) -> list[Any]:
        pairs = zip(cases, groups, strict=True)
        return [y for (case, _), group in pairs for y in _listed(case.torch(*group))]  # type: ignore[operator]

    whole = torch.onnx.export(
        _module(side_by_side, ["groups"]),
        ([_tensors(case) for case, _ in cases],),
        input_names=[name for names in inputs.values() for name in names],
        output_names=[name for names in outputs.values() for name in names],
        opset_version=_OPSET,
        verbose=False,
    ).model_proto
    extractor = onnx.utils.Extractor(whole)
    models = {name: extractor.extract_model(inputs[name], outputs[name]) for name in inputs}
    for model in models.values():
        _name_inputs_plainly(model.graph)
    return models


def _name_inputs_plainly(graph: onnx.GraphProto) -> None:
    plain = {port.name: port.name.rpartition("/")[2] for port in graph.input}
    for port in (*graph.input, *graph.value_info):
        port.name = plain.get(port.name, port.name)
    for node in graph.node:
        node.input[:] = [plain.get(name, name) for name in node.input]


def _parsed(nodes: Nodes, arrays: Mapping[str, Array]) -> onnx.ModelProto:
    header = f'<ir_version: 10, opset_import: ["" : {nodes.opset}]>'
    model = onnx.parser.parse_model(f"{header} main () => (y) {{ {nodes.text} }}")
    for name, array in arrays.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, array.shape))
    return onnx.shape_inference.infer_shapes(model, strict_mode=True)


def _from_onnx(case: Case, exported: Mapping[str, onnx.ModelProto]) -> Export | Lacks:
    if isinstance(case.onnx, Lacks):
        return case.onnx
    arrays = case.arrays()
    model = _parsed(case.onnx, arrays) if case.onnx else exported[case.name]
    ports = (*model.graph.input, *model.graph.output)
    if any(port.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16 for port in ports):
        # onnxruntime has almost no bfloat16 kernels for a CPU.
        return Export(model, _listed(ReferenceEvaluator(model).run(None, arrays)))
    return Export(model, run_source(model, (), parse_options(), list(arrays.values())))
