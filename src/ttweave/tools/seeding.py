"""Seeded inputs for `verify`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ttweave.canonical_ir.types import Array
from ttweave.device_ir.host_checks import ARGUMENT, Step, computed_steps, first_failure
from ttweave.device_ir.program import Port, Program


def seeded_inputs(
    program: Program, known: Mapping[str, Array], rng: np.random.Generator
) -> dict[str, Array]:
    """An array for each argument that is not `known`. Integers that would fail one of the host's
    checks, as a divisor's zeros do, become ones or zeros throughout if that passes it."""
    ports = [port for port in program.arguments if port.name not in known]
    highest = {
        program.steps[check.step].attrs[0]: check.high
        for check in program.checks
        if program.steps[check.step].function == ARGUMENT
    }
    seeded = {port.name: _seeded(port, highest.get(port.name), rng) for port in ports}
    integers = {port.name for port in ports if port.dtype.is_integer}

    def computed(change: dict[str, Array]) -> list[Array]:
        return computed_steps(program.steps, {**known, **seeded, **change}.__getitem__)

    arrays = computed({})
    for check in program.checks:
        for fill in (1, 0) if first_failure(arrays, [check]) else ():
            names = integers & _arguments_of(program.steps, check.step)
            change = {name: np.full_like(seeded[name], fill) for name in names}
            if not first_failure(changed := computed(change), [check]):
                seeded, arrays = seeded | change, changed
                break
    return seeded


def _arguments_of(steps: Sequence[Step], last: int) -> set[str]:
    needed = {last}
    for number in range(last, -1, -1):
        needed.update(steps[number].operands if number in needed else ())
    return {steps[number].attrs[0] for number in needed if steps[number].function == ARGUMENT}


def _seeded(port: Port, highest: int | None, rng: np.random.Generator) -> Array:
    """Indices cover their table. Other integers are 0 or 1, as a mask is, and mostly 1."""
    numbers: Any
    if port.dtype.is_float:
        numbers = rng.standard_normal(port.shape, np.float32)
        if port.kind == "parameter":  # so that layers neither blow up nor take a negative root
            fan_in = port.shape[0] if len(port.shape) == 2 else np.prod(port.shape[1:])
            numbers = numbers / fan_in**0.5 if len(port.shape) > 1 else 0.5 + np.abs(numbers) / 10
    elif highest is not None:
        numbers = rng.integers(0, int(min(highest, port.dtype.highest)), port.shape, endpoint=True)
    else:
        numbers = rng.random(port.shape) < 0.9
    return np.asarray(numbers).astype(port.dtype.numpy)
