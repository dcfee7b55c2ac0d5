"""Elementwise ops and regions. They run in whatever shape their operand already has."""

import math
from collections.abc import Sequence
from itertools import groupby

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.types import BF16, Shape
from ttweave.device_ir import ops
from ttweave.device_ir.program import BFLOAT16, FLOAT32, MAX_RANK, Spec, Tensor
from ttweave.kernels import vector_regions
from ttweave.kernels.residuals import residual_launch
from ttweave.lowering.selection.forms import Emitter, matrix_shape, natural_storage
from ttweave.lowering.selection.table import selects
from ttweave.optimize.matching import alone


def merged_axes(*shapes: Shape) -> list[Shape]:
    """Broadcasting shapes, with neighbouring axes merged where all of them broadcast alike."""
    columns = [sizes for sizes in zip(*shapes, strict=True) if max(sizes) > 1]
    runs = [list(run) for _, run in groupby(columns, lambda sizes: [size == 1 for size in sizes])]
    return [
        matrix_shape(tuple(math.prod(c[i] for c in run) for run in runs))
        for i in range(len(shapes))
    ]


def _shapes(e: Emitter, node: Value, shape: Shape, *, keeps_rows: bool) -> Sequence[Shape]:
    """The shape that the node is computed over and that of each operand, on the device."""
    operands = node.operands
    for operand in operands:
        form = e.existing(operand) if operand.type.shape == shape else None
        if form and form.tiled and form.shape != shape and (node.static or not operand.static):
            narrow = [tt.narrow_like(o.type.shape, shape, form.shape) for o in operands]
            regroups = keeps_rows and form.shape[-1] != shape[-1]
            if all(narrow) and len(form.shape) <= MAX_RANK and not regroups:
                return [form.shape, *filter(None, narrow)]
        elif form and form.shape == shape:
            break
    shapes = [shape, *(operand.type.shape for operand in operands)]
    if len(shape) <= MAX_RANK:
        return [matrix_shape(each) for each in shapes]
    if not keeps_rows:
        return merged_axes(*shapes)
    outer = merged_axes(*(each[:-1] for each in shapes))
    return [(*rows, each[-1]) for rows, each in zip(outer, shapes, strict=True)]


def _inputs(
    e: Emitter, node: Value, over: Shape, storages: Sequence[str], *, keeps_rows: bool = False
) -> tuple[list[Tensor], Shape]:
    shape, *shapes = _shapes(e, node, over, keeps_rows=keeps_rows)
    inputs = list(map(e.need, node.operands, shapes, storages, strict=True))
    if len(shape) <= MAX_RANK:
        return inputs, shape
    rows = math.prod(shape[:-1])
    for index, (*_, width) in enumerate(shapes):
        inputs[index] = e.reshaped(broadcast(e, inputs[index], (*shape[:-1], width)), (rows, width))
    return inputs, (rows, shape[-1])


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
                e, e.reshaped(tensor, (outer, 1, inner)), (outer, shape[axis], inner)
            )
    return tensor


def _ends_residual_block(node: Value) -> bool:
    """Whether it is relu(a + b). One kernel then does both, and the sum's own op is left unused."""
    total = node.operands[0]
    if (node.op, total.op, node.dtype) != (ttir.RELU, ttir.ADD, BF16) or node.static:
        return False
    a, b = total.operands
    return alone(total) and a is not b and a.shape == b.shape


@selects(*{op for op, _ in ops.EXACT if op.elementwise})
def elementwise(e: Emitter, node: Value) -> Tensor:
    storage = natural_storage(node.dtype)
    if e.is_planned and _ends_residual_block(node):
        inputs, shape = _inputs(e, node.operands[0], node.shape, [storage] * 2)
        launch = residual_launch((result := Spec(shape, storage),) * 3, e.chip)
        return e.emit(ops.GENERIC, inputs, result, program=launch)
    inputs, shape = _inputs(e, node, node.shape, [storage] * len(node.operands))
    return e.emit(ops.EXACT[node.op, node.dtype], inputs, Spec(shape, storage))


@selects(ttir.TYPECAST)
def cast(e: Emitter, node: Value) -> Tensor:
    inputs, shape = _inputs(e, node, node.shape, [natural_storage(node.operands[0].dtype)])
    return e.emit(ops.TYPECAST, inputs, Spec(shape, natural_storage(node.dtype)))


def storage_at_hand(e: Emitter, x: Value) -> str:
    """A kernel of our own reads any storage, so a value needs no conversion for it."""
    if form := e.existing(x):
        is_float = form.storage in (FLOAT32, BFLOAT16)
        return form.storage if is_float == x.dtype.is_float else natural_storage(x.dtype)
    return natural_storage(x.dtype)


@selects(ops.REGION)
def region(e: Emitter, node: Value) -> None:
    region, types = node.attrs["region"], node.attrs["types"]
    shapes = tuple([x.shape for x in (*node.operands, *types)])
    over, storages = (
        tuple(map(max, *shapes, strict=True)),
        [storage_at_hand(e, x) for x in node.operands],
    )
    by_rows = bool(over) and vector_regions.is_by_rows(region, shapes)
    inputs, shape = _inputs(e, node, over, storages, keeps_rows=by_rows)
    results = [
        Spec(shape if type.shape == over else (*shape[:-1], 1), natural_storage(type.dtype))
        for type in types
    ]
    launch = vector_regions.launch(region, (*[x.spec for x in inputs], *results), e.chip)
    e.results[node] = e.emit_many(ops.GENERIC, inputs, results, program=launch)
