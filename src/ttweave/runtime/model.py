"""A loaded binary: `load`, `Model.run` and `check`."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ttweave.binary.modules import decode_module
from ttweave.binary.weights import read_weights, weights_path
from ttweave.canonical_ir import ops
from ttweave.canonical_ir.mesh import Mesh
from ttweave.canonical_ir.types import Array
from ttweave.device_ir.program import Module
from ttweave.errors import CompileError
from ttweave.files import read_bytes
from ttweave.runtime.device import DeviceExecutor
from ttweave.runtime.host import HostExecutor
from ttweave.runtime.mesh import Chips
from ttweave.runtime.mock import CheckReport
from ttweave.runtime.session import Session
from ttweave.runtime.trace import TracingExecutor
from ttweave.runtime.transfer import checked
from ttweave.runtime.worker import PYTHON, RemoteSession, Worker

DEVICES = ("host", "ttnn")
_DEVICE_LOCK = threading.Lock()  # models in this process take turns on the device
_EFFECTS = {"print": ops.PRINT, "assert": ops.ASSERT}


class Model:
    """A binary that is ready to run. `inputs` and `outputs` describe the arrays of `run`."""

    def __init__(
        self,
        binary: bytes,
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
        self.inputs = [p for p in module.arguments if not p.stored]
        self.outputs = [port for port in module.results if port.kind == "output"]
        self._returned = [port for port in module.results if port.kind != "state"]
        self._state = {port.name: port for port in module.arguments if port.kind == "state"}
        self._lock: threading.Lock = share_state._lock if share_state else threading.Lock()
        partner = share_state._session if share_state else None
        self._session: Any
        if device == "host":
            self._session = Session(module, weights, HostExecutor(module), partner)
        elif os.environ.get(PYTHON) or os.environ.get("TT_METAL_SIMULATOR"):
            self._session = RemoteSession(binary, dict(weights), partner, Chips.of(module), trace)
        else:
            self._lock = _DEVICE_LOCK
            with self._lock:
                executor = (TracingExecutor if trace else DeviceExecutor)(module)
                self._session = Session(module, weights, executor, partner)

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
            for p in self.inputs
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
            return dict(self._session.read_state())

    def write_state(self, arrays: Mapping[str, Any]) -> None:
        for name in arrays.keys() - self._state.keys():
            raise CompileError(f"the model has no state named {name}; it has {list(self._state)}")
        converted = {name: checked(self._state[name], array) for name, array in arrays.items()}
        with self._lock:
            self._session.write_state(converted)

    def reset_state(self) -> None:
        """Returns the state to what it was when the model was compiled."""
        with self._lock:
            self._session.reset_state(list(self._state))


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
    binary = read_bytes(Path(path))
    module = decode_module(binary, path)
    identity = module.weights_id
    weights = read_weights(weights_path(Path(path)), identity, module.arguments) if identity else {}
    return Model(binary, module, weights, device, share_state, trace)


def check(path: str | os.PathLike[str], *, quick: bool = False) -> CheckReport:
    """Runs a binary on TT-NN's mock device, and raises `CompileError` where TT-NN refuses it.

    `quick` only validates each call without running it, and so misses a lack of memory.
    """
    binary = read_bytes(Path(path))
    module = decode_module(binary, path)
    arch, chips = module.system["chip_descs"][0]["arch"], Chips.of(module, simulated=False)
    report: CheckReport = Worker.shared(arch, chips).request("check", binary, not quick)
    return report
