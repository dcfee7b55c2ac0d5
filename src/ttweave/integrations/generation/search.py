"""Extends prompts one token at a time, until every row has finished."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ttweave.canonical_ir.types import Array
from ttweave.integrations.generation.bans import banned_tokens
from ttweave.integrations.generation.decoder import Decoder
from ttweave.integrations.generation.settings import Settings

type Processor = Callable[[Array, Array], Array]
"""From the rows so far and their scores, to new scores."""

type Criterion = Callable[[Array], Array]
"""From the rows so far, to whether each has finished."""


@dataclass
class Search:
    """`rows` starts as the prompts, and grows with each token that iterating gives. Logits come to
    the host only for `processors`, and if the settings ask to keep them."""

    decoder: Decoder
    settings: Settings
    rows: Array
    starts: Array
    processors: Sequence[Processor] = ()
    criteria: Sequence[Criterion] = ()
    logits: list[Array] = field(default_factory=list)
    scores: list[Array] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.prompt_length = self.rows.shape[1]
        self._banned: Array | None = None  # what the device has, once it has the settings

    def __iter__(self) -> Iterator[Array]:
        s, deadline = self.settings, time.monotonic() + self.settings.max_time
        last = s.last_length(self.prompt_length)
        self.decoder.read(self.rows, self.starts)
        finished = np.zeros(len(self.rows), bool)
        fed = self.rows[:, -1]
        while self.rows.shape[1] < last and not finished.all():
            tokens = self._next(fed)
            fed = tokens  # a finished row's padding need not be in the vocabulary
            if s.eos_token_id:
                pad = s.eos_token_id[0] if s.pad_token_id is None else s.pad_token_id
                tokens = np.where(finished, pad, tokens)
            self.rows = np.concatenate([self.rows, tokens[:, None]], 1)
            finished |= np.isin(tokens, s.eos_token_id) | (time.monotonic() > deadline)
            for criterion in self.criteria:
                finished |= criterion(self.rows)
            yield tokens

    def _next(self, last: Array) -> Array:
        s, decoder = self.settings, self.decoder
        banned = banned_tokens(s, self.rows, self.prompt_length, decoder.capacity.vocabulary)
        on_host = bool(self.processors or s.output_scores or s.output_logits)
        if not (s.samples or s.repetition_penalty != 1 or on_host or banned.any()):
            return decoder.step(last, "decode")
        if self._banned is None:
            self._write_settings()
        if self._banned is None or not np.array_equal(banned, self._banned):
            bias = np.where(decoder.filled(banned), np.float32(-np.inf), np.float32(0))
            decoder.programs.write_state({"bias": bias})
            self._banned = banned
        tokens = decoder.step(last, "sample")
        return self._drawn_again() if on_host else tokens

    def _drawn_again(self) -> Array:
        s, programs, count = self.settings, self.decoder.programs, len(self.rows)
        logits, scores = (each[:count] for each in programs["scores"].run())
        for processor in self.processors:
            scores = processor(self.rows, scores)
        tokens, filtered = programs["draw"].run(self.decoder.filled(scores))
        if s.output_logits:
            self.logits.append(logits)
        if s.output_scores:
            self.scores.append(filtered[:count] if s.samples else scores)
        return np.asarray(tokens)[:count, 0]

    def _write_settings(self) -> None:
        s, capacity = self.settings, self.decoder.capacity
        uniforms = np.zeros((capacity.batch, capacity.context), np.float32)
        numbers = {"temperature": 1.0, "top_p": 1.0, "min_p": 0.0, "penalty": s.repetition_penalty}
        top_k = 1
        if s.samples:
            numbers |= {"temperature": s.temperature, "top_p": s.top_p, "min_p": s.min_p}
            top_k = min(s.top_k or capacity.vocabulary, capacity.vocabulary)
            drawn = uniforms[: len(self.rows), self.prompt_length :].T  # in the order of time
            drawn[...] = np.random.default_rng(s.seed).random(drawn.shape, np.float32)
        seen = np.zeros((len(self.rows), capacity.vocabulary), bool)
        for flags, row, start in zip(seen, self.rows, self.starts, strict=True):
            flags[row[start:][row[start:] < capacity.vocabulary]] = True
        self.decoder.programs.write_state(
            {name: np.array([number], np.float32) for name, number in numbers.items()}
            | {"top_k": np.array([top_k]), "uniforms": uniforms, "seen": self.decoder.filled(seen)}
        )
