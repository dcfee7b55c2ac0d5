"""Moves permutes toward the results until they cancel, which keeps a whole CNN channels-last."""

import math
from collections.abc import Sequence

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import Shape
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import (
    ELEMENTWISE,
    REDUCTIONS,
    alone,
    rebuilt,
    wide_sizes,
)
from ttweave.optimize.strides import strided_view

RULES = Rules()

_PASSABLE = {*ELEMENTWISE, *REDUCTIONS, ops.PERMUTE, ops.CONCAT, ops.PAD, ops.SLICE}
_MAX_USERS = 16  # past this, asking every user about every other would take quadratic time


def _order_to_pass(operands: Sequence[Value]) -> Shape | None:
    """The permutation of an operand that may move on: one with a single user, or one that moves
    the last axis (the costly kind) and that all its users can pass."""
    for operand in operands:
        if operand.op is ops.PERMUTE and not operand.static:
            order: Shape = operand.attrs["permutation"]
            users = operand.users
            costly = order[-1] != len(order) - 1 and len(users) <= _MAX_USERS
            if len(users) == 1 or (costly and all(user.op in _PASSABLE for user in users)):
                return order
    return None


def _undone(operands: Sequence[Value], order: Shape) -> list[Value] | None:
    """The operands as they were before the permutation, if that is free for each."""
    back = tt.inverse(order)
    for operand in operands:
        same = operand.op is ops.PERMUTE and operand.attrs["permutation"] == order
        moved = [axis for axis in back if tt.unbroadcast(operand).shape[axis] > 1]
        if not (same or operand.static or moved == sorted(moved)):
            return None
    return [tt.permute(operand, back) for operand in operands]


@RULES.on(*ELEMENTWISE)
def past_elementwise(node: Value) -> Value | None:
    """f(permute(a), permute(b)) = permute(f(a, b))"""
    for operand in node.operands:
        if operand.op is ops.PERMUTE:
            break
    else:
        return None
    order = _order_to_pass([o for o in node.operands if o.type.shape == node.type.shape])
    if order and (operands := _undone(node.operands, order)):
        return tt.permute(rebuilt(node, *operands), order)
    return None


@RULES.on(ops.CONCAT)
def past_concat(node: Value) -> Value | None:
    order = _order_to_pass(node.operands)
    if order and order[-1] != len(order) - 1 and (parts := _undone(node.operands, order)):
        return tt.permute(tt.concat(parts, order[node.attrs["dim"]]), order)
    return None


@RULES.on(*REDUCTIONS)
def past_reduction(node: Value) -> Value | None:
    if not (order := _order_to_pass(node.operands)):
        return None
    axes = tuple(sorted(order[axis] for axis in node.attrs["dim_arg"]))
    return tt.permute(node.op(node.operands[0].operands[0], dim_arg=axes, keep_dim=True), order)


@RULES.on(ops.SLICE, ops.PAD)
def past_edges(node: Value) -> Value | None:
    if not (order := _order_to_pass(node.operands)):
        return None
    back, attrs = tt.inverse(order), dict(node.attrs)
    if node.op is ops.PAD:
        attrs["padding"] = tuple(node.attrs["padding"][2 * a + end] for a in back for end in (0, 1))
    else:
        attrs = {name: tuple(values[axis] for axis in back) for name, values in attrs.items()}
    return tt.permute(node.op(node.operands[0].operands[0], **attrs), order)


@RULES.on(ops.SCATTER)
def past_scatter(node: Value) -> Value | None:
    if not (order := _order_to_pass(node.operands[:1])):
        return None
    if not (operands := _undone(node.operands, order)):
        return None
    return tt.permute(node.op(*operands, **node.attrs | {"dim": order[node.attrs["dim"]]}), order)


def _groups(before: Shape, after: Shape) -> list[tuple[list[int], list[int]]]:
    """The runs of axes of two shapes that hold the same elements, unit axes aside."""
    left, right = ([a for a, size in enumerate(shape) if size > 1] for shape in (before, after))
    groups = []
    while left:
        ins, outs = [left.pop(0)], [right.pop(0)]
        while excess := math.prod(before[a] for a in ins) - math.prod(after[a] for a in outs):
            if excess > 0:
                outs.append(right.pop(0))
            else:
                ins.append(left.pop(0))
        groups.append((ins, outs))
    return groups


