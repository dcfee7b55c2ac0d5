"""Matmuls, norms, and the kernels for heads and caches."""

from typing import Any

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import ops as ttir
from ttweave.device_ir import ops
from ttweave.device_ir.program import BFLOAT8, BFLOAT16, FLOAT32, L1, ROWS, UINT32, Spec, Tensor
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


@selects(*_NORMS)
def norm(e: Emitter, node: Value) -> Tensor:
    """tt-mlir wants a weight and a bias of rank 1."""
    op, shape = _NORMS[node.op], rows_shape(e, node.operands[0])
    inputs = [
        e.need(x, x.shape if name in ("weight", "bias") else shape)
        for name, x in zip(op.format.inputs.split(), node.operands, strict=False)
    ]
    return e.emit(op, inputs, inputs[0].spec, **node.attrs, **precision_of(op))


@selects(ops.UPDATE_CACHE.kernel)
def update_cache(e: Emitter, node: Value) -> Tensor:
    cache, entry, position = node.operands
    inputs = [e.need(cache), e.need(entry), e.need(position, storage=UINT32)]
    e.emit_many(ops.UPDATE_CACHE, inputs, [], batch_offset=0)
    return inputs[0]


@selects(ops.PAGED_UPDATE_CACHE.kernel)
def paged_update_cache(e: Emitter, node: Value) -> Tensor:
    cache, entry, positions = node.operands
    batch, heads, _, size = entry.shape
    target, places = e.need(cache), e.need(positions, (batch,), tiled=False)
    rows = Spec((1, batch, heads, size), BFLOAT16, memory=L1)
    rows = rows._replace(shards=e.chip.split(rows, ROWS))
    sharded = e.emit(ops.PERMUTE, [e.need(entry)], rows, permutation=(2, 0, 1, 3))
    e.emit_many(ops.PAGED_UPDATE_CACHE, [target, sharded, places], [], share_cache=False)
    return target


@selects(ops.SPLIT_HEADS.kernel)
def split_heads(e: Emitter, node: Value) -> None:
    x = e.need(node.operands[0])
    types: Any = node.type
    specs = [x.spec._replace(shape=heads.shape) for heads in types]
    e.results[node] = e.emit_many(ops.SPLIT_HEADS, [x], specs, transpose_key=False, **node.attrs)
