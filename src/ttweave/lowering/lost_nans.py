"""Finds the arguments whose NaN one of TT-NN's matmuls would turn into a plausible number.

Such a NaN must fail the run, but only if it is sure to reach the matmul, and from there a result.
Whether a NaN gets past a slice depends on where it is, unless it fills the axis that is sliced. So
the graph is walked backwards, with the axes that it must fill in each value. An argument is refused
if there are none. Where a selection near the arguments decides, the host repeats that selection.
"""

import math
from collections.abc import Iterable

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir.types import BF16, Shape
from ttweave.device_ir.host_checks import NanChecks, has_nan, nan_message
from ttweave.errors import CompileError
from ttweave.lowering.compilation import Compilation
from ttweave.lowering.host_steps import HostSteps, host_values
from ttweave.lowering.legalize.products import SHORT

type Axes = frozenset[int]

_ANYWHERE: Axes = frozenset()
_SHOWING = (ops.OUTPUT, ops.UPDATE, ops.PRINT, ops.ASSERT)
_PRODUCTS = (ops.MATMUL, ops.LINEAR, ops.CONV2D, ops.ATTENTION)
_GATES = (ops.LOGICAL_AND, ops.LOGICAL_OR)
_IN_PLACE = (ops.BROADCAST, ops.REVERSE, ops.CUMSUM, ops.SORT, ops.RESULT)
_PICKING = {(ops.SLICE, 0), (ops.GATHER, 0), (ops.EMBEDDING, 1)}


def guard_nans(c: Compilation) -> None:
    nodes = c.graph.nodes()
    if not (losing := {n for n in nodes if n.op in _PRODUCTS and _loses_nan(n, c.digits)}):
        return
    shown = _walk(nodes, {n: _ANYWHERE for n in nodes if n.op in _SHOWING}, floats=False)
    lost = _walk(nodes, {n: shown[n] for n in losing if n in shown}, floats=True)
    certain = [node for node in nodes if lost.get(node) == _ANYWHERE]
    for node in certain:
        if node.op is ops.CONSTANT and has_nan(node.attrs["value"].array):
            raise CompileError(nan_message("a constant"), next(iter(node.users)).location)
    names = [node.attrs["argument"].name for node in certain if node.op is ops.ARGUMENT]
    # Padding that the user asked for is cut from the results again.
    refused = [name for name in names if not math.isnan(c.options.pad.get(name, 0))]
    selections = [
        (node, position)
        for node in certain
        for position, x in enumerate(node.operands)
        if _selects(node, position) and lost.get(x) != _ANYWHERE
    ]
    steps, tested = HostSteps(), list[int]()
    on_host = host_values(nodes, any_state=True) if selections else {}
    for node, position in selections:
        if (node.op, position) in _PICKING:
            tested += steps.add(node) if node in on_host else []
        elif on_host.keys() >= {node.operands[position], node.operands[node.op is ops.SCATTER]}:
            tested += steps.add_remains(node, position)
    c.nan_checks = NanChecks(refused, steps.steps, tested)


def _loses_nan(node: Value, digits: int) -> bool:
    if node.dtype is BF16 or digits or not node.dtype.is_float:
        return node.dtype is BF16
    return node.op not in (ops.MATMUL, ops.LINEAR) or node.operands[0].shape[-1] >= SHORT


def _selects(node: Value, position: int) -> bool:
    """Whether it may leave out some elements of that operand."""
    if node.op is ops.SCATTER:
        return position == 0 and node.attrs["scatter_reduce_type"] == "invalid"
    return position > 0 if node.op is ops.WHERE else (node.op, position) in _PICKING


def _walk(nodes: list[Value], found: dict[Value, Axes], *, floats: bool) -> dict[Value, Axes]:
    """Adds the values from which a bad element surely spreads to those `found`, with the axes that
    it must fill. It is a NaN if `floats`, and otherwise any wrong number, which misleads decisions
    too."""
    for node in reversed(nodes):
        if (filled := found.get(node)) is None:
            continue
        for position, x in enumerate(node.operands):
            is_tensor = not isinstance(x.type, tuple)
            if found.get(x) == _ANYWHERE or (floats and is_tensor and not x.dtype.is_float):
                continue
            if (axes := _before(node, position, filled)) is not None:
                axes = frozenset([a for a in axes if not is_tensor or x.shape[a] > 1])
                found[x] = min(found.get(x, axes), axes, key=len)
    return found


