"""In-place ops, views, state and effects."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_frontend.comparing import Function, agrees, assert_same, saved

import ttweave
from ttweave import CompileError
from ttweave.frontends.torch import run_source
from ttweave.options import parse_options

VIEWS = [
    lambda t: t.transpose(0, -1),
    lambda t: t[..., 1:],
    lambda t: t[::2],
    lambda t: t[-1:].unsqueeze(0),
    lambda t: t.reshape(-1),
    lambda t: t.flatten(-1).contiguous(),
    lambda t: t.chunk(2, -1)[-1],
    lambda t: t[None].diagonal(0, 0, -1),
    lambda t: t[None].expand(2, *t.shape)[1],
    lambda t: t.to(torch.float32).detach(),
    lambda t: t.to(torch.float32, copy=True),
    lambda t: t + 1,
]
WRITES = [
    lambda t: t.add_(100),
    lambda t: t.zero_(),
    lambda t: t.copy_(t.flip(-1) * 2),
    lambda t: t.masked_fill_(t > 10, -1),
]
STEPS = st.lists(st.tuples(st.integers(0, 9), st.sampled_from(VIEWS + WRITES)), max_size=9)


@settings(max_examples=60)
@given(STEPS)
def test_every_alias_sees_a_write_and_no_copy_does(steps):
    def function(x):
        tensors = [x * 1]
        for back, step in steps:
            tensors.append(step(tensors[-1 - back % len(tensors)]))
        tensors[-1].sub_(7)
        return tensors

    agrees(function, torch.arange(24.0).view(2, 3, 4))


def _as_strided(x):
    y = x.t() * 2
    y.as_strided((2, 2), (1, 3), 1).neg_()
    return y, y[1:].as_strided((2,), (2,))


def _by_run_time_index(x):
    y = x.clone()
    y.select(0, (x[0, 0] > 0).long().item()).fill_(9)
    return y


def _in_place_reshapes(x):
    y = x + 1
    alias = y[0]
    y.t_().unsqueeze_(0).mul_(2)
    return y, alias


def _masks_and_indices(x):
    y = x.clone()
    y[y > 0] = 5
    y[:, torch.tensor([-1, 0])] += x[:, :2]
    y[torch.tensor([True, False, True])] *= 3
    return y


def _narrowing(x):
    y = x.half()
    y += x
    whole = (x * 9).int()
    whole //= 2
    whole &= 3
    return y, whole


@pytest.mark.parametrize(
    "function",
    [_as_strided, _by_run_time_index, _in_place_reshapes, _masks_and_indices, _narrowing],
)
def test_writes(function):
    agrees(function, torch.randn(3, 3))


def _cache(module, row):
    with torch.no_grad():
        module.rows[1:].index_copy_(0, module.count.view(1), row)
        module.count += 1
    return module.rows.sum(0) * module.scale


@pytest.mark.parametrize("form", ["module", "archive", "functional", "functional archive"])
def test_a_written_buffer_is_state(form, tmp_path):
    module = Function(_cache, rows=torch.ones(4, 2), count=torch.tensor(0), scale=torch.rand(2))
    row = torch.randn(1, 2)
    source = module if form == "module" else torch.export.export(module, (row,))
    if "functional" in form:
        source = source.run_decompositions()
    if "archive" in form:
        torch.export.save(source, source := tmp_path / "model.pt2")
    program = agrees(module, row, calls=3, source=source).load()
    program.run(row.numpy())
    assert program.read_state().keys() == {"rows", "count"}
    assert program.read_state()["count"] == 1
    assert module.count == 0


class Accumulate(torch.nn.Module):
    def forward(self, total, x):
        total[1:] += x
        return total * 2


@pytest.mark.parametrize("archive", [False, True])
def test_a_written_input_is_state_that_starts_as_its_example(archive, tmp_path):
    examples = torch.tensor([1.0, 2, 3]), torch.ones(2)
    source = (
        [saved(Accumulate(), tmp_path / "m.pt2", *examples)]
        if archive
        else [Accumulate(), *examples]
    )
    program = ttweave.compile(*source).load()
    assert [program.run(x=np.ones(2, "f"))[0].tolist() for _ in "12"] == [[2, 6, 8], [2, 8, 10]]
    program.write_state({"total": np.zeros(3, "f")})
    assert program.run(np.ones(2, "f"))[0].tolist() == [0, 2, 2]


@pytest.mark.parametrize("functional", [False, True])
def test_an_input_keeps_a_name_that_a_buffer_has_too(functional):
    module = Function(lambda module, x: module.args_0.add_(x) * 2, args_0=torch.ones(2))
    exported, x = torch.export.export(module, (torch.ones(2),)), np.full(2, 3, "f")
    source = exported.run_decompositions() if functional else exported
    assert ttweave.compile(source).run(args_0=x)[0].tolist() == [8, 8]
    assert run_source(source, [], parse_options(), [x])[0].tolist() == [8, 8]
    assert module.args_0.tolist() == [1, 1]


def test_batch_norm_in_training_updates_its_statistics():
    norm, x = torch.nn.BatchNorm2d(3), torch.randn(4, 3, 2, 2)
    program = ttweave.compile(norm, x).load()
    for _ in range(2):
        assert_same(program.run(x.numpy()), norm(x))
    state = program.read_state()
    assert_same([state[name] for name, _ in norm.named_buffers()], list(norm.buffers()))


def test_overlapping_buffers_are_refused_when_one_is_written():
    whole = torch.zeros(4)
    module = Function(lambda m, x: m.head.add_(x) + m.whole[:2], whole=whole, head=whole[:2])
    with pytest.raises(CompileError, match="shares memory"):
        ttweave.compile(module, torch.ones(2))


def _talkative(x):
    torch.ops.aten._print("first")
    torch._higher_order_ops.print("twice x is {}, n is {n}", x * 2, n=3)
    return x + 1


@pytest.mark.parametrize("functional", [False, True])
def test_prints_happen_in_each_call_in_order(functional, capsys):
    exported = torch.export.export(Function(_talkative), (torch.tensor([1, 2]),))
    executable = ttweave.compile(exported.run_decompositions() if functional else exported)
    capsys.readouterr()
    for _ in range(2):
        executable.run(np.array([1, 2]))
        assert capsys.readouterr().out == "first\ntwice x is [2 4], n is 3\n"


def _asserts(x):
    torch._assert_async((x > 0).all(), "x must be positive")
    return x * 2


def _checks(x):
    total = x.sum().item()
    torch._check(total > 0)
    return x * total


@pytest.mark.parametrize(("function", "message"), [(_asserts, "must be positive"), (_checks, "u0")])
def test_assertions_are_checked_in_each_call(function, message):
    executable = agrees(function, torch.tensor([1, 2]))
    with pytest.raises(CompileError, match=f"assertion failed.*{message}"):
        executable.run(np.array([1, -2]))


def test_a_branch_that_is_not_taken_neither_asserts_nor_indexes():
    def function(x, i):
        branches = lambda x, i: _asserts(x)[i], lambda x, i: x[:1] * 0
        return torch.cond(i.sum() < 2, *branches, (x, i))

    executable = agrees(function, torch.tensor([1.0, 2]), torch.tensor([1]))
    assert executable.run(np.array([-1, 2], "f"), np.array([7]))[0] == 0
    with pytest.raises(CompileError, match="must be positive"):
        executable.run(np.array([-1, 2], "f"), np.array([1]))
