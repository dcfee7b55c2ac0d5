"""Arrays between the types that the source declares and those that the device stores."""

from typing import Any

import numpy as np

from ttweave.canonical_ir.random_keys import without_keys
from ttweave.canonical_ir.types import I32, Array
from ttweave.device_ir.program import STORAGES, Port, Spec
from ttweave.errors import CompileError


def checked(port: Port, given: Any) -> Array:
    """The argument in its declared shape and type."""
    array = as_array(port.name, given)
    if array.shape != port.shape:
        raise CompileError(
            f"input {port.name} must have shape {list(port.shape)}, got {list(array.shape)}"
        )
    return converted(port, array)


def as_array(name: str, given: Any) -> Array:
    try:
        return np.asarray(without_keys(given))
    except (TypeError, ValueError, RuntimeError) as error:
        raise CompileError(f"input {name} is not an array: {error}") from None


def converted(port: Port, array: Array) -> Array:
    """The array in the port's type. Another type is taken only if no value changes."""
    wanted = port.dtype.numpy
    if array.dtype.kind == "V" and array.dtype != wanted and wanted.name == "bfloat16":
        if array.dtype.itemsize == 2:  # how NumPy's own files hold bfloat16
            return array.view(wanted)
    elif array.dtype == wanted:
        return array
    elif array.dtype.kind in "biuf" or array.dtype.name == "bfloat16":
        with np.errstate(all="ignore"):
            result = array.astype(wanted)
            same = result.astype(array.dtype) == array
            same &= (result < 0) == (array < 0)
            if (same | ((array != array) & port.dtype.is_float)).all():
                return result
    raise CompileError(
        f"input {port.name} must be {wanted.name}, got {array.dtype.name} values that it cannot "
        "hold exactly; convert it first"
    )


def stored(port: Port, array: Array, spec: Spec) -> Array:
    if port.dtype.bits == 64 and array.size:
        for extreme in (int(array.min()), int(array.max())):
            if not I32.lowest <= extreme <= I32.highest:
                raise CompileError(
                    f"{port.kind} {port.name} holds {extreme}, but the device keeps 64-bit "
                    "integers in 32 bits"
                )
    return array.astype(STORAGES[spec.storage].dtype.numpy, copy=False).reshape(spec.shape)


def declared(port: Port, array: Array) -> Array:
    """A fresh array of the port's shape and type."""
    dtype = port.dtype.numpy
    with np.errstate(all="ignore"):
        result = np.array(array, f"u{dtype.itemsize}" if port.bits else dtype, order="C")
    return result.view(dtype).reshape(port.shape)
