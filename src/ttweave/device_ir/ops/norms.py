"""Softmax and the norms. Given float32, these kernels keep only three digits."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.types import Array
from ttweave.device_ir.call import Call
from ttweave.device_ir.chip import Chip
from ttweave.device_ir.evaluation import (
    Evaluation,
    apply,
    finite,
    like,
    nineteen_bits,
    through_core,
)
from ttweave.device_ir.needs import SMALL_BUFFERS, Model, Scratch, tile_row
from ttweave.device_ir.op import FLOATS, HALVES, DeviceOp, Format, kernel_like, on_last_axis
from ttweave.device_ir.program import TILE, Instruction
from ttweave.device_ir.spellings import optional_operands
from ttweave.device_ir.timing import by_bands

ROW_REACH = 1024 * TILE
"""The longest row that softmax and the norms sum to within bfloat16's rounding. They take a long
row in pieces. Softmax cuts its running sum to 19 bits after each, and layer norm drifts too."""
_ROW_PIECE = 80 * TILE
_BY_ROWS = by_bands(movers=100, working=200)


def _whole_rows(count: int) -> Model:
    """Holds so many rows of tiles. A row that would not fit whole is taken in pieces."""

    def model(step: Instruction, chip: Chip) -> Scratch:
        wanted = count * tile_row(step.inputs[0].spec) + SMALL_BUFFERS
        return Scratch(min(wanted, chip.l1 * 7 // 8))

    return model


def _softmax(x: Array, dimension: int) -> Any:
    """Beyond its reach, the kernel's total falls short."""
    weights = ttir.SOFTMAX.evaluate(x, dimension)
    if x.shape[-1] <= ROW_REACH:
        return weights
    total = np.zeros((*x.shape[:-1], 1), np.float32)
    for start in range(0, x.shape[-1], _ROW_PIECE):
        piece = weights[..., start : start + _ROW_PIECE]
        total = nineteen_bits(total + piece.sum(-1, keepdims=True))
    return weights / total


def _softmax_fault(step: Instruction) -> object:
    is_ragged = step.inputs[0].spec.shape[-1] % TILE
    return on_last_axis("dimension")(step) or (is_ragged and "would count a tile's padding")


_SOFTMAX = kernel_like(ttir.SOFTMAX, _softmax)
SOFTMAX = DeviceOp(
    "softmax",
    format=Format("SoftmaxOp", "in"),
    attrs={
        "dimension": "si32",
        "numeric_stable": "numericStable:bool",
        "compute_config": "compute",
    },
    demands=[FLOATS],
    condition=_softmax_fault,
    kernel=_SOFTMAX,
    call=lambda c: c(
        "softmax",
        *c.inputs,
        c["dimension"],
        compute_kernel_config=c.compute,
        **c.named("numeric_stable"),
    ),
    evaluate=through_core(lambda step, x: apply(_SOFTMAX, step, finite(x))),
    scratch=_whole_rows(8),
    cycles=_BY_ROWS,
)


def _norm_call(function: str, *optional: str) -> Callable[[Call], str]:
    """`optional` names the inputs after the first."""
    return lambda c: c(
        function,
        c.inputs[0],
        epsilon=c["epsilon"],
        **dict(zip(optional, c.inputs[1:], strict=False)),
        compute_kernel_config=c.compute,
    )


def _normalised(op: Op) -> Evaluation:
    return through_core(lambda step, x, *rows: apply(op, step, x, *(row.ravel() for row in rows)))


LAYER_NORM = DeviceOp(
    "layer_norm",
    format=Format("LayerNormOp", "input weight bias", "memory_config"),
    attrs={"epsilon": "f32"},
    printed=optional_operands(3),
    demands=[HALVES],
    kernel=ttir.LAYER_NORM,
    call=_norm_call("layer_norm", "weight", "bias"),
    evaluate=_normalised(ttir.LAYER_NORM),
    scratch=_whole_rows(10),
    cycles=by_bands(movers=200, working=330),
)
RMS_NORM = DeviceOp(
    "rms_norm",
    format=Format("RMSNormOp", "input weight bias", "memory_config"),
    attrs={"epsilon": "f32", "compute_config": "compute"},
    printed=optional_operands(3),
    demands=[HALVES],
    kernel=ttir.RMS_NORM,
    call=_norm_call("rms_norm", "weight", "bias"),
    evaluate=_normalised(ttir.RMS_NORM),
    scratch=_whole_rows(8),
    cycles=_BY_ROWS,
)

_ADD_RMS_NORM = Op(
    "kernel.dit_rms_norm_unary_fused",
    lambda x, weight, residual, epsilon: x,
    lambda x, weight, residual, epsilon: ttir.RMS_NORM.evaluate(
        x + residual, weight, epsilon=epsilon
    ),
    {"epsilon": "f32"},
)
ADD_RMS_NORM = DeviceOp(
    "dit_rms_norm_unary_fused",
    format=Format("DitRMSNormUnaryFusedOp", "input weight residual_input", "memory_config"),
    attrs={"epsilon": "f32", "compute_config": "compute"},
    printed=lambda _: {"operandSegmentSizes": "array<i32: 1, 1, 0, 1>"},
    demands=[HALVES],
    kernel=_ADD_RMS_NORM,
    call=_norm_call("experimental.dit_rms_norm_unary_fused", "weight", "residual_input_tensor"),
    evaluate=through_core(like(_ADD_RMS_NORM)),
    scratch=_whole_rows(8),
    cycles=_BY_ROWS,
)
