"""Products, softmax and normalisation."""

from collections.abc import Callable

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.frontends.decompositions import norms
from ttweave.frontends.decompositions.einsum import einsum
from ttweave.frontends.decompositions.pooling import sum_pool
from ttweave.frontends.onnx.converters.indexing import positions
from ttweave.frontends.onnx.converters.shapes import flatten
from ttweave.frontends.onnx.converters.windows import check_window, p_norm
from ttweave.frontends.onnx.registry import Call, converts, one_of
from ttweave.frontends.onnx.tensors import element_type


def scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


@converts("MatMul")
def matmul(a: Value, b: Value) -> Value:
    return tt.matmul(a, b)


@converts("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    require(b.rank == 2, "B must be a matrix", b.type)
    a = tt.transpose(a) if transA and a.rank > 1 else a
    product = tt.matmul(a, tt.transpose(b) if transB else b)
    return scaled(product, alpha) + scaled(c, beta) if c and beta else scaled(product, alpha)


@converts("Einsum")
def einstein_sum(*operands: Value, equation: str) -> Value:
    return einsum(equation, operands)


def _hardmax(x: Value, axis: int) -> Value:
    if not x.size:
        return x
    return tt.cast(tt.equal(tt.argmax(x, axis, keep=True), positions(x, axis)), x.dtype)


def _register_softmax(op: str, function: Callable[[Value, int], Value]) -> None:
    @converts(op)
    def over_trailing_axes(x: Value, *, axis: int = 1) -> Value:
        if tt.axis_of(axis, x.rank) == x.rank - 1:
            return function(x, -1)
        return tt.reshape(function(flatten(x, axis=axis), -1), x.shape)

    @converts(op, since=13)
    def over_one_axis(x: Value, *, axis: int = -1) -> Value:
        return function(x, axis)


_register_softmax("Softmax", tt.softmax)
_register_softmax(
    "LogSoftmax", lambda x, axis: tt.cast(tt.log_softmax(tt.widened(x), axis), x.dtype)
)
_register_softmax("Hardmax", _hardmax)


def _moments(x: Value, axes: tt.Axes) -> tuple[Value, Value]:
    mean = tt.mean(x, axes, keep=True)
    return mean, tt.mean((x - mean) * (x - mean), axes, keep=True)


@converts("BatchNormalization")
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> tuple[Value, ...]:
    # Without `spatial`, each activation has its own statistics.
    rows = x if spatial and x.rank > 1 else flatten(x)
    if not training_mode:
        return (tt.reshape(norms.batch_norm(rows, mean, variance, scale, bias, epsilon), x.shape),)
    seen = [tt.reshape(m, [-1]) for m in _moments(tt.widened(rows), [0, *range(2, rows.rank)])]
    running = [
        old * momentum + tt.cast(new, old.dtype) * (1 - momentum)
        for old, new in zip((mean, variance), seen, strict=True)
    ]
    return tt.reshape(
        norms.batch_norm(rows, seen[0], seen[1], scale, bias, epsilon), x.shape
    ), *running


@converts("InstanceNormalization")
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return norms.group_norm(x, x.shape[1], scale, bias, epsilon)


@converts("GroupNormalization")
def group_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    call: Call,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    require(num_groups > 0 and x.shape[1] % num_groups == 0, "groups must divide channels", x.type)
    if call.opset < 21:  # one scale and bias for each group
        scale, bias = (tt.repeat(v, x.shape[1] // v.size, 0) for v in (scale, bias))
    return norms.group_norm(x, num_groups, scale, bias, epsilon)


@converts("LayerNormalization")
def layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    call: Call,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Value, ...]:
    result = tt.layer_norm(x, scale, bias, epsilon, axis)
    if not (call.wants(1) or call.wants(2)):
        return (result,)
    axes = range(tt.axis_of(axis, x.rank), x.rank)
    mean, variance = _moments(tt.cast(x, element_type(stash_type)), axes)
    return result, mean, tt.rsqrt(variance + epsilon)


@converts("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    """The second name is onnxruntime's, which puts it in ONNX's domain."""
    return tt.cast(tt.rms_norm(x, None, epsilon, axis), scale.dtype) * scale


@converts("LpNormalization")
def lp_normalization(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    one_of("p", p, 1, 2)
    norm = p_norm(x, p, lambda terms: tt.sum(terms, axis, keep=True))
    return tt.cast(tt.widened(x) / tt.where(tt.equal(norm, 0), 1, norm), x.dtype)


@converts("LRN")
def local_response_normalization(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    check_window([size])
    wide, ones, rest = tt.widened(x), [1] * x.rank, x.rank - 2
    edges = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * rest]
    energy = sum_pool(wide * wide, [1, size, *[1] * rest], ones, edges, ones)
    return tt.cast(wide / tt.power(energy * (alpha / size) + bias, beta), x.dtype)
