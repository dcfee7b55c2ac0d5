"""One loaded module on one executor: its weights, its cached results and its state."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ttweave.binary.weights import fingerprint
from ttweave.canonical_ir.types import Array
from ttweave.device_ir.host_checks import arguments_read, computed_steps, first_failure
from ttweave.device_ir.program import Module, Port, Spec
from ttweave.errors import CompileError, Location
from ttweave.runtime.mesh import collect, deal
from ttweave.runtime.transfer import declared, stored

_MALFORMED = (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)


class Executor(Protocol):
    """`main` and `cached` run the module's programs, and `main` also gets what `cached` returned.

    The parts of a tensor are one array for each chip, or a single one that stands for all.
    An executor may put off its work, and so its errors, until the next `download`.
    """

    def main(self, inputs: Sequence[Any], prepared: Sequence[Any]) -> Sequence[Any]: ...

    def cached(self, inputs: Sequence[Any]) -> Sequence[Any]: ...

    def upload(self, parts: Sequence[Array], spec: Spec) -> Any: ...

    def download(self, requests: Sequence[tuple[Any, int]]) -> Sequence[Sequence[Array]]:
        """Each tensor's parts on so many chips. They are valid until the executor's next call."""


class Held(NamedTuple):
    """A tensor, and the port that says how it holds its array. An empty array has no tensor."""

    port: Port
    tensor: Any


class SharedState:
    """The state of the models that were loaded with `share_state`, by name. A write replaces the
    whole entry of `values`, even if it changed the tensor in place."""

    def __init__(self) -> None:
        self.values: dict[str, Held] = {}
        self.modules: list[Module] = []

    def join(self, module: Module) -> None:
        """A name is shared if any of the models writes it, though the others may only read it."""
        others = {port.name: port for other in self.modules for port in _kept_ports(other)}
        shared = [
            port
            for port in _kept_ports(module)
            if port.name in others and (port.kind == "state" or port.name in self.values)
        ]
        every = [*self.modules, module]
        written = {p.name for each in every for p in each.arguments if p.kind == "state"}
        for name in sorted(written & {name for each in every for name in each.compiled_in}):
            raise CompileError(
                f"{name} is state in one model, but another was compiled for the value that it had "
                "then; make that model write it too, as `add_(0)` does, so that it is state in both"
            )
        if self.modules and not shared:
            raise CompileError("the two models have no state of the same name to share")
        for port in shared:
            other = others[port.name]
            if (other.shape, other.dtype) != (port.shape, port.dtype):
                raise CompileError(
                    f"state {port.name} has another shape or type in the other model"
                )
        self.modules.append(module)


def _kept_ports(module: Module) -> list[Port]:
    return [port for port in module.arguments if port.stored or port.kind == "state"]


class Session:
    def __init__(
        self, module: Module, weights: Mapping[str, Array], executor: Executor, shared: SharedState
    ) -> None:
        shared.join(module)
        self.module, self.executor, self.state = module, executor, shared.values
        self.specs = [tensor.spec for tensor in module.main.inputs]
        self.slots: list[Any] = [None] * len(self.specs)
        self.prepared: Sequence[Any] | None = None
        self.fingerprints: dict[str, str] = {}
        self.followed: dict[str, Held] = {}
        self.state_ports = {p.name: p for p in module.arguments if p.kind == "state"}
        self.weight_ports = {p.name: p for p in _kept_ports(module) if p.kind == "parameter"}
        self.bound_ports = [p for p in module.arguments if p.name not in self.weight_ports]
        self.initial = {name: weights[name].copy() for name in self.state_ports if name in weights}
        self.checked_names = arguments_read(module.steps)
        self.checked_weights = {n: weights[n] for n in self.weight_ports if n in self.checked_names}
        for port in self.weight_ports.values():
            if port.slot is not None:
                self.slots[port.slot] = self.upload(port, weights[port.name])
        self.reset_state([name for name in self.state_ports if name not in self.state])

    def upload(self, port: Port, array: Array) -> Any:
        if port.slot is None:
            return None
        spec = self.specs[port.slot]
        parts = deal(port, array, self.module.mesh) if port.cuts else [array]
        return self.executor.upload([stored(port, part, spec) for part in parts], spec)

    def download(self, *tensors: Held) -> list[Array]:
        """Fresh arrays, as the source declares them. It also waits for all earlier work."""
        mesh = self.module.mesh
        requests = [
            (tensor, mesh[0] * mesh[1] if port.cuts or port.kind == "assert" else 1)
            for port, tensor in tensors
            if tensor is not None
        ]
        downloaded = iter(self.executor.download(requests))

        def whole(port: Port, parts: Sequence[Array]) -> Array:
            return collect(port, parts, mesh) if port.cuts or len(parts) > 1 else parts[0]

        return [
            _zeros(port) if tensor is None else declared(port, whole(port, next(downloaded)))
            for port, tensor in tensors
        ]

    def read_state(self) -> dict[str, Array]:
        arrays = self.download(*(self.state[name] for name in self.state_ports))
        return dict(zip(self.state_ports, arrays, strict=True))

    def write_state(self, arrays: Mapping[str, Array]) -> None:
        ports = [self.state_ports[name] for name in arrays]
        written = {p.name: Held(p, self.upload(p, arrays[p.name].copy())) for p in ports}
        self.download()
        self.state |= written

    def reset_state(self, names: Sequence[str]) -> None:
        zeros = {name: _zeros(self.state_ports[name]) for name in names}
        self.write_state({name: self.initial.get(name, zeros[name]) for name in names})

    def run(self, arrays: Sequence[Any]) -> list[Array]:
        """Takes checked arguments. Gives one array for each result that is not state.

        A call that fails one of the host's checks changes nothing. After that, state moves on only
        if every assertion holds, but for a cache entry written in place.
        """
        if self.module.checks:
            self.check(arrays)
        self.follow_state()
        slots = self.bind(arrays)
        if self.prepared is None and self.module.cached:
            places = {tensor: slot for slot, tensor in enumerate(self.module.main.inputs)}
            needed = self.module.main.instructions[0].inputs
            prepared = self.executor.cached([slots[places[tensor]] for tensor in needed])
            self.download()
            self.prepared = prepared
        outputs = self.executor.main(slots, self.prepared or ())
        held = [Held(p, None if p.slot is None else outputs[p.slot]) for p in self.module.results]
        returned = [result for result in held if result.port.kind != "state"]
        results = self.download(*returned)
        pairs = zip(returned, results, strict=True)
        if all(array.all() for (port, _), array in pairs if port.kind == "assert"):
            self.state |= {new.port.name: new for new in held if new.port.kind == "state"}
        return results

    def check(self, arrays: Sequence[Any]) -> None:
        """State that a check reads, such as a cache's length, is fetched from the device."""
        ports = (port for port in self.bound_ports if not port.stored)
        given = {p.name: array for p, array in zip(ports, arrays, strict=True) if array is not None}
        names = [name for name in self.checked_names - given.keys() if name in self.state]
        fetched = self.download(*(self.state[name] for name in names)) if names else []
        known = self.checked_weights | dict(zip(names, fetched, strict=True)) | given
        try:
            computed = computed_steps(self.module.steps, known.__getitem__)
            failed = first_failure(computed, self.module.checks)
        except _MALFORMED as error:
            raise CompileError(f"the binary's checks are damaged: {error!r}") from None
        if failed:
            raise CompileError(failed.message, Location(*failed.location))

    def follow_state(self) -> None:
        """A weight of this model takes the value of the state that shares its name."""
        for name in self.state.keys() & self.weight_ports.keys():
            if self.followed.get(name) is not (held := self.state[name]):
                self.keep(self.weight_ports[name], *self.download(held))
                self.followed[name] = held

    def bind(self, arrays: Sequence[Array]) -> list[Any]:
        """The main program's inputs."""
        given = iter(arrays)
        fresh = {}
        for port in self.bound_ports:
            if port.kind == "input":
                fresh[port.slot] = self.upload(port, next(given))
            elif port.kind == "parameter":
                self.keep(port, next(given))
            else:
                if not port.stored and (array := next(given)) is not None:
                    self.write_state({port.name: array})
                elif self.state[port.name].port.cuts != port.cuts:  # as another model left it
                    self.write_state({port.name: self.download(self.state[port.name])[0]})
                fresh[port.slot] = self.state[port.name].tensor
        slots = self.slots.copy()
        for slot, tensor in fresh.items():
            if slot is not None:
                slots[slot] = tensor
        return slots

    def keep(self, port: Port, array: Array) -> None:
        """A parameter is uploaded, and the cached program run, only when its content changes."""
        if port.slot is None:
            return
        if self.fingerprints.get(port.name) != (content := fingerprint({"": array})):
            tensor = self.upload(port, array.copy())
            self.download()
            self.slots[port.slot], self.prepared = tensor, None
            self.fingerprints[port.name] = content


def _zeros(port: Port) -> Array:
    return np.zeros(port.shape, port.dtype.numpy)
