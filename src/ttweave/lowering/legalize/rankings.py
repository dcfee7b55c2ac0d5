"""Turns argmax, top-k and sort into one op, which gives positions. Sorted values are gathered.

This comes before any type is widened, so that the kernel reads a bfloat16 as it is.
"""

import math
from collections.abc import Mapping

from ttweave.canonical_ir import Graph, Value, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.device_ir import ops as ttnn
from ttweave.optimize.driver import Rules, rewrite

_RULES = Rules()


def find_rankings(graph: Graph) -> None:
    if any(node.op in (ops.ARGMAX, ops.SORT) for node in graph.nodes()):
        rewrite(graph, _RULES)


def _float_in_total_order(key: Value) -> Value | None:
    """x, if the key is where(b < 0, b ^ highest, b) for the bits b of a float x."""
    if key.op is not ops.WHERE or key.dtype.is_unsigned:
        return None
    negative, flipped, bits = key.operands
    if (negative.op, flipped.op, bits.op) != (ops.LT, ops.BITWISE_XOR, ops.BITCAST):
        return None
    if negative.operands[0] is not bits or flipped.operands[0] is not bits or bits.type != key.type:
        return None
    numbers = splat(negative.operands[1]), splat(flipped.operands[1])
    (x,) = bits.operands
    return x if x.dtype.is_float and numbers == (0, key.dtype.highest) else None


def _swapped(x: Value, axis: int) -> Value:
    """With `axis` and the last one swapped."""
    if math.prod(x.shape[axis:-1]) > 1 and math.prod(x.shape[axis + 1 :]) > 1:
        return tt.transpose(x, axis, -1)
    shape = list(x.shape)
    shape[axis], shape[-1] = shape[-1], shape[axis]
    return tt.reshape(x, shape)


def _ranking(x: Value, axis: int, count: int, *, descending: bool) -> Value:
    """The kernel itself reverses an order, as argmin does, and needs no wider type."""
    nans = "largest"
    if number := _float_in_total_order(x):
        x, nans = number, "signed"
    elif x.op is (ops.NEG if x.dtype.is_float else ops.BITWISE_NOT):
        x, nans, descending = x.operands[0], "smallest", not descending
    if x.op is ops.TYPECAST and x.dtype.holds(x.operands[0].dtype) and nans != "signed":
        (x,) = x.operands
    found = ttnn.RANK(_swapped(x, axis), count=count, descending=descending, nans=nans)
    return _swapped(found, axis)


@_RULES.on(ops.ARGMAX)
def argmax(node: Value) -> Value:
    (x,), (axis,) = node.operands, node.attrs["dim_arg"]
    return tt.reshape(_ranking(x, axis, 1, descending=True), node.shape)


@_RULES.on(ops.RESULT)
def sort(node: Value) -> Mapping[Value, Value] | None:
    """If only slices of the results are read, the ranking ends where the longest does."""
    both = node.operands[0]
    if both.op is not ops.SORT:
        return None
    (x,), axis = both.operands, both.attrs["dim"]
    readers = [reader for result in both.users for reader in result.users]
    is_cut = all(reader.op is ops.SLICE for reader in readers)
    count = max(reader.attrs["ends"][axis] for reader in readers) if is_cut else x.shape[axis]
    order = _ranking(x, axis, count, descending=both.attrs["descending"])
    found = {
        r: order if r.attrs["index"] else tt.take_along_axis(x, order, axis) for r in both.users
    }
    if not is_cut:
        return found
    boxes = {cut: [cut.attrs[name] for name in ops.SLICE.attrs] for cut in readers}
    return {cut: tt.slice_box(found[cut.operands[0]], *box) for cut, box in boxes.items()}
