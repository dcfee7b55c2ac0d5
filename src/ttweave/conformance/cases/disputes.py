"""The cases in which the frameworks compute different functions, so that one TTIR would be wrong
for some of them. The tests hold an input for each on which the frameworks' own results differ."""

import jax
import numpy as np

_INDICES = "JAX wraps and clamps an index that is out of range, ONNX wraps it, and Torch refuses it"
_BY_ZERO = "an integer divisor of zero gives a value in JAX, and an error in Torch"

DISPUTES = {
    "sign": "the sign of NaN is NaN in JAX and ONNX, and 0 in Torch and by comparisons",
    "divide_int": "the ONNX exporter divides in float32, which is inexact past 2^24",
    "floor_divide_int": _BY_ZERO,
    "fmod_int": _BY_ZERO,
    "remainder": "the ONNX exporter writes x - floor(x / y) * y, which rounds",
    "atan2": "the ONNX exporter's formula gives -pi for atan2(0, -1), and 0 for NaN",
    "cast_float32_to_int8": "out of range, JAX saturates and Torch wraps",
    "top_k": "a negative NaN is the smallest in JAX, and the largest in Torch",
    "embedding": _INDICES,
    "gather": _INDICES,
    "write_row": _INDICES,
    "resize_bilinear": "JAX multiplies by a matrix, so that one infinity spoils the whole image",
    "attention_bias": "a query that sees no key gives zeros in Torch, and NaN in JAX",
}
if not np.isnan(jax.nn.soft_sign(np.inf)):
    DISPUTES["softsign"] = "of infinity it is 1 in this version of JAX, and NaN in Torch"
