"""TTIR's mesh ops, and `--mesh` on models from PyTorch and ONNX."""

import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from mesh.meshes import assert_reads_back, own_shapes, traffic
from support import assert_agrees, sample, ttnn_ops, writes_in_place

import ttweave

PRESHARDED = "{ttcore.shard_status = #ttcore.shard_status<presharded>}"
X = sample((2, 2, 4, 6), np.float32)  # by row and column of chips


def module(body, signature, mesh="2x2"):
    meshes = f'attributes {{ttcore.meshes = #ttcore.meshes<[<"mesh" = {mesh}>]>}}' * bool(mesh)
    return f"module {meshes} {{ func.func @main{signature} {{\n{body}\n}} }}"


def one_op(name, attrs, shape, mesh="2x2"):
    x, y = "tensor<4x6xf32>", f"tensor<{shape[0]}x{shape[1]}xf32>"
    body = f'%0 = "ttir.{name}"(%x) <{{{attrs}}}> : ({x}) -> {y}\nreturn %0 : {y}'
    return module(body, f"(%x: {x} {PRESHARDED}) -> ({y} {PRESHARDED})", mesh)


def reducing(kind, axis):
    return f"reduce_type = #ttcore.reduce_type<{kind}>, cluster_axis = {axis} : ui32"


def chips(name, rows):
    return f"{name} = dense<{rows}> : tensor<{len(rows)}x2xi64>"


@pytest.mark.parametrize(
    ("name", "attrs", "on_chip"),
    [
        ("all_reduce", reducing("sum", 0), lambda r, c: X[:, c].sum(0)),
        ("all_reduce", reducing("max", 1), lambda r, c: X[r].max(0)),
        ("all_reduce_async", reducing("mean", 1), lambda r, c: X[r].mean(0)),
        (
            "reduce_scatter",
            reducing("sum", 1) + ", scatter_dim = -1 : si32",
            lambda r, c: X[r].sum(0)[:, 3 * c : 3 * c + 3],
        ),
        ("all_gather", "all_gather_dim = 1, cluster_axis = 0", lambda r, c: np.hstack(X[:, c])),
        ("mesh_partition", "dim = 0, cluster_axis = 0", lambda r, c: X[r, c, 2 * r : 2 * r + 2]),
        ("mesh_partition", "dim = 0", lambda r, c: X[r, c, 2 * r + c][None]),
        (
            "all_to_all",
            "split_dim = 0, concat_dim = 1, split_count = 2, "
            + chips("replica_groups", [[0, 1], [2, 3]]),
            lambda r, c: np.hstack(X[r, :, 2 * c : 2 * c + 2]),
        ),
        (
            "collective_permute",
            chips("source_target_pairs", [[0, 3], [3, 0]]),
            lambda r, c: X[1 - r, 1 - c] * (r == c),
        ),
        ("collective_broadcast", chips("replica_groups", [[2, 0], [3, 1]]), lambda r, c: X[1, c]),
        (
            "distributed_rms_norm",
            "cluster_axis = 1, epsilon = 0.5",
            lambda r, c: X[r, c] / np.sqrt((np.hstack(X[r]) ** 2).mean(1, keepdims=True) + 0.5),
        ),
    ],
)
def test_presharded_arrays_are_the_chips_own_joined(name, attrs, on_chip):
    expected = [on_chip(row, column) for row, column in np.ndindex(2, 2)]
    executable = ttweave.compile(one_op(name, attrs, expected[0].shape))
    assert_agrees(executable.run(X.reshape(16, 6))[0], np.concatenate(expected))
    assert own_shapes(executable)["arg0"][1] == 6
    assert_reads_back(executable, X.reshape(16, 6))


def test_mesh_shard():
    def shard(direction, dims, shape):
        return (
            f"<{{shard_direction = #ttcore.shard_direction<{direction}>, shard_dims = array<i64: "
            f"{dims}>, shard_shape = array<i64: {shape}>, "
            "shard_type = #ttcore.shard_type<devices>}>"
        )

    whole, part, result = "tensor<4x8xi32>", "tensor<1x4xi32>", "tensor<2x4xi32>"
    body = f"""
    %0 = "ttir.mesh_shard"(%x) {shard("full_to_shard", "1, 0", "4, 2")} : ({whole}) -> {part}
    %1 = "ttir.all_reduce"(%0) <{{{reducing("sum", 1)}}}> : ({part}) -> {part}
    %2 = "ttir.mesh_shard"(%1) {shard("shard_to_full", "0, -1", "2, 1")} : ({part}) -> {result}
    return %2 : {result}"""
    executable, x = (
        ttweave.compile(module(body, f"(%x: {whole}) -> {result}", "2x4")),
        sample((4, 8), "i4"),
    )
    assert_agrees(executable.run(x)[0], x.sum(0, np.int32).reshape(2, 4))


