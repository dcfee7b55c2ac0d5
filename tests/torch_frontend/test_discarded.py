"""A 64-bit integer that overflows fails the run only if something uses it."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import ttweave
from ttweave import CompileError

POSITIONS = torch.arange(8)
LARGE = 1 << 20


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, p):
        return self.function(p)


def logarithm(p):
    """Minus infinity, as an integer, at position 0."""
    return torch.log(p.float()).long()


def buckets(p):
    """The shape of T5's relative positions."""
    far = 4 + (torch.log(p.float() / 4) / np.log(32) * 4).long()
    return torch.where(p < 4, p, torch.minimum(far, torch.full_like(far, 7)))


def overwritten(p):
    return logarithm(p).index_put((p[:1],), p[3:4])


# Each uses none of the bad elements for POSITIONS, and some for POSITIONS in reverse.
DISCARDING = {
    "where": lambda p: torch.where(POSITIONS < 4, p, logarithm(p)),
    "chain": lambda p: torch.where(POSITIONS > 0, (logarithm(p) * 3 - p).abs() + 1, p),
    "two_uses": lambda p: torch.where(POSITIONS > 0, logarithm(p) + logarithm(p) * 2, 0),
    "masked_fill": lambda p: logarithm(p).masked_fill(POSITIONS < 1, 0),
    "moves": lambda p: torch.where(
        POSITIONS.view(2, 4).T.flip(0) > 0, logarithm(p).view(2, 4).T.flip(0), -1
    ),
    "broadcast": lambda p: torch.where(POSITIONS[:, None] * p[1:4] > 0, logarithm(p)[:, None], 9),
    "joined": lambda p: F.pad(torch.cat([p, logarithm(p)]), (1, 1))[10:],
    "slice": lambda p: logarithm(p)[1::2],
    "rows": lambda p: torch.where(POSITIONS[::2] > 0, logarithm(p).view(4, 2).sum(1), 0),
    "mask": lambda p: logarithm(p) * (POSITIONS + p > 0),
    "and": lambda p: (POSITIONS + p > 0) & (logarithm(p) > 0),
    "lookup": lambda p: logarithm(p)[p.clamp(1, 7)],
    "gather": lambda p: logarithm(p).view(2, 4).gather(1, p.view(2, 4).clamp(1, 3)),
    "float": lambda p: torch.where(POSITIONS > 0, logarithm(p).float() * 0.5, 0.0),
    "branch": lambda p: torch.cond(
        p[0] > 0, lambda p: logarithm(p).cumsum(0), lambda p: p.clone(), (p,)
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", DISCARDING)
def test_only_an_element_that_is_used_fails_the_run(name, device):
    model = ttweave.compile(Function(DISCARDING[name]), POSITIONS).load(device)
    np.testing.assert_array_equal(model.run(POSITIONS)[0], DISCARDING[name](POSITIONS))
    with pytest.raises(CompileError, match="exceeds the 32 bits"):
        model.run(POSITIONS.flip(0))


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize(
    "function",
    [
        lambda p: torch.where(p < 4, p, logarithm(p)),
        lambda p: torch.where(p > 1, p, (p * LARGE * 1024 + 5) // 3),
        buckets,
        overwritten,
    ],
)
def test_a_condition_on_the_data_discards(function, level, device):
    model = ttweave.compile(Function(function), POSITIONS, opt_level=level).load(device)
    np.testing.assert_array_equal(model.run(POSITIONS)[0], function(POSITIONS))


@pytest.mark.parametrize(
    "function",
    [
        lambda p: torch.where(logarithm(p) > 0, logarithm(p), 0),
        lambda p: (logarithm(p) > 0) & (logarithm(p) > 1),
        lambda p: (torch.where(p > 0, logarithm(p), 0), logarithm(p)),
        lambda p: torch.where(p > 0, logarithm(p).flip(0), 0),
        lambda p: torch.where(p > 0, logarithm(p).cumsum(0), 0),
        lambda p: torch.where(p > 0, logarithm(p).sum(), 0),
    ],
)
def test_an_element_that_counts_by_another_route_fails_the_run(function):
    with pytest.raises(CompileError, match="exceeds the 32 bits"):
        ttweave.compile(Function(function), POSITIONS).run(POSITIONS)
