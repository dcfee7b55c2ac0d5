"""Finds the op whose compiled form departs from its own definition in NumPy."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ttweave.canonical_ir import Graph, Role, Value, ops, print_graph
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.evaluation import compute
from ttweave.canonical_ir.graph import post_order
from ttweave.canonical_ir.types import Array
from ttweave.compiler import compile_graph
from ttweave.device_ir.program import Port, Program
from ttweave.errors import Location
from ttweave.files import reporting, write_bytes
from ttweave.options import Options
from ttweave.runtime.archives import write_arrays
from ttweave.tools.comparison import Difference, difference


class Fault(NamedTuple):
    op: str
    location: Location
    difference: Difference
    node: Value
    region: str = ""
    """That of the kernel of our own which gave the result, if one did."""

    def __str__(self) -> str:
        kernel = f"; it ran in the kernel {self.region}" if self.region else ""
        return f"{self.op}, from {self.location}: {self.difference}{kernel}"


def _region(program: Program, result: Port) -> str:
    tensor = None if result.slot is None else program.outputs[result.slot]
    for step in reversed(program.instructions):
        if tensor in step.outputs:
            if not step.op.is_view(step):
                return str(step.attrs["program"].region) if "program" in step.attrs else ""
            tensor = step.inputs[0]
    return ""


@dataclass
class Search:
    """Compiles parts of `graph` with `options`. `given` has an array for each argument that has no
    data of its own."""

    graph: Graph
    given: dict[Value, Array]
    options: Options
    device: str
    tolerance: float

    def __post_init__(self) -> None:
        nodes = post_order(root.operands[0] for root in self.graph.outputs)
        self.truth = dict(zip(nodes, compute(nodes, self.given), strict=True))
        self.nodes = [node for node in nodes if node.operands and not isinstance(node.type, tuple)]
        self.options = replace(self.options, dump_ir=None, progress=lambda _: None)

    def extract(
        self, results: Sequence[Value], leaves: Sequence[Value]
    ) -> tuple[Graph, list[Array]]:
        """The part of the graph between the leaves and the results, and its inputs."""
        part, copies = Graph(), {}
        part.highest_precision = self.graph.highest_precision
        arrays: list[Array] = []
        for node in (*leaves, *post_order(results, leaves)):
            part.location = node.location
            if node.op is ops.ARGUMENT or node in leaves:
                role = Role.PARAMETER if node.static else Role.INPUT
                copies[node] = part.argument(f"input{len(arrays)}", node.type, role)
                arrays.append(self.truth[node])
            else:
                copies[node] = part.apply(node.op, [copies[o] for o in node.operands], node.attrs)
        for result in results:
            part.output(copies[result])
        return part, arrays

    def worst(self, results: Sequence[Value], leaves: Sequence[Value] = ()) -> Fault | None:
        part, arrays = self.extract(results, leaves)
        executable = compile_graph(part, self.options)
        computed, program = executable.load(self.device).run(*arrays), executable.module.entry
        for node, array, port in zip(results, computed, program.results, strict=False):
            if not (found := difference(array, self.truth[node])).within(self.tolerance):
                return Fault(str(node.op), node.location, found, node, _region(program, port))
        return None

    @staticmethod
    def operands(node: Value) -> list[Value]:
        source = node.operands[0] if node.op is ops.RESULT else node
        return [
            o for o in dict.fromkeys(source.operands) if tt.unbroadcast(o).op is not ops.CONSTANT
        ]

    def alone(self) -> Fault | None:
        """The first op that is wrong on true inputs."""
        faults = (self.worst([node], self.operands(node)) for node in self.nodes)
        return next(filter(None, faults), None)

    def leaves_around(self, node: Value) -> list[Value]:
        """The nearest true values from which the node comes out wrong. A fault in a fusion, or a
        loss of precision, takes more than one op."""
        inside, leaves, depth = {node}, self.operands(node), 1
        while any(leaf.operands for leaf in leaves) and not self.worst([node], leaves):
            for _ in range(depth):
                inside.update(leaf for leaf in leaves if leaf.operands)
                deeper = (
                    o for leaf in leaves for o in (self.operands(leaf) if leaf.operands else [leaf])
                )
                leaves = [leaf for leaf in dict.fromkeys(deeper) if leaf not in inside]
            depth *= 2
        return leaves

    def write(self, node: Value, folder: Path) -> None:
        """A reproducer: the node, as little before it as it needs, and the inputs of that."""
        part, arrays = self.extract([node], self.leaves_around(node))
        with reporting("create", folder):
            folder.mkdir(parents=True, exist_ok=True)
        write_bytes(folder / "op.ttir", print_graph(part).encode())
        write_arrays(folder / "inputs.npz", {f"input{i}": array for i, array in enumerate(arrays)})

    def carried(self) -> Fault | None:
        """The first op after which something that is still needed is wrong, by bisection."""
        last_use = {
            operand: i for i, node in enumerate(self.nodes) for operand in self.operands(node)
        }
        last_use |= {root.operands[0]: len(self.nodes) for root in self.graph.outputs}

        def fault_after(index: int) -> Fault | None:
            live = [node for node in self.nodes[: index + 1] if last_use.get(node, 0) > index]
            return self.worst(live[::-1])

        first = bisect_left(
            range(len(self.nodes)), True, key=lambda index: bool(fault_after(index))
        )
        return fault_after(first) if first < len(self.nodes) else None
