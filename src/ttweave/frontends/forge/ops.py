"""Forge's graph ops, by type and with the graph's attributes. Modules and dumps both come here.

An op that means what a TTIR op means is that op's converter, which knows Forge's spellings.
"""

import math

from ttweave.canonical_ir import Graph, Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.ops.movement import replaced
from ttweave.canonical_ir.types import F32, DType, TensorType
from ttweave.frontends.decompositions.padding import extend
from ttweave.frontends.forge.formats import element_type
from ttweave.frontends.limits import MAX_TABLE, check_shape, within
from ttweave.frontends.ttir import origin
from ttweave.frontends.ttir.converter import Ints, Table
from ttweave.frontends.ttir.ops import TTIR, shapes, windows
from ttweave.frontends.ttir.ops.indexing import along
from ttweave.frontends.ttir.ops.promotion import alike, as_float, as_numbers

_SAME_NAME = """
    abs add argmax atan avg_pool2d bitwise_and conv2d cumsum embedding erf exp fill_cache gelu index
    leaky_relu log logical_and logical_not matmul max_pool2d maximum minimum multiply reciprocal
    repeat repeat_interleave reshape select sigmoid softmax sqrt squeeze subtract tanh transpose
    unsqueeze update_cache upsample2d where
"""
_RENAMED = {
    "batchnorm": "batch_norm_inference", "clip": "clamp_scalar", "concatenate": "concat",
    "constant_pad": "pad", "conv2d_transpose": "conv_transpose2d", "cosine": "cos",
    "divide": "div", "embedding_bw": "embedding_backward", "equal": "eq", "greater": "gt",
    "greater_equal": "ge", "less": "lt", "less_equal": "le", "not_equal": "ne", "power": "pow",
    "reduce_avg": "mean", "reduce_max": "max", "reduce_sum": "sum", "sine": "sin",
}  # fmt: skip

FORGE = Table({name: TTIR[name] for name in _SAME_NAME.split()})
FORGE.update({name: TTIR[ttir] for name, ttir in _RENAMED.items()}, remainder=origin.REMAINDER)
converts = FORGE.converts

PAD_MODES = ("constant", "replicate", "reflect")
_RESIZE_MODES = {0: "nearest", "nearest_neighbor": "nearest", 1: "linear"}


@converts("nop")
def nop(x: Value, *, unsqueeze: str | None = None, unsqueeze_dim: int | None = None) -> Value:
    """The attributes are notes for Forge's own passes."""
    return x


@converts("cast")
def cast(x: Value, *, result: TensorType | None, dtype: DType | str | int = "Float32") -> Value:
    return tt.cast(x, result.dtype if result else element_type(dtype))


@converts("constant")
def constant(*, graph: Graph, c: float, dtype: DType | str | int = F32) -> Value:
    return tt.full(graph, (1,), c, element_type(dtype))


@converts("relu")
def relu(x: Value, *, threshold: float = 0, mode: str = "min") -> Value:
    """In 2024 a threshold zeroed what lay below it ("min"), or capped the result ("max")."""
    require(mode in ("min", "max"), "relu's mode must be min or max", mode)
    (x,) = as_numbers(x, result=None)
    if mode == "max":
        return tt.relu(tt.minimum(x, threshold))
    return tt.where(x >= threshold, x, 0) if threshold else tt.relu(x)


@converts("pow")
def power(x: Value, *, result: TensorType | None, exponent: float) -> Value:
    """The exponent is a float32 whatever the type of `x`."""
    if result and result.dtype.is_integer and x.dtype.is_integer and exponent % 1 == 0:
        return tt.power(x, exponent)
    x = as_float(x, result)
    return tt.cast(tt.power(tt.widened(x), exponent), x.dtype)


@converts("heaviside")
def heaviside(x: Value, at_zero: Value) -> Value:
    x, at_zero = as_numbers(x, at_zero, result=None)
    return tt.where(tt.equal(x, 0), at_zero, tt.cast(x > 0, x.dtype))


