"""Drives the programs of a generating binary, and keeps track of what its cache holds."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from ttweave.canonical_ir.types import Array
from ttweave.errors import CompileError
from ttweave.integrations.generation.capacity import Capacity


class Programs(Protocol):
    """The part of `Model` that a decoder needs."""

    def __getitem__(self, name: str) -> Any: ...

    def write_state(self, arrays: Mapping[str, Any]) -> None: ...


class Decoder:
    """Arrays have one row for each sequence. Fewer rows than the binary's batch are filled up with
    copies of the last."""

    def __init__(self, programs: Programs, capacity: Capacity) -> None:
        self.programs, self.capacity = programs, capacity
        self._cached: list[Array] = []  # a column of tokens for each position
        self._starts = np.zeros(0, np.int64)

    def filled(self, rows: Array) -> Array:
        return rows[np.minimum(np.arange(self.capacity.batch), len(rows) - 1)]

    def encode(self, source: Array, mask: Array | None) -> None:
        """A source of tokens has a mask, and may be shorter than the context."""
        self._cached = []
        if mask is not None:
            self._require_room(source.shape[1], "the input has")
            padding = (0, 0), (0, self.capacity.context - source.shape[1])
            source, mask = np.pad(source, padding, "edge"), np.pad(mask, padding)
            self.programs.write_state({"source_mask": self.filled(mask)})
        self.programs["encode"].run(self.filled(source))

    def read(self, prompts: Array, starts: Array) -> None:
        """Brings the cache to hold all but the last token, which is the first `step`'s. It keeps
        what it has of the same beginning."""
        self._require_room(prompts.shape[1] + 1, "the prompt and one new token are")
        tokens, starts = self.filled(prompts)[:, :-1], self.filled(starts)
        done, self._cached = self._reusable(tokens, starts), []
        self._starts, chunk, length = starts, self.capacity.chunk, tokens.shape[1]
        self.programs.write_state({"position": np.int64(done), "starts": starts})
        while done < length:
            if chunk and length - done > 1 and done + chunk < self.capacity.context:
                part = tokens[:, done : done + chunk]
                padding = (0, 0), (0, chunk - part.shape[1])
                self.programs["prefill"].run(np.pad(part, padding, "edge"))
                done += chunk
            elif chunk and length - done > 1:  # the last chunk that fits overlaps the one before
                done = self.capacity.context - 1 - chunk
                self.programs.write_state({"position": np.int64(done)})
            else:
                self.programs["decode"].run(tokens[:, done : done + 1])
                done += 1
        if done > length:  # the padding's keys are hidden until they are overwritten
            self.programs.write_state({"position": np.int64(length)})
        self._cached = list(tokens.T)

    def step(self, tokens: Array, program: str) -> Array:
        """Appends a token to each row, and gives the next, from `decode` or from `sample`."""
        self._require_room(len(self._cached) + 2, "the text would be")
        cached, self._cached = self._cached, []  # an interrupted call leaves the cache unknown
        (chosen,) = self.programs[program].run((column := self.filled(tokens))[:, None])
        cached.append(column)
        self._cached = cached
        return np.asarray(chosen)[: len(tokens), 0]

    def _reusable(self, tokens: Array, starts: Array) -> int:
        count = min(len(self._cached), tokens.shape[1])
        if not count or not np.array_equal(starts, self._starts):
            return 0
        same = (np.stack(self._cached[:count], 1) == tokens[:, :count]).all(0)
        shared = int(np.logical_and.accumulate(same).sum())
        return shared if self.capacity.rewinds or shared == len(self._cached) else 0

    def _require_room(self, count: int, what: str) -> None:
        if count > self.capacity.context:
            raise CompileError(
                f"the context is full: it holds {self.capacity.context} tokens, and {what} "
                f"{count}. Ask for less, or compile the model with a larger --context"
            )
