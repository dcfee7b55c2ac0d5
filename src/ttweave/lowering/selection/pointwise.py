"""Elementwise ops. They run in whatever shape their operand already has."""

import math
from collections.abc import Sequence
from itertools import groupby

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.types import U16, Shape
from ttweave.device_ir import ops
from ttweave.device_ir.program import MAX_RANK, UINT16, Spec, Tensor
from ttweave.lowering.selection.forms import Emitter, matrix_shape, natural_storage
from ttweave.lowering.selection.table import selects

_DEVICE_OPS = {op.kernel: op for op in ops.ELEMENTWISE}


def merged_axes(*shapes: Shape) -> list[Shape]:
    """Broadcasting shapes, with neighbouring axes merged where all of them broadcast alike."""
    columns = [sizes for sizes in zip(*shapes, strict=True) if max(sizes) > 1]
    runs = [list(run) for _, run in groupby(columns, lambda sizes: [size == 1 for size in sizes])]
    return [
        matrix_shape(tuple(math.prod(c[i] for c in run) for run in runs))
        for i in range(len(shapes))
    ]


def _shapes(e: Emitter, node: Value) -> Sequence[Shape]:
    """The shape of the result and of each operand, on the device."""
    shape, operands = node.type.shape, node.operands
    for operand in operands:
        form = e.existing(operand) if operand.type.shape == shape else None
        if form and form.tiled and form.shape != shape and (node.static or not operand.static):
            narrow = [tt.narrow_like(o.type.shape, shape, form.shape) for o in operands]
            if all(narrow) and len(form.shape) <= MAX_RANK:
                return [form.shape, *filter(None, narrow)]
        elif form and form.shape == shape:
            break
    shapes = [shape, *(operand.type.shape for operand in operands)]
    return merged_axes(*shapes) if len(shape) > MAX_RANK else [matrix_shape(s) for s in shapes]


def _inputs(e: Emitter, node: Value, storage: str) -> tuple[list[Tensor], Shape]:
    shape, *shapes = _shapes(e, node)
    inputs = [e.need(o, own, storage) for o, own in zip(node.operands, shapes, strict=True)]
    if len(shape) > MAX_RANK:
        flat = (math.prod(shape[:-1]), shape[-1])
        return [reshaped(e, broadcast(e, tensor, shape), flat) for tensor in inputs], flat
    return inputs, shape


def reshaped(e: Emitter, tensor: Tensor, shape: Shape) -> Tensor:
    if tensor.spec.shape == shape:
        return tensor
    return e.emit(ops.RESHAPE, [tensor], tensor.spec._replace(shape=shape), shape=shape)


def broadcast(e: Emitter, tensor: Tensor, shape: Shape) -> Tensor:
    """Repeats a tensor to the elements of `shape`; above rank 4, one axis at a time."""
    have = tensor.spec.shape
    if len(shape) <= 4:
        counts = tuple(wide // own for own, wide in zip(have, shape, strict=True))
        return e.emit(ops.REPEAT, [tensor], tensor.spec._replace(shape=shape), repeat_dims=counts)
    for axis in reversed(range(len(shape))):
        if have[axis] != shape[axis]:
            outer, inner = math.prod(have[:axis]), math.prod(shape[axis + 1 :])
            tensor = broadcast(
                e, reshaped(e, tensor, (outer, 1, inner)), (outer, shape[axis], inner)
            )
    return tensor


@selects(*_DEVICE_OPS)
def elementwise(e: Emitter, node: Value) -> Tensor:
    """Booleans are computed in the type of the largest operand, so only small ones convert."""
    values = node.operands[1:] if node.op is ttir.WHERE else node.operands
    storage = e.storage(max(values, key=lambda value: (not value.static, value.type.size)))
    inputs, shape = _inputs(e, node, storage)
    return e.emit(_DEVICE_OPS[node.op], inputs, Spec(shape, storage))


@selects(ops.TYPECAST.kernel, ops.BITCAST.kernel)
def cast(e: Emitter, node: Value) -> Tensor:
    (x,) = node.operands
    if x.op is ops.ROW_MAJOR_EMBEDDING and node.op is ops.BITCAST.kernel:
        rows = next(iter(e.held[x].forms.values()))
        return e.emit(ops.BITCAST, [rows], rows.spec._replace(storage=UINT16))
    inputs, shape = _inputs(e, node, e.storage(x))
    storage = UINT16 if node.dtype is U16 else natural_storage(node.dtype)
    return e.emit(
        ops.TYPECAST if node.op is ops.TYPECAST.kernel else ops.BITCAST,
        inputs,
        Spec(shape, storage),
    )


@selects(ops.CLAMP.kernel)
def clamp(e: Emitter, node: Value) -> Tensor:
    inputs, _ = _inputs(e, node, e.storage(node))
    ends = {end: ("I32", {"value": bound}) for end, bound in node.attrs.items()}
    return e.emit(ops.CLAMP, inputs, inputs[0].spec, **ends)
