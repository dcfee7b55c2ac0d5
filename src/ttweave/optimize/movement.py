"""Clean-up of reshapes, broadcasts, slices, concats and pads. No rule here changes a bit."""

import math
from collections import Counter

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.ops.movement import replaced
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import ELEMENTWISE, alone, rebuilt, wide_sizes

IDENTITIES = Rules()
"""Rules that only ever remove work, and so are also safe while lowering."""
RULES = Rules()


@IDENTITIES.on(ops.RESHAPE)
def reshape_chain(node: Value) -> Value | None:
    """reshape(reshape(x)) = reshape(x); reshape(broadcast(x)) = broadcast(reshape(x)) if it can"""
    (x,) = node.operands
    if x.op is ops.BROADCAST:
        (source,) = x.operands
        if (narrow := tt.narrow_like(source.shape, x.shape, node.shape)) is not None:
            return tt.broadcast_to(tt.reshape(source, narrow), node.shape)
    return tt.reshape(x, node.shape) if x.op is ops.RESHAPE or x.type is node.type else None


@IDENTITIES.on(ops.BROADCAST)
def broadcast_chain(node: Value) -> Value | None:
    (x,) = node.operands
    return tt.broadcast_to(x, node.shape) if x.op is ops.BROADCAST or x.type is node.type else None


@IDENTITIES.on(ops.PERMUTE)
def permute_chain(node: Value) -> Value | None:
    """Permutes compose, go before a broadcast, and are a reshape if they only move unit axes."""
    (x,), order = node.operands, node.attrs["permutation"]
    moved = [axis for axis in order if x.shape[axis] > 1]
    if moved == sorted(moved):
        return tt.reshape(x, node.shape)
    if x.op is ops.BROADCAST:
        return tt.broadcast_to(tt.permute(x.operands[0], order), node.shape)
    return tt.permute(x, order) if x.op is ops.PERMUTE else None


def _ranges(node: Value) -> list[range]:
    return list(
        map(range, node.attrs["begins"], node.attrs["ends"], node.attrs["step"], strict=True)
    )


def _sliced(x: Value, ranges: list[range]) -> Value:
    ends = [taken[-1] + 1 for taken in ranges]
    return tt.slice_box(x, [r.start for r in ranges], ends, [r.step for r in ranges])


@IDENTITIES.on(ops.SLICE)
def slice_chain(node: Value) -> Value | None:
    """Slices compose, and go before a broadcast."""
    (x,), ranges = node.operands, _ranges(node)
    if x.op is ops.SLICE:
        pairs = zip(_ranges(x), ranges, strict=True)
        return _sliced(x.operands[0], [outer[r.start : r.stop : r.step] for outer, r in pairs])
    if x.op is ops.BROADCAST:
        (source,) = x.operands
        kept = [r if size > 1 else range(1) for r, size in zip(ranges, source.shape, strict=True)]
        return tt.broadcast_to(_sliced(source, kept), node.shape)
    return None


@IDENTITIES.on(ops.SLICE)
def slice_of_concat(node: Value) -> Value | None:
    """A slice that stays within one part of a concat is a slice of that part."""
    (joined,) = node.operands
    return _sliced(joined, _ranges(node)) if joined.op is ops.CONCAT else None


def _is_nested(part: Value, axis: int) -> bool:
    if part.op is not ops.CONCAT or part.attrs["dim"] != axis or not alone(part):
        return False
    (user,) = part.users
    return user.op is ops.CONCAT and user.attrs["dim"] == axis


@IDENTITIES.on(ops.CONCAT)
def nested_concats(node: Value) -> Value | None:
    """Nested concats flatten, all at once from the outermost, so that no part is copied twice."""
    axis = node.attrs["dim"]
    if _is_nested(node, axis):
        return None
    parts, pending = [], [(node, True)]
    while pending:
        part, opens = pending.pop()
        if opens:  # not one that occurs twice, which could double the parts at each level
            uses = Counter(part.operands)
            pending += [(p, uses[p] == 1 and _is_nested(p, axis)) for p in reversed(part.operands)]
        else:
            parts.append(part)
    return tt.concat(parts, axis) if parts != node.operands else None


