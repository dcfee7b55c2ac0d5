"""`share_state` between a model that writes a buffer and one that only reads it."""

import jax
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
@pytest.mark.parametrize(
    "initial",
    [
        torch.arange(64.0).reshape(2, 32),
        torch.zeros(40),
        torch.ones(40),
        torch.zeros(()),
        torch.zeros(3, dtype=torch.int64),
    ],
    ids=["numbers", "zeros", "ones", "scalar", "integers"],
)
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


def test_a_reader_that_rests_on_the_value_is_refused_until_it_writes_too():
    writer, reader = compiled(torch.arange(3))
    with pytest.raises(ttweave.CompileError, match=r"kept is state in one model.*add_\(0\)"):
        reader.load(share_state=writer.load())
    both = Memory(torch.arange(3), lambda kept, x: read(kept.add_(0), x))
    x, first = np.array([1, 2, 3]), writer.load()
    second = ttweave.compile(both, torch.tensor(x)).load(share_state=first)
    (kept,) = first.run(x)
    assert_agrees(second.run(x)[0], -2 * kept + x * kept)


def test_a_jax_function_sees_a_ref_that_another_one_wrote():
    total, x = jax.new_ref(np.int32(0)), np.int32(3)

    def add(x):
        total[...] += x

    writer = ttweave.compile(add, x).load()
    reader = ttweave.compile(lambda x: x * total[...], x).load(share_state=writer)
    writer.run(x)
    assert reader.run(x)[0] == 9


def test_a_buffer_of_another_shape_is_refused():
    writer, reader = compiled(torch.rand(2, 32))[0], compiled(torch.rand(3, 32))[1]
    with pytest.raises(ttweave.CompileError, match="kept has another shape or type"):
        reader.load(share_state=writer.load())
