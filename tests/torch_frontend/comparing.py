"""Compares a compiled module with the module itself, in eager Torch."""

import copy

import torch
from torch.utils import _pytree as pytree

import ttweave
from ttweave.frontends.torch.arrays import to_array, to_tensor


class Function(torch.nn.Module):
    """A module of one function. With buffers, the function gets the module first."""

    def __init__(self, function, **buffers):
        super().__init__()
        self.function, self.stateful = function, bool(buffers)
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)

    def forward(self, *args):
        return self.function(self, *args) if self.stateful else self.function(*args)


def arrays(*inputs):
    return [to_array(leaf) for leaf in pytree.tree_leaves(inputs) if torch.is_tensor(leaf)]


def assert_same(results, expected, **tolerance):
    leaves = [torch.as_tensor(leaf) for leaf in pytree.tree_leaves(expected) if leaf is not None]
    torch.testing.assert_close([*map(to_tensor, results)], leaves, equal_nan=True, **tolerance)


def agrees(model, *inputs, calls=1, source=None, **options):
    """Runs both `calls` times. `source` is what to compile, if not the model itself."""
    model = model if isinstance(model, torch.nn.Module) else Function(model)
    executable = ttweave.compile(source or model, *inputs, **options)
    reference = copy.deepcopy(model)
    for _ in range(calls):
        with torch.no_grad():
            assert_same(executable.run(*arrays(inputs)), reference(*copy.deepcopy(inputs)))
    return executable


def saved(model, path, *args, kwargs=None, **export_options):
    model = model if isinstance(model, torch.nn.Module) else Function(model)
    torch.export.save(torch.export.export(model, args, kwargs, **export_options), path)
    return path
