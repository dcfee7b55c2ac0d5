"""The kernels that follow indices, or find them: gather, scatter and binary search.

Each takes its tensors as rows of their last axis, however the other axes are grouped.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.types import Shape
from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.chip import Chip, ceil_div
from ttweave.device_ir.launch import Launch
from ttweave.device_ir.program import BFLOAT16, TILE, Spec, tiles
from ttweave.device_ir.region import Operation, Region
from ttweave.kernels.workers import Work, chunk_size, launch, most_workers, order, turns

_CHUNK = 1024
_RESIDENT_WORDS = 1 << 15  # of a row or a block that a worker holds in L1
_SLOT_WORDS = 512  # as `Matrix` has it
_FETCH_COST = 16  # so many elements of a row are read in the time of a single one
_COMBINERS = {"invalid": 0, "sum": 1, "prod": 2, "max": 3, "min": 3}  # as scatter.cpp numbers them


def _region(last: Operation, inputs: Sequence[tuple[str, Shape]]) -> Region:
    """The operation, on inputs of these types and shapes."""
    count = len(inputs)
    steps = [
        Operation(ops.RESHAPE.name, dtype, (number,), (("shape", shape),))
        for number, (dtype, shape) in enumerate(inputs)
    ]
    steps.append(last._replace(operands=tuple(range(count, 2 * count))))
    return Region(tuple(dtype for dtype, _ in inputs), tuple(steps), (2 * count,))


def _strides(shape: Shape) -> list[int]:
    """Of a row-major array, with 0 for an axis that is broadcast."""
    return [math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape)]


def _table(width: int, lookups: int) -> tuple[bool, list[int]]:
    """Whether a `Table` keeps a row from which so many elements are taken, and its blocks."""
    is_resident = width <= min(_RESIDENT_WORDS, lookups * _FETCH_COST)
    return is_resident, [_SLOT_WORDS, width * is_resident]


@lru_cache(1024)
def gather_launch(
    specs: tuple[Spec, ...], shapes: tuple[Shape, ...], axis: int, dtype: str, chip: Chip
) -> Launch:
    """`shapes` are those of the input, the index and the result. The first two broadcast to the
    third, off the axis. An index with a single column may be held in any shape."""
    source, index, (*outer, width) = shapes
    rows, is_last = math.prod(outer), axis == len(outer)
    chunk = chunk_size(width, rows, _CHUNK, chip)
    units = rows * ceil_div(width, chunk)
    workers = min(units, most_workers(chip))
    x_strides, index_strides = _strides(source[:-1]), _strides(index[:-1])
    step = 0 if is_last else math.prod(source[axis + 1 : -1])
    lookups = min(chunk, width) * (1 if any(x_strides) else units // workers)
    is_resident, blocks = _table(source[-1], lookups * is_last)
    axes = [a for a in reversed(range(len(outer))) if outer[a] > 1]
    arguments = [source[axis], step, index[-1] > 1, is_resident, units, chunk, len(axes)]
    arguments += [outer[a] for a in axes] + [x_strides[a] * (a != axis) for a in axes]
    arguments += [index_strides[a] for a in axes]
    is_by_element, taken = is_last or index[-1] > 1, min(chunk, width)
    each = (15 if is_resident else 90) if is_by_element else 3.5
    working = turns(units, chip) * (500 + taken * each)
    read = min(1, rows * width / math.prod(source))
    work = Work(("gather.cpp",), workers, arguments, [*blocks, chunk], 0, working, (read,))
    dtype = "bf16" if specs[0].storage == BFLOAT16 else dtype  # the host need not widen a table
    last = Operation(ttnn.TAKE.name, dtype, (), (("dim", axis),))
    region = _region(last, [(dtype, source), ("i32", index)])
    return launch(work, region, specs, chip)


def is_listed(index: Shape, updates: Shape, axis: int) -> bool:
    """Whether a scatter's index is one list, or one for each position before the axis."""
    before = index[:axis] == updates[:axis] or math.prod(index[:axis]) == 1
    return before and index[axis] == updates[axis] and math.prod(index[axis + 1 :]) == 1


@lru_cache(1024)
def scatter_launch(
    specs: tuple[Spec, ...],
    shapes: tuple[Shape, ...],
    axis: int,
    dtype: str,
    chip: Chip,
    combiner: str,
) -> Launch:
    """`shapes` are those of the input, the index and the updates. An index that `is_listed` is
    held as rows of the axis, and any other has the shape of the updates."""
    target, index, updates = shapes
    size, outer = target[axis], math.prod(target[:axis])
    step = 0 if axis == len(target) - 1 else math.prod(target[axis + 1 : -1])
    lines, columns = (outer * step * tiles(target[-1]), TILE) if step else (outer, 1)
    span = chunk_size(size, lines, _RESIDENT_WORDS // columns, chip)
    units = lines * ceil_div(size, span)
    is_largest = combiner == "max"
    arguments = [_COMBINERS[combiner]]
    arguments += order(dtype, descending=is_largest, nans="largest" if is_largest else "smallest")
    arguments += [size, updates[axis], step, is_listed(index, updates, axis)]
    arguments += [math.prod(index[:axis]) == 1, units, span]
    blocks = [_CHUNK, _CHUNK, _CHUNK // TILE, span * columns]
    applied = math.prod(updates) / units * (60 if combiner != "invalid" else 12)
    working = turns(units, chip) * (800 + 10 * span * columns + 12 * updates[axis] + applied)
    workers = min(units, most_workers(chip))
    work = Work(("order.h", "scatter.cpp"), workers, arguments, blocks, instructions=working)
    attrs = (("dim", axis), ("scatter_reduce_type", combiner))
    inputs = [(dtype, target), ("i32", index), (dtype, updates)]
    region = _region(Operation(ttnn.PUT.name, dtype, (), attrs), inputs)
    return launch(work, region, specs, chip)


@lru_cache(1024)
def search_launch(specs: tuple[Spec, ...], dtype: str, chip: Chip, *, right: bool) -> Launch:
    """The edges have one row, or one for each row of the values."""
    (lines, size), (rows, width) = ((math.prod(s.shape[:-1]), s.shape[-1]) for s in specs[:2])
    chunk = chunk_size(width, rows, _CHUNK, chip)
    units = rows * ceil_div(width, chunk)
    workers = min(units, most_workers(chip))
    searches = min(chunk, width) * (1 if lines > 1 else units // workers)
    is_resident, blocks = _table(size, searches * size.bit_length())
    arguments = [*order(dtype), *order(dtype, nans="smallest"), right, lines == 1]
    arguments += [is_resident, units, chunk]
    probes = turns(units, chip) * min(chunk, width) * size.bit_length()
    working = probes * (25 if is_resident else 100) + 5 * size * is_resident
    work = Work(("order.h", "search.cpp"), workers, arguments, blocks + [chunk] * 4, 0, working)
    inputs = [(dtype, (lines, size)), (dtype, (lines, rows * width // lines))]
    found = Operation(ops.SEARCHSORTED.name, "i32", (), (("right", right),))
    return launch(work, _region(found, inputs), specs, chip)
