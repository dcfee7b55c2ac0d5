"""Turns a graph of kernels into TT-NN instructions, choosing each tensor's form."""

from ttweave.lowering.selection import movement, neural, pointwise
from ttweave.lowering.selection.forms import Emitter
from ttweave.lowering.selection.table import SELECTORS

__all__ = ["SELECTORS", "Emitter", "movement", "neural", "pointwise"]
