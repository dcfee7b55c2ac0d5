"""Finds the floats whose NaN or negative zero a caller would miss, were they lost.

A compute core turns a bfloat16 NaN into an infinity and -0.0 into 0.0, even to transpose them.
float32 keeps both, for twice the bytes and five more ops to round each step. That is paid for:

- the work from the arguments to a result, short of chains of sums and products;
- such chains too, after a function that can make a NaN, such as `sqrt`;
- all the work from the arguments to a comparison, a rounding, an index or an integer;
- all the work behind a test for NaN.

Matrix products and fused kernels lose a NaN whatever they are given, so nothing before one counts,
and after one only a test for NaN does. That leaves the layers of a network in bfloat16.
"""

import enum
from collections.abc import Callable

from ttweave.canonical_ir import Role, Value, ops, splat
from ttweave.canonical_ir.graph import FOLD_LIMIT
from ttweave.canonical_ir.op import OPS
from ttweave.canonical_ir.types import BF16
from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.evaluation import flushed

SHOWING = (ops.OUTPUT, ops.PRINT)

_PICKING = {ops.MAXIMUM, ops.MINIMUM, ops.MAX, ops.MIN, ops.RELU, ops.RELU6}
_PICKING |= {ops.CUMMAX, ops.CUMMIN}
_EXACT = _PICKING | {ops.ABS, ops.NEG, ops.SIGN, ops.FLOOR, ops.CEIL}
_PARTIAL = {ops.SQRT, ops.RSQRT, ops.LOG, ops.LOG1P, ops.ACOS, ops.ASIN, ops.POW}
_ARITHMETIC = {ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.SCATTER}
_ARITHMETIC |= {ops.SUM, ops.MEAN, ops.PROD, ops.CUMSUM, ops.CUMPROD}
_KEEPING_NAN = {op for op in OPS.values() if (op.elementwise or op.moves) and not op.collective}
_KEEPING_NAN |= {ops.ARGUMENT, ops.CONSTANT, ops.SOFTMAX, *_PICKING, *_ARITHMETIC}
_KEEPING_NAN |= {ttnn.RANK, ops.SEARCHSORTED}


class _Stake(enum.IntEnum):
    """What a float bears on, at most."""

    RESULT_AS_IT_IS = enum.auto()  # only moves lie between it and a result
    RESULT = enum.auto()
    DECISION = enum.auto()


def fragile_nodes(nodes: list[Value]) -> list[Value]:
    """Those floats, and the decisions that are taken on them, operands first."""
    if all(node.type.dtype is not BF16 for node in nodes):
        return []
    after_products = _descendants(nodes, _loses_nan)
    found: dict[Value, None] = {}
    for node in reversed(_showing_nan(nodes, after_products)):
        inherits = any(x in found for x in _float_operands(node))
        if inherits or _is_origin(node) or (node in after_products and not is_exact(node)):
            found[node] = None
    return list(found)


def unreshaped(x: Value) -> Value:
    while x.op is ops.RESHAPE:
        x = x.operands[0]
    return x


def is_exact(node: Value) -> bool:
    """Whether the op never rounds."""
    if node.op is ops.SCATTER:
        return node.attrs["scatter_reduce_type"] not in ("sum", "prod")
    return node.op.moves or node.op in _EXACT or not node.operands


def only_shown(nodes: list[Value]) -> set[Value]:
    """The results and prints, and the moves that lead to nothing else."""
    found = {node for node in nodes if node.op in SHOWING}
    for node in reversed(nodes):
        as_it_is = node.op.moves and node.op.pure and node.op is not ops.BITCAST
        if as_it_is and found.issuperset(node.users):
            found.add(node)
    return found


def is_state(node: Value) -> bool:
    return node.op is ops.ARGUMENT and node.attrs["argument"].role is Role.STATE


def reads_uploaded_table(node: Value) -> bool:
    """Whether it looks up rows of a bfloat16 table that no kernel has touched."""
    return node.op is ops.EMBEDDING and _is_uploaded(node.operands[1])


def _is_uploaded(x: Value) -> bool:
    """Such a bfloat16 still has its NaNs, though TT-NN uploads them without their signs."""
    source = unreshaped(x)
    return x.dtype is BF16 and not source.operands and not is_state(source)


def _keeps_its_kernel(node: Value) -> bool:
    """Whether its NaNs can be had without its operands in float32."""
    return (node.op is ops.SOFTMAX and node.dtype is BF16) or reads_uploaded_table(node)


