"""Special functions that TT-NN has no kernel for, to about float32 accuracy."""

import functools
import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import integer_type

_SHIFT = 8  # steps of a recurrence, after which an asymptotic series is accurate
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66)  # B2, B4, ...


def in_float32(function: Callable[..., Value]) -> Callable[..., Value]:
    """Computes a formula on half floats in float32, and rounds once."""

    @functools.wraps(function)
    def widened(*operands: Value) -> Value:
        return tt.cast(function(*map(tt.widened, operands)), operands[-1].dtype)

    return widened


def exp2(x: Value) -> Value:
    return tt.power(2, x)


@in_float32
def log2(x: Value) -> Value:
    return tt.log(x) / math.log(2)


@in_float32
def fused_multiply_add(a: Value, b: Value, c: Value) -> Value:
    """a * b + c, with what the product and the sum each lose to rounding added back."""
    product = a * b
    total = product + c
    part = total - product
    lost = (product - (total - part)) + (c - part) + tt.product_error(a, b)
    return tt.where(tt.isfinite(lost), total + lost, total)


@functools.cache
def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    return [float(c) for c in np.polynomial.chebyshev.cheb2poly(series.coef)[::-1]]


def _fitted(
    x: Value, function: Callable[[float], float], low: float, high: float, degree: int
) -> Value:
    """The polynomial that interpolates `function` at the Chebyshev points of [low, high]."""
    centred = (x - (low + high) / 2) * (2 / (high - low))
    return tt.polynomial(centred, _fit(function, low, high, degree))


def copysign(x: Value, sign: Value) -> Value:
    return tt.where(tt.signbit(sign), -tt.abs(x), tt.abs(x))


@in_float32
def cosh(x: Value) -> Value:
    return tt.exp(x - math.log(2)) + tt.exp(-math.log(2) - x)


@in_float32
def sinh(x: Value) -> Value:
    near_zero = (tt.expm1(x) - tt.expm1(-x)) * 0.5
    return tt.where(tt.abs(x) < 10, near_zero, tt.exp(x - math.log(2)) - tt.exp(-math.log(2) - x))


@in_float32
def acosh(x: Value) -> Value:
    root = tt.sqrt(x - 1)
    return tt.where(x < 1e18, tt.log1p(root * (root + tt.sqrt(x + 1))), tt.log(x) + math.log(2))


@in_float32
def atanh(x: Value) -> Value:
    return (tt.log1p(x) - tt.log1p(-x)) * 0.5


def softplus(x: Value) -> Value:
    return tt.maximum(x, 0) + tt.log1p(tt.exp(-tt.abs(x)))


def _erfinv_ratio(root: float) -> float:
    """erfinv(x) / x, where root = sqrt(-log(1 - x * x))."""
    x = math.sqrt(-math.expm1(-root * root))
    return -NormalDist().inv_cdf(math.exp(-root * root) / (1 + x) / 2) / math.sqrt(2) / x


@in_float32
def erfinv(x: Value) -> Value:
    root = tt.sqrt(tt.abs(tt.log((1 - x) * (1 + x))))
    inner = _fitted(root, _erfinv_ratio, 0, 2, 11)
    ratio = tt.where(root < 2, inner, _fitted(root, _erfinv_ratio, 2, 4.1, 10))
    return tt.where(tt.equal(tt.abs(x), 1), math.inf, ratio) * x


def _is_pole(x: Value) -> Value:
    return (x <= 0) & tt.equal(x, tt.floor(x))


def _half_turns(x: Value) -> Value:
    """pi * x, less the nearest multiple of pi."""
    return (x - tt.floor(x + 0.5)) * math.pi


def _log_gamma_ratio(z: float) -> float:
    return math.lgamma(z) / ((z - 1) * (z - 2))


