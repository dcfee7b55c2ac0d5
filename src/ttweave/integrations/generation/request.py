"""How a model is to be compiled for generation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ttweave.errors import CompileError
from ttweave.options import parse_options

_SET_BY_THE_MODEL = ("dim", "pad", "input", "weights")


@dataclass(frozen=True)
class Request:
    """`options` are those of `ttweave.compile`. Without a `context`, the model's limit or 1,024
    holds, whichever is less."""

    batch_size: int = 1
    context: int | None = None
    chunk: int = 64
    options: Mapping[str, Any] = field(default_factory=dict)
    progress: Callable[[str], None] = field(default=lambda _stage: None, compare=False)

    @classmethod
    def of(cls, **given: Any) -> Request:
        """None, and what a command line gives for an absent option, stand for the default."""
        given = {name: x for name, x in given.items() if x is not None and x is not False}
        given = {name: x for name, x in given.items() if x != ()}
        own = {name: given.pop(name) for name in cls.__dataclass_fields__ if name in given}
        for name, least in {"batch_size": 1, "context": 2, "chunk": 1}.items():
            if type(size := own.get(name, least)) is not int or size < least:
                raise CompileError(f"{name} must be a whole number from {least} up, got {size!r}")
        for name in given.keys() & _SET_BY_THE_MODEL:
            raise CompileError(f"{name} does not apply to generation; see context and batch_size")
        parse_options(**given)
        return cls(**own, options=given)

    @property
    def narrows(self) -> bool:
        return parse_options(**self.options).narrows
