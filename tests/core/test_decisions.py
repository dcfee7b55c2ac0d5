"""Rewrites and float16 keep the source's answer wherever a last bit or an overflow would show."""

import jax
import jax.numpy as jnp
import networks
import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from support import assert_agrees, sample, ttir_ops, ttnn_ops
from torch_frontend.comparing import Function

import ttweave
from ttweave.canonical_ir import print_graph

F16, F32, BF16 = np.float16, np.float32, jnp.bfloat16
MAGIC = 12582912.0  # adding 1.5 * 2^23 rounds a float32 to a whole number


def assert_like_torch(function, *arrays, device="host", tolerance=0, **weights):
    module, tensors = Function(function, **weights), [torch.tensor(x) for x in arrays]
    with torch.no_grad():
        expected = module(*tensors)
    for level in (0, 2) if device == "host" else (2,):
        executable = ttweave.compile(module, *tensors, opt_level=level)
        assert_agrees(executable.load(device).run(*arrays)[0], expected.numpy(), tolerance)


ROOTS = np.arange(1, 65, dtype=F32).reshape(2, 32)
DECISIONS = {
    "cast": lambda r: r.int(),
    "comparison": lambda r: r >= 1,
    "sum": lambda r: r.sum(1).floor(),
    "logarithm": lambda r: r.log() < 0,
    "argmin": lambda r: r.argmin(1),
    "argsort": lambda r: r.argsort(dim=1, stable=True),
    "remainder": lambda r: r % 1,
    "pole": lambda r: (1 / (r - 1)).isinf(),
    "matmul": lambda r: (r @ torch.ones(32, 2)).int(),
    "long chain": lambda r: sum([r] * 50).int(),
}


@pytest.mark.parametrize("name", DECISIONS)
def test_a_quotient_by_a_root_is_not_a_step_short(name):
    assert_like_torch(lambda x, y: DECISIONS[name](x / y.sqrt()), ROOTS, ROOTS**2)


def test_roots_decide_alike_on_the_chip(device):
    def steps(x, y):
        return torch.stack([(x / y.sqrt()).int(), (x * y.rsqrt()).int(), (x / y**0.5).int()])

    assert_like_torch(steps, ROOTS, ROOTS**2, device=device)


def test_a_sum_times_a_reciprocal_is_not_a_mean(device):
    assert_like_torch(lambda x: (x.sum(1) * (1 / 41)).int(), np.ones((2, 41), F32), device=device)


CANCELLING = {
    "number": lambda m, x: (x @ m.w + MAGIC) - MAGIC,
    "negated": lambda m, x: (x @ m.w - -MAGIC) + -MAGIC,
    "weight": lambda m, x: (m.c + x @ m.w) - m.c,
    "bias": lambda m, x: torch.nn.functional.linear(x, m.w, m.c) - MAGIC,
    "offset": lambda m, x: (x @ m.w + (MAGIC + 127)) - MAGIC,
    "scaled": lambda m, x: (x @ m.w + MAGIC) * 0.5 - MAGIC / 2,
    "reshaped": lambda m, x: (x @ m.w + MAGIC).reshape(-1) - MAGIC,
}


@pytest.mark.parametrize("name", CANCELLING)
def test_a_sum_that_cancels_still_rounds(name, device):
    x = np.full((2, 4), 0.6, F32)
    weights = {"w": torch.ones(4, 4), "c": torch.full([4], MAGIC)}
    assert_like_torch(CANCELLING[name], x, device=device, **weights)


HALF_STEPS = {
    "isinf": lambda x, y: (x * x).isinf(),
    "int": lambda x, y: (x * y).int(),
    "equal": lambda x, y: x + y == x,
    "scales": lambda x, y: (x * 256 * (1 / 256)).isinf(),
    "mean": lambda x, y: (x.expand(256, 4).sum(0) / 256).isinf(),
    "underflow": lambda x, y: y * y > 0,
    "cancelling": lambda x, y: (y + 1536) - 1536,
    "overflow": lambda x, y: x * x / x,
    "widened": lambda x, y: (x * x).float(),
    "edge": lambda x, y: (x + 16) - x,
    "two matmuls": lambda x, y: (x[:, None] @ x[None] @ y.diag()).isfinite(),
}


@pytest.mark.parametrize("name", HALF_STEPS)
def test_float16_rounds_and_overflows_where_it_shows(name, device):
    x, y = np.array([[300, 65504, 2, -4096], [0.3333, 1e-4, 0.75, 1]], F16)
    x[3] = -2 if name == "edge" else x[3]
    assert_like_torch(lambda x, y: HALF_STEPS[name](x, y), x, y, device=device)


def test_float16_state_is_rounded():
    def step(module, x):
        module.total.add_(x)
        return module.total.float()

    x = torch.ones(2).half()
    model = ttweave.compile(Function(step, total=torch.full([2], 2047.0).half()), x).load()
    totals = [model.run(x.numpy())[0][0] for _ in range(4)]
    assert model.run(x.numpy() * 0)[0][0] == totals[0] == 2048


def test_one_float16_op_is_one_kernel():
    x = sample((2, 8), F16)
    assert ttnn_ops(ttweave.compile(lambda x, y: x * y, x, x)) == {"multiply": 1}


def post_norm_network(x):
    w, row = sample((64, 64), BF16) / 8, sample(64, BF16)
    for _ in range(6):
        x = jax.nn.standardize(x + (jax.nn.gelu(x @ w + row, False) @ w + row))
    return x


