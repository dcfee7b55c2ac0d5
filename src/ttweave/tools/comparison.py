"""How far a result is from the expected one."""

from typing import NamedTuple

import numpy as np

from ttweave.canonical_ir.types import Array, dtype_of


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
