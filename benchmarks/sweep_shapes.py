"""The shapes to which the estimates are fitted. They are written as the blocks of the shared
`blocks.py` are, and need its folder on the path. None is one of `other_blocks.py`."""

from functools import partial

import blocks
import jax
import jax.numpy as jnp
from blocks import half, single, whole
from jax import lax
from models import attend, dense, heads, layer_norm, rms_norm
from other_blocks import channels_last, conv

from ttweave.device_ir.program import BFLOAT16, DRAM, FLOAT32, L1, Spec
from ttweave.lowering.selection.table import PRECISE

_PRODUCT = {"transpose_a": False, "transpose_b": False, "compute_config": PRECISE}


def matmuls(w, x, layers):
    """A layer is a width, whether it has a bias, and its activation."""
    for width, bias, activation in layers:
        x = dense(w, x, width, bias)
        x = activation(x) if activation else x
    return x


@channels_last
def convolutions(w, x, layers):
    """A layer is a width, a window and a stride. A width of 0 is depthwise, and of None a pool."""
    for width, size, stride in layers:
        if width is None:
            edges = [(0, 0), (0, 0), *[((size - 1) // 2,) * 2] * 2]
            window, strides = (1, 1, size, size), (1, 1, stride, stride)
            x = lax.reduce_window(x, -jnp.inf, lax.max, window, strides, edges)
        else:
            x = conv(w, x, width or x.shape[1], size, stride, 1 if width else x.shape[1])
            x = jax.nn.relu(x) if width else jax.nn.relu6(x)
    return x


def attention(w, x, head, causal):
    q, k, v = (heads(t, t.shape[-1] // head) for t in jnp.split(x, 3, -1))
    return attend(q, k, v, jnp.tri(x.shape[1], dtype=bool) if causal else None)


def norms(w, x, y):
    """Matmuls use the results, since a norm that is returned would be widened to keep its NaNs."""
    return dense(w, layer_norm(w, x), 32, False), dense(w, rms_norm(w, y), 32, False)


def gated(w, x, inner):
    h = jax.nn.silu(dense(w, x, inner, False)) * dense(w, x, inner, False)
    return x + dense(w, h, x.shape[-1], False)


def regions(_, x, y):
    h = x.astype(y.dtype)
    return jnp.where(h < 1, h * h, 2), jax.nn.softmax(y), jnp.sin(y) / y, y.max(-1), y.cumsum(-1)


def lookups(w, tokens, x):
    return w(4000, 512)[tokens], x.argmax(-1), *lax.top_k(x, 8), x[:, tokens[0]]


def first_layer(w, image, size, stride):
    kernel, edges = w(96, 3, size, size), "VALID" if size == stride else "SAME"
    return lax.conv_general_dilated(image, kernel, (stride, stride), edges).mean((2, 3))


def _matmuls(shape, *layers):
    return partial(matmuls, layers=layers), [half(*shape)]


def _convolutions(shape, *layers):
    return partial(convolutions, layers=layers), [half(*shape)]


GELU, SILU, RELU, RELU6 = (
    partial(jax.nn.gelu, approximate=False),
    *(jax.nn.silu, jax.nn.relu, jax.nn.relu6),
)
SHARED = ["resnet_blocks", "resnet_stem", "next_token", "top_tokens"]
SHAPES = {name: blocks.BLOCKS[name] for name in SHARED} | {
    "matmuls of few rows": _matmuls((2, 640), (3200, 0, SILU), (704, 0, None), (96, 1, None)),
    "matmuls of some rows": _matmuls((160, 512), (2560, 1, GELU), (640, 1, None), (1280, 0, SILU)),
    "matmuls of many rows": _matmuls((2, 600, 256), (1024, 1, GELU), (320, 1, jax.nn.gelu)),
    "narrow matmuls": _matmuls((9000, 16), (96, 1, RELU6), (40, 1, None), (200, 0, RELU)),
    "large images": _convolutions((1, 96, 96, 32), (64, 3, 1), (None, 2, 2), (96, 3, 1)),
    "small images": _convolutions((3, 10, 10, 384), (384, 3, 1), (256, 3, 2), (128, 1, 1)),
    "middling images": _convolutions((2, 24, 24, 96), (192, 1, 1), (192, 3, 1), (None, 3, 2)),
    "depthwise": _convolutions((3, 20, 20, 64), (384, 1, 1), (0, 3, 1), (96, 1, 1), (0, 5, 2)),
    "one convolution": _convolutions((1, 40, 72, 160), (224, 3, 1)),
    "one row": _convolutions((1, 1, 2000, 128), (160, 3, 1), (160, 5, 2)),
    "wide pools": _convolutions((2, 44, 44, 96), (128, 3, 1), (None, 3, 1), (None, 2, 2)),
    "thin images": _convolutions((4, 64, 80, 32), (32, 3, 1), (48, 3, 2)),
    "float32": (partial(matmuls, layers=[(640, 1, RELU), (256, 0, None)]), [single(300, 512)]),
    "patches": (partial(first_layer, size=4, stride=4), [half(1, 3, 160, 160)]),
    "regions": (regions, [half(700, 1024), single(900, 640)]),
    "lookups": (lookups, [whole(2, 96), half(16, 6000)]),
    "short attention": (partial(attention, head=64, causal=False), [half(2, 150, 3 * 512)]),
    "causal attention": (partial(attention, head=128, causal=True), [half(1, 256, 3 * 1024)]),
    "long attention": (partial(attention, head=64, causal=False), [half(1, 640, 3 * 256)]),
    "gated, for a few tokens": (partial(gated, inner=2816), [half(4, 1024)]),
    "gated, for a prompt": (partial(gated, inner=1280), [half(700, 448)]),
    "norms": (norms, [half(2400, 320), half(64, 1280)]),
}


def _call(name, shapes, storage=BFLOAT16, memory=L1, **attrs):
    """A shape in a list is row-major. The last one is the result's."""
    *inputs, result = (Spec(tuple(s), storage, isinstance(s, tuple), memory) for s in shapes)
    return name, inputs, result, attrs


def _slice(shape, *begins):
    result = tuple(size - begin for size, begin in zip(shape, begins, strict=True))
    return _call("slice_static", [shape, result], begins=begins, ends=shape, step=(1,) * len(shape))


def _permute(shape, *order):
    return _call("permute", [shape, tuple(shape[axis] for axis in order)], permutation=order)


def _reshape(shape, *result):
    return _call("reshape", [shape, result], shape=result)


def _reduction(name, shape, axis):
    result = (*shape[:axis], 1, *shape[axis + 1 :])
    return _call(name, [shape, result], dim_arg=(axis,), keep_dim=True, compute_config=PRECISE)


WIDE, HEADS = (1300, 1024), (2, 10, 200, 128)
FUNCTIONS = "relu", "silu", "gelu", "exp", "tanh", "sigmoid"
CALLS = {
    "elementwise": [
        *(_call(name, [WIDE] * 2) for name in FUNCTIONS),
        *(_call(name, [WIDE] * 3) for name in ("add", "multiply")),
        _call("add", [(200, 768)] * 3, memory=DRAM),
        _call("add", [WIDE, (1, 1024), WIDE]),
        _call("multiply", [WIDE, (1300, 1), WIDE]),
        _call("add", [WIDE] * 3, FLOAT32),
    ],
    "movement": [
        _permute((2, 96, 20, 20), 0, 2, 3, 1),
        _permute((1, 60, 64, 160), 0, 3, 1, 2),
        _permute(HEADS, 0, 2, 1, 3),
        _permute(HEADS, 0, 1, 3, 2),
        _reshape((2, 96, 20, 20), 2, 96, 400),
        _reshape(HEADS, 2000, 256),
        _slice(HEADS, 0, 0, 0, 32),
        _slice(HEADS, 0, 0, 3, 0),
        _call("concat", [HEADS, HEADS, (2, 10, 200, 256)], dim=3),
        _call("concat", [(4, 1, 512), (4, 150, 512), (4, 151, 512)], dim=1),
        _call("repeat", [(2, 10, 1, 128), HEADS], repeat_dims=(1, 1, 200, 1)),
        _call("to_layout", [(6000, 96), [6000, 96]]),
        _call("to_layout", [[5120, 256], (5120, 256)]),
    ],
    "reductions": [
        _reduction("mean", (2, 1024, 256), 1),
        _reduction("sum", (6, 100, 700), 2),
        _reduction("max", (40, 96, 320), 1),
        _call("matmul", [(12, 200, 64), (12, 64, 160), (12, 200, 160)], **_PRODUCT),
    ],
}
"""Single calls of TT-NN, since lowering would fuse them or use a kernel of our own."""
