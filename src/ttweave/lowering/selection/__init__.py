"""Turns a graph of kernels into TT-NN instructions, choosing each tensor's form."""

from ttweave.canonical_ir import Value
from ttweave.device_ir.chip import Chip
from ttweave.device_ir.host_checks import arguments_read
from ttweave.device_ir.program import MAIN, Program
from ttweave.errors import CompileError, Location, unsupported
from ttweave.lowering import signature
from ttweave.lowering.compilation import Compilation
from ttweave.lowering.programs import without_dead_code
from ttweave.lowering.selection import (
    collectives,
    generated,
    layers,
    movement,
    neural,
    pointwise,
    windows,
)
from ttweave.lowering.selection.forms import Emitter, constants_fit_the_binary
from ttweave.lowering.selection.table import SELECTORS

__all__ = [
    "SELECTORS",
    "collectives",
    "generated",
    "layers",
    "movement",
    "neural",
    "pointwise",
    "select",
    "windows",
]


def select(c: Compilation) -> None:
    """Adds the graph to the module, as an entry."""
    graph, module = c.graph, c.module
    nodes = graph.nodes()
    emitter = Emitter(
        Chip.of(module.system),
        digits=c.digits,
        block_weights=c.options.precision == "bfp8",
        embeds_constants=not c.options.linked and constants_fit_the_binary(nodes),
        is_planned=c.options.opt_level >= 2,
    )
    signature.declare_state(graph, emitter)
    _emit([node for node in nodes if node.op.pure and node.operands], emitter)
    results, outputs = signature.bind_results(graph, c.results, emitter, c.options.donated)
    on_host = arguments_read(c.steps) | c.nan_checks.names
    arguments, inputs, c.weights = signature.bind_arguments(graph, emitter, on_host)
    instructions = without_dead_code(emitter.instructions, outputs)
    module.add(
        Program(MAIN, inputs, outputs, instructions, True, arguments, results, c.steps, c.checks)
    )
    module.programs[MAIN].nan_checks = c.nan_checks
    module.add_notes(graph.notes)
    module.mesh, module.compiled_in = graph.mesh, sorted(graph.compiled_in)


def _emit(nodes: list[Value], emitter: Emitter) -> None:
    if left := [node for node in nodes if node.op not in SELECTORS]:
        signature.refuse_float64(*left)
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
