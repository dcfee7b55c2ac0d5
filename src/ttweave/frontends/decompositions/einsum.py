"""Einstein summation, as diagonals, sums and pairwise products from left to right."""

import re
from collections import Counter
from collections.abc import Sequence

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.frontends.decompositions.products import dot_general

type Labels = list[str]
_TERM = r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?"


def einsum(equation: str, operands: Sequence[Value]) -> Value:
    """As `numpy.einsum`, with ellipses, implicit results, and axes of size 1 that broadcast."""
    labels, wanted = _parse(equation, operands)
    sizes: dict[str, int] = {}
    for x, names in zip(operands, labels, strict=True):
        for name, size in zip(names, x.shape, strict=True):
            (sizes[name],) = tt.broadcast_shapes([sizes.get(name, 1)], [size])
    terms = [_plain(x, names) for x, names in zip(operands, labels, strict=True)]
    pending = Counter([*wanted, *(name for _, names in terms for name in names)])
    total, held = terms[0]
    pending.subtract(held)
    for x, names in terms[1:]:
        pending.subtract(names)
        total, held = _product(total, held, x, names, set(+pending))
    total, held = _summed(total, held, set(wanted))
    total = tt.permute(total, [held.index(name) for name in wanted if name in held])
    return tt.reshape(total, [sizes[name] for name in wanted])


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[Labels], Labels]:
    """A label for every axis. Those under an ellipsis are numbers, counted from its end."""
    left, arrow, right = "".join(equation.split()).partition("->")
    terms = left.split(",")
    valid = all(re.fullmatch(_TERM, term) for term in [*terms, right])
    require(valid and len(terms) == len(operands), "not an equation for these operands", equation)

    def spelled(term: str, hidden: int) -> Labels:
        before, dots, after = term.partition("...")
        return [*before, *(map(str, range(hidden, 0, -1)) if dots else ()), *after]

    hidden = [x.rank - len(t.replace("...", "")) for t, x in zip(terms, operands, strict=True)]
    labels = list(map(spelled, terms, hidden, strict=True))
    for names, x in zip(labels, operands, strict=True):
        require(len(names) == x.rank, "a term does not match its operand", equation, x.type)
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    wanted = spelled(right, max(hidden))
    valid = len(set(wanted)) == len(wanted) and set(wanted) <= set().union(*labels)
    require(valid, "the result needs distinct labels of the operands", equation)
    return labels, wanted


def _plain(x: Value, labels: Labels) -> tuple[Value, Labels]:
    """Without axes of size 1, and with the diagonal of each repeated label."""
    labels = [name for name, size in zip(labels, x.shape, strict=True) if size != 1]
    x = tt.reshape(x, [size for size in x.shape if size != 1])
    while repeated := [name for name in labels if labels.count(name) > 1]:
        pair = [axis for axis, name in enumerate(labels) if name == repeated[0]][:2]
        rest = [axis for axis in range(x.rank) if axis not in pair]
        size = x.shape[pair[0]]
        x = tt.reshape(tt.permute(x, rest + pair), [*(x.shape[a] for a in rest), size * size])
        x = tt.slice_axis(x, -1, step=size + 1)
        labels = [*(labels[axis] for axis in rest), repeated[0]]
    return x, labels


def _summed(x: Value, labels: Labels, kept: set[str]) -> tuple[Value, Labels]:
    dropped = [axis for axis, name in enumerate(labels) if name not in kept]
    return tt.sum(x, dropped), [name for name in labels if name in kept]


def _product(
    a: Value, left: Labels, b: Value, right: Labels, kept: set[str]
) -> tuple[Value, Labels]:
    a, left = _summed(a, left, kept | set(right))
    b, right = _summed(b, right, kept | set(left))
    batch = [name for name in left if name in right and name in kept]
    inner = [name for name in left if name in right and name not in kept]
    labels = batch + [name for name in left + right if name not in batch + inner]
    if not inner:
        return _aligned(a, left, labels) * _aligned(b, right, labels), labels
    contract, shared = (
        ([left.index(name) for name in names], [right.index(name) for name in names])
        for names in (inner, batch)
    )
    return dot_general(a, b, contract, shared), labels


def _aligned(x: Value, own: Labels, labels: Labels) -> Value:
    x = tt.permute(x, [own.index(name) for name in labels if name in own])
    return tt.unsqueeze(x, [axis for axis, name in enumerate(labels) if name not in own])
