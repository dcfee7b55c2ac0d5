"""Tensors that models which were loaded apart have in common."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from ttweave.binary.weights import fingerprint, place_in_memory
from ttweave.canonical_ir.types import Array
from ttweave.device_ir.program import Program


@dataclass(eq=False)
class Kept:
    """An executor's tensor or list of tensors. It keeps alive what it was made from or of."""

    value: Any
    parts: list[Kept]


type Store = WeakValueDictionary[Hashable, Kept]
"""An entry lasts as long as some model holds it."""


def array_key(array: Array) -> Hashable:
    """The host executor views an array's own memory, so equal content elsewhere will not do."""
    return place_in_memory(array), fingerprint({"": array})


def program_key(program: Program) -> Hashable:
    """Equal for programs that compute the same from the same inputs."""
    numbers = {tensor: number for number, tensor in enumerate(program.inputs)}
    steps = []
    for step in program.work:
        steps.append((step.likeness, *map(numbers.get, step.inputs)))
        for tensor in step.outputs:
            numbers[tensor] = len(numbers)
    return tuple(steps), tuple(map(numbers.get, program.outputs))
