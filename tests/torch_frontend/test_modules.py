"""Modules and exported programs: their inputs, outputs, types and refusals."""

import itertools

import numpy as np
import pytest
import torch
from support import ttir_ops
from torch import nn
from torch.export import Dim
from torch.nn import functional as F
from torch_frontend.comparing import Function, agrees, arrays, assert_same, saved

import ttweave
from ttweave import CompileError
from ttweave.frontends.torch import run_source
from ttweave.options import parse_options


class Nested(nn.Module):
    def forward(self, x, extra, double=False, *, offset):
        y = x * (2 if double else 1) + extra["a"] * extra["b"][1] - offset
        return {"y": y, "rest": (y.sum(), None, x.shape[0])}


@pytest.mark.parametrize("form", ["module", "exported", "archive"])
def test_keyword_and_nested_inputs_and_outputs(form, tmp_path):
    x, a, b0, b1, offset = torch.randn(5, 3)
    args, kwargs = (x, {"a": a, "b": [b0, b1]}), {"offset": offset, "double": True}
    source = {
        "module": lambda: (Nested(), *args, kwargs),
        "exported": lambda: (torch.export.export(Nested(), args, kwargs),),
        "archive": lambda: (saved(Nested(), tmp_path / "m.pt2", *args, kwargs=kwargs),),
    }[form]()
    program = ttweave.compile(*source).load()
    assert [port.name for port in program.inputs] == [
        "x",
        "extra_a",
        "extra_b_0",
        "extra_b_1",
        "offset",
    ]
    assert [port.name for port in program.outputs] == ["y", "rest_0", "rest_2"]
    assert_same(program.run(*arrays(args, kwargs)), Nested()(*args, **kwargs))
    in_torch = run_source(source[0], source[1:], parse_options(), arrays(args, kwargs))
    assert_same(in_torch, Nested()(*args, **kwargs))


def test_a_mapping_that_names_no_parameter_is_one_argument():
    class Batch(nn.Module):
        def forward(self, batch):
            return batch["a"] - batch["b"]

    agrees(Batch(), {"a": torch.randn(2), "b": torch.randn(2)})


def test_one_example_given_twice_is_two_inputs():
    x = np.ones(2, "f")
    assert ttweave.compile(Function(torch.sub), x, x).run(x * 5, x)[0].tolist() == [4, 4]


def test_inputs_by_option():
    layer, x = nn.Linear(3, 2), torch.randn(4, 3)
    assert_same(ttweave.compile(layer, input={"input": "4x3:f32"}).run(x.numpy()), layer(x))


class Ragged(nn.Module):
    def forward(self, x, y):
        return (
            x.reshape(x.shape[0] * 2, -1) + y[: 2 * x.shape[0]] * torch.arange(y.shape[0])[1:, None]
        )


@pytest.fixture(scope="module")
def dynamic():
    batch = Dim("batch", max=16)
    shapes = ({0: batch}, {0: 2 * batch + 1})
    return torch.export.export(
        Ragged(), (torch.ones(3, 4), torch.ones(7, 2)), dynamic_shapes=shapes
    )


@pytest.mark.parametrize("batch", [1, 5])
def test_dynamic_dimensions_bind_by_name_or_by_example(dynamic, batch):
    inputs = torch.randn(batch, 4), torch.randn(2 * batch + 1, 2)
    assert_same(
        ttweave.compile(dynamic, dim={"batch": batch}).run(*arrays(inputs)), Ragged()(*inputs)
    )
    agrees(Ragged(), *inputs, source=dynamic)


def test_an_archive_says_which_symbol_is_which_axis(dynamic, tmp_path):
    torch.export.save(dynamic, path := tmp_path / "m.pt2")
    with pytest.raises(CompileError, match=r"(s\d+) \(axis 0 of x\).*--dim \1=SIZE") as refusal:
        ttweave.compile(path)
    symbol = str(refusal.value).partition("--dim ")[2].partition("=")[0]
    inputs = torch.randn(4, 4), torch.randn(9, 2)
    for options in [{"dim": {symbol: 4}}, {"input": {"y": "9x2"}}]:
        assert_same(ttweave.compile(path, **options).run(*arrays(inputs)), Ragged()(*inputs))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--dim batch=SIZE"),
        ({"dim": {"batch": 17}}, "exported for sizes 0 to 16, not 17"),
        ({"dim": {"rows": 2}}, "no dimension named rows; it has batch"),
        ({"input": {"x": "2x4", "y": "6x2"}}, r"y has shape \[5, 2\], not \[6, 2\]"),
    ],
)
def test_bad_dimensions(dynamic, options, message):
    with pytest.raises(CompileError, match=message):
        ttweave.compile(dynamic, **options)


@pytest.mark.parametrize("archive", [False, True])
def test_a_size_that_takes_another_branch_is_refused(archive, tmp_path):
    class Parity(nn.Module):
        def forward(self, x):
            return x + 1 if x.shape[0] % 2 else x - 1

    source = torch.export.export(Parity(), (torch.ones(4),), dynamic_shapes=({0: Dim.AUTO},))
    if archive:
        torch.export.save(source, source := tmp_path / "m.pt2")
    agrees(Parity(), torch.randn(6), source=source)
    with pytest.raises(CompileError, match=r"the export assumes .* does not hold"):
        ttweave.compile(source, torch.randn(5))


