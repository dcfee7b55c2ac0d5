"""Generates text with a prefill and a decode entry point, over one set of weights and one cache.

    python examples/generate_text.py "The capital of France is" --tokens 20 --check

Needs `pip install 'ttweave[torch]' transformers`. The cache stays on the device: a call sends
token ids and gets one token id back.
"""

import argparse
from collections.abc import Iterator

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, StaticCache

import ttweave


class NextToken(torch.nn.Module):
    """Appends tokens to the cache and picks the likeliest next one.

    The cache's tensors are buffers, and ttweave makes state of every buffer that a model writes.
    It refuses a cache that also counts in Python, as those with a sliding window do.
    """

    def __init__(self, model: PreTrainedModel, capacity: int) -> None:
        super().__init__()
        self.model = model
        self.cache = StaticCache(model.config, max_cache_len=capacity)
        with torch.no_grad():  # the cache makes its tensors in its first call
            model(torch.zeros(1, 1, dtype=torch.int64), cache=self.cache)
        for name, layer, field in self._slots():
            self.register_buffer(name, torch.zeros_like(getattr(layer, field)))

    def _slots(self) -> Iterator[tuple[str, object, str]]:
        for index, layer in enumerate(self.cache.layers):
            for field in ("keys", "values", "cumulative_length"):
                if torch.is_tensor(getattr(layer, field, None)):
                    yield f"{field}_{index}", layer, field

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        for name, layer, field in self._slots():  # a trace swaps the buffers for stand-ins
            setattr(layer, field, self.get_buffer(name))
        logits = self.model(tokens, cache=self.cache, logits_to_keep=1).logits
        return logits.argmax(-1)


def generate(
    model: PreTrainedModel, prompt: torch.Tensor, count: int, device: str = "host"
) -> Iterator[int]:
    step = NextToken(model, capacity=prompt.shape[1] + count)
    entry_points = {"prefill": (step, prompt), "decode": (step, prompt[:, :1])}
    compiled = ttweave.compile(entry_points).load(device)
    tokens: np.ndarray = prompt.numpy()
    for index in range(count):
        (tokens,) = compiled["decode" if index else "prefill"].run(tokens)
        yield int(tokens.item())


def generate_in_torch(model: PreTrainedModel, prompt: torch.Tensor, count: int) -> list[int]:
    """Greedy search in eager Torch, without a cache."""
    tokens = prompt
    with torch.no_grad():
        for _ in range(count):
            tokens = torch.cat([tokens, model(tokens).logits[:, -1:].argmax(-1)], 1)
    return tokens[0, prompt.shape[1] :].tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("prompt", nargs="?", default="The capital of France is")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=20, help="how many to generate")
    parser.add_argument("--device", choices=["host", "ttnn"], default="host")
    parser.add_argument("--check", action="store_true", help="compare with eager Torch")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    prompt = tokenizer(options.prompt, return_tensors="pt").input_ids
    if not prompt.numel():
        parser.error("the prompt is empty")
    print(options.prompt, end="", flush=True)
    tokens = []
    try:
        for token in generate(model, prompt, options.tokens, options.device):
            tokens.append(token)
            print(tokenizer.decode(token), end="", flush=True)
    except ttweave.CompileError as error:
        raise SystemExit(f"cannot generate with {options.model}: {error}") from None
    finally:
        print()
    if options.check:
        expected = generate_in_torch(model, prompt, options.tokens)
        if tokens != expected:
            raise SystemExit(f"Torch generates {expected}, not {tokens}")
        print(f"Torch generates the same {len(tokens)} tokens.")


if __name__ == "__main__":
    main()
