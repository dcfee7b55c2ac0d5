"""Nothing that was saved or compiled is lost, or mixed with something newer."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from safetensors.numpy import save_file
from support import assert_agrees, sample

import ttweave
from ttweave import CompileError
from ttweave.cli import main

X = sample((2, 40), np.float32)
SAVED = Path(__file__).with_name("saved")
pytestmark = pytest.mark.usefixtures("constants_as_weights")


def dense(seed):
    weight = sample((40, 40), np.float32, seed)
    return ttweave.compile(lambda x: x @ weight, X), X @ weight


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


class Scaled(torch.nn.Module):
    """The compiler reads the scale for its value, and only refers to the matrix."""

    def __init__(self):
        super().__init__()
        self.linear, self.scale = torch.nn.Linear(40, 8), torch.nn.Parameter(torch.tensor(3.0))

    def forward(self, x):
        return self.linear(x).relu() * self.scale


@torch.no_grad()
def test_an_executable_keeps_the_weights_that_it_was_compiled_with(tmp_path):
    module = Scaled()
    executable, expected = ttweave.compile(module, torch.tensor(X)), module(torch.tensor(X)).numpy()

    def train():
        for parameter in module.parameters():
            parameter += 1

    train()
    assert "dense<3.0e+00>" in executable.ttir
    model = executable.load()
    train()
    assert_agrees(model.run(X)[0], expected)
    for _ in range(2):
        executable.save(tmp_path / "model.ttnn")
        train()
        assert_agrees(ttweave.load(tmp_path / "model.ttnn").run(X)[0], expected)


def test_an_array_that_a_function_closes_over_may_change_later():
    weight = sample((40, 40), np.float32)
    executable, expected = ttweave.compile(lambda x: x @ weight, X), X @ weight
    weight[:] = 0
    assert_agrees(executable.run(X)[0], expected)


def test_weights_in_a_file_that_was_rewritten_are_refused(tmp_path):
    weight, path = sample((40, 40), np.float32), tmp_path / "weights.safetensors"
    save_file({"w": weight}, path)
    text = ttweave.compile(lambda x, w: x @ w, X, weight).ttir
    executable = ttweave.compile(text, weights=path)
    model = executable.load()
    executable.save(tmp_path / "model.ttnn")
    with path.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(bytes(4))
    os.utime(path, (0, 0))  # a coarse clock may not have moved on
    with pytest.raises(CompileError, match=r"weights\.safetensors has changed since"):
        executable.save(tmp_path / "model.ttnn")
    for intact in (model, ttweave.load(tmp_path / "model.ttnn")):
        assert_agrees(intact.run(X)[0], X @ weight)


@pytest.mark.parametrize("names", [("net.v1", "net.v2"), ("c.ttnn", "c.py"), ("a.TTNN", "a.ttnn")])
def test_each_name_has_weights_of_its_own(names, tmp_path):
    (first, expected), (second, _) = dense(1), dense(2)
    first.save(tmp_path / names[0])
    second.save(tmp_path / names[1], emit="python" if names[1] == "c.py" else "flatbuffer")
    assert_agrees(ttweave.load(tmp_path / names[0]).run(X)[0], expected)


@pytest.mark.parametrize("names", [("net", "net.ttnn"), ("net.v1.ttnn", "net.v1")])
def test_weights_that_another_binary_needs_are_not_replaced(names, tmp_path):
    dense(1)[0].save(tmp_path / names[0])
    before = contents(tmp_path)
    with pytest.raises(CompileError, match=f"holds the weights of .*{names[0]};"):
        dense(2)[0].save(tmp_path / names[1])
    assert contents(tmp_path) == before


def test_a_binary_that_an_earlier_release_saved_under_another_suffix_keeps_its_weights(tmp_path):
    shutil.copy(SAVED / "format1.ttnn", tmp_path / "net.v1")
    shutil.copy(SAVED / "format1.safetensors", tmp_path / "net.safetensors")
    with pytest.raises(CompileError, match=r"holds the weights of .*net\.v1"):
        dense(1)[0].save(tmp_path / "net.ttnn")
    x = np.ones((2, 3), np.float32)
    expected = np.maximum(x @ (np.arange(1200, dtype=np.float32).reshape(3, 400) % 7 - 3) + 1, 0)
    assert_agrees(ttweave.load(tmp_path / "net.v1").run(x)[0], expected)


@pytest.mark.parametrize(
    "command",
    [
        "run a.ttnn --inputs in.npz -o a.safetensors",
        "run a.ttnn --inputs in.npz -o link.npz",
        "run a.ttnn --inputs in.npz -o a.ttnn",
        "run a.ttnn --inputs in.npz -o in.npz",
        "inspect a.ttnn --html a.ttnn",
        "inspect a.ttnn --html a.safetensors",
        "ttir a.ttir --emit ttir -o a.safetensors",
        "ttir a.ttir --weights in.npz -o in.npz",
    ],
)
def test_a_command_replaces_neither_its_inputs_nor_weights(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    executable, _ = dense(1)
    executable.save("a.ttnn")
    executable.save("a.ttir", emit="ttir")
    np.savez("in.npz", x=X)
    os.symlink("a.safetensors", "link.npz")
    before, result = contents(tmp_path), CliRunner().invoke(main, command.split())
    assert result.exit_code == 1
    assert "the output would replace" in result.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_terminated_save_leaves_only_the_old_file(number, tmp_path):
    (tmp_path / "out").write_text("old")
    script = f"""
import pathlib, signal
from ttweave.files import replacing
signal.signal({number}, signal.SIG_DFL)
with replacing(pathlib.Path({str(tmp_path / "out")!r})) as (scratch,):
    scratch.write_text("half")
    signal.raise_signal({number})"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -number
    assert contents(tmp_path) == {"out": b"old"}
