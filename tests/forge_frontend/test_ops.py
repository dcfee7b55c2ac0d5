"""Every Forge op against its meaning in Torch: from a module, and from a dump in each layout."""

from typing import NamedTuple

import pytest

torch = pytest.importorskip("torch")

from forge_frontend.oracle import MEANINGS, as_array, assert_same, evaluate  # noqa: E402
from forge_frontend.writing import LAYOUTS, Dump, module  # noqa: E402

import ttweave  # noqa: E402
from ttweave.frontends.forge.calls import CALLS  # noqa: E402
from ttweave.frontends.forge.ops import FORGE  # noqa: E402

torch.manual_seed(0)
TENSORS = {
    "x": torch.randn(2, 4, 6, 7),
    "y": torch.randn(4, 1, 7),
    "positive": torch.rand(2, 4, 6, 7) + 0.5,
    "steps": torch.randint(-2, 3, (2, 4, 6, 7)).float(),
    "row": torch.randint(-2, 3, (7,)).float(),
    "whole": torch.randint(-9, 10, (3, 7), dtype=torch.int32),
    "divisor": torch.tensor([3, -3, 2, -2, 5, 1, -7], dtype=torch.int32),
    "places": torch.tensor([[3, 0], [1, 3]], dtype=torch.int32),
    "two": torch.tensor([3, 0], dtype=torch.int32),
    "line": torch.randn(2, 4, 11),
    "matrix": torch.randn(7, 5),
    "five": torch.randn(5),
    "four": torch.randn(4),
    "variance": torch.rand(4) + 0.5,
    "wide_row": torch.randn(1, 1, 7),
    "filters": torch.randn(6, 2, 3, 2),
    "square": torch.randn(4, 7, 3, 3),
    "spreading": torch.randn(4, 3, 3, 3),
    "bias": torch.randn(1, 1, 1, 6),
    "part": torch.randn(2, 4, 2, 7),
    "token": torch.randn(2, 4, 1, 7),
    "prompt": torch.randn(1, 4, 3, 7),
    "half": torch.randn(3, 7).bfloat16(),
}


class Case(NamedTuple):
    """A call, and the graph op that Forge makes of it. `positional` is the form of 2024."""

    function: str
    operands: str
    keywords: str = ""
    op: str = ""
    attrs: dict | None = None
    positional: list | None = None

    @property
    def call(self):
        arguments = ", ".join(filter(None, ['""', *self.operands.split(), self.keywords]))
        return f"forge.op.{self.function}({arguments})"


def window(kernel=None, stride=(1, 1), padding=(0, 0, 0, 0), dilation=(1, 1), **rest):
    attrs = {"stride": stride, "padding": padding, "dilation": dilation, "channel_last": False}
    return attrs | ({"kernel": kernel, "ceil_mode": False} if kernel else {"groups": 1}) | rest


