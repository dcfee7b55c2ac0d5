"""The functions of `forge.op`: their Python signatures, and the graph op that each makes."""

import ast
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ttweave.canonical_ir import Graph, Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import F32
from ttweave.errors import CompileError
from ttweave.frontends.forge.ops import FORGE
from ttweave.frontends.limits import check_shape
from ttweave.frontends.ttir.converter import Ints, checked
from ttweave.frontends.ttir.ops.windows import per_axis

type Attrs = dict[str, Any]
type Adapter = Callable[[Attrs, list[Value]], None]
"""Rewrites a call's keywords, in place, into its graph op's attributes."""


class Parameters:
    """A Python signature such as "name, *operands, axis=0", whose defaults are literals."""

    def __init__(self, text: str) -> None:
        self.positional: list[str] = []
        self.names: list[str] = []
        self.defaults: Attrs = {}
        self.variadic = ""
        for item in filter(None, text.replace(" ", "").split(",")):
            name, _, default = item.partition("=")
            if name.startswith("*"):
                self.variadic = name[1:]
                continue
            self.names.append(name)
            self.positional += [] if self.variadic else [name]
            self.defaults |= {name: ast.literal_eval(default)} if default else {}

    def bind(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Attrs:
        bound = dict(zip(self.positional, arguments, strict=False))
        if self.variadic:
            bound[self.variadic] = tuple(arguments[len(self.positional) :])
        elif len(arguments) > len(self.positional):
            raise CompileError(f"too many arguments; it takes {', '.join(self.names)}")
        for name in keywords:
            if name in bound or name not in self.names:
                problem = "repeated" if name in bound else "unknown"
                raise CompileError(f"{problem} attribute {name}; it takes {', '.join(self.names)}")
        bound = {**self.defaults, **bound, **keywords}
        if missing := [name for name in self.names if name not in bound]:
            raise CompileError(f"missing argument {', '.join(missing)}")
        return bound


class Call:
    def __init__(
        self, op: str, operands: str, keywords: str = "", adapt: Adapter | None = None
    ) -> None:
        self.op, self.adapt = op, adapt
        self.parameters = Parameters(f"name, {operands}, {keywords}")
        self.operands = Parameters(operands).names

    def __call__(self, graph: Graph, attrs: Attrs) -> Value:
        """`attrs` is what `parameters.bind` gave, without the node's name."""
        given = [attrs.pop(name) for name in self.operands]
        given += attrs.pop(self.parameters.variadic, ())
        has_bias = self.operands[-1:] == ["bias"] and "bias" in self.parameters.defaults
        operands = _tensors(graph, given[:-1] if has_bias and given[-1] is None else given)
        if self.adapt:
            self.adapt(attrs, operands)
        if self.op == "matmul" and operands[2:]:
            product = FORGE["matmul"](graph, operands[:2], attrs)
            value: Value = FORGE["add"](graph, [product, operands[2]], {})
        else:
            value = FORGE[self.op](graph, operands, attrs)
        check_shape(value.shape)
        return value


def _tensors(graph: Graph, given: list[Any]) -> list[Value]:
    """A number among the operands is a constant of shape [1], typed like the last tensor."""
    dtype = next((each.dtype for each in reversed(given) if isinstance(each, Value)), F32)
    operands = []
    for each in given:
        if isinstance(each, int | float):
            is_like = dtype.is_float or (dtype.is_integer and isinstance(each, int))
            each = tt.full(
                graph, (1,), checked("an operand", each, float), dtype if is_like else F32
            )
        if not isinstance(each, Value):
            raise CompileError(f"an operand must be a tensor or a number, got {str(each)[:40]}")
        operands.append(each)
    return operands


def _sizes(attrs: Attrs, name: str) -> Ints:
    sizes: Ints = checked(name, attrs[name], Ints)
    return sizes


def _only(attrs: Attrs, name: str, *allowed: object) -> None:
    """Drops a keyword that the graph op lacks, if it asks for nothing."""
    value = attrs.pop(name)
    require(value in allowed, f"{name} is supported only as {allowed[0]}", value)


def _renaming(**names: str) -> Adapter:
    return lambda attrs, _: attrs.update({new: attrs.pop(old) for old, new in names.items()})


def _kernel(weight: Value) -> Ints:
    require(weight.rank == 4, "the weight needs four axes", weight.type)
    return weight.shape[2:]


def _conv2d(attrs: Attrs, operands: list[Value]) -> None:
    """Four paddings are top, left, bottom, right. Until March 2025 they were left, right, top,
    bottom, and Forge still expands "same" and a pair in that order."""
    if attrs["padding"] == "same":
        widths = tuple(width for k in _kernel(operands[1]) for width in (k // 2, (k - 1) // 2))
    else:
        widths = _sizes(attrs, "padding")
    if len(set(widths)) > 1 and (attrs["padding"] == "same" or len(widths) != 4):
        raise CompileError(
            f"Forge reads padding={attrs['padding']!r} in one order and expands it in another, "
            "so its meaning here is unclear; write [top, left, bottom, right]"
        )
    # Forge's generator wrote channel_last as 0 or 1 until months after it changed the order.
    if len(set(widths)) > 1 and type(attrs["channel_last"]) is int:
        raise CompileError(
            f"padding={list(widths)} is top, left, bottom, right if Forge generated this module "
            "after 2025-03-07, and left, right, top, bottom if before. Put it in the first order, "
            f"and confirm that by writing channel_last={bool(attrs['channel_last'])}"
        )
    attrs["padding"] = widths


def _conv2d_transpose(attrs: Attrs, operands: list[Value]) -> None:
    if attrs["padding"] == "same":
        height, width = _kernel(operands[1])
        require(height // 2 == width // 2, 'padding "same" needs a square kernel', height, width)
        attrs["padding"] = width // 2
    widths = _sizes(attrs, "padding")
    symmetric = len(widths) != 4 or widths[:2] == widths[2:]
    require(symmetric, "four paddings must be top, left, top, left", list(widths))


def _pool2d(attrs: Attrs, _: list[Value]) -> None:
    """The call's padding is left, right, top, bottom, and the graph's top, left, bottom, right."""
    if attrs["padding"] == "same":
        kernel = per_axis("kernel_size", _sizes(attrs, "kernel_size"), 2)
        attrs["padding"] = tuple(size // 2 for size in kernel)
    else:
        left, right, top, bottom = per_axis("padding", _sizes(attrs, "padding"), 4, 0)
        attrs["padding"] = top, left, bottom, right


def _max_pool2d(attrs: Attrs, operands: list[Value]) -> None:
    _only(attrs, "return_indices", False)
    del attrs["max_pool_add_sub_surround"], attrs["max_pool_add_sub_surround_value"]  # no effect
    _pool2d(attrs, operands)


def _avg_pool2d(attrs: Attrs, operands: list[Value]) -> None:
    _only(attrs, "divisor_override", None)
    _pool2d(attrs, operands)


def _padding1d(attrs: Attrs) -> Ints:
    if attrs["padding"] == "same":
        return tuple(size // 2 for size in _sizes(attrs, "kernel_size"))
    return _sizes(attrs, "padding")


def _max_pool1d(attrs: Attrs, _: list[Value]) -> None:
    _only(attrs, "return_indices", False)
    attrs["padding"] = _padding1d(attrs)


def _avg_pool1d(attrs: Attrs, _: list[Value]) -> None:
    attrs["padding_left"], attrs["padding_right"] = per_axis("padding", _padding1d(attrs), 2, 0)
    del attrs["padding"]


def _axis_size(attrs: Attrs, x: Value) -> int:
    return x.shape[tt.axis_of(checked("dim", attrs["dim"], int), x.rank)]


def _index(attrs: Attrs, operands: list[Value]) -> None:
    size, start = _axis_size(attrs, operands[0]), checked("start", attrs["start"], int)
    if checked("stride", attrs["stride"], int) < 0:
        require(size == 1, "a negative stride needs an axis of size 1", operands[0].type)
        attrs["stride"] = 1
        attrs["stop"] = 1 if start == -1 else attrs["stop"]
    if attrs["stop"] is None:
        attrs["stop"] = start + 1 or size


def _select(attrs: Attrs, _: list[Value]) -> None:
    index = _sizes(attrs, "index")
    require(len(index) in (1, 2), "index must be a position, or (begin, length)", list(index))
    attrs["begin"], attrs["length"] = (*index, 1)[:2]
    del attrs["index"]


def _reduce_max(attrs: Attrs, operands: list[Value]) -> None:
    _only(attrs, "stride", -1, _axis_size(attrs, operands[0]))


def _cumsum(attrs: Attrs, _: list[Value]) -> None:
    del attrs["dim" if attrs["dim"] is None else "axis"]


def _resize2d(attrs: Attrs, _: list[Value]) -> None:
    _only(attrs, "extrapolation_value", 0)
    del attrs["method" if attrs["method"] is None else "mode"]


def _transpose(attrs: Attrs, _: list[Value]) -> None:
    del attrs["out_dtype"]  # PyBuda's note of the type that the operand already has


_UNARY = {
    "Abs": "abs", "Atan": "atan", "Cosine": "cosine", "Erf": "erf", "Exp": "exp", "Log": "log",
    "LogicalNot": "logical_not", "Reciprocal": "reciprocal", "Sigmoid": "sigmoid", "Sine": "sine",
    "Sqrt": "sqrt", "Tanh": "tanh",
}  # fmt: skip
_BINARY = {
    "Add": "add", "BitwiseAnd": "bitwise_and", "Divide": "divide", "Equal": "equal",
    "Greater": "greater", "GreaterEqual": "greater_equal", "Heaviside": "heaviside", "Less": "less",
    "LessEqual": "less_equal", "LogicalAnd": "logical_and", "Max": "maximum", "Min": "minimum",
    "Multiply": "multiply", "NotEqual": "not_equal", "Power": "power", "Remainder": "remainder",
    "Subtract": "subtract",
}  # fmt: skip
_A, _AB, _X = "operandA", "operandA, operandB", "activations"
_CONVOLVED = "activations, weights, bias=None"
_CONV = "stride=1, padding='same', dilation=1, groups=1, channel_last=False"
_MAX_POOL = "kernel_size, stride=1, padding={}, dilation=1, ceil_mode=False, return_indices=False"
_AVG_POOL = "kernel_size, stride=1, padding='same', ceil_mode=False, count_include_pad=True"
_RESIZE = "mode='nearest', align_corners=False, channel_last=False"

CALLS = {
    **{name: Call(op, _A) for name, op in _UNARY.items()},
    **{name: Call(op, _AB) for name, op in _BINARY.items()},
    "AdvIndex": Call("adv_index", _AB, "dim=0"),
    "Argmax": Call("argmax", _A, "dim=None, keep_dim=False"),
    "AvgPool1d": Call("avg_pool1d", _X, _AVG_POOL, _avg_pool1d),
    "AvgPool2d": Call(
        "avg_pool2d", _X, f"{_AVG_POOL}, divisor_override=None, channel_last=False", _avg_pool2d
    ),
    "Batchnorm": Call(
        "batchnorm", f"{_A}, weights, bias, running_mean, running_var", "epsilon=1e-5"
    ),
    "Broadcast": Call("broadcast", _A, "dim, shape", _renaming(shape="size")),
    "Cast": Call("cast", _A, "dtype"),
    "Clip": Call("clip", _A, "min, max"),
    "Concatenate": Call("concatenate", "*operands", "axis"),
    "Constant": Call("constant", "", "constant, dtype='Float32'", _renaming(constant="c")),
    "ConstantPad": Call("constant_pad", _A, "padding, value=0.0"),
    "Conv2d": Call("conv2d", _CONVOLVED, _CONV, _conv2d),
    "Conv2dTranspose": Call(
        "conv2d_transpose", _CONVOLVED, f"{_CONV}, output_padding=0", _conv2d_transpose
    ),
    "CumSum": Call("cumsum", _A, "dim=None, exclusive=False, axis=None", _cumsum),
    "Dropout": Call("dropout", _A, "p=0.5, training=True, seed=0"),
    "Embedding": Call("embedding", "indices, embedding_table"),
    "FillCache": Call("fill_cache", "cache, input", "batch_offset=0"),
    "Gelu": Call("gelu", _A, "approximate='none'"),
    "Identity": Call("nop", _A, "unsqueeze=None, unsqueeze_dim=None"),
    "Index": Call("index", _A, "dim, start, stop=None, stride=1", _index),
    "IndexCopy": Call("index_copy", f"{_A}, index, value", "dim"),
    "Layernorm": Call("layernorm", f"{_A}, weights, bias", "dim=-1, epsilon=1e-5"),
    "LeakyRelu": Call("leaky_relu", _A, "alpha"),
    "LogSoftmax": Call("log_softmax", _A, "dim, stable=True"),
    "Matmul": Call("matmul", f"{_AB}, bias=None"),
    "MaxPool1d": Call("max_pool1d", _X, _MAX_POOL.format(0), _max_pool1d),
    "MaxPool2d": Call(
        "max_pool2d",
        _X,
        _MAX_POOL.format("'same'")
        + ", max_pool_add_sub_surround=False, max_pool_add_sub_surround_value=1.0"
        + ", channel_last=False",
        _max_pool2d,
    ),
    "Pad": Call(
        "pad", _A, "pad, mode='constant', value=0.0, channel_last=False", _renaming(pad="padding")
    ),
    "PixelShuffle": Call("pixel_shuffle", _A, "upscale_factor"),
    "Pow": Call("pow", _A, "exponent"),
    "ReduceAvg": Call("reduce_avg", _A, "dim, keep_dim=True"),
    "ReduceMax": Call("reduce_max", _A, "dim, keep_dim=True, stride=-1", _reduce_max),
    "ReduceSum": Call("reduce_sum", _A, "dim, keep_dim=True"),
    "Relu": Call("relu", _A, "threshold=0.0, mode='min'"),
    "Repeat": Call("repeat", _A, "repeats"),
    "RepeatInterleave": Call("repeat_interleave", _A, "repeats, dim"),
    "Reshape": Call("reshape", _A, "shape"),
    "Resize1d": Call("resize1d", _A, f"size, {_RESIZE}"),
    "Resize2d": Call(
        "resize2d", _A, f"sizes, {_RESIZE}, method=None, extrapolation_value=0", _resize2d
    ),
    "Select": Call("select", _A, "dim, index, stride=0", _select),
    "Softmax": Call("softmax", _A, "dim, stable=True"),
    "Squeeze": Call("squeeze", _A, "dim"),
    "Stack": Call("stack", "*operands", "axis"),
    "Transpose": Call("transpose", _A, "dim0, dim1, out_dtype=None", _transpose),
    "Unsqueeze": Call("unsqueeze", _A, "dim"),
    "UpdateCache": Call("update_cache", "cache, input, update_index", "batch_offset=0"),
    "Upsample2d": Call("upsample2d", _A, "scale_factor, mode='nearest', channel_last=False"),
    "Where": Call("where", "condition, x, y"),
}
