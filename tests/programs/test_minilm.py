"""MiniLM as an embedding service: one binary for every batch up to 32 and length up to 256."""

import numpy as np
import pytest
from onnx_frontend.oracle import run_onnxruntime
from onnx_frontend.test_real_models import minilm
from support import assert_agrees

import ttweave
from ttweave.device_ir.memory import footprint

pytestmark = pytest.mark.slow

SIZES = {"batch_size": [1, 8, 32], "sequence_length": [32, 64, 128, 256]}
PAD = {"attention_mask": 0}
BETWEEN = [(1, 1), (1, 33), (1, 128), (1, 255), (3, 7), (2, 64), (8, 100), (5, 129)]
BETWEEN += [(32, 5), (17, 40), (9, 65), (31, 256)]  # with these, a call for each program


@pytest.fixture(scope="module")
def source():
    return minilm("model.onnx")[0]


def sentences(batch, length):
    rng = np.random.default_rng(length)
    mask = np.arange(length) < rng.integers(1, length, (batch, 1), endpoint=True)
    return rng.integers(0, 30522, mask.shape), mask.astype(np.int64), rng.integers(0, 2, mask.shape)


def test_any_size_gives_onnxruntimes_results(source, tmp_path):
    ttweave.compile(source, dim=SIZES, pad=PAD).save(tmp_path / "minilm.ttnn")
    model = ttweave.load(tmp_path / "minilm.ttnn")
    for shape in BETWEEN:
        inputs = sentences(*shape)
        assert_agrees(model.run(*inputs)[0], run_onnxruntime(source, *inputs)[0])


def test_without_a_fill_only_the_batch_is_padded(source):
    executable = ttweave.compile(source, dim=SIZES)
    inputs = sentences(3, 32)
    assert_agrees(executable.run(*inputs)[0], run_onnxruntime(source, *inputs)[0])
    with pytest.raises(ttweave.CompileError, match=r"sequence_length is 20, .* --pad"):
        executable.run(*sentences(3, 20))


@pytest.mark.parametrize("precision", ["source", "bf16"])
def test_twelve_sizes_hold_the_weights_of_one(source, precision, tmp_path):
    def sizes(name, **options):
        executable = ttweave.compile(source, precision=precision, **options)
        _, weights = executable.save(tmp_path / name)
        return np.array([weights.stat().st_size, footprint(executable.module).lasting])

    one = sizes("one.ttnn", dim={"batch_size": 8, "sequence_length": 128})
    assert (sizes("twelve.ttnn", dim=SIZES, pad=PAD) <= 1.02 * one).all()
