"""Mutable tensors and their views, kept as immutable values.

A write replaces the value of the tensor that owns the memory. A view remembers how it is made
from that tensor, to work out what a write through it does and to catch up after any write.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ttweave.canonical_ir import Graph, Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.graph import post_order
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import Array

type View = Callable[[Value], Value]


class Tensor:
    """`layout` is a tensor on Torch's meta device, with the strides that this one has in Torch."""

    __slots__ = ("_layout", "_value", "fresh", "owner", "parent", "step", "version")

    def __init__(self, value: Value | Callable[[], Value], layout: Any) -> None:
        """Either may be a function, which is called when it is first needed."""
        self._value = value
        self._layout = layout
        self.fresh = not isinstance(layout, torch.Tensor)
        self.owner = self.parent = self
        self.step: View | None = None
        self.version = 0

    @property
    def layout(self) -> Any:
        if not isinstance(self._layout, torch.Tensor):
            self._layout, self.fresh = self._layout(self.read()), False
        return self._layout

    def settle(self, layout: Callable[[Value], Any]) -> None:
        """Replaces the layout that a new tensor was presumed to have, if nothing has used it."""
        if self.fresh:
            self._layout, self.fresh = layout, False

    def view(self, step: View, value: Value, layout: Any) -> Tensor:
        """The alias that `step` makes of this tensor; `value` is what it holds now."""
        view = Tensor(value, layout)
        view.owner, view.parent, view.step = self.owner, self, step
        view.version = self.owner.version
        return view

    def read(self) -> Value:
        if self.version != self.owner.version:
            self._value, self.version = self._from_owner(self.owner.read()), self.owner.version
        if not isinstance(self._value, Value):
            self._value = self._value()
        return self._value

    def write(self, value: Value) -> None:
        owner = self.owner
        whole = value if owner is self else write_through(self._from_owner, owner.read(), value)
        owner._value, owner.version = whole, owner.version + 1

    def _from_owner(self, value: Value) -> Value:
        steps, tensor = [], self
        while tensor.step:
            steps.append(tensor.step)
            tensor = tensor.parent
        for step in reversed(steps):
            value = step(value)
        return value


def write_through(view: View, base: Value, new: Value) -> Value:
    """`base`, after `view(base)` has been overwritten with `new`."""
    if not new.size:
        return base
    steps = _plain_steps(view, base)
    if steps is None:
        places = view(tt.reshape(tt.iota(base.graph, [base.size], 0), base.shape))
        return tt.reshape(tt.put(tt.reshape(base, [base.size]), places, new), base.shape)
    before = [base]
    for step in steps:
        before.append(_repeated(step, before[-1]))
    new = tt.broadcast_to(new, before.pop().shape)
    for step, old in zip(reversed(steps), reversed(before), strict=True):
        if step.op is ops.SLICE:
            new = _with_box(old, new, step.attrs["begins"], step.attrs["step"])
        elif step.op is ops.PERMUTE:
            new = tt.permute(new, tt.inverse(step.attrs["permutation"]))
        else:
            new = tt.bitcast(tt.reshape(new, old.shape), old.dtype)
    return new


def _repeated(step: Value, x: Value) -> Value:
    """The step on `x`. The builder sees through earlier writes, so that these do not pile up."""
    if step.op is ops.SLICE:
        return tt.slice_box(x, step.attrs["begins"], step.attrs["ends"], step.attrs["step"])
    if step.op is ops.PERMUTE:
        return tt.permute(x, step.attrs["permutation"])
    return tt.reshape(x, step.shape) if step.op is ops.RESHAPE else step.op(x, **step.attrs)


def _plain_steps(view: View, base: Value) -> list[Value] | None:
    """The view as a chain of ops that can each be undone, if it is one."""
    probe = Graph().argument("base", base.type)
    steps = [node for node in post_order([view(probe)]) if node is not probe]
    plain = (ops.RESHAPE, ops.PERMUTE, ops.SLICE, ops.BITCAST, ops.TYPECAST)
    return steps if all(step.op in plain for step in steps) else None


def _with_box(old: Value, new: Value, begins: Sequence[int], steps: Sequence[int]) -> Value:
    """Sets a box within `old`, widening it to the full size one axis at a time."""
    for axis, (begin, step) in enumerate(zip(begins, steps, strict=True)):
        if new.shape[axis] == old.shape[axis]:
            continue
        around = old
        for later in range(axis + 1, old.rank):
            end = begins[later] + new.shape[later] * steps[later]
            around = tt.slice_axis(around, later, begins[later], end, steps[later])
        places = old.graph.constant(begin + step * np.arange(new.shape[axis]))
        new = tt.put(around, places, new, axis)
    return new


def _addresses(layout: Any) -> Array:
    addresses = np.array(layout.storage_offset())
    for size, stride in zip(layout.shape, layout.stride(), strict=True):
        addresses = addresses[..., None] + stride * np.arange(size)
    return addresses


def strided_view(owner: Any, wanted: Any) -> View:
    """Reads the elements at one layout's addresses out of a value that has another layout."""
    held, asked = _addresses(owner).ravel(), _addresses(wanted)
    element_at = np.full(max(held.max(initial=0), asked.max(initial=0)) + 1, -1, np.int32)
    element_at[held] = np.arange(held.size)
    places = element_at[asked]
    inside = owner.dtype == wanted.dtype and places.min(initial=0) >= 0
    require(inside, "as_strided reaches memory outside the tensor", wanted.shape, wanted.stride())
    return lambda x: tt.take(tt.reshape(x, [x.size]), x.graph.constant(places))
