"""What the tests of several chips share."""

import contextlib
import math

import jax
import numpy as np
import pytest
from support import ttnn_ops

import ttweave

COMMUNICATING = ("all_gather", "all_reduce", "reduce_scatter")


def jax_mesh(**sizes):
    devices = jax.devices("cpu")[: math.prod(sizes.values())]
    return jax.sharding.Mesh(np.reshape(devices, [*sizes.values()]), tuple(sizes))


@contextlib.contextmanager
def spelled(partitioner):
    before = jax.config.jax_use_shardy_partitioner
    jax.config.update("jax_use_shardy_partitioner", partitioner == "shardy")
    try:
        yield
    finally:
        jax.config.update("jax_use_shardy_partitioner", before)


both_spellings = pytest.mark.parametrize("partitioner", ["shardy", "gspmd"])


def traffic(executable):
    """The ops of one call that move data between chips."""
    return {name: count for name, count in ttnn_ops(executable).items() if name in COMMUNICATING}


def own_shapes(executable):
    """The shape of each input on one chip, by name."""
    tensors = executable.module.entry.inputs
    ports = [port for port in executable.module.entry.arguments if port.slot is not None]
    return {port.name: tensors[port.slot].spec.shape for port in ports}


def assert_reads_back(executable, *arrays):
    again = ttweave.compile(executable.ttir, frontend="ttir")
    assert again.module.mesh == executable.module.mesh
    assert traffic(again) == traffic(executable)
    for actual, wanted in zip(again.run(*arrays), executable.run(*arrays), strict=True):
        np.testing.assert_array_equal(actual, wanted)
