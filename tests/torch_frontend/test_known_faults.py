"""Small graphs that other compilers got wrong, as Torch spells them."""

import pytest
import torch
from torch import tensor
from torch.nn import functional as F
from torch_frontend.comparing import Function, arrays, assert_same

import ttweave

int32 = lambda *numbers: tensor(numbers, dtype=torch.int32)  # noqa: E731
TABLE = 1000.25 + torch.arange(8.0).view(4, 2)
WIDE = torch.arange(3 * 494, dtype=torch.int32).view(3, 494)
PAIR = tensor([1.0, 2]), tensor([10.0, 20])


def _two_destinations(x):
    first, second = torch.empty(2), torch.empty(2)
    return torch.add(x, 1, out=first), torch.mul(x, 3, out=second)


def _uneven_pool(x):
    pooled = F.max_pool2d(F.pad(x, (0, 1, 0, 1), value=-torch.inf), 3, 2)
    return pooled[0, 0, ::27, ::27].diagonal(), tensor(pooled.shape)


FAULTS = {
    "lost axis": (lambda x: x.sum(-2, True), [torch.ones(100, 100)], torch.full((1, 100), 100.0)),
    "integer sum": (
        lambda a, b: (a.sum(), b.sum()),
        [int32(6400, 1600, 400), int32(16777216, 1)],
        (8400, 16777217),
    ),
    "wide constant": (lambda x: x.clamp(1, 2**63 - 1), [tensor([0, 0])], tensor([1, 1])),
    "booleans": (
        lambda a, b: (a.byte() | b.byte()) != 0,
        [tensor([True, True, False, False]), tensor([True, False, True, False])],
        tensor([True, True, True, False]),
    ),
    "argmax": (torch.argmax, [int32(49406, 320, 1125, 49407)], 3),
    "integer gather": (lambda x, i: x.gather(0, i), [tensor([1900]), tensor([0])], tensor([1900])),
    "float gather": (
        lambda x, i: (F.embedding(i, x), x[i]),
        [TABLE, tensor([3, 0])],
        [tensor([[1006.25, 1007.25], [1000.25, 1001.25]])] * 2,
    ),
    "scatter, window first": (
        lambda x, i, updates: x.index_copy(1, i, updates),
        [torch.zeros_like(WIDE), 493 - torch.arange(494), WIDE],
        WIDE.flip(1),
    ),
    "scatter, repeats": (
        lambda i, x: (torch.zeros(2).scatter_add(0, i, x), torch.zeros(2).index_put((i,), x, True)),
        [tensor([0, 0, 1]), tensor([1.0, 2, 3])],
        [tensor([3.0, 3])] * 2,
    ),
    "padding in a reduction": (
        lambda x: x.exp().sum(),
        [torch.zeros(1, 10).bfloat16()],
        tensor(10).bfloat16(),
    ),
    "returned broadcast": (
        lambda x: x.expand(2, 4),
        [tensor([[1.0], [2]])],
        tensor([[1.0] * 4, [2] * 4]),
    ),
    "uneven pool padding": (
        _uneven_pool,
        [torch.arange(56.0 * 56).view(1, 1, 56, 56)],
        (tensor([114.0, 3135]), tensor([1, 1, 28, 28])),
    ),
    "pad into pool": (
        lambda x: F.max_pool2d(F.pad(x, (1, 1, 1, 1), value=5), 2),
        [tensor([[[[1.0, 2], [3, 9]]]])],
        tensor([[[[5.0, 5], [5, 9]]]]),
    ),
    "negative pad": (lambda x: F.pad(x, (-1, 1)), [int32(1, 2, 3)], int32(2, 3, 0)),
    "negative step": (lambda x: x.flip(0)[:9:3], [torch.arange(10)], tensor([9, 6, 3])),
    "dropped attribute": (
        lambda a, b: [op(a, b, alpha=3) for op in (torch.add, torch.sub, torch.rsub)],
        PAIR,
        [tensor([31.0, 62]), tensor([-29.0, -58]), tensor([7.0, 14])],
    ),
    "scalar on the left": (lambda x: 2 / x, [tensor([1, 4, 8])], tensor([2, 0.5, 0.25])),
    "remainder's sign": (lambda a, b: (a % b, a.fmod(b)), [tensor(-7), tensor(3)], (2, -1)),
    "merged buffers": (_two_destinations, PAIR[:1], (tensor([2.0, 3]), tensor([3.0, 6]))),
}


@pytest.mark.parametrize("kind", FAULTS)
def test_right_value(kind, device):
    function, inputs, expected = FAULTS[kind]
    program = ttweave.compile(Function(function), *inputs).load(device)
    assert_same(program.run(*arrays(inputs)), expected, rtol=0, atol=0)


def test_padding_in_a_cache(device):
    def fill(module, rows):
        module.cache[:, :, :28] = rows
        return module.cache.sum()

    rows = torch.ones(1, 1, 28, 32)
    module = Function(fill, cache=torch.full((1, 1, 32, 32), 7.0))
    program = ttweave.compile(module, rows).load(device)
    program.run(rows.numpy())
    assert program.read_state()["cache"][0, 0].tolist() == [[1] * 32] * 28 + [[7] * 32] * 4


def test_write_then_read(device):
    def fill(x):
        cache = torch.zeros(2, 4)
        cache[:1] = x
        return cache.repeat(2, 1)

    program = ttweave.compile(Function(fill), torch.ones(1, 4)).load(device)
    for number in (3.0, 5.0):
        (result,) = program.run(torch.full((1, 4), number).numpy())
        assert result[:, 0].tolist() == [number, 0, number, 0]


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
@pytest.mark.parametrize("reduce", ["amax", "amin"])
def test_an_extremum_is_scattered_without_what_was_there(reduce, dtype, device):
    def scattered(x, index):
        return x.scatter_reduce(1, index, -x, reduce, include_self=False)

    inputs = tensor([[3, -5, 2], [7, 1, -9]]).to(dtype), tensor([[0, 0, 1], [2, 2, 1]])
    program = ttweave.compile(Function(scattered), *inputs).load(device)
    assert_same(program.run(*arrays(inputs)), scattered(*inputs), rtol=0, atol=0)
