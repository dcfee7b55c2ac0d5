"""Comparisons, booleans, bits and casts."""

import math
from functools import partial
from operator import and_, eq, ge, gt, invert, le, lshift, lt, ne, or_, rshift, xor
from typing import Any

import jax.numpy as jnp
import torch
from jax import lax

from ttweave.canonical_ir.types import BF16, BOOL, F16, F32, I8, I32, U8, DType
from ttweave.conformance.case import Case, Input, Lacks, Nodes, flags, integers, reals
from ttweave.conformance.cases.common import (
    FLAGS,
    INTS,
    ROUND,
    SHAPE,
    X_BF16,
    X_F16,
    X,
    as_bool,
)  # fmt: skip
from ttweave.conformance.forge_writer import op

_FEW = ROUND._replace(dtype=I32)
_BYTES, _SHIFTS = integers(*SHAPE, low=0, high=255, dtype=U8), integers(*SHAPE, low=0, high=7)
_SPECIAL = ROUND._replace(special=True)
_NO_SHIFT, _NO_BITCAST = Lacks("shifts"), Lacks("a cast that keeps the bits")
_COMPARISONS = {
    eq: op.Equal, ne: op.NotEqual, lt: op.Less, le: op.LessEqual, gt: op.Greater,
    ge: op.GreaterEqual,
}  # fmt: skip


def _forge_not(x: Any) -> Any:
    return op.Subtract(-1, x)


def _forge_or(a: Any, b: Any) -> Any:
    return _forge_not(op.BitwiseAnd(_forge_not(a), _forge_not(b)))


def _cast(given: Input, dtype: DType) -> Case:
    in_torch = getattr(torch, dtype.numpy.name)
    return Case(
        f"cast_{given.dtype.numpy}_to_{dtype.numpy}",
        [given],
        lambda x: x.astype(dtype.numpy),
        lambda x: x.to(in_torch),
        partial(op.Cast, dtype=in_torch),
    )


# fmt: off
LOGIC = [
    *(Case(test.__name__ + variant, inputs, test, test, as_bool(forge))
      for test, forge in _COMPARISONS.items()
      for variant, inputs in {"": [_SPECIAL, _SPECIAL], "_int": [_FEW, _FEW]}.items()),
    Case("gt_number", [ROUND], lambda x: x > 1, lambda x: x > 1,
         as_bool(lambda x: op.Greater(x, 1))),
    Case("isnan", [_SPECIAL], jnp.isnan, torch.isnan, as_bool(lambda x: op.NotEqual(x, x))),
    Case("isinf", [_SPECIAL], jnp.isinf, torch.isinf,
         as_bool(lambda x: op.Equal(op.Abs(x), math.inf))),
    Case("isfinite", [_SPECIAL], jnp.isfinite, torch.isfinite,
         as_bool(lambda x: op.Less(op.Abs(x), math.inf))),
    Case("logical_not", [FLAGS], jnp.logical_not, torch.logical_not, op.LogicalNot),
    Case("logical_and", [FLAGS, FLAGS], jnp.logical_and, torch.logical_and, op.LogicalAnd),
    Case("logical_and_row", [FLAGS, flags(40)], and_, and_, op.LogicalAnd),
    Case("logical_or", [FLAGS, FLAGS], jnp.logical_or, torch.logical_or,
         lambda a, b: op.LogicalNot(op.LogicalAnd(op.LogicalNot(a), op.LogicalNot(b)))),
    Case("logical_xor", [FLAGS, FLAGS], jnp.logical_xor, torch.logical_xor, op.NotEqual),
    Case("bitwise_not", [INTS], invert, invert, _forge_not),
    Case("bitwise_and", [INTS, INTS], and_, and_, op.BitwiseAnd),
    Case("bitwise_and_number", [INTS], lambda x: x & 15, lambda x: x & 15,
         lambda x: op.BitwiseAnd(x, 15)),
    Case("bitwise_or", [INTS, INTS], or_, or_, _forge_or),
    Case("bitwise_xor", [INTS, INTS], xor, xor,
         lambda a, b: op.Subtract(_forge_or(a, b), op.BitwiseAnd(a, b))),
    Case("shift_left", [_BYTES, _SHIFTS._replace(dtype=U8)], lshift, lshift, _NO_SHIFT,
         Nodes('y = BitShift<direction = "LEFT">(arg0, arg1)')),
    Case("shift_right", [_BYTES, _SHIFTS._replace(dtype=U8)], rshift, rshift, _NO_SHIFT,
         Nodes('y = BitShift<direction = "RIGHT">(arg0, arg1)')),
    Case("shift_right_signed", [INTS, _SHIFTS], rshift, rshift, _NO_SHIFT,
         Lacks("a shift of signed integers")),
    Case("where", [FLAGS, X, X], jnp.where, torch.where, op.Where),
    Case("where_int", [FLAGS, INTS, INTS], jnp.where, torch.where, op.Where),
    Case("where_broadcast", [flags(6, 1), X, reals(40)], jnp.where, torch.where, op.Where),
    Case("masked_fill", [X, flags(6, 40)], lambda x, mask: jnp.where(mask, -9.0, x),
         lambda x, mask: x.masked_fill(mask, -9.0), lambda x, mask: op.Where(mask, -9.0, x)),
]

CASTS = [
    *(_cast(X, dtype) for dtype in (BF16, F16, I32, I8)),
    _cast(ROUND, BOOL),
    *(_cast(given, F32) for given in (X_BF16, X_F16, INTS, FLAGS, _BYTES)),
    *(_cast(_FEW, dtype) for dtype in (BOOL, U8)),
    _cast(FLAGS, I32),
    Case("bitcast", [X], lambda x: lax.bitcast_convert_type(x, jnp.int32),
         lambda x: x.view(torch.int32), _NO_BITCAST, Nodes("y = BitCast<to = 6>(arg0)", opset=26)),
]
# fmt: on
