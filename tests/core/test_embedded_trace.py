"""`embed_trace`: the programs that tt-mlir's runtime replays, and our own reading of them."""

import jax.numpy as jnp
import numpy as np
import pytest
from click.testing import CliRunner
from jax import lax
from support import assert_agrees, assert_like_jax, sample
from vendor.op_models import CACHE_UPDATE, OP_MODELS, half

import ttweave
from ttweave import CompileError
from ttweave.binary.modules import decode_module
from ttweave.binary.targets import read_binary
from ttweave.cli import main
from ttweave.device_ir.printer import print_module

X = sample((4, 64), np.float32)


def tables(program):
    return [operation["type"][0] for operation in program["operations"][1:]]


def held(reference):
    return reference["desc"]["layout"]["memory_desc"]["storage_type"]


@pytest.mark.parametrize(
    "name", ["signature", "parameters", "formula", "decoder", "cache", "collectives"]
)
def test_it_reads_back_as_the_program_without_one(name):
    plain, traced = (
        decode_module(OP_MODELS[name](embed_trace=choice).binary, "it") for choice in (False, True)
    )
    assert (plain.traced, traced.traced) == (False, True)
    assert print_module(traced) == print_module(plain)


def test_the_programs_fit_the_runtimes_calls():
    programs = read_binary(ttweave.compile(CACHE_UPDATE, embed_trace=True).binary, "it")["programs"]
    entry = programs[0]
    assert [each["private"] for each in programs] == [False] + [True] * (len(programs) - 1)
    assert set(tables(entry)) <= {"LoadCachedOp", "CaptureOrExecuteTraceOp"}
    assert list(map(held, entry["inputs"])) == ["Device", "Host", "Host"]
    call = entry["operations"][-1]["type"][1]
    allocate, capture, execute = (
        programs[call[f"{name}_program_id"]] for name in ("allocate_slots", "capture", "execute")
    )

    def types(references):
        return [each["desc"] for each in references]

    on_host = [each for each in call["inputs"] if held(each) == "Host"]
    assert [*allocate["inputs"]] == [each for each in call["inputs"] if each not in on_host]
    assert types(allocate["outputs"][len(call["inputs"]) :]) == types(call["outputs"])
    assert types(capture["inputs"]) == types([*on_host, *allocate["outputs"]])
    assert len({each["global_id"] for each in capture["inputs"]}) == len(capture["inputs"])
    assert tables(capture) == [
        *["WriteTensorOp"] * 2,
        *["FuncCallOp", "BeginTraceCaptureOp", "FuncCallOp", "EndTraceCaptureOp", "ExecuteTraceOp"],
    ]
    assert tables(execute) == ["ExecuteTraceOp"]


def test_our_executors_run_it(device):
    assert_like_jax(lambda x: (x, x + x), X, device=device, embed_trace=True)


def test_each_entry_point_has_its_own():
    weight = sample((64, 64), np.float32)
    models = {"first": (lambda x: x @ weight, X), "second": (lambda x: -(x @ weight), X[:1])}
    executable = ttweave.compile(models, embed_trace=True)
    programs = read_binary(executable.binary, "it")["programs"]
    assert sum("CaptureOrExecuteTraceOp" in tables(each) for each in programs) == 2
    for name, (function, x) in models.items():
        assert_agrees(executable[name].run(x)[0], function(x))


def test_what_needs_the_host_is_refused():
    def filtered(image, filters):
        """TT-NN prepares filters on the host, and these are new in each call."""
        return lax.conv(image, filters + filters, (1, 1), "SAME")

    with pytest.raises(CompileError, match=r"a trace cannot hold ttnn\."):
        ttweave.compile(filtered, half(1, 32, 8, 8), half(32, 32, 3, 3), embed_trace=True)


def test_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ttweave.compile(jnp.negative, X).save("model.ttir", emit="ttir")
    assert CliRunner().invoke(main, ["ttir", "model.ttir", "--embed-trace"]).exit_code == 0
    said = CliRunner().invoke(main, ["inspect", "model.ttnn"]).stdout
    assert "trace: in the binary" in said
    assert "4x64xf32  tiles, host" in said
