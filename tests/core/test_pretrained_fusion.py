"""Hugging Face models at `--precision bf16`: what is fused, and how accurate it is."""

import re

import numpy as np
import pytest
from onnx_frontend import test_real_models as onnx_models
from onnx_frontend.oracle import run_onnxruntime
from stablehlo_frontend.test_networks import row_cosines
from support import kernels

import ttweave

pytestmark = pytest.mark.slow

# What a spelled-out softmax, norm or activation would leave behind.
PIECES = {"softmax", "exp", "rsqrt", "sqrt", "erf", "erfc", "sigmoid", "gelu", "silu", "divide"}

# Attentions, norms, and activations inside a product or convolution, by each architecture.
ARCHITECTURES = {
    "microsoft/resnet-50": (0, 0, 33),  # the other 16 follow a residual sum
    "google/vit-base-patch16-224": (12, 25, 12),
    "distilbert/distilbert-base-uncased": (6, 14, 7),
    "openai-community/gpt2": (12, 25, 12),
    "google-t5/t5-small": (18, 32, 12),
    "openai/whisper-tiny": (12, 22, 10),
    "HuggingFaceTB/SmolLM2-135M-Instruct": (30, 61, 30),
}
EXPORTED = {
    "microsoft/resnet-50": (0, 0, 33),
    "distilbert/distilgpt2": (6, 13, 6),
    "openai/whisper-tiny": (4, 9, 6),
}


def fused(executable):
    found = kernels(executable)
    assert not PIECES & found.keys()
    norms = sum(count for op, count in found.items() if "norm" in op)
    main = executable.ttnn.partition("func.func @main(")[2]
    activations = len(re.findall(r'"ttnn\.(?:linear|matmul|conv2d)".*activation = ', main))
    regions = executable.module.entry.regions.items()
    activations += sum(count for text, count in regions if re.search("activation=[a-z]", text))
    return found["attend"], norms, activations


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_from_torch(name):
    from torch_frontend.test_pretrained import BENCHMARK

    assert (
        fused(ttweave.compile(*BENCHMARK["pretrained"](name), precision="bf16"))
        == ARCHITECTURES[name]
    )


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", EXPORTED)
def test_from_onnx(name, dynamo, tmp_path):
    path, inputs = onnx_models.export(name, dynamo, tmp_path)
    assert fused(ttweave.compile(path, *inputs, precision="bf16")) == EXPORTED[name]


def assert_accurate(model, inputs, expected, device):
    """Planning memory must cost no accuracy."""
    lowest = {}
    for level in (2, 1):
        executable = ttweave.compile(model, *inputs, precision="bf16", opt_level=level)
        result = executable.load(device).run(*map(np.asarray, inputs))[0]
        lowest[level] = row_cosines(result, expected).min()
        print(f"-O{level}: lowest cosine of a row {lowest[level]:.5f}", flush=True)
    assert min(lowest.values()) > 0.999
    assert 1 - lowest[2] < 1.5 * (1 - lowest[1])
    return executable


def test_minilm(device):
    path, inputs = onnx_models.minilm("model.onnx")
    executable = assert_accurate(path, inputs, run_onnxruntime(path, *inputs)[0], device)
    assert fused(executable) == (6, 13, 6)


def test_resnet18(device):
    import torch
    from torch_frontend.test_pretrained import resnet18

    torch.manual_seed(0)
    model, images = resnet18(), torch.nn.functional.interpolate(torch.randn(2, 3, 14, 14), 224)
    assert_accurate(model, [images], model(images).detach().numpy(), device)
