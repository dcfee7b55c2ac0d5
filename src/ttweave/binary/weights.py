"""The safetensors file beside a binary. Both carry one fingerprint, so they only open as a pair."""

import os
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
import xxhash

from ttweave.canonical_ir.types import Array
from ttweave.device_ir.program import Port
from ttweave.errors import CompileError
from ttweave.files import read_bytes, reporting

_KEY = "ttweave.weights"
_SUFFIX = ".safetensors"
_BLANK = "?" * 32
_HEAD = 256  # bytes; the metadata comes first in the header


def weights_path(program: Path) -> Path:
    """`net.ttnn` has `net.safetensors`. Any other name is kept whole, so that `net.v1`, `net.v2`
    and `net.py` each have weights of their own."""
    if program.suffix.lower() == _SUFFIX:
        raise CompileError(f"{program} is the name of the weights file; name the binary .ttnn")
    return program.with_name(program.name.removesuffix(".ttnn") + _SUFFIX)


def find_weights(binary: Path) -> Path:
    """Until release 0.3, the weights of any binary were saved under its stem."""
    own, older = weights_path(binary), binary.with_suffix(_SUFFIX)
    return older if older.exists() and not own.exists() else own


def contiguous(array: Array) -> Array:
    return np.asarray(array, order="C")


def fingerprint(arrays: Mapping[str, Array]) -> str:
    digest = xxhash.xxh3_128()
    for name, array in arrays.items():
        digest.update(repr((name, array.shape, array.dtype.name)).encode())
        digest.update(contiguous(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def place_in_memory(array: Array) -> Hashable:
    return array.ctypes.data, array.shape, array.strides, array.dtype


def same_bits(a: Array, b: Array) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    bits = f"u{a.itemsize}"
    return place_in_memory(a) == place_in_memory(b) or np.array_equal(a.view(bits), b.view(bits))


def refuse_foreign(program: Path) -> None:
    """Refuses to save the program if its weights would replace some that are not its own. A
    model's own `model.safetensors` often lies just where ours would go."""
    path, identity = weights_path(program), None
    try:
        with safetensors.safe_open(path, "numpy") as file:
            ours = (identity := (file.metadata() or {}).get(_KEY)) is not None
    except OSError, safetensors.SafetensorError:
        ours = not path.is_file() or _KEY.encode() in _head(path)
    if not ours:
        raise CompileError(
            f"{path} exists and was not written by ttweave; the weights would replace it, "
            "so choose another output name"
        )
    for other in path.parent.iterdir() if identity else ():
        is_namesake = path.stem in (other.name, other.stem) and other.suffix.lower() != _SUFFIX
        if is_namesake and _needs(other, path, str(identity)) and not _is_same(other, program):
            raise CompileError(
                f"{path} holds the weights of {other}; the new weights would replace it, so "
                f"choose another output name, or remove {other}"
            )


def _is_same(existing: Path, path: Path) -> bool:
    return path.exists() and existing.samefile(path)


def _needs(program: Path, weights: Path, identity: str) -> bool:
    """Whether the file is a binary or a script of ours that would read these weights."""
    if not (program.is_file() and os.access(program, os.R_OK)):
        return False
    head = _head(program)
    is_ours = head[8:12] == b"TTNN" or b"written by ttweave" in head
    return is_ours and find_weights(program) == weights and identity.encode() in read_bytes(program)


def _head(path: Path) -> bytes:
    with reporting("read", path), path.open("rb") as file:
        return file.read(_HEAD) or _KEY.encode()  # an empty file holds nothing to lose


def write_weights(path: Path, arrays: Mapping[str, Array]) -> None:
    """Leaves room for the fingerprint, so that it can be computed meanwhile."""
    try:
        tensors = {name: contiguous(array) for name, array in arrays.items()}
        safetensors.numpy.save_file(tensors, path, {_KEY: _BLANK})
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from None


def stamp(path: Path, identity: str) -> None:
    with path.open("r+b") as file:
        file.seek(file.read(_HEAD).index(_BLANK.encode()))
        file.write(identity.encode())


def read_weights(path: Path, identity: str, ports: Sequence[Port] = ()) -> dict[str, Array]:
    """The arrays of the stored `ports`, whose order is that of the fingerprint."""
    if not path.exists():
        raise CompileError(
            f"{path} is missing; it holds the weights, and belongs beside the binary"
        )
    try:
        with reporting("read", path), safetensors.safe_open(path, "numpy") as file:
            if (file.metadata() or {}).get(_KEY) != identity:
                raise CompileError(f"{path} holds the weights of another binary; compile again")
            stored = [port for port in ports if port.stored]
            _ = [port.dtype.numpy for port in stored]  # safetensors finds NumPy's types by name
            arrays = {
                name: file.get_tensor(name) for name in [p.name for p in stored] or file.keys()
            }
    except (safetensors.SafetensorError, TypeError, ValueError) as error:
        raise CompileError(f"{path} is damaged: {error}") from None
    if ports and fingerprint(arrays) != identity:
        raise CompileError(
            f"{path} has changed since it was written with its binary; compile again"
        )
    for port in stored:
        if arrays[port.name].shape != port.shape:
            raise CompileError(
                f"{port.name} in {path} is not of the shape that the binary declares"
            )
    return arrays
