"""Estimates of time on the chip. A device program takes as long as its busiest resource needs."""

from typing import NamedTuple


class Cycles(NamedTuple):
    """How long one device program keeps each resource busy: in the core that has most to do, and
    in the busiest channel of DRAM.

    `tensix` is the instructions of the busiest of a core's three pipes. `movers` and `threads` are
    the RISC-V instructions of the busier data mover, and of the busiest compute thread. Each takes
    a cycle. The others are bytes over their rates, and `noc` has the bytes of both directions.
    """

    tensix: float = 0
    movers: float = 0
    threads: float = 0
    unpacker: float = 0
    packer: float = 0
    noc: float = 0
    dram: float = 0