@converts("dropout")
def dropout(x: Value, *, p: float = 0.5, training: bool = True, seed: int = 0) -> Value:
    require(not (training and p), "dropout is random when training; set training=False", f"p={p}")
    return x


@converts("log_softmax", dimension="dim")
def log_softmax(x: Value, *, dim: int, stable: bool = True) -> Value:
    x = as_float(x)
    return tt.cast(tt.log_softmax(tt.widened(x), dim), x.dtype)


@converts("softmax_bw", dimension="dim")
def softmax_backward(x: Value, y: Value, gradient: Value, *, dim: int) -> Value:
    y, gradient = alike(as_float(y), gradient)
    return (gradient - tt.sum(gradient * y, dim, keep=True)) * y


def _last_axis_rows(x: Value, dim: int, *affine: Value) -> list[Value]:
    require(tt.axis_of(dim, x.rank) == x.rank - 1, "layernorm is over the last axis only", dim)
    return [tt.reshape(row, x.shape[-1:]) for row in affine]


@converts("layernorm")
def layer_norm(x: Value, weight: Value, bias: Value, *, dim: int, epsilon: float) -> Value:
    weight, bias = _last_axis_rows(x, dim, weight, bias)
    return tt.layer_norm(as_float(x), weight, bias, epsilon)


@converts("layernorm_bw")
def layer_norm_backward(
    x: Value, weight: Value, bias: Value, gradient: Value, *, dim: int, epsilon: float, operand: int
) -> Value:
    """The gradient of the input, the weight or the bias: `operand` 0, 1 or 2."""
    require(operand in (0, 1, 2) and gradient.shape == x.shape, "no such gradient", operand)
    (row,) = _last_axis_rows(x, dim, weight)
    x, row, gradient = alike(tt.widened(as_float(x)), row, gradient)
    centred = x - tt.mean(x, -1, keep=True)
    scale = tt.rsqrt(tt.mean(centred * centred, -1, keep=True) + epsilon)
    normed = centred * scale
    if operand:
        total = tt.sum(gradient * normed if operand == 1 else gradient, range(x.rank - 1))
        return tt.reshape(total, (weight if operand == 1 else bias).shape)
    inner = gradient * row
    along = normed * tt.mean(inner * normed, -1, keep=True)
    return (inner - tt.mean(inner, -1, keep=True) - along) * scale


@converts("mask")
def mask(x: Value, index: Value, *, dim: int) -> Value:
    index = tt.reshape(index, (1,) * (x.rank - index.rank) + index.shape)
    operands = tt.full_like(x, 0), index, tt.full_like(index, 1, x.dtype)
    marked: Value = TTIR["scatter"](x.graph, operands, {"dim": dim})
    return marked


@converts("adv_index")
def advanced_index(x: Value, index: Value, *, dim: int = 0) -> Value:
    """`torch.index_select`: a matrix of indices is flattened, and the rank stays."""
    require(index.rank <= 2, "the indices must be a vector or a matrix", index.type)
    check_shape(replaced(x.shape, tt.axis_of(dim, x.rank), index.size))
    return tt.take(x, tt.reshape(along(x, index, dim), (index.size,)), dim)


@converts("index_copy")
def index_copy(x: Value, index: Value, update: Value, *, dim: int) -> Value:
    fits = update.shape == replaced(x.shape, tt.axis_of(dim, x.rank), index.size)
    require(fits, "the value needs a slice for each index", update.type, index.type, x.type)
    index = tt.reshape(along(x, index, dim), (index.size,))
    return tt.put(x, index, tt.cast(update, x.dtype), dim)


@converts("stack", axis="dim")
def stack(first: Value, *rest: Value, dim: int) -> Value:
    return tt.stack(alike(first, *rest), dim)


@converts("broadcast")
def broadcast(x: Value, *, dim: int, size: int, explicit_bcast: bool = False) -> Value:
    """Sets one axis to `size`, after adding axes in front if there is no such axis."""
    rank = dim + 1 if dim >= 0 else -dim
    shape = shapes.new_shape((1,) * min(rank - x.rank, 64) + x.shape)
    return tt.broadcast_to(x, shapes.new_shape(replaced(shape, tt.axis_of(dim, len(shape)), size)))