def _before(node: Value, position: int, filled: Axes) -> Iterable[int] | None:
    """The axes that bad elements must fill in an operand, for some to fill these of the node."""
    op, attrs, x = node.op, node.attrs, node.operands[position]
    if op.elementwise:
        return None if op in _GATES or _selects(node, position) else filled
    if op in _SHOWING or op in _IN_PLACE or "dim_arg" in attrs:
        return filled
    if op.collective:
        return None if filled else filled
    last = x.rank - 1
    match op, position:
        case ops.RESHAPE, _:
            return _overlapping(x.shape, node.shape, filled)
        case ops.PERMUTE, _:
            return [attrs["permutation"][axis] for axis in filled]
        case ops.SLICE, _:
            return filled | {axis for axis in range(x.rank) if node.shape[axis] < x.shape[axis]}
        case ops.CONCAT | ops.PAD, _:
            return filled if all(node.shape[axis] == x.shape[axis] for axis in filled) else None
        case ops.GATHER, 0:
            return filled | {attrs["dim"]}
        case ops.EMBEDDING, 1:
            return [0, 1] if node.rank - 1 in filled else [0]
        case ops.GATHER | ops.EMBEDDING, _:
            return [axis for axis in filled if axis < x.rank]
        case ops.SCATTER, 0:
            return None if _selects(node, 0) else filled
        case ops.SCATTER, 2:
            return None if attrs["dim"] in filled else filled
        case ops.SOFTMAX, _:
            return filled - {attrs["dimension"]}
        case ops.MATMUL | ops.LINEAR | ops.LAYER_NORM | ops.RMS_NORM, 0:
            return filled - {last}
        case ops.MATMUL, 1 if x.rank > 2:
            return filled - {last - 1}
        case ops.MATMUL | ops.LINEAR | ops.LAYER_NORM | ops.RMS_NORM, _:
            return [last] if node.rank - 1 in filled else []
        case ops.CONV2D | ops.MAX_POOL2D, 0:
            return (filled - {3} if attrs.get("groups") == 1 else filled) | _skipped_axes(node)
        case ops.CONV2D, _:
            return [0 if position == 1 else 3] if 3 in filled else []
        case ops.ATTENTION, 2:
            return filled - {2}
        case ops.ATTENTION, 0 if attrs.get("replaces_below") is None:
            return filled - {3}
        case ops.ATTENTION, 1 if attrs.get("replaces_below") is None and not attrs["is_causal"]:
            return filled - {2, 3}
    return None


def _overlapping(before: Shape, after: Shape, axes: Axes) -> list[int]:
    """The axes before a reshape that have a part in these axes after it."""
    spans = [(math.prod(after[axis + 1 :]), math.prod(after[axis:])) for axis in axes]
    return [
        axis
        for axis in range(len(before) if spans else 0)
        if any(
            low < math.prod(before[axis:]) and math.prod(before[axis + 1 :]) < high
            for low, high in spans
        )
    ]


def _skipped_axes(node: Value) -> set[int]:
    """The axes of an image along which some pixel may be in no window."""
    attrs, skipped = node.attrs, set()
    for axis, taps in enumerate(attrs.get("kernel") or node.operands[1].shape[2:]):
        stride, dilation, count = (
            attrs["stride"][axis],
            attrs["dilation"][axis],
            node.shape[axis + 1],
        )
        reach = (count - 1) * stride + (taps - 1) * dilation + 1 - attrs["padding"][axis]
        is_dense = stride <= taps if dilation == 1 else stride == 1 and dilation <= count
        if not is_dense or reach < node.operands[0].shape[axis + 1]:
            skipped.add(axis + 1)
    return skipped
