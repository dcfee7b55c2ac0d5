"""Matrix products."""

from functools import partial
from operator import matmul

import jax
import jax.numpy as jnp
import torch
from torch.nn import functional as F

from ttweave.canonical_ir.types import BF16, F16
from ttweave.conformance.case import Case, Function, Input, integers, reals, weights
from ttweave.conformance.cases.common import X_BF16, X, dense, linear, transposed
from ttweave.conformance.forge_writer import op

_LAYER = [weights(24, 40), weights(24)]
_HEADS = reals(2, 3, 6, 8)


def _matmul(name: str, a: Input, b: Input) -> Case:
    return Case(f"matmul{name}", [a, b], matmul, matmul, op.Matmul)


def _einsum(name: str, equation: str, inputs: list[Input], forge: Function) -> Case:
    in_jax, in_torch = (partial(einsum, equation) for einsum in (jnp.einsum, torch.einsum))
    return Case(f"einsum_{name}", inputs, in_jax, in_torch, forge)


def _linear(name: str, inputs: list[Input]) -> Case:
    return Case(f"linear{name}", inputs, dense, F.linear, linear)


# fmt: off
CASES = [
    _matmul("", reals(6, 40), reals(40, 24)),
    _matmul("_weight", X, weights(40, 24)),
    _matmul("_batched", X, reals(2, 40, 24)),
    _matmul("_two_batch_axes", _HEADS, reals(2, 3, 8, 5)),
    _matmul("_broadcast_batch", _HEADS, reals(2, 1, 8, 5)),
    _matmul("_matrix_on_left", reals(24, 6), X),
    _matmul("_by_vector", reals(6, 40), reals(40)),
    _matmul("_of_vector", reals(40), reals(40, 24)),
    _matmul("_batch_of_one", reals(1, 3, 6, 8), reals(1, 3, 8, 5)),
    _matmul("_of_two_vectors", reals(40), reals(40)),
    _matmul("_bf16", X_BF16, weights(40, 24, dtype=BF16)),
    _matmul("_f16", reals(6, 40, dtype=F16), reals(40, 24, dtype=F16)),
    _matmul("_int", integers(6, 40), integers(40, 24)),
    Case("matmul_transposed_left", [reals(40, 6), reals(40, 24)], lambda a, b: a.T @ b,
         lambda a, b: a.T @ b, lambda a, b: op.Matmul(transposed(a), b)),
    Case("outer_product", [reals(6), reals(40)], jnp.outer, torch.outer,
         lambda a, b: op.Multiply(op.Unsqueeze(a, dim=1), b)),
    _einsum("scores", "bhqd,bhkd->bhqk", [_HEADS, _HEADS],
            lambda q, k: op.Matmul(q, transposed(k))),
    _einsum("projection", "btd,ed->bte", [X, weights(24, 40)],
            lambda x, w: op.Matmul(x, transposed(w))),
    _einsum("two_axes", "bthd,hde->bte", [_HEADS, weights(6, 8, 24)],
            lambda x, w: op.Matmul(op.Reshape(x, shape=(2, 3, 48)), op.Reshape(w, shape=(48, 24)))),
    _linear("", [reals(6, 40), *_LAYER]),
    _linear("_batched", [X, *_LAYER]),
    _linear("_one_row", [reals(1, 40), *_LAYER]),
    _linear("_one_token", [reals(2, 1, 40), *_LAYER]),
    _linear("_one_output", [X, weights(1, 40), weights(1)]),
    _linear("_of_heads", [reals(2, 3, 6, 40), *_LAYER]),
    _linear("_bf16", [each._replace(dtype=BF16) for each in (X, *_LAYER)]),
    _linear("_of_inputs", [X, reals(24, 40), reals(24)]),
    Case("linear_without_bias", [X, _LAYER[0]], lambda x, w: x @ w.T, F.linear,
         lambda x, w: op.Matmul(x, transposed(w))),
    Case("linear_relu", [X, *_LAYER], lambda x, w, b: jax.nn.relu(x @ w.T + b),
         lambda *given: F.relu(F.linear(*given)), lambda *given: op.Relu(linear(*given))),
    Case("linear_scaled", [X, *_LAYER], lambda x, w, b: (x @ w.T + b) * 0.3,
         lambda *given: F.linear(*given) * 0.3, lambda *given: op.Multiply(linear(*given), 0.3)),
    Case("addmm", [reals(6, 40), weights(40, 24), weights(24)], lambda x, w, b: jnp.dot(x, w) + b,
         lambda x, w, b: torch.addmm(b, x, w), op.Matmul),
]
# fmt: on
