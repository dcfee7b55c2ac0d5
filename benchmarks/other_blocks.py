"""Blocks of other networks and sizes, to which the estimate is not fitted.

They are written as those of the shared `blocks.py` are, and need its folder on the path. Images
come and go as NHWC, as they do between the layers of a compiled network.
"""

from functools import partial

import jax
import jax.numpy as jnp
from blocks import encoder_layer, half, rotate, whole
from jax import lax
from models import attend, dense, heads, layer_norm, rms_norm


def channels_last(block):
    def wrapped(w, *images, **sizes):
        result = block(w, *(x.transpose(0, 3, 1, 2) for x in images), **sizes)
        return result.transpose(0, 2, 3, 1) if result.ndim == 4 else result

    return wrapped


def conv(w, x, width, size, stride=1, groups=1):
    """Its batch norm is already folded, which spares the simulator that work."""
    kernel, edges = w(width, x.shape[1] // groups, size, size), [(size // 2, size // 2)] * 2
    x = lax.conv_general_dilated(x, kernel, (stride, stride), edges, feature_group_count=groups)
    return x + w(width)[:, None, None]


def mlp(w, x, tanh=False):
    hidden = dense(w, layer_norm(w, x), 4 * x.shape[-1])
    return x + dense(w, jax.nn.gelu(hidden, approximate=tanh), x.shape[-1])


def pre_norm_layer(w, x, causal=False):
    """A layer of a ViT, of Whisper's encoder or of GPT-2."""
    h, (_, tokens, width) = layer_norm(w, x), x.shape
    q, k, v = (heads(dense(w, h, width), width // 64) for _ in range(3))
    keep = jnp.tri(tokens, dtype=bool) if causal else None
    return mlp(w, x + dense(w, attend(q, k, v, keep), width), tanh=causal)


def patches(w, image):
    x = lax.conv_general_dilated(image, w(768, 3, 16, 16), (16, 16), "VALID")
    return x.reshape(len(x), 768, -1).swapaxes(1, 2) + w(196, 768)


def whisper_front(w, mel):
    for stride in (1, 2):
        mel = lax.conv_general_dilated(mel, w(384, mel.shape[1], 3), (stride,), [(1, 1)])
        mel = jax.nn.gelu(mel + w(384)[:, None], approximate=False)
    return mel.swapaxes(1, 2)


def llama_layer(w, x, cos, sin, *cache, key_heads, inner):
    """Over a prompt, or for one token with keys, values and a position."""
    h, width = rms_norm(w, x), x.shape[-1]
    q, k, v = (heads(dense(w, h, n * 64, False), n) for n in (width // 64, key_heads, key_heads))
    q, k, keep = rotate(q, cos, sin), rotate(k, cos, sin), jnp.tri(x.shape[1], dtype=bool)
    if cache:
        place = (0, 0, cache[2][0], 0)
        k, v = (lax.dynamic_update_slice(cache[n], new, place) for n, new in enumerate((k, v)))
        keep = jnp.arange(k.shape[2]) <= cache[2]
    x += dense(w, attend(q, k, v, keep), width, False)
    h = rms_norm(w, x)
    gated = jax.nn.silu(dense(w, h, inner, False)) * dense(w, h, inner, False)
    x += dense(w, gated, width, False)
    return (x, k, v) if cache else x


@channels_last
def inverted_residual(w, x, width, stride=1):
    inner = 6 * x.shape[1]
    h = jax.nn.relu6(conv(w, x, inner, 1))
    h = conv(w, jax.nn.relu6(conv(w, h, inner, 3, stride, inner)), width, 1)
    return x + h if h.shape == x.shape else h


@channels_last
def mobilenet_head(w, x):
    return dense(w, jax.nn.relu6(conv(w, x, 1280, 1)).mean((2, 3)), 1000)


def double_conv(w, x, width):
    return jax.nn.relu(conv(w, jax.nn.relu(conv(w, x, width, 3)), width, 3))


@channels_last
def unet_down(w, x):
    x = double_conv(w, x, 2 * x.shape[1])
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")


@channels_last
def unet_up(w, x, skip):
    x = jnp.concatenate([x.repeat(2, 2).repeat(2, 3), skip], 1)
    return double_conv(w, x, skip.shape[1])


@channels_last
def bottleneck(w, x):
    h = jax.nn.relu(conv(w, x, x.shape[1] // 4, 1))
    return jax.nn.relu(x + conv(w, jax.nn.relu(conv(w, h, h.shape[1], 3)), x.shape[1], 1))


@channels_last
def basic_block(w, x):
    h = jax.nn.relu(conv(w, x, x.shape[1], 3))
    return jax.nn.relu(x + conv(w, h, x.shape[1], 3))


def llama(batch, tokens, width, key_heads, inner, cached=0):
    inputs = [half(batch, tokens, width), half(tokens, 64), half(tokens, 64)]
    cache = [*[half(batch, key_heads, cached, 64)] * 2, whole(1)] if cached else []
    return partial(llama_layer, key_heads=key_heads, inner=inner), inputs + cache


BLOCKS = {
    "vit_base_b1": (pre_norm_layer, [half(1, 197, 768)]),
    "vit_small_b3": (pre_norm_layer, [half(3, 197, 384)]),
    "vit_large_mlp": (mlp, [half(1, 257, 1024)]),
    "vit_patches_b2": (patches, [half(2, 3, 224, 224)]),
    "mobilenet_56_b2": (partial(inverted_residual, width=24), [half(2, 56, 56, 24)]),
    "mobilenet_28_b4": (partial(inverted_residual, width=64, stride=2), [half(4, 28, 28, 32)]),
    "mobilenet_14_b8": (partial(inverted_residual, width=96), [half(8, 14, 14, 96)]),
    "mobilenet_head_b8": (mobilenet_head, [half(8, 7, 7, 320)]),
    "unet_down": (unet_down, [half(1, 64, 64, 64)]),
    "unet_deep": (unet_down, [half(1, 16, 16, 256)]),
    "unet_up": (unet_up, [half(1, 32, 32, 128), half(1, 64, 64, 64)]),
    "whisper_front": (whisper_front, [half(1, 80, 3000)]),
    "whisper_tiny_layer": (pre_norm_layer, [half(1, 1500, 384)]),
    "whisper_base_mlp": (mlp, [half(1, 1500, 512)]),
    "gpt2_prompt_384": (partial(pre_norm_layer, causal=True), [half(1, 384, 768)]),
    "smollm_prompt_1024": llama(1, 1024, 576, 3, 1536),
    "qwen_prompt_200": llama(1, 200, 896, 2, 4864),
    "qwen_decode_b3": llama(3, 1, 896, 2, 4864, cached=2048),
    "smollm_decode_b5": llama(5, 1, 960, 5, 2560, cached=1024),
    "bert_b3": (encoder_layer, [half(3, 96, 768), whole(3, 96)]),
    "resnet50_28_b5": (bottleneck, [half(5, 28, 28, 512)]),
    "resnet50_7_b7": (bottleneck, [half(7, 7, 7, 2048)]),
    "resnet18_56_b3": (basic_block, [half(3, 56, 56, 64)]),
}
