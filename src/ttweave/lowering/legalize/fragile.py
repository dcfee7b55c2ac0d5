"""Keeps the NaNs and negative zeros of bfloat16 that a caller would miss, were they lost.

TT-NN's kernels turn a bfloat16 NaN into an infinity and -0.0 into 0.0, even to transpose them. So
an op is computed in float32, between kernels of our own, if it lies on the way from the arguments
to a result or to a decision, such as a comparison, or if it lies behind a test for NaN.

Matrix products and fused kernels lose a NaN whatever they are given, so nothing before one counts,
and after one only a test for NaN does. That leaves the layers of a network as they are.
"""

from ttweave.canonical_ir import Graph, Role, Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import OPS, Dense
from ttweave.canonical_ir.types import BF16, F32
from ttweave.device_ir import ops as ttnn
from ttweave.lowering.legalize.element_types import retyped
from ttweave.lowering.legalize.indexing import rows_taken
from ttweave.optimize.driver import repoint, substitute_all

SHOWING = (ops.OUTPUT, ops.PRINT)

_EXACT = {ops.MAXIMUM, ops.MINIMUM, ops.MAX, ops.MIN, ops.RELU, ops.RELU6, ops.CUMMAX, ops.CUMMIN}
_EXACT |= {ops.ABS, ops.NEG, ops.SIGN, ops.FLOOR, ops.CEIL}
_AS_BITS = {ops.RESHAPE, ops.GATHER, ops.EMBEDDING, ttnn.RANK, ops.SEARCHSORTED, ops.BITCAST}
"""Their kernels take a bfloat16 as it is."""
_KEEPING_NAN = {op for op in OPS.values() if (op.elementwise or op.moves) and not op.collective}
_KEEPING_NAN |= {ops.ARGUMENT, ops.CONSTANT, ops.SOFTMAX, ops.SCATTER, *_EXACT, *_AS_BITS}
_KEEPING_NAN |= {ops.SUM, ops.MEAN, ops.PROD, ops.CUMSUM, ops.CUMPROD}


def is_exact(node: Value) -> bool:
    """Whether the op never rounds."""
    if node.op is ops.SCATTER:
        return node.attrs["scatter_reduce_type"] not in ("sum", "prod")
    return node.op.moves or node.op in _EXACT or not node.operands


def keep_special_values(graph: Graph) -> None:
    nodes = graph.nodes()
    if all(node.type.dtype is not BF16 for node in nodes):
        return
    wide: dict[Value, Value] = {}
    narrow: dict[Value, Value] = {}

    def widened(x: Value) -> Value:
        if x in wide or x.dtype is not BF16:
            return wide.get(x, x)
        return ttnn.ROUND(retyped(x, F32), to=F32)

    for node in _fragile(nodes):
        graph.location = node.location
        if node.op is ops.EMBEDDING and node.dtype is BF16:
            narrow[node] = rows_taken(node)
        elif node.op is ops.RESHAPE and node.operands[0] in wide:
            wide[node] = tt.reshape(wide[node.operands[0]], node.shape)
        elif node.op in _AS_BITS or all(x.dtype is not BF16 for x in (node, *node.operands)):
            continue
        elif node.dtype is not BF16:
            narrow[node] = _in_float32(node, list(map(widened, node.operands)))
        else:
            result = _in_float32(node, list(map(widened, node.operands)))
            rounded = ttnn.ROUND(result, to=F32 if is_exact(node) else BF16)
            wide[node], narrow[node] = result if is_exact(node) else rounded, retyped(rounded, BF16)
    for root in graph.roots:
        shown = root.operands[0]
        if (
            root.op in SHOWING
            and shown in wide
            and wide[shown].op is ops.BROADCAST
            and shown.static
        ):
            repoint(root, wide[shown])  # a kernel on a constant is folded, and TT-NN repeats it
    substitute_all(reversed(narrow.items()))


def _in_float32(node: Value, operands: list[Value]) -> Value:
    if node.op is ops.TYPECAST:
        return tt.cast(operands[0], F32 if node.dtype is BF16 else node.dtype)
    if node.op is ops.PAD:
        fill = Dense(node.attrs["value"].array.astype(F32.numpy))
        return node.op(*operands, **node.attrs | {"value": fill})
    return node.op(*operands, **node.attrs)


def _loses_nan(node: Value) -> bool:
    """A write into state counts, since the state may be a large cache."""
    if node.op is ops.SCATTER and (target := node.operands[0]).op is ops.ARGUMENT:
        return target.attrs["argument"].role is Role.STATE
    return node.op not in _KEEPING_NAN


def _decides(node: Value, after_products: set[Value]) -> bool:
    if node.dtype.is_float and node.op not in (ops.BITCAST, ops.FLOOR, ops.CEIL):
        return False
    tests_for_nan = node.op in (ops.EQ, ops.NE) and node.operands[0] is node.operands[1]
    return tests_for_nan or after_products.isdisjoint(node.operands)


def _fragile(nodes: list[Value]) -> list[Value]:
    """The ops through which a NaN would show, operands first."""
    after_products: set[Value] = set()
    for node in nodes:
        if node.dtype.is_float and (
            not after_products.isdisjoint(node.operands) or _loses_nan(node)
        ):
            after_products.add(node)
    wanted: set[Value] = set()
    found = []
    for node in reversed(nodes):
        if node.op in SHOWING:
            wanted.update(x for x in node.operands if x.dtype.is_float and x not in after_products)
        elif node.operands and node.op.pure and not _loses_nan(node):
            floats = [x for x in node.operands if x.dtype.is_float]
            if node in wanted or (floats and _decides(node, after_products)):
                wanted.update(floats)
                found.append(node)
    return found[::-1]
