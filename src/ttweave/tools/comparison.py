"""How far a result is from the expected one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ttweave.canonical_ir import Graph
from ttweave.canonical_ir.types import BF16, F16, Array, dtype_of
from ttweave.errors import CompileError

_MAX_ROWS = 64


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


def difference(actual: Array, expected: Array) -> Difference:
    exact = not dtype_of(expected.dtype).is_float
    a, b = (x.astype(np.float64).ravel() for x in (actual, expected))
    finite = np.isfinite(a) & np.isfinite(b)
    differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
    unequal = int(np.count_nonzero(differs if exact else differs & ~finite))
    a, b = a[finite], b[finite]
    if not (error := a - b).any():
        return Difference(0, 0, 1, unequal)
    with np.errstate(all="ignore"):
        relative = np.linalg.norm(error) / np.linalg.norm(b)
        a, b = a - a.mean(), b - b.mean()
        correlation = a @ b / (np.linalg.norm(a) * np.linalg.norm(b))
    return Difference(float(np.abs(error).max()), float(relative), float(correlation), unequal)


class Output(NamedTuple):
    """One result, as a whole and for each index of its first axis."""

    name: str
    whole: Difference
    rows: list[Difference]

    @property
    def worst(self) -> Difference:
        return max((self.whole, *self.rows), key=lambda part: (part.unequal, part.relative))

    def within(self, tolerance: float) -> bool:
        return all(part.within(tolerance) for part in (self.whole, *self.rows))


def compare_outputs(
    names: Sequence[str], results: Sequence[Array], expected: Sequence[Array]
) -> list[Output]:
    if [result.shape for result in results] != [np.shape(array) for array in expected]:
        raise CompileError("the source's results have other shapes than the compiled model's")
    outputs = []
    for name, actual, wanted in zip(names, results, expected, strict=True):
        batched = actual.ndim > 1 and 1 < len(actual) <= _MAX_ROWS
        rows = list(map(difference, actual, wanted)) if batched else []
        outputs.append(Output(name, difference(actual, wanted), rows))
    return outputs


def default_tolerance(graph: Graph, device: str) -> float:
    dtypes = {getattr(node.type, "dtype", None) for node in graph.nodes()}
    return 5e-2 if BF16 in dtypes else 1e-2 if F16 in dtypes or device != "host" else 1e-4
