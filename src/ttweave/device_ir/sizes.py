"""Chooses among the sizes that an entry point was compiled for, and pads a call up to one.

`--emit python` copies this file into its script, so it needs only NumPy and Python 3.12.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np


class Dimension(NamedTuple):
    """A symbolic size, its values in rising order, and the axes that have it: of inputs by name,
    and of results by position.

    A call of any size from `lowest` on is padded up, unless there is an `obstacle`. An input is
    padded with its number in `fills`, or else with copies of its last slice.
    """

    name: str
    sizes: Sequence[int]
    inputs: Sequence[tuple[str, int]] = ()
    outputs: Sequence[tuple[int, int]] = ()
    lowest: int = 1
    fills: Mapping[str, float] = {}
    obstacle: str = ""

    def __str__(self) -> str:
        return f"{self.name}={','.join(map(str, self.sizes))}"


class Choice(NamedTuple):
    """The number of the program that takes a call, and each dimension that is padded for it, with
    its size in the call and in the program."""

    program: int
    padded: Sequence[tuple[Dimension, int, int]] = ()

    def inputs(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """Copies are made last, so that they are copies of whole padded rows."""
        arrays = dict(arrays)
        for dimension, size, target in sorted(self.padded, key=lambda each: not each[0].fills):
            for name, axis in dimension.inputs:
                array = arrays[name]
                rest = array.take(np.full(target - size, size - 1), axis)
                if name in dimension.fills:
                    rest[...] = dimension.fills[name]
                arrays[name] = np.concatenate([array, rest], axis)
        return arrays

    def results(self, arrays: Sequence[Any]) -> list[Any]:
        arrays = list(arrays)
        for dimension, size, _ in self.padded:
            for position, axis in dimension.outputs:
                arrays[position] = arrays[position].take(np.arange(size), axis)
        return arrays


def choose(
    dimensions: Sequence[Dimension],
    programs: Sequence[Mapping[str, Sequence[int]]],
    given: Mapping[str, Sequence[int]],
) -> Choice:
    """`programs` and `given` have the shapes of the inputs. Raises `ValueError` if none fits."""
    shapes = {name: list(shape) for name, shape in given.items()}

    def faults(program: Mapping[str, Sequence[int]]) -> list[str]:
        return [name for name, shape in shapes.items() if list(program[name]) != shape]

    def refusal(reason: str) -> ValueError:
        return ValueError(f"{reason}. The model has the sizes {' '.join(map(str, dimensions))}")

    for number, program in enumerate(programs):
        if not faults(program):
            return Choice(number)
    padded = []
    for dimension in dimensions:
        axes = [(n, axis) for n, axis in dimension.inputs if axis < len(shapes.get(n, ()))]
        found = {shapes[name][axis]: name for name, axis in axes}
        if len(found) > 1:
            listed = " and ".join(f"{size} in input {name}" for size, name in found.items())
            raise refusal(f"{dimension.name} is {listed}")
        for size in found.keys() - set(dimension.sizes):
            if obstacle := _obstacle(dimension, size):
                raise refusal(f"{dimension.name} is {size}, {obstacle}")
            target = min(each for each in dimension.sizes if each > size)
            padded.append((dimension, size, target))
            for name, axis in axes:
                shapes[name][axis] = target
    number = min(range(len(programs)), key=lambda number: len(faults(programs[number])))
    for name in faults(programs[number]):
        nearest = list(programs[number][name])
        raise refusal(f"input {name} has shape {list(given[name])}, where {nearest} would fit")
    return Choice(number, padded)


def _obstacle(dimension: Dimension, size: int) -> str:
    if size > dimension.sizes[-1]:
        return "which is too large"
    if dimension.obstacle:
        return f"and is not padded up, because {dimension.obstacle}"
    return f"but only sizes from {dimension.lowest} are padded up" * (size < dimension.lowest)
