"""Reductions, running totals and sorting. Positions are int32, as JAX and Forge give them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import torch
from jax import lax

from ttweave.conformance.case import Case, Function, Input, Lacks, Nodes, flags, integers, reals
from ttweave.conformance.cases.common import INTS, SHAPE, X_BF16, X, negative
from ttweave.conformance.forge_writer import op

_NEAR_ONE = reals(*SHAPE, low=0.8, high=1.2)
_TIES = integers(*SHAPE, low=-9, high=9)
_NO_PRODUCT, _NO_SORT = Lacks("a product over an axis"), Lacks("sorting")
_NO_SEARCH, _NO_EXTREME = Lacks("a binary search"), Lacks("a running maximum or minimum")


def _axis_by_axis(reduce: Function) -> Function:
    """Forge reduces one axis at a time."""

    def over(x: Any, axes: Sequence[int], keep: bool) -> Any:
        for axis in reversed(axes):
            x = reduce(x, dim=axis, keep_dim=keep)
        return x

    return over


def _smallest(x: Any, axes: Sequence[int], keep: bool) -> Any:
    minus_one = np.array(-1, np.float32)  # of rank 0, like the smallest of all
    return op.Multiply(_axis_by_axis(op.ReduceMax)(negative(x), axes, keep), minus_one)


def _running_extreme(name: str, axis: int) -> Case:
    def in_torch(x: Any) -> Any:
        return getattr(x, name)(axis).values

    in_jax = partial(getattr(lax, name), axis=axis)
    return Case(f"{name}_axis{axis}", [X], in_jax, in_torch, _NO_EXTREME, _NO_EXTREME)


def _every(x: Any, axes: Sequence[int], keep: bool) -> Any:
    return op.LogicalNot(_axis_by_axis(op.ReduceMax)(op.LogicalNot(x), axes, keep))


_FORMS: dict[str, tuple[Function, Function, Function]] = {
    "sum": (jnp.sum, lambda x, *how: x.sum(*how, dtype=x.dtype), _axis_by_axis(op.ReduceSum)),
    "mean": (jnp.mean, torch.mean, _axis_by_axis(op.ReduceAvg)),
    "max": (jnp.max, torch.amax, _axis_by_axis(op.ReduceMax)),
    "min": (jnp.min, torch.amin, _smallest),
    "any": (jnp.any, torch.any, _axis_by_axis(op.ReduceMax)),
    "all": (jnp.all, torch.all, _every),
}
_AXES = {
    "last": ((-1,), False),
    "first": ((0,), False),
    "middle_kept": ((1,), True),
    "two_kept": ((1, 2), True),
    "whole": ((0, 1, 2), False),
}


def _reduction(name: str, variant: str, given: Input, suffix: str = "") -> Case:
    (jax, in_torch, forge), (axes, keep) = _FORMS[name], _AXES[variant]
    return Case(
        f"{name}_{variant}{suffix}",
        [given],
        partial(jax, axis=axes, keepdims=keep),
        lambda x: in_torch(x, axes, keep),
        lambda x: forge(x, axes, keep),
    )


def _argmax(name: str, given: Input, axis: int | None, keep: bool = False) -> Case:
    return Case(
        f"argmax_{name}",
        [given],
        partial(jnp.argmax, axis=axis, keepdims=keep),
        lambda x: x.argmax(axis, keep).int(),
        partial(op.Argmax, dim=axis, keep_dim=keep),
    )


def _variance(x: Any) -> Any:
    centred = op.Subtract(x, op.ReduceAvg(x, dim=-1, keep_dim=True))
    return op.ReduceAvg(op.Multiply(centred, centred), dim=-1, keep_dim=False)


def _with_int32(ranked: Any) -> tuple[Any, Any]:
    return ranked.values, ranked.indices.int()


# fmt: off
REDUCTIONS = [
    *(_reduction(name, variant, X) for name in ("sum", "mean", "max", "min") for variant in _AXES),
    *(_reduction(name, "last", INTS, "_int") for name in ("sum", "max")),
    *(_reduction(name, "last", X_BF16, "_bf16") for name in ("sum", "mean")),
    *(_reduction(name, variant, flags(2, 3, 2))
      for name in ("any", "all") for variant in ("last", "middle_kept")),
    Case("prod_last", [_NEAR_ONE], partial(jnp.prod, axis=-1), partial(torch.prod, dim=-1),
         _NO_PRODUCT),
    Case("prod_middle_kept", [_NEAR_ONE], partial(jnp.prod, axis=1, keepdims=True),
         partial(torch.prod, dim=1, keepdim=True), _NO_PRODUCT),
    Case("variance", [X], partial(jnp.var, axis=-1), partial(torch.var, dim=-1, correction=0),
         _variance),
    Case("l2_norm", [X], partial(jnp.linalg.vector_norm, axis=-1),
         partial(torch.linalg.vector_norm, dim=-1),
         lambda x: op.Sqrt(op.ReduceSum(op.Multiply(x, x), dim=-1, keep_dim=False))),
    *(Case(f"cumsum_axis{axis}", [X], partial(jnp.cumsum, axis=axis),
           partial(torch.cumsum, dim=axis), partial(op.CumSum, dim=axis)) for axis in (0, 1, -1)),
    Case("cumsum_int", [INTS], partial(jnp.cumsum, axis=1),
         partial(torch.cumsum, dim=1, dtype=torch.int32), partial(op.CumSum, dim=1)),
    *(Case(f"cumprod_axis{axis}", [_NEAR_ONE], partial(jnp.cumprod, axis=axis),
           partial(torch.cumprod, dim=axis), _NO_PRODUCT,
           Nodes(f"axis = Constant<value_int = {axis}>() y = CumProd(arg0, axis)", 26))
      for axis in (1, 2)),
    *(_running_extreme(name, axis) for name in ("cummax", "cummin") for axis in (1, 2)),
]

RANKING = [
    _argmax("last", X, -1),
    _argmax("first", X, 0),
    _argmax("middle_kept", X, 1, keep=True),
    _argmax("whole", X, None),
    _argmax("ties", _TIES, -1),
    Case("argmin", [X], partial(jnp.argmin, axis=-1), lambda x: x.argmin(-1).int(),
         lambda x: op.Argmax(negative(x), dim=-1, keep_dim=False)),
    Case("max_and_argmax", [X], lambda x: (x.max(-1), x.argmax(-1)),
         lambda x: _with_int32(x.max(-1)),
         lambda x: (op.ReduceMax(x, dim=-1, keep_dim=False), op.Argmax(x, dim=-1, keep_dim=False))),
    Case("sort", [X], jnp.sort, lambda x: x.sort().values, _NO_SORT),
    Case("sort_int_middle", [_TIES], partial(jnp.sort, axis=1), lambda x: x.sort(1).values,
         _NO_SORT),
    Case("sort_descending", [X], partial(jnp.sort, descending=True),
         lambda x: x.sort(descending=True).values, _NO_SORT),
    Case("argsort", [X], jnp.argsort, lambda x: x.argsort().int(), _NO_SORT),
    Case("top_k", [X], lambda x: lax.top_k(x, 5), lambda x: _with_int32(x.topk(5)), _NO_SORT),
    Case("top_k_int", [INTS], lambda x: lax.top_k(x, 5)[0], lambda x: x.topk(5).values, _NO_SORT),
    Case("searchsorted", [reals(40), X], _NO_SEARCH,
         lambda edges, x: torch.searchsorted(edges.sort().values, x, out_int32=True),
         _NO_SEARCH, _NO_SEARCH),
]
# fmt: on
