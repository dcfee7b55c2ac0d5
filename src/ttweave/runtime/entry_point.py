"""One entry point of a loaded module: it checks a call's arrays, and picks the size to run."""

from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.types import Array, Shape
from ttweave.device_ir.program import Module, Port
from ttweave.device_ir.sizes import Choice, choose
from ttweave.errors import CompileError
from ttweave.runtime.pool import Pool
from ttweave.runtime.resident import DeviceArray
from ttweave.runtime.session import Session
from ttweave.runtime.transfer import as_array, checked, converted

_EFFECTS = {"print": ops.PRINT, "assert": ops.ASSERT}


class ArrayInfo(NamedTuple):
    """An input or output of a model, as the source declares it."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, port: Port) -> ArrayInfo:
        return cls(port.name, port.shape, port.dtype.numpy)


class EntryPoint:
    """`inputs` and `outputs` describe its last size, which is the largest."""

    def __init__(self, module: Module, name: str, weights: Mapping[str, Array], pool: Pool) -> None:
        self.sessions = [Session(p, weights, pool) for p in module.entry_points[name]]
        self.dimensions, self.lock = module.dimensions.get(name, []), pool.lock
        self.shapes = [{p.name: p.shape for p in each.given} for each in self.sessions]
        last = self.sessions[-1]
        self.inputs = [ArrayInfo.of(port) for port in last.given]
        self.outputs = [ArrayInfo.of(port) for port in last.returned if port.kind == "output"]
        self.ports = {port.name: port for port in last.given}
        self.state = {port.name for port in last.given if port.kind == "state"}

    def run(self, arrays: Sequence[Any], named: Mapping[str, Any]) -> list[Array]:
        names = list(self.ports)
        named = {**dict.fromkeys(self.state.intersection(names[len(arrays) :])), **named}
        given = dict(zip(names, arrays, strict=False))
        if len(arrays) > len(names) or given.keys() & named.keys() or {*given, *named} != {*names}:
            raise CompileError(_mismatch(names, len(arrays), named))
        given = {n: x for n, x in (given | named).items() if x is not None or n not in self.state}
        choice = Choice(0)
        if self.dimensions:
            given = {n: converted(self.ports[n], as_array(n, x)) for n, x in given.items()}
            choice = self.choose({name: array.shape for name, array in given.items()})
            given = choice.inputs(given)
        session = self.sessions[choice.program]
        arguments = [checked(p, given[p.name]) if p.name in given else None for p in session.given]
        with self.lock:
            returned = session.run(arguments)
        return choice.results(_after_effects(session, returned))

    def run_resident(
        self, arrays: Sequence[Any], donated: Container[int] = (), *, keep: bool
    ) -> list[Any]:
        """For an entry point of one size. Arrays may be on the device, and those at the `donated`
        positions are deleted. With `keep`, the results stay there."""
        (session,) = self.sessions
        arguments = [
            x if isinstance(x, DeviceArray) else checked(port, x)
            for port, x in zip(session.given, arrays, strict=True)
        ]
        spent = [x for i, x in enumerate(arrays) if i in donated and isinstance(x, DeviceArray)]
        with self.lock:
            return _after_effects(session, session.run(arguments, spent, keep=keep))

    def choose(self, shapes: Mapping[str, Shape]) -> Choice:
        try:
            return choose(self.dimensions, self.shapes, shapes)
        except ValueError as error:
            raise CompileError(str(error)) from None


def _after_effects(session: Session, returned: Sequence[Any]) -> list[Any]:
    """Prints and asserts in the source's order, and gives the other results."""
    results = []
    for port, array in zip(session.returned, returned, strict=True):
        if port.kind == "output":
            results.append(array)
            continue
        try:
            _EFFECTS[port.kind].evaluate(array, message=port.name)
        except CompileError as error:
            raise error.at(port.location) from None
    return results


def _mismatch(names: list[str], count: int, named: Mapping[str, Any]) -> str:
    def listed(some: list[str]) -> str:
        return ", ".join(some[:10]) + (f" and {len(some) - 10} more" if some[10:] else "")

    faults = {
        "missing": [name for name in names[count:] if name not in named],
        "unknown": [name for name in named if name not in names],
        "given twice": [name for name in names[:count] if name in named],
    }
    found = [f"{fault}: {listed(some)}" for fault, some in faults.items() if some]
    return "; ".join(
        [f"the model takes {len(names)} inputs ({listed(names)})", *(found or [f"got {count}"])]
    )
