"""Forge's data formats, by name and by code, and Torch's element types by name."""

from ttweave.canonical_ir import types
from ttweave.canonical_ir.types import DType
from ttweave.errors import CompileError

_FORMATS = [
    ("Float32", 0, types.F32), ("Float16", 1, types.F16), ("Float16_b", 5, types.BF16),
    ("Int32", 8, types.I32), ("UInt16", 12, types.U16), ("Int8", 14, types.I8),
    ("RawUInt8", 240, types.U8), ("RawUInt16", 241, types.U16), ("RawUInt32", 242, types.U32),
]  # fmt: skip
_BY_KEY = {key: dtype for name, code, dtype in _FORMATS for key in (name, code)}

TORCH_TYPES = {dtype.numpy_name: dtype for dtype in types.DTYPES.values()} | {
    "half": types.F16, "float": types.F32, "double": types.F64, "short": types.I16,
    "int": types.I32, "long": types.I64,
}  # fmt: skip


def element_type(format: object) -> DType:
    if isinstance(format, DType):
        return format
    if isinstance(format, str | int) and format in _BY_KEY:
        return _BY_KEY[format]
    raise CompileError(
        f"data format {str(format)[:40]} is not supported; there are "
        f"{', '.join(name for name, _, _ in _FORMATS)}. For a block format, compile the model "
        "in Float16_b with --precision bfp8"
    )
