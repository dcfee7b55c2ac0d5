"""Times `ttweave.compile` of an exported model against the `torch.export` that made it.

    python benchmarks/torch_import.py [MODEL ...]

Needs transformers, and downloads the pretrained models. Times are CPU seconds, the least of three
runs. Ours ends with the flatbuffer's bytes; it leaves out writing the weights to disk.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import ttweave


def _tokens(count: int) -> torch.Tensor:
    return torch.randint(5, 20_000, (1, count))


def _image() -> dict[str, Any]:
    return {"pixel_values": torch.randn(1, 3, 224, 224)}


def _padded_text() -> dict[str, Any]:
    return {"input_ids": _tokens(32), "attention_mask": (torch.arange(32) < 28).long()[None]}


def _prompt() -> dict[str, Any]:
    return {**_padded_text(), "use_cache": False}


def _translation() -> dict[str, Any]:
    return {**_prompt(), "decoder_input_ids": _tokens(8)}


def _speech() -> dict[str, Any]:
    features = torch.randn(1, 80, 3000)
    return {"input_features": features, "decoder_input_ids": _tokens(8), "use_cache": False}


MODELS = {
    "microsoft/resnet-50": ("AutoModelForImageClassification", _image),
    "google/vit-base-patch16-224": ("AutoModelForImageClassification", _image),
    "distilbert/distilbert-base-uncased": ("AutoModelForMaskedLM", _padded_text),
    "openai-community/gpt2": ("AutoModelForCausalLM", _prompt),
    "google-t5/t5-small": ("AutoModelForSeq2SeqLM", _translation),
    "openai/whisper-tiny": ("AutoModelForSpeechSeq2Seq", _speech),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("AutoModelForCausalLM", _prompt),
}


def pretrained(name: str) -> tuple[torch.nn.Module, dict[str, Any]]:
    """The model in float32, and keywords to call it with."""
    loader, inputs = MODELS[name]
    torch.manual_seed(0)
    return getattr(transformers, loader).from_pretrained(name, dtype=torch.float32), inputs()


def _timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    times = []
    for _ in range(3):
        start = time.process_time()
        result = work(*arguments)
        times.append(time.process_time() - start)
    return min(times), result


def main() -> None:
    transformers.logging.disable_progress_bar()
    print("| Model | `torch.export` | ttweave | Share |\n| --- | --- | --- | --- |")
    for name in sys.argv[1:] or MODELS:
        model, keywords = pretrained(name)
        theirs, exported = _timed(torch.export.export, model, (), keywords)
        ours, _ = _timed(lambda program: ttweave.compile(program).binary, exported)
        print(f"| {name} | {theirs:.2f} s | {ours:.2f} s | {ours / theirs:.0%} |", flush=True)


if __name__ == "__main__":
    main()
