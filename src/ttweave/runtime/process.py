"""Starts the worker that runs real TT-NN, and talks to it.

`ttnn` needs an older Python and NumPy than ttweave does, so it always runs in a child process, for
a card, the mock device and the simulator alike. The child works in a scratch folder, which keeps
tt-metal's logs out of the user's.

Commands are queued, and then sent as one line of JSON over the child's own pipe, so that a whole
call of a model takes one round trip. Arrays cross in shared memory. Tensors stay in the child, and
are named by the number of a `Handle`.
"""

import atexit
import ctypes
import itertools
import json
import mmap
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, ClassVar, cast

import numpy as np

from ttweave.canonical_ir.mesh import ONE_CHIP, mesh_name
from ttweave.canonical_ir.types import Array, DType
from ttweave.device_ir.program import L1_SMALL_SIZE
from ttweave.errors import CompileError
from ttweave.runtime.clusters import cluster_description
from ttweave.runtime.mesh import Chips
from ttweave.runtime.variables import (
    FOR_SIMULATOR,
    MOCK_CLUSTER,
    NO_INSPECTOR,
    SIMULATOR,
    SLOW_DISPATCH,
)
from ttweave.runtime.worker.waiting import await_line

PYTHON = "TTWEAVE_TTNN_PYTHON"
_ADVICE = f"""Make an environment for it with these two commands:
  python3.12 -m venv ttnn-env && ttnn-env/bin/pip install ttnn
  export {PYTHON}=$PWD/ttnn-env/bin/python"""
_CLOSE_ON_EXEC = 1
_ALIGNMENT = 64
_FIRST_MEMORY_SIZE = 1 << 20
_SECONDS_TO_POLL = 0.02  # beside a longer call, waking up does not matter
_SECONDS_TO_CLOSE = 60

type Region = tuple[int, str, int]
"""An array in the shared memory: its offset in bytes, its NumPy type and its count of elements."""


class WorkerError(CompileError):
    """TT-NN refused a `command`. `line` is that of the calls' text, if it came from there."""

    def __init__(self, error: str, command: str, line: int | None) -> None:
        super().__init__(" ".join(error.partition("backtrace:")[0].split())[:1500])
        self.command, self.line = command, line


class Handle:
    """An object in the worker, which is dropped there when this one is."""

    __slots__ = ("_queue", "number")
    _numbers = itertools.count()

    def __init__(self, worker: Worker) -> None:
        self._queue, self.number = worker.queue, next(self._numbers)

    def __del__(self) -> None:
        self._queue.append(("drop", self.number))


def ttnn_python() -> str:
    name = os.environ.get(PYTHON) or "python3.12"
    if sys.platform != "linux":
        raise CompileError("TT-NN runs only on Linux")
    if found := shutil.which(os.path.expanduser(name)):
        return os.path.abspath(found)
    source = f"which {PYTHON} names" if os.environ.get(PYTHON) else f"and {PYTHON} is not set"
    raise CompileError(f"TT-NN is not available: there is no {name}, {source}. {_ADVICE}")


