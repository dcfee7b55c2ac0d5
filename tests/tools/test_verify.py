from functools import partial

import jax
import jax.numpy as jnp
import networks
import numpy as np
import pytest
from click.testing import CliRunner
from support import sample

import ttweave
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir import ops
from ttweave.cli import main
from ttweave.device_ir import ops as ttnn
from ttweave.frontends.stablehlo.converter import CONVERTERS
from ttweave.lowering.selection import SELECTORS
from ttweave.optimize import algebra
from ttweave.tools.comparison import compare_outputs, difference

X = sample((2, 8, 128), np.float32)


def test_a_right_model_agrees_row_by_row():
    report = ttweave.verify(networks.decoder(np.float32, 1), X)
    assert report.agrees
    assert [row.relative < 1e-5 for row in report.outputs[0].rows] == [True, True]


def test_integers_and_nans_must_be_equal():
    assert not difference(np.array([10**8, 1]), np.array([10**8, 2])).within(0.1)
    assert not difference(np.array([np.nan, 1]), np.array([0, 1.0])).within(0.1)
    assert difference(np.array([np.nan, np.inf, 1]), np.array([np.nan, np.inf, 1.01])).within(0.1)


def test_a_planted_fault_is_named_and_written_out(tmp_path, monkeypatch):
    def model(x):
        weights = networks.Weights(np.float32)
        for layer in range(12):
            with jax.named_scope(f"layer{layer}"):
                hidden = networks.dense(networks.layer_norm(x, weights), weights, 128)
                x = x + (jnp.tanh(hidden) if layer == 7 else jnp.sin(hidden))
        return x

    def tanh_as_atan(emitter, node):
        return SELECTORS[ops.ATAN](emitter, tt.atan(node.operands[0]))

    monkeypatch.setitem(SELECTORS, ops.TANH, tanh_as_atan)
    report = ttweave.verify(model, X, reproducer=tmp_path)
    assert not report.agrees
    for fault in (report.alone, report.carried):
        assert (fault.op, fault.location.op) == ("ttir.tanh", "stablehlo.tanh")
        assert "layer7" in fault.location.place
    arguments = ["verify", str(tmp_path / "op.ttir"), "--inputs", str(tmp_path / "inputs.npz")]
    arguments += ["--reproducer", str(tmp_path / "again")]
    assert CliRunner().invoke(main, arguments).exit_code == 1
    monkeypatch.undo()
    assert "agrees with" in CliRunner().invoke(main, arguments).stdout


def test_a_fault_in_a_fused_lowering_is_found_with_errors_carried(tmp_path, monkeypatch):
    """Alone, neither the product nor its activation is wrong."""
    kernel = sample((3, 3, 32, 32), np.float32) / 100
    conv = partial(
        jax.lax.conv_general_dilated,
        window_strides=(1, 1),
        padding="SAME",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )

    def model(x):
        for layer in range(12):
            with jax.named_scope(f"layer{layer}"):
                hidden = conv(x, kernel) if layer == 4 else jnp.sin(x)
                x = x + jax.nn.relu(hidden)
        return x

    silu = ttnn.fused_activation("silu")
    monkeypatch.setattr(ttnn, "fused_activation", lambda _: silu)
    report = ttweave.verify(
        model, sample((1, 8, 8, 32), np.float32), reproducer=tmp_path, precision="tf32"
    )
    assert report.alone is None
    assert (report.carried.op, report.stage) == ("ttir.relu", "lowering, or on the device")
    reproducer = (tmp_path / "op.ttir").read_text()
    assert reproducer.count("ttir.conv2d") == 1
    assert "ttir.sin" not in reproducer
    inputs = dict(np.load(tmp_path / "inputs.npz"))
    assert not ttweave.verify(tmp_path / "op.ttir", inputs=inputs, precision="tf32").agrees


def test_a_fault_of_the_optimiser_is_named(monkeypatch):
    monkeypatch.setitem(algebra._POWERS, 3, lambda x: x * x)
    report = ttweave.verify(lambda x: jnp.cos(jnp.sin(x) ** 3.0), X)
    assert (report.stage, report.alone.op) == ("the optimiser", "ttir.pow")


def test_the_op_that_loses_a_lower_precision_is_named(tmp_path):
    """The cosine of a large angle needs more digits than bfloat16 has."""
    weight = 30 * sample((128, 32), np.float32)

    def model(x):
        return jnp.exp(jnp.cos(x @ weight))

    assert ttweave.verify(model, X, tolerance=0.01).agrees
    report = ttweave.verify(model, X, precision="bf16", reproducer=tmp_path)
    assert (report.stage, report.carried.op) == ("the lower precision", "ttir.cos")
    assert "ttir.exp" not in (tmp_path / "op.ttir").read_text()


def test_one_wrong_row_of_a_large_batch_is_found():
    expected = sample((1000, 16), np.float32)
    actual = expected.copy()
    actual[777] *= 1.002
    (output,) = compare_outputs(["y"], [actual], [expected])
    assert output.whole.within(1e-4)
    assert not output.within(1e-4)
    assert 777 in output.worst_rows()


def test_a_fault_of_the_frontend_is_told_apart(monkeypatch):
    monkeypatch.setitem(CONVERTERS, "stablehlo.sine", CONVERTERS["stablehlo.cosine"])
    assert ttweave.verify(jnp.sin, X).stage == "the frontend"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet50", "bert_base", "gpt2"])
def test_benchmark_networks_agree_with_jax(name, shared, monkeypatch):
    monkeypatch.syspath_prepend(shared / "bench")
    import models

    text, rng = models.export(*models.MODELS[name]), np.random.default_rng(0)
    tokens = {} if name == "resnet50" else {"arg0": rng.integers(0, 30_000, (1, 128))}
    report = ttweave.verify(text, inputs=tokens)
    print(report)
    assert report.agrees
    assert (
        min(part.correlation for part in (report.outputs[0].whole, *report.outputs[0].rows)) > 0.999
    )
