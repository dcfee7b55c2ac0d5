"""Arithmetic on two tensors, or on a tensor and a number."""

from functools import partial
from operator import add, floordiv, mod, mul, pow, sub, truediv
from typing import Any

import jax.numpy as jnp
import torch
from jax import lax

from ttweave.canonical_ir.types import I8, U8
from ttweave.conformance.case import Case, Function, Lacks, integers, reals
from ttweave.conformance.cases.common import INTS, POSITIVE, SHAPE, X_BF16, X_F16, X
from ttweave.conformance.forge_writer import op

_DIVISORS = integers(*SHAPE, low=1, high=9)
_BYTES = integers(*SHAPE, low=0, high=255, dtype=U8)
_NO_QUOTIENT, _NO_FMOD = Lacks("integer division"), Lacks("a remainder with the dividend's sign")

_BINARY: dict[str, tuple[Function, Function, Function]] = {
    "add": (add, add, op.Add),
    "subtract": (sub, sub, op.Subtract),
    "multiply": (mul, mul, op.Multiply),
    "divide": (truediv, truediv, op.Divide),
    "maximum": (jnp.maximum, torch.maximum, op.Max),
    "minimum": (jnp.minimum, torch.minimum, op.Min),
}
_OPERANDS = {
    "": [X, POSITIVE],
    "_row": [X, reals(40, low=0.1)],
    "_outer": [reals(2, 6, 1), reals(6, 40, low=0.1)],
}


def _with_number(name: str, number: float, *, left: bool = False) -> Case:
    def bound(function: Function) -> Function:
        return lambda x: function(number, x) if left else function(x, number)

    jax, in_torch, forge = map(bound, _BINARY[name])
    return Case(f"{name}_number{'_left' if left else ''}", [POSITIVE], jax, in_torch, forge)


def _power(exponent: float) -> Case:
    def raised(x: Any) -> Any:
        return x**exponent

    return Case(f"pow_{exponent}", [POSITIVE], raised, raised, partial(op.Pow, exponent=exponent))


# fmt: off
CASES = [
    *(Case(name + variant, inputs, *forms)
      for name, forms in _BINARY.items() for variant, inputs in _OPERANDS.items()),
    *(Case(f"{name}_int", [INTS, INTS], *_BINARY[name]) for name in _BINARY if name != "divide"),
    *(_with_number(name, 0.7, left=left)
      for name in ("add", "subtract", "multiply", "divide") for left in (False, True)),
    Case("add_bf16", [X_BF16, X_BF16], *_BINARY["add"]),
    Case("multiply_f16", [X_F16, X_F16], *_BINARY["multiply"]),
    Case("add_uint8_wraps", [_BYTES, _BYTES], *_BINARY["add"]),
    Case("multiply_int8_wraps", [INTS._replace(dtype=I8)] * 2, *_BINARY["multiply"]),
    Case("add_rank0", [X, reals()], *_BINARY["add"]),
    Case("add_scaled", [X, X], lambda x, y: x + 3 * y, partial(torch.add, alpha=3),
         lambda x, y: op.Add(x, op.Multiply(y, 3))),
    Case("divide_int", [INTS, _DIVISORS], lax.div, partial(torch.div, rounding_mode="trunc"),
         _NO_QUOTIENT),
    Case("floor_divide_int", [INTS, _DIVISORS], floordiv, floordiv, _NO_QUOTIENT),
    Case("fmod", [X, POSITIVE], lax.rem, torch.fmod, _NO_FMOD),
    Case("fmod_int", [INTS, _DIVISORS], lax.rem, torch.fmod, _NO_FMOD),
    Case("remainder", [X, POSITIVE], mod, mod, op.Remainder),
    Case("remainder_int_number", [INTS], lambda x: x % 7, lambda x: x % 7,
         lambda x: op.Remainder(x, 7)),
    Case("pow", [POSITIVE, X], pow, pow, op.Power),
    *map(_power, (2, 3, 0.5, -0.5, -1, 1.7)),
    Case("atan2", [X, X], jnp.atan2, torch.atan2, Lacks("a two-argument inverse tangent")),
    Case("clamp", [X], partial(jnp.clip, min=-0.5, max=1.5),
         partial(torch.clamp, min=-0.5, max=1.5), partial(op.Clip, min=-0.5, max=1.5)),
    Case("clamp_below", [X], partial(jnp.clip, min=0.5), partial(torch.clamp, min=0.5),
         partial(op.Clip, min=0.5, max=float("inf"))),
    Case("clamp_above", [X], partial(jnp.clip, max=0.5), partial(torch.clamp, max=0.5),
         partial(op.Clip, min=float("-inf"), max=0.5)),
    Case("clamp_int", [INTS], partial(jnp.clip, min=-9, max=20),
         partial(torch.clamp, min=-9, max=20), partial(op.Clip, min=-9.0, max=20.0)),
    Case("clamp_tensors", [X, reals(40, high=0), POSITIVE], jnp.clip, torch.clamp,
         lambda x, low, high: op.Min(op.Max(x, low), high)),
]
# fmt: on