class Worker:
    """With `mock_arch`, the child opens a mock device of that architecture. A process opens one set
    of `chips` in its life, so each set has its own child, unless they are real. So does `trace` on
    the simulator, where it needs the less tested fast dispatch.

    Hold `lock` from the first command of a batch until its arrays have been read.
    """

    _running: ClassVar[dict[object, Worker]] = {}
    _starting = threading.Lock()

    @classmethod
    def shared(
        cls,
        mock_arch: str | None,
        chips: Chips,
        *,
        trace: bool = False,
        small_l1: int = L1_SMALL_SIZE,
    ) -> Worker:
        python, simulator = ttnn_python(), os.environ.get(SIMULATOR)
        model = mock_arch or simulator
        key = (python, model, chips, trace, small_l1) if model else python
        with cls._starting:
            worker = cls._running.get(key)
            if worker is None or worker.owner != os.getpid() or worker.process.poll() is not None:
                worker = cls._running[key] = cls(python, mock_arch, chips, trace, small_l1)
            return worker

    def require(self, chips: Chips) -> None:
        if self.chips.mesh != chips.mesh or (chips.fabric and not self.chips.fabric):
            raise CompileError(
                f"this process has a {mesh_name(self.chips.mesh)} mesh open, and cannot open it "
                f"again as {mesh_name(chips.mesh)}{' with its fabric' if chips.fabric else ''}; "
                "use another process"
            )

    def __init__(
        self, python: str, mock_arch: str | None, chips: Chips, trace: bool, small_l1: int
    ) -> None:
        self.chips, self.owner, self.lock = chips, os.getpid(), threading.RLock()
        self.queue: deque[tuple[Any, ...]] = deque()
        self.reserved, self._awaits_answer = 0, False
        self._folder = Path(tempfile.mkdtemp(prefix="ttweave-"))
        # Portable builds of Python lack `os.memfd_create`, and a container's /dev/shm is small.
        self._memory_file: int = ctypes.CDLL(None).memfd_create(b"ttweave", _CLOSE_ON_EXEC)
        self._map_memory(_FIRST_MEMORY_SIZE)
        try:
            self.variables = self._environment(mock_arch, trace)
            self._start(python, small_l1)
        except BaseException:
            self.close()
            raise
        atexit.register(self.close)

    def _start(self, python: str, small_l1: int) -> None:
        sources = self._folder / "ttweave_worker"
        sources.mkdir()
        for source in Path(__file__).with_name("worker").glob("*.py"):
            shutil.copyfile(source, sources / source.name)
        try:
            with (self._folder / "log").open("wb") as log:
                self.process = subprocess.Popen(
                    [python, "-E", "-m", sources.name, str(self._memory_file)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    cwd=self._folder,
                    env=self.variables,
                    pass_fds=[self._memory_file],
                    process_group=0,  # Ctrl-C is for the caller, which may go on afterwards
                )
            self.finish()
        except (OSError, CompileError) as error:
            cause = error.strerror if isinstance(error, OSError) else self._last_words()
            raise CompileError(f"TT-NN is not available in {python}: {cause}. {_ADVICE}") from None
        try:
            self.finish("open", self.chips.mesh, self.chips.fabric, small_l1)
        except WorkerError as error:
            what = "device" if self.chips.mesh == ONE_CHIP else f"{mesh_name(self.chips.mesh)} mesh"
            raise CompileError(f"TT-NN could not open a {what}: {error.reason}") from None

    def _environment(self, mock_arch: str | None, trace: bool) -> Mapping[str, str]:
        variables = {"TT_LOGGER_LEVEL": "fatal", **NO_INSPECTOR, **os.environ}
        for name in (SIMULATOR, MOCK_CLUSTER):
            if variables.get(name):
                variables[name] = os.path.abspath(variables[name])
        if mock_arch:
            variables[MOCK_CLUSTER] = self._describe(mock_arch)
            for name in (SIMULATOR, SLOW_DISPATCH):
                variables.pop(name, None)
        elif variables.get(SIMULATOR):
            variables = FOR_SIMULATOR | variables
            if trace:
                del variables[SLOW_DISPATCH]
            if self.chips.mesh != ONE_CHIP and not variables.get(MOCK_CLUSTER):
                variables[MOCK_CLUSTER] = self._describe("Blackhole")
        return variables

    def _describe(self, arch: str) -> str:
        path = self._folder / "cluster.yaml"
        path.write_text(cluster_description(arch, self.chips.mesh))
        return str(path)

    def _map_memory(self, size: int) -> None:
        os.ftruncate(self._memory_file, size)
        self._memory = mmap.mmap(self._memory_file, size)

    def reserve(self, dtype: DType, count: int) -> Region:
        """Room for an array in the batch. It is reused by the next batch."""
        self._settle()
        offset, size = self.reserved, count * dtype.numpy.itemsize
        self.reserved += size + -size % _ALIGNMENT
        if self.reserved > len(self._memory):
            self._map_memory(max(self.reserved, 2 * len(self._memory)))
        return offset, dtype.numpy_name, count

    def array(self, region: Region) -> Array:
        offset, dtype, count = region
        return np.frombuffer(self._memory, dtype, count, offset)

    def trim_memory(self) -> None:
        """Gives back the pages that weights passed through. The queue must hold no array."""
        self._memory.madvise(mmap.MADV_REMOVE)

    def finish(self, *command: Any) -> Any:
        """Runs the queued commands, and then this one for its result."""
        self._settle()
        commands = [self.queue.popleft() for _ in range(len(self.queue))]
        request = json.dumps((len(self._memory), [*commands, command] if command else commands))
        self.reserved, pipe = 0, cast(IO[bytes], self.process.stdin)
        try:
            pipe.write(request.encode() + b"\n")
            pipe.flush()
            self._awaits_answer = True
        except OSError, ValueError:
            pass  # the child has ended, and reading says why
        except BaseException:  # an interrupt, which may have cut the line short
            self.process.kill()
            raise
        answer = json.loads(self._receive())
        if "error" in answer:
            raise WorkerError(**answer)
        return answer.get("result")

    def _settle(self) -> None:
        """Waits for a batch whose caller was interrupted, as it still uses the shared memory."""
        if self.owner != os.getpid():
            raise CompileError("a model on TT-NN cannot be used after a fork; load it again")
        if self._awaits_answer:
            self._receive()

    def _receive(self) -> bytes:
        pipe = cast(IO[bytes], self.process.stdout)
        if not pipe.closed:
            await_line(pipe, _SECONDS_TO_POLL)
        line = b"" if pipe.closed else pipe.readline()
        self._awaits_answer = False
        if not line:
            self.process.wait()
            raise CompileError(f"the TT-NN process ended: {self._last_words()}")
        return line

    def _last_words(self) -> str:
        log = self._folder / "log"
        lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
        errors = [line for line in lines if re.search("ERROR|Error|not found", line)]
        return f"{(errors or lines or [''])[-1][:1000]} (exit status {self.process.returncode})"

    def close(self) -> None:
        if self.owner != os.getpid():
            return
        if hasattr(self, "process"):
            try:
                self.process.communicate(timeout=1 if self._awaits_answer else _SECONDS_TO_CLOSE)
            except subprocess.TimeoutExpired, OSError, ValueError:
                self.process.kill()
        os.close(self._memory_file)
        shutil.rmtree(self._folder, ignore_errors=True)
