"""`TextGenerator.generate` against transformers' own, on toy models."""

import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from generation.toys import VOCABULARY, WINDOW, prompts, tokenizer, toy

import ttweave
from ttweave.runtime.entry_point import EntryPoint

CONTEXT = 48
KEPT = {"return_dict_in_generate": True, "output_logits": True, "output_scores": True}
SEQ2SEQ = transformers.AutoModelForSeq2SeqLM


@cache
def pair(kind, device="host", task=transformers.AutoModelForCausalLM, batch=3):
    model = toy(kind, task)
    options = {"batch_size": batch, "context": CONTEXT, "chunk": WINDOW}
    return model, ttweave.TextGenerator(model, device, tokenizer=tokenizer(), **options)


def assert_same(model, generator, **arguments):
    expected = model.generate(**arguments)
    assert generator.generate(**arguments).tolist() == expected.tolist()
    return expected


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls of each program."""
    counts, run = Counter(), EntryPoint.run

    def counted(self, *arguments):
        counts[self.sessions[0].program.name] += 1
        return run(self, *arguments)

    monkeypatch.setattr(EntryPoint, "run", counted)
    return counts


@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "llama4_text", "mamba"])
def test_rows_of_different_lengths_past_a_window(kind, device):
    new = 2 * WINDOW if device == "host" else 3
    assert_same(*pair(kind, device), **prompts(11, 1, 6), max_new_tokens=new)


@pytest.mark.parametrize("length", [1, 2, WINDOW + 1, WINDOW + 2, CONTEXT - 3, CONTEXT - 1])
def test_any_length_of_prompt(length):
    assert_same(*pair("llama"), **prompts(length), max_new_tokens=min(3, CONTEXT - length))


def test_rows_finish_at_different_times():
    model, generator = pair("llama")
    given = prompts(5, 9, 2)
    free = model.generate(**given, max_new_tokens=8)[:, 9:]
    ends = [int(free[0, 1]), int(free[1, 6]), int(free[2, 3])]
    new = assert_same(model, generator, **given, max_new_tokens=20, eos_token_id=ends)[:, 9:]
    assert len({int(row.count_nonzero()) for row in new}) > 1
    assert new.shape[1] < 20


def test_an_encoder_and_a_decoder(device):
    model, generator = pair("t5", device, SEQ2SEQ)
    settings = {"max_new_tokens": 3, "decoder_start_token_id": 0, **KEPT}
    for given in (prompts(9, 4, side="right"), prompts(3)):
        ours, theirs = (each.generate(**given, **settings) for each in (generator, model))
        assert ours.sequences.tolist() == theirs.sequences.tolist()
        torch.testing.assert_close(ours.logits, theirs.logits, atol=1e-3, rtol=1e-3)


def test_speech_with_its_language_detected():
    model = toy("whisper", transformers.AutoModelForSpeechSeq2Seq, max_source_positions=16)
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=3, eos_token_id=2, pad_token_id=2, no_timestamps_token_id=255,
        lang_to_id={"<|en|>": 10, "<|de|>": 11, "<|fr|>": 12}, is_multilingual=True,
        task_to_id={"transcribe": 20, "translate": 21}, begin_suppress_tokens=[2], max_new_tokens=4,
    )  # fmt: skip
    generator = ttweave.TextGenerator(model, batch_size=2, context=16, chunk=4)
    features = torch.randn(2, 80, 32, generator=torch.Generator().manual_seed(0))
    for settings in ({}, {"language": "german"}, {"task": "translate"}):
        assert_same(model, generator, input_features=features, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"max_length": 14},
        {"repetition_penalty": 0.3},
        {"repetition_penalty": 0.1, "no_repeat_ngram_size": 2},
        {"eos_token_id": list(range(128)), "min_new_tokens": 5},
        {"suppress_tokens": list(range(100)), "begin_suppress_tokens": list(range(200))},
        {"bad_words_ids": [[a, b] for a in range(1, 256, 7) for b in range(1, 128)][::9]},
        {"forced_eos_token_id": 7, "max_new_tokens": 4},
        {"do_sample": True, "top_k": 1, "num_return_sequences": 3},
        {"generation_config": transformers.GenerationConfig(max_new_tokens=3)},
        {"logits_processor": [lambda rows, scores: scores.roll(int(rows[0, -1]), 1)]},
        {"stopping_criteria": [transformers.MaxLengthCriteria(9)]},
    ],
    ids=lambda settings: "+".join(settings),
)
@pytest.mark.filterwarnings("ignore:Using the model-agnostic default")
def test_the_arguments_of_transformers(settings):
    assert_same(*pair("llama"), **prompts(6), **settings)


def test_stop_strings():
    model, generator = pair("llama")
    given, words = prompts(6), tokenizer()
    free = model.generate(**given, max_new_tokens=30)[0, 6:]
    stop = next(text for token in free[3:] if (text := words.decode(token)).isalnum())
    stopped = assert_same(
        model, generator, **given, max_new_tokens=31, stop_strings=stop, tokenizer=words
    )
    assert stopped.shape[1] < 6 + 31


def test_a_streamer_gets_what_transformers_gives_it():
    class Streamer(list):
        def put(self, tokens):
            self.append(tokens.tolist())

        def end(self):
            self.append("end")

    theirs, ours = Streamer(), Streamer()
    for each, streamer in zip(pair("llama"), (theirs, ours), strict=True):
        each.generate(**prompts(4, 2), max_new_tokens=3, streamer=streamer)
    assert ours == theirs


FILTERS = [
    {"temperature": 0.5, "top_k": 0},
    {"temperature": 0.7, "top_k": 12, "top_p": 0.8},
    {"temperature": 1.5, "top_k": 0, "top_p": 0.1},
    {"top_k": 0, "min_p": 0.4, "repetition_penalty": 1.3},
]


@pytest.mark.parametrize("filters", FILTERS)
def test_sampling_keeps_the_tokens_that_transformers_keeps(filters):
    arguments = prompts(6, 3) | filters | KEPT | {"do_sample": True, "max_new_tokens": 1}
    theirs, ours = (each.generate(**arguments) for each in pair("llama"))
    torch.testing.assert_close(ours.scores, theirs.scores, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("filters", FILTERS[:2])
def test_sampled_tokens_have_the_right_distribution(filters, device):
    """Pearson's test, at a level of one in a thousand, with the rare tokens pooled."""
    (model, generator), given = pair("gpt2", device, batch=32), prompts(1)
    arguments = given | filters | {"do_sample": True, "max_new_tokens": 1}
    chances = model.generate(**arguments, **KEPT).scores[0][0].softmax(0).numpy()
    draws = [generator.generate(**arguments, num_return_sequences=32, seed=i) for i in range(16)]
    counts = np.bincount(torch.cat(draws)[:, -1], minlength=VOCABULARY)
    assert not counts[chances == 0].any()
    expected = chances * counts.sum()
    groups = np.where(expected < 5, VOCABULARY, np.arange(VOCABULARY))
    counts, expected = np.bincount(groups, counts), np.bincount(groups, expected)
    counts, expected = counts[expected > 0], expected[expected > 0]
    statistic, freedom = ((counts - expected) ** 2 / expected).sum(), len(counts) - 1
    assert freedom >= 4
    assert torch.special.gammaincc(torch.tensor(freedom / 2), torch.tensor(statistic / 2)) > 1e-3


