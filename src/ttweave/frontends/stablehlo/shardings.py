"""Shardy's and GSPMD's ways to say which chip holds which part of a tensor, in one form."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _sdy, _stablehlo

from ttweave.canonical_ir.mesh import MAX_CHIPS
from ttweave.canonical_ir.types import Array
from ttweave.errors import CompileError
from ttweave.frontends.limits import MAX_TABLE, within

type Tiling = dict[int, Array]
"""For each axis that is cut, the groups of chips that share it, each in the order of the parts."""

_NUMBERS = r"([0-9]{1,9}(?:,[0-9]{1,9})*)"
_TILED = re.compile(
    rf"\{{devices=\[{_NUMBERS}\](?:<=\[{_NUMBERS}\](?:T\({_NUMBERS}\))?|{_NUMBERS})"
    r"(?: last_tile_dim_replicate| last_tile_dims=\{[a-z, ]*\})?\}"
)


def _groups(chips: Array, axes: list[int]) -> Array:
    size = math.prod(chips.shape[axis] for axis in axes)
    return np.moveaxis(chips, axes, range(-len(axes), 0)).reshape(-1, size)


def gspmd_tiling(text: Any) -> Tiling:
    """Axes past the tensor's own say which chips hold copies."""
    if text in ("{replicated}", "{manual}"):
        return {}
    try:
        if not (found := _TILED.fullmatch(str(text))):
            raise ValueError(text)
        tiles, counted, order, listed = (
            [int(number) for number in part.split(",") if number] for part in found.groups("")
        )
        within(math.prod(counted), MAX_CHIPS, "the count of chips")
        counting = np.arange(math.prod(counted)).reshape(counted).transpose(order or None)
        assigned = np.reshape(listed or counting, tiles)
    except ValueError:
        raise CompileError(f"the sharding {str(text)[:200]} is not supported") from None
    return {dim: _groups(assigned, [dim]) for dim, count in enumerate(assigned.shape) if count > 1}


class NamedMesh(NamedTuple):
    """Shardy's mesh: its axes' names, and the chips' numbers along them."""

    names: list[str]
    chips: Array

    @classmethod
    def read(cls, attribute: Any, dialect: Any = _sdy) -> NamedMesh:
        mesh = dialect.MeshAttr(attribute)
        axes = [dialect.MeshAxisAttr(axis) for axis in mesh.axes]
        sizes = [axis.size for axis in axes]
        within(math.prod(sizes), MAX_TABLE, "the count of devices")  # it may be a mere hint
        listed = [] if mesh.device_ids is None else np.ravel(mesh.device_ids).tolist()
        chips = np.array(listed or range(math.prod(sizes)))
        return cls([axis.name for axis in axes], chips.reshape(sizes))


class NamedSharding(NamedTuple):
    """For each axis of a tensor, the mesh's axes that cut it, the slowest first."""

    mesh: NamedMesh
    dims: list[list[str]]

    def tiling(self, manual: Collection[str]) -> Tiling:
        """Along the other axes of the mesh, each chip does all the work."""
        names, chips = self.mesh
        cutting = [[names.index(name) for name in dim if name in manual] for dim in self.dims]
        return {dim: _groups(chips, axes) for dim, axes in enumerate(cutting) if axes}


def _mesh(given: Any, meshes: Mapping[str, NamedMesh], dialect: Any) -> NamedMesh:
    if not str(given).startswith("@"):
        return NamedMesh.read(given, dialect)
    if (name := ir.FlatSymbolRefAttr(given).value) not in meshes:
        raise CompileError(f"there is no mesh @{name}")
    return meshes[name]


def read_groups(attribute: Any, meshes: Mapping[str, NamedMesh]) -> Array:
    """A collective's groups, given as the axes of a mesh that each group spans."""
    given = _stablehlo.ReplicaGroupMeshAxesAttr(attribute)
    names, chips = _mesh(given.mesh, meshes, _stablehlo)
    axes = [_stablehlo.AxisRefAttr(axis) for axis in given.axes]
    spanned = [axis.name for axis in axes if axis.sub_axis_info is None]
    if len(set(spanned) & set(names)) < len(axes):
        raise CompileError(f"the groups {attribute} must span whole, distinct axes of their mesh")
    return _groups(chips, [names.index(name) for name in spanned])


def _named_sharding(attribute: Any, meshes: Mapping[str, NamedMesh]) -> NamedSharding:
    sharding = _sdy.TensorShardingAttr(attribute)
    mesh = _mesh(sharding.mesh_or_ref, meshes, _sdy)
    dims = [
        [_sdy.AxisRefAttr(axis).name for axis in _sdy.DimensionShardingAttr(dim).axes]
        for dim in sharding.dimension_shardings
    ]
    return NamedSharding(mesh, dims)


def read_shardy(attribute: Any, text: str, meshes: Mapping[str, NamedMesh]) -> Any:
    """The attributes of `sdy.manual_computation`. Shardy's others stay text."""
    if text.startswith("#sdy.sharding_per_value<"):
        shardings = _sdy.TensorShardingPerValueAttr(attribute).shardings
        return [_named_sharding(sharding, meshes) for sharding in shardings]
    if text.startswith("#sdy<manual_axes"):
        axes = _sdy.ManualAxesAttr(attribute)
        return [axes[index] for index in range(len(axes))]
    return text
