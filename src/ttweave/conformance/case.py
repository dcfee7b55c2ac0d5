"""What a case is: typed inputs, and one function written for each frontend."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ttweave.canonical_ir.types import BOOL, F32, I32, Array, DType, Shape

type Function = Callable[..., Any]


class Input(NamedTuple):
    """A tensor whose elements are drawn evenly from `low` to `high`. A weight gets its values at
    compile time. Floats that are `whole` are often equal; `special` adds NaNs and infinities."""

    shape: Shape
    dtype: DType
    low: float
    high: float
    whole: bool = False
    special: bool = False
    is_weight: bool = False

    def draw(self, rng: np.random.Generator) -> Array:
        numbers: Any
        if self.whole:
            numbers = rng.integers(int(self.low), int(self.high), self.shape, endpoint=True)
        else:
            numbers = rng.uniform(self.low, self.high, self.shape)
        if self.special:
            extremes = rng.choice([np.nan, np.inf, -np.inf], self.shape)
            numbers = np.where(rng.random(self.shape) < 0.2, extremes, numbers)
        return np.asarray(numbers).astype(self.dtype.numpy)


def reals(*shape: int, low: float = -3, high: float = 3, dtype: DType = F32) -> Input:
    return Input(shape, dtype, low, high)


def integers(*shape: int, low: int = -100, high: int = 100, dtype: DType = I32) -> Input:
    return Input(shape, dtype, low, high, whole=True)


def flags(*shape: int) -> Input:
    return Input(shape, BOOL, 0, 1, whole=True)


def weights(*shape: int, low: float = -0.3, high: float = 0.3, dtype: DType = F32) -> Input:
    return Input(shape, dtype, low, high, is_weight=True)


class Lacks(NamedTuple):
    """In place of a function: the frontend has no such op, and could only emulate it."""

    what: str


class Nodes(NamedTuple):
    """ONNX's text syntax, from inputs arg0, arg1... to y, for what Torch cannot export."""

    text: str
    opset: int = 20


class Case(NamedTuple):
    """Without an `onnx` of its own, the ONNX cell is what Torch's exporter makes of `torch`."""

    name: str
    inputs: Sequence[Input]
    jax: Function | Lacks
    torch: Function | Lacks
    forge: Function | Lacks
    onnx: Nodes | Lacks | None = None

    def arrays(self) -> dict[str, Array]:
        """The same values in every run, by the name that each frontend gives the input."""
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        return {f"arg{index}": each.draw(rng) for index, each in enumerate(self.inputs)}
