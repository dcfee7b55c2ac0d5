"""Keeps every index inside its tensor, and decides where each check is made.

A check that follows from the others, or from the ops before it, is dropped. One on constants and
weights is made now. One on what the host can compute from the arguments is made there, before the
call, at no cost to the device. The rest are assertions, and the device goes on with the index
clamped. An index that no frontend has checked, and that may be out of range, gets a check here.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ttweave.canonical_ir import Value, known, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.builder.indexing import LOOKUPS, index_of
from ttweave.canonical_ir.graph import post_order
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.ops.structure import CHECK_DIVISOR, CHECK_INDEX, ZERO_DIVISOR
from ttweave.device_ir.host_checks import Check, index_message
from ttweave.errors import CompileError, Location
from ttweave.lowering.compilation import Compilation
from ttweave.lowering.host_steps import HostSteps, host_values
from ttweave.optimize.bounds import Range, Ranges, same_numbers

LATE_CHECK = Op(
    "kernel.check",
    ops.ASSERT.infer,
    ops.ASSERT.evaluate,
    ops.ASSERT.attrs,
    effects=ops.ASSERT.effects,
)
"""A check that the device makes. The call is refused only after it has run."""


class _Demand(NamedTuple):
    """An integer value must stay within `limits`; without any, it must not be zero."""

    value: Value
    limits: Range | None
    location: Location


def place_checks(c: Compilation) -> None:
    """Replaces the graph with a copy that has only the checks which are left to the device."""
    source = c.graph
    nodes = source.nodes()
    demands = _open_demands(nodes)
    on_host, steps = host_values(nodes) if demands else {}, HostSteps()
    clamped: dict[Value, Range] = {}
    late: dict[Value, list[_Demand]] = {}
    for demand in demands:
        value, limits, _ = demand
        if _is_checked_now(demand):
            is_sure = False  # it may rest on weights, and a clamp of those is made only once
        elif value in on_host:
            c.checks += _host_checks(demand, steps)
            is_sure = on_host[value]
        else:
            late.setdefault(value, []).append(demand)
            is_sure = False
        if limits and not is_sure:
            clamped[value] = limits

    def guarded(old: Value, new: Value) -> Value:
        inside = _clamp(new, clamped[old]) if old in clamped else new
        for demand in late.pop(old, ()):
            _assert(demand, new, inside)
        return inside

    def convert(node: Value, operands: list[Value]) -> Value:
        if clamped or late:
            operands = list(map(guarded, node.operands, operands, strict=True))
        if node.op is CHECK_INDEX or node.op is CHECK_DIVISOR:
            return operands[0]
        return operands[0].graph.apply(node.op, operands, node.attrs)

    has_checks = any(root.op in (CHECK_INDEX, CHECK_DIVISOR) for root in source.roots)
    c.graph, c.steps = source.copy(convert if demands or has_checks else None), steps.steps


def _open_demands(nodes: Sequence[Value]) -> list[_Demand]:
    """One for each value, whichever ops use it, unless the others already ensure it."""
    limits: dict[Value, Range] = {}
    places: dict[Value, Location] = {}
    divisors: dict[Value, Location] = {}

    def demand(index: Value, low: int, high: int, location: Location) -> None:
        before = limits.get(index)
        if before is None or high < before[1]:
            places[index] = location
        limits[index] = (max(low, before[0]), min(high, before[1])) if before else (low, high)

    lookups = []
    for node in nodes:
        if node.op in LOOKUPS:
            lookups.append(node)
        elif node.op is CHECK_INDEX:
            low, high = node.attrs["low"], node.attrs["high"]
            demand(same_numbers(node.operands[0]), low, high, node.location)
        elif node.op is CHECK_DIVISOR:
            divisors.setdefault(same_numbers(node.operands[0]), node.location)
    ranges = Ranges(limits)
    for node in lookups:
        index, size = index_of(node)
        if not _contains((0, size - 1), ranges(index := same_numbers(index))):
            demand(index, 0, size - 1, node.location)
    return [
        *(_Demand(x, None, place) for x, place in divisors.items() if _contains(ranges(x), (0, 0))),
        *(
            _Demand(x, span, places[x])
            for x, span in limits.items()
            if x.size and not _contains(span, ranges.derived(x))
        ),
    ]


def _contains(outer: Range, inner: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _is_checked_now(demand: _Demand) -> bool:
    """Raises if constants and weights decide the value, and it would fail every call."""
    if (array := known(demand.value)) is None:
        return False
    try:
        if demand.limits:
            CHECK_INDEX.evaluate(array, *demand.limits)
        else:
            CHECK_DIVISOR.evaluate(array)
    except CompileError as error:
        raise error.at(demand.location) from None
    return True


def _host_checks(demand: _Demand, steps: HostSteps) -> list[Check]:
    value, limits, location = demand
    arguments = [node.attrs["argument"] for node in post_order([value]) if node.op is ops.ARGUMENT]
    source = " with ".join(f"{argument.role.value} {argument.name}" for argument in arguments)
    if not limits:
        message = f"{ZERO_DIVISOR}; the divisor comes from {source}"
        return [Check(steps.is_zero(step), 0, 0, message, location) for step in steps.add(value)]
    message = index_message(source, *limits, "holds" if value.op is ops.ARGUMENT else "leads to")
    # The source's index decides the refusal. The device follows its own, which an overflow changes.
    both = dict.fromkeys([*steps.add(value), *steps.add(value, wraps=True)])
    return [Check(step, *limits, message, location) for step in both]


def _clamp(index: Value, limits: Range) -> Value:
    low, high = limits
    return tt.clamp(index, max(low, index.dtype.lowest), min(high, index.dtype.highest))


def _assert(demand: _Demand, value: Value, inside: Value) -> None:
    graph = value.graph
    outer, graph.location = graph.location, demand.location
    if demand.limits:
        message = "an index is out of range: it must be from {} to {}".format(*demand.limits)
        LATE_CHECK(tt.all(tt.equal(value, inside)), message=message)
    else:
        LATE_CHECK(tt.all(tt.not_equal(value, 0)), message=ZERO_DIVISOR)
    graph.location = outer
