"""`ttweave verify`: the compiled program against the source framework."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from textwrap import indent
from typing import Any, NamedTuple

import numpy as np

from ttweave.canonical_ir import Graph, Value, evaluate
from ttweave.canonical_ir.mesh import ONE_CHIP
from ttweave.canonical_ir.types import Array
from ttweave.compiler import Executable, compile_graph, compile_variants, optimized, read_graph
from ttweave.device_ir.program import MAIN, Program, chosen_name, label_of
from ttweave.device_ir.sizes import Choice
from ttweave.entry_points import Variant, is_several, read_variants
from ttweave.frontends import as_model, find_frontend
from ttweave.options import Options, parse_options
from ttweave.runtime import Model
from ttweave.runtime.transfer import as_array, checked, converted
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

    @property
    def verdict(self) -> str:
        verb = "agrees with" if self.agrees else "DIFFERS from"
        return f"{verb} {self.reference}, at a relative tolerance of {self.tolerance:g}"

    def __str__(self) -> str:
        lines = []
        for output in self.outputs:
            lines.append(f"{output.name}: {output.whole}")
            lines += [f"  row {index}: {output.rows[index]}" for index in output.worst_rows()]
        lines.append(self.verdict)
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


@dataclass
class Verifications:
    """Those of a binary's programs, and of a padded call of each entry point, by their labels."""

    calls: dict[str, Verification]

    @property
    def agrees(self) -> bool:
        return all(each.agrees for each in self.calls.values())

    def __str__(self) -> str:
        """Only a call that differs is shown in full."""
        lines = []
        for label, each in self.calls.items():
            lines.append(one_line(f"{label}: {each.verdict if each.agrees else ''}".strip()))
            lines += [] if each.agrees else [indent(str(each), "  ")]
        return "\n".join(lines)


class _Call(NamedTuple):
    """What is compared. `imported` is the source's graph for these options, and `final` the
    optimised one. A call that is padded has no `final` of its own."""

    model: Any
    examples: Sequence[Any]
    options: Options
    imported: Graph
    final: Graph | None
    loaded: Model
    inputs: dict[str, Any]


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
    program: str | None = None,
    **options: Any,
) -> Verification | Verifications:
    """Compiles as `compile` does, and runs both on `inputs` by name, or on seeded ones.

    Forge files and TTIR have no framework to run them; their reference is the imported graph.
    Each size of each entry point is compared, or only those that `program` and `inputs` select.
    """
    chosen, model = parse_options(**options), as_model(model)
    rng, given = np.random.default_rng(seed), dict(inputs or {})
    folder = Path(reproducer) if reproducer else None
    if not is_several(model, chosen):
        chosen_name([MAIN], program)
        imported = read_graph(model, example_inputs, frontend, chosen)
        executable = compile_graph(imported.copy(), chosen)
        named = _filled(executable, executable.module.entry, given, rng)
        final, loaded = executable.graph, executable.load(device)
        call = _Call(model, example_inputs, chosen, imported, final, loaded, named)
        return _compared(call, frontend, _tolerance(tolerance, executable, device, chosen), folder)
    variants = read_variants(model, example_inputs, frontend, chosen)
    executable = compile_variants([replace(v, graph=v.graph.copy()) for v in variants], chosen)
    names = [chosen_name([*executable], program)] if program or given else [*executable]
    loaded, report = executable.load(device), Verifications({})
    for name in names:
        own = [variant for variant in variants if variant.entry_point.name == name]
        for label, call in _calls(own, executable, loaded[name], given, rng):
            loaded.reset_state()
            allowed = _tolerance(tolerance, executable, device, chosen)
            report.calls[label] = found = _compared(call, frontend, allowed, folder)
            folder = None if found.reproducer else folder
    return report


def _tolerance(given: float | None, executable: Executable, device: str, options: Options) -> float:
    defaults = (
        default_tolerance(graph, device, options.precision) for graph in executable.graphs.values()
    )
    return max(defaults) if given is None else given


