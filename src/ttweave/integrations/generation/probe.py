"""Refuses a model whose recorded steps do not compute what transformers' own `generate` does.

A model may keep state outside its cache, or take a cache's capacity for its length. Neither shows
in a recording, so a few tokens are generated both ways. Torch runs both, so no option matters.
"""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig, GenerationMixin

from ttweave.errors import CompileError
from ttweave.frontends.torch.eager import run_block
from ttweave.frontends.torch.program import Kind, Program
from ttweave.integrations.generation.decoder import Decoder
from ttweave.integrations.generation.steps import Steps

_PROMPT, _NEW = 4, 2
_TOLERANCE = {torch.float32: 1e-3}
_TOLERANCE_OF_16_BITS = 0.2


class _InTorch:
    """Runs recordings on the tensors that they were recorded with."""

    def __init__(self, programs: Mapping[str, Program], state: Mapping[str, Any]) -> None:
        self.programs, self.state = programs, state

    def __getitem__(self, name: str) -> Any:
        program = self.programs[name]

        def run(array: Any) -> list[Any]:
            given = torch.tensor(array)
            inputs = [given if x.kind is Kind.TENSOR else x.data for x in program.inputs]
            return run_block(program.block, *inputs)

        return SimpleNamespace(run=run)

    def write_state(self, arrays: Mapping[str, Any]) -> None:
        for name, array in arrays.items():
            self.state[name].copy_(torch.tensor(array))


def require_same_logits(steps: Steps, programs: Mapping[str, Program], reference: Any) -> None:
    """`reference` is a copy of the model as it came, and loses its generation config."""
    capacity, random = steps.capacity, np.random.default_rng(0)
    length = min(_PROMPT, capacity.context - 1)
    new = min(_NEW, capacity.context - length)
    prompts = random.integers(0, capacity.vocabulary, (min(capacity.batch, 2), length))
    starts = np.arange(len(prompts)) * (length // 2)
    mask = np.arange(length) >= starts[:, None]
    decoder = Decoder(_InTorch(programs, steps.state), capacity)
    given: dict[str, Any] = {"input_ids": prompts, "attention_mask": mask.astype(np.int64)}
    with torch.no_grad():
        if steps.source is not None:
            if steps.source_mask is None:
                shape = len(prompts), *steps.source.shape[1:]
                given = {str(capacity.source): random.standard_normal(shape, np.float32)}
                decoder.encode(given[str(capacity.source)], None)
            else:
                given["attention_mask"] = given["attention_mask"][:, ::-1].copy()
                decoder.encode(prompts, mask[:, ::-1])
            given["decoder_input_ids"], starts = prompts, starts * 0
        expected = _generated(reference, given, new)
        decoder.read(prompts, starts)
        for index, theirs in enumerate(expected.logits):
            decoder.step(expected.sequences[:, length - 1 + index].numpy(), "sample")
            ours = steps.sampler.logits[: len(prompts)]
            _require_close(ours, theirs, _TOLERANCE.get(steps.model.dtype, _TOLERANCE_OF_16_BITS))
    steps.clear()


def require_masked_windows(steps: Steps, programs: Mapping[str, Program]) -> None:
    """Our cache keeps the keys that have left a sliding window, so the model must hide them."""
    tokens, last = np.zeros((steps.capacity.batch, 1), np.int64), steps.capacity.context - 2
    windows = [each for each in steps.cache.windows if each[1] <= last and each[0].is_initialized]
    logits = []
    for oldest in (0, 100) if windows else ():
        steps.position.fill_(last)
        for layer, window in windows:
            layer.values[:, :, last - window, ::2] = oldest
        with torch.no_grad():
            _InTorch(programs, steps.state)["sample"].run(tokens)
        logits.append(steps.sampler.logits.clone())
        steps.clear()
    if logits and not torch.equal(*logits):
        raise CompileError(
            "its sliding window is not in its mask, so its cache can be expressed only for a "
            f"context of up to {min(window for _, window in windows)} tokens"
        )


def _generated(model: Any, given: Mapping[str, Any], new: int) -> Any:
    model.generation_config = GenerationConfig(max_new_tokens=new)
    tensors = {name: torch.tensor(array) for name, array in given.items()}
    tensors |= {name: x.to(model.dtype) for name, x in tensors.items() if x.is_floating_point()}
    if "decoder_input_ids" in given:
        model.generation_config.decoder_start_token_id = tensors["decoder_input_ids"][:, 0].tolist()
    return GenerationMixin.generate(
        model, **tensors, output_logits=True, return_dict_in_generate=True
    )


def _require_close(ours: Any, theirs: Any, tolerance: float) -> None:
    counted = theirs.abs() < 1e30  # some models bar tokens with the lowest float
    ours, theirs = (torch.where(counted, logits, 0) for logits in (ours, theirs))
    error, scale = (ours - theirs).norm(), theirs.norm()
    if not error <= tolerance * scale:
        raise CompileError(
            f"with a cache of fixed size, its logits differ from its own by {error / scale:.2%}, "
            "so its cache cannot be expressed"
        )
