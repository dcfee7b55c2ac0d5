"""The kernels of a scan along the last axis. As for reductions, a unit of work is four rows."""

import math
from functools import lru_cache

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.ops.reduction import SCANS
from ttweave.device_ir.chip import Chip, ceil_div, tile_bytes
from ttweave.device_ir.launch import COMPUTE, READER, WRITER, Kernel, Launch
from ttweave.device_ir.program import BFLOAT16, INT32, MAX_RANK, Spec, tiles
from ttweave.device_ir.region import Operation, Region
from ttweave.kernels.rows import strip_estimate
from ttweave.kernels.text import filled, mover, share
from ttweave.kernels.vector_code import VectorCode, compute_source, lane_buffer
from ttweave.kernels.vector_ops import FLOAT, REDUCTIONS, vector_op

_ROWS, _FACE = 4, 16
_TOTALS = {scan.name: total.name for scan, total in SCANS.items()}


@lru_cache(64)
def _compute_source(region: Region, source: Spec, result: Spec) -> str:
    code, (step,) = VectorCode(region), region.operations
    combine, neutral = REDUCTIONS[_TOTALS[step.op], step.dtype]
    both = vector_op(Operation(combine.name, step.dtype), step.dtype).code
    finished = code.typed(0, "x")
    if result.storage == BFLOAT16:
        finished = vector_op(Operation(ops.TYPECAST.name, "bf16"), FLOAT).code.format(finished)
    functions = filled(
        "scan_vectors.h",
        neutral=f"{neutral:#x}u",
        compensates=combine is ops.ADD and step.dtype == FLOAT,
        combined=code.bits(0, both.format(code.typed(0, "a"), code.typed(0, "b"))),
        element=code.bits(0, code.loaded(0, source, "load(0, v)")),
        finish=code.stored(0, result, 0, "v").code.format(finished),
    )
    buffers = [lane_buffer(spec, 2) for spec in (source, result, Spec((), INT32))]
    return compute_source("scan_compute.cpp", [functions], 1, buffers, {})


@lru_cache(1024)
def scan_launch(name: str, dtype: str, specs: tuple[Spec, Spec], chip: Chip) -> Launch:
    """The input and the result are in tiles, and have one shape."""
    *outer, height, width = specs[0].shape
    region = Region((dtype,), (Operation(name, dtype, (0,), (("dim", -1),)),), (1,))
    faces, quads, matrices = ceil_div(width, _FACE), ceil_div(height, _ROWS), math.prod(outer)
    cores, dealt = share(matrices * quads, chip)
    strides = [tiles(height) * tiles(width), *[0] * (MAX_RANK - 2)]
    kernels = []
    for number, role in enumerate((READER, WRITER)):
        # Two rounds, one axis and one operand, which is wide and has rows.
        operand = [number, tile_bytes(specs[number].storage), 2, 1, *strides]
        arguments = (*dealt, faces, quads, 2, 1, 1, matrices, *operand)
        kernels.append(Kernel(role, mover("strip_mover.cpp", reads=role == READER), arguments))
    text = _compute_source(region, *(Spec((), spec.storage) for spec in specs))
    kernels.append(Kernel(COMPUTE, text, (*dealt, faces)))
    buffers = tuple(lane_buffer(spec, 2) for spec in (*specs, Spec((), INT32)))
    cycles, passes = strip_estimate(specs, (1, 1), 1, matrices * quads, 120 * faces, chip)
    return Launch(region, cores, tuple(kernels), buffers, cycles=cycles, passes=passes)
