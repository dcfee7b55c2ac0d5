"""Which chips a module is written for."""

import math
from typing import NamedTuple

import numpy as np

from ttweave.canonical_ir.mesh import ONE_CHIP, Mesh, chip_groups
from ttweave.canonical_ir.types import Array
from ttweave.errors import CompileError
from ttweave.frontends.chips import chosen_mesh
from ttweave.frontends.stablehlo.converter import Importer, op_name
from ttweave.frontends.stablehlo.shardings import gspmd_tiling
from ttweave.frontends.stablehlo.steps import Block, Step

_MAPS = {"sdy.manual_computation", "@.SPMDFullToShardShape", "@.SPMDShardToFullShape"}
_PER_CHIP = {
    "stablehlo.all_gather", "stablehlo.all_reduce", "stablehlo.all_to_all",
    "stablehlo.collective_broadcast", "stablehlo.collective_permute", "stablehlo.partition_id",
    "stablehlo.reduce_scatter", "stablehlo.replica_id",
}  # fmt: skip


class Layout(NamedTuple):
    """A module with collectives and no `shard_map` is `presharded`: it is one chip's program."""

    mesh: Mesh = ONE_CHIP
    replicas: int = 1
    presharded: bool = False


def find_layout(importer: Importer, main: Block, asked: Mesh | None) -> Layout:
    """Shardings alone are hints for a partitioner. Such a module means what it does on one chip."""
    reader = importer.reader
    replicas, partitions = reader.processes or (1, 1)
    shapes = [mesh.chips.shape for mesh in reader.meshes.values()]
    stated = max([replicas * partitions, *map(math.prod, shapes)])
    if stated == 1 and not asked:
        return Layout()
    wanted = _MAPS | _PER_CHIP
    steps = [step for step in importer.reachable(main) if op_name(step) in wanted]
    if not steps or (stated == 1 and reader.processes):
        return Layout()
    chips = stated if stated > 1 or not asked else math.prod(asked)
    named = [shape for shape in shapes if math.prod(shape) == chips and len(shape) == 2]
    mesh = chosen_mesh((named[0][0], named[0][1]) if named else (1, chips), asked)
    if chips % replicas:
        raise CompileError(f"the module has {replicas} replicas, but a mesh of {chips} chips")
    if not (asked or named):
        mesh = _best_fit(chips, [groups for step in steps for groups in _groupings(step)])
    if stated == 1 and any(step.name == "stablehlo.replica_id" for step in steps):
        replicas = chips
    return Layout(mesh, replicas, presharded=not any(op_name(step) in _MAPS for step in steps))


def _groupings(step: Step) -> list[Array]:
    attrs = step.attrs
    if step.name == "sdy.manual_computation":
        shardings = (*attrs["in_shardings"], *attrs["out_shardings"])
        return [g for sharding in shardings for g in sharding.tiling(attrs["manual_axes"]).values()]
    if "devices=" in str(attrs.get("mhlo.sharding")):
        return list(gspmd_tiling(attrs["mhlo.sharding"]).values())
    groups = attrs.get("replica_groups")
    return [groups] if isinstance(groups, np.ndarray) and groups.ndim == 2 else []


def _best_fit(chips: int, groupings: list[Array]) -> Mesh:
    """The arrangement in which most groups follow the mesh's axes; if in doubt, one row."""
    listed = [sorted(groups.tolist()) for groups in groupings]

    def fit(mesh: Mesh) -> int:
        lines = [chip_groups(mesh, axes).tolist() for axes in ([0], [1], [0, 1], [1, 0])]
        return sum(1 for groups in listed if groups in lines)

    return max(
        [(rows, chips // rows) for rows in range(1, chips + 1) if chips % rows == 0], key=fit
    )
