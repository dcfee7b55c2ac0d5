"""JAX's random keys have no NumPy type, so a program takes and gives their data instead.

Nothing here imports JAX: whoever holds a key has done so already.
"""

import sys
from typing import Any


def is_key_type(dtype: Any) -> bool:
    return type(dtype).__module__.startswith("jax") and str(dtype).startswith("key<")


def without_keys(array: Any) -> Any:
    """Keys as their `jax.random.key_data`, and all else as it is."""
    if not is_key_type(getattr(array, "dtype", None)):
        return array
    jax = sys.modules["jax"]
    if isinstance(array, jax.ShapeDtypeStruct):
        return jax.eval_shape(jax.random.key_data, array)
    return jax.random.key_data(array)
