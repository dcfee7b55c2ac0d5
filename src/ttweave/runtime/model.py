"""A loaded binary: `load`, `Model.run` and `check`."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ttweave.binary.modules import decode_module
from ttweave.binary.weights import find_weights, read_weights
from ttweave.canonical_ir import ops
from ttweave.canonical_ir.mesh import Mesh
from ttweave.canonical_ir.types import Array, Shape
from ttweave.device_ir.program import Module, Port
from ttweave.errors import CompileError
from ttweave.files import read_bytes
from ttweave.runtime.device import open_executor
from ttweave.runtime.host import HostExecutor
from ttweave.runtime.mesh import Chips
from ttweave.runtime.mock import CheckReport, check_module
from ttweave.runtime.pool import Executor, Pool, SharedState
from ttweave.runtime.process import Worker
from ttweave.runtime.session import Session
from ttweave.runtime.transfer import checked

DEVICES = ("host", "ttnn")
_EFFECTS = {"print": ops.PRINT, "assert": ops.ASSERT}


class ArrayInfo(NamedTuple):
    """An input or output of a model, as the source declares it."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, port: Port) -> ArrayInfo:
        return cls(port.name, port.shape, port.dtype.numpy)


class Model:
    """A binary that is ready to run. `inputs` and `outputs` describe the arrays of `run`."""

    def __init__(
        self,
        module: Module,
        weights: Mapping[str, Array],
        device: str = "host",
        share_state: Model | None = None,
        trace: bool = False,
    ) -> None:
        if device not in DEVICES:
            raise CompileError(f"device must be one of {', '.join(DEVICES)}, got {device!r}")
        if share_state and share_state.device != device:
            raise CompileError("models that share state must be on the same device")
        if share_state and share_state.mesh != module.mesh:
            raise CompileError("models that share state must be compiled for the same mesh")
        self.device: str = device
        self.mesh: Mesh = module.mesh
        program = module.entry
        self._given = [port for port in program.arguments if not port.stored]
        self._returned = [port for port in program.results if port.kind != "state"]
        self._state = {port.name: port for port in program.arguments if port.kind == "state"}
        self.inputs = [ArrayInfo.of(port) for port in self._given]
        self.outputs = [ArrayInfo.of(port) for port in program.results if port.kind == "output"]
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
            self._pool = Pool(module, weights, executor, self._shared)
            self._session = Session(module, program, weights, self._pool)
            if self._worker:
                self._worker.trim_memory()

    def run(self, /, *arrays: Any, **named: Any) -> list[Array]:
        """Runs the model on arrays given in order or by name, and returns its results in order.

        State that was compiled without a value is an input too; None, or leaving it out, keeps it.
        """
        names = [port.name for port in self.inputs]
        named = dict.fromkeys(self._state.keys() & names[len(arrays) :]) | named
        given = dict(zip(names, arrays, strict=False))
        if len(arrays) > len(names) or given.keys() & named.keys() or {*given, *named} != {*names}:
            raise CompileError(_mismatch(names, len(arrays), named))
        given |= named
        arguments = [
            None if given[p.name] is None and p.kind == "state" else checked(p, given[p.name])
            for p in self._given
        ]
        with self._lock:
            returned = self._session.run(arguments)
        results = []
        for port, array in zip(self._returned, returned, strict=True):
            if port.kind == "output":
                results.append(array)
                continue
            try:
                _EFFECTS[port.kind].evaluate(array, message=port.name)
            except CompileError as error:
                raise error.at(port.location) from None
        return results

    def read_state(self) -> dict[str, Array]:
        with self._lock:
            return self._pool.read_state()

    def write_state(self, arrays: Mapping[str, Any]) -> None:
        for name in arrays.keys() - self._state.keys():
            raise CompileError(f"the model has no state named {name}; it has {list(self._state)}")
        converted = {name: checked(self._state[name], array) for name, array in arrays.items()}
        with self._lock:
            self._pool.write_state(converted)

    def reset_state(self) -> None:
        """Returns the state to what it was when the model was compiled."""
        with self._lock:
            self._pool.reset_state(self._state)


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
