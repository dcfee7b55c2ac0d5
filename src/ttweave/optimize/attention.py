"""Recognises attention in a softmax between two products."""

import math
from itertools import takewhile
from typing import Any

import numpy as np

from ttweave.canonical_ir import Value, known, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import DType, Shape
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import alone, narrowed, private, rebuilt, scaled

RULES = Rules()

HIDES = -9.9e3  # a score this low weighs nothing beside any ordinary one
_SWALLOWS = -1e30  # and adding an ordinary score to one this low leaves it unchanged


def known_mask(value: Value) -> Any:
    """Layers share their mask, so it is evaluated once."""
    memo = value.graph.memo
    if ("known", value) not in memo:
        memo["known", value] = known(value)
    return memo["known", value]


def _is_view(value: Value) -> bool:
    """Whether it only changes the float type, or how the matrices are batched."""
    source = value.operands[0] if value.op in (ops.RESHAPE, ops.TYPECAST) else None
    return source is not None and source.dtype.is_float and source.rank > 1


def _steps(scores: Value, readers: int = 1) -> tuple[Value, list[tuple[Value, Value]]] | None:
    """The product behind the scores, and each (op, its score operand) from there on."""
    steps: list[tuple[Value, Value]] = []
    while scores.op is not ops.MATMUL:
        if len(scores.users) != (1 if steps else readers) or len(steps) > 12:
            return None
        if _is_view(scores) or scaled(scores)[1] is not scores:
            source = scores.operands[0]
        elif scores.op is ops.WHERE:
            source = scores.operands[1 if splat(scores.operands[1]) is None else 2]
        elif scores.op is ops.ADD:
            source = next(
                (o for o in scores.operands if o.type is scores.type and _steps(o)), scores
            )
        else:
            return None
        if source is scores or source.size != scores.size:
            return None
        steps.append((scores, source))
        scores = source
    return (scores, steps[::-1]) if len(scores.users) == (1 if steps else readers) else None


def _as_scores(value: Value, shape: Shape, target: Shape) -> Value:
    """A value that broadcasts to `shape`, as one that broadcasts to its reshape `target`."""
    narrow = tt.narrow_like(value.shape, shape, target)
    return (
        tt.reshape(value, narrow) if narrow else tt.reshape(tt.broadcast_to(value, shape), target)
    )


def _hidden(
    step: Value, source: Value, mask: Value | None, shape: Shape, dtype: DType
) -> Value | None:
    """where(keep, scores + mask, low) as scores + mask'. The two differ on a row with nothing to
    keep, unless `low` swallows the scores."""
    condition, first, second = step.operands
    low = splat(second if source is first else first)
    if low is None or not low <= HIDES:
        return None
    if low > _SWALLOWS:
        kept = known_mask(condition)
        if kept is None or not (kept == (source is first)).any(-1).all():
            return None
    low = max(low, float(dtype.finfo.min)) if math.isfinite(low) else low
    keep = _as_scores(condition, step.shape, shape)
    mask = mask or tt.full(step.graph, (), 0, dtype)
    return tt.where(keep, mask, low) if source is first else tt.where(keep, low, mask)


def _guarded(weights: Value) -> tuple[Value, int] | None:
    """(softmax, how many nodes read its scores), if `weights` is that softmax with zeros on the
    rows that see nothing. Torch finds those rows by their NaN, or by their scores."""
    if weights.op is not ops.WHERE:
        return None
    test, first, second = weights.operands
    softmax, zero = (first, second) if first.op is ops.SOFTMAX else (second, first)
    if softmax.op is not ops.SOFTMAX or splat(zero) != 0:
        return None
    (scores,) = softmax.operands
    if softmax is second and test.op is ops.NE and test.operands == [softmax, softmax]:
        return (softmax, 1) if private(weights, scores) else None
    reduction, comparison = (ops.ALL, ops.EQ) if softmax is second else (ops.ANY, ops.NE)
    if test.op is not reduction or test.attrs["dim_arg"] != (softmax.rank - 1,):
        return None
    (compared,) = test.operands
    fits = compared.op is comparison and compared.operands[0] is scores
    fits = fits and splat(compared.operands[1]) == -math.inf
    return (softmax, 2) if fits and private(weights, scores) else None