def _filled(
    executable: Executable, program: Program, given: dict[str, Any], rng: np.random.Generator
) -> dict[str, Any]:
    ports = [port for port in program.arguments if not port.stored]
    known = {port.name: checked(port, given[port.name]) for port in ports if port.name in given}
    stored = {port.name: executable.weights[port.name] for port in program.arguments if port.stored}
    return seeded_inputs(program, stored | known, rng) | given


def _calls(
    variants: Sequence[Variant],
    executable: Executable,
    loaded: Model,
    given: dict[str, Any],
    rng: np.random.Generator,
) -> Iterator[tuple[str, _Call]]:
    """Those of one entry point."""
    source, entry_point = variants[0].entry_point, loaded.entry_point
    if given:
        shapes = {name: np.shape(given[name]) for name in given if name in entry_point.ports}
        choices = [entry_point.choose(shapes)]
    else:
        choices = [*map(Choice, range(len(variants))), *_padded_choice(variants)]
    for number, padded in choices:
        variant = variants[number]
        named = _filled(executable, executable.module.programs[variant.name], {}, rng)
        for dimension, size, _ in padded:
            named |= {n: named[n].take(np.arange(size), axis) for n, axis in dimension.inputs}
        sizes = variant.sizes | {dimension.name: size for dimension, size, _ in padded}
        final = None if padded else executable.graphs[variant.name]
        options, imported = source.options_at(sizes), source.graph(sizes)
        yield (
            label_of(source.name, sizes) + ", padded" * bool(padded),
            _Call(source.model, source.examples, options, imported, final, loaded, named | given),
        )


def _padded_choice(variants: Sequence[Variant]) -> Iterator[Choice]:
    """Each dimension that can be padded lies halfway up to the first size that takes padding."""
    padded, sizes = [], dict(variants[0].sizes)
    for each in variants[0].entry_point.dimensions:
        steps = pairwise([each.lowest - 1, *(size for size in each.sizes if size >= each.lowest)])
        gaps = [(low, high) for low, high in steps if high - low > 1 and not each.obstacle]
        for low, high in gaps[:1]:
            padded.append((each, (low + high) // 2, high))
            sizes |= {each.name: high} if each.name in sizes else {}
    if padded:
        yield Choice([variant.sizes for variant in variants].index(sizes), padded)


def _compared(
    call: _Call, frontend: str | None, tolerance: float, reproducer: Path | None
) -> Verification:
    model, examples, chosen, imported, final, loaded, named = call
    chosen.progress("running")
    results, device = loaded.run(**named), loaded.device
    ports = loaded.entry_point.ports.values()
    arrays = [converted(port, as_array(port.name, named[port.name])) for port in ports]
    reference, expected = _reference(model, examples, frontend, chosen, imported, arrays)
    report = Verification(reference, tolerance)
    names = [port.name for port in loaded.outputs]
    report.outputs = compare_outputs(names, results, expected)
    if report.agrees:
        return report
    if final is None:
        report.stage = "the padding, if the size that it is padded to agrees"
        return report
    chosen.progress("looking for the cause")

    def explains(graph: Graph) -> bool:
        evaluated = compare_outputs(names, evaluate(graph, *arrays), expected)
        return not all(output.within(report.tolerance) for output in evaluated)

    report.stage, sound, suspect = _stage(imported, final, chosen, explains)
    if sound and final.mesh == ONE_CHIP:  # on a mesh, an op cannot be run alone
        bound = dict(zip(_unbound(sound), arrays, strict=True))
        search = Search(sound, bound, suspect, device, report.tolerance)
        report.alone, report.carried = search.alone(), search.carried()
        if reproducer and (fault := report.alone or report.carried):
            report.reproducer = reproducer
            search.write(fault.node, report.reproducer)
    return report


def _stage(
    imported: Graph, final: Graph, options: Options, is_wrong: Callable[[Graph], bool]
) -> tuple[str, Graph | None, Options]:
    """The first stage whose graph is wrong in NumPy, the sound graph before it, and the options
    that take parts of that one through the stage."""
    exact = replace(options, precision="source") if options.narrows else options
    if is_wrong(imported):
        return "the frontend", None, options
    if not is_wrong(final):
        return "lowering, or on the device", final, exact
    if options.narrows and not is_wrong(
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