@pytest.mark.parametrize(
    "decide", [lambda y: y.argmax(-1), lambda y: y > 0], ids=["argmax", "sign"]
)
def test_a_decision_unfuses_only_its_own_layer(decide):
    found = ttir_ops(ttweave.compile(lambda x: decide(post_norm_network(x)), sample((4, 64), BF16)))
    assert found["gelu"] == 6
    assert found["linear"] >= 11
    assert found["layer_norm"] >= 5


def test_the_argmax_of_logits_costs_a_network_nothing():
    network, head = networks.decoder(BF16, 2), sample((40, 64), BF16)
    x = sample((1, 32, 128), BF16)
    logits = ttir_ops(ttweave.compile(lambda x: network(x) @ head, x))
    tokens = ttir_ops(ttweave.compile(lambda x: (network(x) @ head).argmax(-1), x))
    assert not logits - tokens
    assert set(tokens - logits) <= {"argmax", "reshape"}


@pytest.mark.parametrize("activation", [jax.nn.leaky_relu, jax.nn.elu, jax.nn.selu, jax.nn.mish])
def test_a_continuous_choice_is_no_decision(activation):
    w, row = sample((64, 64), F32), sample(64, F32)
    found = ttir_ops(ttweave.compile(lambda x: activation((x @ w + row) * row), w))
    assert (found["linear"], found["matmul"]) == (1, 0)


def attend(scores, v):
    return scores.softmax(-1) @ v


def masked_inputs(tokens=32):
    q, k, v = (sample((1, 2, tokens, 32), F32, seed) for seed in range(3))
    return q, k, v, np.arange(tokens) >= tokens - 5


@pytest.mark.parametrize("bad", [np.nan, np.inf, 3e38])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("causal", [False, True])
def test_a_hidden_key_may_hold_anything(causal, dtype, bad, device):
    def attention(q, k, v, hidden):
        q, k, v = (x.to(dtype) for x in (q, k, v))
        hidden = torch.ones(32, 32).triu(1).bool() if causal else hidden
        return attend((q @ k.mT / 8).masked_fill(hidden, -torch.inf), v)[:, :, :-5].float()

    q, k, v, hidden = masked_inputs()
    clean, k = k, np.where(hidden[:, None], F32(bad), k)
    tensors = [torch.tensor(x) for x in (q, k, v, hidden)]
    executable = ttweave.compile(Function(attention), *tensors)
    model, expected = executable.load(device), attention(*tensors)
    (result,), (undisturbed,) = (model.run(q, keys, v, hidden) for keys in (k, clean))
    assert ttir_ops(executable)["scaled_dot_product_attention"] == 1
    np.testing.assert_array_equal(result, undisturbed)
    assert np.linalg.norm(result - expected.numpy()) < 3e-2 * expected.norm()


def test_zero_padding_may_be_divided_by_its_norm():
    def attention(module, x, hidden):
        k, v = x @ module.w, x @ module.w.T
        k = k / k.norm(dim=-1, keepdim=True)
        return attend((x @ k.mT).masked_fill(hidden, torch.finfo().min), v)

    x, _, _, hidden = masked_inputs()
    x[:, :, hidden] = 0
    assert_like_torch(attention, x, hidden, tolerance=1e-4, w=torch.tensor(sample((32, 32), F32)))


@pytest.mark.parametrize("locations", [True, False])
def test_emitted_ttir_still_hides_a_key(locations, tmp_path):
    def attention(q, k, v, hidden):
        return attend((q @ k.mT).masked_fill(hidden, -torch.inf), v)

    q, k, v, hidden = arrays = masked_inputs()
    k[:, :, hidden] = np.nan
    tensors = [torch.tensor(x) for x in arrays]
    graph = ttweave.compile(Function(attention), *tensors).graph
    (path := tmp_path / "attention.mlir").write_text(print_graph(graph, locations=locations))
    assert_agrees(ttweave.compile(path).run(q, k, v, hidden)[0], attention(*tensors).numpy())


def test_an_added_mask_passes_a_nan_on():
    q, k, v, hidden = masked_inputs()
    k[0, 0, -1] = np.nan
    mask = np.where(hidden, -np.inf, 0).astype(F32)
    assert_like_torch(lambda q, k, v, m: attend(q @ k.mT + m, v), q, k, v, mask, tolerance=1e-4)


def test_a_finite_fill_gets_the_weight_where_padding_hides_the_rest(device):
    def attention(q, k, v, padding):
        scores = torch.where(torch.ones(32, 32).tril().bool(), q @ k.mT / 8, -1e4)
        return attend(scores + padding, v)

    q, k, v, hidden = masked_inputs()
    padding = np.where(hidden[::-1], np.finfo(F32).min, 0).astype(F32)
    tolerance = 1e-4 if device == "host" else 1e-2
    assert_like_torch(attention, q, k, v, padding, device=device, tolerance=tolerance)


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("outputs", [["gelu", "twin"], ["twin", "gelu"], ["gelu"]], ids=str)
def test_gelu_keeps_its_form_when_its_matmul_gains_a_user(outputs, level):
    x, w = sample((2, 32, 32), F32) / 2
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["y"]),
        helper.make_node("Gelu", ["y"], ["gelu"], approximate="tanh"),
        helper.make_node("Mul", ["x", "one"], ["same"]),
        helper.make_node("MatMul", ["same", "w"], ["twin"]),
    ]
    given, *results = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape) for name in ["x", *outputs]
    )
    weights = [numpy_helper.from_array(w, "w"), numpy_helper.from_array(np.array(1, F32), "one")]
    model = helper.make_model(helper.make_graph(nodes, "twins", [given], results, weights))
    result = ttweave.compile(model, opt_level=level).run(x)[outputs.index("gelu")]
    np.testing.assert_allclose(result, jax.nn.gelu(x @ w, approximate=True), atol=1e-5)
