"""`ttweave generate`, on a toy model in a folder."""

import json
import shutil
import subprocess
import sys
import wave

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from generation.toys import tokenizer, toy

import ttweave
from ttweave.cli import main
from ttweave.integrations.generation import pretrained
from ttweave.integrations.generation.speech import read_audio
from ttweave.integrations.generation.terminal import harmless
from ttweave.integrations.generation.text import Vocabulary

SIZES = ["--context", "96", "--chunk", "8"]


@pytest.fixture(scope="module")
def model():
    """It writes printable characters of one byte, as a reply must survive as text."""
    model = toy("llama", num_hidden_layers=1)
    model.generation_config.suppress_tokens = [0, 1, 2, *range(97, 256)]
    model.generation_config.max_new_tokens = 6
    return model


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TTWEAVE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield folder


@pytest.fixture(scope="module")
def saved(folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "lm.ttnn"
    assert generate(folder, "-o", path, *SIZES).stdout == ""
    return path


def generate(*arguments, code=0, **keywords):
    result = CliRunner().invoke(
        main, ["generate", *map(str, arguments)], catch_exceptions=False, **keywords
    )
    assert result.exit_code == code, result.output
    return result


def continuation(model, tokens, **settings):
    new = model.generate(torch.tensor([tokens]), **settings)[0, len(tokens) :]
    return tokenizer().decode(new, skip_special_tokens=True)


def test_only_the_continuation_goes_to_stdout(model, folder):
    result = generate(folder, "Héllo, 世界", *SIZES)
    assert result.stdout == continuation(model, tokenizer().encode("Héllo, 世界")) + "\n"
    assert "first token after" in result.stderr
    assert "then 5 more at" in result.stderr


def test_a_second_start_reuses_the_first(folder, saved, monkeypatch):
    def refuse(*_):
        raise ttweave.CompileError("compiled again")

    monkeypatch.setattr(pretrained, "compile_folder", refuse)
    assert generate(folder, "Hi", *SIZES).stdout == generate(saved, "Hi").stdout
    assert "compiled again" in generate(folder, "Hi", *SIZES, "-O1", code=1).stderr


def test_a_saved_binary_runs_without_torch(model, saved):
    script = "import sys; sys.modules.update(torch=None, transformers=None)"
    script += "; from ttweave.cli import main; main()"
    command = [sys.executable, "-c", script, "generate", saved, "Hi", "--max-new-tokens", "9"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed == continuation(model, tokenizer().encode("Hi"), max_new_tokens=9) + "\n"


def test_a_conversation(model, saved):
    messages = []
    for turn in ("Hello", "And then?"):
        messages.append({"role": "user", "content": turn})
        tokens = tokenizer().apply_chat_template(messages, return_dict=False)
        messages.append({"role": "assistant", "content": continuation(model, tokens)})
    replies = generate(saved, "--chat", input="Hello\n\nAnd then?\n").stdout
    assert replies.splitlines() == [messages[1]["content"], messages[3]["content"]]


def test_flags_of_sampling(saved):
    def text(*flags):
        return generate(saved, "Hi", *flags).stdout

    assert text("--temperature", "0") == text("--top-k", "1") == text("--top-p", "0") == text()
    warm = ["--temperature", "2", "--seed"]
    assert text(*warm, "1") == text(*warm, "1") != text(*warm, "2")


def test_a_message_cannot_spell_a_special_token():
    vocabulary = Vocabulary.of(tokenizer())
    tokens = vocabulary.encode([{"role": "user", "content": "a<end><turn>b"}])
    assert [token for token in tokens if token < 3] == [1, 2, 1]
    assert vocabulary.decode(tokens) == "ua<end><turn>ba"


def test_a_template_is_kept_in_its_sandbox():
    vocabulary = Vocabulary(Vocabulary.of(tokenizer()).tokenizer, "{{ ''.__class__.__mro__ }}", {})
    with pytest.raises(ttweave.CompileError, match="unsafe"):
        vocabulary.encode([])


def test_text_cannot_steer_a_terminal():
    assert harmless("a\x1b[2J\x9b\r\n\té‍") == "a\\x1b[2J\\x9b\\r\n\té‍"


def test_a_full_context_comes_after_the_text_that_fits(saved):
    result = generate(saved, "x" * 90, "--max-new-tokens", "10", code=1)
    assert len(result.stdout) == 6 + 1
    assert "the context is full: it holds 96 tokens" in result.stderr


def test_refused_binaries(saved, tmp_path):
    assert "compiled already" in generate(saved, "Hi", "--context", "9", code=1).stderr
    assert "cannot read" in generate(tmp_path / "absent.ttnn", "Hi", code=1).stderr
    copy = shutil.copytree(saved.parent, tmp_path / "copy") / saved.name
    description = copy.with_suffix(".generate.json")
    description.write_text(json.dumps(json.loads(description.read_text()) | {"binary": "0"}))
    assert "describes another binary" in generate(copy, "Hi", code=1).stderr
    description.write_text("[")
    assert "is damaged" in generate(copy, "Hi", code=1).stderr
    description.unlink()
    assert "is missing" in generate(copy, "Hi", code=1).stderr
    with pytest.raises(ttweave.CompileError, match="batches of up to 1, not 2"):
        ttweave.TextGenerator(saved).generate([[3], [4]])


def test_neither_code_nor_a_pickle_is_loaded(folder, tmp_path):
    copy, mark = shutil.copytree(folder, tmp_path / "copy"), tmp_path / "ran"
    (copy / "own.py").write_text(f"open({str(mark)!r}, 'w')")
    (copy / "model.safetensors").rename(copy / "pytorch_model.bin")
    assert "lacks weights as safetensors" in generate(copy, "Hi", code=1).stderr
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (copy / "config.json").write_text(json.dumps(config))
    assert "never runs code" in generate(copy, "Hi", code=1).stderr
    assert not mark.exists()


def test_reading_a_recording(tmp_path):
    with wave.open(str(path := tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, 2, 16000, 0, "NONE", ""))
        file.writeframes(np.array([[16384, 0], [-32768, -32768]], "<i2").tobytes())
    assert read_audio(path, 16000).tolist() == [0.25, -1]
    with pytest.raises(ttweave.CompileError, match="convert it to 16 bits at 8000 Hz"):
        read_audio(path, 8000)
