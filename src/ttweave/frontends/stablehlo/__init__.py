"""StableHLO: text, bytecode, portable artifacts, `jax.export` results and JAX functions."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ttweave.canonical_ir import Graph, Role, Value
from ttweave.canonical_ir.types import dtype_of
from ttweave.errors import CompileError
from ttweave.frontends.inputs import Declared, bind_inputs
from ttweave.frontends.stablehlo import (
    control,
    indexing,
    pointwise,
    products,
    reductions,
    shapes,
    sorting,
)
from ttweave.frontends.stablehlo.converter import Importer, op_name
from ttweave.frontends.stablehlo.reference import run_source
from ttweave.frontends.stablehlo.sources import Source, open_source
from ttweave.frontends.stablehlo.steps import Block, Reader
from ttweave.options import Options

__all__ = [
    "control",
    "indexing",
    "pointwise",
    "products",
    "read",
    "reductions",
    "run_source",
    "shapes",
    "sorting",
]


def read(model: Any, example_inputs: Sequence[Any], options: Options) -> Graph:
    source = open_source(model, example_inputs)
    reader = Reader(source.module, source.origin)
    entry = reader.entry()
    main, graph = reader.function(entry), Graph(entry)
    importer = Importer(reader, graph)
    importer.refuse_unsupported(main)
    examples = () if source.origin == "function" else example_inputs
    results = importer.run(
        main, _arguments(graph, source, main, _marks(reader, entry), examples, options)
    )
    for result, attrs in zip(
        results, reader.port_attributes(entry, "res_attrs", len(results)), strict=True
    ):
        name = attrs.get("ttir.name") or re.sub(r"^result$", "", attrs.get("jax.result_info", ""))
        for value in _flattened(result):
            graph.output(value, name or None)
    graph.memo.clear()
    return graph


def _flattened(result: Any) -> Iterator[Value]:
    if isinstance(result, Value):
        yield result
    else:
        for member in result:
            yield from _flattened(member)


def _marks(reader: Reader, entry: str) -> list[dict[str, Any]]:
    """What is said of each argument, in its own attributes or by `tt.mark_argument`."""
    main = reader.function(entry)
    marks = dict(
        zip(
            main.arguments,
            reader.port_attributes(entry, "arg_attrs", len(main.arguments)),
            strict=True,
        )
    )
    for step in main.steps:
        # tt-xla wraps the mark in a function of its own.
        inner = reader.function(step.attrs["callee"]).steps if step.name == "func.call" else [step]
        if (
            len(inner) == 1
            and op_name(inner[0]) == "@.tt.mark_argument"
            and step.operands[0] in marks
        ):
            marks[step.operands[0]] = marks[step.operands[0]] | inner[0].attrs.get(
                "mhlo.frontend_attributes", {}
            )
    return list(marks.values())


def _arguments(
    graph: Graph,
    source: Source,
    main: Block,
    marks: list[dict[str, Any]],
    examples: Sequence[Any],
    options: Options,
) -> list[Any]:
    """Adds the graph's arguments, and returns those that the module's entry takes."""
    leading = [
        graph.constant(n, type.dtype) for n, type in zip(source.leading, main.types, strict=False)
    ]
    marks, types = marks[len(leading) :], main.types[len(leading) :]
    if any(type.dtype is None for type in types):
        raise CompileError("the entry function takes a tuple or a token; it must take tensors only")
    inputs, kept = source.inputs, list(source.kept)
    if inputs is None:
        inputs, kept = (
            [(None, type.shape, type.dtype.numpy) for type in types],
            list(range(len(types))),
        )
    marked = dict(zip(kept, marks, strict=True))
    declared = []
    for index, (known_name, shape, dtype) in enumerate(inputs):
        name = marked.get(index, {}).get("ttir.name") or known_name or f"arg{index}"
        symbols = [f"{name}_{axis}" if size is None else size for axis, size in enumerate(shape)]
        declared.append(Declared(str(name), symbols, dtype_of(dtype)))
    values = []
    for index, type in enumerate(bind_inputs(declared, examples, options)):
        weight = marked.get(index, {}).get("ttcore.argument_type") in ("parameter", "constant")
        values.append(
            graph.argument(declared[index].name, type, Role.PARAMETER if weight else Role.INPUT)
        )
    return leading + [values[index] for index in kept]
