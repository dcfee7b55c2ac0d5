"""Real models, from the Hugging Face Hub, against transformers' own `generate`."""

import numpy as np
import pytest
import torch
import transformers

import ttweave

pytestmark = pytest.mark.slow

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GREEDY = {"max_new_tokens": 64, "min_new_tokens": 64, "do_sample": False}


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.setenv("TTWEAVE_CACHE", "")


def original(name, task=transformers.AutoModelForCausalLM):
    return task.from_pretrained(name, dtype=torch.float32)


@pytest.mark.parametrize("name", [SMOL, "openai-community/gpt2"])
def test_causal_models(name):
    tokenizer, generator = (
        transformers.AutoTokenizer.from_pretrained(name),
        ttweave.TextGenerator(name),
    )
    prompt = "Les élèves écrivent 漢字. " * 8 + "The history of the steam engine begins"
    given = tokenizer(prompt, return_tensors="pt")
    expected = original(name).generate(**given, **GREEDY)
    assert generator.generate(**given, **GREEDY).tolist() == expected.tolist()
    text = tokenizer.decode(expected[0, -64:], skip_special_tokens=True)
    assert "".join(generator.stream(prompt, **GREEDY)) == text


def test_a_chat():
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    messages = [{"role": "user", "content": "Why is the sky blue?"}]
    given = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    expected = original(SMOL).generate(**given, max_new_tokens=64)[0, given["input_ids"].shape[1] :]
    reply = "".join(ttweave.TextGenerator(SMOL).stream(messages, max_new_tokens=64))
    assert reply == tokenizer.decode(expected, skip_special_tokens=True)


def test_flan_t5():
    name = "google/flan-t5-small"
    prompts = ["Write a story about a lighthouse keeper.", "Translate to German: How old are you?"]
    given = transformers.AutoTokenizer.from_pretrained(name)(
        prompts, padding=True, return_tensors="pt"
    )
    model, generator = (
        original(name, transformers.AutoModelForSeq2SeqLM),
        ttweave.TextGenerator(name, batch_size=2),
    )
    for settings in (GREEDY, {"max_new_tokens": 64}):
        expected = model.generate(**given, **settings)
        assert generator.generate(**given, **settings).tolist() == expected.tolist()


@pytest.mark.parametrize(
    "settings", [GREEDY, {"language": "french", "task": "translate", "max_new_tokens": 20}]
)
def test_whisper(settings):
    name, seconds = "openai/whisper-tiny", np.arange(5 * 16000) / 16000
    audio = (
        0.3 * np.sin(900 * seconds + 40 * np.sin(9 * seconds)) * np.sin(5 * seconds) ** 2
    ).astype(np.float32)
    processor = transformers.AutoProcessor.from_pretrained(name)
    given = processor(audio, sampling_rate=16000, return_tensors="pt")
    expected = original(name, transformers.AutoModelForSpeechSeq2Seq).generate(**given, **settings)
    generator = ttweave.TextGenerator(name)
    assert generator.generate(**given, **settings).tolist() == expected.tolist()
    assert "".join(generator.stream(audio, **settings)) == processor.decode(
        expected[0], skip_special_tokens=True
    )


@pytest.mark.simulator
def test_smollm2_on_the_simulator():
    given = transformers.AutoTokenizer.from_pretrained(SMOL)(
        "The capital of France is", return_tensors="pt"
    )
    generator = ttweave.TextGenerator(SMOL, "ttnn", context=32, chunk=8)
    expected = original(SMOL).generate(**given, max_new_tokens=8)
    assert generator.generate(**given, max_new_tokens=8).tolist() == expected.tolist()
