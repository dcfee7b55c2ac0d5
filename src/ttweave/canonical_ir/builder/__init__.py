"""NumPy-like functions that build canonical TTIR: `from ttweave.canonical_ir import builder as tt`.

Frontends and rewrites go through these, so that each meaning gets one spelling.
"""

from ttweave.canonical_ir.builder.indexing import (
    linear_index, put, put_along_axis, put_at, take, take_along_axis, take_at, take_regular,
    wrap_index,
)  # fmt: skip
from ttweave.canonical_ir.builder.neural import (
    Edges, attention, channel_vector, conv2d, layer_norm, log_softmax, matmul, max_pool2d,
    reduce_windows, rms_norm, softmax, window_taps,
)  # fmt: skip
from ttweave.canonical_ir.builder.pointwise import (
    abs, acos, asin, asinh, atan, atan2, bitcast, cast, cbrt, ceil, clamp, cos, equal, erf, erfc,
    exp, expm1, floor, floor_by_signs, floor_divide, fmod, full, full_like, gelu, hardsigmoid, iota,
    isfinite, isinf, isnan, log, log1p, maximum, minimum, mod, not_equal, polynomial, power,
    product_error, reciprocal, relu, relu6, round_half_away, round_half_even, rsqrt, sigmoid, sign,
    signbit, silu, sin, sqrt, tan, tanh, trunc, where, widened,
)  # fmt: skip
from ttweave.canonical_ir.builder.reductions import (
    Axes, Combiner, all, any, argmax, argmin, count, cumsum, max, mean, min, prod, reduce_with,
    scan, sort, sum, top_k,
)  # fmt: skip
from ttweave.canonical_ir.builder.shapes import (
    axes_of, axis_of, broadcast_shapes, broadcast_to, concat, flip, inverse, moveaxis, narrow_like,
    overwrite, pad, pad_axis, permute, repeat, reshape, slice_axis, slice_box, split, squeeze,
    stack, tile, transpose, unbroadcast, unsqueeze,
)  # fmt: skip
