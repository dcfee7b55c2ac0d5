"""Makes a run fail, rather than use a 64-bit integer that has lost its upper half. An element that
is discarded may hold anything."""

from collections.abc import Callable

from ttweave.canonical_ir import Graph, Role, Value, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import F32, F64, I32, I64, U64
from ttweave.lowering.discarded import Needs
from ttweave.lowering.legalize.element_types import GROWING, retyped
from ttweave.optimize.bounds import unwrapped_bounds, within
from ttweave.optimize.matching import rebuilt

type Condition = Callable[[Value], Value]
"""Builds a boolean that is true for each element of a node that fits."""

_MESSAGE = "a 64-bit integer exceeds the 32 bits that the device has"
_RISKY = {*GROWING, ops.TYPECAST, ops.SHIFT_RIGHT}


def assert_no_overflow(graph: Graph) -> None:
    if not any(map(_condition, graph.table.values())):
        return
    nodes = graph.nodes()
    folded = _folded(nodes)
    suspects = {n: found for n in nodes if n not in folded and (found := _condition(n))}
    needs = Needs(nodes, suspects)
    for node, condition in suspects.items():
        graph.location = node.location
        holds = condition(node)
        holds = holds | ~needed if (needed := needs(node)) else holds
        if splat(holds) is not True:
            ops.ASSERT(tt.all(holds), message=_MESSAGE)


def _folded(nodes: list[Value]) -> set[Value]:
    """What constants and weights decide. Its 64-bit work is done while compiling, in full."""
    folded: set[Value] = set()
    for node in nodes:
        if not node.static or node.op.collective or node in node.graph.cuts:
            continue
        if node.op is ops.ARGUMENT:
            argument = node.attrs["argument"]
            if argument.data is not None and argument.role is Role.PARAMETER:
                folded.add(node)
        elif folded.issuperset(node.operands):
            folded.add(node)
    return folded


def _condition(node: Value) -> Condition | None:
    """None if the node cannot overflow."""
    if node.op not in _RISKY or node.dtype not in (I64, U64):
        return None
    low = max(node.dtype.lowest, I32.lowest)
    if node.op is ops.TYPECAST:
        source = _cast_source(node)
        if source.dtype.is_float:
            return None if source.dtype is F64 else _float_fits
        return None if within(source, low, I32.highest) else _is_not_negative
    if node.op is ops.SHIFT_RIGHT:
        return _shifts_no_sign
    if node.op is ops.SCATTER and node.attrs["scatter_reduce_type"] not in ("sum", "prod"):
        return None
    exact = unwrapped_bounds(node)
    return None if exact and low <= exact[0] and exact[1] <= I32.highest else _is_unwrapped


def _cast_source(cast: Value) -> Value:
    """A step through float64 that changes no value is skipped, as it is on the device."""
    (x,) = cast.operands
    skipped = x.op is ops.TYPECAST and x.dtype is F64 and F32.holds(x.operands[0].dtype)
    return x.operands[0] if skipped else x


def _float_fits(cast: Value) -> Value:
    x = tt.widened(_cast_source(cast))
    return (x > (-1 if cast.dtype.is_unsigned else -(2.0**31))) & (x < 2.0**31)


def _is_not_negative(node: Value) -> Value:
    return retyped(node, I32) >= 0


def _shifts_no_sign(shift: Value) -> Value:
    x, amount = shift.operands
    return _is_not_negative(x) | tt.equal(amount, 0)


def _is_unwrapped(node: Value) -> Value:
    """Repeats the op in float32, which is rough but does not wrap by 2^32."""
    floats = [
        operand if node.op is ops.SCATTER and i == 1 else tt.cast(retyped(operand, I32), F32)
        for i, operand in enumerate(node.operands)
    ]
    if node.op is ops.SHIFT_LEFT:
        rough = floats[0] * tt.power(2, floats[1])
    else:
        rough = rebuilt(node, *floats)
    close = tt.abs(rough - tt.cast(retyped(node, I32), F32)) < 2**30
    return close & _is_not_negative(node) if node.dtype.is_unsigned else close
