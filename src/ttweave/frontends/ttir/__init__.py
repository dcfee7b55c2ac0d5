"""Reads TTIR text: tt-mlir's, the file that Forge writes, and our own `--emit ttir`."""

from collections.abc import Sequence
from typing import Any

from ttweave.canonical_ir import Graph
from ttweave.errors import CompileError
from ttweave.frontends.inputs import bind_inputs
from ttweave.frontends.mlir_syntax import parse
from ttweave.frontends.ttir import origin
from ttweave.frontends.ttir.reader import Reader
from ttweave.frontends.ttir.source import Source, open_source, parse_json
from ttweave.frontends.weights import read_weights
from ttweave.options import Options


def read(model: Any, example_inputs: Sequence[Any], options: Options) -> Graph:
    return read_source(open_source(model), example_inputs, options, from_forge=False)


def read_source(
    source: Source, example_inputs: Sequence[Any], options: Options, *, from_forge: bool
) -> Graph:
    """Without `from_forge`, the names of the results say whether Forge wrote the text."""
    wrapper = parse_json(source)
    text = source.text if wrapper is None else wrapper.get("content")
    if not isinstance(text, str):
        raise CompileError('this JSON has no "content" with TTIR text, as Forge\'s ttir.mlir has')
    module = parse(text)
    names = list(module.functions)
    public = [name for name in names if not module.functions[name].is_private]
    likely = [name for name in ("forward", "main") if name in names][:1] or public
    function = module.functions[source.choose("function", names, likely)]
    reader = Reader(module, function, from_forge=from_forge or origin.is_from_forge(function))
    graph = reader.read(
        lambda declared: bind_inputs(declared, example_inputs, options), options.mesh
    )
    if reader.from_forge and options.weights:
        weights = read_weights(options.weights)
        origin.check_folded_weights(graph, weights, trust_shapes=not from_forge)
    return graph
