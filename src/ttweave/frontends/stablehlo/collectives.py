"""Collectives, and `shard_map` as Shardy and GSPMD spell it. Outside one, all chips work alike."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ttweave.canonical_ir import Value, collectives, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import U32, Array
from ttweave.errors import CompileError
from ttweave.frontends.stablehlo.converter import Site, converts
from ttweave.frontends.stablehlo.shardings import NamedSharding, Tiling, gspmd_tiling


def _cut(x: Value, tiling: Tiling) -> Value:
    for dim, groups in tiling.items():
        x = collectives.partition(x, dim, groups)
    return x


def _joined(x: Value, tiling: Tiling) -> Value:
    for dim, groups in reversed(tiling.items()):
        x = collectives.all_gather(x, dim, groups)
    return x


@converts("sdy.manual_computation")
def manual_computation(
    site: Site,
    *operands: Any,
    in_shardings: Sequence[NamedSharding],
    out_shardings: Sequence[NamedSharding],
    manual_axes: Sequence[str],
) -> Any:
    parts = [_cut(x, s.tiling(manual_axes)) for x, s in zip(operands, in_shardings, strict=True)]
    results = zip(site.run(0, *parts), out_shardings, strict=True)
    return [_joined(x, sharding.tiling(manual_axes)) for x, sharding in results]


@converts("@.Sharding")
def sharding(site: Site, *operands: Any, **attrs: Any) -> Any:
    """Only a hint, unless the next op cuts by it."""
    site.importer.shardings[site.step.result] = attrs.get("mhlo.sharding")
    return operands


def _changing(site: Site, x: Value, text: Any) -> Tiling:
    """The sharding may also cut axes that are left to the partitioner, and those stay whole."""
    if len(site.shape) != x.rank:
        raise CompileError(f"{x.type} cannot become shape {list(site.shape)}")
    if site.shape == x.shape:
        return {}
    tiling = gspmd_tiling(text).items()
    return {
        dim: chips for dim, chips in tiling if site.shape[dim : dim + 1] != x.shape[dim : dim + 1]
    }


@converts("@.SPMDFullToShardShape")
def full_to_shard(site: Site, x: Value, **_attrs: Any) -> Value:
    return _cut(x, _changing(site, x, site.importer.shardings.get(site.step.operands[0])))


@converts("@.SPMDShardToFullShape")
def shard_to_full(site: Site, x: Value, **attrs: Any) -> Value:
    return _joined(x, _changing(site, x, attrs.get("mhlo.sharding")))


def _process_grid(site: Site) -> Array:
    """The chips by replica and partition."""
    chips = collectives.all_chips(site.graph)
    return chips.reshape(site.importer.replicas, -1)


def _chips(site: Site, ids: Array, channel: str | None, *, pools: bool = False) -> Array:
    """Rows of replicas, or of partitions if there is a channel, as rows of chips. An op that
    `pools` always names replicas, and with a channel takes all their partitions together."""
    grid = _process_grid(site)
    if ids.ndim != 2:
        raise CompileError(f"the groups must be a matrix, got {ids.tolist()}")
    if 1 in grid.shape and ids.max(initial=0) > 0:  # there is only one thing that they can count
        return ids
    crosses = bool(re.search(r"handle = [1-9]", channel or ""))
    named = grid.T if crosses and not pools else grid
    ids = ids if ids.size else np.arange(len(named))[None]
    if not 0 <= ids.min() <= ids.max() < len(named):
        raise CompileError(f"the groups {ids.tolist()} name more than the {len(named)} there are")
    rows = named[ids].swapaxes(1, 2)
    return rows.reshape(len(ids), -1) if crosses and pools else rows.reshape(-1, ids.shape[1])


def _pooled(site: Site, ids: Array, channel: str | None, are_chips: Any) -> Array:
    return ids if are_chips else _chips(site, ids, channel, pools=True)


def _combiner(site: Site) -> collectives.Combine:
    a, b = site.unknowns(0)
    (result,) = site.run(0, a, b)
    if result.op is ops.ADD and set(result.operands) == {a, b}:
        return collectives.add
    return lambda x, y: tt.broadcast_to(site.map(0, x, y)[0], x.shape)


@converts("all_reduce")
def all_reduce(
    site: Site,
    *operands: Value,
    replica_groups: Array,
    channel_handle: str | None = None,
    use_global_device_ids: Any = None,
) -> Any:
    groups = _pooled(site, replica_groups, channel_handle, use_global_device_ids)
    combine = _combiner(site)
    return [collectives.all_reduce(tt.cast(x, site.dtype), groups, combine) for x in operands]


@converts("reduce_scatter")
def reduce_scatter(
    site: Site,
    x: Value,
    *,
    scatter_dimension: int,
    replica_groups: Array,
    channel_handle: str | None = None,
    use_global_device_ids: Any = None,
) -> Value:
    groups = _pooled(site, replica_groups, channel_handle, use_global_device_ids)
    return collectives.reduce_scatter(
        tt.cast(x, site.dtype), scatter_dimension, groups, _combiner(site)
    )


@converts("all_gather")
def all_gather(
    site: Site,
    *operands: Value,
    all_gather_dim: int,
    replica_groups: Array,
    channel_handle: str | None = None,
    use_global_device_ids: Any = None,
) -> Any:
    groups = _pooled(site, replica_groups, channel_handle, use_global_device_ids)
    return [collectives.all_gather(x, all_gather_dim, groups) for x in operands]


@converts("all_to_all")
def all_to_all(
    site: Site,
    *operands: Value,
    split_dimension: int,
    concat_dimension: int,
    split_count: int,
    replica_groups: Array,
    channel_handle: str | None = None,
) -> Any:
    groups = _chips(site, replica_groups, channel_handle)
    return [
        collectives.all_to_all(x, split_dimension, concat_dimension, split_count, groups)
        for x in operands
    ]


@converts("collective_permute")
def collective_permute(
    site: Site, x: Value, *, source_target_pairs: Array, channel_handle: str | None = None
) -> Value:
    if not source_target_pairs.size:
        return tt.full_like(x, 0)
    return collectives.permute(x, _chips(site, source_target_pairs, channel_handle))


@converts("collective_broadcast")
def collective_broadcast(
    site: Site, x: Value, *, replica_groups: Array, channel_handle: str | None = None
) -> Value:
    return collectives.broadcast(x, _chips(site, replica_groups, channel_handle))


@converts("replica_id", "partition_id")
def process_id(site: Site) -> Value:
    replicas, partitions = np.indices(_process_grid(site).shape)
    numbers = partitions if site.step.name.endswith("partition_id") else replicas
    return collectives.by_chip(site.graph, numbers.ravel().astype(U32.numpy))
