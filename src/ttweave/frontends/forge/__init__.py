"""Reads what a Forge user holds: a generated module, a `.forge` dump, or Forge's `ttir.mlir`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ttweave.canonical_ir import Graph
from ttweave.canonical_ir.ops import PERMUTE
from ttweave.errors import CompileError
from ttweave.frontends import ttir
from ttweave.frontends.forge.dump import read_dump
from ttweave.frontends.forge.module import read_module
from ttweave.frontends.inputs import Declared, bind_inputs
from ttweave.frontends.ttir.origin import check_folded_weights
from ttweave.frontends.ttir.source import Source, open_source, parse_json
from ttweave.frontends.weights import Weights, bind, read_weights
from ttweave.options import Options

_LATER_STAGE = re.compile(
    r"(decomposed|optimized|consteval|forward|backward|optimizer)_|p(ost|re)_"
)


def read(model: Any, example_inputs: Sequence[Any], options: Options) -> Graph:
    source = open_source(model)
    if _is_python(source):
        graph = read_module(source, lambda inputs: bind_inputs(inputs, example_inputs, options))
        if options.weights and source.path:
            _bind_generated_constants(graph, source.path, read_weights(options.weights))
        return graph
    document = parse_json(source)
    if document is None and _suffix(source) == ".forge":
        raise CompileError(f"{source.path} is not JSON, as a .forge dump is")
    if document is None or "content" in document:
        return ttir.read_source(source, example_inputs, options, from_forge=True)
    if source.path and source.path.parent.name == "Consteval":
        raise CompileError(f"{source.path} only folds one input; compile a dump under Passes")
    weights = read_weights(options.weights) if options.weights else None
    graph = read_dump(document, weights or {})
    declared = [Declared(a.attrs["argument"].name, a.shape, a.dtype) for a in graph.arguments]
    bind_inputs(declared, example_inputs, options)
    if weights and _may_be_folded(source, graph):
        check_folded_weights(graph, weights)
    return graph


def _suffix(source: Source) -> str:
    return source.path.suffix.lower() if source.path else ""


def _is_python(source: Source) -> bool:
    if _suffix(source) in (".py", ".mlir", ".forge"):
        return _suffix(source) == ".py"
    return bool(re.search(r"^(class|import|from) \w", source.text, re.MULTILINE))


def _may_be_folded(source: Source, graph: Graph) -> bool:
    """A dump's stage is in its file's name. Under another name, a parameter that the graph still
    transposes shows that nothing has been folded."""
    name = source.path.name.lower() if source.path else ""
    if "initial_graph" in name or _LATER_STAGE.match(name):
        return "initial_graph" not in name
    return not any(user.op is PERMUTE for a in graph.arguments if a.static for user in a.users)


def _bind_generated_constants(graph: Graph, module: Path, given: Weights) -> None:
    """Forge keeps what the model's own weights lack in `<module>_params.pt`, beside the module."""
    path = module.with_name(f"{module.stem}_params.pt")
    if path.is_file():
        constants = read_weights(path)
        for argument in graph.arguments:
            name = argument.attrs["argument"].name
            if argument.static and name in constants and name not in given:
                bind(argument, constants)
