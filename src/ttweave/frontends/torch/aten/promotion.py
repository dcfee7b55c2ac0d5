"""Torch's rules for element types: promotion, casts, and Python numbers as operands."""

from functools import cache

import numpy as np
import torch

from ttweave.canonical_ir import Graph, Operand, Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BOOL, F32, I32, I64, DType
from ttweave.errors import CompileError
from ttweave.frontends.torch.arrays import TO_TORCH, from_torch

_BOOLEAN, _INTEGER, _FLOAT = range(3)  # kinds, lowest first
_WITH_AXES, _RANK_0, _NUMBER = range(3)  # tiers of operands, strongest first
_NUMBER_TYPES = {bool: BOOL, int: I64, float: F32}


@cache
def _common(a: DType | None, b: DType) -> DType:
    return from_torch(torch.promote_types(TO_TORCH[a], TO_TORCH[b])) if a else b


def _kind(dtype: DType) -> int:
    if dtype.is_float:
        return _FLOAT
    return _INTEGER if dtype.is_integer else _BOOLEAN


def result_type(*operands: Operand) -> DType:
    """Tensors with axes decide. Rank-0 tensors, then numbers, count only if of a higher kind."""
    tiers: list[DType | None] = [None, None, None]
    for operand in operands:
        if isinstance(operand, Value):
            tier, dtype = _WITH_AXES if operand.rank else _RANK_0, operand.dtype
        elif isinstance(operand, complex):
            raise CompileError("complex numbers are not supported")
        else:
            tier, dtype = _NUMBER, _NUMBER_TYPES[type(operand)]
        tiers[tier] = _common(tiers[tier], dtype)
    return max(filter(None, tiers), key=_kind)


def float_type(*operands: Operand) -> DType:
    dtype = result_type(*operands)
    return dtype if dtype.is_float else F32


def convert(x: Value, dtype: DType) -> Value:
    """As `tt.cast`, but a float wraps into a narrow integer, as it does in Torch."""
    if x.dtype.is_float and dtype.is_integer and dtype.bits < 32:
        x = tt.cast(x, I32)
    return tt.cast(x, dtype)


def as_value(graph: Graph, operand: Operand, dtype: DType) -> Value:
    """A tensor or a number in `dtype`. Integers wrap."""
    if isinstance(operand, Value):
        return convert(operand, dtype)
    if dtype.is_integer:
        return graph.constant(np.array(int(operand) % 2**64, np.uint64).astype(dtype.numpy))
    return graph.constant(float(operand), dtype)


def promoted(*operands: Operand, dtype: DType | None = None) -> list[Value]:
    """The operands as tensors of one type."""
    dtype = dtype or result_type(*operands)
    graph = next(operand.graph for operand in operands if isinstance(operand, Value))
    return [as_value(graph, operand, dtype) for operand in operands]


def floating(x: Value) -> Value:
    return x if x.dtype.is_float else tt.cast(x, F32)
