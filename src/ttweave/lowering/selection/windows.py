"""Convolution and pooling."""

import math
from dataclasses import replace
from typing import Any

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import ops as ttir
from ttweave.device_ir import ops
from ttweave.device_ir.program import BFLOAT16, DRAM, HOST, ROWS, TILE, Instruction, Spec, Tensor
from ttweave.kernels.depthwise import Filter, depthwise_launch
from ttweave.kernels.pixels import CHANNELS_LAST, MOST_CHANNELS, pixels_launch, sharded_pixels
from ttweave.kernels.products import activation_op
from ttweave.lowering.legalize.activations import ACTIVATED
from ttweave.lowering.selection.forms import Emitter
from ttweave.lowering.selection.generated import as_held
from ttweave.lowering.selection.movement import as_rows
from ttweave.lowering.selection.table import ACCUMULATING, selects

CONV_BLOCK_ROWS = TILE  # left to itself, a shallow convolution takes most of L1 for one block


def _pixels(e: Emitter, x: Value) -> tuple[Tensor, dict[str, Any]]:
    """The image as 1x1xNHWxC, in the layout that it has."""
    batch, height, width, channels = x.shape
    form = e.existing(x)
    # In tiles, a few channels would be padded to 32 in every buffer of the kernel.
    tiled = (not form or form.tiled) and channels > TILE // 2
    flat = e.need(x, (1, 1, batch * height * width, channels), tiled=tiled)
    return flat, {"batch_size": batch, "input_height": height, "input_width": width}


@selects(ttir.CONV2D, ACTIVATED[ttir.CONV2D])
def conv2d(e: Emitter, node: Value) -> Tensor:
    if own := Filter.of(node):
        return _depthwise(e, node, own)
    x, weight, *bias = node.operands
    image, attrs = _pixels(e, x)
    storage = image.spec.storage
    top, left, bottom, right = node.attrs["padding"]
    config: dict[str, Any] = {"weights_dtype": storage, "config_tensors_in_dram": True}
    config["act_block_h_override"] = CONV_BLOCK_ROWS
    if activation := node.attrs.get("activation"):
        config["activation"] = ops.fused_activation(activation)
    attrs |= {name: node.attrs[name] for name in ttir.CONV2D.attrs} | {
        "in_channels": x.shape[3],
        "out_channels": node.shape[3],
        "kernel_size": weight.shape[2:],
        "padding": (top, bottom, left, right),
        "conv2d_config": config,
        "compute_config": ACCUMULATING,
    }
    weights = [e.need(value, tiled=False, memory=HOST) for value in (weight, *bias)]
    if all(tensor.static for tensor in weights):
        weights = _prepared(e, image, weights, attrs)
    spec = Spec((1, 1, node.size // node.shape[3], node.shape[3]), storage)
    step = Instruction(ops.CONV2D, [image, *weights], [Tensor(spec)], attrs)
    image = _from_planes(e, x, step) or image
    return e.emit(ops.CONV2D, [image, *weights], spec, **attrs)


def _depthwise(e: Emitter, node: Value, own: Filter) -> Tensor:
    (x, weight, *bias), channels = node.operands, node.shape[3]
    filters = e.need(weight, (channels, math.prod(own.taps)))
    gains = filters.spec._replace(shape=filters.spec.shape[::-1])
    inputs = [
        e.need(x, (1, 1, *as_rows(x))),
        e.emit(ops.PERMUTE, [filters], gains, permutation=(1, 0)),
        *map(e.need, bias),
    ]
    launch = depthwise_launch(own, bool(bias), activation_op(node.attrs.get("activation")), e.chip)
    return e.emit(ops.GENERIC, inputs, Spec((1, 1, *as_rows(node)), BFLOAT16), program=launch)


def _from_planes(e: Emitter, x: Value, convolution: Instruction) -> Tensor | None:
    """The image as shards, straight from NCHW, if it has few channels and the convolution can then
    run well within L1. Only the plan tells a convolution and its weights about shards."""
    (image, *weights), (result,) = convolution.inputs, convolution.outputs
    if x.op is not ttir.PERMUTE or x.attrs["permutation"] != CHANNELS_LAST or x.static:
        return None
    sharding, split = ops.CONV2D.sharding, e.chip.split(result.spec, ROWS)
    if not (e.is_planned and split and sharding and sharding.reads(convolution, image)):
        return None
    if x.shape[3] > MOST_CHANNELS or image.spec.storage != BFLOAT16:
        return None
    cores = result.spec._replace(shards=split).cores[0]
    spec = sharded_pixels(image.spec.shape[2], x.shape[3], cores, e.chip)
    trial = replace(convolution, inputs=[Tensor(spec), *weights])
    scratch = ops.CONV2D.scratch(trial, e.chip)
    if not scratch or sum(scratch) + e.chip.share(spec) > e.chip.l1 * 3 // 4:
        return None
    (source,) = x.operands
    planes = as_held(e, source, source.shape)
    if planes.spec.storage != BFLOAT16:
        return None
    launch = pixels_launch(planes.spec, source.shape, spec, e.chip)
    return e.emit(ops.GENERIC, [planes], spec, program=launch)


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
