"""Torch's OpInfo samples and ONNX's operator tests, made larger without knowing their ops.

A sample is stretched in several ways. One way lengthens every axis of some one size, and each
number that names that size. The last way lengthens the last two axes and every number but the
axes, which widens windows and strides. A stretch that the framework or we refuse is left out.
"""

import math
import re
import warnings
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import onnx
import torch
from onnx.backend.test.case.node import collect_testcases
from torch.utils import _pytree as pytree
from torch_frontend import opinfo_calls

import ttweave

_AXIS, _MOST_ELEMENTS = 40, 1 << 20
_NO_SIZE = re.compile(
    r"dim|axis|axes|mode|group|perm|source|destination|reduc|type|^to$|^p$|seed|heads|keep|_last"
    r"|exclu|reverse|largest|sorted|upper|trans[AB]|align|anti|order|side|inverse|pad$|num_|^is_"
)
_RECURRENT = re.compile(r"RNN|GRU|LSTM|Scan|LinearAttention|rnn|gru|lstm")


def _allowed(op, work):
    """A recurrence is unrolled, so it may take ten times the steps."""
    return {"work": work, "steps": 10 if _RECURRENT.search(str(op)) else 1}


class Stretch(NamedTuple):
    """Of the axes of this `size`, or of windows if it is None."""

    size: int | None
    times: int

    def counts(self, shape):
        if self.size:
            return [self.times if length == self.size else 1 for length in shape]
        first = max(len(shape) - 2, min(2, len(shape) - 1))
        return [self.times if axis >= first and n > 1 else 1 for axis, n in enumerate(shape)]

    def number(self, name, value):
        named = value == self.size if self.size else value > 1
        return value * self.times if named and not _NO_SIZE.search(name) else value


def stretches(shapes):
    """Each way's label, its growth of the work for an element, and its two sizes."""
    sizes = sorted({length for shape in shapes for length in shape if length > 1})
    for size in [*sizes[-3:], None]:
        for times in dict.fromkeys([-(-_AXIS // size) if size else 3, 1]):
            large = Stretch(size, 10 * times)
            grown = [math.prod([*shape, *large.counts(shape)]) for shape in shapes]
            if max(grown, default=0) <= _MOST_ELEMENTS:
                label = f"axes of {size}" if size else "windows"
                yield label, 1 if size else 10, (Stretch(size, times), large)
                break


class _Call(opinfo_calls.Call):
    """It runs in Torch once, and so not while its compile is timed."""

    @cached_property
    def results(self):
        return super().eager()

    def eager(self):
        return self.results


def _stretched_call(call, stretch):
    def grown(name, leaf):
        if torch.is_tensor(leaf):
            return leaf.repeat(stretch.counts(leaf.shape)) if leaf.ndim else leaf
        return stretch.number(name, leaf) if type(leaf) is int else leaf

    names = [argument.name for argument in call.op._schema.arguments]
    args = (pytree.tree_map(partial(grown, n), a) for n, a in zip(names, call.args, strict=False))
    kwargs = {n: pytree.tree_map(partial(grown, n), a) for n, a in call.kwargs.items()}
    return _Call(call.op, tuple(args), kwargs)


def torch_samples(wanted):
    """For each ATen overload that a wanted OpInfo calls, forward or backward, its largest call."""
    from torch.testing._internal.common_methods_invocations import op_db

    largest = {}
    for info in op_db:
        if wanted(info.name):
            dtype = torch.float32 if torch.float32 in info.supported_dtypes("cpu") else torch.int32
            for call in opinfo_calls.calls_of(info, dtype, lambda op: op.namespace == "aten", 4):
                size = sum(tensor.numel() for tensor in call.tensors())
                if size > largest.get(call.op, (0,))[0]:
                    largest[call.op] = size, call
    for _, call in largest.values():
        try:
            opinfo_calls.compiled(call)
        except ttweave.CompileError, RuntimeError:
            continue
        for label, work, pair in stretches([tensor.shape for tensor in call.tensors()]):
            calls = [_stretched_call(call, stretch) for stretch in pair]
            if all(map(opinfo_calls.runs_in_torch, calls)):
                compiles = [partial(opinfo_calls.compiled, each) for each in calls]
                yield f"{call.op}, {label}", _allowed(call.op, work), compiles


def _stretched_model(case, stretch, fixed):
    """If `fixed`, short inputs are initializers, as shapes and axes must be."""
    model, inputs = onnx.ModelProto(), []
    model.CopyFrom(case.model)
    graph = model.graph
    for attribute in graph.node[0].attribute:
        attribute.ints[:] = [stretch.number(attribute.name, each) for each in attribute.ints]
        if attribute.type == attribute.INT:
            attribute.i = stretch.number(attribute.name, attribute.i)
    for declared, given in zip(list(graph.input), case.data_sets[0][0], strict=True):
        array = np.asarray(given)
        if (
            fixed
            and declared.name != case.model.graph.input[0].name
            and array.ndim < 2
            and array.size <= 8
        ):
            if array.dtype == np.int64:
                array = np.vectorize(partial(stretch.number, declared.name), [np.int64])(array)
            graph.initializer.append(onnx.numpy_helper.from_array(array, declared.name))
            graph.input.remove(declared)
        else:
            inputs.append(np.tile(array, stretch.counts(array.shape)))
            declared.type.tensor_type.ClearField("shape")
    for declared in graph.output:
        declared.ClearField("type")
    return model, *inputs


def onnx_samples(wanted):
    """A test for each wanted operator, set of attributes, choice of modes and count of results."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    kinds = {}
    for case in cases:
        node, *others = case.model.graph.node
        arrays = case.data_sets[0][0]
        plain = arrays and all(isinstance(x, np.ndarray | np.generic) for x in arrays)
        if plain and not others and wanted(node.op_type):
            attributes = [(attribute.name, attribute.s) for attribute in node.attribute]
            kinds.setdefault((node.op_type, len(node.output), *attributes), case)
    for (op, *_), case in kinds.items():
        for fixed in (False, True):
            try:
                ttweave.compile(*_stretched_model(case, Stretch(None, 1), fixed))
            except ttweave.CompileError:
                continue
            for label, work, pair in stretches([x.shape for x in case.data_sets[0][0]]):
                models = [_stretched_model(case, stretch, fixed) for stretch in pair]
                compiles = [partial(ttweave.compile, *each) for each in models]
                yield (
                    f"{op} ({case.name.removeprefix('test_')}), {label}",
                    _allowed(op, work),
                    compiles,
                )
            break
