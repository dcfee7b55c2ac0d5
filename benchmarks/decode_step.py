"""The cost of a bfloat16 decode step, with random weights.

    python benchmarks/decode_step.py calls
    METER_LOG=counts.jsonl python benchmarks/decode_step.py step [LIVE_KEYS]

`calls` prints the device calls that each further layer adds. `step` runs two layers of Llama 3.2 1B
with its head on TT-NN, for a simulator that counts, and prints the time that DRAM needs for the
weights and the live cache. It marks the log before the step that is to be counted.
"""

import os
import sys

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from ttweave.integrations.generation.compiling import compile_model
from ttweave.integrations.generation.request import Request

DRAM_BYTES_PER_SECOND = 512e9
CONTEXT = 2048
SIZES = {
    "llama": {"hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 32,
              "num_key_value_heads": 8, "head_dim": 64},
    "qwen3": {"hidden_size": 1024, "intermediate_size": 3072, "num_attention_heads": 16,
              "num_key_value_heads": 8, "head_dim": 128},
    "gemma3_text": {"hidden_size": 1152, "intermediate_size": 6912, "num_attention_heads": 4,
                    "num_key_value_heads": 1, "head_dim": 256, "sliding_window": 512},
}  # fmt: skip
"""Those of Llama 3.2 1B, Qwen3 0.6B and Gemma 3 1B."""


def compiled(kind: str, layers: int, vocabulary: int):
    config = AutoConfig.for_model(
        kind,
        num_hidden_layers=layers,
        vocab_size=vocabulary,
        tie_word_embeddings=True,
        **SIZES[kind],
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    for vector in (weight for weight in model.parameters() if weight.ndim == 1):
        vector.data.uniform_(0.5, 1.5)  # a norm's weight of ones would be folded away
    return model, compile_model(model, Request.of(context=CONTEXT, chunk=1, precision="bf16"))


def calls() -> None:
    for kind in SIZES:
        modules = (compiled(kind, layers, 1024)[1].binary.module for layers in (2, 3))
        fewer, more = (len(module.programs["decode"].work) for module in modules)
        print(f"{kind}: {more - fewer} calls a layer, and {fewer - 2 * (more - fewer)} others")


def step(live: str = "512") -> None:
    model, bundle = compiled("llama", 2, 128_256)
    programs, token = bundle.load("ttnn", trace=False), np.array([[1000]])
    programs.write_state({"position": np.int64(int(live) - 2)})
    programs["decode"].run(token)
    with open(os.environ["METER_LOG"], "a") as log:
        log.write("mark\n")
    programs["decode"].run(token)
    config = model.config
    cache = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim * int(live)
    print(f"limit: {2 * (model.num_parameters() + cache) / DRAM_BYTES_PER_SECOND * 1e6:.1f} us")


if __name__ == "__main__":
    {"calls": calls, "step": step}[sys.argv[1]](*sys.argv[2:])
