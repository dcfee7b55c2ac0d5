"""The calls of one loaded program."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ttweave.canonical_ir.types import Array
from ttweave.device_ir.host_checks import (
    arguments_read,
    computed_steps,
    first_failure,
    has_nan,
    lost_nan,
    nan_message,
)
from ttweave.device_ir.memory import borrowed_state
from ttweave.device_ir.program import Port, Program
from ttweave.errors import CompileError, Location
from ttweave.runtime.pool import Held, Pool, note_nan
from ttweave.runtime.resident import DeviceArray

_MALFORMED = (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)


class Session:
    """`given` are the arguments that a caller passes, and `returned` the results but for state."""

    def __init__(self, program: Program, weights: Mapping[str, Array], pool: Pool) -> None:
        self.program, self.pool, self.state = program, pool, pool.state
        self.given = [port for port in program.arguments if not port.stored]
        self.returned = [port for port in program.results if port.kind != "state"]
        self.weight_ports = {p.name: p for p in program.arguments if p.stored and p.kind != "state"}
        self.bound_ports = [p for p in program.arguments if p.name not in self.weight_ports]
        self.checked_names = arguments_read(program.steps)
        self.watched = program.nan_checks.names
        self.kinds = {port.name: port.kind for port in program.arguments}
        read = self.checked_names | arguments_read(program.nan_checks.steps)
        self.checked_weights = {n: weights[n] for n in self.weight_ports if n in read}
        self.borrowed = borrowed_state(program)
        self.followed: dict[str, Held] = {}

    def run(
        self, arrays: Sequence[Any], donated: Sequence[DeviceArray] = (), *, keep: bool = False
    ) -> list[Any]:
        """Takes checked arguments, and gives an array for each port in `returned`. With `keep`,
        outputs stay with the executor.

        A call that fails one of the host's checks changes nothing. After that, the `donated` are
        gone, and state moves on only if every assertion holds, but for a cache entry written in
        place.
        """
        program, pool = self.program, self.pool
        if program.checks:
            self.check(arrays)
        if self.state:
            self.follow_state()
        for port, array in zip(self.given, arrays, strict=True):
            if port.kind == "parameter":
                self.set_parameter(port, np.asarray(array))
        if self.watched:
            self.refuse_lost_nan(arrays)
        fresh = self.bind(arrays, copy=keep)
        kept, cached = pool.steady_inputs(program)
        for array in donated:
            array.delete()
        outputs = pool.executor.call(program, kept, fresh, cached)
        returned, state = [], {}
        for port in program.results:
            held = Held(port, None if port.slot is None else outputs[port.slot])
            if port.kind == "state":
                state[port.name] = held
            else:
                returned.append(held)
        results = self.resident(returned) if keep else pool.download(*returned)
        pairs = zip(returned, results, strict=True)
        if state and all(array.all() for (port, _), array in pairs if port.kind == "assert"):
            pool.advance_state(state, self.borrowed)
        return results

    def resident(self, returned: list[Held]) -> list[Any]:
        effects = iter(self.pool.download(*(h for h in returned if h.port.kind != "output")))
        specs = [tensor.spec for tensor in self.program.outputs]
        return [
            DeviceArray(self.pool, held, None if held.port.slot is None else specs[held.port.slot])
            if held.port.kind == "output"
            else next(effects)
            for held in returned
        ]

    def check(self, arrays: Sequence[Any]) -> None:
        """What a check reads of the device's tensors, such as a cache's length, is fetched."""
        given = {
            port.name: np.asarray(array)
            for port, array in zip(self.given, arrays, strict=True)
            if array is not None and port.name in self.checked_names
        }
        names = [name for name in self.checked_names - given.keys() if name in self.state]
        fetched = self.pool.download(*(self.state[name] for name in names)) if names else []
        known = self.checked_weights | dict(zip(names, fetched, strict=True)) | given
        try:
            computed = computed_steps(self.program.steps, known.__getitem__)
            failed = first_failure(computed, self.program.checks)
        except _MALFORMED as error:
            raise CompileError(f"the binary's checks are damaged: {error!r}") from None
        if failed:
            raise CompileError(failed.message, Location(*failed.location))

    def refuse_lost_nan(self, arrays: Sequence[Any]) -> None:
        """The pool has looked at weights and state as they came. What was made on the device is
        not looked at, and state that had a NaN is fetched until it has none."""
        pool, kinds = self.pool, self.kinds
        given = {p.name: x for p, x in zip(self.given, arrays, strict=True) if x is not None}
        suspects = {name for name in pool.parameters_with_nan if kinds.get(name) == "parameter"}
        suspects.update(
            name
            for name in self.watched & given.keys()
            if kinds[name] != "parameter" and isinstance(given[name], np.ndarray)
            if has_nan(given[name])
        )

        def read(name: str) -> Array:
            if name not in given:
                is_state = name in self.state
                given[name] = (
                    pool.download(self.state[name])[0] if is_state else self.checked_weights[name]
                )
            return np.asarray(given[name])

        for name in (self.watched & pool.state_with_nan) - given.keys():
            note_nan(pool.state_with_nan, name, has_nan(read(name)))
            suspects |= {name} & pool.state_with_nan
        try:
            lost = lost_nan(self.program.nan_checks, suspects, read) if suspects else None
        except _MALFORMED as error:
            raise CompileError(f"the binary's checks are damaged: {error!r}") from None
        if lost:
            kind = "weight" if kinds[lost] == "parameter" else kinds[lost]
            raise CompileError(nan_message(f"{kind} {lost}"))

    def follow_state(self) -> None:
        """A weight of this program takes the value of the state that shares its name."""
        for name in self.state.keys() & self.weight_ports.keys():
            if self.followed.get(name) is not (held := self.state[name]):
                self.set_parameter(self.weight_ports[name], *self.pool.download(held))
                self.followed[name] = held

    def bind(self, arrays: Sequence[Any], *, copy: bool) -> dict[int, Any]:
        """The tensors of inputs and of state, by slot. With `copy`, none views a caller's array."""
        given, fresh = iter(arrays), {}
        for port in self.bound_ports:
            array: Any = None if port.stored else next(given)
            if port.kind == "parameter":
                continue
            is_input = port.kind == "input"
            tensor = self.input(port, array, copy) if is_input else self.current(port, array)
            if port.slot is not None:
                fresh[port.slot] = tensor
        return fresh

    def input(self, port: Port, array: Any, copy: bool) -> Any:
        spec = self.program.spec_of(port)
        if isinstance(array, DeviceArray):
            if (tensor := array.tensor_for(self.pool, port, spec)) is not None:
                return tensor
            array = np.asarray(array)
        elif copy and self.pool.executor.place is None:
            array = array.copy()
        return self.pool.upload(port, spec, array, lasting=False)

    def current(self, port: Port, given: Array | None) -> Any:
        """The state's tensor. Another program may have left it cut over the chips another way."""
        if given is None and self.state[port.name].port.cuts != port.cuts:
            (given,) = self.pool.download(self.state[port.name])
        if given is not None:
            form = port, self.program.spec_of(port)
            self.pool.write_state({port.name: given}, {port.name: form})
        return self.state[port.name].tensor

    def set_parameter(self, port: Port, array: Array) -> None:
        if spec := self.program.spec_of(port):
            self.pool.set_parameter(port, spec, array)
