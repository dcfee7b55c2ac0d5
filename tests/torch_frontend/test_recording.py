"""Programs that are recorded on real tensors, and the complex arithmetic of rotary embeddings."""

import pytest
import torch
from torch_frontend.comparing import Function, agrees, arrays, assert_same

import ttweave
from ttweave.frontends.torch.recording import Recording


def recorded(function, x):
    recording = Recording({"x": x}, {})
    with recording.running():
        y = function(x)
    return ttweave.compile(recording.program({"y": y}), frontend="torch")


def with_a_literal(x):
    total = torch.tensor([1.0, 2.0, 3.0])
    total += x
    return total * int(torch.arange(4).sum())


def from_a_length(x):
    start = x.argmax()
    return torch.arange(start, start + 3) * x


@pytest.mark.parametrize("function", [with_a_literal, from_a_length, lambda x: x.split(2)[1].exp()])
def test_a_recording_holds_for_other_values(function):
    executable = recorded(function, torch.tensor([3.0, 2, 1]))
    for x in (torch.tensor([1.0, 5, 2]), torch.tensor([0.0, 1, 2])):
        assert_same(executable.run(*arrays(x)), function(x))


@pytest.mark.parametrize("read", [float, torch.Tensor.tolist, lambda x: x.numpy().item()])
def test_reading_a_value_that_varies_is_refused(read):
    def function(x):
        copy = torch.zeros(3)
        copy[1:] = x[1:]
        return x * read(copy[2])

    with pytest.raises(ttweave.CompileError, match=r"test_recording.py.*reads a tensor's value"):
        recorded(function, torch.ones(3))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_call_that_would_take_another_branch_fails(sign):
    def function(x):
        return x + 1 if x.sum() > 0 else x - 1

    x = sign * torch.ones(3)
    executable = recorded(function, x)
    assert_same(executable.run(*arrays(2 * x)), function(2 * x))
    with pytest.raises(ttweave.CompileError, match="takes another branch"):
        executable.run(*arrays(-x))


def test_a_rotation_in_complex_numbers():
    def rotated(x, angles):
        turns = (torch.polar(torch.ones_like(angles), angles) * 1.5).to(x.device)
        pairs = torch.view_as_complex(x.reshape(2, 3, 4, 2))
        return torch.view_as_real(pairs * turns[1:, None].unsqueeze(-1).view(2, 1, 4)).flatten(2)

    agrees(rotated, torch.randn(2, 3, 8), torch.randn(3, 4))
    with pytest.raises(ttweave.CompileError, match="complex"):
        ttweave.compile(Function(torch.view_as_complex), torch.ones(3, 2))
