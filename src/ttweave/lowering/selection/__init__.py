"""Turns a graph of kernels into TT-NN instructions, choosing each tensor's form."""

from ttweave.lowering.selection import collectives, movement, neural, pointwise
from ttweave.lowering.selection.forms import Emitter
from ttweave.lowering.selection.table import SELECTORS

__all__ = ["SELECTORS", "Emitter", "collectives", "movement", "neural", "pointwise"]