def _hides_no_row(mask: Value) -> bool:
    if (array := known_mask(mask)) is not None:
        return bool((array > -math.inf).any(-1).all())
    numbers = [splat(branch) for branch in mask.operands[1:]] if mask.op is ops.WHERE else [None]
    return all(number is not None and number > -math.inf for number in numbers)


def behind_views(x: Value) -> tuple[Value, list[Value]]:
    views: list[Value] = []
    while x.op in (ops.RESHAPE, ops.PERMUTE) and len(views) < 4:
        views.append(x)
        (x,) = x.operands
    return x, views


def viewed(x: Value, views: list[Value]) -> Value:
    for view in reversed(views):
        x = view.op(x, **view.attrs)
    return x


def _narrowed_behind_views(x: Value, dtype: DType) -> Value | None:
    inner, views = behind_views(x)
    narrow = narrowed(inner, dtype)
    return narrow and viewed(narrow, views)


@RULES.on(ops.MATMUL)
def attention(node: Value) -> Value | None:
    """softmax(q @ k' * scale + mask) @ v, where nothing else reads the scores or the weights"""
    weights, v = node.operands
    views, guarded, score_readers = [weights], False, 1
    while alone(weights):
        if _is_view(weights):
            views.append(weights := weights.operands[0])
        elif not guarded and (guard := _guarded(weights)):
            guarded, (weights, score_readers) = True, guard
            break
        else:
            break
    if weights.op is not ops.SOFTMAX or weights.attrs["dimension"] != weights.rank - 1:
        return None
    if not (guarded or alone(weights)) or not (found := _steps(weights.operands[0], score_readers)):
        return None
    product, steps = found
    q, k = (_narrowed_behind_views(operand, node.dtype) for operand in product.operands)
    tokens, keys = product.shape[-2:]
    if q and k and k.rank == 2 and not (k.static or v.static):  # one head of keys for all queries
        tokens = product.size // keys
        q = tt.reshape(q, (tokens, -1))
    count = product.size // (tokens * keys)
    if not (q and k) or node.size != count * tokens * v.shape[-1] or weights.shape[-1] != keys:
        return None
    if any(x.size != count * x.shape[-2] * x.shape[-1] for x in (q, k, v)) or v.shape[-2] != keys:
        return None
    sources = [x.operands[0] for x in (q, k, v) if x.op is ops.RESHAPE]
    batches = [x.shape[:2] for x in (*views, product, *sources) if x.rank == 4]
    batch = next((b for b in batches if math.prod(b) == count), (count, 1))
    shape, scale, mask = (*batch, tokens, keys), 1.0, None
    for step, source in steps:
        if step.op is ops.WHERE:
            if not (mask := _hidden(step, source, mask, shape, node.dtype)):
                return None
        elif step.op is ops.ADD:
            added = narrowed(step.operands[step.operands[0] is source], node.dtype)
            if not added:
                return None
            added = _as_scores(added, step.shape, shape)
            mask = mask + added if mask else added
        elif not _is_view(step):
            factor = scaled(step)[0] / scaled(source)[0]
            scale, mask = scale * factor, mask and mask * factor
    q, k, v = (tt.reshape(x, (*batch, *x.shape[-2:])) for x in (q, k, v))
    scale = scale_as_meant(scale, q)
    fused = tt.attention(q, tt.transpose(k), v, mask, scale=scale) if scale > 0 else None
    if fused and guarded and mask and not _hides_no_row(mask):
        fused = tt.where(tt.any(mask > -math.inf, -1, keep=True), fused, 0)
    return fused and tt.reshape(fused, node.shape)