def permute_last(view: Value) -> Value | None:
    """reshape(permute(x)) as permute(reshape(x)), if it only merges neighbouring axes of x."""
    (first,) = view.operands
    (x,), order = first.operands, first.attrs["permutation"]
    wide = [axis for axis in range(x.rank) if x.shape[axis] > 1]
    placed = []
    for merged, split in _groups(first.shape, view.shape):
        places = [wide.index(order[axis]) for axis in merged]
        if places != list(range(places[0], places[0] + len(places))):
            return None
        placed.append((places[0], split))
    axes = [axis for _, split in sorted(placed) for axis in split]
    for unit in (axis for axis in range(view.rank) if view.shape[axis] == 1):
        axes.insert(unit, unit)
    unpermuted = tt.reshape(x, [view.shape[axis] for axis in axes])
    return tt.permute(unpermuted, tt.inverse(axes))


@RULES.on(ops.RESHAPE)
def past_unit_axes(node: Value) -> Value | None:
    """A permute passes a reshape that only adds or drops axes of size 1."""
    (x,) = node.operands
    if x.op is not ops.PERMUTE or not alone(x) or node.static:
        return None
    return permute_last(node) if wide_sizes(x) == wide_sizes(node) else None


@RULES.on(ops.RESHAPE)
def past_repeats(node: Value) -> Value | None:
    """repeat(permute(x)) = permute(repeat(x)), as when an image is upsampled"""
    if node.operands[0].op is not ops.BROADCAST or node.static or not (view := strided_view(node)):
        return None
    x, axes = view
    if x.rank < 2 or (channels := [(x.shape[-1], 1)]) not in axes:
        return None
    axis = axes.index(channels)
    if not any(stride for later in axes[axis + 1 :] for _, stride in later):
        return None
    parts = [part for other in (*axes[:axis], *axes[axis + 1 :], channels) for part in other]
    strides = [stride for _, stride in parts if stride]
    if strides != sorted(strides, reverse=True):
        return None
    narrow = tt.reshape(x, [size if stride else 1 for size, stride in parts])
    wide = tt.broadcast_to(narrow, [size for size, _ in parts])
    shape = (*node.shape[:axis], *node.shape[axis + 1 :], x.shape[-1])
    return tt.moveaxis(tt.reshape(wide, shape), -1, axis)


@RULES.on(ops.RESHAPE)
def needless_split(node: Value) -> Value | None:
    """reshape(permute(reshape(x))) = reshape(permute(x)), if the first reshape only adds unit axes
    and splits others into parts that stay together."""
    (moved,) = node.operands
    if moved.op is not ops.PERMUTE or (view := moved.operands[0]).op is not ops.RESHAPE:
        return None
    if not (alone(moved) and alone(view)):
        return None
    (x,), wide = view.operands, [a for a in moved.attrs["permutation"] if view.shape[a] > 1]
    placed = {}
    for own, parts in _groups(x.shape, view.shape):
        start = wide.index(parts[0])
        if len(own) > 1 or wide[start : start + len(parts)] != parts:
            return None
        placed[start] = own[0]
    axes = iter(placed[start] for start in sorted(placed))
    order = [next(axes) if size > 1 else axis for axis, size in enumerate(x.shape)]
    return tt.reshape(tt.permute(x, order), node.shape)


@RULES.on(ops.PERMUTE)
def unit_axes_stay(node: Value) -> Value | None:
    """A reshape before a permute puts each axis of size 1 where it will end up."""
    (view,), order = node.operands, node.attrs["permutation"]
    if view.op is not ops.RESHAPE or not alone(view):
        return None
    if all(order[axis] == axis for axis, size in enumerate(node.shape) if size == 1):
        return None
    before, after = ([a for a, size in enumerate(x.shape) if size > 1] for x in (view, node))
    place = dict(zip(before, after, strict=True))
    order = [place.get(source, axis) for axis, source in enumerate(order)]
    return tt.permute(tt.reshape(view, [node.shape[axis] for axis in tt.inverse(order)]), order)


@RULES.on(ops.PERMUTE)
def across_reshape(node: Value) -> Value | None:
    """Two permutes with a reshape between them are one, on whichever side it can go."""
    (view,), order = node.operands, node.attrs["permutation"]
    if (
        view.op is not ops.RESHAPE
        or (first := view.operands[0]).op is not ops.PERMUTE
        or not alone(view)
    ):
        return None
    if moved := permute_last(view):
        return tt.permute(moved, order)
    groups = _groups(first.shape, view.shape)
    if any(len(split) > 1 for _, split in groups):
        return None
    parts = {split[0]: merged for merged, split in groups}
    units = [axis for axis in range(first.rank) if first.shape[axis] == 1]
    return tt.reshape(
        tt.permute(first, units + [a for axis in order for a in parts.get(axis, ())]), node.shape
    )
