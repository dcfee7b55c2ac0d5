"""The weights and the state that loaded programs share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ttweave.canonical_ir.types import Array
from ttweave.device_ir.program import Module, Port, Program, Spec
from ttweave.errors import CompileError
from ttweave.runtime.mesh import collect, deal
from ttweave.runtime.transfer import declared, stored


class Executor(Protocol):
    """The parts of a tensor are one array for each chip, or a single one that stands for all.
    An executor may put off its work, and so its errors, until the next `download`."""

    def upload(self, parts: Sequence[Array], spec: Spec) -> Any: ...

    def download(self, requests: Sequence[tuple[Any, int]]) -> Sequence[Sequence[Array]]:
        """Each tensor's parts on so many chips. They are valid until the executor's next call."""

    def hold(self, tensors: Sequence[Any]) -> Any:
        """A list of tensors, in the form in which `call` takes one."""

    def call(
        self, program: Program, kept: Any, fresh: dict[int, Any], cached: dict[str, Any]
    ) -> Sequence[Any]:
        """The program's inputs are those `kept`, but for the `fresh` ones, which are given by slot.
        `cached` has the results of each program that it calls once."""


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
        every = [*self.modules, module]
        written = {port.name for each in every for port in each.pool if port.kind == "state"}
        for name in sorted(written & {name for each in every for name in each.compiled_in}):
            raise CompileError(
                f"{name} is state in one model, but another was compiled for the value that it had "
                "then; make that model write it too, as `add_(0)` does, so that it is state in both"
            )
        others = {port.name: port for other in self.modules for port in other.pool}
        shared = [
            (p, others[p.name]) for p in module.pool if p.name in written and p.name in others
        ]
        if self.modules and not shared:
            raise CompileError("the two models have no state of the same name to share")
        for port, other in shared:
            if (other.shape, other.dtype) != (port.shape, port.dtype):
                raise CompileError(
                    f"state {port.name} has another shape or type in the other model"
                )
        self.modules.append(module)


class Pool:
    """One module on one executor. A weight is uploaded once for each form in which a program takes
    it, and a cached program runs once for each set of inputs."""

    def __init__(
        self, module: Module, weights: Mapping[str, Array], executor: Executor, shared: SharedState
    ) -> None:
        shared.join(module)
        self.mesh, self.executor, self.state = module.mesh, executor, shared.values
        self.weights: dict[tuple[object, ...], Any] = {}
        self.cached: dict[str, tuple[list[Any], Any]] = {}
        self.state_ports: dict[str, tuple[Port, Spec | None]] = {}
        for program in module.entries:
            for port in program.arguments:
                spec = program.spec_of(port)
                if port.kind == "state":
                    self.state_ports[port.name] = port, spec
                elif port.stored and (form := (port.name, port.cuts, spec)) not in self.weights:
                    self.weights[form] = self.upload(port, spec, weights[port.name])
        self.initial = {name: weights[name].copy() for name in self.state_ports if name in weights}
        self.reset_state([name for name in self.state_ports if name not in self.state])

    def upload(self, port: Port, spec: Spec | None, array: Array) -> Any:
        if spec is None:
            return None
        parts = deal(port, array, self.mesh) if port.cuts else [array]
        return self.executor.upload([stored(port, part, spec) for part in parts], spec)

    def download(self, *tensors: Held) -> list[Array]:
        """Fresh arrays, as the source declares them. It also waits for all earlier work."""
        chips = self.mesh[0] * self.mesh[1]
        requests = [
            (tensor, chips if port.cuts or port.kind == "assert" else 1)
            for port, tensor in tensors
            if tensor is not None
        ]
        downloaded, arrays = iter(self.executor.download(requests)), []
        for port, tensor in tensors:
            parts = [_zeros(port)] if tensor is None else next(downloaded)
            whole = collect(port, parts, self.mesh) if len(parts) > 1 else parts[0]
            arrays.append(whole if tensor is None else declared(port, whole))
        return arrays

    def results_of(self, callee: Program, inputs: list[Any]) -> Any:
        before, results = self.cached.pop(callee.name, (None, None))
        if before is None or any(a is not b for a, b in zip(before, inputs, strict=True)):
            del results  # so that the device never holds both
            results = self.executor.hold(
                self.executor.call(callee, self.executor.hold(inputs), {}, {})
            )
            self.download()
        self.cached[callee.name] = inputs, results
        return results

    def read_state(self) -> dict[str, Array]:
        arrays = self.download(*(self.state[name] for name in self.state_ports))
        return dict(zip(self.state_ports, arrays, strict=True))

    def write_state(self, arrays: Mapping[str, Array]) -> None:
        written = {}
        for name, array in arrays.items():
            port, spec = self.state_ports[name]
            written[name] = Held(port, self.upload(port, spec, array.copy()))
        self.download()
        self.state |= written

    def reset_state(self, names: Iterable[str]) -> None:
        zeros = {name: _zeros(self.state_ports[name][0]) for name in names}
        self.write_state({name: self.initial.get(name, blank) for name, blank in zeros.items()})


def _zeros(port: Port) -> Array:
    return np.zeros(port.shape, port.dtype.numpy)
