"""Convolution and pooling. An image is 1 x 1 x NHW x C, and attributes give its real sizes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.types import Array
from ttweave.device_ir import call, spellings
from ttweave.device_ir.call import Call
from ttweave.device_ir.chip import Chip
from ttweave.device_ir.evaluation import activated, apply, in_float32, through_core, unchanged
from ttweave.device_ir.needs import all_of_l1
from ttweave.device_ir.op import FLOATS, HALVES, Demand, DeviceOp, Format, Sharding, Trait
from ttweave.device_ir.ops import window_needs
from ttweave.device_ir.ops.window_needs import Window
from ttweave.device_ir.program import (
    BFLOAT8,
    DRAM,
    L1,
    STORAGES,
    TILE,
    Instruction,
    memory_config,
    place_of,
)

_WINDOW = dict.fromkeys(["kernel_size", "stride", "padding", "dilation"], "i32 array")
_PIXELS = ["batch_size", "input_height", "input_width"]
_SIZES = ["in_channels", "out_channels", *_PIXELS, "groups"]
_CONFIGS = ("conv2d_config", "conv2d_slice_config")


def _images(step: Instruction, x: Array) -> Array:
    return x.reshape(*(step.attrs[name] for name in _PIXELS), -1)


def _filter_window(step: Instruction) -> Window:
    top, bottom, left, right = step.attrs["padding"]
    return Window.of(step, top + bottom, left + right, pooling=False)


def _convolved(step: Instruction, x: Array, *weights: Array) -> Any:
    attrs = step.attrs
    top, bottom, left, right = attrs["padding"]
    window = {name: attrs[name] for name in ("stride", "dilation", "groups")}
    with np.errstate(all="ignore"):
        result = ttir.CONV2D.evaluate(
            *in_float32(_images(step, x), *weights), padding=(top, left, bottom, right), **window
        )
    return activated(step, result.reshape(1, 1, -1, attrs["out_channels"]))


def _keywords(c: Call) -> dict[str, Any]:
    """What a convolution and the preparation of its weights are both told."""
    special = {
        "weights_dtype": call.dtype,
        "shard_layout": call.scheme,
        "activation": call.activation,
    }
    is_whole = "conv2d_slice_config" in c.attrs
    return {
        **c.named(*_SIZES, *_WINDOW),
        "device": "device",
        "conv_config": c.settings("conv", "Conv2dConfig", c.attrs["conv2d_config"], special),
        "compute_config": c.compute,
        "slice_config": "ttnn.Conv2dL1FullSliceConfig" if is_whole else None,
    }


def _spelled_config(config: dict[str, Any]) -> str:
    special = {
        "weights_dtype": lambda storage: STORAGES[storage].mlir,
        "shard_layout": spellings.scheme,
        "activation": spellings.activation,
    }
    return spellings.settings("conv2d_config", config, special)


def _takes_shards(step: Instruction) -> bool:
    """TT-NN turns a convolution whose windows just tile the image into a matmul, on a path of
    its own. Weights that are prepared in the call would follow the image's sharding unchecked."""
    is_prepared = all(tensor.static for tensor in step.inputs[1:])
    return is_prepared and step.attrs["kernel_size"] != step.attrs["stride"]


def _multiply_adds(step: Instruction) -> int:
    attrs = step.attrs
    terms: int = attrs["in_channels"] // attrs["groups"] * math.prod(attrs["kernel_size"])
    return terms * math.prod(step.outputs[0].spec.shape)


def _configure(step: Instruction, chip: Chip) -> dict[str, Any]:
    image, result = step.inputs[0].spec, step.outputs[0].spec
    found: dict[str, Any] = {}
    if image.memory == DRAM and result.memory == L1:
        found["conv2d_slice_config"] = {"slice_type": "L1Full"}
    is_sliced = image.memory == result.memory == DRAM
    if not is_sliced and (spread := window_needs.spread_of(_filter_window(step), step, chip)):
        chosen = {"shard_layout": spread.scheme, "act_block_h_override": spread.share.block * TILE}
        found["conv2d_config"] = step.attrs["conv2d_config"] | chosen
    return found


_ATTRS: dict[str, Any] = {
    **dict.fromkeys(_SIZES, "i32"),
    **_WINDOW,
    "compute_config": "compute",
    "conv2d_config": _spelled_config,
    "conv2d_slice_config": lambda _: "#ttnn.conv2d_slice_config<l1_full, 0>",
}

