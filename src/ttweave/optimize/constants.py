"""Weights whose values say what the graph means. A Forge module, or any model that gets its values
from `--weights`, has even an epsilon as a weight."""

from ttweave.canonical_ir import Graph, Role, Value, ops
from ttweave.canonical_ir.graph import largest_inlined
from ttweave.optimize.driver import substitute_all


def _has_values(argument: Value) -> bool:
    declared = argument.attrs["argument"]
    return declared.role is Role.PARAMETER and declared.data is not None


def inline_small_weights(graph: Graph) -> None:
    """Makes constants of the weights that `Graph.weight` would have made constants."""
    inlined = []
    for argument in graph.arguments:
        weight = argument.attrs["argument"]
        is_small = argument.size <= largest_inlined(argument.dtype)
        if is_small and weight.is_fixed and argument.users:
            graph.compiled_in.add(weight.name)
            inlined.append((argument, graph.constant(weight.data.copy())))
    substitute_all(inlined)


def drop_unused_weights(graph: Graph) -> None:
    """An argument without values stays, since `run` takes it."""
    graph.arguments = [a for a in graph.arguments if a.users or not _has_values(a)]


def holds_only(value: Value, number: float) -> bool:
    """Whether the value is a weight, reshaped or not, with this number throughout."""
    weight = value.operands[0] if value.op is ops.RESHAPE else value
    if weight.op is not ops.ARGUMENT or not (declared := weight.attrs["argument"]).is_fixed:
        return False
    if holds := bool(declared.data.flat[0] == number and (declared.data == number).all()):
        value.graph.compiled_in.add(declared.name)
    return holds
