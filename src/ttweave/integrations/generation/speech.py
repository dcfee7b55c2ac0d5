"""Audio as an encoder's input, and the prompt that a speech model's generation config asks for."""

import json
import wave
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ttweave.canonical_ir.types import Array
from ttweave.errors import CompileError
from ttweave.files import reporting
from ttweave.integrations.generation.decoder import Decoder
from ttweave.integrations.generation.search import Search
from ttweave.integrations.generation.settings import Settings


def read_audio(path: Path, rate: int) -> Array:
    """The samples of a 16-bit WAV file, with its channels mixed, or those of an .npy file."""
    try:
        with reporting("read", path):
            if path.suffix.lower() == ".npy":
                return np.asarray(np.load(path, allow_pickle=False))
            with wave.open(str(path)) as file:
                form, frames = file.getparams(), file.readframes(file.getnframes())
        if (form.sampwidth, form.framerate) != (2, rate):
            raise CompileError(
                f"{path} has {8 * form.sampwidth}-bit samples at {form.framerate} Hz; convert it "
                f"to 16 bits at {rate} Hz"
            )
        samples = np.frombuffer(frames, "<i2").reshape(-1, form.nchannels)
    except (wave.Error, EOFError, ValueError) as error:
        raise CompileError(f"{path} is neither a WAV file nor an .npy array: {error}") from None
    return np.asarray(samples.mean(1, np.float32) / 32768)


def extractor_config(feature_extractor: Any) -> dict[str, Any]:
    return dict(json.loads(feature_extractor.to_json_string()))


def log_mels(audio: Any, extractor: Mapping[str, Any]) -> Array:
    """The features of one recording, by the class of transformers that the model names."""
    import transformers

    kind: Any = getattr(transformers, str(extractor.get("feature_extractor_type")), None)
    if transformers.SequenceFeatureExtractor not in getattr(kind, "__mro__", ()):
        raise CompileError("the model names no feature extractor of transformers")
    samples, features = np.asarray(audio), kind.from_dict(dict(extractor))
    if samples.ndim != 1 or samples.dtype.kind != "f" or not np.isfinite(samples).all():
        raise CompileError("audio must be one axis of finite floating-point samples")
    rate, longest = extractor["sampling_rate"], getattr(features, "n_samples", len(samples))
    if len(samples) > longest:
        raise CompileError(
            f"the context is full: the model hears {longest / rate:g} s, and the audio lasts "
            f"{len(samples) / rate:.1f} s. Cut it into parts"
        )
    return np.asarray(features(samples, sampling_rate=rate, return_tensors="np").input_features)


def is_transcriber(config: Mapping[str, Any]) -> bool:
    return config.get("no_timestamps_token_id") is not None


def transcription_prompts(
    config: Mapping[str, Any], settings: Settings, decoder: Decoder, starts: Array
) -> Array:
    """After the `starts` come the language, the task, and the token that turns timestamps off."""
    language, task, count = settings.language, settings.task, len(starts)
    languages, tasks = config.get("lang_to_id") or {}, config.get("task_to_id") or {}
    if not languages and (language or task):
        raise CompileError("the model knows one language only, so it takes no language or task")
    if task and task not in tasks:
        raise CompileError(f"task must be one of {', '.join(tasks)}, got {task!r}")
    forced = [] if language or task else [id_ for _, id_ in config.get("forced_decoder_ids") or ()]
    if language:
        names = [language] * count if isinstance(language, str) else language
        if len(names) != count:
            raise CompileError(f"give one language, or one for each of the {count} rows")
        forced = [[_language_id(name, languages) for name in names]]
    elif languages and forced[:1] in ([], [None]):
        forced[:1] = [_detected(list(languages.values()), decoder, starts)]
    if language or task:
        forced.append(tasks[task or "transcribe"])
    if config["no_timestamps_token_id"] not in forced[-1:]:
        forced.append(config["no_timestamps_token_id"])
    columns = [np.broadcast_to(each, count) for each in forced if each is not None]
    return np.column_stack([starts, *columns])


def _language_id(name: str, languages: Mapping[str, int]) -> int:
    code = name.lower().strip("<|>")
    if f"<|{code}|>" not in languages:
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        code = TO_LANGUAGE_CODE.get(code, code)
    if f"<|{code}|>" not in languages:
        raise CompileError(f"the model knows no language {name!r}; give a code such as 'en'")
    return languages[f"<|{code}|>"]


def _detected(languages: Sequence[int], decoder: Decoder, starts: Array) -> list[int]:
    others = np.setdiff1d(np.arange(decoder.capacity.vocabulary), languages).tolist()
    settings = Settings(max_new_tokens=1, suppress_tokens=others)
    (tokens,) = Search(decoder, settings, starts, np.zeros(len(starts), np.int64))
    return list(tokens)
