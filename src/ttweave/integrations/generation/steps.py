"""Records the programs that `Capacity` lists, by calling a model of transformers."""

import inspect
from annotationlib import Format
from typing import Any

import torch
from transformers.modeling_outputs import BaseModelOutput

from ttweave.device_ir.program import TILE
from ttweave.frontends.torch.program import Program
from ttweave.frontends.torch.recording import Recording, as_if_exporting
from ttweave.integrations.generation.caches import FixedCache
from ttweave.integrations.generation.capacity import Capacity
from ttweave.integrations.generation.sampling import Sampler


class Steps:
    """`source` is an example of the encoder's input, at its full size."""

    def __init__(self, model: Any, batch: int, context: int, chunk: int, source: Any) -> None:
        self.model, self.context, self.source = model, context, source
        signature = inspect.signature(model.forward, annotation_format=Format.FORWARDREF)
        self.takes = signature.parameters.keys()
        self.slots = -(-context // TILE) * TILE
        self.cache = FixedCache(model, self.slots)
        self.position = torch.zeros((), dtype=torch.int64)
        self.starts = torch.zeros(batch, dtype=torch.int64)
        self.state = {"position": self.position, "starts": self.starts}
        self.source_mask = self.encoded = None
        with as_if_exporting():  # the cache makes its tensors in the first call
            if source is not None:
                if not source.is_floating_point():
                    self.source_mask = self.state["source_mask"] = torch.ones_like(source).bool()
                self.encoded = self._encode(source)
            vocabulary = self._forward(self._tokens(1)).shape[1]
        self.state |= self.cache.settle()
        rewinds = self.cache.rewinds
        chunk = min(chunk, context - 1) if rewinds and chunk > 1 else 0
        name = None if source is None else model.main_input_name
        self.capacity = Capacity(batch, context, chunk, vocabulary, rewinds, name)
        self.sampler = Sampler(self.capacity)
        self.state |= vars(self.sampler)
        named = [*model.named_modules(), *model.named_parameters(), *model.named_buffers()]
        self.names = {id(each): name for name, each in [*named, *self.state.items()]}

    def record(self) -> dict[str, Program]:
        programs = self._decoding() | self._on_scores()
        if self.capacity.chunk:
            recording = self._recording(tokens=(tokens := self._tokens(self.capacity.chunk)))
            with recording.running():
                self._forward(tokens)
            programs["prefill"] = recording.program({})
        if self.source is not None:
            programs["encode"] = self._encoding()
        self.clear()
        return programs

    def clear(self) -> None:
        for tensor in self.state.values():
            tensor.zero_()

    def _tokens(self, count: int) -> Any:
        return torch.zeros(len(self.starts), count, dtype=torch.int64)

    def _recording(self, **inputs: Any) -> Recording:
        return Recording(inputs, self.names, self.state.values())

    def _decoding(self) -> dict[str, Program]:
        recording = self._recording(tokens=(tokens := self._tokens(1)))
        with recording.running():
            logits = self._forward(tokens)
            likeliest = logits.argmax(1, keepdim=True)
        decode = recording.program({"token": likeliest})
        with recording.running():
            self.sampler.observe(tokens, logits)
            drawn, _ = self.sampler.draw(self.sampler.adjusted(), self.position)
        return {"decode": decode, "sample": recording.program({"token": drawn})}

    def _on_scores(self) -> dict[str, Program]:
        reading = self._recording()
        with reading.running():
            scores = self.sampler.adjusted()
        drawing = self._recording(scores=scores)
        with drawing.running():
            token, filtered = self.sampler.draw(scores, self.position)
        return {
            "scores": reading.program({"raw": self.sampler.logits, "adjusted": scores}),
            "draw": drawing.program({"token": token, "filtered": filtered}),
        }

    def _encoding(self) -> Program:
        """The decoder's layers compute the source's keys and values, so it runs too. The compiler
        drops the rest of its work, as that goes to a cache which nothing keeps."""
        kept, recording = self.cache, self._recording(source=self.source)
        self.cache = FixedCache(self.model, TILE)
        with recording.running():
            self.encoded = self._encode(self.source)
            self._call(self._tokens(1), torch.zeros((), dtype=torch.int64), TILE)
            for name, tensor in self.cache.source_tensors.items():
                self.state[name].copy_(tensor)
        self.cache = kept
        return recording.program({})

    def _encode(self, source: Any) -> Any:
        given = {self.model.main_input_name: source}
        if self.source_mask is None:
            given = {self.model.main_input_name: source.to(self.model.dtype)}
        else:
            given["attention_mask"] = self.source_mask.long()
        return self.model.get_encoder()(**given, return_dict=True).last_hidden_state

    def _forward(self, tokens: Any) -> Any:
        """The logits after the last token. The clamp spares the host a check of the position,
        for which it would fetch it before each call."""
        position = self.position.clamp(0, self.context - 1 - tokens.shape[1])
        logits = self._call(tokens, position, self.slots)
        self.position.copy_(position + tokens.shape[1])
        return logits

    def _call(self, tokens: Any, position: Any, slots: int) -> Any:
        places = torch.arange(tokens.shape[1]) + position
        starts = self.starts[:, None].clamp(0, self.context)
        optional: dict[str, Any] = {"logits_to_keep": 1}
        if self.source is None:
            given = {"input_ids": tokens}
            optional["position_ids"] = (places - starts).clamp(min=0)
            if self.cache.has_keys:
                optional["attention_mask"] = (torch.arange(slots) >= starts).long()
        else:
            encoded = BaseModelOutput(last_hidden_state=self.encoded)
            given = {"decoder_input_ids": tokens, "encoder_outputs": encoded}
            if self.source_mask is not None:
                given["attention_mask"] = self.source_mask.long()
        given |= {name: value for name, value in optional.items() if name in self.takes}
        with self.cache.at(position, self.starts):
            output = self.model(**given, cache=self.cache.cache, use_cache=True, return_dict=True)
        return output.logits[:, -1].float()
