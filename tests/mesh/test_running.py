"""Binaries for several chips: weights, state, the file, the mock device and the simulator."""

import os
import shutil
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import networks
import numpy as np
import pytest
from core.test_binary import assert_flatc_agrees
from jax import P, lax
from mesh import llama
from mesh.meshes import both_spellings, jax_mesh, own_shapes, spelled, traffic
from support import assert_agrees, assert_like_jax, kernels, sample, ttnn_ops

import ttweave
from ttweave.binary.targets import read_binary
from ttweave.runtime.clusters import cluster_description


def llama_with_weights(dtype, **sizes):
    """Its text, its weights by name, an input, and JAX's result on as many devices."""
    weights, x = llama.weights(dtype), sample((2, 32, 256), dtype)
    function = jax.jit(llama.parallel_layer(jax_mesh(**sizes)))
    named = {f"arg{index}": array for index, array in enumerate(jax.tree.leaves(weights))}
    return llama.as_text(function, weights, x), named, x, function(weights, x)


@both_spellings
@pytest.mark.parametrize("sizes", [{"model": 2}, {"data": 2, "model": 2}])
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_tensor_parallel_llama_layer(tmp_path, partitioner, sizes, dtype):
    from safetensors.numpy import save_file

    with spelled(partitioner):
        text, weights, x, expected = llama_with_weights(dtype, **sizes)
    save_file(weights, tmp_path / "given.safetensors")
    executable = ttweave.compile(text, weights=tmp_path / "given.safetensors")
    model = ttweave.load(executable.save(tmp_path / "layer.ttnn")[0])
    assert_agrees(model.run(x)[0], expected, 0.1 if dtype is jnp.bfloat16 else None)
    assert model.mesh == (sizes.get("data", 1), 2)
    assert own_shapes(executable)["arg0"] == (192, 256)  # half of `down`
    if dtype is jnp.bfloat16:
        assert traffic(executable) == {"all_reduce": 2}
        found = kernels(executable)
        assert found["attend"]
        assert found["turned_heads"] or found["rotary_embedding"]


def every_collective(mesh):
    def body(x, i):
        parts = [lax.psum(x, "a"), lax.psum_scatter(x, "a", tiled=True), lax.psum(i, "a")]
        parts += [lax.all_to_all(x, "a", 0, 1, tiled=True), lax.all_gather(i, "a", tiled=True)]
        return *parts, lax.axis_index("a")[None]

    every = P(mesh.axis_names)
    function = jax.shard_map(body, mesh=mesh, in_specs=every, out_specs=every, check_vma=False)
    rows = mesh.size * mesh.shape["a"]
    return ttweave.compile(function, sample((32 * rows, 64), jnp.bfloat16), sample((rows, 3), "i4"))


def test_the_binary_names_its_mesh():
    root = read_binary(every_collective(jax_mesh(a=2)).binary, "it")
    assert len(root["system_desc"]["chip_descs"]) == 2
    for program in root["programs"]:
        assert program["mesh_shape"] == program["operations"][0]["type"][1]["mesh"]
        assert program["mesh_shape"] == {"y": 1, "x": 2}
    described = root["programs"][0]["inputs"][0]["desc"]
    assert (described["shard_status"], described["local_shape"]) == ("Presharded", (64, 64))


@pytest.mark.skipif(
    not (os.environ.get("TT_MLIR") and shutil.which("flatc")),
    reason="needs flatc, and a tt-mlir checkout in TT_MLIR",
)
def test_flatc_reads_every_collective_as_meant(tmp_path):
    executable = every_collective(jax_mesh(b=2, a=2))
    assert ttnn_ops(executable).keys() >= {*traffic(executable), "mesh_partition"}
    assert len(traffic(executable)) == 3
    assert_flatc_agrees(executable.save(tmp_path / "model.ttnn")[0], os.environ["TT_MLIR"])


def test_a_system_descriptor_must_have_the_chips(shared):
    folder, x = shared / "corpus/system_desc", sample((2, 3), np.float32)
    assert_like_jax(jnp.exp, x, mesh="1x2", system_desc=folder / "n300_system_desc.ttsys")
    with pytest.raises(ttweave.CompileError, match="needs 2 chips"):
        ttweave.compile(jnp.exp, x, mesh="1x2", system_desc=folder / "n150_system_desc.ttsys")


def running_total(transposed):
    """State that each call adds to. The transposed one cannot be kept in parts."""
    t, order = "tensor<4x4xi32>", "1, 0" if transposed else "0, 1"
    return f"""
    func.func @main(%x: {t}, %total: {t} {{ttweave.state, ttir.name = "total"}})
        -> ({t}, {t} {{ttweave.updates = "total"}}) {{
      %0 = "ttir.permute"(%total) <{{permutation = array<i64: {order}>}}> : ({t}) -> {t}
      %1 = "ttir.add"(%x, %0) : ({t}, {t}) -> {t}
      return %1, %1 : {t}, {t}
    }}"""


