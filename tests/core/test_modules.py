"""A module of several entries, over one pool of weights and state."""

from dataclasses import replace

import jax
import numpy as np
from support import assert_agrees, sample

import ttweave
from ttweave.binary.modules import decode_module, encode_module
from ttweave.runtime import Model
from ttweave.runtime.session import Session

W = jax.numpy.asarray(sample((4000, 40), np.float32))


def test_entries_share_weights_state_and_cached_results(device, constants_as_weights):
    total = jax.new_ref(np.zeros((1, 40), np.float32))

    def main(x):
        total[...] += x * jax.numpy.tanh(W).max(0)
        return total[...]

    def undo(x):
        total[...] -= x * jax.numpy.tanh(W).max(0)
        return total[...]

    x = sample((1, 40), np.float32)
    first, second = ttweave.compile(main, x), ttweave.compile(undo, x)
    assert first.binary != second.binary
    first.module.add(replace(second.module.entry, name="undo"))
    module = decode_module(encode_module(first.module), "the module")
    assert [program.name for program in module.entries] == ["main", "undo"]

    model = Model(module, first.weights, device)
    pool = model._pool
    sessions = {p.name: Session(module, p, first.weights, pool) for p in module.entries}
    for function in (main, main, undo, main):
        assert_agrees(sessions[function.__name__].run([x])[0], function(x), 1e-3)
    assert len(pool.weights) == len(first.weights) - len(pool.state) > 0
    assert sessions["main"].steady[1] == sessions["undo"].steady[1] != {}
