"""Users' files of weights, mapped into memory so that the weights need not be copied."""

import mmap
import os
from pathlib import Path
from typing import Any, ClassVar, Self
from weakref import WeakSet

import numpy as np

from ttweave.errors import CompileError


class MappedFile(mmap.mmap):
    """A mapping that can tell whether its file has been written to since."""

    _path: Path
    _status: os.stat_result
    _start: int
    _open: ClassVar[WeakSet[MappedFile]] = WeakSet()

    @classmethod
    def open(cls, path: Path, *, writable: bool = False) -> Self:
        """Writes to a `writable` mapping do not reach the file."""
        access = mmap.ACCESS_COPY if writable else mmap.ACCESS_READ
        with path.open("rb") as file:
            mapped = cls(file.fileno(), 0, access=access)
            mapped._path, mapped._status = path.absolute(), os.fstat(file.fileno())
        mapped._start = np.frombuffer(mapped, np.uint8).ctypes.data
        cls._open.add(mapped)
        return mapped

    @classmethod
    def holding(cls, array: np.ndarray[Any, Any]) -> MappedFile | None:
        """The file that the array is a view of, even through a framework's tensor."""
        address = array.ctypes.data
        return next((f for f in cls._open if 0 <= address - f._start < len(f)), None)

    def require_unchanged(self) -> None:
        """A file that was removed, or replaced by another, still holds what was mapped."""
        before = self._status
        now = self._path.stat() if self._path.exists() else before
        is_rewritten = os.path.samestat(before, now) and now.st_mtime_ns != before.st_mtime_ns
        if is_rewritten or self.size() != before.st_size:
            raise CompileError(
                f"{self._path} has changed since the model was compiled from it; compile again"
            )
