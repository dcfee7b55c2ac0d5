"""What range an integer value provably stays in."""

from collections.abc import Callable
from itertools import product

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.types import I32
from ttweave.device_ir import kernels

_SAME = {
    ops.RESHAPE,
    ops.PERMUTE,
    ops.BROADCAST,
    ops.SLICE,
    ops.REVERSE,
    ops.GATHER,
    ops.MAX,
    ops.MIN,
}
_SAME |= {kernels.RETYPE, ops.TYPECAST}
_CORNERS: dict[Op, Callable[[int, int], int]] = {
    ops.ADD: int.__add__,
    ops.SUBTRACT: int.__sub__,
    ops.MULTIPLY: int.__mul__,
    ops.MAXIMUM: max,
    ops.MINIMUM: min,
}


def bounds(value: Value, depth: int = 8) -> tuple[int, int]:
    """The lowest and highest that the device may hold for it."""
    held = I32 if value.dtype.bits == 64 else value.dtype
    whole = int(held.lowest), int(held.highest)
    found = unwrapped_bounds(value, depth) if depth else None
    return found if found and whole[0] <= found[0] and found[1] <= whole[1] else whole


def unwrapped_bounds(value: Value, depth: int = 8) -> tuple[int, int] | None:
    """The range of the mathematical result, before it wraps, if it is easy to tell."""
    op, operands = value.op, value.operands
    if op is ops.CONSTANT:
        array = value.attrs["value"].array
        return (int(array.min()), int(array.max())) if array.size else None
    if op is ops.ARGMAX:
        return 0, operands[0].size // max(value.size, 1) - 1
    if op is kernels.CLAMP:
        return value.attrs["min"], value.attrs["max"]
    if op in _SAME and not operands[0].dtype.is_float:
        return bounds(operands[0], depth - 1)
    if op in (ops.SUM, ops.CUMSUM):
        count = (
            value.shape[value.attrs["dim"]] if op is ops.CUMSUM else operands[0].size // value.size
        )
        ends = [end * n for end in bounds(operands[0], depth - 1) for n in (1, count)]
    elif op is ops.NEG:
        ends = [-end for end in bounds(operands[0], depth - 1)]
    elif op is ops.WHERE:
        ends = [end for branch in operands[1:] for end in bounds(branch, depth - 1)]
    elif op is ops.PAD:
        ends = [*bounds(operands[0], depth - 1), int(value.attrs["value"].array)]
    elif op in _CORNERS:
        ends = [_CORNERS[op](a, b) for a, b in product(*(bounds(o, depth - 1) for o in operands))]
    else:
        return None
    return min(ends), max(ends)


def within(value: Value, low: float, high: float) -> bool:
    found = bounds(value)
    return low <= found[0] and found[1] <= high
