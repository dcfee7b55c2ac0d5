"""From canonical TTIR to a TT-NN module."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from ttweave.canonical_ir import Graph, Value
from ttweave.canonical_ir.mesh import ONE_CHIP
from ttweave.canonical_ir.types import Array
from ttweave.device_ir import ops
from ttweave.device_ir.host_checks import arguments_read
from ttweave.device_ir.program import Module, Program
from ttweave.errors import CompileError, Location, unsupported
from ttweave.lowering import mesh, signature
from ttweave.lowering.checks import place_checks
from ttweave.lowering.legalize import legalize
from ttweave.lowering.overflow import assert_no_overflow
from ttweave.lowering.planning import plan
from ttweave.lowering.programs import (
    add_deallocations,
    reshape_pooled,
    split_cached,
    without_dead_code,
)
from ttweave.lowering.selection import SELECTORS, Emitter
from ttweave.options import Options


def lower(
    source: Graph, system: dict[str, Any], options: Options, show: Callable[[Graph], None]
) -> tuple[Module, dict[str, Array]]:
    """The module and its weights by name. `source` stays as it is; `show` sees the kernel graph."""
    graph, steps, checks = place_checks(source)
    if source.mesh != ONE_CHIP:
        graph, system = mesh.local_graph(graph), mesh.system_of(source.mesh, system, options)
    results = signature.declare_results(graph)
    assert_no_overflow(graph)
    wide = legalize(graph, fuse=options.opt_level > 0, lacking=options.lacking)
    show(graph)
    emitter = Emitter(wide, block_weights=options.precision == "bfp8")
    signature.declare_state(graph, emitter)
    _select([node for node in graph.nodes() if node.op.pure and node.operands], emitter)
    ports, outputs = signature.bind_results(graph, results, emitter)
    instructions = without_dead_code(emitter.instructions, outputs)
    arguments, inputs, weights = signature.bind_arguments(graph, emitter, arguments_read(steps))
    main = Program("main", inputs, outputs, instructions)
    module = Module(main, split_cached(main), arguments, ports, system, mesh=graph.mesh)
    module.steps, module.checks = steps, checks
    module.compiled_in = sorted(graph.compiled_in)
    notes: list[tuple[str, Location]] = source.notes + graph.memo.get("notes", [])
    if options.opt_level == 2:
        options.progress("planning memory")
        notes += plan(module)
    first = dict(reversed(notes))
    module.notes = [
        (text, count, str(first[text]))
        for text, count in Counter(text for text, _ in notes).items()
    ]
    for program in module.programs:
        reshape_pooled(program)
        add_deallocations(program)
        _check_legal(program)
    return module, weights


def _select(nodes: list[Value], emitter: Emitter) -> None:
    if left := [node for node in nodes if node.op not in SELECTORS]:
        for node in left:
            signature.refuse_float64(node)
        raise unsupported(
            Location(
                f"{node.location.op} ({node.op} on {node.operands[0].type})", node.location.place
            )
            for node in left
        )
    for node in nodes:
        emitter.location = node.location
        try:
            if (tensor := SELECTORS[node.op](emitter, node)) is not None:
                emitter.define(node, tensor)
        except CompileError as error:
            raise error.at(node.location) from None


def _check_legal(program: Program) -> None:
    for instruction in program.instructions:
        if reason := ops.violation(instruction):
            raise CompileError(f"no legal TT-NN form was found: {reason}", instruction.location)
