"""Compiles and runs each cell, and compares its TTIR with the other cells' of its case."""

import math
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from fnmatch import fnmatchcase
from io import StringIO
from pathlib import Path

from ttweave.binary.weights import write_weights
from ttweave.canonical_ir import Graph, ops, print_graph
from ttweave.canonical_ir.types import F32, Array, tensor_type
from ttweave.compiler import Executable, compile_graph, read_graph
from ttweave.conformance.case import Case, Lacks
from ttweave.conformance.cases import FAMILIES
from ttweave.conformance.cases.disputes import DISPUTES
from ttweave.conformance.exports import Cells, Export, export_all
from ttweave.conformance.results import FRONTENDS, Cell, Row, Verdict
from ttweave.errors import CompileError
from ttweave.options import parse_options
from ttweave.tools.comparison import compare_outputs, default_tolerance

_NAMES = re.compile(r', ttir\.name = "[^"]*"| \{ttir\.name = "[^"]*"\}')


def chosen_cases(patterns: Sequence[str]) -> dict[str, list[Case]]:
    """By family, the cases whose name or family matches a pattern; all, if there is none."""
    chosen: dict[str, list[Case]] = {}
    unmatched = set(patterns)
    for family, cases in FAMILIES.items():
        for case in cases:
            matching = {p for p in patterns if fnmatchcase(case.name, p) or fnmatchcase(family, p)}
            unmatched -= matching
            if matching or not patterns:
                chosen.setdefault(family, []).append(case)
    if unmatched:
        raise CompileError(
            f"no case is named {min(unmatched)}; the families are {', '.join(FAMILIES)}"
        )
    return chosen


def _nothing() -> Graph:
    graph = Graph()
    graph.output(graph.argument("x", tensor_type((1,), F32)))
    return graph


def rows(patterns: Sequence[str], device: str, progress: Callable[[str], None]) -> Iterator[Row]:
    chosen = chosen_cases(patterns)
    # Without a device, one refusal says more than a failure in every cell.
    compile_graph(_nothing(), parse_options()).load(device)
    for family, cases in chosen.items():
        progress(f"exporting {family}")
        for case, exports in zip(cases, export_all(cases), strict=True):
            progress(f"{family}: {case.name}")
            yield judge(family, case, exports, device)


def anonymous_ttir(graph: Graph) -> str:
    return _NAMES.sub("", print_graph(graph, locations=False, stand_ins=False))


def judge(family: str, case: Case, exports: Cells, device: str) -> Row:
    trial = _Trial(case, exports, device)
    cells = {frontend: trial.cell(frontend) for frontend in FRONTENDS}
    return Row(family, case.name, cells, DISPUTES.get(case.name))


class _Trial:
    def __init__(self, case: Case, exports: Cells, device: str) -> None:
        self.exports, self.device, self.arrays = exports, device, case.arrays()
        pairs = zip(self.arrays.items(), case.inputs, strict=True)
        self.weights = {name: array for (name, array), given in pairs if given.is_weight}
        self.computed: dict[str, list[Array]] = {}

    def cell(self, frontend: str) -> Cell:
        export = self.exports[frontend]
        if isinstance(export, Lacks):
            return Cell(Verdict.INEXPRESSIBLE, f"lacks {export.what}")
        cell = Cell(Verdict.REFUSED)
        try:
            executable = self.compile(frontend, export, cell)
            results = self.run(executable, cell.ttir)
            self.compare(results, self.expected(export), executable, cell)
        except CompileError as error:
            cell.detail = str(error)
        return cell

    def compile(self, frontend: str, export: Export, cell: Cell) -> Executable:
        """Weights reach every frontend as `--weights` gives them."""
        with tempfile.TemporaryDirectory() as folder:
            path, weights = (
                Path(folder, "weights.safetensors"),
                {**self.weights, **export.constants},
            )
            write_weights(path, weights)
            options = parse_options(weights=path if weights else None)
            examples = list(self.arrays.values()) if frontend == "forge" else []
            graph = read_graph(export.model, examples, frontend, options)
        sources = (n.location.op for n in graph.nodes() if n.operands and n.op is not ops.OUTPUT)
        cell.source_ops = list(dict.fromkeys(filter(None, sources)))
        executable = compile_graph(graph, options)
        cell.ttir = anonymous_ttir(executable.graph)
        cell.ops = sorted({node.op.name for node in executable.graph.nodes()})
        return executable

    def run(self, executable: Executable, ttir: str) -> list[Array]:
        """A device runs each distinct program once, as it must build the kernels."""
        if self.device == "host" or ttir not in self.computed:
            model = executable.load(self.device)
            with redirect_stdout(StringIO()):
                self.computed[ttir] = model.run(*(self.arrays[port.name] for port in model.inputs))
        return self.computed[ttir]

    def expected(self, export: Export) -> list[Array]:
        """Forge's cell is held to Torch's results."""
        source = export if export.expected else self.exports["torch"]
        assert isinstance(source, Export)
        return source.expected or []

    def compare(
        self, results: list[Array], expected: list[Array], executable: Executable, cell: Cell
    ) -> None:
        found, wanted = (
            [f"{x.dtype}{list(x.shape)}" for x in side] for side in (results, expected)
        )
        if found != wanted:
            cell.verdict, cell.detail = Verdict.WRONG, f"gives {found}, not {wanted}"
            return
        outputs = compare_outputs([f"result {i}" for i in range(len(found))], results, expected)
        tolerance = default_tolerance(executable.graph, self.device)
        wrong = [output for output in outputs if not output.within(tolerance)]
        cell.verdict = Verdict.WRONG if wrong else Verdict.RIGHT
        cell.detail = "; ".join(f"{output.name}: {output.worst}" for output in wrong)
        error = max(output.worst.relative for output in outputs)
        cell.error = error if math.isfinite(error) else None
