"""Finds the axes that each dimension of an entry point has, and whether a call may be padded."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import product

from ttweave.canonical_ir import Graph, Role, Value
from ttweave.canonical_ir.graph import number
from ttweave.canonical_ir.types import Shape
from ttweave.device_ir.sizes import Dimension
from ttweave.errors import CompileError, Location
from ttweave.optimize.batch.rows import RowProof, RowsDifferError

type Read = Callable[[Mapping[str, int]], Graph]
"""Gives the imported graph at any sizes, or raises `CompileError` if the model refuses them."""
type _Line = dict[int, Graph]
"""The graph at several sizes of one dimension, while the others keep theirs."""


def find_dimension(
    name: str, sizes: Mapping[str, tuple[int, ...]], fills: Mapping[str, float], read: Read
) -> Dimension:
    own, others = sizes[name], {n: each for n, each in sizes.items() if n != name}
    places = [dict(zip(others, each, strict=True)) for each in product(*others.values())]
    lines = [{size: read(place | {name: size}) for size in own} for place in places]

    def add(size: int, count: int = 1) -> bool:
        """Reads the model at one more size, for the first few lines."""
        try:
            for place, line in zip(places[:count], lines, strict=False):
                line[size] = read(place | {name: size})
        except CompileError:
            return False
        return True

    if len(own) == 1 and not (fills and own[0] > 1 and add(own[0] - 1)):
        return Dimension(name, own, obstacle="it has only one size")
    lowest = 1 if 1 in own or add(1) else max(1, own[0])
    inputs, outputs, obstacle = _axes(lines)
    found = Dimension(name, own, inputs, outputs, lowest, obstacle=obstacle)
    if obstacle or set(own) >= set(range(lowest, own[-1])):
        return found
    if sum(size > 1 for size in own) < 2:
        any(add(size, len(lines)) for size in (2, own[-1] - 1, own[-1] + 1) if size not in own)
    if not (obstacle := _unproved(lines, inputs)):
        return found
    if named := {n: _fill(lines[0][own[0]], n, fills[n]) for n, _ in inputs if n in fills}:
        return found._replace(fills=named)
    advice = "if a fill makes padding harmless, compile with --pad INPUT=FILL"
    return found._replace(obstacle=f"{obstacle}; {advice}")


def _inputs(graph: Graph) -> dict[str, Value]:
    declared = ((value.attrs["argument"], value) for value in graph.arguments)
    return {a.name: value for a, value in declared if a.data is None and a.role is not Role.STATE}


def _shapes(graph: Graph) -> dict[str | int, Shape]:
    inputs = {name: value.shape for name, value in _inputs(graph).items()}
    return {**inputs, **{index: root.shape for index, root in enumerate(graph.outputs)}}  # type: ignore[dict-item]


def _axes(lines: list[_Line]) -> tuple[list[tuple[str, int]], list[tuple[int, int]], str]:
    """The axes whose size is the dimension's, and why others stand in the way of padding."""
    shapes = [{size: _shapes(graph) for size, graph in line.items()} for line in lines]
    every = [pair for line in shapes for pair in line.items()]
    inputs, outputs, obstacle = [], [], ""
    for port, shape in every[0][1].items():
        what = f"input {port}" if isinstance(port, str) else f"result {port}"
        if any(port not in own or len(own[port]) != len(shape) for _, own in every):
            obstacle = obstacle or f"the rank of {what} depends on its size"
            continue
        for axis in range(len(shape)):
            if all(len({own[port][axis] for own in line.values()}) == 1 for line in shapes):
                continue
            if any(own[port][axis] != size for size, own in every):
                obstacle = obstacle or f"axis {axis} of {what} follows it, but has another size"
            elif isinstance(port, str):
                inputs.append((port, axis))
            else:
                outputs.append((port, axis))
    return inputs, outputs, obstacle


def _unproved(lines: list[_Line], inputs: list[tuple[str, int]]) -> str:
    """Why padding with copies of a row may change a result, if it may."""
    if len(axes := dict(inputs)) < len(inputs):
        return "an input has it on two axes"
    for line in lines:
        graphs = {size: graph for size, graph in line.items() if size > 1}
        if len(graphs) < 2:
            return "the model takes no second size to compare with"
        if any(graph.size_uses is None for graph in graphs.values()):
            return "the model's format does not show what it does with the size"
        proof = RowProof(axes)
        try:
            for size, graph in graphs.items():
                proof.show(graph, size)
        except RowsDifferError as error:
            return str(error)
        for location in _varying_uses(graphs):
            return f"{location} computes with its size"
    return ""


def _varying_uses(line: _Line) -> Iterator[Location]:
    seen: dict[Location, list[Hashable]] = {}
    for graph in line.values():
        own: dict[Location, list[Hashable]] = {}
        for location, numbers in graph.size_uses or ():
            own.setdefault(location, []).append(numbers)
        yield from (place for place, uses in own.items() if seen.setdefault(place, uses) != uses)


def _fill(graph: Graph, name: str, fill: float) -> float:
    try:
        number(fill, _inputs(graph)[name].dtype)
    except CompileError as error:
        raise CompileError(f"input {name} cannot be padded: {error.reason}") from None
    return fill
