"""The text of a model, from a file or a string, and which part of it to compile."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ttweave.errors import CompileError
from ttweave.files import decode_text, read_bytes, reporting
from ttweave.frontends.limits import MAX_TEXT_BYTES, within


class Source(NamedTuple):
    """`part` is the function or class that `FILE:NAME` names, if any."""

    text: str
    path: Path | None
    part: str

    def choose(self, kind: str, every: Sequence[str], likely: Sequence[str]) -> str:
        """The part that was asked for, or else the only likely one."""
        if self.part in every or (len(likely) == 1 and not self.part):
            return self.part or likely[0]
        if not every:
            raise CompileError(f"{self.path or 'the text'} holds no {kind}")
        names = ", ".join(every[:8]) + (", ..." if every[8:] else "")
        problem = f"there is no {kind} {self.part}" if self.part else f"which {kind} is the model?"
        example = f"{self.path or 'FILE'}:{every[0]}"
        raise CompileError(f"{problem} (there are {names}); name one, as in {example}")


def open_source(model: Any) -> Source:
    if isinstance(model, str):
        return Source(model.removeprefix("\ufeff"), None, "")
    if isinstance(model, bytes):
        return Source(_decoded(model, "the model"), None, "")
    if not isinstance(model, Path):
        raise CompileError(f"the model must be a file or its text, not a {type(model).__name__}")
    name, _, part = model.name.rpartition(":")
    with reporting("read", model):
        whole = name in ("", ".") or model.exists()
        path, part = (model, "") if whole else (model.with_name(name), part)
        within(path.stat().st_size, MAX_TEXT_BYTES, f"the size of {path} in bytes")
    return Source(_decoded(read_bytes(path), path), path, part)


def _decoded(content: bytes, origin: object) -> str:
    if content.startswith(b"ML\xefR"):
        raise CompileError(f"{origin} is MLIR bytecode; print it as text with ttmlir-opt")
    return decode_text(content, origin)


def parse_json(source: Source) -> dict[str, Any] | None:
    """The object that the text spells, or None if it does not start as one."""
    if not (start := source.text[:4096].lstrip()).startswith("{") or start.startswith("{-#"):
        return None
    try:
        document: dict[str, Any] = json.loads(source.text)
    except (ValueError, RecursionError) as error:
        reason = "it nests too deeply" if isinstance(error, RecursionError) else error
        raise CompileError(f"{source.path or 'the text'} is not valid JSON: {reason}") from None
    return document
