"""Ops of the graph for the parts of a transformer's layer that run as kernels of our own.

All but the moves pass bfloat16 through the matrix unit's registers, and so lose its NaNs.
"""

from typing import Any

import numpy as np

from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.op import OPS, Op
from ttweave.canonical_ir.types import Array, TensorType, tensor_type
from ttweave.device_ir.evaluation import finite, flushed, in_float32


def _as_read(*arrays: Array) -> list[Array]:
    return [flushed(x).astype(np.float32) for x in arrays]


def _heads_type(x: TensorType, first: int, count: int, size: int) -> TensorType:
    return tensor_type((x.shape[0], count, x.shape[1], size), x.dtype)


def _heads(x: Array, first: int, count: int, size: int) -> Array:
    return x[..., first : first + count * size].reshape(*x.shape[:2], count, size).swapaxes(1, 2)


HEADS = Op("kernel.heads", _heads_type, _heads, {"first": "", "count": "", "size": ""}, moves=True)
"""So many heads of a projection of batch x tokens x columns, from its column `first` on. Our
kernels read them where they lie."""


def _turned_type(x: TensorType, *_: TensorType, counts: Any, size: int, **__: Any) -> TensorType:
    return tensor_type((*x.shape[:2], sum(counts) * size), x.dtype)


def _turned(
    x: Array, *more: Array, first: int, counts: Any, size: int, turns: bool, epsilon: float | None
) -> Any:
    x, *rest = _as_read(_heads(x, first, sum(counts), size), *more)
    if epsilon is not None:
        x = ttir.RMS_NORM.evaluate(x, epsilon=epsilon) * np.repeat(rest[-2:], counts, 0)[:, None]
    if turns:
        (low, high), (cos, sin) = np.split(x, 2, -1), (table[:, None] for table in rest[:2])
        x = x * cos + np.concatenate([-high, low], -1) * sin
    return flushed(x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1))


TURNED_HEADS = Op(
    "kernel.turned_heads",
    _turned_type,
    _turned,
    {"first": "", "counts": "", "size": "", "turns": ""},
    optional={"epsilon": ""},
)
"""Two runs of a projection's heads, which stay side by side. With an `epsilon`, each head gets an
RMS norm, and the last two operands are the weights of the runs. If it `turns`, a rotary embedding
follows, and the first two are its cosines and sines, of batch x tokens x size."""


def _attend_type(*types: TensorType, joined: bool, **attrs: Any) -> TensorType:
    result: TensorType = ttir.ATTENTION.infer(*types, **attrs)
    batch, heads, tokens, size = result.shape
    return tensor_type((batch, tokens, heads * size), result.dtype) if joined else result


def _attend(q: Array, k: Array, v: Array, *masks: Array, joined: bool, **attrs: Any) -> Any:
    """The matrix unit takes an infinity for a large number, so a weight of 0 cancels it."""
    q, k, v = map(finite, _as_read(q, k, v))
    result = ttir.ATTENTION.evaluate(q, k, v, *_as_read(*masks), **attrs)
    for mask in _as_read(*masks):
        result = np.where((mask == -np.inf).all(3, keepdims=True), 0, result)
    return flushed(result.swapaxes(1, 2).reshape(len(q), q.shape[2], -1) if joined else result)


ATTEND = Op(
    "kernel.attend",
    _attend_type,
    _attend,
    {**ttir.ATTENTION.attrs, "joined": ""},
    optional=ttir.ATTENTION.optional,
)
"""Attention in bfloat16. If it is `joined`, its result has each token's heads side by side. A query
whose mask is -inf throughout gives zeros."""


def _normalised(x: Array, *affine: Array, centres: bool, epsilon: float) -> Any:
    x, *rows = _as_read(x, *map(np.ravel, affine))
    return flushed(
        (ttir.LAYER_NORM if centres else ttir.RMS_NORM).evaluate(x, *rows, epsilon=epsilon)
    )


NORM = Op("kernel.norm", lambda x, *_, **__: x, _normalised, {"centres": "", "epsilon": ""})
"""For regions: a layer norm if it `centres`, and otherwise an RMS norm."""


def _with_rows(target: Array, positions: Array, rows: Array, in_place: bool) -> Array:
    target = target if in_place else target.copy()
    positions = positions.reshape(-1, rows.shape[2])  # they may be held with more axes
    for batch, own in enumerate(np.broadcast_to(positions, (len(target), rows.shape[2]))):
        inside = (own >= 0) & (own < target.shape[2])
        target[batch][:, own[inside]] = rows[batch][:, inside]
    return target


WRITE_ROWS = Op(
    "kernel.write_rows", lambda x, *_, **__: x, _with_rows, {"in_place": ""}, moves=True
)
"""Replaces rows in each head of a cache of batch x heads x rows x size. The positions are a row for
each row of the batch, or one for all. A later write wins, and one outside the cache is dropped."""


GELU_FORMS = {"gelu": "none", "gelu_tanh": "tanh"}


def apply_activation(x: Array, activation: str) -> Any:
    """By its name in the binary format."""
    if activation in GELU_FORMS:
        return ttir.GELU.evaluate(x, GELU_FORMS[activation])
    return OPS[activation].evaluate(x)


def _dense(
    *arrays: Array, activation: str | None, is_gated: bool, has_bias: bool, has_residual: bool
) -> Any:
    x, *rest = in_float32(*arrays)
    count = 1 + is_gated
    sums = [
        x @ w + (rest[count + n].ravel() if has_bias else 0) for n, w in enumerate(rest[:count])
    ]
    result = apply_activation(sums[0], activation) if activation else sums[0]
    result = result * sums[1] if is_gated else result
    return flushed(result + rest[-1] if has_residual else result)


DENSE = Op(
    "kernel.dense",
    lambda x, weight, *_, **__: ttir.MATMUL.infer(x, weight),
    _dense,
    {"is_gated": "", "has_bias": "", "has_residual": ""},
    optional={"activation": ""},
)
"""activation(x @ weight + bias), times a second such sum if it is gated, plus a residual. The
operands are x, the weights, the biases and the residual."""
