"""`--precision bf16` and `bfp8`: computes activations in bfloat16.

Work on weights alone stays as wide as it was and is rounded once, at load. So does float work
that starts from integers, such as the angles of a rotary embedding, until it meets an activation.
Arguments, results and state keep their declared types.
"""

import numpy as np

from ttweave.canonical_ir import Graph, Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import Dense
from ttweave.canonical_ir.types import BF16, F16, F32

_HEAVY = (ops.MATMUL, ops.LINEAR, ops.CONV2D, ops.ATTENTION, ops.EMBEDDING, ops.MAX_POOL2D)


def _saturated(array: np.ndarray) -> np.ndarray:
    """float32's extremes, which masks are made of, would round to infinities."""
    wide, largest = array.astype(np.float32), float(BF16.finfo.max)
    return np.where(np.isinf(wide), wide, np.clip(wide, -largest, largest)).astype(BF16.numpy)


def _narrow(value: Value) -> Value:
    if value.dtype not in (F32, F16):
        return value
    if value.op is ops.BROADCAST:
        return tt.broadcast_to(_narrow(value.operands[0]), value.shape)
    if value.op is ops.CONSTANT and value.size <= 1 << 16:
        return value.graph.constant(_saturated(value.attrs["value"].array))
    if value.op is ops.RESHAPE and value.operands[0].op is not ops.ARGUMENT:
        return tt.reshape(_narrow(value.operands[0]), value.shape)
    return tt.cast(value, BF16)


def _narrow_mask(mask: Value) -> Value:
    return _narrow(tt.maximum(mask, float(BF16.finfo.min)) if mask.dtype is F32 else mask)


def _is_widened_norm(node: Value) -> bool:
    """A model in bfloat16 may still compute a norm, with its weight, in float32."""
    if node.op is not ops.RMS_NORM:
        return False
    x = node.operands[0]
    while x.op in (ops.RESHAPE, ops.PERMUTE):
        (x,) = x.operands
    return x.op is ops.TYPECAST and x.operands[0].dtype is BF16


def in_bfloat16(graph: Graph) -> Graph:
    def convert(node: Value, operands: list[Value]) -> Value:
        op, attrs = node.op, node.attrs
        if op is ops.RESULT:
            return op(*operands, **attrs)
        pairs = list(zip(node.operands, operands, strict=True))
        if not op.pure or op is ops.BITCAST:
            return op(*(tt.cast(new, old.dtype) for old, new in pairs), **attrs)
        narrowed = any(new.dtype is not old.dtype for old, new in pairs)
        if node.static or not (narrowed or op in _HEAVY or _is_widened_norm(node)):
            return op(*operands, **attrs)
        if op is ops.TYPECAST:
            return operands[0] if node.dtype.is_float else tt.cast(operands[0], node.dtype)
        if op is ops.PAD:
            attrs = attrs | {"value": Dense(_saturated(attrs["value"].array))}
        masked = op is ops.ATTENTION
        narrow = [
            _narrow_mask(x) if masked and i == 3 else _narrow(x) for i, x in enumerate(operands)
        ]
        return op(*narrow, **attrs)

    return graph.copy(convert)
