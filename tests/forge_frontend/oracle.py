"""What each function of `forge.op` means, in Torch, and a stand-in that runs a module with them."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import torch
import torch.nn.functional as F


def pair(size):
    return (size, size) if isinstance(size, int) else tuple(size)


def truth(function):
    return lambda a, *rest: function(a, *rest).to(a.dtype)


def either_layout(function):
    def apply(x, *arguments, channel_last=False, **keywords):
        if not channel_last:
            return function(x, *arguments, **keywords)
        return function(x.movedim(-1, 1), *arguments, **keywords).movedim(1, -1)

    return apply


def select(x, dim, index, stride=0):
    begin, length = (index, 1) if isinstance(index, int) else index
    size, rows = x.shape[dim], x.movedim(dim, 0)
    places = [start + i for start in range(begin, size, stride or size) for i in range(length)]
    return torch.stack([rows[i] if i < size else rows[0] * 0 for i in places]).movedim(0, dim)


def index(x, dim, start, stop=None, stride=1):
    places = list(range(x.shape[dim]))
    places = [places[start]] if stop is None else places[start:stop:stride]
    return x.index_select(dim, torch.tensor(places, device=x.device))


def broadcast(x, dim, shape):
    sizes = [1] * (-dim - x.dim()) + list(x.shape)
    sizes[dim] = shape
    return x.expand(sizes)


def conv2d(x, weights, bias=None, stride=1, padding="same", dilation=1, groups=1):
    if isinstance(padding, list):
        top, left, bottom, right = padding
        x, padding = F.pad(x, (left, right, top, bottom)), 0
    bias = None if bias is None else bias.flatten()
    return F.conv2d(x, weights, bias, stride, padding, dilation, groups)


def conv2d_transpose(
    x, weights, bias=None, stride=1, padding="same", dilation=1, groups=1, output_padding=0
):
    padding = weights.shape[2] // 2 if padding == "same" else pair(padding)[:2]
    bias = None if bias is None else bias.flatten()
    return F.conv_transpose2d(x, weights, bias, stride, padding, output_padding, groups, dilation)


def pool_padding(x, kernel_size, padding, fill):
    """The input, and the even padding that is left for Torch."""
    if padding == "same":
        return x, [size // 2 for size in pair(kernel_size)]
    left, right, top, bottom = [padding] * 4 if isinstance(padding, int) else padding
    if (left, top) == (right, bottom):
        return x, (top, left)
    return F.pad(x, (left, right, top, bottom), value=fill), 0


def max_pool2d(x, kernel_size, stride=1, padding="same", dilation=1, ceil_mode=False):
    x, padding = pool_padding(x, kernel_size, padding, -torch.inf)
    return F.max_pool2d(x, kernel_size, stride, padding, dilation, ceil_mode)


def avg_pool2d(x, kernel_size, stride=1, padding="same", ceil_mode=False, count_include_pad=True):
    x, padding = pool_padding(x, kernel_size, padding, 0)
    return F.avg_pool2d(x, kernel_size, stride, padding, ceil_mode, count_include_pad)


def resize(x, sizes, mode="nearest", align_corners=False):
    return F.interpolate(x, sizes, mode=mode, align_corners=align_corners or None)


def fill_cache(cache, x, batch_offset=0):
    cache = cache.clone()
    cache[batch_offset : batch_offset + len(x), :, : x.shape[2]] = x
    return cache


def update_cache(cache, x, position, batch_offset=0):
    cache = cache.clone()
    for user in range(len(x)):
        cache[batch_offset + user, :, position[user]] = x[user, :, 0]
    return cache


def constant_pad(x, padding, value=0.0):
    edges = list(zip(padding[::2], padding[1::2], strict=True))
    return F.pad(x, [width for edge in reversed(edges) for width in edge], value=value)


MEANINGS = {
    "Abs": torch.abs, "Atan": torch.atan, "Cosine": torch.cos, "Erf": torch.erf, "Exp": torch.exp,
    "Log": torch.log, "Reciprocal": torch.reciprocal, "Relu": torch.relu, "Sine": torch.sin,
    "Sigmoid": torch.sigmoid, "Sqrt": torch.sqrt, "Tanh": torch.tanh, "Identity": torch.clone,
    "Add": torch.add, "Subtract": torch.sub, "Multiply": torch.mul, "Divide": torch.div,
    "Power": torch.pow, "Max": torch.maximum, "Min": torch.minimum, "Heaviside": torch.heaviside,
    "BitwiseAnd": torch.bitwise_and, "Remainder": torch.remainder, "Equal": truth(torch.eq),
    "NotEqual": truth(torch.ne), "Greater": truth(torch.gt), "GreaterEqual": truth(torch.ge),
    "Less": truth(torch.lt), "LessEqual": truth(torch.le), "LogicalAnd": truth(torch.logical_and),
    "LogicalNot": truth(torch.logical_not), "Pow": torch.pow, "Gelu": F.gelu, "Clip": torch.clamp,
    "Transpose": torch.transpose, "Reshape": torch.reshape, "Squeeze": torch.squeeze,
    "Unsqueeze": torch.unsqueeze, "RepeatInterleave": torch.repeat_interleave, "Select": select,
    "Index": index, "Broadcast": broadcast, "ConstantPad": constant_pad, "FillCache": fill_cache,
    "UpdateCache": update_cache, "PixelShuffle": torch.pixel_shuffle,
    "Resize2d": either_layout(resize),
    "Conv2d": either_layout(conv2d), "Conv2dTranspose": either_layout(conv2d_transpose),
    "MaxPool2d": either_layout(max_pool2d), "AvgPool2d": either_layout(avg_pool2d),
    "LeakyRelu": lambda x, alpha: F.leaky_relu(x, alpha),
    "Cast": lambda x, dtype: x.to(dtype),
    "Dropout": lambda x, p=0.5, training=True, seed=0: F.dropout(x, p, training),
    "Constant": lambda constant: torch.tensor([constant]),
    "Where": lambda condition, x, y: torch.where(condition != 0, x, y),
    "AdvIndex": lambda x, index, dim=0: x.index_select(dim, index.flatten().long()),
    "IndexCopy": lambda x, index, value, dim: x.index_copy(dim, index.long(), value),
    "Embedding": lambda index, table: F.embedding(index.long(), table),
    "Matmul": lambda a, b, bias=None: a @ b if bias is None else a @ b + bias,
    "ReduceSum": lambda x, dim, keep_dim=True: x.sum(dim, bool(keep_dim), dtype=x.dtype),
    "ReduceAvg": lambda x, dim, keep_dim=True: x.mean(dim, keep_dim),
    "ReduceMax": lambda x, dim, keep_dim=True: x.amax(dim, keep_dim),
    "Argmax": lambda x, dim=None, keep_dim=False: x.argmax(dim, keep_dim).int(),
    "CumSum": lambda x, dim: x.cumsum(dim, dtype=x.dtype),
    "Softmax": lambda x, dim, stable=True: x.softmax(dim),
    "LogSoftmax": lambda x, dim, stable=True: x.log_softmax(dim),
    "Layernorm": lambda x, weights, bias, dim=-1, epsilon=1e-5: F.layer_norm(
        x, x.shape[-1:], weights.flatten(), bias.flatten(), epsilon
    ),
    "Batchnorm": lambda x, weights, bias, mean, var, epsilon=1e-5: F.batch_norm(
        x, mean, var, weights, bias, eps=epsilon
    ),
    "Concatenate": lambda *parts, axis: torch.cat(parts, axis),
    "Stack": lambda *parts, axis: torch.stack(parts, axis),
    "Repeat": lambda x, repeats: x.repeat(repeats),
    "Pad": either_layout(lambda x, pad, mode="constant", value=0.0: F.pad(x, pad, mode, value)),
    "MaxPool1d": lambda x, stride=1, **rest: F.max_pool1d(x, stride=stride, **rest),
    "AvgPool1d": lambda x, kernel_size, stride, padding, **rest: F.avg_pool1d(
        x, kernel_size, stride, padding[0], **rest
    ),
    "Resize1d": either_layout(lambda x, size, **rest: resize(x, size, **rest)),
    "Upsample2d": either_layout(
        lambda x, scale_factor, mode="nearest": F.interpolate(x, None, scale_factor, mode)
    ),
}  # fmt: skip


def unnamed(meaning):
    return lambda name, *arguments, **keywords: meaning(*arguments, **keywords)


forge = SimpleNamespace(
    op=SimpleNamespace(**{name: unnamed(meaning) for name, meaning in MEANINGS.items()}),
    DataFormat=SimpleNamespace(Float32=torch.float32, Float16_b=torch.bfloat16, Int32=torch.int32),
    Parameter=lambda *shape, requires_grad=True, dev_data_format: (shape, dev_data_format),
)


class ForgeModule:
    """`declared` has each parameter's shape and type, and the caller fills in `values`."""

    def __init__(self, name):
        self.declared, self.values = {}, {}
        self.get_parameter = self.get_constant = self.values.__getitem__
        self.add_parameter = self.declared.__setitem__

    def add_constant(self, name, shape, dtype):
        self.declared[name] = shape, dtype


def evaluate(source, **names):
    return eval(source, {"forge": forge, "torch": torch, **names})


def instantiate(source, name):
    scope = {"forge": forge, "torch": torch, "ForgeModule": ForgeModule}
    exec(source, scope)
    return scope[name](name)


def as_array(tensor):
    if tensor.dtype is torch.bfloat16:
        return tensor.detach().float().numpy().astype(ml_dtypes.bfloat16)
    return tensor.detach().numpy()


def assert_same(got, expected):
    """Floats may differ by rounding, measured against the largest value."""
    expected = as_array(expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(got, expected)
        return
    got, wide = got.astype(np.float32), expected.astype(np.float32)
    tolerance = 1e-5 if expected.dtype == np.float32 else 2**-7
    scale = np.abs(wide[np.isfinite(wide)]).max(initial=0)
    np.testing.assert_allclose(got, wide, rtol=tolerance, atol=tolerance * scale)
