"""Ops that read or write at indices which are data."""

from typing import Any

from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.types import Array
from ttweave.device_ir.chip import Chip
from ttweave.device_ir.evaluation import apply, flushed, like, through_core
from ttweave.device_ir.needs import KB, SMALL_BUFFERS, Scratch, all_of_l1, if_rows_align, tile_row
from ttweave.device_ir.op import (
    HALVES,
    INTEGERS,
    NUMBERS,
    Demand,
    DeviceOp,
    Format,
    kernel_like,
    on_last_axis,
)
from ttweave.device_ir.program import UINT32, Instruction

_COMBINERS = {"Sum": "'add'", "Prod": "'multiply'", "Invalid": None}

ROW_MAJOR_EMBEDDING = kernel_like(ttir.EMBEDDING, name="row_major_embedding")
"""An op of the graph for an embedding that leaves its rows out of tiles, so keeps every bit."""


def _looked_up(step: Instruction, index: Array, table: Array) -> Any:
    rows = apply(ttir.EMBEDDING, step, index, table)
    return flushed(rows) if step.outputs[0].spec.tiled else rows


def _embedding_scratch(step: Instruction, chip: Chip) -> Scratch:
    result = step.outputs[0].spec
    rows = chip.share(result._replace(tiled=False))
    return Scratch(2 * tile_row(result) + SMALL_BUFFERS, 2 * rows + 4 * KB)


EMBEDDING = DeviceOp(
    "embedding",
    format=Format("EmbeddingOp", "input weight"),
    demands=[Demand((UINT32,), tiled=None), HALVES._replace(tiled=False)],
    call=lambda c: c("embedding", *c.inputs, layout=c.layout, dtype=c.dtype),
    evaluate=_looked_up,
    scratch=if_rows_align(_embedding_scratch),
)
GATHER = DeviceOp(
    "gather",
    format=Format("GatherOp", "input index", "memory_config"),
    attrs={"dim": "si32"},
    demands=[NUMBERS, Demand((UINT32,))],
    condition=on_last_axis("dim"),
    call=lambda c: c("gather", c.inputs[0], c["dim"], c.inputs[1]),
    evaluate=through_core(like(ttir.GATHER)),
    scratch=all_of_l1,
)
SCATTER = DeviceOp(
    "scatter",
    format=Format("ScatterOp", "input index source", "memory_config"),
    attrs={"dim": "si32", "scatter_reduce_type": lambda n: f"#ttcore.reduce_type<{n.lower()}>"},
    demands=[demand._replace(tiled=False) for demand in (NUMBERS, INTEGERS, NUMBERS)],
    condition=on_last_axis("dim"),
    call=lambda c: c(
        "scatter",
        c.inputs[0],
        c["dim"],
        *c.inputs[1:],
        reduce=_COMBINERS[c.attrs["scatter_reduce_type"]],
    ),
    evaluate=lambda step, *arrays: apply(
        ttir.SCATTER, step, *arrays, scatter_reduce_type=step.attrs["scatter_reduce_type"].lower()
    ),
    scratch=all_of_l1,
)
