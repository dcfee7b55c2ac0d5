"""Matrix products and convolutions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ttweave.canonical_ir import Operand, Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.frontends.decompositions import products
from ttweave.frontends.decompositions.einsum import einsum
from ttweave.frontends.torch.aten.pointwise import add, mul
from ttweave.frontends.torch.aten.promotion import promoted
from ttweave.frontends.torch.aten.registry import converts
from ttweave.frontends.torch.aten.shapes import flatten, unflatten

Sizes = Sequence[int]

converts("matmul mm.default bmm.default mv dot")(tt.matmul)


@converts("einsum")
def einsum_of_floats(equation: str, operands: Sequence[Value], *, path: Sizes | None) -> Any:
    """The type of an integer result depends on the steps that Torch takes."""
    operands = promoted(*operands)
    return einsum(equation, operands) if operands[0].dtype.is_float else NotImplemented


@converts("linear")
def linear(x: Value, weight: Value, bias: Value | None) -> Value:
    product = tt.matmul(x, tt.transpose(weight) if weight.rank > 1 else weight)
    return add(product, bias) if bias else product


@converts("addmm.default baddbmm.default addmv")
def addmm(bias: Value, a: Value, b: Value, *, beta: Operand, alpha: Operand) -> Value:
    """With `beta` 0 the bias is not read, so that a NaN in it does not spread."""
    dtype = a.dtype
    if dtype.is_integer:
        alpha, beta = (n if isinstance(n, Value) else int(n) for n in (alpha, beta))
    if alpha == 1 and beta in (0, 1):
        return add(tt.matmul(a, b), bias) if beta else tt.matmul(a, b)
    product = mul(tt.matmul(tt.widened(a), tt.widened(b)), alpha)
    return tt.cast(add(product, tt.widened(bias), beta) if beta else product, dtype)


@converts("addbmm")
def addbmm(bias: Value, a: Value, b: Value, **factors: Operand) -> Value:
    return addmm(bias, flatten(tt.transpose(a, 0, 1), 1, 2), flatten(b, 0, 1), **factors)


def per_axis(sizes: Sizes, count: int) -> list[int]:
    """One number may stand for every spatial axis."""
    require(len(sizes) in (1, count), f"expected 1 or {count} numbers", sizes)
    return list(sizes) * (count // len(sizes))


@converts("convolution _convolution")
def convolution(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    *_backend_options: bool,
) -> Value:
    count, unbatched = weight.rank - 2, x.rank < weight.rank
    stride, dilation = per_axis(stride, count), per_axis(dilation, count)
    if isinstance(padding, str):
        require(padding in ("same", "valid"), "unknown padding", padding)
        spans = zip(weight.shape[2:], dilation, strict=True)
        totals = [(size - 1) * gap if padding == "same" else 0 for size, gap in spans]
        edges = [(total // 2, total - total // 2) for total in totals]
    else:
        edges = [(edge, edge) for edge in per_axis(padding, count)]
    convolve: Callable[..., Value] = products.convolution
    if transposed:
        convolve = partial(products.conv_transpose, output_padding=per_axis(output_padding, count))
    x = tt.unsqueeze(x, 0) if unbatched else x
    result = convolve(x, weight, bias, stride=stride, edges=edges, dilation=dilation, groups=groups)
    return tt.squeeze(result, 0) if unbatched else result


@converts("conv1d conv2d conv3d")
def conv(
    x: Value, weight: Value, bias: Value | None, stride: Sizes, padding: Sizes | str,
    dilation: Sizes, groups: int,
) -> Value:  # fmt: skip
    return convolution(x, weight, bias, stride, padding, dilation, False, [0], groups)


@converts("conv_transpose1d conv_transpose2d conv_transpose3d")
def conv_transpose(
    x: Value, weight: Value, bias: Value | None, stride: Sizes, padding: Sizes,
    output_padding: Sizes, groups: int, dilation: Sizes,
) -> Value:  # fmt: skip
    return convolution(x, weight, bias, stride, padding, dilation, True, output_padding, groups)


def _fitted_to(x: Value, shape: Sizes) -> Value:
    return tt.slice_box(x, [0] * x.rank, shape)


@converts("convolution_backward")
def convolution_backward(
    gradient: Value,
    x: Value,
    weight: Value,
    _bias_sizes: Sizes | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    _output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> list[Callable[[], Value] | None]:
    def of_input() -> Value:
        generous = [step - 1 for step in stride]
        window = (stride, padding, dilation, not transposed, generous, groups)
        return _fitted_to(convolution(gradient, weight, None, *window), x.shape)

    def of_weight() -> Value:
        """A convolution in which the batch takes the place of the channels."""
        image, kernel = (gradient, x) if transposed else (x, gradient)
        image = flatten(tt.transpose(unflatten(image, 1, [groups, -1]), 0, 2), 1, 2)
        swept = conv(image, tt.transpose(kernel, 0, 1), None, dilation, padding, stride, groups)
        return _fitted_to(tt.transpose(swept, 0, 1), weight.shape)

    def of_bias() -> Value:
        return tt.sum(gradient, [0, *range(2, gradient.rank)])

    results = zip((of_input, of_weight, of_bias), wanted, strict=True)
    return [result if needed else None for result, needed in results]
