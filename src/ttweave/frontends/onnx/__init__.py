"""The ONNX frontend: `.onnx` files, the text formats, and `ModelProto`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from ttweave.canonical_ir import Graph
from ttweave.canonical_ir.types import Array
from ttweave.errors import CompileError
from ttweave.frontends.onnx.importer import Importer
from ttweave.frontends.onnx.interface import add_output, input_types, run_time_inputs
from ttweave.frontends.onnx.loading import is_text, load
from ttweave.options import Options


def parse_once(
    model: Any, example_inputs: Sequence[Any], _: Options
) -> tuple[Importer, Sequence[Any]]:
    return model if isinstance(model, Importer) else Importer(*load(model)), example_inputs


def read(model: Any, example_inputs: Sequence[Any], options: Options) -> Graph:
    importer, _ = parse_once(model, example_inputs, options)
    proto, graph = importer.model, importer.new_graph(follow_sizes=options.linked)
    declared = run_time_inputs(proto.graph)
    types = input_types(declared, example_inputs, options)
    inputs = {d.name: graph.argument(str(d.name), t) for d, t in zip(declared, types, strict=True)}
    for output, result in zip(proto.graph.output, importer.run_main(inputs), strict=True):
        add_output(graph, output, result)
    return graph


def run_source(
    model: Any, example_inputs: Sequence[Any], options: Options, arrays: Sequence[Array]
) -> list[Array]:
    """Runs the model in onnxruntime, or without that in ONNX's own, slow, evaluator."""
    proto, _ = load(model)
    feeds = {d.name: array for d, array in zip(run_time_inputs(proto.graph), arrays, strict=True)}
    if isinstance(model, Path) and not is_text(model):
        source: str | bytes = str(model)
    else:
        source = model if isinstance(model, bytes) else proto.SerializeToString()
    try:
        return list(_session(source).run(None, feeds))
    except Exception as error:  # onnxruntime's errors have no narrower base class
        raise CompileError(f"the ONNX runtime cannot run the source model: {error}") from None


def _session(source: str | bytes) -> Any:
    try:
        import onnxruntime
    except ImportError:
        from onnx.reference import ReferenceEvaluator

        return ReferenceEvaluator(
            onnx.load(source, "protobuf") if isinstance(source, str) else source
        )
    settings = onnxruntime.SessionOptions()
    # Its fusions change what a quantised graph computes.
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = 4
    return onnxruntime.InferenceSession(source, settings, ["CPUExecutionProvider"])