CONV2D = DeviceOp(
    "conv2d",
    format=Format("Conv2dOp", "input weight bias", "device output_dtype"),
    attrs=_ATTRS,
    demands=[FLOATS._replace(tiled=None), Demand((*FLOATS.storages, BFLOAT8), None, None)],
    traits=Trait.SLICES_DRAM,
    activation=lambda step: (
        step.attrs["conv2d_config"].get("activation", {}).get("op_type", "").lower()
    ),
    call=lambda c: c(
        "conv2d",
        input_tensor=c.inputs[0],
        weight_tensor=c.inputs[1],
        bias_tensor=c.input(2),
        dtype=c.dtype,
        **_keywords(c),
    ),
    evaluate=through_core(_convolved, reads_as_stored=True),
    scratch=lambda step, chip: window_needs.scratch(_filter_window(step), step, chip),
    cycles=lambda step, chip: window_needs.cycles(_filter_window(step), step, chip),
    sharding=Sharding(
        lambda step, x: _takes_shards(step) and x not in step.inputs[1:], _takes_shards, alike=False
    ),
    configure=_configure,
    multiply_adds=_multiply_adds,
    needed=lambda step: (1, 1 / step.attrs["groups"]),
)


def _follow(convolution: Instruction) -> dict[str, Any]:
    """Weights are prepared for a convolution's config, and for the memory that its image is in."""
    image, attrs = convolution.inputs[0].spec, convolution.attrs
    configs = {name: attrs[name] for name in _CONFIGS if name in attrs}
    return {"input_memory_config": memory_config(image.memory, image.shards), **configs}


def _preparation(
    what: str, tensor: str, evaluate: Callable[..., Any], own_attrs: dict[str, str]
) -> DeviceOp:
    """An op that lays out a convolution's weights or its bias for the kernel."""
    return DeviceOp(
        f"prepare_conv2d_{what}",
        format=Format(f"PrepareConv2d{what.title()}Op", tensor, "device"),
        attrs={
            **_ATTRS,
            "input_memory_config": "memory",
            "input_tensor_layout": "layout",
            "input_dtype": "storage",
            "output_dtype": "storage",
            **own_attrs,
        },
        demands=[Demand(FLOATS.storages, tiled=False, on_host=True)],
        traits=Trait.OWN_SHAPE,
        follow=_follow,
        call=lambda c: c(
            f"prepare_conv_{what}",
            **{tensor: c.inputs[0]},
            input_memory_config=c.memory(*place_of(c.attrs["input_memory_config"])),
            input_layout=call.layout(c.attrs["input_tensor_layout"] == "Tile"),
            input_dtype=call.dtype(c.attrs["input_dtype"]),
            output_dtype=call.dtype(c.attrs["output_dtype"]),
            memory_config=None,
            **c.named(*own_attrs),
            **_keywords(c),
        ),
        evaluate=evaluate,
        scratch=all_of_l1,
    )


def _channels_last(_: Instruction, weights: Array) -> Array:
    """The same values, in the memory order that the host's convolution reads."""
    return weights.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)


PREPARE_WEIGHTS = _preparation(
    "weights", "weight_tensor", _channels_last, {"weights_format": "string", "has_bias": "bool"}
)
PREPARE_BIAS = _preparation("bias", "bias_tensor", unchanged, {})


def _pool_window(step: Instruction) -> Window:
    top, left, bottom, right = step.attrs["padding"]
    return Window.of(step, top + bottom, left + right, pooling=True)


def _pooled(step: Instruction, x: Array) -> Any:
    pooled = apply(ttir.MAX_POOL2D, step, _images(step, x), kernel=step.attrs["kernel_size"])
    return pooled.reshape(1, 1, -1, pooled.shape[-1])


def _pool_call(c: Call) -> str:
    top, left, bottom, right = c.attrs["padding"]
    return c(
        "max_pool2d",
        input_tensor=c.inputs[0],
        input_h=c["input_height"],
        input_w=c["input_width"],
        padding=call.literal((top, bottom, left, right)),
        config_tensor_in_dram=c["config_tensors_in_dram"],
        **c.named("batch_size", "channels", "kernel_size", "stride", "dilation"),
        **c.named("reallocate_halo_output"),
    )


MAX_POOL2D = DeviceOp(
    "max_pool2d",
    format=Format(
        "Pool2dOp",
        "in",
        "memory_config",
        fixed={"type": "MaxPool2d", "extra_params": ("MaxPool2dExtraParams", {})},
    ),
    attrs={
        **dict.fromkeys([*_PIXELS, "channels"], "si32"),
        **_WINDOW,
        **dict.fromkeys(["ceil_mode", "reallocate_halo_output", "config_tensors_in_dram"], "bool"),
    },
    demands=[HALVES._replace(tiled=None)],
    condition=lambda step: step.attrs["channels"] % TILE and "needs whole tiles of channels",
    traits=Trait.SLICES_DRAM | Trait.REGROUPS_ROWS,
    call=_pool_call,
    evaluate=through_core(_pooled),
    scratch=lambda step, chip: window_needs.scratch(_pool_window(step), step, chip),
    cycles=lambda step, chip: window_needs.cycles(_pool_window(step), step, chip),
    sharding=Sharding(reads=lambda _step, _x: True, writes=lambda _step: False),
)
