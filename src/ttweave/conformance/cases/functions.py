"""Functions of one tensor."""

import math
from functools import partial
from operator import neg

import jax
import jax.numpy as jnp
import torch
from jax import lax
from torch.nn import functional as F

from ttweave.conformance.case import Case, Lacks, reals
from ttweave.conformance.cases.common import (
    INTS,
    POSITIVE,
    SHAPE,
    UNIT,
    X_BF16,
    X_F16,
    X,
    negative,
    rsqrt,
    silu,
)  # fmt: skip
from ttweave.conformance.forge_writer import op

_WIDE = reals(*SHAPE, low=-8, high=8)
_NO_ROUNDING, _NO_CBRT = Lacks("an op that rounds"), Lacks("a cube root")
_exact_gelu = partial(jax.nn.gelu, approximate=False)

# fmt: off
FUNCTIONS = [
    Case("abs", [X], jnp.abs, torch.abs, op.Abs),
    Case("abs_int", [INTS], jnp.abs, torch.abs, op.Abs),
    Case("neg", [X], neg, neg, negative),
    Case("neg_int", [INTS], neg, neg, negative),
    Case("sign", [X], jnp.sign, torch.sign,
         lambda x: op.Subtract(op.Greater(x, 0), op.Less(x, 0))),
    Case("sign_int", [INTS], jnp.sign, torch.sign,
         lambda x: op.Subtract(op.Greater(x, 0), op.Less(x, 0))),
    Case("ceil", [X], jnp.ceil, torch.ceil, _NO_ROUNDING),
    Case("floor", [X], jnp.floor, torch.floor, _NO_ROUNDING),
    Case("round", [X], jnp.round, torch.round, _NO_ROUNDING),
    Case("cos", [X], jnp.cos, torch.cos, op.Cosine),
    Case("sin", [X], jnp.sin, torch.sin, op.Sine),
    Case("tan", [UNIT], jnp.tan, torch.tan, lambda x: op.Divide(op.Sine(x), op.Cosine(x))),
    Case("acos", [UNIT], jnp.acos, torch.acos, Lacks("an inverse cosine")),
    Case("asin", [UNIT], jnp.asin, torch.asin, Lacks("an inverse sine")),
    Case("atan", [X], jnp.atan, torch.atan, op.Atan),
    Case("tanh", [X], jnp.tanh, torch.tanh, op.Tanh),
    Case("tanh_bf16", [X_BF16], jnp.tanh, torch.tanh, op.Tanh),
    Case("sinh", [X], jnp.sinh, torch.sinh, Lacks("a hyperbolic sine")),
    Case("cosh", [X], jnp.cosh, torch.cosh, Lacks("a hyperbolic cosine")),
    Case("asinh", [X], jnp.asinh, torch.asinh, Lacks("an inverse hyperbolic sine")),
    Case("atanh", [UNIT], jnp.atanh, torch.atanh, Lacks("an inverse hyperbolic tangent")),
    Case("exp", [X], jnp.exp, torch.exp, op.Exp),
    Case("exp_f16", [X_F16], jnp.exp, torch.exp, op.Exp),
    Case("expm1", [X], jnp.expm1, torch.expm1, lambda x: op.Subtract(op.Exp(x), 1)),
    Case("log", [POSITIVE], jnp.log, torch.log, op.Log),
    Case("log1p", [POSITIVE], jnp.log1p, torch.log1p, lambda x: op.Log(op.Add(x, 1))),
    Case("log2", [POSITIVE], jnp.log2, torch.log2, lambda x: op.Divide(op.Log(x), math.log(2))),
    Case("sqrt", [POSITIVE], jnp.sqrt, torch.sqrt, op.Sqrt),
    Case("rsqrt", [POSITIVE], lax.rsqrt, torch.rsqrt, rsqrt),
    Case("cbrt", [X], jnp.cbrt, _NO_CBRT, _NO_CBRT, _NO_CBRT),
    Case("square", [X], jnp.square, torch.square, lambda x: op.Pow(x, exponent=2.0)),
    Case("reciprocal", [POSITIVE], jnp.reciprocal, torch.reciprocal, op.Reciprocal),
    Case("erf", [X], lax.erf, torch.erf, op.Erf),
    Case("erfc", [X], lax.erfc, torch.erfc, lambda x: op.Subtract(1, op.Erf(x))),
]

