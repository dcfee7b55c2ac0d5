"""Reads a model's folder with transformers, as data: no code in it runs, and no pickle is read."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from ttweave.errors import CompileError
from ttweave.files import read_text
from ttweave.integrations.generation.bundle import Bundle
from ttweave.integrations.generation.compiling import compile_model
from ttweave.integrations.generation.request import Request
from ttweave.integrations.generation.speech import extractor_config
from ttweave.integrations.generation.text import Vocabulary

_AS_DATA: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
_VOCABULARIES = ("tokenizer.json", "vocab.json", "vocab.txt", "*.model")


def compile_folder(folder: Path, request: Request) -> Bundle:
    request.progress("reading the model")
    try:
        with _quiet():
            model = _model(folder, torch.bfloat16 if request.narrows else torch.float32)
            vocabulary = extractor = None
            if any(any(folder.glob(pattern)) for pattern in _VOCABULARIES):
                tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **_AS_DATA)
                vocabulary = Vocabulary.of(tokenizer)
            if model.main_input_name != "input_ids" and any(folder.glob("*processor_config.json")):
                features = transformers.AutoFeatureExtractor.from_pretrained(folder, **_AS_DATA)
                extractor = extractor_config(features)
    except CompileError:
        raise
    except Exception as error:  # transformers raises many kinds
        cause = " ".join(str(error).split())[:300]
        raise CompileError(f"transformers cannot read {folder}: {cause}") from error
    return replace(compile_model(model, request), vocabulary=vocabulary, extractor=extractor)


@contextmanager
def _quiet() -> Iterator[None]:
    logging = transformers.utils.logging
    had_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if had_bars:
            logging.enable_progress_bar()


def _model(folder: Path, dtype: Any) -> Any:
    _require_plain(folder, json.loads(read_text(folder / "config.json")))
    config = transformers.AutoConfig.from_pretrained(folder, **_AS_DATA)
    task: Any = transformers.AutoModelForCausalLM
    if config.is_encoder_decoder:
        hears = type(config) in transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING
        task = (
            transformers.AutoModelForSpeechSeq2Seq if hears else transformers.AutoModelForSeq2SeqLM
        )
    # A config may name kernels on the Hub for these two, which would be fetched and run.
    config._attn_implementation, config._experts_implementation = None, None
    model, report = task.from_pretrained(
        folder,
        config=config,
        dtype=dtype,
        use_safetensors=True,
        output_loading_info=True,
        **_AS_DATA,
    )
    if missing := sorted(report["missing_keys"]):
        raise CompileError(f"{folder} lacks {len(missing)} of the weights, such as {missing[0]}")
    return model


def _require_plain(folder: Path, config: dict[str, Any]) -> None:
    if (kind := config.get("model_type")) not in transformers.CONFIG_MAPPING:
        raise CompileError(
            f"transformers has no model of type {kind!r}, and ttweave never runs code from a "
            "model's repository"
        )
    if config.get("quantization_config"):
        raise CompileError(f"{folder} is quantised; use the original, with --precision bfp8")
    index = folder / "model.safetensors.index.json"
    files = [*json.loads(read_text(index))["weight_map"].values()] if index.exists() else []
    files.append(config.get("transformers_weights") or "model.safetensors")
    if not (any(folder.glob("*.safetensors")) and all(x.endswith(".safetensors") for x in files)):
        raise CompileError(
            f"{folder} lacks weights as safetensors, and loading a pickle could run code"
        )
