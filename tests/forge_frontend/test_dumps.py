"""`.forge` dumps, written as Forge's source writes them, and weights that Forge has folded."""

import json

import numpy as np
import pytest
from forge_frontend.writing import LAYOUTS, Dump
from safetensors.numpy import save_file

import ttweave
from ttweave import CompileError

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)
SQUARE = np.arange(9, dtype=np.float32).reshape(3, 3)
ONE = np.ones(1, np.float32)


def compile_dump(dump, **options):
    return ttweave.compile(dump.text(), frontend="forge", **options)


def scaled_by(text):
    dump = Dump()
    scalar = dump.input("constant_1_multiply", ONE, "Constant", constant_value=text)
    dump.output(dump.op("multiply", [dump.input("x", X), scalar], X), X)
    return dump


def linear(*, transposing):
    dump = Dump()
    weight = dump.input("fc.weight", SQUARE, "Input::parameter")
    if transposing:
        weight = dump.op("transpose", [weight], SQUARE, {"dim0": -2, "dim1": -1})
    dump.output(dump.op("matmul", [dump.input("x", X), weight], X), X)
    return dump


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ops_on_edges_apply_in_order_and_control_edges_do_not_count(layout):
    dump, wide = Dump(layout), np.broadcast_to(X.T, (4, 3, 2))
    x, y = dump.input("x", X), dump.input("y", X[0, :2])
    turn = dump.wrapped("transpose", {"dim0": -2, "dim1": -1}, [-2, -1])

    def widen(dim, size):
        return dump.wrapped("broadcast", {"dim": dim, "size": size}, [dim, size, False])

    less = dump.op("subtract", [x, y], X.T, input_tms=[[turn], [widen(-2, 3)]])
    dump.nodes[less]["incoming_edge_port_info"].append("Control: y (port_0)")
    dump.output(dump.node("queue", "Queue", "Queue", X.T, [less]), wide, input_tms=[[widen(-3, 4)]])
    np.testing.assert_array_equal(compile_dump(dump).run(x=X, y=X[0, :2])[0], wide - X[0, :2])


def test_results_follow_their_ids_and_inputs_their_names():
    dump = Dump()
    ten, two = dump.input("input_10", X), dump.input("input_2", X)
    dump.output(dump.op("abs", [ten], X), X, unique_id=99)
    dump.output(dump.op("subtract", [two, ten], X), X)
    np.testing.assert_array_equal(compile_dump(dump).run(X * 3, X), [X * 2, abs(X)])


def test_a_loop_back_to_a_parameter_is_state(tmp_path):
    dump = Dump()
    total = dump.op("add", [dump.input("x", X), dump.input("w", X, "Input::parameter")], X)
    dump.output(total, X)
    dump.nodes["w"]["incoming_edge_port_info"] = [f"DataLoopback: {total} (port_0)"]
    np.savez(tmp_path / "w.npz", w=X)
    exe = compile_dump(dump, weights=tmp_path / "w.npz")
    np.testing.assert_array_equal([exe.run(X)[0], exe.run(X)[0]], [X * 2, X * 3])


@pytest.mark.parametrize("text", ["2.000000", "-0.125000", "1234.567749"])
def test_a_scalar_that_six_decimals_tell_is_read(text):
    np.testing.assert_array_equal(compile_dump(scaled_by(text)).run(X)[0], X * np.float32(text))


@pytest.mark.parametrize("value", [1e-7, 1.04e-5, 1 / 3])
def test_a_rounded_scalar_is_asked_for(value, tmp_path):
    dump, path = scaled_by(f"{value:f}"), tmp_path / "w.npz"
    with pytest.raises(CompileError, match=r"six decimals.*constant_1_multiply.*--weights"):
        compile_dump(dump)
    np.savez(path, constant_1_multiply=np.float32(value))
    np.testing.assert_array_equal(compile_dump(dump, weights=path).run(X)[0], X * np.float32(value))
    np.savez(path, constant_1_multiply=np.float32(value + 0.01))
    with pytest.raises(CompileError, match="but the dump says"):
        compile_dump(dump, weights=path)


