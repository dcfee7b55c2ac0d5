"""Element and tensor types. Both are interned, so `is` compares them."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ttweave.errors import CompileError

type Array = NDArray[Any]
type Shape = tuple[int, ...]


class DType:
    """An element type. `name` is MLIR's spelling; `lowest` and `highest` bound its values."""

    def __init__(self, name: str, numpy_name: str, bits: int) -> None:
        self.name = name
        self.numpy_name = numpy_name
        self.bits = bits
        self.is_bool = numpy_name == "bool"
        self.is_integer = "int" in numpy_name
        self.is_unsigned = "uint" in numpy_name
        self.is_float = "float" in numpy_name
        self.lowest: float = -math.inf if self.is_float else 0
        self.highest: float = math.inf if self.is_float else 1
        if self.is_integer:
            self.lowest = 0 if self.is_unsigned else -(1 << self.bits - 1)
            self.highest = self.lowest + (1 << self.bits) - 1

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(_ml_dtypes().bfloat16 if self is BF16 else self.numpy_name)

    @cached_property
    def finfo(self) -> np.finfo[Any]:
        """NumPy's description of a float type: its largest finite value, its digits and so on."""
        finfo: np.finfo[Any] = (_ml_dtypes() if self is BF16 else np).finfo(self.numpy)
        return finfo

    def holds(self, other: DType) -> bool:
        """Whether every value of `other` is also one of this type."""
        if self is other or other.is_bool:
            return True
        if self.is_float:
            digits = {"bf16": 8, "f16": 11, "f32": 24, "f64": 53}[self.name]
            return other.bits < self.bits if other.is_float else other.bits <= digits
        return self.lowest <= other.lowest and other.highest <= self.highest

    def __repr__(self) -> str:
        return self.name


def _ml_dtypes() -> Any:
    """Imported on first use: with some versions of NumPy that takes longer than a whole command."""
    import ml_dtypes

    return ml_dtypes


BOOL = DType("i1", "bool", 1)
I8, U8 = DType("i8", "int8", 8), DType("ui8", "uint8", 8)
I16, U16 = DType("i16", "int16", 16), DType("ui16", "uint16", 16)
I32, U32 = DType("i32", "int32", 32), DType("ui32", "uint32", 32)
I64, U64 = DType("i64", "int64", 64), DType("ui64", "uint64", 64)
F16, BF16 = DType("f16", "float16", 16), DType("bf16", "bfloat16", 16)
F32, F64 = DType("f32", "float32", 32), DType("f64", "float64", 64)

DTYPES = {d.name: d for d in (BOOL, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64)}
_BY_NUMPY = {dtype.numpy: dtype for dtype in DTYPES.values() if dtype is not BF16}


def is_bfloat16(numpy: np.dtype[Any]) -> bool:
    """Tells without importing `ml_dtypes` for one of NumPy's own types."""
    return numpy.kind == "V" and numpy == BF16.numpy


def dtype_of(numpy: DTypeLike) -> DType:
    """The element type that matches a NumPy one."""
    numpy = np.dtype(numpy)
    if (found := BF16 if is_bfloat16(numpy) else _BY_NUMPY.get(numpy)) is None:
        raise CompileError(
            f"element type {numpy} is not supported; use a boolean, integer or float type"
        )
    return found


def integer_type(bits: int, *, unsigned: bool = False) -> DType:
    return DTYPES[f"{'u' if unsigned else ''}i{bits}"]


class TensorType:
    """A static shape and an element type. Make one with `tensor_type`."""

    __slots__ = ("dtype", "rank", "shape", "size")

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape = shape
        self.dtype = dtype
        self.rank = len(shape)
        self.size = math.prod(shape)

    def __repr__(self) -> str:
        return f"tensor<{''.join(f'{size}x' for size in self.shape)}{self.dtype.name}>"


_INTERNED: dict[tuple[Shape, DType], TensorType] = {}


def tensor_type(shape: Shape, dtype: DType) -> TensorType:
    if (found := _INTERNED.get((shape, dtype))) is not None:
        return found
    shape = ints(shape)
    if any(size < 0 for size in shape):
        raise CompileError(f"shape {list(shape)} has a negative size")
    return _INTERNED.setdefault((shape, dtype), TensorType(shape, dtype))


def ints(numbers: Iterable[Any]) -> Shape:
    """Plain Python integers, whatever integer types came in."""
    return tuple(map(int, numbers))
