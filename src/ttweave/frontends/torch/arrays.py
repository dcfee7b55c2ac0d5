"""Between Torch's tensors and NumPy's arrays, bfloat16 included."""

from typing import Any

import numpy as np
import torch

from ttweave.canonical_ir.types import BF16, DTYPES, Array, DType
from ttweave.errors import CompileError

TO_TORCH: dict[DType, Any] = {dtype: getattr(torch, dtype.numpy.name) for dtype in DTYPES.values()}
_FROM_TORCH = {theirs: ours for ours, theirs in TO_TORCH.items()}


def from_torch(dtype: Any) -> DType:
    if dtype not in _FROM_TORCH:
        advice = "keep real and imaginary parts apart" if dtype.is_complex else "cast it"
        raise CompileError(f"element type {dtype} is not supported; {advice} in the model")
    return _FROM_TORCH[dtype]


def to_array(tensor: Any) -> Array:
    """The tensor's own memory, if it is on the CPU."""
    if isinstance(tensor, np.ndarray):
        return tensor
    dtype = from_torch(tensor.dtype)
    try:
        plain = tensor.detach().cpu()
        array: Array = (plain.view(torch.int16) if dtype is BF16 else plain).numpy(force=True)
    except (RuntimeError, TypeError) as error:
        raise CompileError(f"only plain dense tensors are supported: {error}") from None
    return array.view(dtype.numpy)


def to_tensor(array: Array) -> Any:
    """A tensor with memory of its own."""
    array = np.array(array, order="C")
    if array.dtype == BF16.numpy:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
