"""Ops that read or write at indices which are data, and that find such indices.

`RANK`, `TAKE` and `PUT` are ops of the graph, and each runs as a kernel of our own. They read
elements as these are stored, so a bfloat16 NaN passes. TT-NN's gather and scatter are only in the
binaries of earlier releases.
"""

import math
from typing import Any

import numpy as np

from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.ops.movement import replaced
from ttweave.canonical_ir.types import I32, Array, TensorType, tensor_type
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
    on_last_axis,
)
from ttweave.device_ir.ops import movement_time
from ttweave.device_ir.program import UINT32, Instruction
from ttweave.device_ir.timing import Cycles

_COMBINERS = {"Sum": "'add'", "Prod": "'multiply'", "Invalid": None}


def _looked_up(step: Instruction, index: Array, table: Array) -> Any:
    rows = apply(ttir.EMBEDDING, step, index, table)
    return flushed(rows) if step.outputs[0].spec.tiled else rows


def _embedding_scratch(step: Instruction, chip: Chip) -> Scratch:
    result = step.outputs[0].spec
    rows = chip.share(result._replace(tiled=False))
    return Scratch(2 * tile_row(result) + SMALL_BUFFERS, 2 * rows + 4 * KB)


def _rows_read(step: Instruction) -> tuple[float, float]:
    index, table, _ = step.specs
    return 1, math.prod(index.shape) / table.grid[0]


def _embedding_cycles(step: Instruction, chip: Chip) -> list[Cycles]:
    """A core fetches the 32 rows of a band, and writes them as tiles."""
    result = step.outputs[0].spec
    (bands, across), rows = result._replace(tiled=True).grid, step.inputs[1].spec
    fetched = rows._replace(shape=result.shape)
    return [movement_time.moving(bands, 1300 + 45 * across, chip, fetched, result)]


EMBEDDING = DeviceOp(
    "embedding",
    format=Format("EmbeddingOp", "input weight"),
    demands=[Demand((UINT32,), tiled=None), HALVES._replace(tiled=False)],
    call=lambda c: c("embedding", *c.inputs, layout=c.layout, dtype=c.dtype),
    evaluate=_looked_up,
    scratch=if_rows_align(_embedding_scratch),
    cycles=_embedding_cycles,
    needed=_rows_read,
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


def _ranked(x: Array, count: int, descending: bool, nans: str) -> Any:
    if nans == "signed":
        bits = x.view(f"i{x.itemsize}")
        x = np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
    elif nans == "smallest" and x.dtype.kind == "f":
        x, descending = -x, not descending
    if count == 1 and descending:
        return np.argmax(x, -1, keepdims=True)
    return ttir.SORT.evaluate(x, x.ndim - 1, descending)[1][..., :count]


RANK = Op(
    "kernel.rank",
    lambda x, count, descending, nans: tensor_type((*x.shape[:-1], count), I32),
    _ranked,
    {"count": "i64", "descending": "bool", "nans": "string"},
)
"""The positions of the first `count` elements in a stable sort of the last axis. `nans` are the
"largest" or the "smallest", or are "signed" as in IEEE 754's total order, where -0 is below 0."""


def _taken_type(x: TensorType, index: TensorType, dim: int) -> TensorType:
    shape = tuple(map(max, x.shape, index.shape, strict=True))
    return tensor_type(replaced(shape, dim, index.shape[dim]), x.dtype)


def _put(x: Array, index: Array, updates: Array, dim: int, scatter_reduce_type: str) -> Any:
    size = x.shape[dim]
    places = np.broadcast_to(np.minimum(index.astype(np.int64), size), updates.shape)
    spare = np.concatenate([x, x.take([0], dim)], dim)
    written = ttir.SCATTER.evaluate(spare, places, updates, dim, scatter_reduce_type)
    return written[(slice(None),) * dim + (slice(size),)]


TAKE = Op("kernel.take", _taken_type, ttir.GATHER.evaluate, ttir.GATHER.attrs, moves=True)
"""A gather whose operands broadcast off the axis."""

PUT = Op("kernel.put", lambda x, *_, **__: x, _put, ttir.SCATTER.attrs)
"""A scatter whose index broadcasts to the updates. It drops those beyond the end of the axis."""
