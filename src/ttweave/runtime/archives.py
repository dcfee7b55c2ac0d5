"""The `.npz` files of `ttweave run`."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ttweave.canonical_ir.types import BF16, Array, is_bfloat16
from ttweave.errors import CompileError
from ttweave.files import read_bytes, replacing, reporting
from ttweave.runtime.entry_point import ArrayInfo


def read_arrays(path: Path) -> dict[str, Array]:
    if read_bytes(path, 2) != b"PK":
        raise CompileError(
            f"{path} is not an .npz file; write it with numpy.savez(path, NAME=array)"
        )
    try:
        with reporting("read", path), path.open("rb") as file, np.load(file) as archive:
            return dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise CompileError(f"{path} cannot be read as an .npz file: {error}") from None


def as_declared(arrays: Mapping[str, Array], ports: Sequence[ArrayInfo]) -> dict[str, Array]:
    """float32 stands for bfloat16 in a file, so it is rounded for an input of that type."""
    halves = {port.name for port in ports if is_bfloat16(port.dtype)}
    return {
        name: array.astype(BF16.numpy) if name in halves and array.dtype == np.float32 else array
        for name, array in arrays.items()
    }


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """bfloat16 is written as float32, which holds it exactly: NumPy's format has no name for it."""
    with replacing(path) as (scratch,), zipfile.ZipFile(scratch, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(
                    member, array.astype(np.float32) if array.dtype.name == "bfloat16" else array
                )
