"""Gives the floats that reach a decision the bits that the source computes.

TT-NN's mean can be off in the last place, and so can a logarithm that is scaled to another base.
That is harmless in a float, but `ceil(log2(n))` would be a whole step off. So would a float16 that
kept the digits of the float32 that holds it.
"""

import math

import numpy as np

from ttweave.canonical_ir import Graph, Value, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import F16, F32, I32
from ttweave.device_ir import ops as ttnn
from ttweave.lowering.legalize import float16
from ttweave.lowering.legalize.element_types import retyped
from ttweave.optimize.decisions import Care, decisive_values
from ttweave.optimize.driver import Rules, rewrite
from ttweave.optimize.matching import is_power_of_two, rebuilt

_CORRECTED = (ops.DIV, ops.MEAN)
_BASES = {float(np.float32(math.log(base))): base for base in (2, 10)}


def correct_decisive(graph: Graph) -> None:
    nodes = graph.nodes()
    cares = decisive_values(nodes)
    corrected = {
        node
        for node, care in cares.items()
        if care is Care.LAST_BIT and node.op in _CORRECTED and node.dtype in (F32, F16)
    }
    halves = float16.inexact_halves(nodes)
    rounded = halves and halves & {*cares, *float16.stored_values(graph)}
    overflowing = halves and halves & float16.visible_overflows(nodes)
    if not (found := corrected | rounded | overflowing):
        return

    def as_in_source(node: Value) -> Value | None:
        if node not in found:
            return None
        wide = rebuilt(node, *(retyped(x, F32) if x.dtype is F16 else x for x in node.operands))
        wide = _corrected(wide) if node in corrected else wide
        if node in rounded:
            return retyped(ttnn.ROUND(wide, to=F16), F16)
        return float16.overflowing(wide) if node in overflowing else wide

    rules = Rules()
    rules.on(*{node.op for node in found})(as_in_source)
    rewrite(graph, rules)


def _corrected(node: Value) -> Value:
    """The float32 node, with its last bit right."""
    a, b = node.operands[0], node.operands[-1]
    if node.op is ops.MEAN and not is_power_of_two(count := a.size // node.size):
        return ops.SUM(a, **node.attrs) / count
    if node.op is ops.DIV and a.op is ops.LOG and (base := _BASES.get(splat(b))):
        return _logarithm(a.operands[0], base)
    return node


def _logarithm(x: Value, base: int) -> Value:
    """Near a power of the base, it is that power's exponent and a small, accurate rest."""
    most = int(math.log(2.0**126.5, base))
    rough = tt.log(x) * (1 / math.log(base))
    nearest = tt.floor(rough + 0.5)
    close = tt.isfinite(x) & (x > 0) & (tt.abs(rough - nearest) < 0.01) & (tt.abs(nearest) <= most)
    powers = x.graph.constant(float(base) ** np.arange(-most, most + 1), F32)
    power = tt.take(powers, tt.cast(tt.where(close, nearest, 0), I32) + most)
    rest = tt.log1p((x - power) / power) * (1 / math.log(base))
    return tt.where(close, nearest + rest, rough)
