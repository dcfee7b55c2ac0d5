"""A loaded binary: `load`, `Model.run` and `check`."""

import copy
import os
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ttweave.binary.modules import decode_module
from ttweave.binary.weights import find_weights, read_weights
from ttweave.canonical_ir.mesh import Mesh
from ttweave.canonical_ir.types import Array
from ttweave.device_ir.program import Module, chosen_name
from ttweave.errors import CompileError
from ttweave.files import read_bytes
from ttweave.runtime.device import open_executor
from ttweave.runtime.entry_point import ArrayInfo, EntryPoint
from ttweave.runtime.host import HostExecutor
from ttweave.runtime.mesh import Chips
from ttweave.runtime.mock import CheckReport, check_module
from ttweave.runtime.pool import Executor, Pool, SharedState
from ttweave.runtime.process import Worker
from ttweave.runtime.store import Store
from ttweave.runtime.transfer import checked

DEVICES = ("host", "ttnn")


def require_device(device: str) -> None:
    if device not in DEVICES:
        raise CompileError(f"device must be one of {', '.join(DEVICES)}, got {device!r}")


class Model:
    """A binary that is ready to run. If it has several entry points, `model[name]` is the model
    that runs one of them, over the same weights and state."""

    def __init__(
        self,
        module: Module,
        weights: Mapping[str, Array],
        device: str = "host",
        share_state: Model | None = None,
        trace: bool = False,
        store: Store | None = None,
    ) -> None:
        require_device(device)
        if share_state and share_state.device != device:
            raise CompileError("models that share state must be on the same device")
        if share_state and share_state.mesh != module.mesh:
            raise CompileError("models that share state must be compiled for the same mesh")
        self.device: str = device
        self.mesh: Mesh = module.mesh
        self._shared: SharedState = share_state._shared if share_state else SharedState()
        self._worker: Worker | None = share_state._worker if share_state else None
        self._lock: threading.RLock = share_state._lock if share_state else threading.RLock()
        if device == "ttnn":
            self._worker = self._worker or Worker.shared(None, Chips.of(module), trace=trace)
            self._worker.require(Chips.of(module))
            self._lock = self._worker.lock  # models take turns on the device
        with self._lock:
            executor: Executor = (
                open_executor(self._worker, module, trace=trace)
                if self._worker
                else HostExecutor(module)
            )
            self._pool = pool = Pool(module, weights, executor, self._lock, self._shared, store)
            self._entry_points = {
                name: EntryPoint(module, name, weights, pool) for name in module.entry_points
            }
            if self._worker:
                self._worker.trim_memory()
        self._chosen: str | None = None

    def __getitem__(self, name: str) -> Model:
        chosen = copy.copy(self)
        chosen._chosen = chosen_name(self._entry_points, name)
        return chosen

    def __iter__(self) -> Iterator[str]:
        return iter(self._entry_points)

    @property
    def entry_point(self) -> EntryPoint:
        return self._entry_points[chosen_name(self._entry_points, self._chosen)]

    @property
    def inputs(self) -> list[ArrayInfo]:
        """The arrays that `run` takes, at the largest size."""
        return self.entry_point.inputs

    @property
    def outputs(self) -> list[ArrayInfo]:
        return self.entry_point.outputs

    @property
    def sizes(self) -> dict[str, tuple[int, ...]]:
        """The sizes of each dimension, if the model was compiled for several."""
        return {each.name: tuple(each.sizes) for each in self.entry_point.dimensions}

    def run(self, /, *arrays: Any, **named: Any) -> list[Array]:
        """Runs the model on arrays given in order or by name, and returns its results in order.

        State that was compiled without a value is an input too; None, or leaving it out, keeps it.
        """
        return self.entry_point.run(arrays, named)

    def read_state(self) -> dict[str, Array]:
        with self._lock:
            return self._pool.read_state()

    def write_state(self, arrays: Mapping[str, Any]) -> None:
        ports = self._pool.state_ports
        for name in arrays.keys() - ports.keys():
            raise CompileError(f"the model has no state named {name}; it has {list(ports)}")
        converted = {name: checked(ports[name][0], array) for name, array in arrays.items()}
        with self._lock:
            self._pool.write_state(converted)

    def reset_state(self) -> None:
        """Returns the state to what it was when the model was compiled."""
        with self._lock:
            self._pool.reset_state(self._pool.state_ports)


def load(
    path: str | os.PathLike[str],
    device: str = "host",
    *,
    share_state: Model | None = None,
    trace: bool = False,
) -> Model:
    """Opens a saved binary and its weights. With `share_state`, state of the same name is one and
    the same in both models, as a cache is between a prefill and a decode program. With `trace`,
    TT-NN replays repeated calls from a trace; the host ignores it."""
    module = decode_module(read_bytes(Path(path)), path)
    identity = module.weights_id
    weights = read_weights(find_weights(Path(path)), identity, module.pool) if identity else {}
    return Model(module, weights, device, share_state, trace)


def check(path: str | os.PathLike[str], *, quick: bool = False) -> CheckReport:
    """Runs a binary on TT-NN's mock device, and raises `CompileError` where TT-NN refuses it.

    `quick` only validates each call without running it, and so misses a lack of memory.
    """
    return check_module(decode_module(read_bytes(Path(path)), path), build_kernels=not quick)
