"""TTIR and Forge let operands and results differ in element type; canonical TTIR does not."""

from functools import reduce

import numpy as np

from ttweave.canonical_ir import Value, known, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import F32, F64, I32, I64, DType, TensorType, dtype_of


def _wider(a: DType, b: DType) -> DType:
    """Torch's rule: any float beats any integer, and otherwise the type that holds both."""
    if a is b or a.is_float != b.is_float:
        return a if a.is_float else b
    if a.is_float:
        return F32 if a.bits == b.bits else max(a, b, key=lambda dtype: dtype.bits)
    both = dtype_of(np.promote_types(a.numpy, b.numpy))
    return I64 if both.is_float else both


def alike(*values: Value) -> list[Value]:
    dtype = reduce(_wider, [value.dtype for value in values])
    return [tt.cast(value, dtype) for value in values]


def as_numbers(*values: Value, result: TensorType | None, floats: bool = False) -> list[Value]:
    """The operands of arithmetic, in one type that is at least as wide as the result's."""
    dtype = reduce(_wider, [value.dtype for value in values])
    dtype = _wider(dtype, result.dtype) if result else dtype
    if floats and not dtype.is_float:
        dtype = F32
    return [tt.cast(value, I32 if dtype.is_bool else dtype) for value in values]


def as_float(x: Value, result: TensorType | None = None) -> Value:
    return as_numbers(x, result=result, floats=True)[0]


def comparable(a: Value, b: Value) -> list[Value]:
    """Torch's exports widen a float to float64 only to compare it with a constant. If the
    narrow type holds that constant, the answer is the same without the widening."""
    for wide, other in ((a, b), (b, a)):
        if wide.dtype is F64 and wide.op is ops.TYPECAST and wide.operands[0].dtype.is_float:
            narrow, bound = wide.operands[0], known(tt.unbroadcast(other))
            if bound is not None and _holds(narrow.dtype, bound):
                fixed = tt.broadcast_to(other.graph.constant(bound, narrow.dtype), other.shape)
                return [narrow, fixed] if wide is a else [fixed, narrow]
    return alike(a, b)


def _holds(dtype: DType, array: np.typing.NDArray[np.generic]) -> bool:
    with np.errstate(all="ignore"):
        return np.array_equal(array.astype(dtype.numpy).astype(array.dtype), array, equal_nan=True)
