"""The arguments of transformers' `generate`, with its defaults, checked."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from ttweave.errors import CompileError

_OFF: dict[str, Any] = {
    "num_beams": 1, "num_beam_groups": 1, "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0,
    "encoder_repetition_penalty": 1, "encoder_no_repeat_ngram_size": 0, "guidance_scale": 1,
    "penalty_alpha": 0, "diversity_penalty": 0,
    **dict.fromkeys([
        "top_h", "sequence_bias", "exponential_decay_length_penalty", "watermarking_config",
        "dola_layers", "force_words_ids", "constraints", "token_healing", "remove_invalid_values",
        "renormalize_logits", "output_attentions", "output_hidden_states", "return_timestamps",
        "return_token_timestamps", "assistant_model", "prompt_lookup_num_tokens",
        "prefix_allowed_tokens_fn", "inputs_embeds", "encoder_outputs", "cache", "past_key_values",
        "custom_generate", "trust_remote_code",
    ], False),
}  # fmt: skip
"""What is not supported, each with the value that turns it off."""

_WITHOUT_EFFECT = frozenset({
    "use_cache", "cache_implementation", "disable_compile", "compile_config", "synced_gpus",
    "prefill_chunk_size", "length_penalty", "early_stopping", "max_cache_len",
})  # fmt: skip

_RANGES: dict[str, tuple[type, float, float]] = {
    "temperature": (Real, 0, 1e30),
    "top_p": (Real, 0, 1),
    "min_p": (Real, 0, 1),
    "repetition_penalty": (Real, 1e-30, 1e30),
    "max_time": (Real, 0, math.inf),
    **dict.fromkeys(
        ["max_new_tokens", "max_length", "num_return_sequences"], (Integral, 1, math.inf)
    ),
    **dict.fromkeys(
        ["min_new_tokens", "min_length", "top_k", "no_repeat_ngram_size", "seed"],
        (Integral, 0, math.inf),
    ),
}
_LISTS_OF_TOKENS = (
    "eos_token_id",
    "forced_eos_token_id",
    "suppress_tokens",
    "begin_suppress_tokens",
)
_COLDEST = 1e-20  # below this, a scaled logit could overflow; the draw is greedy long before


@dataclass(frozen=True)
class Settings:
    max_new_tokens: int | None = None
    max_length: int | None = None
    min_new_tokens: int | None = None
    min_length: int = 0
    max_time: float = math.inf
    stop_strings: Sequence[str] = ()
    do_sample: bool = False
    temperature: float = 1
    top_k: int = 50
    top_p: float = 1
    min_p: float = 0
    seed: int | None = None
    repetition_penalty: float = 1
    no_repeat_ngram_size: int = 0
    bad_words_ids: Sequence[Sequence[int]] = ()
    suppress_tokens: Sequence[int] = ()
    begin_suppress_tokens: Sequence[int] = ()
    forced_bos_token_id: int | None = None
    forced_eos_token_id: Sequence[int] = ()
    bos_token_id: int | None = None
    eos_token_id: Sequence[int] = ()
    pad_token_id: int | None = None
    decoder_start_token_id: int | None = None
    num_return_sequences: int = 1
    return_dict_in_generate: bool = False
    output_scores: bool = False
    output_logits: bool = False
    language: str | Sequence[str] | None = None
    task: str | None = None

    @property
    def samples(self) -> bool:
        return bool(self.do_sample) and self.temperature > _COLDEST

    def last_length(self, prompt: int) -> int:
        """The most tokens that a sequence may reach, with its prompt."""
        if self.max_new_tokens or not self.max_length:
            return prompt + (self.max_new_tokens or 20)
        if self.max_length <= prompt:
            raise CompileError(
                f"the prompt has {prompt} tokens, but max_length is {self.max_length}; "
                "give max_new_tokens"
            )
        return self.max_length


def chosen_settings(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> Settings:
    """A model's `defaults` may hold anything, but what the caller has `given` must be known.
    As in transformers, giving None turns a setting off."""
    known = {field.name for field in fields(Settings)}
    for name in sorted(given.keys() - known - _OFF.keys() - _WITHOUT_EFFECT):
        raise CompileError(f"generate has no argument {name}")
    merged = {name: value for name, value in {**defaults, **given}.items() if value is not None}
    if "top_k" in given:
        merged.setdefault("top_k", 0)
    for name in sorted(merged.keys() & _OFF.keys()):
        if not (isinstance(merged[name], Real) and merged[name] == _OFF[name]):
            source = "" if name in given else ", which the model's generation config sets,"
            raise CompileError(f"{name}{source} is not supported; pass {name}={_OFF[name] or None}")
    for name in merged.keys() & _RANGES.keys():
        kind, low, high = _RANGES[name]
        if not (isinstance(value := merged[name], kind) and low <= value <= high):  # type: ignore[operator]
            number = "whole number" if kind is Integral else "number"
            span = f"from {low} to {high}" if high <= 1 else f"of at least {low}"
            raise CompileError(f"{name} must be a {number} {span}, got {value!r}")
    for name in merged.keys() & _LISTS_OF_TOKENS:
        merged[name] = np.ravel(merged[name]).tolist()
    if isinstance(merged.get("stop_strings"), str):
        merged["stop_strings"] = [merged["stop_strings"]]
    return Settings(**{name: merged[name] for name in merged.keys() & known})
