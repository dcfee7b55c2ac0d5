"""Recognises attention in a softmax between two matmuls."""

import math
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from ttweave.canonical_ir import Value, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import DType, Shape
from ttweave.optimize.attention_scores import Scores, is_view, known_mask, steps_from_matmul
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import alone, narrowed, private, rebuilt

RULES = Rules()


class _Weights(NamedTuple):
    """The left operand of the second matmul, traced back to a softmax over its last axis."""

    softmax: Value
    views: list[Value]  # the operand, and each reshape or cast on the way
    zeroes_blind_rows: bool = False  # whether a row that sees no key is zero, and not NaN
    score_readers: int = 1  # how many nodes of the pattern read the softmax's operand


def _traced_weights(x: Value) -> _Weights | None:
    views = [x]
    while alone(x) and is_view(x):
        views.append(x := x.operands[0])
    if not alone(x):
        return None
    found = _Weights(x, views)
    if guard := _guarded(x):
        found = _Weights(guard[0], views, zeroes_blind_rows=True, score_readers=guard[1])
    softmax = found.softmax
    fits = softmax.op is ops.SOFTMAX and softmax.attrs["dimension"] == softmax.rank - 1
    return found if fits else None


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


def _queries_and_keys(product: Value, v: Value) -> tuple[Value, Value] | None:
    """The operands of the first matmul, in the type of the values. The keys are transposed."""
    q, k = (_narrowed_behind_views(operand, v.dtype) for operand in product.operands)
    if not (q and k):
        return None
    one_head = k.rank == 2 and not (k.static or v.static)  # then all queries form one matrix
    return (tt.reshape(q, (-1, q.shape[-1])) if one_head else q), k


def _matrices(x: Value) -> int:
    return math.prod(x.shape[:-2])


def _batch_and_heads(count: int, hints: list[Value]) -> Shape:
    """Any split of the matrices is right. That of a tensor nearby saves reshapes."""
    splits = (x.shape[:2] for x in hints if x.rank == 4)
    return next((split for split in splits if math.prod(split) == count), (count, 1))


@RULES.on(ops.MATMUL, rounds=True)
def attention(node: Value) -> Value | None:
    """softmax(q @ k' * scale + mask) @ v, where nothing else reads the scores or the weights"""
    v = node.operands[1]
    if not (weights := _traced_weights(node.operands[0])):
        return None
    if not (found := steps_from_matmul(weights.softmax.operands[0], weights.score_readers)):
        return None
    product, steps = found
    if not (operands := _queries_and_keys(product, v)):
        return None
    q, k = operands

    # Each matrix of queries needs keys and values of its own: the op broadcasts none of them.
    count, tokens, keys = _matrices(q), q.shape[-2], k.shape[-1]
    if not count == _matrices(k) == _matrices(v) or product.size != count * tokens * keys:
        return None
    if (
        not keys == v.shape[-2] == weights.softmax.shape[-1]
        or node.size != count * tokens * v.shape[-1]
    ):
        return None

    unreshaped = [x.operands[0] for x in (q, k, v) if x.op is ops.RESHAPE]
    batch = _batch_and_heads(count, [*weights.views, product, *unreshaped])
    scores = Scores.of(steps, (*batch, tokens, keys), node.dtype)
    if not scores or not scores.scale > 0:
        return None
    q, k, v = (tt.reshape(x, (*batch, *x.shape[-2:])) for x in (q, k, v))
    fused = _fused(q, tt.transpose(k), v, scores)
    if weights.zeroes_blind_rows and scores.mask and not _hides_no_row(scores.mask):
        fused = tt.where(tt.any(scores.mask > -math.inf, -1, keep=True), fused, 0)
    return tt.reshape(fused, node.shape)


def _fused(q: Value, k: Value, v: Value, scores: Scores) -> Value:
    masks, scale = [scores.mask] if scores.mask else [], scale_as_meant(scores.scale, q)
    return ops.ATTENTION(
        q, k, v, *masks, is_causal=False, scale=scale, replaces_below=scores.replaces_below
    )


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
            if (
                feeds_softmax
                and order[-1] == node.rank - 1
                and steps_from_matmul(moved.operands[0])
            ):
                operands = (tt.permute(x, tt.inverse(order)) for x in node.operands)
                return tt.permute(rebuilt(node, *operands), order)
    return None


def _softmax_behind(x: Value) -> tuple[Value | None, Value | None]:
    """(softmax, permute), if x is an unshared softmax behind reshapes, casts and perhaps that."""
    permute = None
    while alone(x) and (is_view(x) or (x.op is ops.PERMUTE and not permute)):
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
