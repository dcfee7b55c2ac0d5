"""One loaded module on one executor: its weights, its cached results and its state."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ttweave.binary.weights import fingerprint
from ttweave.canonical_ir.mesh import ONE_CHIP
from ttweave.canonical_ir.types import Array
from ttweave.device_ir.program import Module, Port, Spec
from ttweave.errors import CompileError
from ttweave.runtime.mesh import collect, deal
from ttweave.runtime.transfer import declared, stored


class Executor(Protocol):
    """`main` and `cached` run the module's programs. `main` also gets what `cached` returned,
    and may replace a tensor in `inputs` with an equal one.

    On a mesh, `upload` gives each chip a copy and `download` reads the first chip's. The parts of
    a tensor are one array for each chip, or a single one that stands for all.
    """

    def main(self, inputs: list[Any], prepared: Sequence[Any]) -> Sequence[Any]: ...

    def cached(self, inputs: Sequence[Any]) -> Sequence[Any]: ...

    def upload(self, array: Array, spec: Spec) -> Any: ...

    def download(self, tensor: Any) -> Array: ...

    def upload_parts(self, arrays: Sequence[Array], spec: Spec) -> Any: ...

    def download_parts(self, tensor: Any) -> Sequence[Array]: ...


class Session:
    def __init__(
        self,
        module: Module,
        weights: Mapping[str, Array],
        executor: Executor,
        partner: Session | None,
    ) -> None:
        self.module = module
        self.executor = executor
        self.specs = [tensor.spec for tensor in module.main.inputs]
        self.slots: list[Any] = [None] * len(self.specs)
        self.fingerprints: dict[int, str] = {}
        self.prepared: Sequence[Any] | None = None
        self.state_ports = {p.name: p for p in module.arguments if p.kind == "state"}
        self.initial = {name: weights.get(name) for name in self.state_ports}
        self.state: dict[str, tuple[Port, Any]] = partner.state if partner else {}
        for port in module.arguments:
            if port.kind == "parameter" and port.stored and port.slot is not None:
                self.slots[port.slot] = self.upload(port, weights[port.name])
        if partner and not self.state_ports.keys() & self.state.keys():
            raise CompileError("the two models have no state of the same name to share")
        for name, port in self.state_ports.items():
            other = self.state[name][0] if name in self.state else port
            if (other.shape, other.dtype) != (port.shape, port.dtype):
                raise CompileError(f"state {name} has another shape or type in the other model")
        self.reset_state([name for name in self.state_ports if name not in self.state])

    def upload(self, port: Port, array: Array) -> Any:
        if port.slot is None:
            return None
        spec = self.specs[port.slot]
        if port.cuts:
            parts = deal(port, array, self.module.mesh)
            return self.executor.upload_parts([stored(port, part, spec) for part in parts], spec)
        return self.executor.upload(stored(port, array, spec), spec)

    def download(self, port: Port, tensor: Any) -> Array:
        if tensor is None:
            return np.zeros(port.shape, port.dtype.numpy)
        mesh = self.module.mesh
        if port.cuts or (port.kind == "assert" and mesh != ONE_CHIP):
            return declared(port, collect(port, self.executor.download_parts(tensor), mesh))
        return declared(port, self.executor.download(tensor))

    def read_state(self) -> dict[str, Array]:
        return {name: self.download(*self.state[name]) for name in self.state_ports}

    def write_state(self, arrays: Mapping[str, Array]) -> None:
        ports = [self.state_ports[name] for name in arrays]
        self.state |= {p.name: (p, self.upload(p, arrays[p.name].copy())) for p in ports}

    def reset_state(self, names: Sequence[str]) -> None:
        for name in names:
            port, initial = self.state_ports[name], self.initial[name]
            zeros = self.download(port, None)
            self.write_state({name: zeros if initial is None else initial})

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """Takes checked arguments. Gives one array for each result that is not state.

        State moves on only if every assertion holds, but for a cache entry written in place.
        """
        slots = self.bind(arrays)
        if self.prepared is None and self.module.cached:
            places = {tensor: slot for slot, tensor in enumerate(self.module.main.inputs)}
            needed = self.module.main.instructions[0].inputs
            self.prepared = self.executor.cached([slots[places[tensor]] for tensor in needed])
        outputs = self.executor.main(slots, self.prepared or ())
        results, state, sound = [], {}, True
        for port in self.module.results:
            tensor = None if port.slot is None else outputs[port.slot]
            if port.kind == "state":
                state[port.name] = (port, tensor)
            else:
                results.append(self.download(port, tensor))
                sound = sound and (port.kind != "assert" or bool(results[-1].all()))
        if not sound:
            ports = self.state_ports.values()
            state = {p.name: (p, slots[p.slot]) for p in ports if p.slot is not None}
        self.state |= state
        return results

    def bind(self, arrays: Sequence[Array]) -> list[Any]:
        """A parameter is uploaded, and the cached program run, only when its content changes."""
        given = iter(arrays)
        fresh = {}
        for port in self.module.arguments:
            if port.kind == "state":
                if not port.stored and (array := next(given)) is not None:
                    self.write_state({port.name: array})
                elif self.state[port.name][0].cuts != port.cuts:  # as the partner left it
                    self.write_state({port.name: self.download(*self.state[port.name])})
                fresh[port.slot] = self.state[port.name][1]
            elif port.stored:
                continue
            elif port.kind == "input":
                fresh[port.slot] = self.upload(port, next(given))
            else:
                self.keep(port, next(given))
        return [fresh.get(slot, tensor) for slot, tensor in enumerate(self.slots)]

    def keep(self, port: Port, array: Array) -> None:
        if port.slot is None:
            return
        if self.fingerprints.get(port.slot) != (content := fingerprint({"": array})):
            self.slots[port.slot], self.prepared = self.upload(port, array.copy()), None
            self.fingerprints[port.slot] = content