ACTIVATIONS = [
    Case("relu", [X], jax.nn.relu, F.relu, op.Relu),
    Case("relu_bf16", [X_BF16], jax.nn.relu, F.relu, op.Relu),
    Case("relu_int", [INTS], jax.nn.relu, F.relu, op.Relu),
    Case("relu6", [_WIDE], jax.nn.relu6, F.relu6, partial(op.Clip, min=0.0, max=6.0)),
    Case("leaky_relu", [X], partial(jax.nn.leaky_relu, negative_slope=0.2),
         partial(F.leaky_relu, negative_slope=0.2), partial(op.LeakyRelu, alpha=0.2)),
    Case("elu", [X], jax.nn.elu, F.elu,
         lambda x: op.Where(op.Greater(x, 0), x, op.Subtract(op.Exp(x), 1))),
    Case("sigmoid", [X], jax.nn.sigmoid, torch.sigmoid, op.Sigmoid),
    Case("sigmoid_f16", [X_F16], jax.nn.sigmoid, torch.sigmoid, op.Sigmoid),
    Case("hardsigmoid", [_WIDE], jax.nn.hard_sigmoid, F.hardsigmoid,
         lambda x: op.Divide(op.Clip(op.Add(x, 3), min=0.0, max=6.0), 6)),
    Case("hardswish", [_WIDE], jax.nn.hard_swish, F.hardswish,
         lambda x: op.Multiply(x, op.Divide(op.Clip(op.Add(x, 3), min=0.0, max=6.0), 6))),
    Case("hardtanh", [X], jax.nn.hard_tanh, F.hardtanh, partial(op.Clip, min=-1.0, max=1.0)),
    Case("softsign", [X], jax.nn.soft_sign, F.softsign,
         lambda x: op.Divide(x, op.Add(op.Abs(x), 1))),
    Case("silu", [X], jax.nn.silu, F.silu, silu),
    Case("silu_bf16", [X_BF16], jax.nn.silu, F.silu, silu),
    Case("gelu", [X], _exact_gelu, F.gelu, op.Gelu),
    Case("gelu_bf16", [X_BF16], _exact_gelu, F.gelu, op.Gelu),
    Case("gelu_tanh_bf16", [X_BF16], jax.nn.gelu, partial(F.gelu, approximate="tanh"),
         partial(op.Gelu, approximate="tanh")),
    Case("gelu_f16", [X_F16], _exact_gelu, F.gelu, op.Gelu),
    Case("gelu_tanh", [X], jax.nn.gelu, partial(F.gelu, approximate="tanh"),
         partial(op.Gelu, approximate="tanh")),
    Case("quick_gelu", [X], lambda x: x * jax.nn.sigmoid(1.702 * x),
         lambda x: x * torch.sigmoid(1.702 * x),
         lambda x: op.Multiply(x, op.Sigmoid(op.Multiply(x, 1.702)))),
    Case("glu", [X], jax.nn.glu, F.glu,
         lambda x: op.Multiply(op.Index(x, dim=-1, start=0, stop=20, stride=1),
                               op.Sigmoid(op.Index(x, dim=-1, start=20, stop=40, stride=1)))),
    *(Case(f"softmax_axis{axis}", [X], partial(jax.nn.softmax, axis=axis),
           partial(F.softmax, dim=axis), partial(op.Softmax, dim=axis)) for axis in (0, 1, -1)),
    Case("softmax_bf16", [X_BF16], jax.nn.softmax, partial(F.softmax, dim=-1),
         partial(op.Softmax, dim=-1)),
    *(Case(f"log_softmax_axis{axis}", [X], partial(jax.nn.log_softmax, axis=axis),
           partial(F.log_softmax, dim=axis), partial(op.LogSoftmax, dim=axis)) for axis in (1, -1)),
]
# fmt: on
