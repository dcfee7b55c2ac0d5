"""`ttweave generate`: the continuation goes to stdout as it comes, and all else to stderr."""

import sys
import time
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ttweave.errors import CompileError
from ttweave.integrations.generation.generator import TextGenerator
from ttweave.integrations.generation.speech import read_audio

USUAL_NEW_TOKENS = 256


def harmless(text: str) -> str:
    """Escapes the control characters with which a model could steer a terminal."""
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) == "Cc" and c not in "\n\t" else c for c in text
    )


def flag_settings(generator: TextGenerator, flags: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `generate` that the flags stand for. Any flag of sampling turns it on."""
    settings = {name: value for name, value in flags.items() if value is not None}
    if settings.keys() & {"temperature", "top_k", "top_p"}:
        settings |= {"do_sample": True, "num_beams": 1}
    config = vars(generator.generation_config)
    if (config.get("num_beams") or 1) > 1 and "num_beams" not in settings:
        raise CompileError(
            "the model asks for beam search, which is not supported; give --temperature 0 for "
            "greedy search"
        )
    if not (config.get("max_new_tokens") or config.get("max_length")):
        settings.setdefault("max_new_tokens", USUAL_NEW_TOKENS)
    return settings


@dataclass
class Terminal:
    """`waiting` shows that work goes on, and `started` is when the wait for a reply began."""

    generator: TextGenerator
    settings: dict[str, Any]
    waiting: Callable[[str], AbstractContextManager[Any]]
    started: float

    def answer(self, prompt: str, *, chat: bool) -> None:
        if rate := self.generator.sampling_rate:
            self._reply(read_audio(Path(prompt), rate))
        else:
            self._reply([{"role": "user", "content": prompt}] if chat else prompt)

    def converse(self) -> None:
        """Each line of stdin is a turn. The generator keeps what its cache has of the earlier."""
        if self.generator.sampling_rate:
            raise CompileError("the model takes audio, so it cannot chat")
        messages = []
        for line in _lines():
            self.started = time.perf_counter()
            messages.append({"role": "user", "content": line})
            messages.append({"role": "assistant", "content": self._reply(messages)})

    def _reply(self, prompt: Any) -> str:
        with self.waiting("reading the prompt"):
            pieces = self.generator.stream(prompt, **self.settings)
            first = list(islice(pieces, 1))
        begun, written = time.perf_counter(), []
        try:
            for piece in chain(first, pieces):
                written.append(piece)
                _write(harmless(piece))
        finally:
            _write("\n")
        timing = f"first token after {begun - self.started:.2f} s"
        if later := len(written) - 1:
            timing += f", then {later} more at {later / (time.perf_counter() - begun):.1f} tokens/s"
        print(timing, file=sys.stderr)
        return "".join(written)


def _write(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)


def _lines() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        try:
            line = sys.stdin.readline()
        except UnicodeDecodeError as error:
            raise CompileError(f"the input is not text: {error}") from None
        if not line:
            return
        if line.strip():
            yield line.rstrip("\r\n")
