"""The kernels that rank the elements of each row: for argmax, top-k and sort."""

import math
from functools import lru_cache

from ttweave.canonical_ir import ops
from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.chip import Chip, ceil_div
from ttweave.device_ir.launch import Launch
from ttweave.device_ir.program import INT32, Spec
from ttweave.device_ir.region import NUMBER, Operation, Region
from ttweave.kernels.workers import Work, chunk_size, launch, most_workers, order, rounded_up, turns

_MOST_ENTRIES = 1024  # of a list in L1
_SHORTEST_PART = 128  # of a row; for less, a merge costs more than it saves
_READ_AT_ONCE = 2048


@lru_cache(1024)
def rank_launch(
    x: Spec, result: Spec, dtype: str, chip: Chip, *, count: int, descending: bool, nans: str
) -> tuple[Launch, list[Spec]]:
    """The launch of a `kernel.rank`, and the results that it fills. If `count` is 1, the result
    may have any shape. A long ranking has a second result, which is only room to work in."""
    rows, width = math.prod(x.shape[:-1]), x.shape[-1]
    attrs = (("count", count), ("descending", descending), ("nans", nans))
    ranked = Operation(ttnn.RANK.name, "i32", (0,), attrs)
    shared = [*order(dtype, descending=descending, nans=nans), rows, count]
    if count <= _MOST_ENTRIES:
        team = max(1, min(most_workers(chip) // rows, width // _SHORTEST_PART))
        segment = rounded_up(ceil_div(width, team))
        team, chunk = ceil_div(width, segment), min(segment, _READ_AT_ONCE)
        kept = count * (1 + math.log(max(1, segment / count)))  # of elements in random order
        merging = (team - 1).bit_length() * (250 + 40 * count)
        selecting = 5.5 * segment + 43 * kept * (count.bit_length() + 1) + merging
        work = Work(
            ("order.h", "entries.h", "select.cpp"),
            min(rows * team, most_workers(chip)),
            [*shared, team, segment, chunk],
            [2 * count] * 4 + [chunk],
            counters=1,
            instructions=1700 + turns(rows * team, chip) * selecting,
        )
        return launch(work, Region((dtype,), (ranked,), (1,)), [x, result], chip), [result]
    chunk = chunk_size(width, rows, _MOST_ENTRIES, chip, _SHORTEST_PART)
    units = rows * ceil_div(width, chunk)
    scratch = Spec((2 * units, 2 * chunk), INT32, tiled=False)
    zero = Operation(NUMBER, "i32", (), (("bits", 0),))
    room = Operation(ops.BROADCAST.name, "i32", (2,), (("shape", scratch.shape),))
    work = Work(
        ("order.h", "entries.h", "sort.cpp"),
        min(units, most_workers(chip)),
        [*shared, chunk],
        [2 * chunk, 2 * chunk, 8 * chunk],
        counters=2,
        instructions=turns(units, chip) * chunk * 25 * width.bit_length(),
    )
    region = Region((dtype,), (ranked, zero, room), (1, 3))
    return launch(work, region, [x, result], chip), [result, scratch]
