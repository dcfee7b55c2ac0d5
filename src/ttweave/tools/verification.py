"""`ttweave verify`: the compiled program against the source framework."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ttweave.canonical_ir import Graph, Value, evaluate
from ttweave.canonical_ir.types import Array
from ttweave.compiler import compile_graph, read_graph
from ttweave.device_ir.program import Port
from ttweave.frontends import as_model, find_frontend
from ttweave.options import Options, parse_options
from ttweave.runtime.transfer import checked
from ttweave.tools.comparison import Output, compare_outputs, default_tolerance
from ttweave.tools.faults import Fault, Search


@dataclass
class Verification:
    """On a mismatch, `stage` says where it arises. If that is in lowering or on the device, `alone`
    is the first op that is wrong on true inputs, and `carried` the first with errors carried on."""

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
            lines += [f"  row {index}: {row}" for index, row in enumerate(output.rows)]
        verdict = "agrees with" if self.agrees else "DIFFERS from"
        lines.append(f"{verdict} {self.reference}, at a relative tolerance of {self.tolerance:g}")
        findings = {
            "the difference arises in": self.stage,
            "first op that is wrong alone:": self.alone,
            "first op that is wrong with errors carried:": self.carried,
            "reproducer, for `ttweave verify op.ttir --inputs inputs.npz`, in": self.reproducer,
        }
        return "\n".join(lines + [f"{label} {found}" for label, found in findings.items() if found])


def _seeded(port: Port, rng: np.random.Generator) -> Array:
    """Indices cover their table. Other integers are 0 or 1, as a mask is, and mostly 1."""
    numbers: Any
    if port.dtype.is_float:
        numbers = rng.standard_normal(port.shape, np.float32)
        if (
            port.kind == "parameter"
        ):  # sized so that layers neither blow up nor take a negative root
            fan_in = port.shape[0] if len(port.shape) == 2 else np.prod(port.shape[1:])
            numbers = numbers / fan_in**0.5 if len(port.shape) > 1 else 0.5 + np.abs(numbers) / 10
    elif port.limits:
        numbers = rng.integers(
            0, int(min(port.limits[1], port.dtype.highest)), port.shape, endpoint=True
        )
    else:
        numbers = rng.random(port.shape) < 0.9
    return np.asarray(numbers).astype(port.dtype.numpy)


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
    named = {
        port.name: _seeded(port, rng) for port in loaded.inputs if port.name not in named
    } | named
    chosen.progress("running")
    results = loaded.run(**named)
    arrays = [checked(port, named[port.name]) for port in loaded.inputs]
    reference, expected = _reference(model, example_inputs, frontend, chosen, imported, arrays)
    report = Verification(
        reference, default_tolerance(executable.graph, device) if tolerance is None else tolerance
    )
    names = [port.name for port in loaded.outputs]
    report.outputs = compare_outputs(names, results, expected)
    if report.agrees:
        return report
    chosen.progress("looking for the cause")
    later = (
        "the optimiser" if chosen.precision == "source" else "the lower precision, or the optimiser"
    )
    for stage, graph in {"the frontend": imported, later: executable.graph}.items():
        evaluated = compare_outputs(names, evaluate(graph, *arrays), expected)
        if not all(output.within(report.tolerance) for output in evaluated):
            report.stage = stage
            return report
    given = dict(zip(_unbound(executable.graph), arrays, strict=True))
    search = Search(executable.graph, given, chosen, device, report.tolerance)
    folder = Path(reproducer) if reproducer else None
    report.stage = "lowering, or on the device"
    report.alone, report.carried = search.alone(folder), search.carried()
    report.reproducer = folder if report.alone else None
    return report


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
