"""Element and tensor types. Both are interned, so `is` compares them."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from ttweave.errors import CompileError

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


class DType:
    """An element type. `name` is MLIR's spelling; `lowest` and `highest` bound its values."""

    __slots__ = (
        "bits", "highest", "is_bool", "is_float", "is_integer", "is_unsigned", "lowest", "name",
        "numpy",
    )  # fmt: skip

    def __init__(self, name: str, numpy: DTypeLike) -> None:
        self.name = name
        self.numpy: np.dtype[Any] = np.dtype(numpy)
        self.is_bool = self.numpy.kind == "b"
        self.is_integer = self.numpy.kind in "iu"
        self.is_unsigned = self.numpy.kind == "u"
        self.is_float = not (self.is_bool or self.is_integer)
        self.bits = 1 if self.is_bool else 8 * self.numpy.itemsize
        self.lowest: float = -math.inf if self.is_float else 0
        self.highest: float = math.inf if self.is_float else 1
        if self.is_integer:
            self.lowest = 0 if self.is_unsigned else -(1 << self.bits - 1)
            self.highest = self.lowest + (1 << self.bits) - 1

    def holds(self, other: "DType") -> bool:
        """Whether every value of `other` is also one of this type."""
        if self is other or other.is_bool:
            return True
        if self.is_float:
            digits = {"bf16": 8, "f16": 11, "f32": 24, "f64": 53}[self.name]
            return other.bits < self.bits if other.is_float else other.bits <= digits
        return self.lowest <= other.lowest and other.highest <= self.highest

    def __repr__(self) -> str:
        return self.name


BOOL = DType("i1", np.bool_)
I8, U8 = DType("i8", np.int8), DType("ui8", np.uint8)
I16, U16 = DType("i16", np.int16), DType("ui16", np.uint16)
I32, U32 = DType("i32", np.int32), DType("ui32", np.uint32)
I64, U64 = DType("i64", np.int64), DType("ui64", np.uint64)
F16, BF16 = DType("f16", np.float16), DType("bf16", ml_dtypes.bfloat16)
F32, F64 = DType("f32", np.float32), DType("f64", np.float64)

DTYPES = {d.name: d for d in (BOOL, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64)}
_BY_NUMPY = {dtype.numpy: dtype for dtype in DTYPES.values()}


def dtype_of(numpy: DTypeLike) -> DType:
    """The element type that matches a NumPy one."""
    if (found := _BY_NUMPY.get(np.dtype(numpy))) is None:
        raise CompileError(
            f"element type {np.dtype(numpy)} is not supported; use a boolean, integer or float type"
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