def test_seeds():
    _, generator = pair("llama")

    def drawn(**seed):
        return generator.generate(**prompts(3), do_sample=True, max_new_tokens=6, **seed).tolist()

    assert drawn(seed=1) == drawn(seed=1) != drawn(seed=2)
    torch.manual_seed(5)
    first, second = drawn(), drawn()
    torch.manual_seed(5)
    assert drawn() == first != second


@pytest.mark.parametrize("kind", ["llama", "mamba"])
def test_a_later_turn_reads_only_what_is_new(kind, calls):
    model, generator = pair(kind)
    first = generator.generate(**prompts(20), max_new_tokens=4)
    calls.clear()
    longer = torch.cat([first, torch.tensor([[7, 8, 9]])], 1)
    assert_same(model, generator, input_ids=longer, max_new_tokens=2)
    assert calls == ({"prefill": 1, "decode": 2} if kind == "llama" else {"decode": 5})
    longer[0, 10] += 1
    assert_same(model, generator, input_ids=longer, max_new_tokens=2)


def test_a_steady_token_is_one_call_with_a_token_each_way(calls, monkeypatch):
    _, generator = pair("llama")
    stream = generator.stream("Hello", do_sample=True, repetition_penalty=1.1, max_new_tokens=6)
    next(stream)
    calls.clear()
    executor, moved = generator._decoder.programs._pool.executor, []
    upload, download = executor.upload, executor.download
    monkeypatch.setattr(
        executor,
        "upload",
        lambda parts, *a, **k: moved.append(parts[0].size) or upload(parts, *a, **k),
    )
    monkeypatch.setattr(
        executor,
        "download",
        lambda wanted: moved.extend(t.size for t, _ in wanted) or download(wanted),
    )
    assert len(list(stream)) == 5
    assert calls == {"sample": 5}
    assert moved == [3, 3] * 5  # a token for each row of the binary's batch


