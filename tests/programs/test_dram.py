"""DRAM is counted at compile time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from programs.test_entry_points import Method, holder
from torch import nn

import ttweave
from ttweave import CompileError
from ttweave.device_ir.memory import footprint

TILE = 4096


def test_each_part_is_counted_in_whole_tiles():
    module = holder(total=torch.zeros(40, 40))
    module.layer = nn.Linear(40, 40, bias=False)
    module.scale = nn.Parameter(torch.rand(40, 40))
    step = Method(module, lambda m, x: m.total.add_(m.layer(x) * m.scale).sin())
    found = footprint(ttweave.compile(step, torch.ones(40, 40), opt_level=1).module)
    assert (found.weights, found.prepared, found.state) == (4 * TILE,) * 3
    assert 8 * TILE <= found.activations <= 12 * TILE


def layers(count):
    """Of 4.3 GB each, and without values."""
    with torch.device("meta"):
        stack = nn.Sequential(*(nn.Linear(1 << 15, 1 << 15, bias=False) for _ in range(count)))
        return stack, torch.ones(32, 1 << 15)


def test_weights_that_cannot_fit_are_refused_with_the_ways_out():
    cause = r"needs 1\d\.\d\d GB of DRAM, but a Wormhole_b0 chip has 12\.84 GB: 12\.88 GB of prep"
    with pytest.raises(CompileError, match=cause) as refusal:
        ttweave.compile(*layers(3), arch="wormhole")
    assert all(way in str(refusal.value) for way in ("--precision bfp8", "--mesh", "--arch"))
    ttweave.compile(*layers(3), arch="wormhole", precision="bfp8")
    ttweave.compile(*layers(3), arch="blackhole")


def test_activations_count_once_for_all_entry_points():
    def entry(function, rows):
        return function, jax.ShapeDtypeStruct((rows, 1 << 15), np.float32)

    ttweave.compile({"sin": entry(jnp.sin, 100_000), "cos": entry(jnp.cos, 100_000)})
    with pytest.raises(CompileError, match=r"(?s)52\.43 GB of peak activations.*smaller inputs"):
        ttweave.compile({"sin": entry(jnp.sin, 32), "cos": entry(jnp.cos, 200_000)})
