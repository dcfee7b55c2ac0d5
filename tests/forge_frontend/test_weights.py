"""`--weights`: three formats, bound by name."""

import io
import pickle
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file
from ttir_frontend.writing import one_op

import ttweave
from ttweave import CompileError
from ttweave.canonical_ir.types import DTYPES
from ttweave.frontends.weights import read_weights

X = np.arange(6, dtype=np.float32).reshape(2, 3)
TYPES = [dtype.numpy for dtype in DTYPES.values()]


def save_npz(arrays, path):
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)


def save_torch(arrays, path):
    torch = pytest.importorskip("torch")
    tensors = {
        name: torch.tensor(array.astype(np.float64)).to(getattr(torch, array.dtype.name))
        for name, array in arrays.items()
    }
    torch.save(tensors, path)


every_format = pytest.mark.parametrize("save", [save_file, save_npz, save_torch])


def compile_sum(path, like=X):
    text = one_op("add", [like, like], [like])
    return ttweave.compile(text, frontend="ttir", weights=path)


@every_format
def test_every_element_type_is_read(save, tmp_path):
    arrays = {dtype.name: X.astype(dtype) for dtype in TYPES}
    arrays |= {"scalar": np.array(3, np.float32), "empty": X[:0]}
    save(arrays, tmp_path / "weights")
    weights = read_weights(tmp_path / "weights")
    assert weights.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(weights[name], array, strict=True)


@every_format
def test_a_named_input_becomes_a_parameter(save, tmp_path):
    save({"arg0": X, "unused": X[0]}, tmp_path / "weights")
    exe = compile_sum(tmp_path / "weights")
    assert '<parameter>, ttir.name = "arg0"' in exe.ttir
    np.testing.assert_array_equal(exe.run(X * 2)[0], X * 3)


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_checkpoints_views_and_wrapper_are_followed(protocol, tmp_path):
    torch = pytest.importorskip("torch")
    base = torch.nn.Parameter(torch.tensor(X))
    tensors = {"whole": base, "turned": base.detach().T[1:], "wide": base.detach()[1].expand(4, 3)}
    checkpoint = {"epoch": 3, "state_dict": tensors, "optimizer": {"state": {0: {"step": base}}}}
    torch.save(checkpoint, tmp_path / "w.ckpt", pickle_protocol=protocol)
    weights = read_weights(tmp_path / "w.ckpt")
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(weights[name], tensor.detach())


@pytest.mark.parametrize(
    ("given", "needed"), [("int64", "int32"), ("bool", "int32"), ("float16", "float32")]
)
def test_a_type_is_converted_where_no_value_changes(given, needed, tmp_path):
    np.savez(tmp_path / "w.npz", arg0=X.astype(given))
    got = compile_sum(tmp_path / "w.npz", X.astype(needed)).run(np.zeros((2, 3), needed))[0]
    np.testing.assert_array_equal(got, X.astype(given).astype(needed), strict=True)


@pytest.mark.parametrize(
    ("arrays", "like", "message"),
    [
        ({"arg0": X.T}, X, r"arg0 in .* has shape \[3, 2\], but the model needs \[2, 3\]"),
        ({"arg0": X.astype(np.float64)}, X, "element type f64, but the model needs f32"),
        ({"arg0": X.astype(np.int32)}, X, "element type i32, but the model needs f32"),
        ({"arg0": X.astype(np.int64) << 40}, X.astype(np.int32), "element type i64"),
        ({"arg0": X.astype(str)}, X, "is not supported"),
        ({"arg0": X.astype(object)}, X, "cannot read arg0"),
        ({"model.arg0": X}, X, r"the file has model\.arg0, and the model has arg0, arg1"),
    ],
)
def test_a_wrong_array_is_refused(arrays, like, message, tmp_path):
    np.savez(tmp_path / "w.npz", **arrays)
    with pytest.raises(CompileError, match=message):
        compile_sum(tmp_path / "w.npz", like)


@every_format
def test_a_file_cut_short_is_refused(save, tmp_path):
    save({"arg0": X}, path := tmp_path / "weights")
    content = path.read_bytes()
    for length in (0, 1, 9, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        with pytest.raises(CompileError, match="weights"):
            compile_sum(path)
    with pytest.raises(CompileError, match="cannot read"):
        compile_sum(tmp_path / "missing")


def test_a_pickle_that_would_run_code_is_refused_and_not_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return io.open, (str(tmp_path / "ran"), "w")

    with zipfile.ZipFile(path := tmp_path / "w.pt", "w") as archive:
        archive.writestr("w/data.pkl", pickle.dumps({"arg0": Touch()}, 2))
    with pytest.raises(CompileError, match="would run code"):
        compile_sum(path)
    path.write_bytes(pickle.dumps(Touch()))
    with pytest.raises(CompileError, match="bare pickle"):
        compile_sum(path)
    assert not (tmp_path / "ran").exists()
