"""Builds work across chips, for any grouping of them, from the four ops that follow a mesh axis.

`groups` has a row of chip numbers for each group, and names each chip once. Groups that are not
the mesh's own lines cost a gather over the whole mesh.
"""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir import ops
from ttweave.canonical_ir.evaluation import splat
from ttweave.canonical_ir.graph import Graph, Value, post_order
from ttweave.canonical_ir.mesh import ONE_CHIP, chip_groups, mesh_name
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.ops.movement import replaced
from ttweave.canonical_ir.types import BOOL, I32, Array
from ttweave.errors import CompileError

type Combine = Callable[[Value, Value], Value]


def all_chips(graph: Graph) -> Array:
    return chip_groups(graph.mesh, (0, 1))


def _mesh_axes(graph: Graph, groups: Array) -> list[int] | None:
    """The axes that the groups run along, the slowest first, if there are such."""
    complete = groups.ndim == 2 and sorted(groups.flat) == list(all_chips(graph).flat)
    if not complete:
        hint = "; a model that states no count of chips needs the mesh option"
        raise CompileError(
            f"the groups must name each chip of the {mesh_name(graph.mesh)} mesh once, got "
            f"{str(groups.tolist())[:200]}{hint if graph.mesh == ONE_CHIP else ''}"
        )
    for axes in ((), (0,), (1,), (0, 1), (1, 0)):
        if sorted(groups.tolist()) == chip_groups(graph.mesh, axes).tolist():
            return [axis for axis in axes if graph.mesh[axis] > 1]
    return None


def _places(groups: Array) -> tuple[Array, Array]:
    """For each chip, its group and its place in it."""
    group, place = np.divmod(np.argsort(groups, None), groups.shape[1])
    return group, place


def by_chip(graph: Graph, table: Array) -> Value:
    """Row i of a constant table, on chip i."""
    return tt.squeeze(partition(graph.constant(table), 0, all_chips(graph)), 0)


