"""Networks at their published sizes on two chips: against JAX on the host, and on the mock device
with every kernel built."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mesh import llama
from mesh.meshes import jax_mesh, traffic
from support import sample

import ttweave
from ttweave.tools.comparison import difference

pytestmark = pytest.mark.slow


@pytest.fixture
def resnet50(shared, monkeypatch):
    monkeypatch.syspath_prepend(shared / "bench")
    import models

    return models.export(*models.MODELS["resnet50"])


@pytest.fixture
def llama_layer():
    """One of Llama 3.2 1B, on 128 tokens: its text, its arguments and JAX's result."""
    weights = llama.weights(jnp.bfloat16, width=2048, kv_heads=8, inner=8192)
    x = sample((1, 128, 2048), jnp.bfloat16)
    function = jax.jit(llama.parallel_layer(jax_mesh(model=2)))
    return llama.as_text(function, weights, x), [*jax.tree.leaves(weights), x], function(weights, x)


def test_resnet50_agrees_with_jax(resnet50):
    report = ttweave.verify(resnet50, mesh="1x2")
    print(report)
    assert report.agrees


def test_llama_layer_agrees_with_jax(llama_layer):
    text, arrays, expected = llama_layer
    found = difference(ttweave.compile(text).run(*arrays)[0], np.asarray(expected))
    print(found)
    assert found.within(1e-2)


@pytest.mark.mock
def test_resnet50_passes_on_the_mock_device(resnet50, tmp_path):
    executable = ttweave.compile(resnet50, mesh="1x2")
    print(ttweave.check(executable.save(tmp_path / "model.ttnn")[0]))
    assert not traffic(executable)


@pytest.mark.mock
def test_llama_layer_passes_on_the_mock_device(llama_layer, tmp_path):
    executable = ttweave.compile(llama_layer[0])
    print(ttweave.check(executable.save(tmp_path / "model.ttnn")[0]))
    assert traffic(executable) == {"all_reduce": 2}
