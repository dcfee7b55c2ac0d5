"""`ttweave.TextGenerator`, which stands in for a model of transformers where it generates."""

import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from ttweave.canonical_ir.types import Array
from ttweave.errors import CompileError
from ttweave.integrations.generation import speech
from ttweave.integrations.generation.decoder import Decoder
from ttweave.integrations.generation.inputs import Inputs, named_inputs
from ttweave.integrations.generation.request import Request
from ttweave.integrations.generation.search import Criterion, Search
from ttweave.integrations.generation.settings import Settings, chosen_settings
from ttweave.integrations.generation.sources import find_bundle, is_saved
from ttweave.integrations.generation.text import Messages, Vocabulary
from ttweave.runtime.model import require_device
from ttweave.runtime.variables import SIMULATOR


class Generated(dict[str, Any]):
    """`sequences`, `scores` and `logits`, as items and as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in ("sequences", "scores", "logits"):
            raise AttributeError(name)
        return self.get(name)


class TextGenerator:
    """`model` is a name on the Hugging Face Hub, a folder, a saved binary or a model of
    transformers. The options are `batch_size`, `context`, `chunk` and those of `ttweave.compile`.
    By default, a card replays its steps from traces, and the simulator does not."""

    device = "cpu"
    """Where the inputs belong, for code that says `inputs.to(model.device)`."""

    def __init__(
        self,
        model: Any,
        device: str = "host",
        *,
        tokenizer: Any = None,
        trace: bool | None = None,
        **options: Any,
    ) -> None:
        require_device(device)
        self._model, self._request, self._runs_on = model, Request.of(**options), device
        self._trace = not os.environ.get(SIMULATOR) if trace is None else trace
        self._bundle = find_bundle(model, self._request)
        if hasattr(tokenizer, "feature_extractor"):  # the processor of a speech model
            extractor = speech.extractor_config(tokenizer.feature_extractor)
            self._bundle, tokenizer = (
                replace(self._bundle, extractor=extractor),
                tokenizer.tokenizer,
            )
        if tokenizer is not None:
            self._bundle = replace(self._bundle, vocabulary=Vocabulary.of(tokenizer))
        self.generation_config = SimpleNamespace(self._bundle.config)
        self._decoder: Decoder | None = None
        self._busy = threading.Lock()
        self._stream: object = None  # the one that the cache now serves

    @property
    def context(self) -> int:
        """The most tokens that a prompt and its continuation may have."""
        return self._bundle.capacity.context

    @property
    def sampling_rate(self) -> int | None:
        """That of the audio which the model takes, if it takes any."""
        return (self._bundle.extractor or {}).get("sampling_rate")

    def eval(self) -> Self:
        return self

    def save(self, path: str | os.PathLike[str]) -> list[Path]:
        """Writes the binary, its weights and its description, and returns their paths."""
        return replace(self._bundle, config=vars(self.generation_config)).save(Path(path))

    def generate(
        self,
        inputs: Any = None,
        generation_config: Any = None,
        logits_processor: Sequence[Any] | None = None,
        stopping_criteria: Sequence[Any] | None = None,
        *,
        streamer: Any = None,
        tokenizer: Any = None,
        **arguments: Any,
    ) -> Any:
        """As in transformers. Torch tensors give tensors, and anything else gives NumPy arrays."""
        given = named_inputs(self._bundle.capacity, inputs, arguments)
        wrap: Any = sys.modules["torch"].from_numpy if given.are_tensors else np.asarray
        config = dict(vars(self.generation_config))
        if generation_config is not None:
            config |= {k: v for k, v in vars(generation_config).items() if v is not None}
        if speech.is_transcriber(config) and arguments.get("temperature"):
            arguments.setdefault("do_sample", True)  # as Whisper's own `generate` does
        settings = chosen_settings(config, arguments)
        if given.are_tensors and settings.samples and settings.seed is None:
            seed = sys.modules["torch"].randint(2**62, ())  # so that `torch.manual_seed` holds
            settings = replace(settings, seed=int(seed))
        with self._busy:
            search = self._search(given, settings, config, tokenizer)
            search.processors = [
                lambda rows, scores, each=each: np.asarray(each(wrap(rows), wrap(scores)))
                for each in logits_processor or ()
            ]
            search.criteria = [*search.criteria] + [
                lambda rows, each=each: np.asarray(each(wrap(rows), None), bool)  # type: ignore[misc]
                for each in stopping_criteria or ()
            ]
            if streamer is not None:
                streamer.put(wrap(search.rows))
            try:
                for tokens in search:
                    if streamer is not None:
                        streamer.put(wrap(tokens))
            finally:  # or another thread would wait for its text for ever
                if streamer is not None:
                    streamer.end()
        if settings.return_dict_in_generate:
            kept = {"scores": search.scores, "logits": search.logits}
            wrapped = {name: tuple(map(wrap, each)) for name, each in kept.items() if each}
            return Generated(sequences=wrap(search.rows), **wrapped)
        return wrap(_transcripts(search) if speech.is_transcriber(config) else search.rows)

    def stream(self, prompt: str | Messages | Array, **arguments: Any) -> Iterator[str]:
        """The text that each new token adds. The prompt is text, the messages of a chat, or the
        samples of a recording. The arguments are those of `generate`."""
        vocabulary, config = self._vocabulary(), vars(self.generation_config)
        settings = chosen_settings(config, arguments | {"num_return_sequences": 1})
        if self._bundle.extractor:
            source = speech.log_mels(prompt, self._bundle.extractor)
        elif self._bundle.capacity.source not in (None, "input_ids"):
            raise CompileError("the model takes audio; give its processor as the tokenizer")
        elif isinstance(prompt, np.ndarray):
            raise CompileError("the model takes text, not audio")
        else:
            source = np.array([vocabulary.encode(prompt)], np.int64)
        given = named_inputs(self._bundle.capacity, source, {})
        with self._busy:
            search = self._search(
                given._replace(mask=np.ones(source.shape[:2], bool)), settings, config
            )
        return vocabulary.pieces(search.rows[0].tolist(), self._in_turn(search))

    def _in_turn(self, search: Search) -> Iterator[int]:
        """The lock is not held between tokens, as the caller may never ask for the next."""
        steps = iter(search)
        while True:
            with self._busy:
                if self._stream is not search:
                    raise CompileError("this stream cannot go on, as a later call took its cache")
                tokens = next(steps, None)
            if tokens is None:
                return
            yield int(tokens[0])

    def _vocabulary(self, tokenizer: Any = None) -> Vocabulary:
        found = self._bundle.vocabulary or (tokenizer is not None and Vocabulary.of(tokenizer))
        if not found:
            raise CompileError("the model came without a tokenizer, so it takes only token ids")
        return found

    def _search(
        self, given: Inputs, settings: Settings, config: Mapping[str, Any], tokenizer: Any = None
    ) -> Search:
        given = given.completed(settings)
        decoder = self._decoder_for(len(given.prompts))
        self._stream, prompts = None, given.prompts
        if given.source is not None:
            decoder.encode(given.source, given.mask)
            if speech.is_transcriber(config) and prompts.shape[1] == 1:
                prompts = speech.transcription_prompts(config, settings, decoder, prompts)
        search = self._stream = Search(decoder, settings, prompts, given.starts)
        if settings.stop_strings:
            search.criteria = [_at_strings(settings.stop_strings, self._vocabulary(tokenizer))]
        return search

    def _decoder_for(self, rows: int) -> Decoder:
        """A larger batch than the binary's is compiled when it is met."""
        if rows > (batch := self._bundle.capacity.batch):
            if is_saved(self._model):
                raise CompileError(
                    f"{self._model} takes batches of up to {batch}, not {rows}; compile it with a "
                    "larger batch_size"
                )
            larger = find_bundle(self._model, replace(self._request, batch_size=rows))
            self._bundle = replace(self._bundle, binary=larger.binary, capacity=larger.capacity)
            self._decoder = None
        if not self._decoder:
            self._request.progress("loading")
            programs = self._bundle.load(self._runs_on, trace=self._trace)
            self._decoder = Decoder(programs, self._bundle.capacity)
        return self._decoder


def _at_strings(strings: Sequence[str], vocabulary: Vocabulary) -> Criterion:
    """A row has finished if its last token completes one of the strings."""

    def ends(row: list[int]) -> bool:
        text, before = vocabulary.decode(row), vocabulary.decode(row[:-1])
        shared = len(before.rstrip("\N{REPLACEMENT CHARACTER}"))
        return any(each in text[max(0, shared - len(each) + 1) :] for each in strings)

    return lambda rows: np.array([ends(row) for row in rows.tolist()])


def _transcripts(search: Search) -> Array:
    """As Whisper's `generate` gives them: without the prompt, and without the final token."""
    new = search.rows[:, search.prompt_length :]
    ended = np.logical_or.accumulate(np.isin(new, search.settings.eos_token_id), 1)
    return np.where(ended, search.settings.pad_token_id or 0, new)[:, ~ended.all(0)]
