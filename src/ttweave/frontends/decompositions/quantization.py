"""Linear quantisation: real = (stored - zero point) * scale."""

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import F32, I32, DType


def spread(parameter: Value, x: Value, axis: int, block: int = 0) -> Value:
    """A scale or zero point, shaped to broadcast against `x`. It is one number, one for each
    index of `axis`, or one for each `block` of them."""
    if parameter.size == 1:
        return tt.reshape(parameter, ())
    if not block:
        vector = tt.channel_vector(parameter, x, axis)
        require(
            parameter.shape == (x.shape[axis],), "expected one number a channel", parameter.type
        )
        return vector
    size = x.shape[tt.axis_of(axis, x.rank)]
    fits = parameter.rank == x.rank and block > 0 and parameter.shape[axis] == -(-size // block)
    require(fits, f"expected one number for each block of {block}", parameter.type, x.type)
    return tt.slice_axis(tt.repeat(parameter, min(block, size), axis), axis, 0, size)


def centred(stored: Value, zero: Value | None) -> Value:
    """stored - zero, exactly, as int32."""
    return tt.cast(stored, I32) - tt.cast(zero, I32) if zero else tt.cast(stored, I32)


def dequantize(stored: Value, scale: Value, zero: Value | None = None) -> Value:
    """In float32. Scale and zero point broadcast."""
    if stored.dtype.is_integer and stored.dtype.bits > 16:
        stored, zero = centred(stored, zero), None
    steps = tt.cast(stored, F32) - tt.cast(zero, F32) if zero else tt.cast(stored, F32)
    return steps * tt.cast(scale, F32)


def to_stored(
    steps: Value, zero: Value | None, dtype: DType, bounds: tuple[float, float] | None = None
) -> Value:
    """Rounds real / scale, ties to even, adds the zero point, and saturates to `bounds`, which
    are by default those of `dtype`."""
    steps = tt.round_half_even(tt.widened(steps))
    steps = steps + tt.cast(zero, steps.dtype) if zero else steps
    return tt.cast(tt.clamp(steps, *bounds) if bounds else steps, dtype)


def unpack_bits(packed: Value, bits: int) -> Value:
    """Splits each byte of the last axis into fields of `bits`, low bits first."""
    require(bits in (1, 2, 4, 8), "packed fields take 1, 2, 4 or 8 bits", bits)
    if bits == 8:
        return packed
    fields = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return tt.reshape(tt.stack(fields, -1), (*packed.shape[:-1], packed.shape[-1] * len(fields)))