PLAIN = {
    "x": "Abs Atan Cosine Erf Exp Relu Sigmoid Sine Tanh Identity:nop",
    "positive": "Log Reciprocal Sqrt",
    "steps": "LogicalNot:logical_not",
    "x y": "Add Subtract Multiply Divide Max:maximum Min:minimum Remainder",
    "positive y": "Power",
    "steps row": "Heaviside Equal NotEqual:not_equal Greater GreaterEqual:greater_equal Less "
    "LessEqual:less_equal LogicalAnd:logical_and",
    "whole divisor": "Remainder Divide BitwiseAnd:bitwise_and Greater",
    "whole row": "Add",
    "half row": "Multiply",
    "steps x y": "Where",
    "places matrix": "Embedding",
    "x matrix": "Matmul",
}
CASES = [
    Case(entry.split(":")[0], operands, "", entry.split(":")[-1].lower())
    for operands, entries in PLAIN.items()
    for entry in entries.split()
] + [Case(*case) for case in [
    ("Pow", "positive", "exponent=1.7", "pow", {"exponent": 1.7}, [1.7]),
    ("Pow", "x", "exponent=2", "pow", {"exponent": 2.0}),
    ("LeakyRelu", "x", "alpha=0.1", "leaky_relu", {"parameter": 0.1}),
    ("Gelu", "x", "", "gelu", {"approximate": "none"}),
    ("Gelu", "x", "approximate='tanh'", "gelu", {"approximate": "tanh"}, ["tanh"]),
    ("Clip", "x", "min=-0.5, max=0.25", "clip", {"min": -0.5, "max": 0.25}),
    ("Clip", "x", "min=0.0, max=float('inf')", "clip", {"min": 0.0, "max": None}),
    ("Cast", "x", "dtype=torch.int32", "cast", {"dtype": 8}),
    ("Cast", "x", "dtype=forge.DataFormat.Float16_b", "cast", {"dtype": "Float16_b"}),
    ("Cast", "steps", "dtype=torch.bool"),
    ("Dropout", "x", "training=False", "dropout", {"p": 0.5, "training": False}, [0.5, False, 0]),
    ("Constant", "", "constant=2.5", "constant", {"c": 2.5, "dtype": 0}),
    ("Select", "x", "dim=-1, index=2", "select", {"dim": 3, "begin": 2, "length": 1, "stride": 7}),
    ("Select", "x", "dim=2, index=(1, 3)"),
    ("Select", "x", "dim=-1, index=1, stride=2"),
    ("Select", "x", "dim=3, index=(0, 2), stride=3", "select",
     {"dim": 3, "begin": 0, "length": 2, "stride": 3}, [3, 0, 2, 3]),
    ("Index", "x", "dim=-1, start=1, stop=6, stride=2", "index",
     {"dim": 3, "start": 1, "stop": 6, "stride": 2}, [3, 1, 6, 2]),
    ("Index", "x", "dim=1, start=2"),
    ("Index", "x", "dim=1, start=-1"),
    ("Index", "x", "dim=2, start=-4, stop=-1"),
    ("Index", "token", "dim=-2, start=-1, stop=-9223372036854775807, stride=-1"),
    ("AdvIndex", "x places", "dim=1", "adv_index", {"dim": 1}, [1]),
    ("AdvIndex", "matrix two"),
    ("IndexCopy", "x two part", "dim=2", "index_copy", {"dim": 2}, [2]),
    ("Matmul", "x matrix five"),
    ("ReduceSum", "x", "dim=-2", "reduce_sum", {"dim_arg": [-2], "keep_dim": True}, [-2, True]),
    ("ReduceSum", "whole", "dim=0, keep_dim=0"),
    ("ReduceAvg", "x", "dim=1, keep_dim=False", "reduce_avg", {"dim_arg": [1], "keep_dim": False}),
    ("ReduceMax", "x", "dim=-1", "reduce_max", {"dim_arg": [-1], "keep_dim": True}, [-1, 7, True]),
    ("Argmax", "x", "dim=-2", "argmax", {"dim_arg": [2], "keep_dim": False}),
    ("Argmax", "x", "keep_dim=True", "argmax", {"keep_dim": True}),
    ("Argmax", "whole"),
    ("CumSum", "x", "dim=-2", "cumsum", {"dim": 2}),
    ("Softmax", "x", "dim=1", "softmax", {"dim": 1, "stable": True}, [1, True]),
    ("LogSoftmax", "x", "dim=-2", "log_softmax", {"dimension": -2}),
    ("Layernorm", "x wide_row row", "epsilon=0.25", "layernorm", {"dim": -1, "epsilon": 0.25},
     [-1, 0.25]),
    ("Batchnorm", "x four variance four variance", "epsilon=0.25", "batchnorm", {"epsilon": 0.25},
     [0.25]),
    ("Transpose", "x", "dim0=1, dim1=-1", "transpose", {"dim0": -3, "dim1": -1}),
    ("Reshape", "x", "shape=(8, -1, 2)", "reshape", {"shape": [8, 21, 2]}, [8, 21, 2]),
    ("Squeeze", "token", "dim=-2", "squeeze", {"dim": -2}),
    ("Unsqueeze", "x", "dim=-2", "unsqueeze", {"dim": -2}, [-2, 4]),
    ("Concatenate", "x part x", "axis=-2", "concatenate", {"dim": -2}),
    ("Stack", "x positive", "axis=-2", "stack", {"dim": -2}, [-2]),
    ("Broadcast", "token", "dim=-2, shape=5", "broadcast", {"dim": -2, "size": 5}, [-2, 5, True]),
    ("Broadcast", "row", "dim=-3, shape=2"),
    ("Repeat", "y", "repeats=[2, 1, 3, 2]", "repeat", {"repeats": [2, 1, 3, 2]}),
    ("RepeatInterleave", "x", "repeats=3, dim=1", "repeat_interleave", {"repeats": 3, "dim": 1}),
    ("PixelShuffle", "x", "upscale_factor=2", "pixel_shuffle", {"upscale_factor": 2}, [2]),
    ("Pad", "x", "pad=(1, 2, 3, 0), value=5.0", "pad",
     {"padding": [1, 2, 3, 0], "mode": 0, "value": 5.0, "channel_last": False}),
    ("Pad", "x", "pad=(1, 2, 3, 0), mode='reflect', channel_last=True", "pad",
     {"padding": [1, 2, 3, 0], "mode": 2, "channel_last": True}, [1, 2, 3, 0, 2, True]),
    ("Pad", "line", "pad=(3, 1), mode='replicate'", "pad", {"padding": [3, 1], "mode": 1}),
    ("Pad", "x", "pad=(-1, 2)"),
    ("ConstantPad", "y", "padding=[1, 0, 0, 2, 3, 4], value=-1.5", "constant_pad",
     {"padding": [1, 0, 0, 2, 3, 4], "value": -1.5}),
    ("Conv2d", "x filters bias", "stride=[2, 1], padding=[0, 1, 2, 3], dilation=2, groups=2",
     "conv2d", window(None, (2, 1), (0, 1, 2, 3), (2, 2), groups=2)),
    ("Conv2d", "x filters", "padding=[0, 1, 2, 3], groups=2", "conv2d",
     {"stride_height": 1, "stride_width": 1, "dilation_height": 1, "dilation_width": 1,
      "groups": 2, "padding_left": 1, "padding_right": 3, "padding_top": 0, "padding_bottom": 2,
      "channel_last": 0}),
    ("Conv2d", "x square four", "channel_last=1", "conv2d",
     window(padding=(1, 1, 1, 1), channel_last=True)),
    ("Conv2dTranspose", "x spreading bias", "stride=2, padding=(1, 0, 1, 0), groups=2, "
     "output_padding=[1, 0]", "conv2d_transpose",
     window(None, (2, 2), (1, 0), groups=2, output_padding=(1, 0))),
    ("Conv2dTranspose", "x spreading", "dilation=2"),
    ("MaxPool2d", "x", "kernel_size=3, stride=2, padding=[0, 1, 2, 0]", "max_pool2d",
     window((3, 3), (2, 2), (2, 0, 0, 1))),
    ("MaxPool2d", "x", "kernel_size=(3, 2), stride=2, padding=1, ceil_mode=True, channel_last=1",
     "max_pool2d", window((3, 2), (2, 2), (1, 1, 1, 1), ceil_mode=True, channel_last=True)),
    ("MaxPool2d", "x", "kernel_size=(5, 3)"),
    ("MaxPool2d", "x", "kernel_size=2, padding=0, dilation=2"),
    ("AvgPool2d", "x", "kernel_size=[3, 3], stride=2, padding=[0, 1, 2, 0]", "avg_pool2d",
     window((3, 3), (2, 2), (2, 0, 0, 1), count_include_pad=True),
     [3, 3, 2, 2, 1, False, 0, 1, 2, 0, True, False]),
    ("AvgPool2d", "x", "kernel_size=3, stride=2, ceil_mode=True, count_include_pad=False"),
    ("AvgPool2d", "x", "kernel_size=3, stride=2, padding=1, ceil_mode=True, channel_last=True"),
    ("AvgPool2d", "x", "kernel_size=[6, 7], stride=[6, 7], padding=0"),
    ("MaxPool1d", "line", "kernel_size=4, stride=2, padding=1, ceil_mode=True", "max_pool1d",
     {"kernel_size": 4, "stride": 2, "dilation": 1, "ceil_mode": True, "padding": 1},
     [4, 2, 1, True, 1]),
    ("AvgPool1d", "line", "kernel_size=[3], stride=[2], padding=[1, 1], count_include_pad=False",
     "avg_pool1d", {"kernel_size": 3, "stride": 2, "dilation": 1, "ceil_mode": False,
                    "padding_left": 1, "padding_right": 1, "count_include_pad": False},
     [3, 2, 1, False, 1, 1, False]),
    ("Resize1d", "line", "size=7, mode='linear'", "resize1d", {"size": 7, "mode": "linear"}),
    ("Resize1d", "line", "size=9, channel_last=True"),
    ("Resize2d", "x", "sizes=[9, 4], mode='bilinear', align_corners=True", "resize2d",
     {"sizes": [9, 4], "mode": "bilinear", "align_corners": True}, [9, 4, 1, 1, 0]),
    ("Resize2d", "x", "sizes=[9, 4], channel_last=True"),
    ("Upsample2d", "x", "scale_factor=2", "upsample2d", {"scale_factor": 2, "mode": "nearest"}),
    ("Upsample2d", "x", "scale_factor=(2, 3), mode='bilinear', channel_last=True", "upsample2d",
     {"scale_factor": [2, 3], "mode": "bilinear", "channel_last": True}),
    ("FillCache", "x prompt", "batch_offset=1", "fill_cache", {"batch_offset": 1}),
    ("UpdateCache", "x token two", "", "update_cache", {"batch_offset": 0}),
]]  # fmt: skip


