"""What a program costs at two sizes, and which of the costs grew faster than its job."""

import math
import time
from typing import NamedTuple

SLACK = 3
"""How much faster a cost may grow than it should. That allows for logarithms and for tiles."""
_FEW_CALLS = 16


class Cost(NamedTuple):
    """`job` counts the elements of the arguments and results, `largest` those of the largest
    tensor on the way, and `written` those that all the calls write."""

    job: int
    calls: int
    largest: int
    written: int
    seconds: float


def cost_of(compile_it):
    start = time.process_time()
    executable = compile_it()
    seconds, module = time.process_time() - start, executable.module
    entry = module.entry
    steps = [step for program in module.programs.values() for step in program.instructions]
    return Cost(
        sum(math.prod(p.shape) for p in (*entry.arguments, *entry.results) if not p.stored) or 1,
        len(entry.work),
        max((math.prod(spec.shape) for step in steps for spec in step.specs), default=0),
        sum(math.prod(tensor.spec.shape) for step in entry.work for tensor in step.outputs),
        seconds,
    )


def blow_ups(small, large, *, steps=1, work=1):
    """By name, how many times each count exceeds what the growth of the job explains.

    `steps` is the growth of the number of source ops that run, as in a loop. `work` is that of the
    arithmetic for each element, as in a wider window."""
    job = max(large.job / small.job, steps) * work
    excess = {
        "calls": large.calls / max(small.calls * steps, _FEW_CALLS),
        "largest": large.largest / (max(small.largest, small.job) * job),
        "written": large.written / (max(small.written, small.job) * job),
    }
    return {name: round(times, 1) for name, times in excess.items() if times > SLACK}
