"""Reading users' files with clear errors, and writing ours atomically."""

import io
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ttweave.errors import CompileError

_MOVING = threading.RLock()  # two threads that save to one name must not leave one file of each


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


@contextmanager
def replacing(*paths: Path) -> Iterator[list[Path]]:
    """Yields a scratch path beside each of `paths`, and moves them all into place at the end.

    A failure or an interrupt leaves every old file as it was.
    """
    targets = [Path(os.path.realpath(path)) for path in paths]
    for path, target in zip(paths, targets, strict=True):
        if target.exists() and not target.is_file():
            raise CompileError(f"cannot write {path}: it is not a regular file")
    scratch = [target.with_name(f".ttweave-{os.urandom(6).hex()}.tmp") for target in targets]
    try:
        with reporting("write", paths[0]):
            yield scratch
            with _MOVING, _uninterrupted():
                for source, target in zip(scratch, targets, strict=True):
                    source.replace(target)
    finally:
        for source in scratch:
            if source.exists():
                source.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as (scratch,):
        scratch.write_bytes(content)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Holds back Ctrl-C and SIGTERM until the block is done."""
    caught: list[int] = []
    try:
        before = {
            number: signal.signal(number, lambda number, _: caught.append(number))
            for number in (signal.SIGINT, signal.SIGTERM)
        }
    except ValueError:  # not the main thread, which is the only one that signals interrupt
        before = {}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        for pending in caught:
            signal.raise_signal(pending)