def test_type_promotion():
    kinds = [torch.bool, torch.uint8, torch.int8, torch.int64, torch.bfloat16, torch.float16]
    inputs = [torch.tensor(value).to(kind) for kind in kinds for value in ([1, 4], 2)]

    def function(*tensors):
        pairs = itertools.combinations([*tensors, 3, 0.5, True], 2)
        return [(a * b, a >= b) for a, b in pairs if torch.is_tensor(a)]

    agrees(function, *inputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_rounding_modes_and_numbers_on_either_side(dtype):
    def function(a, b):
        modes = [
            torch.div(a, d, rounding_mode=m) for d in (b, -2) for m in (None, "trunc", "floor")
        ]
        return (
            modes,
            7 // b,
            7 % b,
            2 ** a.abs(),
            1 - a,
            torch.where(a > 0, 1.5, a),
            a.add(2, alpha=3),
        )

    agrees(
        function,
        torch.tensor([7, -7, 7, -7, 0], dtype=dtype),
        torch.tensor([2, 2, -2, -2, 3], dtype=dtype),
    )


def test_float16_does_not_round_a_number_out_of_its_range():
    agrees(lambda x: (x * 1e6, x / 1e-7), torch.tensor([1e-3, 0]).half())


def test_attention_gives_zeros_to_a_query_that_sees_nothing():
    mask = torch.tensor([[False, False, False], [True, False, True]])
    q, k = torch.randn(1, 2, 2, 4), torch.randn(1, 2, 3, 4)
    agrees(lambda q, k, mask: F.scaled_dot_product_attention(q, k, k, mask), q, k, mask)


@pytest.mark.parametrize(
    ("layer", "shape", "op"),
    [
        (nn.Linear(8, 4), (2, 8), "linear"),
        (nn.Conv2d(2, 4, 3, padding="same"), (1, 2, 6, 6), "conv2d"),
        (nn.LayerNorm(8), (2, 8), "layer_norm"),
        (nn.RMSNorm(8), (2, 8), "rms_norm"),
        (nn.GroupNorm(2, 4), (2, 4, 3), "layer_norm"),
        (nn.Softmax(-1), (2, 8), "softmax"),
        (nn.GELU("tanh"), (2, 8), "gelu"),
        (nn.MaxPool2d(3, 2, 1, ceil_mode=True), (1, 2, 6, 6), "max_pool2d"),
        (
            nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
            (1, 4, 8),
            "scaled_dot_product_attention",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_layers_stay_one_op(layer, shape, op):
    assert ttir_ops(agrees(layer.eval(), torch.randn(shape)))[op] == 1


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.LSTM(3, 4, 2, bidirectional=True), (3, 2, 3)),
        (nn.GRU(3, 4), (3, 2, 3)),
        (
            nn.Sequential(
                nn.PixelShuffle(2), nn.PReLU(), nn.Upsample(scale_factor=1.5, mode="bilinear")
            ),
            (1, 4, 2, 2),
        ),
        (nn.Sequential(nn.ConvTranspose1d(2, 4, 3, 2), nn.InstanceNorm1d(4), nn.GLU(1)), (1, 2, 5)),
    ],
    ids=["lstm", "gru", "image", "signal"],
)
def test_the_long_tail(layer, shape):
    agrees(layer.eval(), torch.randn(shape))


def test_autocast():
    def function(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            return F.linear(x, w) + 1

    agrees(function, torch.randn(2, 4), torch.randn(3, 4))


def test_loops_are_unrolled():
    from torch._higher_order_ops import map, scan

    def function(xs):
        total, steps = scan(lambda c, x: (c + x, c * x), torch.zeros(2), xs)
        return total, steps, map(lambda x: x.sin(), xs)

    inputs = (torch.randn(3, 2),)
    assert_same(ttweave.compile(Function(function), *inputs).run(*arrays(inputs)), [
        inputs[0].sum(0), (inputs[0].cumsum(0) - inputs[0]) * inputs[0], inputs[0].sin()
    ])  # fmt: skip


def test_tied_weights_are_stored_once():
    model = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 50, bias=False))
    model[1].weight = model[0].weight
    assert len(agrees(model, torch.tensor([3, 49])).weights) == 1


def test_parameters_without_values_are_arguments_or_come_from_a_file(tmp_path):
    layer, x = nn.Linear(3, 2), torch.randn(4, 3)
    exported = torch.export.export(nn.Linear(3, 2, device="meta"), (x.to("meta"),))
    assert_same(ttweave.compile(exported).run(*arrays(layer.weight, layer.bias, x)), layer(x))
    torch.save(layer.state_dict(), path := tmp_path / "weights.pt")
    assert_same(ttweave.compile(exported, weights=path).run(x.numpy()), layer(x))


def test_unsupported_ops_are_listed_at_once_with_their_places():
    def function(x):
        return torch.fft.irfft(torch.fft.rfft(x)) + torch.rand(4) + torch.linalg.det(
            x.view(2, 2)
        ), x.nonzero()

    with pytest.raises(CompileError) as refusal:
        ttweave.compile(Function(function), torch.ones(4))
    for part in [
        "fft_rfft",
        "random numbers",
        "linalg_det",
        "depends on the data",
        "comparing.py:",
    ]:
        assert part in str(refusal.value)
    assert "/" not in str(refusal.value)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Dropout(), r"call model.eval\(\)"),
        (Function(lambda x: x[x > 0]), "shape depends on the data"),
        (Function(lambda x: torch.zeros(x.long().sum().item())), "shape depends on the data"),
        (Function(lambda x: x if x.sum() > 0 else -x), "torch.export cannot trace"),
        (Function(lambda x: x * 1j), "complex"),
        (Function(lambda x: x.double()), "float64|f64"),
        (torch.ones(1), "takes an nn.Module"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(CompileError, match=message):
        ttweave.compile(model, torch.ones(3))
