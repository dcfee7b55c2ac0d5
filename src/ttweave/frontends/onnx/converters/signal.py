"""Fourier transforms, as products with their matrices, and the mel filter bank."""

import numpy as np

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import I32
from ttweave.frontends.onnx.registry import Call, converts
from ttweave.frontends.onnx.tensors import MAX_COMPUTED, check_shape, element_type


@converts("DFT")
def dft(
    x: Value,
    dft_length: int | None = None,
    axis: int | None = None,
    *,
    call: Call,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    """The last axis holds the real part, and may hold the imaginary one."""
    axis = tt.axis_of((1 if call.opset < 20 else -2) if axis is None else axis, x.rank)
    require(axis < x.rank - 1 and x.shape[-1] in (1, 2), "not a signal along this axis", x.type)
    size, parts, to_real = x.shape[axis], x.shape[-1], inverse and onesided
    length = (2 * (size - 1) if to_real else size) if dft_length is None else dft_length
    require(length > 0, "the length must be positive", length)
    read = min(size, length // 2 + 1 if to_real else length)
    written = length // 2 + 1 if onesided and not inverse else length
    check_shape([read, written, 4], MAX_COMPUTED)
    angles = np.outer(np.arange(read), np.arange(written)) % length * (2 * np.pi / length)
    basis = np.exp(1j * angles) / length if inverse else np.exp(-1j * angles)
    if to_real:  # each bin but the first and the middle one also stands for its mirror image
        basis[1 : (length + 1) // 2] *= 2
    rows = np.stack([basis, 1j * basis][:parts], 1)
    matrix = np.stack([rows.real] if to_real else [rows.real, rows.imag], -1)
    signal = tt.widened(tt.moveaxis(tt.slice_axis(x, axis, 0, read), axis, -2))
    weights = x.graph.weight("dft", matrix.reshape(read * parts, -1).astype(signal.dtype.numpy))
    product = tt.matmul(tt.reshape(signal, (*signal.shape[:-2], read * parts)), weights)
    result = tt.reshape(product, (*signal.shape[:-2], *matrix.shape[2:]))
    return tt.cast(tt.moveaxis(result, -2, axis), x.dtype)


@converts("STFT")
def stft(
    signal: Value,
    frame_step: int,
    window: Value | None = None,
    frame_length: int | None = None,
    *,
    call: Call,
    onesided: int = 1,
) -> Value:
    signal = tt.unsqueeze(signal, -1) if signal.rank == 2 else signal
    _, size, _ = signal.shape
    length = frame_length or (window.size if window else size)
    require(frame_step > 0 and 0 < length <= size, "frames must fit the signal", frame_step, length)
    count = (size - length) // frame_step + 1
    check_shape([count, length], MAX_COMPUTED)
    places = np.arange(count)[:, None] * frame_step + np.arange(length)
    frames = tt.take(signal, signal.graph.constant(places, I32), 1)
    frames = frames * tt.reshape(window, (length, 1)) if window else frames
    return dft(frames, length, 2, call=call, onesided=onesided)


@converts("MelWeightMatrix")
def mel_weight_matrix(
    num_mel_bins: int,
    dft_length: int,
    sample_rate: int,
    lower_edge_hertz: float,
    upper_edge_hertz: float,
    *,
    call: Call,
    output_datatype: int = 1,
) -> Value:
    check_shape([dft_length // 2 + 1, num_mel_bins + 2], MAX_COMPUTED)
    fits = sample_rate > 0 and 0 <= lower_edge_hertz <= upper_edge_hertz <= sample_rate
    require(fits, "the edges must lie within the sample rate", lower_edge_hertz, upper_edge_hertz)
    # Evenly spaced mels are evenly spaced in this logarithm.
    low, high = np.log1p(np.array([lower_edge_hertz, upper_edge_hertz]) / 700)
    hertz = 700 * np.expm1(np.linspace(low, high, num_mel_bins + 2, endpoint=False))
    corners = (dft_length + 1) * hertz // sample_rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(dft_length // 2 + 1)[:, None]
    widths = np.maximum(np.where(bins < peak, peak - left, right - peak), 1)
    triangles = np.maximum(1 - np.abs(bins - peak) / widths, 0)
    return call.graph.constant(triangles.astype(element_type(output_datatype).numpy))
