import re

import jax
import jax.numpy as jnp
import networks
import numpy as np
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from support import sample

import ttweave
from ttweave.cli import main
from ttweave.tools.folding import fold


def inspected(function, x, folder, **options):
    ttweave.compile(function, x, **options).save(folder / "model.ttnn")
    arguments = ["inspect", str(folder / "model.ttnn"), "--html", str(folder / "page.html")]
    return CliRunner().invoke(main, arguments).stdout, (folder / "page.html").read_text()


def test_signature_counts_and_folded_layers(tmp_path):
    text, page = inspected(
        networks.decoder(jnp.bfloat16, 5), sample((1, 32, 128), jnp.bfloat16), tmp_path
    )
    assert "inputs: x: 1x32x128xbf16" in text
    assert "5 generic attend" in text
    assert "in DRAM: the model returns it" in text
    assert "this layer, 5 times" in page


def test_each_call_has_an_estimate_and_what_bounds_it(tmp_path):
    """One matmul streams 8 MB of weights past a single row, and the other is tiny."""
    wide, narrow = sample((2048, 2048), jnp.bfloat16), sample((32, 32), jnp.bfloat16)
    x = sample((1, 2048), jnp.bfloat16)
    text, page = inspected(lambda x: (x @ wide, x[:, :32] @ narrow), x, tmp_path)
    assert re.search(
        r"^estimated chip time: \d\d\.\d µs \(1\d\.\d µs by DRAM, .* by launch\)$", text, re.M
    )
    assert "limit: 16.4 µs, by DRAM" in text
    assert re.search(
        r"bound by +op\n +\d +1\d\.\d µs +DRAM +matmul, from stablehlo.dot_general", text
    )
    assert "16.4 µs DRAM" in page
    listed = CliRunner().invoke(main, ["inspect", str(tmp_path / "model.ttnn"), "--times"]).stdout
    assert re.findall(r"^ +(\d) +[\d.]+ µs", listed, re.M) == ["1", "2", "3"]


def test_memory_follows_allocation_and_release(tmp_path):
    inspected(
        lambda x: jnp.exp(jnp.tanh(x) @ x), sample((32, 32), np.float32), tmp_path, precision="tf32"
    )
    steps = ttweave.inspect(tmp_path / "model.ttnn").steps
    assert [(step.l1, step.dram) for step in steps] == [(4096, 0), (8192, 0), (4096, 4096)]


def test_a_fused_call_names_each_of_its_source_ops(tmp_path):
    weight, bias = sample((64, 32), jnp.bfloat16), sample(32, jnp.bfloat16)
    inspected(lambda x: jax.nn.relu(x @ weight + bias), sample((32, 64), jnp.bfloat16), tmp_path)
    (step,) = ttweave.inspect(tmp_path / "model.ttnn").steps
    assert step.instruction.location.op == (
        "stablehlo.dot_general + stablehlo.add + stablehlo.maximum"
    )


def test_a_product_that_takes_in_a_reshape_keeps_its_source_op(tmp_path):
    weight = sample((64, 32), jnp.bfloat16)
    x = sample((1, 32, 64), jnp.bfloat16)
    inspected(lambda x: (x.reshape(32, 64) @ weight).reshape(1, 32, 32), x, tmp_path)
    (step,) = ttweave.inspect(tmp_path / "model.ttnn").steps
    assert step.instruction.location.op == "stablehlo.dot_general"


def test_a_kernel_of_our_own_shows_its_region(tmp_path):
    text, _ = inspected(lambda x: jnp.sin(x) * 3, sample((4, 8), np.float32), tmp_path)
    assert "kernel of our own (1x): %1 = sin(%0); %2 = multiply(%1, 3.0); return %2" in text


def test_what_stays_unfused_is_explained(tmp_path):
    text, _ = inspected(
        lambda x: jax.nn.dot_product_attention(x, x, x), sample((1, 4, 2, 8), np.float32), tmp_path
    )
    assert "attention is unfused" in text
    assert "--precision bf16" in text


@given(st.lists(st.integers(0, 2), max_size=60))
def test_folding_loses_nothing(keys):
    assert [
        key
        for start, length, repeats in fold(keys)
        for key in keys[start : start + length] * repeats
    ] == keys
