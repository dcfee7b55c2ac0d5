"""Real TT-NN in a child process.

The simulator ends its process on what it does not model, the mock device is chosen before `ttnn`
is imported, and `ttnn` may live in another environment. The child works in a scratch folder, which
keeps tt-metal's logs out of the user's. Messages are pickles over the child's own pipes.
"""

import atexit
import itertools
import os
import pickle
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ttweave.binary.modules import decode_module
from ttweave.canonical_ir.mesh import ONE_CHIP, Mesh
from ttweave.errors import CompileError
from ttweave.runtime.clusters import cluster_description
from ttweave.runtime.device import DeviceExecutor
from ttweave.runtime.mesh import Chips
from ttweave.runtime.mock import check_module
from ttweave.runtime.session import Session
from ttweave.runtime.trace import TracingExecutor
from ttweave.runtime.variables import FOR_SIMULATOR

PYTHON = "TTWEAVE_TTNN_PYTHON"
_CLUSTER = "TT_METAL_MOCK_CLUSTER_DESC_PATH"
_PATHS = ("TT_METAL_SIMULATOR", _CLUSTER)


class Worker:
    """With `mock_arch`, the child opens a mock device of that architecture. A process opens one set
    of `chips` in its life, so each set has its own child, unless they are real. So does `trace` on
    the simulator, where it needs the less tested fast dispatch."""

    _running: dict[object, Worker] = {}  # noqa: RUF012
    _starting = threading.Lock()

    @classmethod
    def shared(cls, mock_arch: str | None, chips: Chips, *, trace: bool = False) -> Worker:
        real = not (mock_arch or os.environ.get("TT_METAL_SIMULATOR"))
        key = None if real else (mock_arch, chips, trace)
        with cls._starting:
            worker = cls._running.get(key)
            if worker is None or worker.process.poll() is not None:
                worker = cls._running[key] = cls(mock_arch, chips.mesh, trace)
            return worker

    def __init__(self, mock_arch: str | None, mesh: Mesh, trace: bool) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="ttweave-")
        self.log = Path(self.folder.name, "log")
        self.lock = threading.Lock()
        self.dropped: list[int] = []
        python = os.path.abspath(os.environ.get(PYTHON) or sys.executable)
        try:
            with self.log.open("wb") as log:
                self.process = subprocess.Popen(
                    [python, "-c", f"import {__name__} as worker; worker.serve()"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    cwd=self.folder.name,
                    env=self.environment(mock_arch, mesh, trace),
                )
        except OSError as error:
            raise CompileError(f"cannot start {python} ({PYTHON}): {error.strerror}") from None
        atexit.register(self.close)

    def environment(self, mock_arch: str | None, mesh: Mesh, trace: bool) -> Mapping[str, str]:
        variables = {"TT_LOGGER_LEVEL": "fatal", **os.environ}
        variables |= {
            name: os.path.abspath(variables[name]) for name in _PATHS if variables.get(name)
        }
        if mock_arch:
            variables[_CLUSTER] = self.describe(mock_arch, mesh)
            for name in ("TT_METAL_SIMULATOR", "TT_METAL_SLOW_DISPATCH_MODE"):
                variables.pop(name, None)
        elif variables.get("TT_METAL_SIMULATOR"):
            variables = FOR_SIMULATOR | variables
            if trace:
                del variables["TT_METAL_SLOW_DISPATCH_MODE"]
            if mesh != ONE_CHIP and not variables.get(_CLUSTER):
                variables[_CLUSTER] = self.describe("Blackhole", mesh)
        return variables

    def describe(self, arch: str, mesh: Mesh) -> str:
        path = Path(self.folder.name, "cluster.yaml")
        path.write_text(cluster_description(arch, mesh))
        return str(path)

    def request(self, *message: Any) -> Any:
        with self.lock:
            dropped = [self.dropped.pop() for _ in range(len(self.dropped))]
            try:
                assert self.process.stdin
                assert self.process.stdout
                pickle.dump((dropped, *message), self.process.stdin)
                self.process.stdin.flush()
                refusal, answer = pickle.load(self.process.stdout)
            except EOFError, OSError, ValueError, pickle.UnpicklingError:
                self.process.wait()
                raise CompileError(f"the TT-NN process ended: {self.last_words()}") from None
            except BaseException:  # an interrupt: the answer would reach the next request
                self.process.kill()
                raise
        if refusal:
            raise CompileError(*refusal)
        return answer

    def last_words(self) -> str:
        lines = self.log.read_text(errors="replace").strip().splitlines() or [""]
        errors = [line for line in lines if re.search("ERROR|Error", line)]
        return f"{(errors or lines)[-1][:1000]} (exit status {self.process.returncode})"

    def close(self) -> None:
        try:
            self.process.communicate(timeout=60)
        except subprocess.TimeoutExpired, OSError, ValueError:
            self.process.kill()
        self.folder.cleanup()


class RemoteSession:
    """Stands in for a `Session` that lives in the worker."""

    _keys = itertools.count()

    def __init__(
        self,
        binary: bytes,
        weights: Any,
        partner: RemoteSession | None,
        chips: Chips,
        trace: bool,
    ) -> None:
        self.worker: Worker = partner.worker if partner else Worker.shared(None, chips, trace=trace)
        self.key = next(self._keys)
        self.worker.request("open", self.key, binary, weights, partner and partner.key, trace)

    def __getattr__(self, method: str) -> Any:
        if method in ("worker", "key"):
            raise AttributeError(method)
        return lambda *arguments: self.worker.request(method, self.key, *arguments)

    def __del__(self) -> None:
        if "key" in vars(self):
            self.worker.dropped.append(self.key)


def serve() -> None:
    """The child's loop. TT-NN prints to stdout, so that goes to the log, and answers to a copy."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sessions: dict[int, Session] = {}

    def answer(request: str, *arguments: Any) -> Any:
        if request == "check":
            return check_module(decode_module(arguments[0], "the binary"), arguments[1])
        key, *rest = arguments
        if request != "open":
            return getattr(sessions[key], request)(*rest)
        binary, weights, partner, trace = rest
        module = decode_module(binary, "the binary")
        executor = (TracingExecutor if trace else DeviceExecutor)(module)
        sessions[key] = Session(module, weights, executor, sessions.get(partner))
        return None

    while True:
        try:
            dropped, *message = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        for key in dropped:
            sessions.pop(key, None)
        try:
            reply: tuple[Any, Any] = None, answer(*message)
        except CompileError as error:
            reply = (error.reason, error.location), None
        pickle.dump(reply, answers)
        answers.flush()
