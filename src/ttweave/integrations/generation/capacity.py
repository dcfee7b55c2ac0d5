"""What the programs of a generating binary and the code that drives them agree on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Capacity:
    """The sizes that a binary was compiled for.

    Its entry points are these, where `tokens` has one row for each of the batch:

    - `encode(source)` fills the cross-attention cache, if there is a `source`.
    - `prefill(tokens)` appends a `chunk` of tokens to the cache, if `chunk` is not 0.
    - `decode(tokens)` appends one token, and gives the likeliest next one.
    - `sample(tokens)` appends one token, and draws the next one as the state of `sampling` says.
    - `scores()` gives the logits of the last `sample`, as they came and with their adjustments.
    - `draw(scores)` draws again, from scores that the host has changed.

    All rows are written at one `position` of the cache. A shorter row is padded on the left, up to
    its entry of `starts`.
    """

    batch: int
    context: int
    chunk: int
    vocabulary: int
    rewinds: bool
    """Whether setting `position` back forgets the later tokens. A recurrent state cannot."""
    source: str | None = None
    """The name of the encoder's input in transformers."""

    @property
    def score_shape(self) -> tuple[int, int]:
        return self.batch, self.vocabulary
