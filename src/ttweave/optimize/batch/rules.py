"""For each op, the ways in which chips can compute it from parts of its operands, with no word
between them. An op or an axis that has no rule here gets whole operands, which is always right."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.ops.reduction import SCANS


class Split(NamedTuple):
    """Along `axis`, runs of `run` elements go to the chips in turn. The batch itself is one run for
    each chip; merged into an axis before it, as [tokens, batch] may be, it is several."""

    axis: int
    run: int
    parts: int

    @property
    def round(self) -> int:
        """After so many elements, the first chip's turn comes again."""
        return self.run * self.parts


class Plan(NamedTuple):
    """How each operand must be split, or None for all of it, and how the result then is. Without
    a `result`, each chip has one term of it, and the terms are yet to be combined."""

    operands: Sequence[Split | None]
    result: Split | None


type Rule = Callable[[Value, int, Split], Plan | None]
"""Takes a node, the position of an operand, and how that is split."""

_RULES: dict[Op, Rule] = {}


def plan(node: Value, position: int, split: Split) -> Plan | None:
    rule = _broadcasting if node.op.elementwise else _RULES.get(node.op)
    return rule(node, position, split) if rule else None


def _on(*handled: Op) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(handled, rule))
        return rule

    return register


def _alike(node: Value, split: Split, allowed: bool = True) -> Plan | None:
    return Plan([split] * len(node.operands), split) if allowed else None


def _only(node: Value, position: int, split: Split, result: Split | None = None) -> Plan:
    splits = [split if index == position else None for index in range(len(node.operands))]
    return Plan(splits, result or split)


@_on(ops.BROADCAST)
def _broadcasting(node: Value, _: int, split: Split) -> Plan:
    return Plan([split if x.shape[split.axis] > 1 else None for x in node.operands], split)


@_on(ops.RESULT)
def _result(node: Value, _: int, split: Split) -> Plan | None:
    return _alike(node, split)


@_on(ops.RESHAPE)
def _reshape(node: Value, _: int, split: Split) -> Plan | None:
    """In row-major order the runs stay as they are; one new axis must hold whole rounds of them."""
    run = split.run * math.prod(node.operands[0].shape[split.axis + 1 :])
    for axis in reversed(range(node.rank)):
        if node.shape[axis] % (run * split.parts) == 0:
            return Plan([split], Split(axis, run, split.parts))
        run, rest = divmod(run, node.shape[axis])
        if rest:
            break
    return None


@_on(ops.PERMUTE)
def _permute(node: Value, _: int, split: Split) -> Plan:
    return Plan([split], split._replace(axis=node.attrs["permutation"].index(split.axis)))


@_on(ops.SLICE)
def _slice(node: Value, _: int, split: Split) -> Plan | None:
    begin, end, step = (node.attrs[name][split.axis] for name in ("begins", "ends", "step"))
    whole_rounds = begin % split.round == end % split.round == 0
    return _alike(node, split, whole_rounds and step == 1)


@_on(ops.CONCAT)
def _concat(node: Value, _: int, split: Split) -> Plan | None:
    sizes = [part.shape[split.axis] for part in node.operands]
    return _alike(node, split, all(size % split.round == 0 for size in sizes))


@_on(ops.PAD)
def _pad(node: Value, _: int, split: Split) -> Plan | None:
    return _alike(node, split, node.shape[split.axis] == node.operands[0].shape[split.axis])


@_on(ops.REVERSE)
def _reverse(node: Value, _: int, split: Split) -> Plan | None:
    return _alike(node, split, split.axis not in node.attrs["dimensions"])


@_on(*SCANS, ops.SORT, ops.SCATTER, ops.SOFTMAX)
def _along_one_axis(node: Value, _: int, split: Split) -> Plan | None:
    return _alike(node, split, split.axis != node.attrs.get("dim", node.attrs.get("dimension")))


@_on(ops.GATHER)
def _gather(node: Value, position: int, split: Split) -> Plan | None:
    if split.axis != node.attrs["dim"]:
        return _alike(node, split)
    return _only(node, 1, split) if position == 1 else None


@_on(ops.SEARCHSORTED)
def _search(node: Value, position: int, split: Split) -> Plan | None:
    if split.axis < node.operands[0].rank - 1:
        return _alike(node, split)
    return _only(node, 1, split) if position == 1 else None


@_on(ops.EMBEDDING)
def _embedding(node: Value, position: int, split: Split) -> Plan | None:
    if position == 0:
        return _only(node, 0, split)
    return _only(node, 1, split, split._replace(axis=node.rank - 1)) if split.axis else None


@_on(ops.SUM, ops.MEAN, ops.PROD, ops.MAX, ops.MIN, ops.ALL, ops.ANY, ops.ARGMAX)
def _reduction(node: Value, _: int, split: Split) -> Plan | None:
    if not node.attrs["keep_dim"]:
        return None
    if split.axis not in node.attrs["dim_arg"]:
        return _alike(node, split)
    return None if node.op is ops.ARGMAX else Plan([split], None)


@_on(ops.LAYER_NORM, ops.RMS_NORM)
def _norm(node: Value, position: int, split: Split) -> Plan | None:
    return _only(node, 0, split) if position == 0 and split.axis < node.rank - 1 else None


@_on(ops.MATMUL, ops.LINEAR)
def _product(node: Value, position: int, split: Split) -> Plan | None:
    (a, b, *bias), from_end = node.operands, split.axis - node.operands[position].rank
    if position == 0 and (from_end == -2 or (from_end < -2 and b.rank == 2)):
        return _only(node, 0, split)
    if bias:
        return None
    if from_end < -2:
        return _broadcasting(node, position, split)
    if position == 1 and from_end == -1:
        return _only(node, 1, split, split._replace(axis=node.rank - 1))
    return Plan([split._replace(axis=a.rank - 1), split._replace(axis=b.rank - 2)], None)


@_on(ops.CONV2D)
def _convolution(node: Value, position: int, split: Split) -> Plan | None:
    """The gradient of a filter is a convolution with the batch for its channels."""
    if (position, split.axis) == (0, 0):
        return _only(node, 0, split)
    if (position, split.axis) == (0, 3) and node.attrs["groups"] == 1 and len(node.operands) == 2:
        return Plan([split, split._replace(axis=1)], None)
    return None


@_on(ops.MAX_POOL2D)
def _pool(node: Value, _: int, split: Split) -> Plan | None:
    return _alike(node, split, split.axis in (0, 3))


@_on(ops.ATTENTION)
def _attention(node: Value, position: int, split: Split) -> Plan | None:
    q, k = node.operands[:2]
    apart = split.axis == 0 or (split.axis == 1 and q.shape[1] == k.shape[1])
    return _broadcasting(node, position, split) if apart else None
