"""The commands on a binary of many programs."""

import ast
import os
import re
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx.parser import parse_model
from onnx_frontend.oracle import run_onnxruntime
from programs.test_sizes import POOLED, in_onnx, tokens
from support import assert_agrees, sample

import ttweave
from ttweave import CompileError
from ttweave.cli import main

MODELS = "pooled=pooled.onnx negated=negated.onnx"
SIZES = "--dim batch=1,4 --dim tokens=8 --dim b=2 --pad mask=0"


def command(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse_model(POOLED), "pooled.onnx")
    onnx.save(in_onnx("y = Neg(x)"), "negated.onnx")
    np.savez("in.npz", **dict(zip(("ids", "mask"), tokens(3, 5), strict=True)))
    assert "3 programs" in command(f"onnx {MODELS} {SIZES} -o both.ttnn --dump-ir ir")
    return tmp_path


def assert_pooled(path):
    expected = run_onnxruntime(parse_model(POOLED), *tokens(3, 5))
    for name, array in zip(("rows", "total"), expected, strict=True):
        assert_agrees(np.load(path)[name], array, 1e-3)


def test_run_takes_the_entry_point():
    assert "name one with --program" in command("run both.ttnn --inputs in.npz -o out.npz", 1)
    command("run both.ttnn --inputs in.npz -o out.npz --program pooled")
    assert_pooled("out.npz")
    assert "NAME=FILE" in command("onnx pooled.onnx negated.onnx", 2)


def test_inspect_lists_the_programs_and_how_full_the_card_is():
    text = command("inspect both.ttnn --html page.html")
    assert "entry point negated: (x: 2x8xf32) -> (y: 2x8xf32)" in text
    assert "pooled has batch=1,4: other sizes from 1 are padded with copies of a row" in text
    assert "pooled has tokens=8: other sizes from 1 are padded with mask=0" in text
    assert re.findall(r"(?m)^program (\w+): ", text) == ["pooled_1", "pooled_4", "negated"]
    assert re.search(r"DRAM: 0.0% of 34.1\d GB is in use, by .* of peak activations", text)
    assert "inputs: ids: 4x8xi64" in text
    assert "inputs: ids: 1x8xi64" in command("inspect both.ttnn --program pooled_1")


def test_verify_compares_each_program_and_a_padded_call():
    lines = command(f"verify {MODELS} {SIZES}").splitlines()
    labels = ["pooled (batch=1)", "pooled (batch=4)", "pooled (batch=2, tokens=4), padded"]
    assert [line.partition(": agrees with")[0] for line in lines][:3] == labels
    only = command(f"verify {MODELS} {SIZES} --program pooled --inputs in.npz")
    assert only.startswith("pooled (batch=3, tokens=5), padded: agrees")


def test_verify_finds_a_fill_that_is_not_harmless():
    text = command("verify pooled.onnx --dim batch=2 --dim tokens=4,8 --pad mask=1", 1)
    assert text.count(": agrees with") == 2
    assert "the difference arises in the padding" in text


def test_text_has_a_function_for_each_program(folder):
    for emit in ("ttir", "ttnn"):
        text = command(f"onnx {MODELS} {SIZES} --emit {emit}")
        assert set(re.findall(r"func.func @(\w+)", text)) == {"pooled_1", "pooled_4", "negated"}
    assert (folder / "ir/3-ttnn.mlir").read_text() == text
    command("ttir ir/programs/pooled_4/1-optimised.mlir")
    command("onnx negated.onnx --dim b=1 --dump-ir ir")
    assert not [*folder.glob("ir/programs/*")]


def test_the_script_keeps_names_as_text():
    source = in_onnx("y = Neg(x)")
    name = source.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "b'\"\n)]\\"
    executable = ttweave.compile(source, dim={name: [2, 4]})
    texts = [n.value for n in ast.walk(ast.parse(executable.python)) if isinstance(n, ast.Constant)]
    assert name in texts


@pytest.mark.simulator
def test_the_script_pads_and_takes_the_entry_point():
    command(f"onnx {MODELS} {SIZES} --emit python -o both.py")
    python = os.path.abspath(os.environ["TTWEAVE_TTNN_PYTHON"])
    subprocess.run([python, "both.py", "in.npz", "out.npz", "pooled"], check=True)
    assert_pooled("out.npz")


@pytest.mark.mock
def test_check_takes_every_program():
    x, weight = sample((32, 32), np.float32), jnp.asarray(sample((4096, 32), np.float32))
    entry_points = {"a": (lambda x: x @ weight.T, x), "b": (lambda x: jax.nn.relu(-x), x)}
    (executable := ttweave.compile(entry_points)).save("two.ttnn")
    calls = sum(len(program.work) for program in executable.module.entries)
    assert ttweave.check("two.ttnn", quick=True).ops == calls > 1


@pytest.mark.parametrize(
    "damage",
    [{"inputs": [("ids", 2)]}, {"outputs": [(5, 0)]}, {"sizes": ()}, {"fills": {"mask": "0"}}],
)
def test_dimensions_that_do_not_fit_their_programs_are_refused(damage):
    executable = ttweave.compile("pooled.onnx", dim={"batch": [1, 4], "tokens": 8})
    dimensions = executable.module.dimensions["main"]
    dimensions[-1] = dimensions[-1]._replace(**damage)
    with pytest.raises(CompileError, match="is damaged"):
        executable.load()
