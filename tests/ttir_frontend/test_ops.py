"""tt-mlir's ops against their meaning in Torch, and back again through our own text."""

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from forge_frontend.oracle import as_array, assert_same  # noqa: E402
from ttir_frontend.writing import one_op  # noqa: E402

import ttweave  # noqa: E402
from ttweave.frontends.ttir.ops import TTIR  # noqa: E402
from ttweave.frontends.ttir.ops.collectives import MESH_OPS  # noqa: E402

torch.manual_seed(0)
x, y, row = torch.randn(2, 4, 6, 8), torch.randn(4, 1, 8), torch.randn(8)
unit, steps = torch.rand(3, 8) * 0.9 + 0.05, torch.randint(-2, 3, (3, 8)).float()
whole, shifts = (torch.randint(low, 9, (3, 8), dtype=torch.int32) for low in (-9, 1))
flags, matrix, four = steps > 0, torch.randn(5, 8), torch.rand(4) + 0.5
places = torch.randint(0, 3, (2, 8), dtype=torch.int32)
keys, values = torch.randn(2, 2, 6, 8), torch.randn(2, 2, 6, 8)
filters, volume = torch.randn(6, 4, 3, 2), torch.randn(1, 4, 5, 6, 3)
back = torch.arange(6)[:, None] - torch.arange(6)


def ints(*numbers):
    return torch.tensor(numbers, dtype=torch.int32)


def channels_last(function, x, *rest, **keywords):
    return function(x.movedim(-1, 1), *rest, **keywords).movedim(1, -1)


def attend(q, **keywords):
    return F.scaled_dot_product_attention(q, keys, values, enable_gqa=True, **keywords)


def heads(part):
    return part.unflatten(2, (-1, 2)).transpose(1, 2)


