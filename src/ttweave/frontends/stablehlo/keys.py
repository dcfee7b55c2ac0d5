"""Between JAX's random keys and their data, which is what a program takes and gives."""

from collections.abc import Sequence
from typing import Any

import jax

from ttweave.canonical_ir.random_keys import is_key_type, without_keys


def from_data(array: Any, dtype: Any) -> Any:
    """The inverse of `without_keys`, for an array whose type in the source is `dtype`."""
    return jax.random.wrap_key_data(array, dtype=dtype) if is_key_type(dtype) else array


def data_type(shape: Sequence[Any], dtype: Any) -> tuple[tuple[Any, ...], Any]:
    """The shape and type of what `without_keys` gives."""
    element = without_keys(jax.ShapeDtypeStruct((), dtype))
    return (*shape, *element.shape), element.dtype