def _float_operands(node: Value) -> list[Value]:
    return [x for x in node.operands if x.dtype.is_float]


def _loses_nan(node: Value) -> bool:
    """A write into state counts, since the state stays in bfloat16, and may be a large cache."""
    return node.op not in _KEEPING_NAN or (node.op is ops.SCATTER and is_state(node.operands[0]))


def _is_partial(node: Value) -> bool:
    """Whether it can make a NaN of finite numbers."""
    if node.op in (ops.DIV, ops.REMAINDER):
        return not splat(node.operands[1])
    return node.op in _PARTIAL


def _is_origin(node: Value) -> bool:
    if node.op is ops.CONSTANT:
        array = node.attrs["value"].array
        return node.size > FOLD_LIMIT or flushed(array).tobytes() != array.tobytes()
    if node.op is ops.ARGUMENT or (node.op is ops.BITCAST and node.dtype.is_float):
        return True
    return _is_partial(node) or _keeps_its_kernel(node)


def _descendants(nodes: list[Value], starts: Callable[[Value], bool]) -> set[Value]:
    """The floats for which `starts` holds, and those that are computed from them."""
    found: set[Value] = set()
    for node in nodes:
        if (not found.isdisjoint(node.operands) or starts(node)) and node.dtype.is_float:
            found.add(node)
    return found


def _decides(node: Value, after_products: set[Value]) -> bool:
    gives_float = node in after_products or node.dtype.is_float
    if gives_float and node.op not in (ops.BITCAST, ops.FLOOR, ops.CEIL):
        return False
    if node.op is ttnn.RANK and node.attrs["nans"] != "signed" and _is_uploaded(node.operands[0]):
        return False
    tests_for_nan = node.op in (ops.EQ, ops.NE) and node.operands[0] is node.operands[1]
    return tests_for_nan or after_products.isdisjoint(node.operands)


def _showing_nan(nodes: list[Value], after_products: set[Value]) -> list[Value]:
    """The nodes through which a NaN would show, and is worth keeping, users first.

    Each result and decision puts something at stake. The stake passes from a node to its operands,
    until it meets a kernel that loses a NaN anyway, or arithmetic that is not worth float32.
    """
    stakes = _initial_stakes(nodes, after_products)
    is_worth_float32 = _worth_float32([node for node in nodes if node not in after_products])
    showing: list[Value] = []
    for node in reversed(nodes):
        stake = stakes.get(node)
        if stake is None or _loses_nan(node) or not is_worth_float32(node, stake):
            continue
        showing.append(node)
        if not _keeps_its_kernel(node):
            passed_on = stake if node.op.moves else max(stake, _Stake.RESULT)
            for operand in _float_operands(node):
                stakes[operand] = max(passed_on, stakes.get(operand, passed_on))
    return showing


def _initial_stakes(nodes: list[Value], after_products: set[Value]) -> dict[Value, _Stake]:
    """The decisions, and the float results that have no matmul behind them."""
    stakes: dict[Value, _Stake] = {}
    for node in nodes:
        if node.op in SHOWING:
            (shown,) = node.operands
            untouched = unreshaped(shown).op is ops.ARGUMENT  # no kernel reads it
            if shown.dtype.is_float and shown not in after_products and not untouched:
                stakes.setdefault(shown, _Stake.RESULT_AS_IT_IS)
        elif _decides(node, after_products) and _float_operands(node):
            stakes[node] = _Stake.DECISION
    return stakes


def _worth_float32(before_products: list[Value]) -> Callable[[Value, _Stake], bool]:
    """A test of whether a node is worth computing in float32, given what is at stake.

    Anything is, but for chains of bfloat16 sums and products, which are most of a network. Such an
    op is worth it before a decision, after a function that can make a NaN, or where it is the only
    rounding between the arguments and a result.
    """
    may_be_nan = _descendants(before_products, _is_partial)
    rounded = _descendants(before_products, lambda node: not is_exact(node))

    def test(node: Value, stake: _Stake) -> bool:
        if node.op not in _ARITHMETIC or node.dtype is not BF16 or is_exact(node):
            return True
        stands_alone = stake is _Stake.RESULT_AS_IT_IS and rounded.isdisjoint(node.operands)
        return stake is _Stake.DECISION or node in may_be_nan or stands_alone

    return test
