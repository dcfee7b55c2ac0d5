"""Ops whose result on a chip depends on the chips in line with it along `cluster_axis` of the
mesh, or on its own place among them. `all_reduce` and `reduce_scatter` add."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ttweave.canonical_ir.mesh import Mesh
from ttweave.canonical_ir.op import Op, require
from ttweave.canonical_ir.ops.movement import replaced, require_axes
from ttweave.canonical_ir.types import Array, TensorType, tensor_type


def _chips(mesh: Mesh, cluster_axis: int) -> int:
    fits = cluster_axis in (0, 1) and mesh[cluster_axis] > 1
    require(fits, "cluster_axis must be an axis of the mesh with several chips", cluster_axis, mesh)
    return mesh[cluster_axis]


def _gather_type(x: TensorType, all_gather_dim: int, **line: Any) -> TensorType:
    require_axes(x, all_gather_dim)
    size = x.shape[all_gather_dim] * _chips(**line)
    return tensor_type(replaced(x.shape, all_gather_dim, size), x.dtype)


def _partition_type(x: TensorType, dim: int, **line: Any) -> TensorType:
    require_axes(x, dim)
    size, rest = divmod(x.shape[dim], chips := _chips(**line))
    require(not rest, f"axis {dim} must divide among {chips} chips", x)
    return tensor_type(replaced(x.shape, dim, size), x.dtype)


def _sum_type(x: TensorType, **line: Any) -> TensorType:
    require(_chips(**line) and not x.dtype.is_bool, "a sum over chips takes numbers", x)
    return x


def _gather(*parts: Array, all_gather_dim: int, **_: Any) -> Sequence[Array]:
    return [np.concatenate(parts, all_gather_dim)] * len(parts)


def _partition(*wholes: Array, dim: int, **_: Any) -> Sequence[Array]:
    return [np.split(whole, len(wholes), dim)[chip] for chip, whole in enumerate(wholes)]


def _sum(*terms: Array, **_: Any) -> Sequence[Array]:
    return [reduce(np.add, terms)] * len(terms)


_LINE = {"cluster_axis": "ui32", "mesh": ""}

ALL_GATHER = Op(
    "all_gather",
    _gather_type,
    _gather,
    {"all_gather_dim": "si32", **_LINE},
    moves=True,
    collective=True,
)
MESH_PARTITION = Op(
    "mesh_partition",
    _partition_type,
    _partition,
    {"dim": "si32", **_LINE},
    moves=True,
    collective=True,
)
ALL_REDUCE = Op("all_reduce", _sum_type, _sum, _LINE, collective=True)
REDUCE_SCATTER = Op(
    "reduce_scatter",
    lambda x, scatter_dim, **line: _partition_type(_sum_type(x, **line), scatter_dim, **line),
    lambda *terms, scatter_dim, **_: _partition(*_sum(*terms), dim=scatter_dim),
    {"scatter_dim": "si32", **_LINE},
    collective=True,
)
