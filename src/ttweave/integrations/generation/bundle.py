"""A generating binary with all that belongs to it, in memory or in three files."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash

from ttweave.binary.weights import find_weights, refuse_foreign, weights_path
from ttweave.errors import CompileError
from ttweave.files import read_bytes, read_text, replacing, reporting
from ttweave.integrations.generation.capacity import Capacity
from ttweave.integrations.generation.text import Vocabulary
from ttweave.runtime import Model, load

if TYPE_CHECKING:
    from ttweave.compiler import Executable

_FORMAT = 1


def description_path(binary: Path) -> Path:
    return weights_path(binary).with_suffix(".generate.json")


@dataclass(frozen=True)
class Bundle:
    """`config` is the model's generation config, and `extractor` that of its audio features."""

    binary: Executable | Path
    capacity: Capacity
    config: Mapping[str, Any]
    vocabulary: Vocabulary | None = None
    extractor: Mapping[str, Any] | None = None

    def load(self, device: str, *, trace: bool) -> Model:
        if isinstance(self.binary, Path):
            return load(self.binary, device, trace=trace)
        return self.binary.load(device, trace=trace)

    def save(self, path: Path) -> list[Path]:
        """The description names its binary's digest, so the two only open as a pair."""
        binary = self.binary
        content = read_bytes(binary) if isinstance(binary, Path) else binary.binary
        description = {
            "format": _FORMAT,
            "binary": xxhash.xxh3_128_hexdigest(content),
            "capacity": asdict(self.capacity),
            "config": self.config,
            "vocabulary": self.vocabulary and asdict(self.vocabulary),
            "extractor": self.extractor,
        }
        with replacing(beside := description_path(path)) as (scratch,):
            scratch.write_text(json.dumps(description), "ascii")
            written = _copied(binary, path) if isinstance(binary, Path) else binary.save(path)
        return [*written, beside]

    @classmethod
    def open(cls, path: Path) -> Bundle:
        digest, beside = xxhash.xxh3_128_hexdigest(read_bytes(path)), description_path(path)
        if not beside.exists():
            raise CompileError(
                f"{beside} is missing; `ttweave generate MODEL -o {path.name}` writes it beside "
                "the binary, and no other binary can generate text"
            )
        try:
            found = json.loads(read_text(beside))
            if found["format"] != _FORMAT:
                raise CompileError(f"{beside} is from another release of ttweave; compile again")
            if found["binary"] != digest:
                raise CompileError(f"{beside} describes another binary; compile again")
            vocabulary = found["vocabulary"] and Vocabulary(**found["vocabulary"])
            capacity = Capacity(**found["capacity"])
            return cls(path, capacity, dict(found["config"]), vocabulary, found["extractor"])
        except (KeyError, RecursionError, TypeError, ValueError) as error:
            raise CompileError(f"{beside} is damaged: {error!r:.200}") from None


def _copied(source: Path, path: Path) -> list[Path]:
    with reporting("write", path):
        refuse_foreign(path)
    with replacing(path, weights_path(path)) as (program, weights):
        shutil.copyfile(source, program)
        shutil.copyfile(find_weights(source), weights)
    return [path, weights_path(path)]
