"""Where the source framework raises: on an index out of range, and on an integer divisor of zero.

A check is an effect of the graph, so it stays when the op that asked for it is optimised away.
Lowering decides whether the host or the device makes it.
"""

from collections.abc import Callable, Sequence

from ttweave.canonical_ir import Value, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.builder.indexing import LOOKUPS, index_of
from ttweave.canonical_ir.op import Op, require
from ttweave.canonical_ir.ops.structure import CHECK_DIVISOR, CHECK_INDEX
from ttweave.canonical_ir.types import I32
from ttweave.errors import CompileError
from ttweave.optimize.bounds import bounds, same_numbers, within
from ttweave.optimize.driver import substitute
from ttweave.optimize.matching import rebuilt


def _check(op: Op, value: Value, **attrs: int) -> None:
    """Once for each set of numbers, however many ops use it. A constant is checked at once."""
    value = same_numbers(value)
    if value.op is ops.CONSTANT:
        op.evaluate(value.attrs["value"].array, **attrs)
    elif not any(user.op is op and user.attrs == attrs for user in value.users):
        op(value, **attrs)


def assertion(holds: Value, message: str) -> None:
    holds = holds | ~condition if (condition := holds.graph.condition) else holds
    if splat(holds) is False:
        raise CompileError(f"an assertion fails in every call: {message}")
    if splat(holds) is None:
        ops.ASSERT(holds, message=message)


def index(given: Value, size: int, *, wraps: bool = False) -> Value:
    """The int32 positions on an axis of this size. If it `wraps`, negative ones count from the
    end. In a branch that is not taken they are 0."""
    require(given.dtype.is_integer, "indices must be integers", given.type)
    low = -size if wraps else 0
    if given.size and not within(given, low, size - 1):
        if condition := given.graph.condition:
            given = tt.where(condition, given, 0)
        _check(CHECK_INDEX, given, low=low, high=size - 1)
    return tt.wrap_index(given, size) if wraps else tt.cast(given, I32)


def rows(table: Value, given: Value) -> Value:
    """An embedding."""
    require(table.rank, "a table needs rows", table.type)
    return tt.take(table, index(given, table.shape[0]))


def guard_lookups(built: Sequence[Value], results: list[Value]) -> list[Value]:
    """Checks the lookups among the nodes that another package's converter has `built`, so that they
    too count only in a branch that is taken. Returns what then stands for its `results`."""
    for node in built:
        if node.op in LOOKUPS:
            operands = node.operands.copy()
            operands[LOOKUPS[node.op]] = index(*index_of(node))
            if (guarded := rebuilt(node, *operands)) is not node:
                substitute(node, guarded)
                results = [guarded if result is node else result for result in results]
    return results


def dividing(divide: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """A quotient or a remainder that refuses an integer divisor of zero."""

    def checked(a: Value, b: Value) -> Value:
        if b.dtype.is_integer and a.size and b.size and _may_be_zero(b):
            condition = b.graph.condition
            _check(CHECK_DIVISOR, tt.where(condition, b, 1) if condition else b)
        return divide(a, b)

    return checked


def _may_be_zero(divisor: Value) -> bool:
    low, high = bounds(divisor)
    return low <= 0 <= high
