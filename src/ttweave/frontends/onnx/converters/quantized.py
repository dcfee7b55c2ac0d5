"""ONNX's quantised ops. Products of integers are exact, in int32."""

from typing import Unpack

from onnx import TensorProto

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import F32, U8
from ttweave.frontends.decompositions.quantization import centred, dequantize, spread, to_stored
from ttweave.frontends.onnx.converters.windows import ConvAttributes, conv
from ttweave.frontends.onnx.registry import MICROSOFT, Stored, converts
from ttweave.frontends.onnx.tensors import (
    Narrow,
    element_type,
    holder,
    integer_bounds,
    type_code,
    type_name,
)


def held(x: Stored) -> Value:
    return x.value if isinstance(x, Narrow) else x


@converts("QuantizeLinear", domain=MICROSOFT)
@converts("QuantizeLinear")
def quantize_linear(
    x: Value,
    scale: Stored,
    zero_point: Stored | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Stored:
    code = output_dtype or TensorProto.UINT8
    if zero_point:
        code = zero_point.code if isinstance(zero_point, Narrow) else type_code(zero_point.dtype)
    dtype = holder(code) or element_type(code)
    require(dtype.is_integer, "only quantising to integers is supported", type_name(code))
    working = element_type(precision) if precision else held(scale).dtype
    working = working if working.is_float and not isinstance(scale, Narrow) else F32
    steps = tt.cast(x, working) / tt.cast(spread(held(scale), x, axis, block_size), working)
    zero = spread(held(zero_point), x, axis, block_size) if zero_point else None
    if holder(code):
        return Narrow(to_stored(steps, zero, dtype, integer_bounds(code)), code)
    return to_stored(steps, zero, dtype)


@converts("DequantizeLinear", domain=MICROSOFT)
@converts("DequantizeLinear")
def dequantize_linear(
    x: Stored,
    scale: Stored,
    zero_point: Stored | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    stored = held(x)
    zero = spread(held(zero_point), stored, axis, block_size) if zero_point else None
    real = dequantize(stored, spread(held(scale), stored, axis, block_size), zero)
    default = F32 if isinstance(scale, Narrow) else scale.dtype
    return tt.cast(real, element_type(output_dtype) if output_dtype else default)


@converts("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value) -> tuple[Value, Value, Value]:
    low, high = tt.minimum(tt.min(x), 0), tt.maximum(tt.max(x), 0)
    scale = tt.where(tt.equal(low, high), 1, (high - low) / 255)
    zero = to_stored(-low / scale, None, U8)
    return to_stored(x / scale, zero, U8), scale, zero


def _by_row(parameter: Value) -> Value:
    """A left operand's scale or zero point: a vector has one number for each row."""
    if parameter.size == 1:
        return tt.reshape(parameter, ())
    return tt.unsqueeze(parameter, 1) if parameter.rank == 1 else parameter


def _by_column(parameter: Value) -> Value:
    return tt.reshape(parameter, ()) if parameter.size == 1 else parameter


@converts("MatMulInteger")
def matmul_integer(
    a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None
) -> Value:
    left = centred(a, a_zero_point and _by_row(a_zero_point))
    return tt.matmul(left, centred(b, b_zero_point and _by_column(b_zero_point)))


def requantize(total: Value, scale: Value, result_scale: Value, result_zero: Value) -> Value:
    """An int32 total in units of `scale`, in the result's units and type."""
    steps = tt.cast(total, F32) * (scale / _by_column(tt.widened(result_scale)))
    return to_stored(steps, _by_column(result_zero), result_zero.dtype)


@converts("QLinearMatMul")
def quantized_matmul(
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
) -> Value:
    scale = _by_row(tt.widened(a_scale)) * _by_column(tt.widened(b_scale))
    return requantize(
        matmul_integer(a, b, a_zero_point, b_zero_point), scale, y_scale, y_zero_point
    )


@converts("ConvInteger")
def conv_integer(
    x: Value,
    w: Value,
    x_zero_point: Value | None = None,
    w_zero_point: Value | None = None,
    **attributes: Unpack[ConvAttributes],
) -> Value:
    return conv(
        centred(x, x_zero_point and tt.reshape(x_zero_point, ())),
        centred(w, w_zero_point and spread(w_zero_point, w, 0)),
        **attributes,
    )


@converts("QLinearConv")
def quantized_conv(
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    w: Value,
    w_scale: Value,
    w_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    bias: Value | None = None,
    **attributes: Unpack[ConvAttributes],
) -> Value:
    total = conv_integer(x, w, x_zero_point, w_zero_point, **attributes)
    total = total + tt.channel_vector(bias, total, 1) if bias else total
    scale = tt.reshape(x_scale, ()) * spread(w_scale, total, 1)
    return requantize(total, scale, y_scale, y_zero_point)