@RULES.on(ops.SOFTMAX)
def rows_rearranged_last(node: Value) -> Value | None:
    """softmax(permute(x)) = permute(softmax(x)), if the permute keeps the softmax's last axis."""
    (x,), last = node.operands, node.rank - 1
    if x.op is not ops.PERMUTE or not alone(x) or node.attrs["dimension"] != last:
        return None
    order = x.attrs["permutation"]
    return tt.permute(tt.softmax(x.operands[0]), order) if order[-1] == last else None


@RULES.on(ops.WHERE, ops.ADD)
def mask_rearranged_instead(node: Value) -> Value | None:
    """Where the rows of the scores are reordered to meet a mask, the mask is reordered instead."""
    for moved in node.operands:
        if moved.op is ops.PERMUTE and moved.type is node.type and alone(moved):
            order = moved.attrs["permutation"]
            feeds_softmax = any(user.op is ops.SOFTMAX for user in node.users)
            if feeds_softmax and order[-1] == node.rank - 1 and _steps(moved.operands[0]):
                operands = (tt.permute(x, tt.inverse(order)) for x in node.operands)
                return tt.permute(rebuilt(node, *operands), order)
    return None


def _softmax_behind(x: Value) -> tuple[Value | None, Value | None]:
    """(softmax, permute), if x is an unshared softmax behind reshapes, casts and perhaps that."""
    permute = None
    while alone(x) and (_is_view(x) or (x.op is ops.PERMUTE and not permute)):
        permute, x = x if x.op is ops.PERMUTE else permute, x.operands[0]
    found = x.op is ops.SOFTMAX and x.attrs["dimension"] == x.rank - 1
    return (x, permute) if found else (None, None)


@RULES.on(ops.MATMUL)
def weights_on_the_left(node: Value) -> Value | None:
    """An einsum may hand a product the softmax transposed: v' @ p' = (p @ v)'"""
    a, b = node.operands
    softmax, permute = _softmax_behind(b)
    if not softmax or (a.rank != b.rank and math.prod(a.shape[:-2]) > 1):
        return None
    if permute:
        transposed = permute.attrs["permutation"][-1] != permute.rank - 1
    else:  # for a single query that is a reshape
        transposed = b.shape[-2:] == (softmax.shape[-1], 1) and min(a.shape[-2:]) > 1
    if not transposed:
        return None
    return tt.reshape(tt.transpose(tt.matmul(tt.transpose(b), tt.transpose(a))), node.shape)


@RULES.on(ops.MATMUL)
def rows_as_computed(node: Value) -> Value | None:
    """Reordering the rows of the softmax reorders those of the product."""
    a, b = node.operands
    permute = _softmax_behind(a)[1]
    if not permute or permute is not (a.operands[0] if a.op is ops.RESHAPE else a):
        return None
    (rows,), order = permute.operands, permute.attrs["permutation"]
    wide = [axis for axis in order if rows.shape[axis] > 1]
    fixed = takewhile(lambda pair: pair[0] == pair[1], zip(wide, sorted(wide), strict=True))
    matrices = math.prod(a.shape[:-2]) if b.rank > 2 else 1
    in_batch = math.prod(rows.shape[axis] for axis, _ in fixed) % matrices == 0
    whole_rows = order[-1] == rows.rank - 1 and rows.shape[-1] == a.shape[-1]
    if not (in_batch and whole_rows) or a.shape[:-2] != node.shape[:-2]:
        return None
    product = tt.reshape(tt.matmul(tt.reshape(rows, a.shape), b), (*rows.shape[:-1], -1))
    return tt.reshape(tt.permute(product, order), node.shape)


def scale_as_meant(scale: float, q: Value) -> float:
    """1 / sqrt(size), if the scale is that as an exporter rounds it: to the type of the scores,
    whole, as a divisor, or as a root for each operand."""
    usual = q.shape[-1] ** -0.5
    whole, divisor, root = np.array([usual, 1 / usual, usual**0.5]).astype(q.dtype.numpy).tolist()
    rounded = any(math.isclose(scale, each, rel_tol=3e-7) for each in (whole, 1 / divisor, root**2))
    return float(np.float32(usual if rounded else scale))
