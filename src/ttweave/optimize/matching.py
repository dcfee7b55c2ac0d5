"""What rules ask of a value, so that operand order and spelling do not hide a pattern."""

import math
from collections.abc import Iterator

import numpy as np

from ttweave.canonical_ir import Value, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.graph import post_order
from ttweave.canonical_ir.op import OPS
from ttweave.canonical_ir.types import DType

ELEMENTWISE = [op for name, op in OPS.items() if op.elementwise and "." not in name]
REDUCTIONS = [ops.SUM, ops.MEAN, ops.PROD, ops.MAX, ops.MIN, ops.ALL, ops.ANY, ops.ARGMAX]
_MAX_TERMS = 8  # patterns are small; a bound keeps matching linear on long chains


def alone(value: Value) -> bool:
    """Whether only one node reads the value, so that rewriting that node frees it."""
    return len(value.users) == 1


def private(root: Value, *leaves: Value) -> bool:
    """Whether nothing between the leaves and the root is read from outside."""
    inside = post_order([root], leaves)
    members = set(inside)
    return all(
        node is root
        or not node.operands
        or (len(node.users) <= len(members) and members.issuperset(node.users))
        for node in inside
    )


def viewed_axes(value: Value, limit: int = _MAX_TERMS) -> tuple[Value, list[int]]:
    """What lies behind up to `limit` permutes and reshapes of unit axes, and which of its axes each
    axis of the value is. One of size 1 is -1."""
    axes = [axis if size > 1 else -1 for axis, size in enumerate(value.shape)]
    for _ in range(limit):
        if value.op is ops.PERMUTE:
            before = dict(enumerate(value.attrs["permutation"]))
        elif value.op is ops.RESHAPE and wide_sizes(value) == wide_sizes(value.operands[0]):
            wide = ([a for a, n in enumerate(x.shape) if n > 1] for x in (value, *value.operands))
            before = dict(zip(*wide, strict=True))
        else:
            break
        value, axes = value.operands[0], [before.get(axis, -1) for axis in axes]
    return value, axes


def wide_sizes(value: Value) -> list[int]:
    return [size for size in value.shape if size > 1]


def both_orders(node: Value) -> Iterator[tuple[Value, Value]]:
    a, b = node.operands
    yield a, b
    yield b, a


def rebuilt(node: Value, *operands: Value) -> Value:
    return node.graph.apply(node.op, operands, node.attrs)


def close(found: float, wanted: float, dtype: DType) -> bool:
    """Whether a constant is `wanted`, but for a few roundings to its type or to five digits."""
    return math.isclose(found, wanted, rel_tol={"bf16": 2**-7, "f16": 2**-10}.get(dtype.name, 2e-5))


def is_power_of_two(number: float) -> bool:
    return abs(math.frexp(number)[0]) == 0.5


def narrowed(value: Value, dtype: DType) -> Value | None:
    """The value in a narrower type, if it was widened from there or is a constant that fits."""
    if value.dtype is dtype:
        return value
    if value.op is ops.TYPECAST and value.operands[0].dtype is dtype and value.dtype.holds(dtype):
        return value.operands[0]
    if value.op is ops.RESHAPE and value.operands[0].op is ops.TYPECAST:
        source = narrowed(value.operands[0], dtype)
        return source and tt.reshape(source, value.shape)
    if (number := splat(value)) is not None and (
        dtype.is_float or dtype.lowest <= number <= dtype.highest
    ):
        with np.errstate(over="ignore"):
            if np.array(number).astype(dtype.numpy).item() == number:
                return tt.full_like(value, number, dtype)
    return None


def scaled(value: Value) -> tuple[float, Value]:
    """(c, x) such that the float `value` is c * x."""
    factor = 1.0
    for _ in range(_MAX_TERMS):
        number = splat(value.operands[1]) if value.op in (ops.MULTIPLY, ops.DIV) else None
        if value.op is ops.NEG:
            factor = -factor
        elif number and math.isfinite(number) and value.operands[0].type is value.type:
            factor *= number if value.op is ops.MULTIPLY else 1 / number
        else:
            break
        value = value.operands[0]
    return factor, value


def factors(product: Value) -> tuple[float, list[Value]]:
    """The constant and the other factors of a float product. Shared factors stay whole."""
    constant, pending = 1.0, [product]
    found: list[Value] = []
    while pending:
        value = pending.pop()
        inner = (value is product or alone(value)) and len(found) + len(pending) < _MAX_TERMS
        if (number := splat(value)) is not None:
            constant *= number
        elif inner and value.op is ops.MULTIPLY and len(pending) < 4:
            pending += value.operands[::-1]
        elif inner and value.op is ops.DIV and (number := splat(value.operands[1])):
            constant /= number
            pending.append(value.operands[0])
        else:
            found.append(value)
    return constant, found


def polynomial(value: Value, x: Value, depth: int = 6) -> list[float] | None:
    """The coefficients of `value` as a cubic in `x`, lowest power first."""
    if value is x:
        return [0, 1, 0, 0]
    if (number := splat(value)) is not None:
        return [number, 0, 0, 0]
    if not depth or value.op not in (ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.DIV, ops.NEG):
        return None
    terms = []
    for operand in value.operands:
        if (term := polynomial(operand, x, depth - 1)) is None:
            return None
        terms.append(term)
    a, b = terms[0], terms[-1]
    if value.op is ops.MULTIPLY:
        full = [sum(a[i] * b[n - i] for i in range(4) if 0 <= n - i < 4) for n in range(7)]
        return None if any(full[4:]) else full[:4]
    if value.op is ops.DIV:
        return [c / b[0] for c in a] if b[0] and not any(b[1:]) else None
    if value.op is ops.NEG:
        return [-c for c in a]
    sign = 1 if value.op is ops.ADD else -1
    return [p + sign * q for p, q in zip(a, b, strict=True)]


def is_polynomial(value: Value, x: Value, *wanted: float) -> bool:
    found = polynomial(value, x)
    pairs = zip(found or (), [*wanted, 0, 0, 0], strict=False)
    return found is not None and all(close(a, b, value.dtype) for a, b in pairs)
