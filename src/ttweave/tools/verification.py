"""`ttweave verify`: the compiled program against the source framework."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ttweave.canonical_ir import Graph, Value, evaluate
from ttweave.canonical_ir.mesh import ONE_CHIP
from ttweave.canonical_ir.types import Array
from ttweave.compiler import compile_graph, optimized, read_graph
from ttweave.frontends import as_model, find_frontend
from ttweave.options import Options, parse_options
from ttweave.runtime.transfer import checked
from ttweave.tools.comparison import Output, compare_outputs, default_tolerance
from ttweave.tools.faults import Fault, Search
from ttweave.tools.inspection import one_line
from ttweave.tools.seeding import seeded_inputs


@dataclass
class Verification:
    """On a mismatch, `stage` says where it arises. Unless that is the frontend, `alone` is the
    first op that is wrong on true inputs, and `carried` the first with errors carried on."""

    reference: str
    tolerance: float
    outputs: list[Output] = field(default_factory=list)
    stage: str | None = None
    alone: Fault | None = None
    carried: Fault | None = None
    reproducer: Path | None = None

    @property
    def agrees(self) -> bool:
        return all(output.within(self.tolerance) for output in self.outputs)

    def __str__(self) -> str:
        lines = []
        for output in self.outputs:
            lines.append(f"{output.name}: {output.whole}")
            lines += [f"  row {index}: {output.rows[index]}" for index in output.worst_rows()]
        verdict = "agrees with" if self.agrees else "DIFFERS from"
        lines.append(f"{verdict} {self.reference}, at a relative tolerance of {self.tolerance:g}")
        findings = {
            "the difference arises in": self.stage,
            "first op that is wrong alone:": self.alone,
            "first op that is wrong with errors carried:": self.carried,
            "reproducer, for `ttweave verify op.ttir --inputs inputs.npz` with these options, in": (
                self.reproducer
            ),
        }
        lines += [f"{label} {found}" for label, found in findings.items() if found]
        return "\n".join(map(one_line, lines))


def _unbound(graph: Graph) -> list[Value]:
    return [argument for argument in graph.arguments if argument.attrs["argument"].data is None]


def verify(
    model: Any,
    *example_inputs: Any,
    frontend: str | None = None,
    inputs: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str = "host",
    tolerance: float | None = None,
    reproducer: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Verification:
    """Compiles as `compile` does, and runs both on `inputs` by name, or on seeded ones.

    Forge files and TTIR have no framework to run them; their reference is the imported graph.
    """
    chosen, model = parse_options(**options), as_model(model)
    imported = read_graph(model, example_inputs, frontend, chosen)
    executable = compile_graph(imported.copy(), chosen)
    loaded, rng, named = executable.load(device), np.random.default_rng(seed), dict(inputs or {})
    ports = [port for port in executable.module.entry.arguments if not port.stored]
    given = {port.name: checked(port, named[port.name]) for port in ports if port.name in named}
    named = seeded_inputs(executable.module.entry, {**executable.weights, **given}, rng) | named
    chosen.progress("running")
    results = loaded.run(**named)
    arrays = [checked(port, named[port.name]) for port in ports]
    reference, expected = _reference(model, example_inputs, frontend, chosen, imported, arrays)
    report = Verification(
        reference, default_tolerance(executable.graph, device) if tolerance is None else tolerance
    )
    names = [port.name for port in loaded.outputs]
    report.outputs = compare_outputs(names, results, expected)
    if report.agrees:
        return report
    chosen.progress("looking for the cause")

    def explains(graph: Graph) -> bool:
        evaluated = compare_outputs(names, evaluate(graph, *arrays), expected)
        return not all(output.within(report.tolerance) for output in evaluated)

    report.stage, sound, suspect = _stage(imported, executable.graph, chosen, explains)
    if sound and executable.graph.mesh == ONE_CHIP:  # on a mesh, an op cannot be run alone
        bound = dict(zip(_unbound(sound), arrays, strict=True))
        search = Search(sound, bound, suspect, device, report.tolerance)
        report.alone, report.carried = search.alone(), search.carried()
        if reproducer and (fault := report.alone or report.carried):
            report.reproducer = Path(reproducer)
            search.write(fault.node, report.reproducer)
    return report


def _stage(
    imported: Graph, final: Graph, options: Options, is_wrong: Callable[[Graph], bool]
) -> tuple[str, Graph | None, Options]:
    """The first stage whose graph is wrong in NumPy, the sound graph before it, and the options
    that take parts of that one through the stage."""
    exact = replace(options, precision="source")
    if is_wrong(imported):
        return "the frontend", None, options
    if not is_wrong(final):
        return "lowering, or on the device", final, exact
    if options.precision != "source" and not is_wrong(
        wide := optimized(imported.copy(), replace(exact, mesh=None))
    ):
        return "the lower precision", wide, options
    return "the optimiser", imported, exact


def _reference(
    model: Any,
    examples: Sequence[Any],
    frontend: str | None,
    options: Options,
    imported: Graph,
    arrays: list[Array],
) -> tuple[str, list[Array]]:
    source = find_frontend(model, frontend)
    if not source.runs_source():
        return "the imported graph in NumPy", evaluate(imported, *arrays)
    return f"its {source.name} source", source.call("run_source", model, examples, options, arrays)
