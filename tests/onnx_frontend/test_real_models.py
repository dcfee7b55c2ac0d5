"""Pretrained models from Hugging Face, against onnxruntime. Run with `pytest -m slow -s`."""

import numpy as np
import onnx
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


def distance(result, expected):
    """As a share of the expected result's norm."""
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


def error_on(device, path, inputs):
    result = ttweave.compile(path, *inputs).load(device).run(*inputs)[0]
    error = distance(result, run_onnxruntime(path, *inputs)[0])
    print(f"error {error:.1e}")
    return error


def check(path, inputs, folder):
    """Raises on whatever TT-NN rejects."""
    ttweave.compile(path, *inputs).save(folder / "model.ttnn")
    ttweave.check(folder / "model.ttnn")


def test_minilm(device):
    assert error_on(device, *minilm("model.onnx")) < (1e-5 if device == "host" else 1e-2)


@pytest.mark.mock
@pytest.mark.parametrize("file", ["model.onnx", "model_quantized.onnx"])
def test_minilm_passes_the_check(file, tmp_path):
    check(*minilm(file), tmp_path)


def test_quantised_minilm_follows_one_of_onnxruntimes_results():
    """A last-bit difference can move an activation by a whole step, which later layers amplify.
    So onnxruntime's result depends on whether it optimises the graph."""
    path, inputs = minilm("model_quantized.onnx")
    (result,) = ttweave.compile(path, *inputs).run(*inputs)
    plain, optimized = (run_onnxruntime(path, *inputs, optimize=flag)[0] for flag in (False, True))
    errors = distance(result, plain), distance(result, optimized)
    print(
        "plain {:.1e}, optimised {:.1e}, between them {:.1e}".format(
            *errors, distance(optimized, plain)
        )
    )
    assert min(errors) < 5e-2


def test_quantised_minilm_between_roundings():
    """Each stretch starts from onnxruntime's quantised activations, so nothing is amplified."""
    path, inputs = minilm("model_quantized.onnx")
    model = onnx.load(path)
    roundings = [node for node in model.graph.node if node.op_type == "DynamicQuantizeLinear"]
    names = [name for node in roundings for name in node.output]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    expected = run_onnxruntime(model, *inputs)
    for name in names:
        model.graph.input.add(name=f"{name} given")
    for node in model.graph.node:
        node.input[:] = [f"{name} given" if name in names else name for name in node.input]
    inputs += expected[1:]
    results = ttweave.compile(model, *inputs).run(*inputs)
    print(f"error {distance(results[0], expected[0]):.1e}")
    for result, wanted in zip(results, expected, strict=True):
        if wanted.dtype == np.uint8:
            steps = np.abs(result.astype(int) - wanted)
            assert steps.max() <= 1
            assert steps.mean() < 1e-3
        else:
            assert distance(result, wanted) < 1e-5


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


def test_torch_exports(exported):
    assert error_on("host", *exported) < 1e-5


@pytest.mark.mock
def test_torch_exports_pass_the_check(exported, tmp_path):
    check(*exported, tmp_path)
