"""Reads the models of one binary: each entry point at each of its sizes, with one state for all."""

import math
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from ttweave import dumps, frontends
from ttweave.binary.weights import same_bits
from ttweave.canonical_ir import Graph, Role
from ttweave.canonical_ir.types import Array
from ttweave.device_ir.program import MAIN, blaming, label_of
from ttweave.device_ir.sizes import Dimension
from ttweave.errors import CompileError, UnknownNamesError
from ttweave.options import Options
from ttweave.padding import find_dimension

MAX_PROGRAMS = 1024


class EntryPoint:
    """One model with its examples. It is parsed once, whatever the sizes that it is read at.
    `options` keep only the dimensions and inputs that this model has."""

    def __init__(self, name: str, given: Sequence[Any], frontend: str | None, options: Options):
        self.name, self.model, self.examples = name, frontends.as_model(given[0]), given[1:]
        self.options, self.frontend = replace(options, linked=True), frontend
        self.dimensions: list[Dimension] = []
        self._graphs: dict[Hashable, Graph] = {}
        self._read: frontends.Reading | None = None

    @property
    def sizes(self) -> dict[str, tuple[int, ...]]:
        return {name: (size,) for name, size in self.options.dim.items()} | {**self.options.sizes}

    def options_at(self, sizes: Mapping[str, int]) -> Options:
        return replace(self.options, dim={**self.options.dim, **sizes})

    def graph(self, sizes: Mapping[str, int]) -> Graph:
        options = self.options_at(sizes)
        if (key := (options.state, frozenset(options.dim.items()))) not in self._graphs:
            self._read = self._read or frontends.reading(
                self.model, self.examples, self.frontend, options
            )
            self._graphs[key] = self._read(options)
        return self._graphs[key]

    def drop_unknown_names(self) -> Iterator[tuple[UnknownNamesError, str]]:
        """Another entry point may have them."""
        while True:
            try:
                self.graph(next(self.combinations()))
                return
            except UnknownNamesError as error:
                fields = ("input",) if error.kind == "input" else ("dim", "sizes")
                kept: dict[str, Any] = {
                    field: {
                        n: v for n, v in vars(self.options)[field].items() if n not in error.names
                    }
                    for field in fields
                }
                before, self.options = self.options, replace(self.options, **kept)
                if before == self.options:
                    raise
                yield from ((error, name) for name in error.names)

    def combinations(self) -> Iterator[dict[str, int]]:
        listed = self.options.sizes
        return (dict(zip(listed, each, strict=True)) for each in product(*listed.values()))


@dataclass
class Variant:
    """An entry point at one size, which becomes the program `name`. State is the same in two
    variants if it has the same value in their `identities`."""

    name: str
    entry_point: EntryPoint
    sizes: dict[str, int]
    graph: Graph
    options: Options
    identities: dict[str, Hashable]

    @property
    def label(self) -> str:
        return label_of(self.entry_point.name, self.sizes)


def is_several(model: Any, options: Options) -> bool:
    return isinstance(model, Mapping) or bool(options.sizes or options.pad)


def read_variants(
    model: Any, examples: Sequence[Any], frontend: str | None, options: Options
) -> list[Variant]:
    given = _named(model, examples)
    if len(given) * math.prod(map(len, options.sizes.values())) > MAX_PROGRAMS:
        raise CompileError(f"a binary may hold {MAX_PROGRAMS} programs; give fewer sizes")
    entry_points = [EntryPoint(name, each, frontend, options) for name, each in given.items()]
    if options.dump_ir:
        dumps.clear_dumps(options.dump_ir, *(each.model for each in entry_points))
    options.progress("reading")
    _share_names(entry_points)
    _share_state(entry_points)
    by_name, variants = _known_by_name(entry_points), dict[str, Variant]()
    for entry_point in entry_points:
        for sizes in entry_point.combinations():
            name = "_".join([entry_point.name, *map(str, sizes.values())])
            while name in variants or (sizes and name in given):
                name += "_"
            with blaming(label_of(entry_point.name, sizes)):
                graph = entry_point.graph(sizes)
            folder = options.dump_ir and dumps.program_folder(options.dump_ir, name)
            dumps.dump(folder, dumps.IMPORTED, graph)
            own = replace(entry_point.options_at(sizes), dump_ir=folder)
            identities = {n: _identity(graph, n, by_name) for n in _state_of(graph)}
            variants[name] = Variant(name, entry_point, sizes, graph, own, identities)
        with blaming(entry_point.name):
            _find_dimensions(entry_point)
    _require_padded(entry_points, options)
    return list(variants.values())


