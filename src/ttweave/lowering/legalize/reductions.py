"""Reductions and scans. Kernels of our own work along the last axis."""

import math
from itertools import groupby

import numpy as np

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.ops.reduction import SCANS
from ttweave.canonical_ir.types import BF16, F64, I32
from ttweave.device_ir import ops as ttnn
from ttweave.kernels.vector_ops import REDUCTIONS
from ttweave.optimize.driver import Rules

RULES = Rules()

_LONG_ROW, _FEW_ROWS, _BLOCK = 1 << 14, 32, 512  # of a scan that would leave most cores idle


def _runs(axes: tuple[int, ...], shape: tuple[int, ...]) -> list[list[int]]:
    """The reduced axes, in groups that no kept axis of any size separates."""
    wide = [axis for axis, size in enumerate(shape) if size > 1]
    return [list(run) for reduced, run in groupby(wide, axes.__contains__) if reduced]


def _as_columns(node: Value) -> Value:
    """The operand as [kept before, reduced, kept after], without a last axis of size 1."""
    (x,), axes = node.operands, node.attrs["dim_arg"]
    outer, inner = math.prod(x.shape[: axes[0]]), math.prod(x.shape[axes[-1] + 1 :])
    return tt.reshape(x, (outer, -1, inner) if inner > 1 else (outer, -1))


@RULES.on(ops.SUM, ops.MEAN, ops.PROD, ops.MAX, ops.MIN, ops.ALL, ops.ANY)
def one_run_at_a_time(node: Value) -> Value | None:
    (x,) = node.operands
    runs = _runs(node.attrs["dim_arg"], x.shape)
    if len(runs) < 2:
        return None if runs else x
    if node.dtype is BF16 and node.op not in (ops.MAX, ops.MIN):
        return tt.cast(node.op(tt.widened(x), **node.attrs), BF16)
    for run in runs:
        x = node.op(x, dim_arg=tuple(run), keep_dim=True)
    return x


def _padded_to_power_of_two(x: Value, axis: int, fill: float) -> Value:
    size = x.shape[axis]
    return tt.pad_axis(x, axis, 0, (1 << (size - 1).bit_length()) - size, fill)


@RULES.on(ops.SUM, ops.MEAN, ops.PROD, ops.MAX, ops.MIN)
def along_columns(node: Value) -> Value | None:
    """TT-NN reduces float32 through 19 bits, except for a mean, whose scaling is exact over a
    power of two. It has no product, and its maximum misplaces the lowest int32."""
    (x,), axes = node.operands, node.attrs["dim_arg"]
    wide = [axis for axis in axes if x.shape[axis] > 1]
    if wide == [x.rank - 1] or (node.op, node.dtype) in ttnn.EXACT or node.dtype is F64:
        return None
    columns = _as_columns(node)
    if node.op is ops.MEAN and columns.rank == 3:
        return None
    if node.op is ops.SUM and columns.rank == 3:
        padded = _padded_to_power_of_two(columns, 1, 0)
        return tt.reshape(tt.mean(padded, 1, keep=True) * padded.shape[1], node.shape)
    rows = tt.moveaxis(columns, 1, -1)
    return tt.reshape(node.op(rows, dim_arg=(rows.rank - 1,), keep_dim=True), node.shape)


@RULES.on(*SCANS)
def scan_along_rows(node: Value) -> Value | None:
    """The kernel works on the last axis, and gives a core four rows."""
    (x,), axis = node.operands, node.attrs["dim"]
    size = x.shape[axis]
    if node.dtype is F64:
        return None
    if math.prod(x.shape[axis + 1 :]) > 1:
        return tt.transpose(node.op(tt.transpose(x, axis, -1), dim=x.rank - 1), axis, -1)
    if size < _LONG_ROW or x.size // size > _FEW_ROWS:
        return None
    rows = tt.reshape(tt.widened(x), (-1, size))
    return tt.cast(tt.reshape(_scan_in_blocks(node.op, rows), x.shape), x.dtype)


def _scan_in_blocks(scan: Op, rows: Value) -> Value:
    """Each block is scanned as a row of its own, and then takes in the blocks before it."""
    count, size = rows.shape
    blocks = scan(tt.reshape(tt.pad_axis(rows, 1, 0, -size % _BLOCK), (count, -1, _BLOCK)), dim=2)
    totals = ttnn.TAKE(blocks, tt.full(rows.graph, (1, 1, 1), _BLOCK - 1, I32), dim=2)
    combine, neutral = REDUCTIONS[SCANS[scan].name, rows.dtype.name]
    start = np.uint32(neutral).view(rows.dtype.numpy).item()
    before = scan(tt.pad_axis(totals, 1, 1, -1, start), dim=1)
    whole = tt.reshape(combine(before, blocks), (count, -1))
    return tt.slice_axis(whole, 1, 0, size)
