"""A module on several chips: what to open, and which part of an array each chip gets."""

import os
from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np

from ttweave.canonical_ir.mesh import ONE_CHIP, Mesh, regions
from ttweave.canonical_ir.types import Array
from ttweave.device_ir.op import Trait
from ttweave.device_ir.program import Module, Port
from ttweave.runtime.variables import SIMULATOR


def communicates(module: Module) -> bool:
    steps = (step for program in module.programs.values() for step in program.instructions)
    return any(Trait.COMMUNICATES in step.op.traits for step in steps)


class Chips(NamedTuple):
    """What to open. The fabric carries data between chips. The simulator fails when it starts, so
    there it is left off for a module that can do without."""

    mesh: Mesh = ONE_CHIP
    fabric: bool = False

    @classmethod
    def of(cls, module: Module, *, simulated: bool = True) -> Chips:
        """Without `simulated`, the environment's simulator is not the device in question."""
        if module.mesh == ONE_CHIP:
            return cls()
        simulated = simulated and bool(os.environ.get(SIMULATOR))
        return cls(module.mesh, not simulated or communicates(module))


def deal(port: Port, array: Array, mesh: Mesh) -> list[Array]:
    return [array[region] for region in regions(port.shape, port.cuts, mesh)]


def collect(port: Port, parts: Sequence[Array], mesh: Mesh) -> Array:
    """Of chips that should hold copies, the first counts. An assertion must hold on all."""
    whole = np.ones(port.shape, parts[0].dtype)
    for place, part in reversed(list(zip(regions(port.shape, port.cuts, mesh), cycle(parts)))):
        region = whole[(*place, ...)]
        own = part.reshape(region.shape)
        region[...] = np.logical_and(region, own) if port.kind == "assert" else own
    return whole
