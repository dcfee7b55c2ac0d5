"""The `com.microsoft` ops, against onnxruntime, which defines them."""

from functools import partial

import numpy as np
import pytest
from onnx_frontend.oracle import (
    Fixed,
    assert_agrees,
    assert_same,
    floats,
    integers,
    one_node,
    run_onnxruntime,
)

import ttweave

contrib = partial(one_node, domain="com.microsoft")
BATCH, TOKENS, HEADS, SIZE = 2, 5, 4, 16
HIDDEN = HEADS * SIZE
X, SKIP, OTHER = (floats(BATCH, TOKENS, HIDDEN, seed=seed) for seed in range(3))
GAMMA, BETA, BIAS = (Fixed(floats(HIDDEN, seed=seed)) for seed in range(3))
KEEP = np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
ANGLES = floats(12, SIZE // 2)
COS, SIN = Fixed(np.cos(ANGLES)), Fixed(np.sin(ANGLES))
BYTES, OTHER_BYTES = integers(0, 256, 2, 4, 6, dtype=np.uint8), integers(0, 99, 6, dtype=np.uint8)
SIGNED = Fixed(integers(-64, 64, 6, 3, dtype=np.int8))


def units(scale, zero):
    return Fixed(scale, np.float32), Fixed(zero, np.uint8)


FUSED = {
    "Gelu": contrib("Gelu", X),
    "BiasGelu": contrib("BiasGelu", X, BIAS),
    "FastGelu": contrib("FastGelu", X, BIAS),
    "QuickGelu": contrib("QuickGelu", X),
    "SkipLayerNormalization": contrib(
        "SkipLayerNormalization", X, SKIP, GAMMA, BETA, BIAS, outputs=["y", "", "", "sum"]
    ),
    "SkipSimplifiedLayerNormalization": contrib(
        "SkipSimplifiedLayerNormalization", X, SKIP, GAMMA, outputs=["y", "", "", "sum"]
    ),
    "SimplifiedLayerNormalization": one_node("SimplifiedLayerNormalization", X, GAMMA, epsilon=0.1),
    "EmbedLayerNormalization": contrib(
        "EmbedLayerNormalization", integers(0, 9, BATCH, TOKENS, dtype=np.int32), 1 - KEEP,
        *(Fixed(floats(rows, HIDDEN)) for rows in (9, 7, 2)), GAMMA, BETA, KEEP, outputs=3,
    ),
    "FusedMatMul": contrib("FusedMatMul", X, SKIP, alpha=0.25, transB=1),
    "FusedMatMul, batch moved": contrib(
        "FusedMatMul", floats(4, 2, 3), floats(2, 4, 5), transA=1, transBatchA=1
    ),
    "RotaryEmbedding": contrib("RotaryEmbedding", X, integers(0, 12, BATCH, TOKENS), COS, SIN),
    "RotaryEmbedding, from an offset": contrib(
        "RotaryEmbedding", floats(2, HEADS, TOKENS, SIZE), np.int64([3]), COS, SIN, interleaved=1
    ),
    "RotaryEmbedding, partial": contrib(
        "RotaryEmbedding", X, np.int64([0]), COS, SIN, num_heads=2, rotary_embedding_dim=SIZE
    ),
    "DynamicQuantizeMatMul": contrib(
        "DynamicQuantizeMatMul", floats(4, 6), SIGNED, Fixed(floats(3) / 50), None, Fixed(floats(3))
    ),
    "MatMulIntegerToFloat": contrib(
        "MatMulIntegerToFloat", BYTES, SIGNED, np.float32([0.1]), Fixed(floats(3)), np.uint8([7])
    ),
    "QGemm": contrib(
        "QGemm", BYTES[0], *units(0.01, 100), SIGNED, Fixed(0.02, np.float32), Fixed(0, np.int8),
        Fixed([5, -300, 9], np.int32), *units(0.037, 128),
    ),
    "QLinearAdd": contrib(
        "QLinearAdd", BYTES, *units(0.11, 9), OTHER_BYTES, *units(0.07, 3), *units(0.13, 20)
    ),
    "QLinearMul": contrib(
        "QLinearMul", BYTES, *units(0.11, 9), OTHER_BYTES, *units(0.07, 3), *units(0.93, 20)
    ),
    "QLinearGlobalAveragePool": contrib(
        "QLinearGlobalAveragePool", BYTES, *units(0.11, 9), *units(0.13, 20)
    ),
    "GatherBlockQuantized": contrib(
        "GatherBlockQuantized", Fixed(integers(0, 256, 7, 24, dtype=np.uint8)), np.int64([[6, -2]]),
        Fixed(floats(7, 3)), Fixed(integers(0, 256, 7, 2, dtype=np.uint8)), block_size=16,
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", FUSED.values(), ids=FUSED)
def test_fused_ops(case):
    assert_agrees(*case, tolerance=2e-5)


@pytest.mark.parametrize("zero_points", [None, "packed", "float"])
@pytest.mark.parametrize(("bits", "inner"), [(4, 48), (4, 40), (8, 40), (2, 64)])
def test_matmul_n_bits(bits, inner, zero_points):
    blocks, columns = -(-inner // 16), 6
    if zero_points == "float" and bits == 8:
        pytest.skip("onnxruntime has no such kernel to compare with")
    zeros = {
        "packed": Fixed(integers(0, 256, columns, -(-blocks * bits // 8), dtype=np.uint8)),
        "float": Fixed(floats(columns, blocks)),
    }
    packed = Fixed(integers(0, 256, columns, blocks, 2 * bits, dtype=np.uint8))
    operands = packed, Fixed(floats(columns, blocks) / 2**bits), zeros.get(zero_points), None
    attributes = {"K": inner, "N": columns, "bits": bits, "block_size": 16}
    case = contrib("MatMulNBits", floats(2, 3, inner), *operands, floats(columns), **attributes)
    assert_agrees(*case, tolerance=1e-4)


MASKS = {
    "none": None,
    "lengths": np.int32([3, 5]),
    "ones": KEEP,
    "by query": integers(0, 2, BATCH, TOKENS, TOKENS, dtype=np.int32)
    | np.eye(TOKENS, dtype=np.int32),
}
PROJECTION = Fixed(floats(HIDDEN, 3 * HIDDEN) / 8), Fixed(floats(3 * HIDDEN))
SCORE_BIAS = floats(1, HEADS, TOKENS, TOKENS)


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", [*MASKS.values(), np.int32([4, 5, 0, 0])], ids=[*MASKS, "ends"])
def test_attention(mask, causal):
    operands = X, *PROJECTION, mask, None, SCORE_BIAS
    assert_agrees(*contrib("Attention", *operands, num_heads=HEADS, unidirectional=causal))


def test_attention_with_left_padding_and_a_past():
    operands = X, *PROJECTION, np.int32([8, 7, 2, 0]), floats(2, BATCH, HEADS, 3, SIZE)
    assert_agrees(*contrib("Attention", *operands, num_heads=HEADS, unidirectional=1, outputs=2))


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_multi_head_attention(mask, causal):
    operands = X, SKIP, OTHER, PROJECTION[1], mask, SCORE_BIAS
    attributes = {"num_heads": HEADS, "unidirectional": causal, "scale": 0.2}
    assert_agrees(*contrib("MultiHeadAttention", *operands, **attributes))


def test_packed_multi_head_attention_is_the_separate_one():
    expected = run_onnxruntime(*contrib("MultiHeadAttention", X, SKIP, OTHER, num_heads=HEADS))
    heads = [x.reshape(BATCH, TOKENS, HEADS, SIZE) for x in (X, SKIP, OTHER)]
    for operands in ([np.stack(heads, 3)], [X, np.stack(heads[1:], 3)]):
        model, *inputs = contrib("MultiHeadAttention", *operands, num_heads=HEADS)
        assert_same(ttweave.compile(model).run(*inputs), expected)


def test_multi_head_attention_with_caches():
    past = [floats(BATCH, HEADS, 3, SIZE, seed=seed) for seed in range(2)]
    operands = X, SKIP, OTHER, PROJECTION[1], None, None, *past
    attributes = {"num_heads": HEADS, "unidirectional": 1}
    assert_agrees(*contrib("MultiHeadAttention", *operands, outputs=3, **attributes))
    assert_agrees(*contrib("MultiHeadAttention", X, *past, PROJECTION[1], num_heads=HEADS))


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "packed": True},
        {"local_window_size": 2},
        {"do_rotary": 1, "positions": True},
        {"softcap": 1.5, "scale": 0.4, "bias": True},
        {"smooth_softmax": 1},
        {"sink": True, "bias": True},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("tokens", "cached", "lengths"),
    [(5, 0, [5, 5]), (1, 6, [7, 4]), (3, 4, [7])],
    ids=["prompt", "ragged step", "second prompt"],
)
def test_group_query_attention(tokens, cached, lengths, attributes):
    attributes, batch, total = dict(attributes), len(lengths), max(lengths)
    qkv = [floats(batch, tokens, heads * SIZE, seed=i) for i, heads in enumerate([HEADS, 2, 2])]
    if attributes.pop("packed", False):
        qkv = [np.concatenate(qkv, -1), None, None]
    filled = np.arange(cached)[:, None] < (np.reshape(lengths, (-1, 1, 1, 1)) - tokens)
    past = [floats(batch, 2, cached, SIZE, seed=seed) * filled for seed in range(2)]
    operands = [*qkv, *past, np.int32(lengths) - 1, Fixed(total, np.int32)]
    operands += [COS, SIN] if "do_rotary" in attributes else [None, None]
    operands.append(integers(0, 7, batch, tokens) if attributes.pop("positions", False) else None)
    operands.append(floats(batch, 1, tokens, total) if attributes.pop("bias", False) else None)
    operands.append(floats(HEADS) if attributes.pop("sink", False) else None)
    attributes |= {"num_heads": HEADS, "kv_num_heads": 2}
    assert_agrees(*contrib("GroupQueryAttention", *operands, outputs=3, **attributes))
