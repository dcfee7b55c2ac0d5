"""The process that runs TT-NN: how it is found, what it needs, and what survives in it."""

import ast
import os
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_agrees, sample

import ttweave
from ttweave import CompileError
from ttweave.runtime import device as executors
from ttweave.runtime import worker
from ttweave.runtime.clusters import cluster_description
from ttweave.runtime.process import Worker

X = sample((2, 3), np.float32)
COMMANDS = r"python3\.12 -m venv ttnn-env && ttnn-env/bin/pip install ttnn\n  export TTWEAVE_TTNN"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    path = tmp_path_factory.mktemp("mock") / "cluster.yaml"
    path.write_text(cluster_description("Blackhole", (1, 1)))
    return path


@pytest.fixture
def mock_card(cluster, monkeypatch):
    """`device="ttnn"` takes the path of a card, and finds the mock device there."""
    monkeypatch.delenv("TT_METAL_SIMULATOR", raising=False)
    monkeypatch.setenv("TT_METAL_MOCK_CLUSTER_DESC_PATH", str(cluster))


@pytest.mark.parametrize(
    ("python", "cause"),
    [
        (None, "there is no python3.12, and TTWEAVE_TTNN_PYTHON is not set"),
        ("/no/python", "there is no /no/python, which TTWEAVE_TTNN_PYTHON names"),
        (sys.executable, "No module named 'ttnn'"),
    ],
)
def test_a_missing_ttnn_gives_the_two_commands(python, cause, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("TTWEAVE_TTNN_PYTHON", python or "")
    with pytest.raises(CompileError, match=f"{cause}.*\n  {COMMANDS}"):
        ttweave.compile(jnp.sin, X).load("ttnn")


@pytest.mark.mock
def test_python3_12_on_the_path_is_the_default(monkeypatch, tmp_path):
    launcher = tmp_path / "python3.12"
    python = os.path.abspath(os.environ["TTWEAVE_TTNN_PYTHON"])
    launcher.write_text(f'#!/bin/sh\nexec "{python}" "$@"\n')
    launcher.chmod(0o755)
    (tmp_path / "numpy.py").write_text("raise ImportError('this NumPy is for another Python')")
    monkeypatch.delenv("TTWEAVE_TTNN_PYTHON")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (path,) = ttweave.compile(jnp.sin, X).save(tmp_path / "model.ttnn")
    assert ttweave.check(path, quick=True) == (1, 1)


def test_the_worker_is_in_the_syntax_of_python_3_12():
    sources = list(Path(worker.__file__).parent.glob("*.py"))
    assert len([ast.parse(path.read_text(), feature_version=(3, 12)) for path in sources]) > 1


@pytest.mark.mock
@pytest.mark.usefixtures("mock_card")
class TestOnTheMockDevice:
    def test_a_steady_call_is_one_round_trip(self, monkeypatch):
        model = ttweave.compile(lambda x, y: (x + y, x), X, X).load("ttnn")
        model.run(X, X)
        trips, finish = [], Worker.finish
        monkeypatch.setattr(Worker, "finish", lambda *given: trips.append(finish(*given)))
        assert [result.shape for result in model.run(X, X)] == [(2, 3), (2, 3)]
        assert len(trips) == 1

    def test_a_binary_for_another_chip_is_refused(self):
        with pytest.raises(CompileError, match=r"a Wormhole_b0 with 8x8 .* a Blackhole with 11x10"):
            ttweave.compile(jnp.sin, X, arch="wormhole").load("ttnn")

    def test_a_binary_for_more_cores_is_refused(self):
        executable = ttweave.compile(jnp.sin, X)
        chip = executable.module.system["chip_descs"][0] | {"grid_size": {"y": 10, "x": 13}}
        system = executable.module.system | {"chip_descs": (chip,)}
        executable.module = replace(executable.module, system=system)
        with pytest.raises(CompileError, match=r"13x10 cores, but .* 11x10; .* --system-desc"):
            executable.load("ttnn")

    def test_a_model_outlives_an_interrupted_call(self):
        model = ttweave.compile(lambda x: x + x, X).load("ttnn")
        child = model._worker.process
        child.send_signal(signal.SIGSTOP)
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        main = threading.main_thread().ident
        threading.Timer(0.2, signal.pthread_kill, (main, signal.SIGINT)).start()
        try:
            with pytest.raises(KeyboardInterrupt):
                model.run(X)
        finally:
            signal.signal(signal.SIGINT, before)
            child.send_signal(signal.SIGCONT)
        assert model.run(X)[0].shape == (2, 3)
        assert child.poll() is None

    def test_a_dead_worker_is_reported_and_replaced(self):
        executable = ttweave.compile(lambda x: x + x, X)
        model = executable.load("ttnn")
        model._worker.process.kill()
        with pytest.raises(CompileError, match=r"the TT-NN process ended.*exit status -9"):
            model.run(X)
        assert executable.load("ttnn").run(X)[0].shape == (2, 3)


@pytest.mark.simulator
def test_weights_cross_in_several_batches(monkeypatch):
    monkeypatch.setattr(executors, "_BYTES_IN_A_BATCH", 1 << 20)
    tables = [sample((512, 1024), np.float32, seed) for seed in range(3)]
    model = ttweave.compile(lambda x: [x + table for table in tables], tables[0]).load("ttnn")
    for result, table in zip(model.run(tables[0]), tables, strict=True):
        assert_agrees(result, tables[0] + table, 0)


def test_inputs_and_outputs_have_numpy_types():
    x = sample((2, 3), jnp.bfloat16)
    model = ttweave.compile(lambda x: x > 0, x).load()
    (given,), (returned,) = model.inputs, model.outputs
    assert (given.name, given.shape, given.dtype, returned.dtype) == ("x", (2, 3), x.dtype, bool)
    assert_agrees(model.run(X.astype(given.dtype))[0], X > 0)


def test_commands_on_float32_do_not_import_ml_dtypes(tmp_path):
    (tmp_path / "model.ttir").write_text(ttweave.compile(lambda x: x @ x.T, X).ttir)
    np.savez(tmp_path / "in.npz", x=X)
    script = """
import sys
from ttweave.cli import main
for line in ("ttir model.ttir", "run model.ttnn --inputs in.npz -o out.npz", "inspect model.ttnn"):
    main(line.split(), standalone_mode=False)
sys.exit("ml_dtypes" in sys.modules)"""
    variables = os.environ | {"PYTHONPATH": str(Path(ttweave.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=variables, check=True)
