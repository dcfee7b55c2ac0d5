"""A mesh of chips. All run one program, each on its own tensors, and are numbered row by row."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ttweave.canonical_ir.types import Array, Shape

type Mesh = tuple[int, int]
ONE_CHIP: Mesh = (1, 1)
MAX_CHIPS = 1024

type Cuts = tuple[tuple[int, int], ...]
"""How an array is dealt out. Each (mesh axis, array axis) in turn cuts what is left into equal
parts, one for each chip along that mesh axis. Along any other mesh axis, chips hold copies."""


def mesh_name(mesh: Mesh) -> str:
    return f"{mesh[0]}x{mesh[1]}"


def chip_groups(mesh: Mesh, axes: Sequence[int]) -> Array:
    """One row for each set of chips that differ only along these axes, the first the slowest."""
    chips = np.arange(mesh[0] * mesh[1]).reshape(mesh)
    others = [axis for axis in (0, 1) if axis not in axes]
    size = int(np.prod([mesh[axis] for axis in axes]))
    return chips.transpose(*others, *axes).reshape(-1, size)


def regions(shape: Shape, cuts: Cuts, mesh: Mesh) -> list[tuple[slice, ...]]:
    """The part of an array that each chip holds."""
    found = []
    for position in np.ndindex(*mesh):
        starts, sizes = [0] * len(shape), list(shape)
        for axis, dim in cuts:
            sizes[dim] //= mesh[axis]
            starts[dim] += position[axis] * sizes[dim]
        found.append(tuple(slice(a, a + n) for a, n in zip(starts, sizes, strict=True)))
    return found


class PerChip(list[Any]):
    """One item for each chip. Where a plain array may stand too, that is the same on all."""


def on_chip(item: Any, chip: int) -> Any:
    return item[chip] if isinstance(item, PerChip) else item


def on_each_chip(function: Callable[[list[Any]], Any], operands: Sequence[Any]) -> Any:
    """Work that is the same on all chips is done once."""
    varying = next((item for item in operands if isinstance(item, PerChip)), None)
    if varying is None:
        return function(list(operands))
    return PerChip(function([on_chip(x, chip) for x in operands]) for chip in range(len(varying)))


def along_axis(
    function: Callable[[list[Any]], Sequence[Any]], operand: Any, mesh: Mesh, axis: int
) -> PerChip:
    """`function` maps the arrays of one line of chips to their results."""
    results = PerChip([None] * (mesh[0] * mesh[1]))
    for line in chip_groups(mesh, [axis]).tolist():
        computed = function([on_chip(operand, chip) for chip in line])
        for chip, result in zip(line, computed, strict=True):
            results[chip] = result
    return results
