"""What happens to attention's scores between the first matmul and the softmax: scales and masks."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ttweave.canonical_ir import Value, known, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import DType, Shape
from ttweave.optimize.analyses import once_per_value
from ttweave.optimize.matching import narrowed, scaled

HIDES = -9.9e3
"""A score this low weighs nothing beside any ordinary one."""
SWALLOWS = -1e30
"""Adding an ordinary score to one this low leaves it unchanged."""

_MOST_STEPS = 12


class Step(NamedTuple):
    """An op on the scores, and the operand through which they come in."""

    node: Value
    source: Value


@once_per_value
def known_mask(value: Value) -> Any:
    """Layers share their mask, so it is evaluated once."""
    return known(value)


def is_view(value: Value) -> bool:
    """Whether it only changes the float type, or how the matrices are batched."""
    source = value.operands[0] if value.op in (ops.RESHAPE, ops.TYPECAST) else None
    return source is not None and source.dtype.is_float and source.rank > 1


def steps_from_matmul(scores: Value, readers: int = 1) -> tuple[Value, list[Step]] | None:
    """The matmul behind the scores, and each step from there on. `readers` nodes may read the
    scores, and only the next step may read anything before them."""
    steps: list[Step] = []
    while len(scores.users) == (1 if steps else readers) and len(steps) <= _MOST_STEPS:
        if scores.op is ops.MATMUL:
            return scores, steps[::-1]
        source = _source(scores)
        if source is None or source.size != scores.size:
            return None
        steps.append(Step(scores, source))
        scores = source
    return None


def _source(node: Value) -> Value | None:
    if is_view(node) or scaled(node)[1] is not node:
        return node.operands[0]
    if node.op is ops.WHERE:
        return node.operands[1 if splat(node.operands[1]) is None else 2]
    terms = node.operands if node.op is ops.ADD else []
    return next((x for x in terms if x.type is node.type and steps_from_matmul(x)), None)


@dataclass
class Scores:
    """The steps as attention takes them: q @ k' * scale + mask.

    A `where` does not add its fill to a score but replaces the score, which may be NaN. Mask
    entries at or below `replaces_below` stand for such fills.
    """

    shape: Shape
    dtype: DType
    scale: float = 1.0
    mask: Value | None = None
    highest_fill: float | None = None

    @classmethod
    def of(cls, steps: list[Step], shape: Shape, dtype: DType) -> Scores | None:
        """None if one scale and one mask of this type cannot do what the steps do."""
        scores = cls(shape, dtype)
        return scores if all(map(scores._take, steps)) and scores._fills_hide() else None

    @property
    def replaces_below(self) -> float | None:
        """Half the highest fill, which leaves room for its rounding and for a later bias."""
        if self.highest_fill is None:
            return None
        return float(np.float32(max(self.highest_fill, SWALLOWS, float(self.dtype.finfo.min)) / 2))

    def _take(self, step: Step) -> bool:
        if step.node.op is ops.WHERE:
            return self._select(step)
        if step.node.op is ops.ADD:
            return self._add(step)
        if not is_view(step.node):
            self._multiply(scaled(step.node)[0] / scaled(step.source)[0])
        return True

    def _select(self, step: Step) -> bool:
        condition, first, second = step.node.operands
        fill = splat(second if step.source is first else first)
        if fill is None or not fill <= HIDES:
            return False
        self.highest_fill = fill if self.highest_fill is None else max(fill, self.highest_fill)
        fill = max(fill, float(self.dtype.finfo.min)) if math.isfinite(fill) else fill
        condition = self._reshaped(condition, step)
        kept = self.mask or tt.full(condition.graph, (), 0, self.dtype)
        branches = (kept, fill) if step.source is first else (fill, kept)
        self.mask = tt.where(condition, *branches)
        return True

    def _add(self, step: Step) -> bool:
        first, second = step.node.operands
        if not (added := narrowed(second if step.source is first else first, self.dtype)):
            return False
        added = self._reshaped(added, step)
        self.mask = self.mask + added if self.mask else added
        return True

    def _multiply(self, factor: float) -> None:
        self.scale *= factor
        self.mask = self.mask and self.mask * factor
        self.highest_fill = self.highest_fill and self.highest_fill * factor

    def _reshaped(self, value: Value, step: Step) -> Value:
        """An operand that broadcasts to the step's shape, as one that broadcasts to ours."""
        if narrow := tt.narrow_like(value.shape, step.node.shape, self.shape):
            return tt.reshape(value, narrow)
        return tt.reshape(tt.broadcast_to(value, step.node.shape), self.shape)

    def _fills_hide(self) -> bool:
        """Whether a kernel that can only add the mask would give the same weights.

        A fill that swallows any score may as well be added. One such as -1e4 may be added only if
        it never gets any weight: each row must keep a key that no other mask has hidden.
        """
        if self.mask is None or self.highest_fill is None or self.highest_fill <= SWALLOWS:
            return True
        if self.highest_fill > HIDES or (mask := known_mask(self.mask)) is None:
            return False
        return bool((mask.max(-1).astype(np.float32) > HIDES / 4).all())
