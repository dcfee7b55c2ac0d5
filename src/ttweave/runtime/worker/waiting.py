"""Both ends of the pipe poll it for a moment, since waking from sleep costs more than a message."""

import os
import select
import time
from typing import IO


def await_line(pipe: IO[bytes], seconds: float) -> None:
    """Returns when the pipe can be read, or after so long."""
    poll, end = select.poll(), time.perf_counter() + seconds
    poll.register(pipe, select.POLLIN)
    while not poll.poll(0) and time.perf_counter() < end:
        os.sched_yield()
