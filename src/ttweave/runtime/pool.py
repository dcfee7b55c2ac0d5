"""The weights and the state that loaded programs share."""

import threading
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol
from weakref import WeakValueDictionary

import numpy as np

from ttweave.binary.weights import fingerprint
from ttweave.canonical_ir.types import Array
from ttweave.device_ir.host_checks import has_nan
from ttweave.device_ir.op import Trait
from ttweave.device_ir.program import Module, Port, Program, Spec
from ttweave.errors import CompileError
from ttweave.runtime.mesh import collect, deal
from ttweave.runtime.store import Kept, Store, array_key, program_key
from ttweave.runtime.transfer import declared, stored

type Form = tuple[Port, Spec | None]
"""An argument, and how its program takes it."""


class Executor(Protocol):
    """The parts of a tensor are one array for each chip, or a single one that stands for all.
    An executor may put off its work, and so its errors, until the next `download`."""

    @property
    def place(self) -> Hashable:
        """Equal for executors that can use each other's tensors."""

    @property
    def pins_state(self) -> bool:
        """Whether new state must always be put in the old one's place with `assign`."""

    def upload(self, parts: Sequence[Array], spec: Spec, *, lasting: bool) -> Any:
        """A tensor that is not `lasting` is read only by the next call or assignment."""

    def assign(self, pairs: Sequence[tuple[Any, Any]]) -> Sequence[Any]:
        """For each old tensor and new one, a tensor that replaces the old and has a copy of the
        new. One pair's old tensor may be another's new one."""

    def digest(self, tensor: Any) -> str:
        """Equal for tensors that can stand for each other."""

    def download(self, requests: Sequence[tuple[Any, int]]) -> Sequence[Sequence[Array]]:
        """Each tensor's parts on so many chips. They are valid until the executor's next call."""

    def hold(self, tensors: Sequence[Any]) -> Any:
        """A list of tensors, in the form in which `call` takes one."""

    def call(
        self, program: Program, kept: Any, fresh: dict[int, Any], cached: dict[str, Any]
    ) -> Sequence[Any]:
        """The program's inputs are those `kept`, but for the `fresh` ones, which are given by slot
        and may be taken out. `cached` has the results of each program that it calls once."""


class Held(NamedTuple):
    """A tensor, and the port that says how it holds its array. An empty array has no tensor."""

    port: Port
    tensor: Any