@pytest.mark.parametrize(
    ("declared", "asked", "attrs", "message"),
    [
        ("", None, reducing("sum", 1), "give the mesh option"),
        ("2x2", "1x4", reducing("sum", 1), "written for a 2x2 mesh"),
        ("2x2x2", None, reducing("sum", 1), "one mesh of two axes"),
        ("9999x9999", None, reducing("sum", 1), "past the limit"),
        ("2x2", None, reducing("sum", 2), "cluster_axis must be 0 or 1"),
        ("2x2", None, reducing("std", 1), "reduce_type must be one of"),
    ],
)
def test_refusals(declared, asked, attrs, message):
    with pytest.raises(ttweave.CompileError, match=message):
        ttweave.compile(one_op("all_reduce", attrs, (4, 6), declared), mesh=asked)


@pytest.mark.skipif(not os.environ.get("TT_MLIR"), reason="needs a tt-mlir checkout in TT_MLIR")
def test_tt_mlirs_tensor_parallel_models_compile():
    paths = list(Path(os.environ["TT_MLIR"], "test/ttmlir/models").rglob("*_tp_*.mlir"))
    assert paths
    for path in paths:
        assert traffic(ttweave.compile(path, frontend="ttir"))["all_reduce"] >= 2


def test_a_cache_stays_in_parts_and_each_chip_writes_its_own_position():
    cache, entry, place = "tensor<1x1x32x32xbf16>", "tensor<1x1x1x32xbf16>", "tensor<1xi32>"
    body = f"""
    "ttir.update_cache"(%cache, %entry, %place) <{{batch_offset = 0 : i32}}>
        : ({cache}, {entry}, {place}) -> ()
    return %place : {place}"""
    ports = {"cache": cache, "entry": entry, "place": place}
    arguments = ", ".join(f"%{name}: {type} {PRESHARDED}" for name, type in ports.items())
    executable = ttweave.compile(module(body, f"({arguments}) -> ({place} {PRESHARDED})", "1x2"))
    model, entries = executable.load(), sample((2, 1, 1, 32), ml_dtypes.bfloat16)
    model.run(None, entries, np.array([3, 7], np.int32))
    expected = np.zeros((2, 1, 32, 32), entries.dtype)
    expected[[0, 1], :, [3, 7]] = entries[:, 0]
    assert_agrees(model.read_state()["arg0"], expected, 0)
    assert not traffic(executable)


def test_a_split_cache_is_written_in_place():
    cache, entry, place = "tensor<4x1x32x32xbf16>", "tensor<1x1x4x32xbf16>", "tensor<1xi32>"
    rows = "tensor<4x1x1x32xbf16>"
    body = f"""
    %0 = "ttir.permute"(%x) <{{permutation = array<i64: 2, 1, 0, 3>}}> : ({rows}) -> {entry}
    "ttir.update_cache"(%cache, %0, %place) <{{batch_offset = 0 : i32}}>
        : ({cache}, {entry}, {place}) -> ()
    return %cache : {cache}"""
    text = module(body, f"(%x: {rows}, %place: {place}, %cache: {cache}) -> {cache}", "")
    executable = ttweave.compile(text, mesh="1x2")
    model, expected = executable.load(), np.zeros((4, 1, 32, 32), ml_dtypes.bfloat16)
    for position in (5, 9):
        expected[:, :, [position]] = x = sample((4, 1, 1, 32), expected.dtype, position)
        assert_agrees(model.run(x, np.array([position], np.int32))[0], expected, 0)
    assert writes_in_place(executable) == 1
    assert own_shapes(executable)["arg2"] == (2, 1, 32, 32)


def test_pytorch_attention_with_a_buffer_for_each_row():
    torch = pytest.importorskip("torch")

    class Recurrent(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.attention = torch.nn.MultiheadAttention(16, 2, batch_first=True)
            self.register_buffer("memory", torch.randn(4, 5, 16))

        def forward(self, x):
            self.memory.add_(x)
            return self.attention(x, self.memory, self.memory)[0]

    torch.manual_seed(0)
    network, x = Recurrent().eval(), torch.randn(4, 5, 16)
    executable = ttweave.compile(network, x, mesh="1x2")
    model = executable.load()
    for _ in range(2):
        assert_agrees(model.run(x.numpy())[0], network(x).detach().numpy())
    assert not traffic(executable)
    assert own_shapes(executable)["memory"][0] == 2


def test_onnx_with_a_symbolic_batch():
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20]>
        scores (float[N, 3, 2] x) => (float[N, 6] rows, float[N, 6] columns) {
            flat = Flatten(x)
            rows = Softmax(flat)
            columns = Softmax<axis = 0>(rows)
        }""")
    x = sample((4, 3, 2), np.float32)
    executable = ttweave.compile(model, dim={"N": 4}, mesh="1x2")
    expected = runtime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    for actual, wanted in zip(executable.run(x), expected, strict=True):
        assert_agrees(actual, wanted)
    assert ttnn_ops(executable)["all_gather"] == 1
