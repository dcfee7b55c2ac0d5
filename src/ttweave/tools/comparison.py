"""How far a result is from the expected one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ttweave.canonical_ir import Graph
from ttweave.canonical_ir.types import BF16, F16, Array, dtype_of
from ttweave.errors import CompileError

_FEW_ROWS, _MAX_ROWS = 64, 4096


class Difference(NamedTuple):
    """`relative` is the norm of the error over the norm of the expected values. `unequal` counts
    the integers, booleans, NaNs and infinities that differ, none of which may."""

    absolute: float
    relative: float
    correlation: float
    unequal: int

    def within(self, tolerance: float) -> bool:
        return not self.unequal and self.relative <= tolerance

    def __str__(self) -> str:
        text = f"absolute {self.absolute:.2e}, relative {self.relative:.2e}"
        text += f", correlation {self.correlation:.6f}"
        return text + (f", {self.unequal} unequal" if self.unequal else "")


def difference(actual: Array, expected: Array, least_norm: float = 0) -> Difference:
    exact = not dtype_of(expected.dtype).is_float
    a, b = (x.astype(np.float64).ravel() for x in (actual, expected))
    finite = np.isfinite(a) & np.isfinite(b)
    differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
    unequal = int(np.count_nonzero(differs if exact else differs & ~finite))
    a, b = a[finite], b[finite]
    if not (error := a - b).any():
        return Difference(0, 0, 1, unequal)
    with np.errstate(all="ignore"):
        relative = np.linalg.norm(error) / np.maximum(np.linalg.norm(b), least_norm)
        a, b = a - a.mean(), b - b.mean()
        correlation = a @ b / (np.linalg.norm(a) * np.linalg.norm(b))
    return Difference(float(np.abs(error).max()), float(relative), float(correlation), unequal)


def _severity(found: Difference) -> tuple[int, float]:
    return found.unequal, found.relative


class Output(NamedTuple):
    """One result, as a whole and for each index of its first axis."""

    name: str
    whole: Difference
    rows: list[Difference]

    @property
    def worst(self) -> Difference:
        return max((self.whole, *self.rows), key=_severity)

    def worst_rows(self) -> list[int]:
        """In order, the indices of all rows, or of the worst few among many."""
        ranked = sorted(range(len(self.rows)), key=lambda index: _severity(self.rows[index]))
        return sorted(ranked if len(ranked) <= _FEW_ROWS else ranked[-8:])

    def within(self, tolerance: float) -> bool:
        return all(part.within(tolerance) for part in (self.whole, *self.rows))


def _rows(actual: Array, expected: Array) -> list[Difference]:
    """Among many rows some are near zero by chance, so none counts as less than a hundredth of the
    typical one."""
    if actual.ndim < 2 or not 1 < len(actual) <= _MAX_ROWS:
        return []
    least = 0.0
    if len(actual) > _FEW_ROWS:
        finite = np.nan_to_num(expected.astype(np.float64), posinf=0, neginf=0)
        least = float(np.median(np.linalg.norm(finite.reshape(len(finite), -1), axis=1))) / 100
    return [difference(*pair, least) for pair in zip(actual, expected, strict=True)]


def compare_outputs(
    names: Sequence[str], results: Sequence[Array], expected: Sequence[Array]
) -> list[Output]:
    if [result.shape for result in results] != [np.shape(array) for array in expected]:
        raise CompileError("the source's results have other shapes than the compiled model's")
    outputs = []
    for name, actual, wanted in zip(names, results, expected, strict=True):
        outputs.append(Output(name, difference(actual, wanted), _rows(actual, wanted)))
    return outputs


def default_tolerance(graph: Graph, device: str, precision: str = "source") -> float:
    """On TT-NN, the errors of float32 matmuls add up over a network's layers."""
    dtypes = {getattr(node.type, "dtype", None) for node in graph.nodes()}
    if BF16 in dtypes:
        return 5e-2
    if F16 in dtypes:
        return 1e-2
    return 1e-4 if device == "host" else {"tf32": 1e-2, "highest": 1e-4}.get(precision, 1e-3)
