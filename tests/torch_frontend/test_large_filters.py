"""Filters that are too long, wide or sparse for TT-NN's kernel, or nearly so, against float64."""

import copy
import math

import pytest
import torch
from accuracy import BOUND, error
from random_graphs import check
from torch.nn import Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d
from torch_frontend.comparing import arrays

import ttweave
from ttweave.device_ir import ops

LAYERS = {
    "spectrogram": (lambda: Conv1d(1, 1026, 1024, 256), [8192]),
    "transposed": (lambda: ConvTranspose1d(320, 1, 640, 160), [96]),
    "depthwise row": (lambda: Conv1d(8192, 8192, 4, padding=3, groups=8192), [16]),
    "many channels": (lambda: Conv2d(2048, 32, 3, padding=1), [4, 4]),
    "very many channels": (lambda: Conv2d(10_240, 32, 3, padding=1), [4, 4]),
    "very many filters": (lambda: Conv2d(32, 10_240, 3, padding=1), [4, 4]),
    "tall filter": (lambda: Conv2d(64, 32, (63, 1)), [70, 4]),
    "large square": (lambda: Conv2d(32, 32, 31, padding=12), [12, 12]),
    "large patches": (lambda: Conv2d(3, 64, 64, 64), [128, 128]),
    "long filter": (lambda: Conv1d(2, 4, 4097, padding=100), [4000]),
    "far dilated": (lambda: Conv1d(64, 32, 3, dilation=4096), [8300]),
    "transposed square": (lambda: ConvTranspose2d(21, 8, 32, 16, 8), [6, 6]),
    "transposed depthwise": (lambda: ConvTranspose1d(40, 40, 25, 12, groups=40), [20]),
    "longer depthwise row": (lambda: Conv1d(1024, 1024, 31, padding=15, groups=1024), [40]),
    "very long depthwise row": (lambda: Conv1d(4, 4, 1025, groups=4), [1100]),
    "depthwise square": (lambda: Conv2d(4096, 4096, 3, padding=1, groups=4096), [5, 5]),
    "large depthwise square": (lambda: Conv2d(256, 256, 21, padding=10, groups=256), [8, 8]),
    "groups": (lambda: Conv2d(2048, 2048, 3, padding=1, groups=32), [4, 4]),
    "groups of long filters": (lambda: Conv1d(256, 256, 128, padding=64, groups=4), [50]),
}
each_layer = pytest.mark.parametrize("name", LAYERS)
both_types = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)


def compiled(name, dtype, **options):
    """The weights have a mean, so that a running sum outgrows its terms."""
    make, pixels = LAYERS[name]
    layer = make().requires_grad_(False)
    layer.weight += layer.weight.std() / 2
    x = torch.randn(1, layer.in_channels, *pixels, dtype=dtype)
    return layer.to(dtype), x, ttweave.compile(layer, x, **options)


@both_types
@each_layer
def test_values(name, dtype, device):
    layer, x, executable = compiled(name, dtype)
    model, exact = executable.load(device), copy.deepcopy(layer).double()
    errors = [error(model.run(*arrays(y))[0], exact(y.double()).numpy()) for y in (x, x + 1)]
    print(" ".join(f"{each:.2%}" for each in errors))
    assert max(errors) < BOUND


@pytest.mark.mock
@pytest.mark.many_kernels
@both_types
@each_layer
def test_fits_the_smallest_chip(name, dtype):
    assert check(compiled(name, dtype, arch="wormhole")[2], quick=True).ops


@pytest.mark.parametrize("name", [name for name in LAYERS if "depthwise" in name] + ["groups"])
def test_a_grouped_filter_stays_small(name):
    """TT-NN would fill it with zeros, to a weight for each channel and each filter."""
    module = compiled(name, torch.bfloat16)[2].module
    steps = [step for program in module.programs.values() for step in program.instructions]
    dense = [step.outputs[0].spec.shape for step in steps if step.op is ops.PREPARE_WEIGHTS]
    assert sum(map(math.prod, dense)) <= 1 << 24