@RULES.on(ops.CONCAT)
def concat_round_trip(node: Value) -> Value | None:
    """Neighbouring slices of one tensor join up again."""
    axis, parts = node.attrs["dim"], node.operands
    joined = parts[:1]
    for part in parts[1:]:
        last = joined[-1]
        if part.op is last.op is ops.SLICE and part.operands == last.operands:
            before, after = _ranges(last), _ranges(part)
            first, second = before.pop(axis), after.pop(axis)
            if before == after and first.step == second.step == 1 and first.stop == second.start:
                before.insert(axis, range(first.start, second.stop))
                joined[-1] = _sliced(part.operands[0], before)
                continue
        joined.append(part)
    return tt.concat(joined, axis) if joined != node.operands else None


@RULES.on(ops.CONV2D, ops.MAX_POOL2D)
def pad_into_window(node: Value) -> Value | None:
    """A window op takes over the padding of its image, if the value is the one it pads with."""
    image, *weights = node.operands
    padded, order = image, (0, 1, 2, 3)
    if image.op is ops.PERMUTE:
        (padded,), order = image.operands, image.attrs["permutation"]
    if padded.op is not ops.PAD:
        return None
    edges = [padded.attrs["padding"][2 * axis + end] for axis in order for end in (0, 1)]
    neutral = 0 if node.op is ops.CONV2D else -math.inf
    if padded.attrs["value"].array.item() != neutral or any(edges[:2] + edges[6:]):
        return None
    extra = zip(node.attrs["padding"], (edges[2], edges[4], edges[3], edges[5]), strict=True)
    image = tt.permute(padded.operands[0], order)
    return node.op(image, *weights, **node.attrs | {"padding": tuple(map(sum, extra))})


@RULES.on(ops.REVERSE)
def reverse_chain(node: Value) -> Value | None:
    (x,) = node.operands
    if x.op is not ops.REVERSE or not alone(x):
        return None
    return tt.flip(x.operands[0], {*node.attrs["dimensions"]} ^ {*x.attrs["dimensions"]})


@RULES.on(ops.RESHAPE)
def repeat_without_unit_axes(node: Value) -> Value | None:
    """Between two reshapes, a broadcast has no use for an axis of size 1."""
    (spread,) = node.operands
    if spread.op is not ops.BROADCAST or 1 not in spread.shape or not alone(spread):
        return None
    (source,), units = spread.operands, [a for a, size in enumerate(spread.shape) if size == 1]
    if source.op is not ops.RESHAPE:
        return None
    return tt.reshape(tt.broadcast_to(tt.squeeze(source, units), wide_sizes(spread)), node.shape)


@RULES.on(*ELEMENTWISE)
def reshape_last(node: Value) -> Value | None:
    """f(reshape(x), w) = reshape(f(x, w')), so that producers meet their consumers."""
    for view in node.operands:
        if view.op is ops.RESHAPE and not view.static:
            break
    else:
        return None
    if view.shape != node.shape or not alone(view):
        return None
    shape, operands = view.operands[0].shape, []
    for operand in node.operands:
        narrow = tt.narrow_like(operand.shape, node.shape, shape)
        undone = operand.op is ops.RESHAPE and operand.operands[0].shape == narrow
        if narrow is None or not (operand.static or undone):
            return None
        operands.append((operand, narrow))
    return tt.reshape(rebuilt(node, *(tt.reshape(*pair) for pair in operands)), node.shape)


@RULES.on(ops.MATMUL, ops.LINEAR, ops.LAYER_NORM, ops.RMS_NORM)
def rows_reshape_last(node: Value) -> Value | None:
    """An op on each row by itself does not care how the rows are arranged."""
    view, *rest = node.operands
    if view.op is not ops.RESHAPE or (node.op is ops.MATMUL and rest[0].rank > 2):
        return None
    (x,) = view.operands
    if x.rank < 2 or x.shape[-1] != view.shape[-1]:
        return None
    return tt.reshape(rebuilt(node, x, *rest), node.shape)


@RULES.on(ops.RESHAPE)
def product_in_final_shape(node: Value) -> Value | None:
    """reshape(reshape(x) @ w) = reshape(x) @ w, where the first reshape has to stay anyway."""
    (product,) = node.operands
    if product.op not in (ops.MATMUL, ops.LINEAR) or not alone(product) or node.rank < 2:
        return None
    view, weight, *bias = product.operands
    if view.op is not ops.RESHAPE or weight.rank > 2 or node.shape[-1] != product.shape[-1]:
        return None
    if not alone(view) or view.operands[0].shape[-1:] == view.shape[-1:]:
        return None
    return rebuilt(
        product, tt.reshape(view, replaced(node.shape, node.rank - 1, -1)), weight, *bias
    )
