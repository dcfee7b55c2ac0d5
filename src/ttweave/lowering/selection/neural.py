"""Matmuls, norms, and TT-NN's split into heads."""

from typing import Any

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.types import Shape
from ttweave.device_ir import ops
from ttweave.device_ir.program import BFLOAT8, BFLOAT16, FLOAT32, Spec, Tensor
from ttweave.kernels.dense import Dense, dense_launch
from ttweave.kernels.norms import norm_is_faster, norm_launch
from ttweave.lowering.legalize import dense
from ttweave.lowering.legalize.activations import ACTIVATED
from ttweave.lowering.selection.forms import Emitter
from ttweave.lowering.selection.matrices import batched, left_factor_shape, rows_shape
from ttweave.lowering.selection.products import by_digits
from ttweave.lowering.selection.table import ACCUMULATING, PRECISE, precision_of, selects

_BLOCK_PRECISE = ACCUMULATING | {"math_fidelity": "HiFi2"}  # enough for the 7 bits of a bfp8 weight


def _right_factor(e: Emitter, b: Value, storage: str) -> Tensor:
    weight = e.need(b)
    if not (e.block_weights and b.static and storage == BFLOAT16):
        return weight
    if b not in e.in_blocks:
        e.in_blocks[b] = e.emit(ops.TYPECAST, [weight], weight.spec._replace(storage=BFLOAT8))
    return e.in_blocks[b]


def _layer(node: Value, inputs: list[Tensor], **flags: bool) -> Dense:
    left, weight, activation = inputs[0].spec, inputs[1].spec, node.attrs.get("activation")
    return Dense(left.shape, node.shape[-1], weight.storage, activation, **flags)


def _emit_layer(e: Emitter, layer: Dense, inputs: list[Tensor]) -> Tensor:
    result = Spec((*layer.left[:-1], layer.columns), BFLOAT16)
    return e.emit(ops.GENERIC, inputs, result, program=dense_launch(layer, e.chip))


@selects(ops.DENSE)
def dense_layer(e: Emitter, node: Value) -> Tensor:
    (x, *rest), flags = node.operands, {name: node.attrs[name] for name in ops.DENSE.attrs}
    shape, count = rows_shape(e, x), 1 + flags["is_gated"]
    inputs = [e.need(x, shape), *(_right_factor(e, weight, BFLOAT16) for weight in rest[:count])]
    inputs += [e.need(row, row.shape) for row in rest[count : 2 * count] if flags["has_bias"]]
    if flags["has_residual"]:
        inputs.append(e.need(rest[-1], (*shape[:-1], node.shape[-1])))
    return _emit_layer(e, _layer(node, inputs, **flags), inputs)


@selects(ttir.MATMUL, ttir.LINEAR, ops.MIXED_MATMUL)
@selects(ACTIVATED[ttir.MATMUL], ACTIVATED[ttir.LINEAR])
def matmul(e: Emitter, node: Value) -> Tensor:
    a, b, *bias = node.operands
    storage = e.storage(node)
    if e.digits and storage == FLOAT32 and node.op is not ops.MIXED_MATMUL:
        return by_digits(e, node)
    if b.rank == 2:
        inputs = [e.need(a, left_factor_shape(e, a)), _right_factor(e, b, storage)]
        inputs += [e.need(row, row.shape) for row in bias]
        if e.is_planned and dense.is_layer(node):
            layer = _layer(node, inputs, is_gated=False, has_bias=bool(bias), has_residual=False)
            if dense.is_faster(layer, e.chip):
                return _emit_layer(e, layer, inputs)
    else:
        inputs = [batched(e, x, node.shape[:-2]) for x in (a, b)]
    config = _BLOCK_PRECISE if inputs[1].spec.storage == BFLOAT8 else ACCUMULATING
    attrs: dict[str, Any] = {"transpose_a": False, "transpose_b": False, "compute_config": config}
    if activation := node.attrs.get("activation"):
        attrs["activation"] = activation
    spec = Spec((*inputs[0].spec.shape[:-1], node.shape[-1]), storage)
    return e.emit(ops.LINEAR if bias else ops.MATMUL, inputs, spec, **attrs)


@selects(ops.SOFTMAX.kernel)
def softmax(e: Emitter, node: Value) -> Tensor:
    x = e.need(node.operands[0], rows_shape(e, node.operands[0]))
    last = len(x.spec.shape) - 1
    return e.emit(
        ops.SOFTMAX, [x], x.spec, dimension=last, numeric_stable=True, compute_config=PRECISE
    )


_NORMS = {op.kernel: op for op in (ops.LAYER_NORM, ops.RMS_NORM, ops.ADD_RMS_NORM)}


def _own_norm(e: Emitter, node: Value, shape: Shape) -> Tensor:
    x, *affine = node.operands
    inputs = [e.need(x, shape), *(e.need(row, tiled=False) for row in affine)]
    centres = node.op is ttir.LAYER_NORM
    launch = norm_launch(shape, len(affine), centres, node.attrs["epsilon"], e.chip)
    return e.emit(ops.GENERIC, inputs, inputs[0].spec, program=launch)


@selects(*_NORMS)
def norm(e: Emitter, node: Value) -> Tensor:
    """tt-mlir wants a weight and a bias of rank 1."""
    op, shape = _NORMS[node.op], rows_shape(e, node.operands[0])
    if op is not ops.ADD_RMS_NORM and norm_is_faster(shape, e.chip):
        return _own_norm(e, node, shape)
    inputs = [
        e.need(x, x.shape if name in ("weight", "bias") else shape)
        for name, x in zip(op.format.inputs.split(), node.operands, strict=False)
    ]
    return e.emit(op, inputs, inputs[0].spec, **node.attrs, **precision_of(op))


@selects(ops.SPLIT_HEADS.kernel)
def split_heads(e: Emitter, node: Value) -> None:
    x = e.need(node.operands[0])
    types: Any = node.type
    specs = [x.spec._replace(shape=heads.shape) for heads in types]
    e.results[node] = e.emit_many(ops.SPLIT_HEADS, [x], specs, transpose_key=False, **node.attrs)
