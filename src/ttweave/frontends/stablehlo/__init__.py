"""StableHLO: text, bytecode, portable artifacts, `jax.export` results and JAX functions."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ttweave.canonical_ir import Graph, Role, Value
from ttweave.canonical_ir.random_keys import without_keys
from ttweave.canonical_ir.types import dtype_of
from ttweave.errors import CompileError
from ttweave.frontends import chips
from ttweave.frontends.inputs import Declared, bind_inputs
from ttweave.frontends.stablehlo import (
    collectives,
    control,
    indexing,
    pointwise,
    products,
    reductions,
    shapes,
    sorting,
)
from ttweave.frontends.stablehlo.converter import Importer, op_name
from ttweave.frontends.stablehlo.layout import find_layout
from ttweave.frontends.stablehlo.reference import run_source
from ttweave.frontends.stablehlo.sources import Source, open_source
from ttweave.frontends.stablehlo.steps import Block, Reader
from ttweave.options import Options

__all__ = [
    "collectives",
    "control",
    "indexing",
    "parse_once",
    "pointwise",
    "products",
    "read",
    "reductions",
    "run_source",
    "shapes",
    "sorting",
]

_WEIGHTS = ("parameter", "constant")


def parse_once(
    model: Any, example_inputs: Sequence[Any], _: Options
) -> tuple[Source, Sequence[Any]]:
    source = open_source(model, example_inputs)
    reader = source.reader or Reader(source.module, source.origin)
    return source._replace(reader=reader), example_inputs


def read(model: Any, example_inputs: Sequence[Any], options: Options) -> Graph:
    source = parse_once(model, example_inputs, options)[0].holding(options.state)
    reader = source.reader
    assert reader
    entry = reader.entry()
    main, graph = reader.function(entry), Graph(entry)
    importer = Importer(reader, graph, follow_sizes=options.linked)
    importer.refuse_unsupported(main)
    examples = () if source.origin == "function" else list(map(without_keys, example_inputs))
    graph.mesh, importer.replicas, presharded = find_layout(importer, main, options.mesh)
    arguments = _arguments(
        graph, source, main, _marks(reader, entry), examples, options, presharded
    )
    results = importer.run(main, arguments)
    described = reader.port_attributes(entry, "res_attrs", len(results))
    count = len(results) - len(source.written)
    for result, attrs in zip(results[:count], described, strict=False):
        name = attrs.get("ttir.name") or re.sub(r"^result$", "", attrs.get("jax.result_info", ""))
        for value in _flattened(result):
            graph.output(chips.joined(value) if presharded else value, name or None)
    for position, value in zip(source.written, results[count:], strict=True):
        graph.update(arguments[len(source.leading) + position], value)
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
    presharded: bool,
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
        sizes = chips.joined_shape(symbols, graph.mesh) if presharded else symbols
        declared.append(Declared(str(name), sizes, dtype_of(dtype)))
    values = []
    for index, type in enumerate(bind_inputs(declared, examples, options)):
        mark = marked.get(index, {})
        weight = mark.get("jax.const") or mark.get("ttcore.argument_type") in _WEIGHTS
        role = Role.PARAMETER if weight or index in source.held else Role.INPUT
        is_state = index in source.written or declared[index].name in options.state
        role = Role.STATE if is_state else role
        values.append(graph.argument(declared[index].name, type, role, source.held.get(index)))
        values[-1].attrs["argument"].may_change = index in source.held
        if index in source.refs:
            graph.origins[values[-1].attrs["argument"].name] = source.refs[index]
    if presharded:
        values = [chips.own_part(x, len(own[1])) for x, own in zip(values, inputs, strict=True)]
    return leading + [values[index] for index in kept]
