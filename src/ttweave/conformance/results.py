"""What the matrix found, cell by cell and case by case."""

import enum
from collections import Counter
from dataclasses import dataclass, field

FRONTENDS = {"stablehlo": "JAX", "torch": "Torch", "onnx": "ONNX", "forge": "Forge"}


class Verdict(enum.StrEnum):
    RIGHT = "right"
    WRONG = "wrong"
    REFUSED = "refused"
    INEXPRESSIBLE = "inexpressible"


@dataclass
class Cell:
    """One case in one frontend. The verdict is on its values, and `error` is the largest relative
    one. `source_ops` are the ops that were imported, and `ops` those of the optimised `ttir`."""

    verdict: Verdict
    detail: str = ""
    error: float | None = None
    source_ops: list[str] = field(default_factory=list)
    ops: list[str] = field(default_factory=list)
    ttir: str = ""

    @property
    def expressible(self) -> bool:
        return self.verdict is not Verdict.INEXPRESSIBLE

    @property
    def failed(self) -> bool:
        return self.verdict in (Verdict.WRONG, Verdict.REFUSED)


@dataclass
class Row:
    """One case. `dispute` says how the frameworks disagree about it, if they are known to."""

    family: str
    name: str
    cells: dict[str, Cell]
    dispute: str | None = None

    @property
    def forms(self) -> Counter[str]:
        """Each TTIR text, and how many frontends give it. A refusal gives the empty text."""
        return Counter(cell.ttir for cell in self.cells.values() if cell.expressible)

    @property
    def comparable(self) -> bool:
        """Whether more than one frontend can express it."""
        return self.forms.total() > 1

    @property
    def same(self) -> bool:
        return len(self.forms) == 1 and "" not in self.forms

    @property
    def failed(self) -> bool:
        return any(cell.failed for cell in self.cells.values())

    @property
    def unexplained(self) -> bool:
        return not (self.same or self.dispute)

    @property
    def remarks(self) -> list[str]:
        failures = [
            f"{FRONTENDS[f]}: {cell.detail}" for f, cell in self.cells.items() if cell.failed
        ]
        if len(self.forms.keys() - {""}) > 1:
            failures.append(self.dispute or "the TTIR should be the same")
        return failures

    def mark(self, frontend: str) -> str:
        """A cell in a word. Where the TTIR differs, cells that agree share a letter."""
        cell = self.cells[frontend]
        if cell.verdict is not Verdict.RIGHT:
            return cell.verdict.upper() if cell.failed else "n/a"
        forms = list(filter(None, self.forms))
        return "ok" if len(forms) == 1 else f"form {'ABCD'[forms.index(cell.ttir)]}"