@in_float32
def lgamma(x: Value) -> Value:
    z = tt.where(x < 0.5, 1 - x, x)
    # The fit keeps the zeros at 1 and 2, where Stirling's series would cancel.
    roots = (z - 1) * (z - 2)
    small = tt.where(
        z < 2.5,
        _fitted(z, _log_gamma_ratio, 0.5, 2.5, 15),
        _fitted(z, _log_gamma_ratio, 2.5, 8, 11),
    )
    inverse = tt.reciprocal(z)
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI[:3], 1)]
    stirling = (z - 0.5) * (tt.log(z) - 1) + (0.5 * math.log(2 * math.pi) - 0.5)
    stirling += tt.polynomial(inverse * inverse, terms[::-1]) * inverse
    direct = tt.where(z < 8, small * roots, stirling)
    reflected = math.log(math.pi) - tt.log(tt.abs(tt.sin(_half_turns(x)))) - direct
    return tt.where(tt.isinf(x), math.inf, tt.where(x < 0.5, reflected, direct))


@in_float32
def digamma(x: Value) -> Value:
    z = tt.where(x < 0, 1 - x, x)
    inverse = tt.reciprocal(z + _SHIFT)
    terms = [b / (2 * k) for k, b in enumerate(_BERNOULLI[:3], 1)]
    total = tt.log(z + _SHIFT) - inverse * 0.5 - tt.polynomial(inverse * inverse, [*terms[::-1], 0])
    for step in range(_SHIFT):
        total -= tt.reciprocal(z + step)
    total = tt.where(x < 0, total - tt.reciprocal(tt.tan(_half_turns(x))) * math.pi, total)
    return tt.where(_is_pole(x), math.nan, total)


@in_float32
def zeta(s: Value, q: Value) -> Value:
    """Hurwitz's zeta function, by the Euler-Maclaurin formula."""
    far = q + _SHIFT
    inverse = tt.reciprocal(far)
    tail, rising = far / (s - 1) + 0.5, s * inverse
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        tail += rising * (bernoulli / math.factorial(2 * k))
        rising *= (s + (2 * k - 1)) * (s + 2 * k) * inverse * inverse
    total = tail * tt.power(far, -s)
    for step in range(_SHIFT):
        total += tt.power(q + step, -s)
    total = tt.where(
        _is_pole(q),
        tt.where(tt.equal(tt.fmod(s, 2), 0), tt.full_like(s, math.inf), math.nan),
        total,
    )
    return tt.where(tt.equal(s, 1), math.inf, tt.where(s < 1, math.nan, total))


@in_float32
def polygamma(n: Value, x: Value) -> Value:
    higher = (tt.fmod(n, 2) * 2 - 1) * tt.exp(lgamma(n + 1)) * zeta(n + 1, x)
    total = tt.where(tt.equal(n, 0), digamma(x), higher)
    return tt.where((n < 0) | tt.not_equal(n, tt.floor(n)), math.nan, total)


def _i1e(x: float) -> float:
    angles = (np.arange(4096) + 0.5) * math.pi / 4096
    return float(np.mean(np.exp(x * (np.cos(angles) - 1)) * np.cos(angles)))


def _i1e_near(t: float) -> float:
    """i1e(x) / x, where t = 1 / (x + 4)."""
    return _i1e(1 / t - 4) / (1 / t - 4)


def _i1e_far(t: float) -> float:
    """i1e(x) * sqrt(x), where t = 1 / x."""
    return _i1e(1 / t) / math.sqrt(t)


@in_float32
def bessel_i1e(x: Value) -> Value:
    size = tt.abs(x)
    near = _fitted(tt.reciprocal(size + 4), _i1e_near, 1 / 12, 1 / 4, 11) * x
    far = _fitted(tt.reciprocal(size), _i1e_far, 0, 1 / 8, 6) * tt.rsqrt(size)
    return tt.where(size <= 8, near, tt.where(x < 0, -far, far))


def next_after(x: Value, toward: Value) -> Value:
    kind = integer_type(x.dtype.bits)
    bits = tt.bitcast(x, kind)
    stepped = tt.where((x < toward) ^ (bits < 0), bits + 1, bits - 1)
    from_zero = (tt.bitcast(toward, kind) & kind.lowest) | 1
    result = tt.bitcast(tt.where(tt.equal(x, 0), from_zero, stepped), x.dtype)
    result = tt.where(tt.equal(x, toward), toward, result)
    return tt.where(tt.isnan(x) | tt.isnan(toward), math.nan, result)