@converts("pixel_shuffle")
def pixel_shuffle(x: Value, *, upscale_factor: int) -> Value:
    factor = upscale_factor
    fits = x.rank >= 3 and x.size and factor > 0 and x.shape[-3] % factor**2 == 0
    require(fits, "the factor's square must divide the channels", factor, x.type)
    *batch, channels, height, width = x.shape
    channels //= factor**2
    blocks = tt.reshape(x, (math.prod(batch), channels, factor, factor, height, width))
    shuffled = tt.permute(blocks, (0, 1, 4, 2, 5, 3))
    return tt.reshape(shuffled, (*batch, channels, height * factor, width * factor))


@converts("pad")
def pad(
    x: Value, *, padding: Ints, mode: int | str = 0, value: float = 0, channel_last: bool = False
) -> Value:
    """Left, right, and then top, bottom: the last spatial axis comes first."""
    names: dict[int | str, str] = dict(enumerate(PAD_MODES))
    mode, last = names.get(mode, mode), x.rank - 2 if channel_last else x.rank - 1
    require(mode in PAD_MODES, f"the mode must be one of {', '.join(PAD_MODES)}", mode)
    fits = len(padding) in (2, 4) and len(padding) // 2 <= last + 1
    require(fits, "pad needs two widths, or four", list(padding), x.type)
    edges = {last - i: pair for i, pair in enumerate(zip(padding[::2], padding[1::2], strict=True))}
    pairs = [edges.get(axis, (0, 0)) for axis in range(x.rank)]
    if mode == "constant":
        return shapes.pad(x, padding=sum(pairs, ()), value=value)
    for axis, (low, high) in edges.items():
        within(max(abs(low), abs(high), x.shape[axis]), MAX_TABLE, "the padding, or its axis,")
        fits = x.shape[axis] > (max(low, high, 0) if mode == "reflect" else 0)
        require(fits, "the axis is too short for this padding", low, high, x.type)
    return extend(x, pairs, "edge" if mode == "replicate" else "reflect")


def _as_plane(x: Value) -> Value:
    require(x.rank == 3, "a 1-D pool takes batch x channels x length", x.type)
    return tt.unsqueeze(x, 2)


@converts("max_pool1d")
def max_pool1d(
    x: Value, *, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints = (1,),
    ceil_mode: bool = False,
) -> Value:  # fmt: skip
    (width,) = windows.per_axis("padding", padding, 1, 0)
    pooled = windows.max_pool2d(
        _as_plane(x), kernel=(1, *kernel_size), stride=(1, *stride), padding=(0, width),
        dilation=(1, *dilation), ceil_mode=ceil_mode, channel_last=False,
    )  # fmt: skip
    return tt.squeeze(pooled, 2)


@converts("avg_pool1d")
def avg_pool1d(
    x: Value, *, kernel_size: Ints, stride: Ints, padding_left: int, padding_right: int,
    dilation: Ints = (1,), ceil_mode: bool = False, count_include_pad: bool = True,
) -> Value:  # fmt: skip
    pooled = windows.avg_pool2d(
        _as_plane(x), kernel=(1, *kernel_size), stride=(1, *stride), dilation=(1, *dilation),
        padding=(0, padding_left, 0, padding_right), ceil_mode=ceil_mode,
        count_include_pad=count_include_pad, channel_last=False,
    )  # fmt: skip
    return tt.squeeze(pooled, 2)


@converts("resize1d resize2d", size="sizes", method="mode")
def resize(
    x: Value, *, sizes: Ints, mode: str | int = "nearest", align_corners: bool = False,
    channel_last: bool = False,
) -> Value:  # fmt: skip
    mode = _RESIZE_MODES.get(mode, str(mode))
    return windows.resized(x, sizes, mode, align_corners=align_corners, channel_last=channel_last)
