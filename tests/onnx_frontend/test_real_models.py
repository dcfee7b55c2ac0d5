"""Pretrained models from Hugging Face, against onnxruntime. Run with `pytest -m slow -s`."""

import numpy as np
import pytest
from onnx_frontend.oracle import floats, run_onnxruntime

import ttweave

pytestmark = pytest.mark.slow

MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A cat sleeps on the warm windowsill.",
    "The kitten is napping in the sun by the window.",
    "Interest rates rose again last quarter.",
]


def tokenize(name, sentences, **settings):
    transformers = pytest.importorskip("transformers")
    return transformers.AutoTokenizer.from_pretrained(name)(
        sentences, return_tensors="np", **settings
    )


def minilm(file):
    path = pytest.importorskip("huggingface_hub").hf_hub_download(MINILM, f"onnx/{file}")
    tokens = tokenize(MINILM, SENTENCES, padding="max_length", max_length=32)
    return path, [tokens[name] for name in ("input_ids", "attention_mask", "token_type_ids")]


def export(name, dynamo, folder):
    torch, transformers = map(pytest.importorskip, ["torch", "transformers"])
    settings = {}
    if name == "microsoft/resnet-50":
        model = transformers.AutoModelForImageClassification.from_pretrained(name)
        inputs = {"pixel_values": floats(1, 3, 224, 224)}
    elif name == "openai/whisper-tiny":
        model = transformers.WhisperModel.from_pretrained(name).encoder
        inputs = {"input_features": floats(1, 80, 3000)}
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(name)
        inputs, settings = dict(tokenize(name, [" ".join(SENTENCES)])), {"use_cache": False}

    class FirstOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *tensors):
            return self.model(**dict(zip(inputs, tensors, strict=True)), **settings)[0]

    examples = tuple(map(torch.from_numpy, inputs.values()))
    torch.onnx.export(
        FirstOutput().eval(), examples, folder / "model.onnx", dynamo=dynamo, verbose=False
    )
    return folder / "model.onnx", list(inputs.values())


def compile_and_compare(path, inputs, folder, device="host"):
    """The error, as a share of the result's norm."""
    ttweave.compile(path, *inputs).save(folder / "model.ttnn")
    result = ttweave.load(folder / "model.ttnn", device=device).run(*inputs)[0]
    expected = run_onnxruntime(path, *inputs)[0]
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
    print(f"error {error:.1e}")
    return error


checked_or_not = pytest.mark.parametrize(
    "check", [pytest.param(False, id="host"), pytest.param(True, id="mock", marks=pytest.mark.mock)]
)


def assert_runs(path, inputs, folder, check, tolerance):
    if check:
        ttweave.compile(path, *inputs).save(folder / "model.ttnn")
        ttweave.check(folder / "model.ttnn")  # raises on whatever TT-NN rejects
    else:
        assert compile_and_compare(path, inputs, folder) < tolerance


# In the quantised model, a last-bit difference can move an activation by a whole step.
@checked_or_not
@pytest.mark.parametrize(
    ("file", "tolerance"), [("model.onnx", 1e-5), ("model_quantized.onnx", 5e-2)]
)
def test_minilm(file, tolerance, check, tmp_path):
    assert_runs(*minilm(file), tmp_path, check, tolerance)


@pytest.mark.simulator
def test_minilm_on_the_simulator(tmp_path):
    assert compile_and_compare(*minilm("model.onnx"), tmp_path, "ttnn") < 1e-2


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((name, dynamo), id=f"{name}-{'dynamo' if dynamo else 'torchscript'}")
        for name in ("microsoft/resnet-50", "distilbert/distilgpt2", "openai/whisper-tiny")
        for dynamo in (False, True)
    ],
)
def exported(request, tmp_path_factory):
    return export(*request.param, tmp_path_factory.mktemp("export"))


@checked_or_not
@pytest.mark.filterwarnings("ignore")
def test_torch_exports(exported, check, tmp_path):
    assert_runs(*exported, tmp_path, check, 1e-5)