def test_a_larger_batch_is_compiled_when_it_comes():
    assert_same(*pair("gpt2", batch=1), **prompts(3, 5), max_new_tokens=3)


def test_bfloat16_keeps_a_narrow_cache_and_leaves_the_model_alone():
    model, given = toy("llama", num_hidden_layers=1), prompts(12)
    generator = ttweave.TextGenerator(model, precision="bf16", context=32, chunk=WINDOW)
    ours, theirs = (x.generate(**given, max_new_tokens=1, **KEPT) for x in (generator, model))
    assert theirs.logits[0].dtype is model.dtype is torch.float32
    assert (ours.logits[0] - theirs.logits[0]).norm() < 0.03 * theirs.logits[0].norm()
    assert generator._decoder.programs.read_state()["cache.0.keys"].itemsize == 2
    settings = {"do_sample": True, "temperature": 0.7, "top_k": 9, "max_new_tokens": 8}
    drawn = generator.generate(**given, **settings, **KEPT)
    expected = transformers.TopKLogitsWarper(9)(None, torch.cat(drawn.logits) / 0.7)
    torch.testing.assert_close(torch.cat(drawn.scores), expected)  # the sampler stays in float32


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (prompts(CONTEXT), "the context is full: it holds 48 tokens"),
        (prompts(CONTEXT - 2) | {"max_new_tokens": 3}, "the context is full"),
        (prompts(4, 2, side="right"), "padded only on its left"),
        (prompts(4) | {"num_beams": 2}, "num_beams is not supported"),
        (prompts(4) | {"top_p": 1.5}, "top_p must be a number from 0 to 1"),
        (prompts(4) | {"max_tokens": 5}, "no argument max_tokens"),
        ({"input_ids": [[VOCABULARY]]}, "out of range"),
        ({"input_ids": [1, 2]}, "must have 2 axes"),
        ({}, "the prompt is empty"),
    ],
)
def test_refused_calls(arguments, message):
    with pytest.raises(ttweave.CompileError, match=message):
        pair("llama")[1].generate(**arguments)
    assert_same(*pair("llama"), **prompts(3), max_new_tokens=2)


def test_a_stream_whose_cache_was_taken_is_refused():
    _, generator = pair("llama")
    stream = generator.stream("One")
    next(stream)
    generator.generate(**prompts(3), max_new_tokens=1)
    with pytest.raises(ttweave.CompileError, match="a later call took its cache"):
        next(stream)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("rwkv", "RwkvForCausalLM: it has a cache class of its own"),
        ("moshi", "MoshiForCausalLM: its sliding window is not in its mask"),
        ("recurrent_gemma", "RecurrentGemmaForCausalLM: .* its logits differ"),
    ],
)
def test_a_cache_that_cannot_be_expressed(kind, message):
    with pytest.raises(ttweave.CompileError, match=message):
        ttweave.TextGenerator(toy(kind), context=32, chunk=4)


@pytest.mark.slow
def test_every_causal_architecture():
    subprocess.run([sys.executable, Path(__file__).with_name("sweep.py")], check=True)


@pytest.mark.parametrize("kind", ["qwen3", "gemma3_text"])
def test_a_bfloat16_layer_takes_at_most_14_calls(kind):
    def calls(layers):
        model = toy(
            kind, head_dim=64, num_hidden_layers=layers, layer_types=["full_attention"] * layers
        )
        generator = ttweave.TextGenerator(model, precision="bf16", context=64, chunk=1)
        return len(generator._bundle.binary.module.programs["decode"].work)

    assert calls(2) - calls(1) <= 14
