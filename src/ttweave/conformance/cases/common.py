"""Inputs that many cases take, and what Forge spells with more than one op."""

from typing import Any

import torch

from ttweave.canonical_ir.types import BF16, F16, F32, DType
from ttweave.conformance.case import Function, Input, flags, integers, reals, weights
from ttweave.conformance.forge_writer import op

SHAPE = (2, 6, 40)
X = reals(*SHAPE)
POSITIVE = reals(*SHAPE, low=0.1, high=4)
UNIT = reals(*SHAPE, low=-0.95, high=0.95)
ROUND = integers(*SHAPE, low=-3, high=3, dtype=F32)
X_BF16, X_F16 = X._replace(dtype=BF16), X._replace(dtype=F16)
INTS, FLAGS = integers(*SHAPE), flags(*SHAPE)


def layer(outputs: int, inputs: int, dtype: DType = F32) -> list[Input]:
    return [weights(outputs, inputs, dtype=dtype), weights(outputs, dtype=dtype)]


def dense(x: Any, weight: Any, bias: Any) -> Any:
    """A linear layer in JAX."""
    return x @ weight.T + bias


def negative(x: Any) -> Any:
    return op.Multiply(x, -1)


def rsqrt(x: Any) -> Any:
    return op.Reciprocal(op.Sqrt(x))


def silu(x: Any) -> Any:
    return op.Multiply(x, op.Sigmoid(x))


def transposed(x: Any) -> Any:
    return op.Transpose(x, dim0=-2, dim1=-1)


def linear(x: Any, weight: Any, bias: Any) -> Any:
    return op.Add(op.Matmul(x, transposed(weight)), bias)


def as_bool(comparison: Function) -> Function:
    """Forge's comparisons give their operands' type, and its generator casts that."""
    return lambda *operands: op.Cast(comparison(*operands), dtype=torch.bool)
