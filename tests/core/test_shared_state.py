"""`share_state` between a model that writes a buffer and one that only reads it."""

import numpy as np
import pytest
import torch
from support import assert_agrees

import ttweave


class Memory(torch.nn.Module):
    def __init__(self, initial, step):
        super().__init__()
        self.register_buffer("kept", initial.clone())
        self.step = step

    def forward(self, x):
        return self.step(self.kept, x)


def write(kept, x):
    return kept.add_(x) + 0


def read(kept, x):
    return (kept * 2).neg() + x * kept


def compiled(initial):
    return [ttweave.compile(Memory(initial, step), initial + 2) for step in (write, read)]


@pytest.mark.parametrize("reader_first", [False, True])
@pytest.mark.parametrize("initial", [torch.arange(64.0).reshape(2, 32)])
def test_a_reader_sees_what_the_writer_wrote(initial, reader_first, device):
    executables = compiled(initial)
    first = executables[reader_first].load(device)
    second = executables[not reader_first].load(device, share_state=first)
    writer, reader = (second, first) if reader_first else (first, second)
    kept, x = initial.clone(), initial + 3
    for _ in range(3):
        assert_agrees(reader.run(x.numpy())[0], read(kept, x).numpy())
        assert_agrees(writer.run(x.numpy())[0], write(kept, x).numpy())
    writer.reset_state()
    assert_agrees(reader.run(x.numpy())[0], read(initial, x).numpy())
    writer.write_state({"kept": np.asarray(x)})
    assert_agrees(reader.run(x.numpy())[0], read(x, x).numpy())


def test_a_buffer_of_another_shape_is_refused():
    writer, reader = compiled(torch.rand(2, 32))[0], compiled(torch.rand(3, 32))[1]
    with pytest.raises(ttweave.CompileError, match="kept has another shape or type"):
        reader.load(share_state=writer.load())