class SharedState:
    """The state of the models that were loaded with `share_state`, by name. A write replaces the
    whole entry of `values`, even if it changed the tensor in place. `with_nan` names those that had
    a NaN when the host last saw them."""

    def __init__(self) -> None:
        self.values: dict[str, Held] = {}
        self.with_nan: set[str] = set()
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
    """One module on one executor. A parameter is uploaded once for each form in which a program
    takes it, and a cached program runs once for each set of inputs. With a `store`, that holds for
    all the pools that have it. Hold the `lock` to use a pool."""

    def __init__(
        self,
        module: Module,
        weights: Mapping[str, Array],
        executor: Executor,
        lock: threading.RLock,
        shared: SharedState,
        store: Store | None = None,
    ) -> None:
        shared.join(module)
        self.module, self.mesh, self.executor, self.lock = module, module.mesh, executor, lock
        self.state, self.state_with_nan = shared.values, shared.with_nan
        self.watched = {name for program in module.entries for name in program.nan_checks.names}
        self.parameters_with_nan = {n for n in self.watched & weights.keys() if has_nan(weights[n])}
        self.shares_forms = store is not None or len(module.entries) > 1
        self.store: Store = WeakValueDictionary() if store is None else store
        self.parameters: dict[Hashable, Kept] = {}
        self.contents: dict[Hashable, str] = {}
        self.cached: dict[str, tuple[list[Kept], Kept]] = {}
        self.steady: dict[str, tuple[Any, dict[str, Any]]] = {}
        self.state_ports: dict[str, Form] = {}
        uploaded: dict[Hashable, Kept] = {}
        for program in module.entries:
            for port in program.arguments:
                spec = program.spec_of(port)
                if port.kind == "state":
                    self.state_ports[port.name] = port, spec
                elif port.stored and spec and _key(port, spec) not in self.parameters:
                    array = weights[port.name]
                    content = port.name if store is None else array_key(array)
                    key = self._stored_as(content, port.cuts, spec)
                    kept = self.store.get(key) or Kept(self.upload(port, spec, array), [])
                    self.parameters[_key(port, spec)] = uploaded[key] = kept
        self.initial = {name: weights[name].copy() for name in self.state_ports if name in weights}
        self.reset_state([name for name in self.state_ports if name not in self.state])
        self.store.update(uploaded)  # only now are they known to exist

    def _stored_as(self, *key: Hashable) -> Hashable:
        return self.executor.place, self.mesh, *key

    def upload(self, port: Port, spec: Spec | None, array: Array, *, lasting: bool = True) -> Any:
        if spec is None:
            return None
        parts = deal(port, array, self.mesh) if port.cuts else [array]
        tensors = [stored(port, part, spec) for part in parts]
        return self.executor.upload(tensors, spec, lasting=lasting)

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

    def set_parameter(self, port: Port, spec: Spec, array: Array) -> None:
        """It is uploaded, and the work on it redone, only when its content changes."""
        if self.contents.get(key := _key(port, spec)) == (content := fingerprint({"": array})):
            return
        tensor = self.upload(port, spec, array.copy())
        self.download()
        old, self.parameters[key] = self.parameters.get(key), Kept(tensor, [])
        self.contents[key] = content
        note_nan(self.parameters_with_nan, port.name, port.name in self.watched and has_nan(array))
        self.cached = {name: each for name, each in self.cached.items() if old not in each[0]}
        self.steady.clear()

    def steady_inputs(self, program: Program) -> tuple[Any, dict[str, Any]]:
        """What each call of an entry takes until a parameter changes: the parameters in their
        slots, and the results of its cached programs."""
        if program.name not in self.steady:
            given = {
                program.inputs[port.slot]: self.parameters[_key(port, program.spec_of(port))]
                for port in program.arguments
                if port.kind == "parameter" and port.slot is not None
            }
            for call, callee in (calls := self.module.cached_calls(program)):
                if callee.name not in self.cached:
                    inputs = [given[tensor] for tensor in call.inputs]
                    self.cached[callee.name] = inputs, self._results_of(callee, inputs)
            slots = [given[tensor].value if tensor in given else None for tensor in program.inputs]
            cached = {callee.name: self.cached[callee.name][1].value for _, callee in calls}
            self.steady[program.name] = self.executor.hold(slots), cached
        return self.steady[program.name]

    def _results_of(self, callee: Program, inputs: list[Kept]) -> Kept:
        """Where TT-NN chooses a result's form, it often chooses the same one for several sizes."""
        key = self._stored_as(self.shares_forms and program_key(callee), *map(id, inputs))
        if self.shares_forms and (found := self.store.get(key)):
            return found
        given = self.executor.hold([each.value for each in inputs])
        results = [Kept(tensor, []) for tensor in self.executor.call(callee, given, {}, {})]
        self.download()
        opaque = {step.outputs[0] for step in callee.work if Trait.OWN_SHAPE in step.op.traits}
        for slot, tensor in enumerate(callee.outputs if self.shares_forms else ()):
            if tensor in opaque:
                content = self._stored_as(self.executor.digest(results[slot].value))
                results[slot] = self.store.setdefault(content, results[slot])
        kept = Kept(self.executor.hold([each.value for each in results]), [*inputs, *results])
        self.store[key] = kept
        return kept

    def read_state(self) -> dict[str, Array]:
        arrays = self.download(*(self.state[name] for name in self.state_ports))
        return dict(zip(self.state_ports, arrays, strict=True))

    def write_state(
        self, arrays: Mapping[str, Array], forms: Mapping[str, Form] | None = None
    ) -> None:
        written = {}
        for name, array in arrays.items():
            port, spec = (forms or self.state_ports)[name]
            lasting = not (self.executor.pins_state and self._fits_its_place(port))
            written[name] = Held(port, self.upload(port, spec, array.copy(), lasting=lasting))
        self.download()
        for name, array in arrays.items():
            note_nan(self.state_with_nan, name, has_nan(array))
        self._replace_state(written, written if self.executor.pins_state else ())

    def advance_state(self, new: dict[str, Held], borrowed: Collection[str]) -> None:
        """Takes over a call's results. Those `borrowed` may share their buffer with another tensor,
        which a write in place would then change too."""
        copied = new.keys() if self.executor.pins_state else borrowed
        moved = [name for name in copied if not self._fits_its_place(new[name].port)]
        arrays = self.download(*(new[name] for name in moved)) if moved else []
        self._replace_state({name: new[name] for name in new if name not in moved}, copied)
        if moved:
            self.write_state(dict(zip(moved, arrays, strict=True)))

    def _fits_its_place(self, port: Port) -> bool:
        return port.name in self.state and self.state[port.name].port.cuts == port.cuts

    def _replace_state(self, new: dict[str, Held], copied: Collection[str]) -> None:
        names = [
            name
            for name, (port, tensor) in new.items()
            if name in copied and tensor is not None and self._fits_its_place(port)
        ]
        pairs = [(self.state[name].tensor, new[name].tensor) for name in names]
        tensors = self.executor.assign(pairs) if pairs else []
        self.state |= new | {n: Held(new[n].port, t) for n, t in zip(names, tensors, strict=True)}

    def reset_state(self, names: Iterable[str]) -> None:
        zeros = {name: _zeros(self.state_ports[name][0]) for name in names}
        self.write_state({name: self.initial.get(name, blank) for name, blank in zeros.items()})


def note_nan(names: set[str], name: str, found: bool) -> None:
    (names.add if found else names.discard)(name)


def _key(port: Port, spec: Spec | None) -> Hashable:
    return port.name, port.stored, port.cuts, spec


def _zeros(port: Port) -> Array:
    return np.zeros(port.shape, port.dtype.numpy)