def arrays_of(names):
    return {name: as_array(TENSORS[name]) for name in names}


def dump_of(layout, op, operands, expected, attrs=None, positional=None):
    dump = Dump(layout)
    names = [dump.input(name, TENSORS[name]) for name in operands]
    dump.output(dump.op(op, names, expected, attrs, positional), expected)
    return dump.text()


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.call[9:])
def test_a_module_computes_what_torch_does(case, level):
    arrays = arrays_of(case.operands.split())
    source = module(", ".join(arrays), f"result = {case.call}\nreturn result")
    exe = ttweave.compile(source, frontend="forge", input=arrays, opt_level=level)
    assert_same(*exe.run(**arrays), evaluate(case.call, **TENSORS))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("case", [c for c in CASES if c.op], ids=lambda case: case.call[9:])
def test_a_dump_computes_what_torch_does(case, layout):
    expected, operands = evaluate(case.call, **TENSORS), case.operands.split()
    text = dump_of(layout, case.op, operands, expected, case.attrs, case.positional)
    assert_same(*ttweave.compile(text, frontend="forge").run(**arrays_of(operands)), expected)


def gradient(function, *names, of=0):
    leaves = [TENSORS[name].clone().requires_grad_() for name in names]
    return torch.autograd.grad(function(*leaves), leaves[of], TENSORS["positive"])[0]


