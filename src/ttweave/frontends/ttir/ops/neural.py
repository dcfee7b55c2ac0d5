"""Products, norms and attention."""

import math

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import I32, TensorType
from ttweave.frontends.decompositions import norms, products
from ttweave.frontends.limits import MAX_TABLE, check_shape, within
from ttweave.frontends.ttir.converter import Ints, converts
from ttweave.frontends.ttir.ops.promotion import alike, as_float, as_numbers


@converts("matmul", broadcasts=True)
def matmul(
    a: Value,
    b: Value,
    *,
    result: TensorType | None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Value:
    a, b = as_numbers(a, b, result=result)
    return tt.matmul(tt.transpose(a) if transpose_a else a, tt.transpose(b) if transpose_b else b)


@converts("linear")
def linear(
    a: Value,
    b: Value,
    bias: Value | None = None,
    *,
    result: TensorType,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Value:
    product = matmul(a, b, result=result, transpose_a=transpose_a, transpose_b=transpose_b)
    return product + tt.cast(bias, product.dtype) if bias else product


@converts("dot_general")
def dot_general(
    a: Value,
    b: Value,
    *,
    result: TensorType,
    batch_dims_lhs: Ints,
    contract_dims_lhs: Ints,
    batch_dims_rhs: Ints,
    contract_dims_rhs: Ints,
) -> Value:
    sizes = []
    for x, axes in (
        (a, batch_dims_lhs + contract_dims_lhs),
        (b, batch_dims_rhs + contract_dims_rhs),
    ):
        distinct = len(set(axes).intersection(range(x.rank))) == len(axes)
        require(distinct, "axes must be in range and distinct", list(axes), x.type)
        sizes.append([x.shape[axis] for axis in axes])
    fits = sizes[0] == sizes[1] and len(batch_dims_lhs) == len(batch_dims_rhs)
    require(fits, "the paired axes differ in size", a.type, b.type)
    a, b = as_numbers(a, b, result=result)
    contract, batch = (contract_dims_lhs, contract_dims_rhs), (batch_dims_lhs, batch_dims_rhs)
    return products.dot_general(a, b, contract, batch)


@converts("softmax", dim="dimension", stable="numericStable")
def softmax(x: Value, *, dimension: int, numericStable: bool = False) -> Value:
    """The stable form is always used; it has the same meaning."""
    return tt.softmax(as_float(x), dimension)


def _first_normalised_axis(x: Value, shape: Ints) -> int:
    fits = shape and x.shape[-len(shape) :] == shape
    require(fits, "normalized_shape must be the last axes", list(shape), x.type)
    return -len(shape)


@converts("layer_norm")
def layer_norm(
    x: Value,
    weight: Value | None = None,
    bias: Value | None = None,
    *,
    normalized_shape: Ints,
    epsilon: float = 1e-5,
) -> Value:
    axis = _first_normalised_axis(x, normalized_shape)
    return tt.layer_norm(as_float(x), weight, bias, epsilon, axis)


@converts("rms_norm")
def rms_norm(
    x: Value,
    weight: Value | None = None,
    bias: Value | None = None,
    *,
    normalized_shape: Ints,
    epsilon: float = 1e-5,
) -> Value:
    normed = tt.rms_norm(as_float(x), weight, epsilon, _first_normalised_axis(x, normalized_shape))
    return normed + tt.cast(bias, normed.dtype) if bias else normed


def _vectors(*values: Value) -> list[Value]:
    return [tt.reshape(as_float(value), (value.size,)) for value in values]


@converts("batch_norm_inference batch_norm")
def batch_norm(
    x: Value,
    weight: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    dimension: int = 1,
    training: bool = False,
) -> Value:
    require(not training, "export the model for inference", "training = true")
    weight, bias, mean, variance = _vectors(weight, bias, mean, variance)
    return norms.batch_norm(as_float(x), mean, variance, weight, bias, epsilon, dimension)


@converts("group_norm")
def group_norm(
    x: Value,
    tile_mask: Value | None = None,
    weight: Value | None = None,
    bias: Value | None = None,
    *,
    num_groups: int,
    epsilon: float = 1e-12,
    channel_dim: int = 3,
) -> Value:
    """The mask only tells TT-NN's kernel where the groups lie in its tiles."""
    x = tt.moveaxis(as_float(x), channel_dim, 1)
    fits = num_groups > 0 and x.shape[1] % num_groups == 0
    require(fits, "the channels must divide into the groups", x.type, num_groups)
    return tt.moveaxis(norms.group_norm(x, num_groups, weight, bias, epsilon), 1, channel_dim)


def check_scores(q: Value, k: Value) -> None:
    """Attention may need a mask for every pair of tokens."""
    within(max(q.shape[-2:-1] + k.shape[-2:-1], default=0), MAX_TABLE, "the count of tokens")
    check_shape(q.shape[:-1] + k.shape[-2:-1])


def _attend(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    sink: Value | None,
    scale: float | None,
    *,
    causal: bool = False,
) -> Value:
    require(not sink, "attention with a sink is not supported", sink and sink.type)
    fits = q.rank == k.rank == v.rank == 4 >= (mask or q).rank and q.size and k.size
    require(fits, "attention needs batch x heads x tokens x size", q.type, k.type, v.type)
    fits = k.shape[:3] == v.shape[:3] and q.shape[0] == k.shape[0] and not q.shape[1] % k.shape[1]
    require(fits, "query, key and value do not match", q.type, k.type, v.type)
    require(not (causal and mask), "causal attention takes no mask", mask and mask.type)
    check_scores(q, k)
    q, k, v = alike(as_float(q), k, v)
    mask = mask if not mask or mask.dtype.is_bool else tt.cast(mask, q.dtype)
    return tt.attention(q, k, v, mask, scale=scale, causal=causal)


def _positions(x: Value, axis: int, rank: int) -> Value:
    """The index of each of `x`'s tokens, along an axis of a tensor of that rank."""
    require(x.rank == 4, "attention needs rank 4", x.type)
    within(x.shape[2], MAX_TABLE, "the count of tokens")
    return tt.iota(x.graph, [x.shape[2] if each == axis else 1 for each in range(rank)], axis)


@converts("scaled_dot_product_attention")
def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    sink: Value | None = None,
    *,
    is_causal: bool = True,
    scale: float | None = None,
    sliding_window_size: int | None = None,
    replaces_below: float | None = None,
) -> Value:
    """`replaces_below` is our own attribute."""
    if (window := sliding_window_size) is None:
        result = _attend(q, k, v, mask, sink, scale, causal=is_causal)
        if result.op is not ops.ATTENTION:
            return result
        return result.op(*result.operands, **result.attrs | {"replaces_below": replaces_below})
    require(not mask and window > 0, "a sliding window needs a size and no mask", window)
    check_scores(q, k)
    back = _positions(q, 0, 2) - _positions(k, 1, 2)
    visible = (back >= 0) & (back < window) if is_causal else tt.abs(back) <= window // 2
    return _attend(q, k, v, visible, sink, scale)


@converts("scaled_dot_product_attention_decode")
def attention_decode(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    position: Value | None = None,
    sink: Value | None = None,
    *,
    is_causal: bool = True,
    scale: float | None = None,
) -> Value:
    """The query is 1 x users x heads x size, and a mask users x 1 x heads x positions."""
    fits = q.rank == 4 and q.shape[0] == 1 and (not is_causal or (position and not mask))
    require(fits, "decoding takes one token, and if causal a position and no mask", q.type)
    if position and is_causal:
        last = tt.reshape(tt.cast(position, I32), (position.size, 1, 1, 1))
        mask = _positions(k, 3, 4) <= last
    elif mask:
        mask = tt.transpose(mask, 1, 2)
    heads = tt.reshape(q, (*q.shape[1:3], 1, q.shape[3]))
    attended = _attend(heads, k, v, mask, sink, scale)
    return tt.reshape(attended, (*q.shape[:3], math.prod(attended.shape[2:])))
