"""The matrix as a terminal table and as JSON."""

import json
import os
from collections import Counter
from dataclasses import asdict, dataclass
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

from ttweave.conformance.op_table import write_op_table
from ttweave.conformance.page import write_page
from ttweave.conformance.results import FRONTENDS, Row, Verdict
from ttweave.files import write_bytes

type PathLike = str | os.PathLike[str]
_PACKAGES = ("ttweave", "jax", "torch", "onnx", "onnxscript", "onnxruntime")


@dataclass
class Report:
    device: str
    rows: list[Row]

    @property
    def passes(self) -> bool:
        """Every value is right, and TTIR differs only where the frameworks do."""
        return not any(row.failed or row.unexplained for row in self.rows)

    @property
    def counts(self) -> dict[str, int]:
        verdicts = Counter(cell.verdict for row in self.rows for cell in row.cells.values())
        comparable = [row for row in self.rows if row.comparable]
        return {
            "cases": len(self.rows),
            "comparable": len(comparable),
            "same": sum(1 for row in comparable if row.same),
            "disputed": sum(1 for row in comparable if not (row.same or row.unexplained)),
            **{verdict.value: verdicts[verdict] for verdict in Verdict},
        }

    @property
    def summary(self) -> list[str]:
        n = self.counts
        expressible, different = n["right"] + n["wrong"] + n["refused"], n["comparable"] - n["same"]
        lines = [
            f"{n['cases']} cases, {'on the host' if self.device == 'host' else 'on TT-NN'}: "
            f"{'passed' if self.passes else 'FAILED'}",
            f"Right values in {n['right']} of {expressible} expressible cells; "
            f"{n['inexpressible']} cannot be expressed",
            f"The same TTIR in {n['same']} of the {n['comparable']} cases that several frontends "
            f"express ({n['same'] / max(n['comparable'], 1):.1%})",
        ]
        if different:
            lines.append(
                f"The frameworks themselves disagree in {n['disputed']} of the other {different}"
            )
        return lines

    def __str__(self) -> str:
        width = max(len(row.name) for row in self.rows) + 4

        def line(first: str, cells: list[str]) -> str:
            return (first.ljust(width) + "".join(cell.ljust(9) for cell in cells)).rstrip()

        lines = []
        for family, rows in groupby(self.rows, lambda row: row.family):
            lines.append(line(family, list(FRONTENDS.values())))
            for row in rows:
                lines.append(line(f"  {row.name}", list(map(row.mark, FRONTENDS))))
                lines += [f"      {remark}" for remark in row.remarks]
        return "\n".join([*lines, "", *self.summary])

    def as_json(self) -> str:
        document = {
            "device": self.device,
            "versions": {package: version(package) for package in _PACKAGES},
            "passes": self.passes,
            "counts": self.counts,
            "cases": [asdict(row) | {"same": row.same} for row in self.rows],
        }
        return json.dumps(document, indent=1, allow_nan=False) + "\n"

    def save(
        self,
        *,
        json: PathLike | None = None,
        html: PathLike | None = None,
        markdown: PathLike | None = None,
    ) -> None:
        """Writes whichever are named. `markdown` is the table of supported ops."""
        if json:
            write_bytes(Path(json), self.as_json().encode())
        if html:
            write_bytes(Path(html), write_page(self.summary, self.rows))
        if markdown:
            write_bytes(Path(markdown), write_op_table(self.rows).encode())