def _named(model: Any, examples: Sequence[Any]) -> dict[str, Sequence[Any]]:
    """Each entry point's model, followed by its examples."""
    if not isinstance(model, Mapping):
        return {MAIN: (model, *examples)}
    form = '{"prefill": (model, ids), "decode": (model, token)}'
    if examples or not model:
        raise CompileError(f"give each entry point with its own example inputs, as in {form}")
    named: dict[str, Sequence[Any]] = {}
    for name, given in model.items():
        if not isinstance(name, str) or not re.fullmatch("[A-Za-z_][A-Za-z0-9_]{0,63}", name):
            raise CompileError(
                f"an entry point's name must have up to 64 ASCII letters, digits and underscores, "
                f"and start with no digit; got {name!r:.80}"
            )
        named[name] = given if isinstance(given, tuple | list) else (given,)
        if not named[name] or isinstance(named[name][0], Mapping):
            raise CompileError(f"entry point {name} needs a model, as in {form}")
    return named


def _share_names(entry_points: Sequence[EntryPoint]) -> None:
    """A dimension or an input must be known to at least one entry point."""
    lacking: dict[tuple[str, str], list[UnknownNamesError]] = {}
    for entry_point in entry_points:
        with blaming(entry_point.name):
            for error, name in entry_point.drop_unknown_names():
                (errors := lacking.setdefault((error.kind, name), [])).append(error)
                if len(errors) == len(entry_points):
                    raise error


def _first_graph(entry_point: EntryPoint) -> Graph:
    return entry_point.graph(next(entry_point.combinations()))


def _state_of(graph: Graph) -> dict[str, Array | None]:
    declared = (value.attrs["argument"] for value in graph.arguments)
    return {argument.name: argument.data for argument in declared if argument.role is Role.STATE}


def _known_by_name(entry_points: Sequence[EntryPoint]) -> set[str]:
    """A file cannot say which object a buffer was, so there its name counts."""
    origins = (each for e in entry_points for each in _first_graph(e).origins.items())
    return {name for name, origin in origins if origin.identity is None}


def _identity(graph: Graph, name: str, by_name: set[str]) -> Hashable:
    return name if name in by_name or name not in graph.origins else graph.origins[name].identity


def _share_state(entry_points: Sequence[EntryPoint]) -> None:
    """An entry point that only reads what another writes is read again, and takes it for state."""
    by_name, graphs = _known_by_name(entry_points), list(map(_first_graph, entry_points))
    written = {
        _identity(graph, name, by_name): first
        for graph in graphs
        for name, first in _state_of(graph).items()
    }
    for entry_point, graph in zip(entry_points, graphs, strict=True):
        state = {
            name
            for name in graph.origins.keys() - _state_of(graph).keys()
            if (first := written.get(_identity(graph, name, by_name))) is not None
            and (name not in by_name or same_bits(first, graph.origins[name].data))
        }
        entry_point.options = replace(entry_point.options, state=frozenset(state))
        with blaming(entry_point.name):
            _first_graph(entry_point)


def _find_dimensions(entry_point: EntryPoint) -> None:
    sizes, fills = entry_point.sizes, entry_point.options.pad
    entry_point.dimensions = [find_dimension(n, sizes, fills, entry_point.graph) for n in sizes]


def _require_padded(entry_points: Sequence[EntryPoint], options: Options) -> None:
    dimensions = [each for entry_point in entry_points for each in entry_point.dimensions]
    for name in options.pad:
        own = [each for each in dimensions if name in dict(each.inputs)]
        if not own:
            known = sorted({name for each in dimensions for name, _ in each.inputs})
            raise CompileError(
                f"there is no input {name} to pad; the inputs with a size from --dim are "
                f"{', '.join(known) or 'none'}"
            )
        if all(each.obstacle for each in own):
            raise CompileError(
                f"input {name} cannot be padded along {own[0].name}, because {own[0].obstacle}"
            )
