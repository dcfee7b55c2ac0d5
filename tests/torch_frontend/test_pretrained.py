"""Pretrained models from Hugging Face, against eager Torch."""

import runpy
from collections import OrderedDict
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch_frontend.comparing import arrays, assert_same

import ttweave

transformers = pytest.importorskip("transformers")
ROOT = Path(__file__).parents[2]
BENCHMARK = runpy.run_path(str(ROOT / "benchmarks/torch_import.py"))


@pytest.mark.slow
@pytest.mark.parametrize("name", BENCHMARK["MODELS"])
def test_agrees_on_the_host(name):
    model, keywords = BENCHMARK["pretrained"](name)
    results = ttweave.compile(model, keywords).run(*arrays(keywords))
    with torch.no_grad():
        expected = model(**keywords)
    print(f"{name}: logits within {abs(results[0] - expected.logits.numpy()).max():.0e}")
    assert_same(results, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
@pytest.mark.mock
@pytest.mark.parametrize("name", BENCHMARK["MODELS"])
def test_passes_on_the_mock_device(name, tmp_path):
    ttweave.compile(*BENCHMARK["pretrained"](name)).save(tmp_path / "model.ttnn")
    assert ttweave.check(tmp_path / "model.ttnn")
    (tmp_path / "model.safetensors").unlink()


class Residual(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        stride = width // inputs
        self.conv1, self.bn1 = (
            nn.Conv2d(inputs, width, 3, stride, 1, bias=False),
            nn.BatchNorm2d(width),
        )
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        shrink = nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential(*shrink * (stride > 1))

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18():
    """With timm's names for the weights; timm itself would need torchvision."""
    stages = enumerate(pairwise([64, 64, 128, 256, 512]), 1)
    model = nn.Sequential(OrderedDict(
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False), bn1=nn.BatchNorm2d(64), act1=nn.ReLU(),
        maxpool=nn.MaxPool2d(3, 2, 1),
        **{f"layer{n}": nn.Sequential(Residual(a, b), Residual(b, b)) for n, (a, b) in stages},
        pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(512, 1000),
    ))  # fmt: skip
    path = transformers.utils.cached_file("timm/resnet18.a1_in1k", "model.safetensors")
    model.load_state_dict(load_file(path))
    return model.eval()


@pytest.mark.slow
def test_resnet18_gives_the_top_class_of_torch(device):
    model, image = resnet18(), nn.functional.interpolate(torch.randn(1, 3, 14, 14), 224)
    (logits,) = ttweave.compile(model, image).load(device).run(image.numpy())
    expected = model(image).detach().numpy()
    print(f"class {logits.argmax()}, logits within {abs(logits - expected).max():.0e}")
    assert logits.argmax() == expected.argmax()
