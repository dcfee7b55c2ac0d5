"""Products, convolutions, pooling and the transformer kernels."""

import math
from typing import Any

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.types import Shape
from ttweave.device_ir import kernels, ops
from ttweave.device_ir.program import BFLOAT8, BFLOAT16, DRAM, HOST, TILE, Spec, Tensor
from ttweave.lowering.legalize.activations import ACTIVATED
from ttweave.lowering.selection.forms import Emitter, matrix_shape
from ttweave.lowering.selection.movement import as_rows
from ttweave.lowering.selection.pointwise import broadcast, reshaped
from ttweave.lowering.selection.table import PRECISE, fused_activation, selects

CONV_BLOCK_ROWS = TILE  # left to itself, a shallow convolution takes most of L1 for one block
_BLOCK_PRECISE = PRECISE | {"math_fidelity": "HiFi2"}  # enough for the 7 bits of a bfp8 weight


def _rows_shape(e: Emitter, x: Value) -> Shape:
    """Any shape that keeps the rows serves an op on each row; the existing one is free."""
    form = e.existing(x)
    if form and form.shape[-1] == x.shape[-1] and len(form.shape) <= 4:
        shape = form.shape
    else:
        shape = matrix_shape(x.shape) if x.rank <= 4 else as_rows(x)
    # Many matrices of a single row each would be mostly padding.
    return as_rows(x) if shape[-2] == 1 else shape


def _right_factor(e: Emitter, b: Value, storage: str) -> Tensor:
    weight = e.need(b)
    if not (e.block_weights and b.static and storage == BFLOAT16):
        return weight
    if ("bfp8", b) not in e.memo:
        e.memo["bfp8", b] = e.emit(ops.TYPECAST, [weight], weight.spec._replace(storage=BFLOAT8))
    return e.memo["bfp8", b]


def _batched(e: Emitter, x: Value, batch: Shape) -> Tensor:
    """TT-NN broadcasts only a lone matrix over a batch."""
    shape = (*(batch if len(batch) <= 2 else [math.prod(batch)]), *x.shape[-2:])
    if x.shape[:-2] == batch:
        return e.need(x, shape)
    return reshaped(e, broadcast(e, e.need(x), (*batch, *x.shape[-2:])), shape)


@selects(ttir.MATMUL, ttir.LINEAR, kernels.MIXED_MATMUL)
@selects(ACTIVATED[ttir.MATMUL], ACTIVATED[ttir.LINEAR])
def product(e: Emitter, node: Value) -> Tensor:
    a, b, *bias = node.operands
    storage = e.storage(node)
    if b.rank == 2:
        inputs = [e.need(a, _rows_shape(e, a)), _right_factor(e, b, storage), *map(e.need, bias)]
    else:
        inputs = [_batched(e, x, node.shape[:-2]) for x in (a, b)]
    config = _BLOCK_PRECISE if inputs[1].spec.storage == BFLOAT8 else PRECISE
    attrs: dict[str, Any] = {"transpose_a": False, "transpose_b": False, "compute_config": config}
    if activation := node.attrs.get("activation"):
        attrs["activation"] = activation
    spec = Spec((*inputs[0].spec.shape[:-1], node.shape[-1]), storage)
    return e.emit(ops.LINEAR if bias else ops.MATMUL, inputs, spec, **attrs)


def _pixels(e: Emitter, x: Value) -> tuple[Tensor, dict[str, Any]]:
    """The image as 1x1xNHWxC, in the layout that it has."""
    batch, height, width, channels = x.shape
    form = e.existing(x)
    # In tiles, a few channels would be padded to 32 in every buffer of the kernel.
    tiled = bool(form and form.tiled) and channels > TILE // 2
    flat = e.need(x, (1, 1, batch * height * width, channels), tiled=tiled)
    return flat, {"batch_size": batch, "input_height": height, "input_width": width}


