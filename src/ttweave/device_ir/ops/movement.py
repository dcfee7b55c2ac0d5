"""Ops that rearrange a tensor. Some slices and permutes only copy, and so keep a bfloat16 NaN, but
lowering may not count on which."""

from collections.abc import Sequence

import numpy as np

from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.op import Dense
from ttweave.canonical_ir.types import Array
from ttweave.device_ir.call import Call, plain
from ttweave.device_ir.chip import Chip
from ttweave.device_ir.evaluation import apply, like, through_core
from ttweave.device_ir.needs import Scratch, by_rows, if_rows_align, streaming, with_copies_of_input
from ttweave.device_ir.op import ANYWHERE, NUMBERS, WHEN_SELECTED, DeviceOp, Format
from ttweave.device_ir.ops import movement_time
from ttweave.device_ir.program import BFLOAT16, FLOAT32, TILE, Instruction, Spec

_OUT_OF_TILES = if_rows_align(by_rows(4, copies=2))  # it untilizes, works on rows, and tilizes


def _keeps_rows(step: Instruction) -> bool:
    before, after = step.specs
    return (before.shape[-1:] or (1,)) == (after.shape[-1:] or (1,))


def _reshape_scratch(step: Instruction, chip: Chip) -> Scratch | None:
    is_streamed = step.inputs[0].spec.tiled or _keeps_rows(step)
    return (streaming if is_streamed else if_rows_align(by_rows(1)))(step, chip)


def _reshapes_in_place(step: Instruction) -> bool:
    return _keeps_rows(step) and step.inputs[0].spec.bytes == step.outputs[0].spec.bytes


RESHAPE = DeviceOp(
    "reshape",
    format=Format("ReshapeOp", "in", "memory_config"),
    attrs={"shape": "i32 list"},
    demands=[ANYWHERE],
    is_view=_reshapes_in_place,
    call=plain("reshape", "shape"),
    evaluate=like(ttir.RESHAPE),
    scratch=_reshape_scratch,
    cycles=movement_time.reshaping,
)


def permute_keeps_bits(spec: Spec, permutation: Sequence[int]) -> bool:
    """The general kernel passes 32-bit types through 19 bits."""
    last = len(permutation) - 1
    simple = permutation[-1] == last or tuple(permutation[-2:]) == (last, last - 1)
    return simple or spec.storage == BFLOAT16


PERMUTE = DeviceOp(
    "permute",
    format=Format("PermuteOp", "in", "memory_config"),
    attrs={"permutation": "i64 array"},
    demands=[NUMBERS],
    condition=lambda step: (
        not permute_keeps_bits(step.specs[0], step.attrs["permutation"]) and "would round its input"
    ),
    sharding=WHEN_SELECTED,
    call=plain("permute", "permutation"),
    evaluate=through_core(like(ttir.PERMUTE)),
    scratch=with_copies_of_input,
    cycles=movement_time.permuting,
)


def _repeat(step: Instruction, x: Array) -> Array:
    counts = step.attrs["repeat_dims"]
    if all(1 in pair for pair in zip(counts, x.shape, strict=True)):
        return np.broadcast_to(x, tuple(np.multiply(counts, x.shape)))
    return np.tile(x, counts)


REPEAT = DeviceOp(
    "repeat",
    format=Format("RepeatOp", "in", "memcfg"),
    attrs={"repeat_dims": "shape"},
    demands=[NUMBERS],
    call=plain("repeat", "repeat_dims"),
    evaluate=through_core(_repeat),
    cycles=movement_time.repeating,
    scratch=_OUT_OF_TILES,
)


def _slice_scratch(step: Instruction, chip: Chip) -> Scratch | None:
    return (streaming if movement_time.takes_tiles(step) else _OUT_OF_TILES)(step, chip)


SLICE = DeviceOp(
    "slice_static",
    format=Format(
        "SliceOp",
        "in",
        fixed={"type": "SliceStaticOp"},
        params=("SliceStaticOpParams", "begins ends"),
    ),
    attrs=dict.fromkeys(["begins", "ends", "step"], "i32 list"),
    demands=[NUMBERS],
    call=plain("slice", "begins", "ends", "step"),
    evaluate=through_core(like(ttir.SLICE)),
    scratch=_slice_scratch,
    cycles=movement_time.slicing,
    needed=lambda step: (step.specs[1].bytes / step.specs[0].bytes,),
)


def concat_keeps_bits(parts: Sequence[Spec], dim: int) -> bool:
    """Joining float32 inside a tile's rows goes through 19 bits."""
    ragged = dim == len(parts[0].shape) - 1 and any(spec.shape[-1] % TILE for spec in parts)
    return not (ragged and parts[0].storage == FLOAT32)


CONCAT = DeviceOp(
    "concat",
    format=Format("ConcatOp", "inputs", "memory_config"),
    attrs={"dim": "si32"},
    demands=[NUMBERS],
    condition=lambda step: (
        not concat_keeps_bits(step.specs[:-1], step.attrs["dim"]) and "would round its inputs"
    ),
    call=lambda c: c("concat", f"[{', '.join(c.inputs)}]", c["dim"]),
    evaluate=through_core(like(ttir.CONCAT)),
    cycles=movement_time.joining,
    scratch=_OUT_OF_TILES,
)


def _pad_fault(step: Instruction) -> object:
    padding, storage = step.attrs["padding"], step.inputs[0].spec.storage
    if any(padding[::2]) or any(padding[:-4]):
        return "only extends the last two axes of a tensor in tiles"
    return step.attrs["value"] and storage != BFLOAT16 and "would garble its value"


def _pads_in_place(step: Instruction) -> bool:
    return step.inputs[0].spec.grid == step.outputs[0].spec.grid


def _pad_scratch(step: Instruction, chip: Chip) -> Scratch | None:
    return (streaming if _pads_in_place(step) else if_rows_align(by_rows(4, copies=1)))(step, chip)


def _pad_call(c: Call) -> str:
    padding = c.attrs["padding"]
    edges = repr(list(zip(padding[::2], padding[1::2], strict=True)))
    return c("pad", *c.inputs, edges, c["value"], **c.named("use_multicore"))


PAD = DeviceOp(
    "pad",
    format=Format("PadOp", "in", "memcfg"),
    attrs={"padding": "i32 array", "value": "f32", "use_multicore": "bool"},
    demands=[NUMBERS],
    condition=_pad_fault,
    is_view=_pads_in_place,
    call=_pad_call,
    evaluate=through_core(
        lambda step, x: apply(
            ttir.PAD, step, x, value=Dense(np.array(step.attrs["value"], x.dtype))
        )
    ),
    scratch=_pad_scratch,
    cycles=movement_time.padding,
)
