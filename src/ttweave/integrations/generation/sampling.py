"""Chooses the next token in Torch ops, which are compiled into the binary."""

import math
from typing import Any

import torch

from ttweave.integrations.generation.capacity import Capacity


class Sampler:
    """The settings are state, so one program serves them all. So are the random numbers: the host
    writes one for each position before the first token, and a seed means the same on any device."""

    def __init__(self, capacity: Capacity) -> None:
        self.temperature, self.top_p, self.penalty = torch.ones(1), torch.ones(1), torch.ones(1)
        self.min_p = torch.zeros(1)
        self.top_k = torch.ones(1, dtype=torch.int64)
        self.uniforms = torch.zeros(capacity.batch, capacity.context)
        self.bias = torch.zeros(capacity.score_shape)
        self.seen = torch.zeros(capacity.score_shape, dtype=torch.bool)
        self.logits = torch.zeros(capacity.score_shape)

    def observe(self, tokens: Any, logits: Any) -> None:
        self.seen |= torch.arange(logits.shape[1]) == tokens
        self.logits.copy_(logits)

    def adjusted(self) -> Any:
        logits = self.logits
        penalised = torch.where(logits < 0, logits * self.penalty, logits / self.penalty)
        return torch.where(self.seen, penalised, logits) + self.bias

    def draw(self, scores: Any, position: Any) -> tuple[Any, Any]:
        """A token for each row, and the scores that it was drawn from. The filters apply in
        transformers' order. A `top_k` of 1 gives the first of the likeliest tokens, as greedy
        search does, if the uniform number is 0."""
        last = scores.shape[1] - 1
        scores = scores / self.temperature
        ranked, tokens = scores.sort(dim=1, descending=True, stable=True)
        lowest = _column(ranked, self.top_k.clamp(1, last + 1) - 1)
        weights = torch.where(ranked >= lowest, (ranked - ranked[:, :1]).exp(), 0)
        mass = weights.cumsum(1)
        within_p = (mass - weights < self.top_p * mass[:, -1:]) | (self.top_p >= 1)
        kept = within_p & (weights >= self.min_p) & (weights > 0)
        edge = (kept.sum(1, keepdim=True) - 1).clamp(0, last)
        uniform = _column(self.uniforms, position.clamp(0, self.uniforms.shape[1] - 1))
        rank = (mass < uniform * mass.gather(1, edge)).sum(1, keepdim=True)
        token = tokens.gather(1, torch.minimum(rank, edge).clamp(0, last))
        return token, torch.where(scores >= ranked.gather(1, edge), scores, -math.inf)


def _column(x: Any, index: Any) -> Any:
    """`index_select` could become an embedding, which a lower precision rounds to bfloat16."""
    return x.gather(1, index.expand(len(x), 1))
