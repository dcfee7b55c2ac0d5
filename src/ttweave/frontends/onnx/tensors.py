"""ONNX's element types, and the arrays behind its tensors."""

import math
import mmap
import os
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto

from ttweave.canonical_ir import Value
from ttweave.canonical_ir.types import BF16, DTYPES, I8, I32, U8, Array, DType
from ttweave.errors import CompileError
from ttweave.files import reporting
from ttweave.mapped_files import MappedFile

MAX_ELEMENTS = 1 << 33
"""More than a card's memory holds, of float32."""
MAX_COMPUTED = 1 << 27
"""The most elements of a table that is worked out while compiling."""
MAX_RANK = 32
OWN_FILE = "\0"
"""The external location that stands for the bytes of the model itself."""

_NAMES: dict[int, str] = {code: name.lower() for name, code in TensorProto.DataType.items()}
_NUMPY = {c: onnx.helper.tensor_dtype_to_np_dtype(c) for c in onnx.helper.get_all_tensor_dtypes()}
_DTYPES = {code: d for code, numpy in _NUMPY.items() for d in DTYPES.values() if d.numpy == numpy}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_HOLDERS = {"int4": I8, "int2": I8, "uint4": U8, "uint2": U8}
_HOLDERS |= {name: BF16 for name in _NAMES.values() if name[:6] in ("float4", "float6", "float8")}


class Narrow(NamedTuple):
    """A tensor of ONNX type `code` (int4, float8 and the like), held exactly in a wider type.

    Only quantisation and casts take one: any other op would overflow at the wrong width.
    """

    value: Value
    code: int


def type_name(code: int) -> str:
    return _NAMES.get(code, f"number {code}")


def element_type(code: int) -> DType:
    if code not in _DTYPES:
        raise CompileError(
            f"element type {type_name(code)} is not supported here; "
            "export with booleans, integers of 8 bits or more, or floats of 16 bits or more"
        )
    return _DTYPES[code]


def type_code(dtype: DType) -> int:
    return _CODES[dtype]


def holder(code: int) -> DType | None:
    """The type that holds a narrow one; None for any other."""
    return _HOLDERS.get(type_name(code))


def integer_bounds(code: int) -> tuple[int, int]:
    limits = ml_dtypes.iinfo(_NUMPY[code])
    return int(limits.min), int(limits.max)


def check_shape(shape: Sequence[int], limit: int = MAX_ELEMENTS) -> None:
    if len(shape) > MAX_RANK:
        raise CompileError(f"a tensor may have {MAX_RANK} axes, not {len(shape)}")
    if min(shape, default=0) < 0:
        raise CompileError(f"shape {list(shape)} has a negative size")
    if math.prod(filter(None, shape)) > limit:
        raise CompileError(f"shape {list(shape)} is too large: the limit is {limit} elements")
    if max(shape, default=0) > I32.highest:
        raise CompileError(f"shape {list(shape)} is too large: an axis must stay under 2^31")


class Storage:
    """Finds the data of a model's tensors. External files are memory-mapped, once each."""

    def __init__(self, model: Path | None, content: bytes) -> None:
        self._model = model
        self._files: dict[str, bytes | mmap.mmap] = {OWN_FILE: content}

    def array(self, tensor: TensorProto) -> Array:
        """The tensor's data: a read-only view where possible, and a narrow type in its holder."""
        wider = holder(tensor.data_type)
        dtype, shape = wider or element_type(tensor.data_type), tuple(tensor.dims)
        check_shape(shape)
        try:
            if tensor.data_location == TensorProto.EXTERNAL:
                data = self._external(tensor)
                if not wider:
                    return np.frombuffer(data, dtype.numpy, math.prod(shape)).reshape(shape)
                tensor = TensorProto(dims=shape, data_type=tensor.data_type, raw_data=bytes(data))
            return onnx.numpy_helper.to_array(tensor).astype(dtype.numpy, copy=False)
        except (ValueError, OverflowError) as error:
            raise CompileError(
                f"the data of tensor {tensor.name!r} does not fit shape {list(shape)}: {error}"
            ) from None

    def dense(self, sparse: onnx.SparseTensorProto) -> Array:
        values, indices = self.array(sparse.values), self.array(sparse.indices)
        check_shape(sparse.dims, MAX_COMPUTED)
        array = np.zeros(tuple(sparse.dims), values.dtype)
        try:
            if indices.ndim == 2:
                array[tuple(indices.T)] = values
            else:
                array.reshape(-1)[indices] = values
        except (ValueError, IndexError) as error:
            raise CompileError(f"sparse tensor {sparse.values.name!r} is broken: {error}") from None
        return array

    def _external(self, tensor: TensorProto) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = str(entries.get("location", ""))
        if location not in self._files:
            self._files[location] = self._map(location)
        content = memoryview(self._files[location])
        offset = int(entries.get("offset") or 0)
        length = int(entries.get("length") or 0) or len(content) - offset
        if not 0 <= offset <= offset + length <= len(content):
            raise CompileError(
                f"{location} has {len(content)} bytes, but tensor {tensor.name!r} takes "
                f"{length} at offset {offset}; is the file cut short?"
            )
        return content[offset : offset + length]

    def _map(self, location: str) -> bytes | mmap.mmap:
        if self._model is None:
            raise CompileError(
                f"the model keeps weights in {location!r}, and has no folder to find that in; "
                "pass the model's path, or load it with its external data"
            )
        path = _inside_folder(self._model, location)
        with reporting("read the model's weights from", path):
            if path.exists() and not path.is_file():
                raise CompileError(f"external data {location!r} is not a regular file")
            return MappedFile.open(path) if path.stat().st_size else b""


def _inside_folder(model: Path, location: str) -> Path:
    """The file that `location` names. A link may only lead into the model's folder or, when the
    model is a link itself (as in Hugging Face's cache), into the folder that really holds it."""
    written = PureWindowsPath(location)  # which reads both kinds of separator
    path = model.parent.joinpath(*written.parts)
    if not (written.anchor or ".." in written.parts or "\0" in location):
        folders = [os.path.realpath(model.parent), os.path.dirname(os.path.realpath(model))]
        if any(map(Path(os.path.realpath(path)).is_relative_to, folders)):
            return path
    raise CompileError(
        f"external data {location!r} leaves the model's folder; keep the weights beside the model"
    )
