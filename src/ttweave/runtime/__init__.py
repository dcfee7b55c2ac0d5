"""Runs a saved binary: on the host with NumPy, or on real TT-NN. It needs no framework."""

from ttweave.runtime.model import Model, check, load

__all__ = ["Model", "check", "load"]
