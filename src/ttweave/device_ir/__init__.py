"""TT-NN programs, and a record of each op that they may hold."""

from ttweave.device_ir import ops

__all__ = ["ops"]
