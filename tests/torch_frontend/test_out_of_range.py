"""An index out of range, or an integer divisor of zero, is refused just where Torch refuses it."""

import itertools
import math

import numpy as np
import pytest
import torch
from support import assert_agrees, ttnn_ops, writes_in_place
from torch.nn import functional as F

import ttweave
from ttweave import CompileError

X = torch.arange(12.0).view(3, 4)
ONE = torch.tensor([1])
TRIED = [-5, -4, -1, 0, 2, 3, 4, 11, 12]


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


def opaque(index):
    """The same numbers, by a route that only the device takes."""
    return torch.stack([index, index]).sort(0).values[0]


def assert_like_torch(model, function, *arguments):
    """Returns whether Torch refuses the call."""
    try:
        expected = function(*arguments)
    except IndexError, RuntimeError, ZeroDivisionError:
        with pytest.raises(CompileError, match=r"out of range|by zero|assertion failed"):
            model.run(*arguments)
        return True
    assert_agrees(model.run(*arguments)[0], expected, 1e-5)
    return False


def selected(x, i):
    place = i.item()
    torch._check(place >= -100)
    return x.select(1, place)


USES = {
    "embedding": lambda x, i: F.embedding(i, x),
    "shifted embedding": lambda x, i: F.embedding(i + 2, x),
    "embedding_bag": lambda x, i: F.embedding_bag(i[None], x),
    "rows": lambda x, i: x[i],
    "columns": lambda x, i: x[:, i],
    "pairs": lambda x, i: x[ONE, i],
    "first of pairs": lambda x, i: x[i, ONE],
    "axis of one": lambda x, i: x[:1][i],
    "int32": lambda x, i: x[ONE, i.int()],
    "remainder": lambda x, i: x[i % 4, i // 3],
    "index_select": lambda x, i: x.index_select(1, i),
    "gather": lambda x, i: x.gather(1, i.expand(2, 1)),
    "take": lambda x, i: x.take(i),
    "select": selected,
    "index_put": lambda x, i: x.index_put((ONE, i), x[0, :1] - 1),
    "accumulate": lambda x, i: x.index_put((ONE, i), x[0, 1:2], accumulate=True),
    "index_copy": lambda x, i: x.index_copy(1, i, -x[:, 1:2]),
    "index_add": lambda x, i: x.index_add(1, i, x[:, 1:2]),
    "index_fill": lambda x, i: x.index_fill(1, i, -1),
    "scatter": lambda x, i: x.scatter(1, i.expand(3, 1), -1),
    "narrow scatter": lambda x, i: x.scatter_add(1, i.expand(2, 1), x + 1),
    "scatter_reduce": lambda x, i: x.scatter_reduce(1, i.expand(3, 1), x + 9, "amax"),
    "cross_entropy": lambda x, i: F.cross_entropy(x[:1], i, ignore_index=-5, reduction="sum"),
    "one_hot": lambda x, i: F.one_hot(i, 4),
    "max_unpool": lambda x, i: F.max_unpool1d(x[None, :2, 1:2], torch.stack([i, ONE])[None], 4),
    "bag offsets": lambda x, i: F.embedding_bag(torch.arange(3), x, torch.cat([0 * ONE, i])),
    "sorter": lambda x, i: torch.searchsorted(x[0, :1], x[0, 1:2], sorter=i),
    "bits": lambda x, i: x[(i >> 1) ^ 1, (i << 1) & 7],
    "positions": lambda x, i: F.embedding((torch.cat([i, ONE]) > 0).cumsum(0) + i, x),
    "masked_scatter": lambda x, i: x.masked_scatter(x < i, -x[0, :3]),
    "masked_scatter of one": lambda x, i: x.masked_scatter(x < i, -x[0, 1:2]),
    "discarded": lambda x, i: torch.where(i < 3, x[i], 0),
    "floor_divide": lambda x, i: x.long() // i,
    "trunc": lambda x, i: torch.div(x.int(), (i - 2).int(), rounding_mode="trunc"),
    "modulo": lambda x, i: 5 % i,
    "fmod": lambda x, i: torch.fmod(x.to(torch.uint8), i.to(torch.uint8)),
}


@pytest.mark.parametrize("route", [torch.clone, opaque])
@pytest.mark.parametrize("name", USES)
def test_each_use_refuses_what_torch_refuses(name, route, device):
    def function(x, i):
        return USES[name](x, route(i))

    model = ttweave.compile(Function(function), X, 0 * ONE).load(device)
    refused = {assert_like_torch(model, function, X, ONE * i) for i in TRIED}
    assert refused == {True, False}


@pytest.mark.parametrize("level", [0, 2])
def test_each_axis_is_checked_on_the_host_and_once(level):
    def function(x, i, j):
        return x[i, j] + (-x)[i, j] + x[i].sum()

    executable = ttweave.compile(Function(function), X, ONE, ONE, opt_level=level)
    assert [(check.low, check.high) for check in executable.module.entry.checks] == [
        (-3, 2),
        (-4, 3),
    ]
    assert [port.kind for port in executable.module.entry.results] == ["output"]
    assert "clamp_scalar" not in ttnn_ops(executable)
    for i, j in itertools.product(range(-4, 4), range(-5, 5)):
        assert_like_torch(executable, function, X, ONE * i, ONE * j)
    with pytest.raises(CompileError, match=r"aten.index.*input arguments_2 holds the index 4"):
        executable.run(X, ONE, ONE * 4)


def test_users_of_an_index_share_one_check_on_the_device():
    def function(x, i):
        i = opaque(i)
        return F.embedding(i, x) + F.embedding(i, -x) + x.index_select(0, i)

    executable = ttweave.compile(Function(function), X, ONE)
    assert [port.kind for port in executable.module.entry.results] == ["output", "assert"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[x.argmax(0)],
        lambda x, i: x.gather(1, x.topk(2).indices),
        lambda x, i: x[i.clamp(-3, 2)],
        lambda x, i: x.long() // i.clamp(1, 9),
    ],
)
def test_what_cannot_fail_is_not_checked(function):
    executable = ttweave.compile(Function(function), X, ONE)
    assert not executable.module.entry.checks
    assert not any(
        "range" in port.name or "zero" in port.name for port in executable.module.entry.results
    )


