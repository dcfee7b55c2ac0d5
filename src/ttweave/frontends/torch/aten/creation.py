"""Operators that make a tensor, copy one or change its type. An `empty` tensor holds zeros."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from ttweave.canonical_ir import Graph, Operand, Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import F32, I64, DType
from ttweave.frontends.limits import MAX_TABLE, within
from ttweave.frontends.torch.arrays import TO_TORCH, to_array
from ttweave.frontends.torch.aten.promotion import as_value, convert, result_type
from ttweave.frontends.torch.aten.registry import converts

Sizes = Sequence[int]


@converts("full", factory=True)
def full(graph: Graph, size: Sizes, fill: Operand, *, dtype: DType | None) -> Value:
    return tt.broadcast_to(as_value(graph, fill, dtype or result_type(fill)), size)


@converts("full_like")
def full_like(x: Value, fill: Operand, *, dtype: DType | None = None) -> Value:
    return full(x.graph, x.shape, fill, dtype=dtype or x.dtype)


@converts("new_full")
def new_full(x: Value, size: Sizes, fill: Operand, *, dtype: DType | None) -> Value:
    return full(x.graph, size, fill, dtype=dtype or x.dtype)


for _name, _fill in {"zeros": 0.0, "ones": 1.0, "empty": 0.0}.items():
    converts(_name, factory=True)(partial(full, fill=_fill))
    converts(f"{_name}_like")(partial(full_like, fill=_fill))
    converts(f"new_{_name}")(partial(new_full, fill=_fill))
converts("fill prims.fill")(full_like)
converts("zero")(partial(full_like, fill=0))


@converts("empty_strided empty_permuted prims.empty_strided prims.empty_permuted", factory=True)
def empty_strided(graph: Graph, size: Sizes, _order: Sizes, *, dtype: DType | None) -> Value:
    return full(graph, size, 0.0, dtype=dtype)


@converts("new_empty_strided")
def new_empty_strided(x: Value, size: Sizes, _strides: Sizes, *, dtype: DType | None) -> Value:
    return new_full(x, size, 0, dtype=dtype)


@converts("scalar_tensor", factory=True)
def scalar_tensor(graph: Graph, number: Operand, *, dtype: DType | None) -> Value:
    return as_value(graph, number, dtype or F32)


@converts("arange", factory=True)
def arange(graph: Graph, *bounds: float, dtype: DType | None) -> Value:
    known = not any(isinstance(bound, Value) for bound in bounds)
    require(known, "the result's shape depends on the data: arange needs fixed bounds", *bounds)
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    dtype = dtype or result_type(start, end, step)
    if dtype is I64:
        start, end, step = int(start), int(end), int(step)
    count = math.ceil((end - start) / step)
    within(count, MAX_TABLE, "the length of the range")
    if dtype.is_integer:
        start, step = int(start), int(step)
    return graph.constant((start + step * np.arange(count)).astype(dtype.numpy))


@converts("prims.iota", factory=True)
def iota(graph: Graph, length: int, *, start: int, step: int, dtype: DType) -> Value:
    return arange(graph, start, start + length * step, step, dtype=dtype)


def _table(function: Any, graph: Graph, *numbers: Any, dtype: DType | None) -> Any:
    """A constant, computed by Torch's own kernel."""
    if any(isinstance(number, Value) for number in numbers):
        require(dtype is None or dtype.is_float, "integer steps need fixed bounds", dtype)
        return NotImplemented
    compute = partial(function, *numbers, dtype=TO_TORCH[dtype] if dtype else None)
    within(compute(device="meta").numel(), MAX_TABLE, "the size of the table")
    return graph.constant(to_array(compute(device="cpu")))


for _name in ("linspace", "logspace", "eye", "hann_window", "hamming_window", "blackman_window"):
    converts(_name, factory=True)(partial(_table, getattr(torch, _name)))


@converts("clone lift_fresh_copy lift prims.clone prims.device_put _lazy_clone")
def clone(x: Value) -> Value:
    return x


@converts("to _to_copy type_as prims.convert_element_type")
def to(x: Value, dtype: DType | Value | None = None, copy: bool = False) -> Value:
    return convert(x, dtype.dtype if isinstance(dtype, Value) else dtype or x.dtype)


@converts("copy")
def copy(x: Value, source: Operand) -> Value:
    return tt.broadcast_to(as_value(x.graph, source, x.dtype), x.shape)


@converts("resize")
def resize(x: Value, size: Sizes) -> Value:
    return tt.reshape(tt.pad(tt.reshape(x, [x.size]), [(0, math.prod(size) - x.size)]), size)
