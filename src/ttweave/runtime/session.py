"""The calls of one loaded program."""

from collections.abc import Mapping, Sequence
from typing import Any

from ttweave.binary.weights import fingerprint
from ttweave.canonical_ir.types import Array
from ttweave.device_ir.host_checks import arguments_read, computed_steps, first_failure
from ttweave.device_ir.program import Module, Port, Program
from ttweave.errors import CompileError, Location
from ttweave.runtime.pool import Held, Pool

_MALFORMED = (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)


class Session:
    """`slots` has the inputs that stay from call to call: weights, and parameters as last given."""

    def __init__(
        self, module: Module, program: Program, weights: Mapping[str, Array], pool: Pool
    ) -> None:
        self.program, self.pool, self.state = program, pool, pool.state
        self.cached_calls = module.cached_calls(program)
        self.weight_ports = {p.name: p for p in program.arguments if p.stored and p.kind != "state"}
        self.bound_ports = [p for p in program.arguments if p.name not in self.weight_ports]
        self.checked_names = arguments_read(program.steps)
        self.checked_weights = {n: weights[n] for n in self.weight_ports if n in self.checked_names}
        self.slots: list[Any] = [None] * len(program.inputs)
        for port in self.weight_ports.values():
            if port.slot is not None:
                self.slots[port.slot] = pool.weights[port.name, port.cuts, program.spec_of(port)]
        self.steady: tuple[Any, dict[str, Any]] | None = None
        self.fingerprints: dict[str, str] = {}
        self.followed: dict[str, Held] = {}

    def run(self, arrays: Sequence[Any]) -> list[Array]:
        """Takes checked arguments. Gives one array for each result that is not state.

        A call that fails one of the host's checks changes nothing. After that, state moves on only
        if every assertion holds, but for a cache entry written in place.
        """
        if self.program.checks:
            self.check(arrays)
        if self.state:
            self.follow_state()
        fresh = self.bind(arrays)
        kept, cached = self.steady = self.steady or self.prepare()
        outputs = self.pool.executor.call(self.program, kept, fresh, cached)
        returned, state = [], {}
        for port in self.program.results:
            held = Held(port, None if port.slot is None else outputs[port.slot])
            if port.kind == "state":
                state[port.name] = held
            else:
                returned.append(held)
        results = self.pool.download(*returned)
        pairs = zip(returned, results, strict=True)
        if state and all(array.all() for (port, _), array in pairs if port.kind == "assert"):
            self.state |= state
        return results

    def prepare(self) -> tuple[Any, dict[str, Any]]:
        """What every call takes until a parameter changes."""
        given = dict(zip(self.program.inputs, self.slots, strict=True))
        cached = {
            callee.name: self.pool.results_of(callee, [given[tensor] for tensor in call.inputs])
            for call, callee in self.cached_calls
        }
        return self.pool.executor.hold(self.slots), cached

    def check(self, arrays: Sequence[Any]) -> None:
        """State that a check reads, such as a cache's length, is fetched from the device."""
        ports = (port for port in self.bound_ports if not port.stored)
        given = {p.name: array for p, array in zip(ports, arrays, strict=True) if array is not None}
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

    def follow_state(self) -> None:
        """A weight of this program takes the value of the state that shares its name."""
        for name in self.state.keys() & self.weight_ports.keys():
            if self.followed.get(name) is not (held := self.state[name]):
                self.keep(self.weight_ports[name], *self.pool.download(held))
                self.followed[name] = held

    def bind(self, arrays: Sequence[Any]) -> dict[int, Any]:
        """The tensors of inputs and of state, by slot."""
        given, fresh = iter(arrays), {}
        for port in self.bound_ports:
            array = None if port.stored else next(given)
            if port.kind == "parameter":
                self.keep(port, array)
                continue
            tensor = self.upload(port, array) if port.kind == "input" else self.current(port, array)
            if port.slot is not None:
                fresh[port.slot] = tensor
        return fresh

    def current(self, port: Port, given: Array | None) -> Any:
        """The state's tensor. Another program may have left it cut over the chips another way."""
        if given is None and self.state[port.name].port.cuts != port.cuts:
            (given,) = self.pool.download(self.state[port.name])
        if given is not None:
            self.state[port.name] = Held(port, self.copy_of(port, given))
        return self.state[port.name].tensor

    def keep(self, port: Port, array: Any) -> None:
        """A parameter is uploaded, and the work on it redone, only when its content changes."""
        if port.slot is None:
            return
        if self.fingerprints.get(port.name) != (content := fingerprint({"": array})):
            self.slots[port.slot], self.steady = self.copy_of(port, array), None
            self.fingerprints[port.name] = content

    def upload(self, port: Port, array: Any) -> Any:
        return self.pool.upload(port, self.program.spec_of(port), array)

    def copy_of(self, port: Port, array: Array) -> Any:
        """A tensor that is known to exist, and that the caller's array no longer affects."""
        tensor = self.upload(port, array.copy())
        self.pool.download()
        return tensor
