"""The fused and quantised ops that onnxruntime's optimisers leave in `com.microsoft`."""

import operator
from collections.abc import Callable

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import F32, I32, U8
from ttweave.frontends import checks
from ttweave.frontends.decompositions.quantization import dequantize, spread, to_stored, unpack_bits
from ttweave.frontends.onnx.converters import quantized
from ttweave.frontends.onnx.converters.elementwise import swish
from ttweave.frontends.onnx.converters.indexing import gather, positions
from ttweave.frontends.onnx.converters.neural import scaled
from ttweave.frontends.onnx.converters.quantized import held
from ttweave.frontends.onnx.registry import MICROSOFT, Call, Stored, converts, one_of
from ttweave.frontends.onnx.tensors import Narrow


def _biased(x: Value, bias: Value | None) -> Value:
    return x + bias if bias else x


@converts("Gelu", "BiasGelu", domain=MICROSOFT)
def gelu(x: Value, bias: Value | None = None) -> Value:
    return tt.gelu(_biased(x, bias))


@converts("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return tt.gelu(_biased(x, bias), "tanh")


@converts("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return swish(x, alpha=alpha)


def _skip_sum(x: Value, skip: Value, bias: Value | None) -> Value:
    """The bias goes on first, where it can join the product that made `x`."""
    return _biased(x, bias) + skip


@converts("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, None, None, Value]:
    total = _skip_sum(x, skip, bias)
    return tt.layer_norm(total, gamma, beta, epsilon), None, None, total


@converts("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_normalization(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> tuple[Value, None, None, Value]:
    total = _skip_sum(x, skip, bias)
    return tt.rms_norm(total, gamma, epsilon), None, None, total


@converts("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    input_ids: Value,
    segment_ids: Value | None,
    word_embedding: Value,
    position_embedding: Value,
    segment_embedding: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    call: Call,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Value, Value, Value]:
    total = checks.rows(word_embedding, input_ids)
    total += checks.rows(position_embedding, position_ids or positions(input_ids, 1))
    if segment_ids and segment_embedding:
        total += checks.rows(segment_embedding, segment_ids)
    lengths = (
        tt.count(tt.equal(mask, 1), 1) if mask else tt.full(call.graph, total.shape[:1], 0, I32)
    )
    return tt.layer_norm(total, gamma, beta, epsilon), lengths, total


@converts("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, transposed: int, batch_moved: int) -> Value:
        x = tt.moveaxis(x, 0, -2) if batch_moved else x
        return tt.transpose(x) if transposed and x.rank > 1 else x

    return scaled(
        tt.matmul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)), alpha
    )


@converts("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    a: Value,
    packed: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Value:
    """The weights are unpacked once, at load. `accuracy_level` only permits less precision."""
    one_of("weight_prepacked", weight_prepacked, 0)
    require(packed.dtype is U8 and min(K, N, block_size) > 0, "not packed weights", packed.type)
    blocks = -(-K // block_size)
    stored = unpack_bits(tt.reshape(packed, (N, -1)), bits)
    stored = tt.slice_axis(tt.reshape(stored, (N, blocks * block_size)), 1, 0, K)
    zero = tt.full(a.graph, (N, blocks), 2 ** (bits - 1), U8)
    if zero_points:
        zero = tt.reshape(zero_points, (N, -1))
        zero = tt.slice_axis(unpack_bits(zero, bits), 1, 0, blocks) if zero.dtype is U8 else zero
    scale, zero = (
        tt.take(table, checks.index(tt.slice_axis(g_idx, 0, 0, K), blocks), 1)
        if g_idx
        else spread(table, stored, 1, block_size)
        for table in (tt.reshape(scales, (N, blocks)), zero)
    )
    weight = tt.cast(dequantize(stored, scale, zero), a.dtype)
    return _biased(tt.matmul(a, tt.transpose(weight)), bias)


@converts("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    data: Stored,
    indices: Value,
    scales: Value,
    zero_points: Stored | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    stored, zero = held(data), zero_points and held(zero_points)
    if not isinstance(data, Narrow):
        stored = unpack_bits(stored, bits)
        zero = unpack_bits(zero, bits) if zero else tt.full_like(scales, 2 ** (bits - 1), U8)
        zero = tt.slice_axis(zero, -1, 0, scales.shape[-1])
    scale = spread(scales, stored, quantize_axis, block_size)
    table = dequantize(stored, scale, zero and spread(zero, stored, quantize_axis, block_size))
    return gather(tt.cast(table, scales.dtype), indices, axis=gather_axis)


@converts("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero_point: Value | None = None,
    b_zero_point: Value | None = None,
    bias: Value | None = None,
) -> Value:
    total = quantized.matmul_integer(a, b, a_zero_point, b_zero_point)
    real = dequantize(total, tt.widened(a_scale) * tt.widened(b_scale))
    return _biased(tt.cast(real, a_scale.dtype), bias)


@converts("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Value, b: Value, b_scale: Value, b_zero_point: Value | None = None, bias: Value | None = None
) -> Value:
    stored, scale, zero = quantized.dynamic_quantize_linear(a)
    return matmul_integer_to_float(stored, b, scale, b_scale, zero, b_zero_point, bias)


@converts("QGemm", domain=MICROSOFT)
def quantized_gemm(
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero_point: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a, b = tt.transpose(a) if transA else a, tt.transpose(b) if transB else b
    total = _biased(quantized.matmul_integer(a, b, a_zero_point, b_zero_point), c)
    scale = scaled(a_scale, alpha) * b_scale
    if y_scale and y_zero_point:
        return quantized.requantize(total, scale, y_scale, y_zero_point)
    return tt.cast(total, F32) * scale


def _register_quantized_binary(op: str, function: Callable[[Value, Value], Value]) -> None:
    @converts(op, domain=MICROSOFT)
    def convert(
        a: Value,
        a_scale: Value,
        a_zero_point: Value | None,
        b: Value,
        b_scale: Value,
        b_zero_point: Value | None,
        c_scale: Value,
        c_zero_point: Value | None = None,
    ) -> Value:
        real = function(dequantize(a, a_scale, a_zero_point), dequantize(b, b_scale, b_zero_point))
        return to_stored(real / c_scale, c_zero_point, a.dtype)


_register_quantized_binary("QLinearAdd", operator.add)
_register_quantized_binary("QLinearMul", operator.mul)


@converts("QLinearGlobalAveragePool", domain=MICROSOFT)
def quantized_global_average_pool(
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    *,
    channels_last: int = 0,
) -> Value:
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    mean = tt.mean(dequantize(x, x_scale, x_zero_point), axes, keep=True)
    return to_stored(mean / y_scale, y_zero_point, x.dtype)
