"""Keeps a compiled model's weights as they were when it was compiled.

The compiler reads some weights for their values, and only refers to the others. If the source could
change those afterwards, the model would be a mix of old and new.
"""

import mmap
from collections.abc import Mapping

import numpy as np

from ttweave.canonical_ir.types import Array
from ttweave.mapped_files import MappedFile


def _is_immutable(array: Array) -> bool:
    """Whether it views memory that its owner lends only for reading, as `bytes` and JAX do."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    owner = array.base.obj if isinstance(array.base, memoryview) else array.base
    return not (array.flags.writeable or owner is None or isinstance(owner, mmap.mmap | bytearray))


def detached(weights: Mapping[str, Array]) -> dict[str, Array]:
    """Copies the arrays that their owner could still write to. One in a mapped file stays there,
    since it may be larger than memory; `require_unchanged` guards those."""
    return {
        name: array if _is_immutable(array) or MappedFile.holding(array) else array.copy()
        for name, array in weights.items()
    }


def require_unchanged(weights: Mapping[str, Array]) -> None:
    for file in filter(None, set(map(MappedFile.holding, weights.values()))):
        file.require_unchanged()


def in_memory(weights: Mapping[str, Array]) -> dict[str, Array]:
    """The weights, with those in mapped files read in."""
    return {
        name: array.copy() if MappedFile.holding(array) else array
        for name, array in weights.items()
    }