@pytest.mark.parametrize("route", [torch.clone, opaque])
@pytest.mark.parametrize(
    "use",
    [lambda x, i: x[ONE, i], lambda x, i: x[0, :1] * (5 // (i - 4)), lambda x, i: x[0, ONE * 9]],
)
def test_a_branch_that_is_not_taken_refuses_nothing(use, route, device):
    def function(x, i, go):
        return torch.cond(go, lambda x, i: use(x, route(i)), lambda x, i: -x[0, :1], (x, i))

    def in_python(x, i, go):
        return use(x, i) if go else -x[0, :1]

    model = ttweave.compile(Function(function), X, ONE, torch.tensor(False)).load(device)
    assert not assert_like_torch(model, in_python, X, ONE * 4, torch.tensor(False))
    assert assert_like_torch(model, in_python, X, ONE * 4, torch.tensor(True))


@pytest.mark.parametrize(
    "function",
    [lambda x: x[ONE, ONE * 4], lambda x: x.long() // 0, lambda x: x[torch.arange(2000)]],
)
def test_what_fails_in_every_call_does_not_compile(function):
    with pytest.raises(CompileError, match=r"out of range|by zero"):
        ttweave.compile(Function(function), X)


@pytest.mark.parametrize(
    ("index", "given"), [(lambda i: i * 65536, 65536), (lambda i: i * 65536 // 2**30 - 2, 32768)]
)
def test_an_index_that_overflows_is_refused_before_the_call(index, given):
    """The first would wrap into range, and the second out of it."""
    executable = ttweave.compile(Function(lambda x, i: x[index(i)]), X, 0 * ONE)
    with pytest.raises(CompileError, match="out of range"):
        executable.run(X, ONE * given)


def test_an_index_from_floats_or_through_a_weight(device):
    renumbered = torch.arange(2000) % 5

    def function(x, i, scale):
        return x[renumbered[i], (scale * 2).floor().int()]

    model = ttweave.compile(Function(function), X, ONE, ONE.float()).load(device)
    for i, scale in itertools.product([2, 3, 1996, 2000], [1.9, 2.0, -2.1, math.inf]):
        assert_like_torch(model, function, X, ONE * i, ONE * scale)


class Cache(torch.nn.Module):
    def __init__(self, route):
        super().__init__()
        self.route = route
        self.register_buffer("keys", torch.zeros(1, 1, 32, 32, dtype=torch.bfloat16))
        self.register_buffer("length", torch.tensor([30]))

    def forward(self, entry, offset):
        self.keys.index_copy_(2, self.route(self.length + offset), entry)
        self.length.add_(1)
        return self.keys.max()


@pytest.mark.parametrize("route", [torch.clone, opaque])
def test_a_write_past_the_end_of_a_cache_changes_no_state(route, device):
    entry, module = torch.ones(1, 1, 1, 32, dtype=torch.bfloat16), Cache(route)
    executable = ttweave.compile(module, entry, 0 * ONE)
    assert writes_in_place(executable)
    model = executable.load(device)
    for fill in (1, 2):
        model.run(np.full(entry.shape, fill), [0])
        module(entry * fill, 0 * ONE)
    for offset in (0, 1, -33):
        with pytest.raises(CompileError, match="out of range: it must be from 0 to 31"):
            model.run(np.full(entry.shape, 9), [offset])
    state = model.read_state()
    np.testing.assert_array_equal(state["keys"].astype(np.float32), module.keys.float())
    np.testing.assert_array_equal(state["length"], module.length)


@pytest.mark.parametrize("route", [torch.clone, opaque])
@pytest.mark.parametrize("mesh", ["1x2", "2x2"])
def test_each_chips_part_is_checked(mesh, route):
    module = Function(lambda ids: F.embedding(route(ids) + 1, X))
    executable = ttweave.compile(module, torch.zeros(4, 2, dtype=torch.int64), mesh=mesh)
    assert bool(executable.module.entry.checks) == (route is torch.clone)
    for row, value in itertools.product(range(4), [1, 2]):
        ids = torch.zeros(4, 2, dtype=torch.int64).index_fill(0, ONE * row, value)
        assert assert_like_torch(executable, module, ids) == (value == 2)


def test_ttir_text_keeps_the_checks():
    def function(x, i):
        return x[ONE, i] * (5 // i)

    text = ttweave.compile(Function(function), X, ONE).ttir
    again = ttweave.compile(text, frontend="ttir")
    assert again.ttir == text
    assert [assert_like_torch(again, function, X, ONE * i) for i in (0, 3, 4)] == [
        True,
        False,
        True,
    ]


def test_verify_seeds_inputs_that_pass_the_checks():
    def function(x, i, j, k):
        return x[i, j + 3] * (5 // k)

    wide = [ONE.repeat(64)] * 3
    assert ttweave.verify(Function(function), X, *wide).agrees


@pytest.mark.parametrize("selected", [1, 3])
def test_a_mask_must_select_one_place_for_each_value(selected):
    class Fill(torch.nn.Module):
        def forward(self, mask, values):
            return torch.zeros(4).index_put([mask], values)

    masks, values = torch.arange(4) < torch.arange(4)[:, None], torch.tensor([5.0, 6.0])
    model = ttweave.compile(Fill(), masks[2], values).load()
    assert model.run(masks[2], values)[0].tolist() == Fill()(masks[2], values).tolist()
    with pytest.raises(RuntimeError, match="shape mismatch"):
        Fill()(masks[selected], values)
    with pytest.raises(ttweave.CompileError, match=r"must select 2 places|out of range"):
        model.run(masks[selected], values)
