"""How the data movers find an operand's tiles, where it is broadcast."""

import math
from collections.abc import Sequence
from itertools import groupby

from ttweave.canonical_ir.types import Shape


def walk(
    sizes: Shape, grids: Sequence[Shape], inner: Sequence[int], most: int
) -> tuple[list[int], list[list[int]]]:
    """The axes to walk, from the innermost out, and each operand's `most` strides along them.

    An operand's grid has the `sizes`, or 1 where it is broadcast, and each of its cells is `inner`
    pages. Neighbouring axes that all operands broadcast alike are one.
    """
    columns = [column for column in zip(sizes, *grids, strict=True) if column[0] > 1][::-1]
    runs = [list(run) for _, run in groupby(columns, lambda c: [size == 1 for size in c])]
    merged = [[math.prod(axis) for axis in zip(*run, strict=True)] for run in runs]
    strides = []
    for operand, stride in enumerate(inner, 1):
        own = []
        for column in merged:
            own.append(stride if column[operand] > 1 else 0)
            stride *= column[operand]
        strides.append(own + [0] * (most - len(own)))
    return [column[0] for column in merged], strides
