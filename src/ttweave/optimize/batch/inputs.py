"""Finds the arguments whose first axis is the batch. Any choice gives right results; a poor one
only leaves the chips repeating each other's work."""

from collections import Counter

from ttweave.canonical_ir import Graph, Role, Value, ops
from ttweave.canonical_ir.ops.structure import CHECK_DIVISOR, CHECK_INDEX
from ttweave.canonical_ir.types import Shape
from ttweave.errors import CompileError

_OUTPUT, _LAYER = 1, 2
_LAYERS = (ops.MATMUL, ops.LINEAR, ops.CONV2D, ops.EMBEDDING, ops.LAYER_NORM, ops.RMS_NORM)


def _is_lifted(x: Value) -> bool:
    return x.op is ops.RESHAPE and x.operands[0].rank < x.rank


def _is_weight(node: Value, position: int) -> bool:
    """Whether the operand is a layer's weight, or is repeated for each row like a bias."""
    operand = node.operands[position]
    if node.op in _LAYERS:
        paired = node.op is ops.MATMUL and operand.rank > 2
        return position > 0 and not paired and not node.operands[0].static
    if not (node.op.elementwise or node.op is ops.BROADCAST) or operand.shape[:1] != (1,):
        return False
    if node.shape[0] > 1:
        return True
    # With a batch of one, only the axes that were added to it give a bias away.
    activations = (x for x in node.operands if not (x.static or _is_lifted(x)))
    return _is_lifted(operand) and (node.op is ops.BROADCAST or any(activations))


def _results(graph: Graph) -> list[Value]:
    return [root for root in graph.roots if root.op not in (CHECK_INDEX, CHECK_DIVISOR)]


def _reach(graph: Graph) -> dict[Value, int]:
    """What each value gets to as an activation. JAX passes weights as inputs like any other."""
    reach = dict.fromkeys(_results(graph), _OUTPUT)
    for node in reversed(graph.nodes()):
        onward = _LAYER if node.op in _LAYERS else reach.get(node, 0)
        for position, operand in enumerate(node.operands):
            if onward > reach.get(operand, 0) and not _is_weight(node, position):
                reach[operand] = onward
    return reach


def batched_arguments(graph: Graph) -> list[Value]:
    """First the input that decides the batch's size, then the inputs and state that share it."""
    reach = _reach(graph)
    arrays = [a for a in graph.arguments if a.rank and a.size and not a.static]
    if not arrays:
        raise CompileError(
            "the model has no input with a batch to split; compile it without a mesh"
        )
    returned: Counter[Shape] = Counter()  # elements of the results, by the size of their first axis
    for root in _results(graph):
        returned[root.shape[:1]] += root.size

    def is_state(argument: Value) -> bool:
        return argument.attrs["argument"].role is Role.STATE

    def merit(a: Value) -> tuple[int, ...]:
        return reach.get(a, 0), not is_state(a), returned[a.shape[:1]], a.shape[0] > 1

    first = max(arrays, key=merit)
    alike = [a for a in arrays if a is not first and a.shape[0] == first.shape[0]]
    return [first, *(a for a in alike if a in reach or is_state(a))]