TENSORS["softmax"] = TENSORS["x"].softmax(1)
TENSORS["rows"] = torch.randn(2, 2, 5)
TRAINING = [
    ("softmax_bw", "x softmax positive", {"dim": 1}, gradient(lambda x: x.softmax(1), "x")),
    *[
        (
            "layernorm_bw",
            "x wide_row row positive",
            {"dim": -1, "epsilon": 1e-5, "operand": operand},
            gradient(MEANINGS["Layernorm"], "x", "wide_row", "row", of=operand),
        )
        for operand in range(3)
    ],
    (
        "embedding_bw",
        "places matrix rows",
        {},
        torch.zeros(7, 5).index_add(0, TENSORS["places"].flatten(), TENSORS["rows"].flatten(0, 1)),
    ),
    ("mask", "matrix two", {"dim": 0}, torch.zeros(7, 5).scatter(0, torch.tensor([[3, 0]]), 1.0)),
]


@pytest.mark.parametrize(("op", "operands", "attrs", "expected"), TRAINING)
def test_training_ops_give_torchs_gradients(op, operands, attrs, expected):
    exe = ttweave.compile(
        dump_of("current", op, operands.split(), expected, attrs), frontend="forge"
    )
    assert_same(*exe.run(**arrays_of(operands.split())), expected)


def test_no_op_goes_untested():
    assert {case.function for case in CASES} == set(CALLS) == set(MEANINGS)
    assert {case.op for case in CASES if case.op} | {case[0] for case in TRAINING} == set(FORGE)
    assert len(FORGE) == 81  # of Forge's 83; the other two have no stated meaning
