"""Counts the work of each call of a model, on a simulator that counts.

Set TTWEAVE_TTNN_PYTHON and TT_METAL_SIMULATOR, and let METER_LOG name a file. The simulator must
append a line of JSON to it for each device program, in the form that docs/measurements.md gives.
"""

import json
import os
from pathlib import Path
from unittest.mock import patch

import numpy as np

from ttweave.device_ir.timing import Cycles
from ttweave.runtime.source import Source

HERTZ, DRAM_BYTES_PER_SECOND, LAUNCH = 1.35e9, 512e9, 1e-6  # a Blackhole P150
_MARK = """
PROBE = []


def mark(device, text):
    # The simulator ends a program when the host next reads DRAM.
    PROBE[:] = PROBE or [ttnn.empty([1, 32], ttnn.bfloat16, ttnn.ROW_MAJOR_LAYOUT, device)]
    PROBE[0].cpu()
    with open({path!r}, "a") as log:
        log.write(text + "\\n")
"""


class MarkedSource(Source):
    """Has the entry write `start` to the log before its first call, and `call` after each."""

    def __init__(self, module):
        super().__init__(module)
        work, lines = module.entry.work, self.text.split("\n")
        for number, step in self.origins.items():
            if step in work:
                before = "mark(device, 'start'); " * (step is work[0])
                call = lines[number - 1].partition("  # ")[0].strip()
                lines[number - 1] = f"    {before}{call}; mark(device, 'call')"
        self.text = "\n".join(lines) + _MARK.format(path=os.environ["METER_LOG"])


def _cycles(line):
    program = json.loads(line)
    most = np.max(program["cores"], 0)
    dram = max(program["dram"]) * len(program["dram"]) / DRAM_BYTES_PER_SECOND * HERTZ
    counts = most[:3].max(), most[3:5].max(), most[5:8].max(), *most[8:] / (128, 64, 64), dram
    return Cycles(*map(round, counts))


def count(executable, arrays):
    """Runs the model once. Returns its results, and the device programs of each of its calls."""
    log = Path(os.environ["METER_LOG"])
    start = log.stat().st_size if log.exists() else 0
    with patch("ttweave.runtime.device.Source", MarkedSource):
        results = executable.load("ttnn").run(*arrays)
    with log.open() as file:
        file.seek(start)
        calls = file.read().rpartition("start\n")[2].split("call\n")[:-1]
    return results, [list(map(_cycles, call.splitlines())) for call in calls]


def microseconds(programs):
    return sum(max(program) / HERTZ + LAUNCH for program in programs) * 1e6
