"""Readies a graph on several chips for lowering.

Its arguments and results are whole arrays. Where an argument is only ever partitioned, or a result
is gathered last of all, the host does that instead, and each chip holds just its part.
"""

from functools import reduce
from typing import Any

from ttweave.canonical_ir import Graph, Value, collectives, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.mesh import Cuts, Mesh, chip_groups, mesh_name
from ttweave.canonical_ir.ops.movement import replaced
from ttweave.canonical_ir.types import BF16, Array, tensor_type
from ttweave.device_ir.ops import between_tiles
from ttweave.errors import CompileError
from ttweave.optimize.driver import Rules, rewrite
from ttweave.options import Options

RULES = Rules()


def system_of(mesh: Mesh, system: dict[str, Any], options: Options) -> dict[str, Any]:
    """A descriptor from a card must have the chips; a built-in one is repeated."""
    chips = mesh[0] * mesh[1]
    if not options.system_desc:
        repeated = {name: system[name] * chips for name in ("chip_descs", "chip_capabilities")}
        return system | repeated | {"chip_desc_indices": tuple(range(chips))}
    if (present := len(system.get("chip_desc_indices", ()))) < chips:
        raise CompileError(
            f"a {mesh_name(mesh)} mesh needs {chips} chips, but {options.system_desc} has {present}"
        )
    return system


def _partitions(argument: Value) -> list[Value]:
    """The partitions that all its uses go through, in order."""
    chain = [argument]
    while (
        len(chain[-1].users) == 1 and (user := next(iter(chain[-1].users))).op is ops.MESH_PARTITION
    ):
        chain.append(user)
    return chain[1:]


def _gathers(root: Value) -> list[Value]:
    """The gathers that only casts separate from the root, the last one first."""
    chain, value = [], root.operands[0]
    while value.op in (ops.ALL_GATHER, ops.TYPECAST):
        chain += [value] if value.op is ops.ALL_GATHER else []
        value = value.operands[0]
    return chain


def _cuts(chain: list[Value]) -> Cuts:
    """As far as each step is along a new axis of the mesh."""
    cuts: dict[int, int] = {}
    for node in chain:
        if (axis := node.attrs["cluster_axis"]) in cuts:
            break
        cuts[axis] = node.attrs["dim" if node.op is ops.MESH_PARTITION else "all_gather_dim"]
    return tuple(cuts.items())


def _ungathered(value: Value, count: int) -> Value:
    casts = []
    while count:
        if value.op is ops.TYPECAST:
            casts.append(value.dtype)
        else:
            count -= 1
        value = value.operands[0]
    return reduce(tt.cast, reversed(casts), value)


def _boundary(graph: Graph) -> dict[Value, Cuts]:
    """State goes from one call's result to the next one's argument, so both are cut alike."""
    cuts = {argument: _cuts(_partitions(argument)) for argument in graph.arguments}
    states = {argument.attrs["argument"]: argument for argument in graph.arguments}
    for root in graph.roots:
        cuts[root] = _cuts(_gathers(root))
        if root.op is ops.UPDATE and (state := states[root.attrs["state"]]).users:
            while cuts[state][: len(cuts[root])] != cuts[root]:
                cuts[root] = cuts[root][:-1]
        if root.op is ops.UPDATE:
            cuts[state] = cuts[root]
    return cuts


def local_graph(source: Graph) -> Graph:
    """A copy whose arguments and roots are one chip's parts, as its `cuts` say, and whose
    collectives are each one that TT-NN gets right."""
    whole = source.copy()  # in which no dead node counts as a user
    cuts = _boundary(whole)
    graph = Graph(whole.name)
    graph.mesh, graph.notes, graph.compiled_in = whole.mesh, whole.notes, whole.compiled_in
    graph.highest_precision = whole.highest_precision
    copies: dict[Value, Value] = {}
    for argument in whole.arguments:
        shape = argument.shape
        for axis, dim in cuts[argument]:
            shape = replaced(shape, dim, shape[dim] // graph.mesh[axis])
        part = Value(graph, ops.ARGUMENT, (), argument.attrs, tensor_type(shape, argument.dtype))
        part.static = argument.static
        graph.arguments.append(part)
        copies |= dict.fromkeys([argument, *_partitions(argument)[: len(cuts[argument])]], part)
        if cuts[argument]:
            graph.cuts[part] = cuts[argument]
    for node in whole.nodes():
        if node in copies:
            continue
        graph.location = node.location
        operands = [copies[operand] for operand in node.operands]
        if cuts.get(node):
            operands = [_ungathered(operands[0], len(cuts[node]))]
        copies[node] = graph.apply(node.op, operands, node.attrs)
        if cuts.get(node):
            graph.cuts[copies[node]] = cuts[node]
    rewrite(graph, RULES)
    return graph


def _line(node: Value) -> Array:
    return chip_groups(node.graph.mesh, [node.attrs["cluster_axis"]])


@RULES.on(ops.ALL_GATHER)
def gather_whole_tiles(node: Value) -> Value | None:
    """Parts that would share a tile travel on an axis of their own, and are joined afterwards."""
    (x,), dim = node.operands, node.attrs["all_gather_dim"]
    if between_tiles(x.shape, dim):
        return None
    return tt.concat(collectives.members(x, _line(node)), dim)


@RULES.on(ops.MESH_PARTITION)
def partition_whole_tiles(node: Value) -> Value | None:
    """Parts that share a tile are first stacked on an axis of their own."""
    (x,), dim, line = node.operands, node.attrs["dim"], _line(node)
    if between_tiles(node.shape, dim):
        return None
    parts = tt.split(x, [node.shape[dim]] * line.shape[1], dim)
    return collectives.own_choice(parts, line)


@RULES.on(ops.ALL_REDUCE)
def exact_sum(node: Value) -> Value | None:
    """TT-NN's sum would round integers and float32. Each chip adds the same terms in one order."""
    if node.dtype is BF16:
        return None
    return reduce(collectives.add, collectives.members(node.operands[0], _line(node)))


@RULES.on(ops.REDUCE_SCATTER)
def sum_then_partition(node: Value) -> Value | None:
    (x,), dim, line = node.operands, node.attrs["scatter_dim"], _line(node)
    if node.dtype is BF16 and between_tiles(node.shape, dim):
        return None
    return collectives.partition(collectives.all_reduce(x, line), dim, line)