@selects(ttir.CONV2D, ACTIVATED[ttir.CONV2D])
def conv2d(e: Emitter, node: Value) -> Tensor:
    x, weight, *bias = node.operands
    image, attrs = _pixels(e, x)
    storage = image.spec.storage
    top, left, bottom, right = node.attrs["padding"]
    config: dict[str, Any] = {"weights_dtype": storage, "config_tensors_in_dram": True}
    config["act_block_h_override"] = CONV_BLOCK_ROWS
    if activation := node.attrs.get("activation"):
        config["activation"] = fused_activation(activation)
    attrs |= {name: node.attrs[name] for name in ttir.CONV2D.attrs} | {
        "in_channels": x.shape[3],
        "out_channels": node.shape[3],
        "kernel_size": weight.shape[2:],
        "padding": (top, bottom, left, right),
        "conv2d_config": config,
        "compute_config": PRECISE,
    }
    weights = [e.need(value, tiled=False, memory=HOST) for value in (weight, *bias)]
    if all(tensor.static for tensor in weights):
        weights = _prepared(e, image, weights, attrs)
    spec = Spec((1, 1, node.size // node.shape[3], node.shape[3]), storage)
    return e.emit(ops.CONV2D, [image, *weights], spec, **attrs)


def _prepared(
    e: Emitter, image: Tensor, weights: list[Tensor], attrs: dict[str, Any]
) -> list[Tensor]:
    """Lays the weights out for the kernel once, instead of in every call."""
    attrs = attrs | {
        "input_memory_config": {"tensor_memory_layout": "Interleaved", "buffer_type": DRAM},
        "input_tensor_layout": "Tile" if image.spec.tiled else "RowMajor",
        "input_dtype": image.spec.storage,
        "output_dtype": image.spec.storage,
    }
    kernel, *bias = weights
    storage, filters = attrs["conv2d_config"]["weights_dtype"], attrs["out_channels"]
    matrix = Spec((1, 1, attrs["in_channels"] * math.prod(attrs["kernel_size"]), filters), storage)
    return [
        e.emit(
            ops.PREPARE_WEIGHTS,
            [kernel],
            matrix,
            weights_format="OIHW",
            has_bias=bool(bias),
            **attrs,
        ),
        *(e.emit(ops.PREPARE_BIAS, [row], Spec(row.spec.shape, storage), **attrs) for row in bias),
    ]


@selects(ttir.MAX_POOL2D)
def max_pool2d(e: Emitter, node: Value) -> Tensor:
    image, attrs = _pixels(e, node.operands[0])
    channels = node.shape[3]
    attrs |= {name: node.attrs[name] for name in ("stride", "padding", "dilation")}
    attrs |= {"ceil_mode": False, "reallocate_halo_output": True, "config_tensors_in_dram": True}
    spec = Spec((1, 1, node.size // channels, channels), BFLOAT16, False)
    return e.emit(
        ops.MAX_POOL2D, [image], spec, channels=channels, kernel_size=node.attrs["kernel"], **attrs
    )


@selects(kernels.SOFTMAX)
def softmax(e: Emitter, node: Value) -> Tensor:
    x = e.need(node.operands[0], _rows_shape(e, node.operands[0]))
    last = len(x.spec.shape) - 1
    return e.emit(
        ops.SOFTMAX, [x], x.spec, dimension=last, numeric_stable=True, compute_config=PRECISE
    )


_NORMS = {
    ttir.LAYER_NORM: ops.LAYER_NORM,
    ttir.RMS_NORM: ops.RMS_NORM,
    kernels.ADD_RMS_NORM: ops.ADD_RMS_NORM,
}


@selects(*_NORMS)
def norm(e: Emitter, node: Value) -> Tensor:
    shape = _rows_shape(e, node.operands[0])
    inputs = [e.need(x, shape if x.type is node.type else None) for x in node.operands]
    config = {} if node.op is ttir.LAYER_NORM else {"compute_config": PRECISE}
    return e.emit(_NORMS[node.op], inputs, inputs[0].spec, **node.attrs, **config)


_AS_THEY_ARE: dict[Any, Any] = {
    kernels.ATTENTION: (ops.ATTENTION, {}),
    kernels.ROTARY: (ops.ROTARY, {"compute_config": PRECISE}),
    kernels.CONCAT_HEADS: (ops.CONCAT_HEADS, {}),
}


@selects(*_AS_THEY_ARE)
def transformer_kernel(e: Emitter, node: Value) -> Tensor:
    op, attrs = _AS_THEY_ARE[node.op]
    inputs = [e.need(operand) for operand in node.operands]
    return e.emit(op, inputs, Spec(node.shape, e.storage(node)), **node.attrs, **attrs)


@selects(kernels.UPDATE_CACHE)
def update_cache(e: Emitter, node: Value) -> Tensor:
    inputs = [e.need(operand) for operand in node.operands]
    e.emit_many(ops.UPDATE_CACHE, inputs, [], batch_offset=0)
    return inputs[0]


@selects(kernels.SPLIT_HEADS)
def split_heads(e: Emitter, node: Value) -> None:
    x = e.need(node.operands[0])
    types: Any = node.type
    specs = [x.spec._replace(shape=heads.shape) for heads in types]
    e.results[node] = e.emit_many(ops.SPLIT_HEADS, [x], specs, transpose_key=False, **node.attrs)
