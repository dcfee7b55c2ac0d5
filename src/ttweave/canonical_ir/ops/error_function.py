"""erf, erfc and gelu for NumPy arrays, which NumPy lacks."""

import math
from functools import cache
from typing import Any

import numpy as np

from ttweave.canonical_ir.types import Array

_BLOCK = 1 << 15  # elements; small enough that a block's many passes stay in the cache


@cache
def tail_polynomial() -> Array:
    """Fits log(erfc(z) * exp(z * z) / t), with t = 2 / (2 + z), which is smooth over all z >= 0."""

    def target(t: float) -> float:
        z = 2 / t - 2
        return math.log(math.erfc(z) / t) + z * z

    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(target), 9, domain=[0.15, 1])
    return np.asarray(fit.convert(kind=np.polynomial.Polynomial).coef[::-1], np.float32)


def _tail(z: Array) -> Any:
    """erfc of float32 z >= 0."""
    t = 2 / (2 + z)
    first, *rest = tail_polynomial()
    total = t * first
    for coefficient in rest[:-1]:
        total += coefficient
        total *= t
    total += rest[-1]
    total -= z * z
    return np.exp(total, out=total) * t


def _in_blocks(function: Any, x: Array) -> Array:
    flat = x.reshape(-1)
    result = np.empty_like(flat)
    for start in range(0, flat.size, _BLOCK):
        result[start : start + _BLOCK] = function(flat[start : start + _BLOCK])
    return result.reshape(x.shape)


def erfc(x: Array) -> Any:
    if x.dtype == np.float64:
        return np.vectorize(math.erfc, otypes=[float])(x)

    def block(z: Array) -> Any:
        tail = _tail(np.abs(z))
        return np.where(z < 0, 2 - tail, tail)

    return _in_blocks(block, x)


def erf(x: Array) -> Any:
    if x.dtype == np.float64:
        return np.vectorize(math.erf, otypes=[float])(x)

    def block(z: Array) -> Any:
        square, series = z * z, np.zeros_like(z)
        for n in range(6, -1, -1):  # near zero, 1 - erfc would cancel
            term = 2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1))
            series = series * square + term
        return np.where(square < 0.36, series * z, np.copysign(1 - _tail(np.abs(z)), z))

    return _in_blocks(block, x)


def gelu(x: Array) -> Any:
    if x.dtype == np.float64:
        return x * erfc(-x / math.sqrt(2)) / 2

    def block(z: Array) -> Any:
        size = np.minimum(np.abs(z), 20)
        return np.maximum(z, 0) - _tail(size * math.sqrt(0.5)) * size * 0.5

    return _in_blocks(block, x)