def partition(x: Value, dim: int, groups: Array) -> Value:
    """Cuts an axis into a part for each member of a group, and keeps the chip's own."""
    graph, dim, count = x.graph, tt.axis_of(dim, x.rank), groups.shape[-1]
    axes = _mesh_axes(graph, groups)
    require(x.shape[dim] % count == 0, f"axis {dim} must divide among {count} chips", x.type)
    shape = replaced(x.shape, dim, x.shape[dim] // count)
    if (narrow := tt.unbroadcast(x)) is not x or splat(x) is not None:
        own = narrow if narrow.shape[dim] == 1 else partition(narrow, dim, groups)
        return tt.broadcast_to(own, shape)
    if axes is None:
        parts = tt.split(x, [shape[dim]] * count, dim)
        dealt = tt.concat([parts[place] for place in _places(groups)[1]], dim)
        return partition(dealt, dim, all_chips(graph))
    for axis in axes:
        line = {"cluster_axis": axis, "mesh": graph.mesh}
        undone = x.op is ops.ALL_GATHER and x.attrs == {"all_gather_dim": dim, **line}
        x = x.operands[0] if undone else ops.MESH_PARTITION(x, dim=dim, **line)
    return x


def all_gather(x: Value, dim: int, groups: Array) -> Value:
    """The tensors of the chip's group, joined along an axis."""
    graph, dim = x.graph, tt.axis_of(dim, x.rank)
    if (axes := _mesh_axes(graph, groups)) is None:
        return tt.concat(members(x, groups), dim)
    for axis in reversed(axes):
        x = ops.ALL_GATHER(x, all_gather_dim=dim, cluster_axis=axis, mesh=graph.mesh)
    return x


def _stackable(x: Value) -> Value:
    """With a new first axis and at least two more, so that a stack of such shares no tile."""
    return tt.reshape(x, (1,) * max(1, 3 - x.rank) + x.shape)


def members(x: Value, groups: Array) -> list[Value]:
    """The tensor of each member of the chip's group."""
    if _mesh_axes(x.graph, groups) is None:
        return [receive(x, sources) for sources in groups[_places(groups)[0]].T.tolist()]
    parts = tt.split(all_gather(_stackable(x), 0, groups), [1] * groups.shape[1], 0)
    return [tt.reshape(part, x.shape) for part in parts]


def receive(x: Value, sources: Sequence[int | None]) -> Value:
    """On chip i, the tensor of chip `sources[i]`, or zeros for None."""
    graph = x.graph
    senders = [chip if source is None else source for chip, source in enumerate(sources)]
    known = all(0 <= sender < len(sources) for sender in senders)
    require(known, f"a chip is not on the {mesh_name(graph.mesh)} mesh", senders)
    for axes in ((), (0,), (1,), (0, 1)):
        lines = chip_groups(graph.mesh, axes)
        line, place = _places(lines)
        if (line[senders] == line).all():
            break
    heard = members(x, lines)
    wanted = [heard[int(place[sender])] for sender in senders]
    result = wanted[0] if len(set(wanted)) == 1 else own_choice(wanted, all_chips(graph))
    if None in sources:
        served = by_chip(graph, np.array([source is not None for source in sources]))
        result = tt.where(served, result, tt.full_like(x, 0))
    return result


def own_choice(choices: Sequence[Value], groups: Array) -> Value:
    """The i-th choice, on the i-th member of each group."""
    stacked = tt.concat(list(map(_stackable, choices)), 0)
    return tt.reshape(partition(stacked, 0, groups), choices[0].shape)


def add(a: Value, b: Value) -> Value:
    """The one way to combine that has an op of its own."""
    return a | b if a.dtype is BOOL else a + b


def all_reduce(x: Value, groups: Array, combine: Combine = add) -> Value:
    groups = np.sort(groups)
    axes = _mesh_axes(x.graph, groups)
    if axes is None or combine is not add or x.dtype is BOOL:
        return reduce(combine, members(x, groups))
    for axis in axes:
        x = ops.ALL_REDUCE(x, cluster_axis=axis, mesh=x.graph.mesh)
    return x


def reduce_scatter(x: Value, dim: int, groups: Array, combine: Combine = add) -> Value:
    axes = _mesh_axes(x.graph, groups)
    if axes is None or combine is not add or x.dtype is BOOL:
        return partition(all_reduce(x, groups, combine), dim, groups)
    for axis in axes:
        dim = tt.axis_of(dim, x.rank)
        x = ops.REDUCE_SCATTER(x, scatter_dim=dim, cluster_axis=axis, mesh=x.graph.mesh)
    return x


def all_to_all(x: Value, split_dim: int, concat_dim: int, count: int, groups: Array) -> Value:
    """Each member sends its i-th part along `split_dim` to member i, which joins what it gets."""
    require(groups.shape[1:] == (count,), f"each group must have {count} chips", groups.tolist())
    if tt.axis_of(split_dim, x.rank) != tt.axis_of(concat_dim, x.rank):
        return partition(all_gather(x, concat_dim, groups), split_dim, groups)
    return tt.concat([partition(sent, split_dim, groups) for sent in members(x, groups)], split_dim)


def permute(x: Value, pairs: Array) -> Value:
    """Each row of `pairs` is a sender and its receiver. A chip that receives nothing has zeros."""
    chips = all_chips(x.graph).size
    fits = pairs.ndim == 2 and pairs.shape[1] == 2 and len(set(pairs[:, 1])) == len(pairs)
    fits = fits and ((pairs >= 0) & (pairs < chips)).all()
    require(fits, f"pairs must name distinct receivers among {chips} chips", pairs.tolist())
    senders = {receiver: sender for sender, receiver in pairs.tolist()}
    return receive(x, [senders.get(chip) for chip in range(chips)])


def broadcast(x: Value, groups: Array) -> Value:
    """Each member gets the tensor of its group's first. A chip in no group has zeros."""
    require(groups.ndim == 2, "the groups must be a matrix", groups.tolist())
    pairs = [(group[0], chip) for group in groups.tolist() for chip in group]
    return permute(x, np.array(pairs, I32.numpy).reshape(-1, 2))


def may_vary(value: Value) -> bool:
    """Whether chips may hold different numbers for it."""
    graph = value.graph
    return graph.mesh != ONE_CHIP and any(
        node.op in (ops.MESH_PARTITION, ops.REDUCE_SCATTER) or node in graph.cuts
        for node in post_order([value])
    )
