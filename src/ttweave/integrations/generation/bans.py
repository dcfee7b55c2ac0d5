"""The tokens that the settings rule out for the next step. They follow from the text so far, so
the host finds them without seeing any logits."""

from collections.abc import Sequence

import numpy as np

from ttweave.canonical_ir.types import Array
from ttweave.integrations.generation.settings import Settings


def banned_tokens(s: Settings, rows: Array, prompt: int, vocabulary: int) -> Array:
    """A mask for each row. The rules apply in transformers' order."""
    banned, length = np.zeros((len(rows), vocabulary), bool), rows.shape[1]

    def existing(tokens: Sequence[int]) -> list[int]:
        return [token for token in tokens if 0 <= token < vocabulary]

    if 0 < (size := s.no_repeat_ngram_size) <= length:
        grams = np.lib.stride_tricks.sliding_window_view(rows, size, axis=1)
        repeats = (grams[..., :-1] == rows[:, None, length - size + 1 :]).all(2)
        banned[np.nonzero(repeats)[0], grams[..., -1][repeats]] = True
    for *before, last in s.bad_words_ids:
        if len(before) < length and (before or last not in s.eos_token_id):
            follows = (rows[:, length - len(before) :] == before).all(1)
            banned[np.ix_(follows, existing([last]))] = True
    if length < (s.min_length if s.min_new_tokens is None else prompt + s.min_new_tokens):
        banned[:, existing(s.eos_token_id)] = True
    forces_first = s.forced_bos_token_id is not None and prompt == 1
    forced = [s.forced_bos_token_id or 0] if forces_first and length == 1 else []
    if s.forced_eos_token_id and length == s.last_length(prompt) - 1:
        forced = [*s.forced_eos_token_id]
    if forced:
        banned[:] = True
        banned[:, existing(forced)] = False
    banned[:, existing(s.suppress_tokens)] = True
    if length == prompt + forces_first:
        banned[:, existing(s.begin_suppress_tokens)] = True
    return banned
