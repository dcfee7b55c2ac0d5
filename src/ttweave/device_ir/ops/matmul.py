"""Matmuls, with or without a bias. Those with a weight get blocks from `matmul_blocks`."""

import math
from typing import Any

import numpy as np

from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.ops.linear import window_counts, window_taps
from ttweave.canonical_ir.types import Array, DType, Shape, TensorType, tensor_type
from ttweave.device_ir import call, spellings
from ttweave.device_ir.call import Call
from ttweave.device_ir.chip import Chip
from ttweave.device_ir.evaluation import activated, in_float32, through_core
from ttweave.device_ir.needs import KB, Scratch
from ttweave.device_ir.op import FLOATS, Demand, DeviceOp, Format, Sharding
from ttweave.device_ir.ops import matmul_time
from ttweave.device_ir.ops.matmul_blocks import blocks_of, program_config
from ttweave.device_ir.ops.matmul_time import UNFUSED_ACTIVATION, Product, Tiling
from ttweave.device_ir.program import BFLOAT8, BFLOAT16, FLOAT32, Instruction
from ttweave.device_ir.timing import Cycles, by_tiles

_CONFIG = "matmul_program_config"
_GRID = "compute_with_storage_grid_size"
_BLOCKS_LEFT_TO_TTNN = 640 * KB  # it sizes them itself, to what is free


def _has_weight(step: Instruction) -> bool:
    """Whether the right operand is one matrix for the whole batch."""
    return len(step.inputs[1].spec.shape) == 2


def _evaluate(step: Instruction, *arrays: Array) -> Any:
    a, b, *bias = in_float32(*arrays)
    a = a.swapaxes(-1, -2) if step.attrs["transpose_a"] else a
    b = b.swapaxes(-1, -2) if step.attrs["transpose_b"] else b
    with np.errstate(all="ignore"):
        result = (ttir.LINEAR if bias else ttir.MATMUL).evaluate(a, b, *map(np.ravel, bias))
    return activated(step, result)


def _call(function: str, c: Call) -> str:
    flags = {name: "True" for name in ("transpose_a", "transpose_b") if c.attrs[name]}
    options = {**flags, **c.named("activation"), "compute_kernel_config": c.compute}
    if _CONFIG in c.attrs:
        kind, fields = c.attrs[_CONFIG]
        config = {"fused_activation": None} | {k: v for k, v in fields.items() if k != "hop_cores"}
        config |= {f"per_core_{axis}": config.pop(f"per_core_{axis.lower()}") for axis in "MN"}
        special = {
            "fused_activation": call.activation,
            _GRID: "ttnn.CoreCoord({x}, {y})".format_map,
        }
        options["program_config"] = c.settings("blocks", kind, config, special)
        if config["fused_activation"]:
            del options["activation"]
    return c(function, *c.inputs[:2], bias=c.input(2), dtype=c.dtype, **options)


def _spelled_config(union: tuple[str, dict[str, Any]]) -> str:
    kind, config = union
    special = {
        "fused_activation": spellings.activation,
        _GRID: "#ttnn.core_coord<{x}, {y}>".format_map,
        "hop_cores": lambda _: "#ttnn.core_range_set<>",
    }
    name = "matmul_multi_core_reuse_multi_cast"
    if "1D" in kind:
        name += "_1d"
        config = config | {"gather_in0": False, "num_global_cb_receivers": 0, "untilize_out": False}
    return spellings.settings(f"{name}_program_config", config, special)


def _scratch(step: Instruction, chip: Chip) -> Scratch | None:
    result = chip.share(step.outputs[0].spec)
    if not _has_weight(step):
        return Scratch(_BLOCKS_LEFT_TO_TTNN, result)
    blocks = blocks_of(step, chip)
    before_activation = result if step.attrs.get("activation") == UNFUSED_ACTIVATION else 0
    return blocks and Scratch(blocks.buffers + 16 * KB, before_activation)


def _cycles(step: Instruction, chip: Chip) -> list[Cycles] | None:
    """Without `-O2`, TT-NN chooses the blocks, and ours only stand in for those."""
    product = Product.of(step)
    if not _has_weight(step):
        return [matmul_time.batched(product, chip)]
    if _CONFIG in step.attrs:
        tiling = Tiling.configured(*step.attrs[_CONFIG])
    elif blocks := blocks_of(step, chip):
        tiling = blocks.tiling
    else:
        return None
    programs = [matmul_time.with_weight(product, tiling, chip)]
    if product.activation == UNFUSED_ACTIVATION:
        cost = matmul_time.ACTIVATION_CYCLES[UNFUSED_ACTIVATION]
        programs.append(by_tiles([product.result] * 2, chip, working=cost))
    return programs


def _stalls(step: Instruction, chip: Chip) -> float:
    blocks = blocks_of(step, chip) if _has_weight(step) else None
    return blocks.tiling.stalls(step.inputs[0].spec.grid[1]) if blocks else 0


def _configure(step: Instruction, chip: Chip) -> dict[str, Any]:
    if not _has_weight(step):
        return {}
    return {_CONFIG: program_config(blocks_of(step, chip), step.attrs.get("activation"), chip)}


def _matmul(name: str, format: Format) -> DeviceOp:
    return DeviceOp(
        name,
        format=format,
        attrs={
            "transpose_a": "bool",
            "transpose_b": "bool",
            "activation": "string",
            _CONFIG: _spelled_config,
            "compute_config": "compute",
        },
        demands=[FLOATS, Demand((FLOAT32, BFLOAT16, BFLOAT8)), FLOATS],
        activation=lambda step: step.attrs.get("activation"),
        call=lambda c: _call(name, c),
        evaluate=through_core(_evaluate, reads_as_stored=True),
        scratch=_scratch,
        cycles=_cycles,
        stalls=_stalls,
        multiply_adds=lambda step: math.prod(step.specs[-1].shape) * step.specs[0].shape[-1],
        sharding=Sharding(
            lambda step, x: _has_weight(step) and x not in step.inputs[1:], _has_weight
        ),
        configure=_configure,
    )


MATMUL = _matmul("matmul", Format("MatmulOp", "a b"))
LINEAR = _matmul("linear", Format("LinearOp", "a b bias"))


def _mixed_type(a: TensorType, b: TensorType, dtype: DType) -> TensorType:
    result: TensorType = ttir.MATMUL.infer(tensor_type(a.shape, dtype), tensor_type(b.shape, dtype))
    return result


MIXED_MATMUL = Op("kernel.mixed_matmul", _mixed_type, lambda a, b, dtype: a @ b, {"dtype": ""})
"""An op of the graph: TT-NN's kernel, with its three digits. It lets each operand, and the result,
be float32 or bfloat16."""

DIGITS = Op("kernel.digits", lambda x, count: x, lambda x, count: x, {"count": ""})
"""An op for regions: a factor of a float32 matmul, split for the matrix unit. The host multiplies
in float32 itself, so it keeps the factor as it is."""


def _windows_type(x: TensorType, **window: Shape) -> TensorType:
    taps = math.prod(window["kernel"])
    return tensor_type((x.shape[0], *window_counts(x.shape, **window), taps * x.shape[3]), x.dtype)


WINDOWS = Op(
    "kernel.windows",
    _windows_type,
    lambda x, **window: np.concatenate(list(window_taps(x, 0, **window)), -1),
    ttir.MAX_POOL2D.attrs,
)
"""An op of the graph: each window of an NHWC image, as the channels of each tap in turn. It is only
ever the left factor of a float32 matmul, which gathers it as it splits it."""