@pytest.mark.parametrize("name", ["initial_graph.forge", "renamed.forge"])
def test_the_first_graph_takes_a_state_dict(name, tmp_path):
    torch = pytest.importorskip("torch")
    net = torch.nn.ModuleDict({"fc": torch.nn.Linear(3, 3, bias=False)})
    torch.save(net.state_dict(), tmp_path / "w.pt")
    exe = ttweave.compile(linear(transposing=True).save(tmp_path / name), weights=tmp_path / "w.pt")
    np.testing.assert_allclose(exe.run(X)[0], net.fc(torch.tensor(X)).detach(), atol=1e-6)


FOLDED_TTIR = """func.func @forward(%x: tensor<2x3xf32> {ttir.name = "x"},
    %w: tensor<3x3xf32> {ttir.name = "fc.weight"})
    -> (tensor<2x3xf32> {ttir.name = "Net.output_matmul_1"}) {
  %0 = "ttir.matmul"(%x, %w) : (tensor<2x3xf32>, tensor<3x3xf32>) -> tensor<2x3xf32>
  return %0 : tensor<2x3xf32>
}"""


@pytest.mark.parametrize(
    ("name", "text", "frontend"),
    [
        ("consteval_graph.forge", linear(transposing=False).text(), "forge"),
        ("ttir.mlir", FOLDED_TTIR, "forge"),
        ("ttir.mlir", FOLDED_TTIR, "ttir"),
    ],
    ids=["dump", "forge", "ttir"],
)
def test_a_folded_graph_takes_only_weights_that_are_known_to_be_folded(
    name, text, frontend, tmp_path
):
    torch = pytest.importorskip("torch")
    (model := tmp_path / name).write_text(text)
    path, net = tmp_path / "weights", torch.nn.ModuleDict({"fc": torch.nn.Linear(3, 3)})
    for save, message in [
        (lambda: save_file({"fc.weight": SQUARE}, path), r"whether fc\.weight .* is transposed"),
        (lambda: save_file({"fc.weight": X}, path), r"has shape \[2, 3\]"),
        (lambda: torch.save(net.state_dict(), path), "is a model's state_dict"),
    ]:
        save()
        with pytest.raises(CompileError, match=f"{message}.*post_const_eval_parameters"):
            ttweave.compile(model, frontend=frontend, weights=path)
    torch.save({"post_const_eval_parameters": {"fc.weight": torch.tensor(SQUARE)}}, path)
    exe = ttweave.compile(model, frontend=frontend, weights=path)
    np.testing.assert_array_equal(exe.run(X)[0], X @ SQUARE)


def one_op(type, attrs=None, operands="x", **rest):
    dump = Dump(rest.pop("layout", "current"))
    dump.input("x", X)
    dump.output(dump.op(type, operands.split(), X, attrs, **rest), X)
    return dump.text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (one_op("exp", {"fast": True}), "forge.exp at exp_1: unknown attribute fast"),
        (one_op("exp", tags={"layer": "Net::act"}, operands="x x"), r"exp_1 \(Net::act\).*got 2"),
        (one_op("exp", positional=[3], layout="positional"), "unknown positional attribute 3"),
        (one_op("downsample2d"), "unsupported operations:\n  forge.downsample2d at"),
        (one_op("logical_and", operands="x x"), "the second is lost"),
        (one_op("constant_pad", {"padding": [0] * 4, "value": None}), "value is null"),
        (one_op("reduce_sum", {"dim_arg": [0], "keep_dim": True}), "declared as"),
        (one_op("exp", operands="nobody"), "nobody is not an earlier node"),
        (one_op("exp").replace("Float32", "Bfp8_b"), "--precision bfp8"),
        (one_op("exp").replace("ForgeOp", "RelayOp"), "Relay"),
        (one_op("exp")[:-40], "not valid JSON"),
        (json.dumps({"graph": {}, "params": {}}), '"nodes" is missing'),
        ("hello", "not JSON"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_dump_is_refused_with_the_cause(text, message, tmp_path):
    (path := tmp_path / "initial_graph.forge").write_text(text)
    with pytest.raises(CompileError, match=message):
        ttweave.compile(path)