def test_state_is_shared_between_models_that_hold_it_differently():
    x = sample((4, 4), np.int16).astype(np.int32)
    plain, turned = (ttweave.compile(running_total(t), mesh="1x2") for t in (False, True))
    assert (own_shapes(plain)["total"], own_shapes(turned)["total"]) == ((2, 4), (4, 4))
    first = plain.load()
    second, total = turned.load(share_state=first), 0 * x
    for model in (first, first, second, first, second, second):
        total = x + (total if model is first else total.T)
        assert_agrees(model.run(x)[0], total)
        assert_agrees(first.read_state()["total"], total)
    with pytest.raises(ttweave.CompileError, match="same mesh"):
        ttweave.compile(running_total(False)).load(share_state=first)


@pytest.mark.mock
@pytest.mark.many_kernels
@pytest.mark.parametrize("sizes", [{"a": 2}, {"b": 2, "a": 2}, {"a": 2, "b": 4}])
def test_collectives_pass_validation(tmp_path, sizes):
    path = every_collective(jax_mesh(**sizes)).save(tmp_path / "model.ttnn")[0]
    assert ttweave.check(path, quick=True).device_programs > 5


@pytest.mark.mock
@pytest.mark.many_kernels
def test_networks_pass_validation(tmp_path):
    images = sample((4, 3, 32, 32), jnp.bfloat16)
    for executable in (
        ttweave.compile(networks.resnet(jnp.bfloat16), images, mesh="1x2"),
        ttweave.compile(llama_with_weights(jnp.bfloat16, model=2)[0]),
    ):
        assert ttweave.check(executable.save(tmp_path / "model.ttnn")[0], quick=True).ops > 10


@pytest.mark.mock
def test_the_script_runs_on_two_mock_chips(tmp_path):
    executable = ttweave.compile(lambda x: (x, x[:, :1]), sample((4, 32), "i4"), mesh="1x2")
    executable.save(tmp_path / "model.py", emit="python")
    np.savez(tmp_path / "in.npz", x=sample((4, 32), "i4"))
    (tmp_path / "cluster.yaml").write_text(cluster_description("Blackhole", (1, 2)))
    variables = {k: v for k, v in os.environ.items() if not k.startswith("TT_METAL_")}
    variables |= {"TT_METAL_INSPECTOR": "0", "TT_METAL_INSPECTOR_RPC": "0"}
    python = os.path.abspath(os.environ["TTWEAVE_TTNN_PYTHON"])
    subprocess.run(
        [python, "model.py", "in.npz", "out.npz"],
        cwd=tmp_path,
        env=variables | {"TT_METAL_MOCK_CLUSTER_DESC_PATH": "cluster.yaml"},
        check=True,
    )
    assert [array.shape for array in np.load(tmp_path / "out.npz").values()] == [(4, 32), (4, 1)]


def test_a_mesh_without_a_mock_device_is_refused(tmp_path):
    path = ttweave.compile(jnp.exp, np.ones(3, "f4"), mesh="1x3").save(tmp_path / "model.ttnn")[0]
    with pytest.raises(ttweave.CompileError, match="no mock device for a 1x3 mesh"):
        ttweave.check(path)


@pytest.fixture
def two_simulated_chips(monkeypatch):
    if not (library := os.environ.get("TTWEAVE_TWO_CHIP_SIMULATOR")):
        pytest.skip("needs ttsim's bh_x2 build in TTWEAVE_TWO_CHIP_SIMULATOR")
    monkeypatch.setenv("TT_METAL_SIMULATOR", str(Path(library).resolve()))


@pytest.mark.simulator
@pytest.mark.usefixtures("two_simulated_chips")
class TestOnTheSimulator:
    """It fails when the fabric starts, so these are programs that pass nothing between chips."""

    def test_data_parallel_resnet(self):
        network, images = networks.resnet(np.float32), sample((4, 3, 32, 32), np.float32)
        assert_like_jax(network, images, mesh="1x2", device="ttnn", tolerance=2e-2)

    def test_state(self):
        x = sample((4, 4), np.int16).astype(np.int32)
        model = ttweave.compile(running_total(False), mesh="1x2").load("ttnn")
        model.write_state({"total": x.T})
        assert_agrees([model.run(x) for _ in range(2)][1][0], 2 * x + x.T)

    @pytest.mark.parametrize("dtype", [np.float32, np.int32])
    def test_partitions_and_chip_numbers(self, dtype):
        def function(x):
            def body(rows, columns):
                return rows, columns.T, lax.axis_index("a")[None]

            return jax.shard_map(
                body, mesh=jax_mesh(a=2), in_specs=(P("a"), P(None, "a")), out_specs=P("a")
            )(x, x)

        assert_like_jax(function, sample((6, 64), dtype), device="ttnn", tolerance=0)

    def test_filters_in_parts(self, tmp_path):
        kernel, x = sample((64, 8, 3, 3), np.float32), sample((1, 8, 8, 8), np.float32)
        convolve = jax.shard_map(
            lambda x, kernel: lax.conv(x, kernel, (1, 1), "SAME"),
            mesh=jax_mesh(a=2),
            in_specs=(P(), P("a")),
            out_specs=P(None, "a"),
            check_vma=False,
        )
        assert_like_jax(convolve, x, kernel, device="ttnn", tolerance=2e-2)
        assert_like_jax(lambda x: convolve(x, kernel), x, device="ttnn", tolerance=2e-2)
