"""What range an integer value provably stays in."""

from collections.abc import Callable
from itertools import product

from ttweave.canonical_ir import Value, ops, splat
from ttweave.canonical_ir.collectives import may_vary
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.types import I32, I64
from ttweave.device_ir import ops as ttnn

type Range = tuple[int, int]
type Lookup = Callable[[Value], Range]

_DEPTH = 8
_MOST_PARTS = 4  # of a concat; `bounds` visits each again for each route to it
_REARRANGING = {ops.RESHAPE, ops.PERMUTE, ops.BROADCAST, ops.REVERSE, ops.ALL_GATHER}
_SAME = {*_REARRANGING, ops.SLICE, ops.GATHER, ops.MAX, ops.MIN, ops.MESH_PARTITION}
_SAME |= {ttnn.RETYPE, ops.TYPECAST, ops.CUMMAX, ops.CUMMIN, ttnn.TAKE}
_CORNERS: dict[Op, Callable[[int, int], int]] = {
    ops.ADD: int.__add__,
    ops.SUBTRACT: int.__sub__,
    ops.MULTIPLY: int.__mul__,
    ops.MAXIMUM: max,
    ops.MINIMUM: min,
}


def bounds(value: Value, depth: int = _DEPTH) -> Range:
    """The lowest and highest that the device may hold for it, from the last few ops before it."""
    return _held(value, unwrapped_bounds(value, depth) if depth else None)


def unwrapped_bounds(value: Value, depth: int = _DEPTH) -> Range | None:
    """The range of the mathematical result, before it wraps, if it is easy to tell."""
    return _unwrapped(value, lambda operand: bounds(operand, depth - 1))


def within(value: Value, low: float, high: float) -> bool:
    found = bounds(value)
    return low <= found[0] and found[1] <= high


def same_numbers(value: Value) -> Value:
    """The earliest integer value that holds just these numbers, in whatever order and however
    often. On a mesh, the chips hold them between them."""
    while value.operands:
        source = value.operands[0]
        if value.op is ops.TYPECAST:
            keeps = value.dtype.holds(source.dtype) or (source.dtype, value.dtype) == (I64, I32)
            keeps = keeps and source.dtype.is_integer
        elif value.op is ops.MESH_PARTITION:
            keeps = not may_vary(source)
        else:
            keeps = value.op in _REARRANGING
        if not keeps:
            break
        value = source
    return value


class Ranges:
    """Like `bounds`, but to any depth and under `assumed` ranges. The graph must not change."""

    def __init__(self, assumed: dict[Value, Range]) -> None:
        self._assumed = assumed
        self._found: dict[Value, Range] = {}

    def __call__(self, value: Value) -> Range:
        low, high = self.derived(value)
        if assumed := self._assumed.get(value):
            return max(low, assumed[0]), min(high, assumed[1])
        return low, high

    def derived(self, value: Value) -> Range:
        """What follows from the operands, without what is assumed of the value itself."""
        pending = [value]
        while value not in self._found:
            node = pending[-1]
            if missing := [x for x in node.operands if x not in self._found and _is_integer(x)]:
                pending += missing
            elif pending.pop() not in self._found:
                self._found[node] = _held(node, _unwrapped(node, self))
        return self._found[value]


def _is_integer(value: Value) -> bool:
    return not isinstance(value.type, tuple) and value.dtype.is_integer


def _held(value: Value, found: Range | None) -> Range:
    held = I32 if value.dtype.bits == 64 else value.dtype
    whole = int(held.lowest), int(held.highest)
    return found if found and whole[0] <= found[0] and found[1] <= whole[1] else whole


def _unwrapped(value: Value, of: Lookup) -> Range | None:
    op, operands = value.op, value.operands
    if op is ops.CONSTANT:
        array = value.attrs["value"].array
        return (int(array.min()), int(array.max())) if array.size else None
    if op is ops.ARGMAX:
        return 0, operands[0].size // max(value.size, 1) - 1
    if op is ttnn.RANK:
        return 0, operands[0].shape[-1] - 1
    if op is ops.SEARCHSORTED:
        return 0, operands[0].shape[-1]
    if op in _SAME and not operands[0].dtype.is_float:
        return of(operands[0])
    if op is ops.EMBEDDING:
        return of(operands[1])
    if op is ops.RESULT and (sort := operands[0]).op is ops.SORT:
        (x,) = sort.operands
        return (0, x.shape[sort.attrs["dim"]] - 1) if value.attrs["index"] else of(x)
    if op in (ops.DIV, ops.REMAINDER, ops.BITWISE_AND):
        return _reduced(value, *map(of, operands))
    if op in (ops.SUM, ops.CUMSUM):
        count = (
            value.shape[value.attrs["dim"]] if op is ops.CUMSUM else operands[0].size // value.size
        )
        ends = [end * n for end in of(operands[0]) for n in (1, count)]
    elif op is ops.NEG:
        ends = [-end for end in of(operands[0])]
    elif op is ops.WHERE:
        ends = _wrapped_ends(value, of) or [end for branch in operands[1:] for end in of(branch)]
    elif op is ops.PAD:
        ends = [*of(operands[0]), int(value.attrs["value"].array)]
    elif op is ops.CONCAT and len(operands) <= _MOST_PARTS:
        ends = [end for part in operands for end in of(part)]
    elif op is ops.SCATTER and value.attrs["scatter_reduce_type"] not in ("sum", "prod"):
        ends = [*of(operands[0]), *of(operands[2])]
    elif op in _CORNERS:
        ends = [_CORNERS[op](a, b) for a, b in product(*map(of, operands))]
    else:
        return None
    return min(ends), max(ends)


def _reduced(value: Value, a: Range, b: Range) -> Range | None:
    """A quotient, a remainder or a masking. An end of the device's range is no bound on the
    source's 64-bit value, so nothing is concluded from one."""
    a_known, b_known = (value.dtype.bits < 64 or high < I32.highest for _, high in (a, b))
    if value.op is ops.BITWISE_AND:
        highs = [high for low, high in (a, b) if low >= 0]
        return (0, min(highs)) if highs else None
    if b[0] < 1 or not b_known:
        return None
    if value.op is ops.REMAINDER:
        return 0 if a[0] >= 0 else 1 - b[1], b[1] - 1
    return (a[0] // b[1], a[1] // b[0]) if a_known and a[0] >= 0 else None


def _wrapped_ends(value: Value, of: Lookup) -> list[int] | None:
    """Of where(x < 0, x + size, x), which counts a negative index from the end."""
    negative, shifted, x = value.operands
    if negative.op is not ops.LT or shifted.op is not ops.ADD or x not in shifted.operands:
        return None
    size = splat(shifted.operands[1] if shifted.operands[0] is x else shifted.operands[0])
    if size is None or negative.operands[0] is not x or splat(negative.operands[1]) != 0:
        return None
    low, high = of(x)
    below = [low + size, min(high, -1) + size] if low < 0 else []
    return below + ([max(low, 0), high] if high >= 0 else [])
