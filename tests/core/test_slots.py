"""What a caller of tt-mlir's runtime sees: the inputs and outputs that the binary declares."""

import jax
import jax.numpy as jnp
import ml_dtypes
import networks
import numpy as np
import pytest
import torch
from core.test_binary import SAVED
from support import assert_agrees, assert_like_jax, sample, ttnn_ops

import ttweave
from ttweave.binary.modules import decode_module
from ttweave.binary.targets import read_binary
from ttweave.device_ir.chip import Chip

X = sample((4, 64), np.float32)


def declared(executable, side):
    """The shape and type of each slot."""
    references = read_binary(executable.binary, "it")["programs"][0][side]
    return [
        (each["desc"]["shape"], each["desc"]["layout"]["memory_desc"]["data_type"])
        for each in references
    ]


def shapes(executable, side):
    return [shape for shape, _ in declared(executable, side)]


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.int32])
def test_scalars_and_vectors_keep_their_rank(dtype, device):
    arrays = [(4 * sample(shape, np.float32)).astype(dtype) for shape in [(), (40,), (3, 40)]]
    executable = assert_like_jax(
        lambda a, v, m: (a * a, v + a, m * v, m[1], m[2, 3]), *arrays, device=device
    )
    assert shapes(executable, "inputs") == [(), (40,), (3, 40)]
    assert shapes(executable, "outputs") == [(), (40,), (3, 40), (40,), ()]


def test_an_unused_input_keeps_its_slot(device):
    arrays = [sample((5,), np.int32), X, sample((2, 3, 4), jnp.bfloat16)]
    executable = assert_like_jax(lambda _a, x, _b: x + x, *arrays, device=device)
    assert declared(executable, "inputs") == [
        ((5,), "Int32"),
        ((4, 64), "Float32"),
        ((2, 3, 4), "BFloat16"),
    ]
    assert ttnn_ops(executable) == {"add": 1}


def test_constants_are_in_the_binary(device, tmp_path):
    images = sample((2, 3, 32, 32), jnp.bfloat16)
    executable = assert_like_jax(networks.resnet(jnp.bfloat16), images, device=device)
    assert shapes(executable, "inputs") == [images.shape]
    assert executable.save(tmp_path / "model.ttnn") == [tmp_path / "model.ttnn"]


def test_constants_that_outweigh_a_binary_follow_the_inputs():
    weight = sample((64, 40_000), np.float32)
    executable = assert_like_jax(lambda x: x @ weight, X)
    assert shapes(executable, "inputs") == [X.shape, weight.shape]


@torch.no_grad()
def test_weights_have_the_shapes_of_their_slots(device):
    torch.manual_seed(0)
    module = torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 3),
        torch.nn.BatchNorm2d(8),
        torch.nn.Conv2d(8, 40, 1),
        torch.nn.LayerNorm(6),
        torch.nn.Linear(6, 5),
    ).eval()
    images = torch.randn(2, 3, 8, 8)
    executable = ttweave.compile(module, images)
    slots, entry = shapes(executable, "inputs"), executable.module.entry
    assert len(executable.weights) > 8
    assert {p.name: slots[p.slot] for p in entry.arguments if p.stored} == {
        name: array.shape for name, array in executable.weights.items()
    }
    assert_agrees(executable.load(device).run(images.numpy())[0], module(images).numpy(), 1e-3)


@pytest.mark.parametrize(
    ("function", "copies"),
    [
        (lambda x: [x + x] * 3, 2),
        (lambda x: (x + x, (x + x)[None]), 1),
        (lambda x: (x, x), 1),
        (lambda x: x[None], 1),
        (lambda x: (x, x + x), 0),
    ],
)
def test_no_output_is_freed_with_another_tensor(function, copies, device):
    x = np.where(X > 1, np.nan, X)
    executable = assert_like_jax(function, x, device=device)
    outputs = read_binary(executable.binary, "it")["programs"][0]["outputs"]
    assert len({each["global_id"] for each in outputs}) == len(outputs)
    assert ttnn_ops(executable)["assign"] == copies


def test_a_copy_keeps_every_bit(device):
    x = np.arange(1 << 16, dtype=np.uint16).reshape(256, 256).view(ml_dtypes.bfloat16)
    for result in ttweave.compile(lambda x: (x, x), x).load(device).run(x):
        np.testing.assert_array_equal(np.isnan(result), np.isnan(x))
        np.testing.assert_array_equal(result.view("u2")[~np.isnan(x)], x.view("u2")[~np.isnan(x)])


def test_state_that_is_also_a_result_shares_its_slot():
    total = jax.new_ref(np.zeros_like(X))

    def accumulate(x):
        total[...] += x
        return total[...]

    executable = ttweave.compile(accumulate, X)
    assert [port.slot for port in executable.module.entry.results] == [0, 0]
    assert_agrees([executable.run(X) for _ in range(3)][-1][0], 3 * X)


def test_plans_leave_the_l1_that_the_runtime_sets_aside():
    module = ttweave.compile(jnp.sin, X).module
    assert (module.small_l1, Chip.of(module.system).l1) == (65_536, 1_572_864 - 111_488 - 65_536)
    assert decode_module((SAVED / "format2.ttnn").read_bytes(), "it").small_l1 == 32_768


@torch.no_grad()
def test_inspect_says_what_each_slot_holds(tmp_path):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.scales = torch.nn.ParameterList(torch.rand(4).half() for _ in range(14))
            self.register_buffer("count", torch.zeros(2, 4))

        def forward(self, ids):
            self.count += ids
            return self.count, ids > 0, torch.stack(list(self.scales))

    ttweave.compile(Counter(), torch.ones(2, 4, dtype=torch.int64)).save(tmp_path / "model.ttnn")
    report = ttweave.inspect(tmp_path / "model.ttnn")
    holds = {slot.holds: slot.tensor for slot in report.slots}
    assert holds["input ids, converted from 2x4xi64"] == "2x4xi32"
    assert holds["weight scales.0, from the weights file, converted from 4xf16"] == "4xf32"
    assert holds["state count, from the weights file"] == "2x4xf32"
    assert holds["result output0; next state count"] == "2x4xf32"
    assert "result output1, to convert to 2x4xi1" in holds
    assert "and 3 more weights" in str(report)
    assert "scales.13" in report.text(every_slot=True)