UNARY = {
    "acos asin asinh atan cos erf erfc exp exp2 expm1 log log1p reciprocal rsqrt sigmoid sin sqrt "
    "tan tanh isfinite": unit,
    "abs ceil floor frac neg relu sign signbit square trunc gelu hardsigmoid mish relu6 selu silu "
    "softsign": x * 3,
    "logical_not": flags,
    "bitwise_not abs floor": whole,
}
BINARY = {
    "add subtract multiply div maximum minimum atan2": (x, y),
    "pow": (unit, row),
    "eq ne lt le gt ge logical_and logical_or logical_xor": (steps, steps[0]),
    "bitwise_and bitwise_or bitwise_xor add": (whole, shifts),
    "bitwise_and bitwise_xor add multiply": (flags, flags[0]),
}
WINDOW = "stride = array<i32: 2, 1>, dilation = 1 : i32"
CASES = [
    *[
        (name, [t], "", (getattr(torch, name, None) or getattr(F, name))(t))
        for names, t in UNARY.items()
        for name in names.split()
    ],
    *[
        (name, list(pair), "", getattr(torch, name)(*pair))
        for names, pair in BINARY.items()
        for name in names.split()
    ],
    ("cbrt", [unit], "", unit ** (1 / 3)),
    ("gt", [steps, row], "", (steps > row).float()),
    ("eq", [whole, steps], "", (whole == steps).bfloat16()),
    ("div", [whole, shifts], "", torch.div(whole, shifts, rounding_mode="trunc")),
    ("div", [whole, shifts], "", whole / shifts),
    ("remainder", [whole, shifts], "", torch.fmod(whole, shifts)),
    ("logical_left_shift", [whole, shifts], "", whole << shifts),
    ("right_shift", [whole, shifts], "", whole >> shifts),
    ("logical_right_shift", [whole, shifts], "", (whole.long() % 2**32 >> shifts).int()),
    ("where", [steps, unit, row], "", torch.where(steps != 0, unit, row)),
    ("gelu", [x], 'approximate = "tanh"', F.gelu(x, approximate="tanh")),
    ("leaky_relu", [x], "parameter = 2.000000e-01 : f32", F.leaky_relu(x, 0.2)),
    ("clamp_scalar", [whole], "min = -2 : i32, max = 0x7F800000 : f32", whole.clamp(-2)),
    ("clamp", [x], "min = -0.5 : f32, max = 0.25 : f32", x.clamp(-0.5, 0.25)),
    ("clamp_tensor", [x, y, row], "", x.clamp(y, row)),
    ("typecast", [x * 9], "conservative_folding = false", (x * 9).int()),
    ("bitcast_convert", [x], "", x.view(torch.int32)),
    ("dropout", [x], "prob = 0.0 : f32, scale = 2.0 : f32", x * 2),
    ("sum", [x], "dim_arg = [-1 : i32, 1 : i32], keep_dim = false", x.sum((1, 3))),
    ("sum", [x], "keep_dim = true", x.sum((0, 1, 2, 3), True)),
    ("sum", [x], "dim_arg = [], keep_dim = false", x),
    ("sum", [flags], "dim_arg = [1 : i32], keep_dim = false", flags.sum(1).int()),
    ("mean", [x], "dim = -2 : si32, keep_dim = true", x.mean(-2, True)),
    ("prod", [unit], "dim_arg = [0 : i32], keep_dim = true", unit.prod(0, True)),
    ("max", [x], "dim_arg = [0 : i32, 2 : i32], keep_dim = false", x.amax((0, 2))),
    ("min", [whole], "keep_dim = false", whole.min()),
    ("reduce_and", [flags], "dim_arg = [0 : i32], keep_dim = false", flags.all(0)),
    ("reduce_or", [steps], "dim_arg = [0 : i32], keep_dim = false", (steps != 0).any(0).float()),
    ("argmax", [x], "dim_arg = [2 : i32], keep_dim = false", x.argmax(2)),
    ("argmax", [x], "dim_arg = [2, 3], keep_dim = false", x.flatten(2).argmax(2).int()),
    ("cumsum", [x], "dim = -2 : i64", x.cumsum(2)),
    ("cumprod", [x], "dim = 2 : i64", x.cumprod(2)),
    ("cummax", [x], "dim = 2 : i64", x.cummax(2).values),
    ("cummin", [x], "dim = -1 : i64", x.cummin(-1).values),
    ("searchsorted", [ints(1, 3, 3, 8), ints([3, 0], [9, 4])], "right = true",
     ints([3, 0], [4, 3])),
    ("sort", [x], "dim = 1 : si32, descending = true", tuple(x.sort(1, True))),
    ("topk", [x], "k = 3 : i32, largest = false", tuple(x.topk(3, largest=False))),
    ("global_avg_pool2d", [x], "", x.mean((1, 2), True)),
    ("constant", [], "value = dense<[[1, -2], [3, 4]]> : tensor<2x2xsi32>", ints([1, -2], [3, 4])),
    ("full", [], "shape = array<i32: 2, 3>, fill_value = 1.5 : f32", torch.full((2, 3), 1.5)),
    ("zeros", [], "shape = array<i32: 2>", ints(0, 0)),
    ("ones", [], "shape = array<i32: 2>", torch.ones(2)),
    ("arange", [], "start = 7 : si64, end = 0 : si64, step = -3 : si64, arange_dimension = 0",
     ints([7, 7], [4, 4], [1, 1])),
    ("get_dimension_size", [x], "dimension = 2 : i32", ints(6)[0]),
    ("reshape", [x], "shape = [8 : i32, -1 : i32]", x.reshape(8, -1)),
    ("squeeze", [y], "dim = -2 : si32", y[:, 0]),
    ("unsqueeze", [y], "dim = -1 : si32", y[..., None]),
    ("transpose", [x], "dim0 = -3 : si32, dim1 = 3 : si32", x.transpose(1, 3)),
    ("permute", [x], "permutation = array<i64: 2, 0, 3, 1>", x.permute(2, 0, 3, 1)),
    ("rearrange", [x], 'pattern = "a b c d -> (c a) d b"', x.permute(2, 0, 3, 1).flatten(0, 1)),
    ("broadcast", [y], "broadcast_dimensions = array<i64: 1, 3, 1>", y.expand(4, 3, 8)),
    ("repeat", [y], "repeat_dimensions = array<i64: 2, 3, 1>", y.repeat(2, 3, 1)),
    ("repeat_interleave", [y], "repeats = 2 : ui32, dim = 0 : si32", y.repeat_interleave(2, 0)),
    ("concat", [unit, matrix, steps], "dim = -2 : si32", torch.cat([unit, matrix, steps])),
    ("reverse", [x], "dimensions = array<i64: 3, 1>", x.flip(1, 3)),
    ("pad", [unit], "padding = array<i32: 1, 0, -1, 2>, value = 5.0 : f32",
     F.pad(unit, (-1, 2, 1, 0), value=5)),
    ("slice_static", [matrix], "begins = [1, -7], ends = [-1, 8], step = [1, 3]",
     matrix[1:-1, 1::3]),
    ("slice", [row], "begins = [7], ends = [0], step = [-3]", row[[7, 4, 1]]),
    ("slice_dynamic", [matrix, ints(1, -6), ints(3, 8)], "step = [1, 2]", matrix[1:3, 2::2]),
    ("index", [x], "dim = 3 : i32, begin = 1 : i32, end = 7 : i32, step = 2 : i32", x[..., 1:7:2]),
    ("index_select", [row], "dim = 0, begin = 1, length = 2, stride = 3", row[[1, 2, 4, 5, 7]]),
    ("select", [row], "dim = -1, begin = 1, length = 2, stride = 3",
     F.pad(row[[1, 2, 4, 5, 7]], (0, 1))),
    ("concatenate_heads", [x], "", x.transpose(1, 2).flatten(2)),
    ("split_query_key_value_and_split_heads", [x[0]],
     "num_heads = 2 : ui32, num_kv_heads = 1 : ui32, transpose_key = true",
     (heads(x[0, ..., :4]), heads(x[0, ..., 4:6]).mT, heads(x[0, ..., 6:]))),
    ("embedding", [places, matrix], "", matrix[places]),
    ("embedding_backward", [places[0, :3], matrix, unit], "",
     torch.zeros(5, 8).index_add(0, places[0, :3], unit)),
    ("gather", [matrix, places], "dim = 0 : i32", matrix.gather(0, places.long())),
    ("gather", [matrix, ints([9, 1], [2, 0])],
     "offset_dims = array<i64: 0, 2>, collapsed_slice_dims = array<i64>, index_vector_dim = 1, "
     "start_index_map = array<i64: 1, 0>, slice_sizes = array<i64: 2, 3>",
     torch.stack([matrix[1:3, 5:8], matrix[0:2, 2:5]], 1)),
    ("scatter", [matrix, places, unit[:2]],
     "dim = 0 : i32, scatter_reduce_type = #ttcore.reduce_type<sum>",
     matrix.scatter_add(0, places.long(), unit[:2])),
    ("matmul", [x, matrix], "transpose_a = false, transpose_b = true", x @ matrix.T),
    ("matmul", [unit, steps], "transpose_a = true", unit.T @ steps),
    ("linear", [x, matrix, matrix[:, 0]], "transpose_b = true", F.linear(x, matrix, matrix[:, 0])),
    ("dot_general", [x, y],
     "batch_dims_lhs = array<i64: 1>, batch_dims_rhs = array<i64: 0>, "
     "contract_dims_lhs = array<i64: 3>, contract_dims_rhs = array<i64: 2>",
     torch.einsum("abcd,bed->bace", x, y)),
    ("softmax", [x], "dimension = -3 : si32", x.softmax(1)),
    ("layer_norm", [x, row], "normalized_shape = array<i64: 8>, "
     "operandSegmentSizes = array<i32: 1, 0, 1>", F.layer_norm(x, (8,), None, row)),
    ("rms_norm", [x, x[0, 0]], "normalized_shape = array<i64: 6, 8>, epsilon = 0.5 : f32",
     F.rms_norm(x, (6, 8), x[0, 0], 0.5)),
    *[
        (name, [x, four, -four, four / 2, four], "dimension = 1 : i32, epsilon = 0.5 : f32",
         F.batch_norm(x, four / 2, four, four, -four, eps=0.5))
        for name in ("batch_norm_inference", "batch_norm")
    ],
    ("group_norm", [x, row, -row], "num_groups = 2, operandSegmentSizes = array<i32: 1, 0, 1, 1>",
     channels_last(F.group_norm, x, 2, row, -row, 1e-12)),
    ("scaled_dot_product_attention", [x, keys, values], "", attend(x, is_causal=True)),
    ("scaled_dot_product_attention", [x, keys, values, x[:1, :1, :, :6]],
     "is_causal = false, scale = 0.5 : f32", attend(x, attn_mask=x[:1, :1, :, :6], scale=0.5)),
    ("scaled_dot_product_attention", [x, keys, values], "sliding_window_size = 2 : ui32",
     attend(x, attn_mask=(back >= 0) & (back < 2))),
    ("scaled_dot_product_attention_decode", [x[None, :, :, 0], keys, values, ints(1, 4)],
     "operandSegmentSizes = array<i32: 1, 1, 1, 0, 1, 0>",
     attend(x[:, :, :1], attn_mask=back[[1, 4], None, None] >= 0)[None, :, :, 0]),
    ("conv1d", [x[0], filters[..., 0]],
     "stride = 2 : i32, padding = array<i32: 2, 0>, dilation = 1 : i32, groups = 2 : i32",
     channels_last(F.conv1d, F.pad(x[0], (0, 0, 2, 0)), filters[..., 0], stride=2, groups=2)),
    ("conv2d", [x, filters, row[:6].reshape(1, 1, 1, 6)],
     f"{WINDOW}, padding = array<i32: 1, 2>, groups = 2 : i32",
     channels_last(F.conv2d, x, filters, row[:6], (2, 1), (1, 2), groups=2)),
    ("conv2d", [x, filters], f"{WINDOW}, padding = array<i32: 0, 1, 2, 3>, groups = 1 : i32, "
     "channel_dim = 1, height_dim = 2, width_dim = 3",
     F.conv2d(F.pad(x, (1, 3, 0, 2)), filters, stride=(2, 1))),
    ("conv3d", [volume, volume.reshape(10, 3, 2, 3, 2)], "stride = 1, padding = 1, groups = 1",
     channels_last(F.conv3d, volume, volume.reshape(10, 3, 2, 3, 2), padding=1)),
    ("conv_transpose2d", [x[..., :6], filters],
     f"{WINDOW}, padding = 1 : i32, output_padding = array<i32: 1, 0>, groups = 1 : i32",
     channels_last(F.conv_transpose2d, x[..., :6], filters, None, (2, 1), 1, (1, 0))),
    ("max_pool2d", [x], f"{WINDOW}, kernel = 3 : i32, padding = 1 : i32, ceil_mode = true",
     channels_last(F.max_pool2d, x, 3, (2, 1), 1, ceil_mode=True)),
    ("avg_pool2d", [x], f"{WINDOW}, kernel = 3 : i32, padding = 1 : i32, ceil_mode = true",
     channels_last(F.avg_pool2d, x, 3, (2, 1), 1, ceil_mode=True)),
    ("upsample2d", [x], 'scale_factor = array<i32: 2, 3>, mode = "bilinear"',
     channels_last(F.interpolate, x, None, (2, 3), "bilinear")),
]  # fmt: skip


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize(("name", "operands", "attrs", "results"), CASES, ids=[c[0] for c in CASES])
def test_an_op_computes_what_torch_does(name, operands, attrs, results, level):
    results = results if isinstance(results, tuple) else (results,)
    arrays = [as_array(operand) for operand in operands]
    text = one_op(name, arrays, [as_array(result) for result in results], attrs)
    exe = ttweave.compile(text, frontend="ttir", opt_level=level)
    for got, expected in zip(exe.run(*arrays), results, strict=True):
        assert_same(got, expected)
    assert ttweave.compile(exe.ttir, frontend="ttir", opt_level=level).ttir == exe.ttir


def test_no_op_goes_untested():
    elsewhere = {"assert", "check_divisor", "check_index", "dealloc", "print"}
    elsewhere |= {name for name in TTIR if "cache" in name}
    elsewhere |= {name.removeprefix("ttir.") for name in MESH_OPS}
    built_in = {name for name in TTIR if "." not in name}  # an extension's op has its dialect
    assert {case[0] for case in CASES} | elsewhere == built_in
