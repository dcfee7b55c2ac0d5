"""Torch's own OpInfo samples, in float32, bfloat16, int32 and bool, against eager Torch."""

import re
from collections import Counter

import pytest
import torch
from torch_frontend import opinfo_calls
from torch_frontend.opinfo_calls import CORE, DTYPES, Call, aten

from ttweave import CompileError

CORE_NAMES = {op.overloadpacket.__name__ for op in CORE}
REFUSED = {
    aten.nonzero.default: "shape depends on the data",
    aten._fft_r2c.default: "complex numbers",
    aten._fft_c2r.default: "complex numbers",
    aten.rand.default: "random numbers",
    aten.randn.default: "random numbers",
    aten.randperm.default: "random numbers",
}


def _reads_outside_its_input(call):
    """Some `as_strided` samples read what lies around a view, which no array argument holds."""
    if call.op is not aten.as_strided.default:
        return False
    marks = opinfo_calls.duplicate(call.args[0])
    marks.untyped_storage().fill_(0)
    return not aten.as_strided(marks.fill_(1), *call.args[1:], **call.kwargs).all()


def _selects_by_mask(call):
    """The shape of the result then depends on the data."""
    indices = call.tensors()[1:] if call.op is aten.index.Tensor else []
    return any(index.dtype is torch.bool for index in indices)


def _is_about_a_core_op(info):
    name = info.name.removeprefix("nn.functional.")
    others = "pad|pool|interpolate|(batch|group|layer)_norm|conv2d|dist|unfold|dropout$|^int$|item"
    return name in CORE_NAMES or re.search(f"{others}|softmax$|embedding|grid_sample", name)


def _sweep(wanted, *, limit=None, per_kind=None):
    """How many calls of each op are right, and what went wrong or was refused."""
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    right, wrong, refused, seen = Counter(), [], [], Counter()
    for info in filter(_is_about_a_core_op, op_db) if per_kind else op_db:
        for dtype in DTYPES:
            for call in opinfo_calls.calls_of(info, dtype, wanted, limit):
                kind = (call.op, dtype) if per_kind else (info.full_name, str(call))
                if seen[kind] >= (per_kind or 3) or not opinfo_calls.runs_in_torch(call):
                    continue
                seen[kind] += 1
                try:
                    fault = opinfo_calls.mismatch(call, opinfo_calls.our_results(call))
                except CompileError as error:
                    if not (_reads_outside_its_input(call) or _selects_by_mask(call)):
                        refused.append(f"{call}: {error}")
                    continue
                wrong += [f"{call}: {fault}"] * bool(fault)
                right[call.op] += not fault
    print(f"{right.total()} calls of {len(+right)} overloads agree; {len(refused)} are refused")
    return +right, wrong, refused


@pytest.mark.parametrize(
    "size",
    [{"limit": 6, "per_kind": 3}, pytest.param({}, marks=pytest.mark.slow)],
    ids=["few", "all"],
)
def test_every_core_op_agrees(size):
    right, wrong, refused = _sweep(lambda op: op in CORE and op not in REFUSED, **size)
    assert wrong + refused == []
    assert CORE - right.keys() == REFUSED.keys()


@pytest.mark.slow
def test_no_other_op_is_wrong():
    right, wrong, _ = _sweep(lambda op: op not in CORE and op.namespace == "aten", limit=8)
    assert wrong == []
    assert len(right) > 400


@pytest.mark.parametrize(
    ("op", "args"),
    [
        (aten.nonzero.default, (torch.ones(3),)),
        (aten._fft_r2c.default, (torch.ones(4), [0], 0, True)),
        (aten.rand.default, ([3],)),
        (aten.randn.default, ([3],)),
        (aten.randperm.default, (3,)),
    ],
)
def test_refusal_names_the_op_and_the_reason(op, args):
    with pytest.raises(CompileError, match=rf"{op} \(.*{REFUSED[op]}"):
        opinfo_calls.compiled(Call(op, args, {}))
