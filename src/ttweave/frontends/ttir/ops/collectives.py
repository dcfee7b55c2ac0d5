"""Ops across the chips of the module's mesh."""

import math
import operator

from ttweave.canonical_ir import Value, collectives
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.mesh import MAX_CHIPS, chip_groups, mesh_name
from ttweave.canonical_ir.types import Array
from ttweave.errors import CompileError
from ttweave.frontends.mlir_syntax import Elements
from ttweave.frontends.ttir.converter import Ints, converts

MESH_OPS = {
    "ttir.all_gather", "ttir.all_reduce", "ttir.all_reduce_async", "ttir.all_to_all",
    "ttir.collective_broadcast", "ttir.collective_permute", "ttir.distributed_rms_norm",
    "ttir.mesh_partition", "ttir.mesh_shard", "ttir.reduce_scatter",
}  # fmt: skip
_COMBINERS: dict[str, collectives.Combine] = {
    "sum": collectives.add,
    "mean": collectives.add,
    "prod": operator.mul,
    "max": tt.maximum,
    "min": tt.minimum,
}


def _lines(x: Value, cluster_axis: int) -> Array:
    if cluster_axis not in (0, 1):
        raise CompileError(f"cluster_axis must be 0 or 1, got {cluster_axis}")
    return chip_groups(x.graph.mesh, [cluster_axis])


def _table(given: Elements) -> Array:
    table = given.array()
    if table.dtype.kind not in "iu" or table.ndim != 2 or table.size > 2 * MAX_CHIPS:
        raise CompileError("the chips must be given as a small matrix of integers")
    return table


def _combiner(reduce_type: str) -> collectives.Combine:
    if reduce_type not in _COMBINERS:
        raise CompileError(f"reduce_type must be one of {', '.join(_COMBINERS)}, got {reduce_type}")
    return _COMBINERS[reduce_type]


def _finished(total: Value, reduce_type: str, lines: Array) -> Value:
    return total / lines.shape[1] if reduce_type == "mean" else total


@converts("all_reduce all_reduce_async")
def all_reduce(x: Value, *, reduce_type: str, cluster_axis: int) -> Value:
    lines = _lines(x, cluster_axis)
    return _finished(collectives.all_reduce(x, lines, _combiner(reduce_type)), reduce_type, lines)


@converts("reduce_scatter")
def reduce_scatter(x: Value, *, reduce_type: str, scatter_dim: int, cluster_axis: int) -> Value:
    lines = _lines(x, cluster_axis)
    total = collectives.reduce_scatter(x, scatter_dim, lines, _combiner(reduce_type))
    return _finished(total, reduce_type, lines)


@converts("all_gather")
def all_gather(x: Value, *, all_gather_dim: int, cluster_axis: int) -> Value:
    return collectives.all_gather(x, all_gather_dim, _lines(x, cluster_axis))


@converts("mesh_partition")
def mesh_partition(x: Value, *, dim: int, cluster_axis: int | None = None) -> Value:
    groups = collectives.all_chips(x.graph) if cluster_axis is None else _lines(x, cluster_axis)
    return collectives.partition(x, dim, groups)


@converts("all_to_all")
def all_to_all(
    x: Value, *, split_dim: int, concat_dim: int, split_count: int, replica_groups: Elements
) -> Value:
    return collectives.all_to_all(x, split_dim, concat_dim, split_count, _table(replica_groups))


@converts("collective_permute")
def collective_permute(x: Value, *, source_target_pairs: Elements) -> Value:
    return collectives.permute(x, _table(source_target_pairs))


@converts("collective_broadcast")
def collective_broadcast(x: Value, *, replica_groups: Elements) -> Value:
    return collectives.broadcast(x, _table(replica_groups))


@converts("mesh_shard")
def mesh_shard(
    x: Value, *, shard_type: str, shard_direction: str, shard_shape: Ints, shard_dims: Ints
) -> Value:
    """`shard_dims` has the tensor's axis, or -1, for each axis of the mesh."""
    if shard_direction not in ("full_to_shard", "shard_to_full"):
        raise CompileError(f"unknown shard_direction {shard_direction}")
    if shard_type == "replicate":
        return x
    if shard_type not in ("devices", "identity"):
        raise CompileError(f"shard_type {shard_type} is not supported; use devices or replicate")
    if shard_dims == (-1,):
        return x
    mesh = x.graph.mesh
    cuts = [(axis, dim) for axis, dim in enumerate(shard_dims) if dim >= 0]
    if len(shard_dims) != 2 or math.prod(shard_shape) != math.prod(mesh[a] for a, _ in cuts):
        raise CompileError(
            f"shard_dims {list(shard_dims)} and shard_shape {list(shard_shape)} do not fit the "
            f"module's {mesh_name(mesh)} mesh"
        )
    if shard_direction == "full_to_shard":
        for axis, dim in cuts:
            x = collectives.partition(x, dim, _lines(x, axis))
        return x
    for axis, dim in reversed(cuts):
        x = collectives.all_gather(x, dim, _lines(x, axis))
    return x


@converts("distributed_rms_norm")
def distributed_rms_norm(
    x: Value,
    weight: Value | None = None,
    residual: Value | None = None,
    *,
    cluster_axis: int,
    epsilon: float = 1e-5,
) -> Value:
    """The last axis is cut among the chips, and only its mean square passes between them."""
    lines = _lines(x, cluster_axis)
    wide = tt.widened(x + residual if residual else x)
    square = collectives.all_reduce(tt.mean(wide * wide, -1, keep=True), lines) / lines.shape[1]
    normal = tt.cast(wide * tt.rsqrt(square + epsilon), x.dtype)
    return normal * tt.cast(weight, x.dtype) if weight else normal
