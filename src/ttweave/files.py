"""Reading users' files with clear errors, and writing ours atomically."""

import io
import os
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from ttweave.errors import CompileError

_MOVING = threading.RLock()  # two threads that save to one name must not leave one file of each
_TERMINATING = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


@contextmanager
def reporting(action: str, path: Path) -> Iterator[None]:
    """Turns a failure of the file system into a refusal that names the file."""
    try:
        yield
    except OSError as error:
        raise CompileError(f"cannot {action} {path}: {error.strerror or error}") from None


def read_bytes(path: Path, limit: int = -1) -> bytes:
    """The file's content, or its first `limit` bytes. An empty file is refused."""
    with reporting("read", path), path.open("rb") as file:
        content = file.read(limit)
    if not content:
        raise CompileError(f"{path} is empty")
    return content


def decode_text(content: bytes, origin: object) -> str:
    """Without a byte-order mark, and with every kind of line end as "\\n"."""
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise CompileError(f"{origin} is not UTF-8 text: {error}") from None


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path), path)


def refuse_replacing(output: Path, *inputs: Path | None) -> None:
    """A command's output must not be one of the files that it reads."""
    for given in inputs:
        if given and given.exists() and output.exists() and output.samefile(given):
            raise CompileError(f"the output would replace {given}, which is an input")


@contextmanager
def replacing(*paths: Path) -> Iterator[list[Path]]:
    """Yields a scratch path beside each of `paths`, and moves them all into place at the end.

    A failure or an interrupt leaves every old file as it was. The first path is the one that the
    user named, and it never replaces a file of weights.
    """
    targets = [Path(os.path.realpath(path)) for path in paths]
    if targets[0].suffix.lower() == ".safetensors" and targets[0].exists():
        raise CompileError(f"the output would replace the weights in {paths[0]}; name it otherwise")
    for path, target in zip(paths, targets, strict=True):
        if target.exists() and not target.is_file():
            raise CompileError(f"cannot write {path}: it is not a regular file")
    scratch = [target.with_name(f".ttweave-{os.urandom(6).hex()}.tmp") for target in targets]
    with _unwinding_on_termination():
        try:
            with reporting("write", paths[0]):
                yield scratch
                with _MOVING, _uninterrupted():
                    for source, target in zip(scratch, targets, strict=True):
                        source.replace(target)
        finally:
            with _uninterrupted():
                for source in filter(os.path.exists, scratch):
                    source.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as (scratch,):
        scratch.write_bytes(content)


@contextmanager
def _handling(numbers: Iterable[int], *, stop: bool) -> Iterator[None]:
    """Catches these signals, and raises them again after the block. With `stop`, the first one ends
    the block. Signals only ever interrupt the main thread."""
    caught: list[int] = []

    def catch(number: int, _frame: object) -> None:
        caught.append(number)
        if stop and len(caught) == 1:
            raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, catch) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        for pending in caught:
            signal.raise_signal(pending)


def _uninterrupted() -> AbstractContextManager[None]:
    return _handling([signal.SIGINT, *_TERMINATING], stop=False)


def _unwinding_on_termination() -> AbstractContextManager[None]:
    """By default these signals end the process at once, and no `finally` would run."""
    fatal = [number for number in _TERMINATING if signal.getsignal(number) == signal.SIG_DFL]
    return _handling(fatal, stop=True)
