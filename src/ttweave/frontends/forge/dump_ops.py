"""An op's type and attributes in a `.forge` dump, in each of the three layouts."""

from typing import Any

from ttweave.errors import CompileError

# The names of the positional `attrs` of the first layout. A starred name takes what is left over.
_POSITIONS = {
    "adv_index concatenate cumsum index_copy mask softmax_bw squeeze stack": "dim",
    "argmax": "dim",
    "avg_pool1d": "kernel_size stride dilation ceil_mode padding_left padding_right "
    "count_include_pad",
    "avg_pool2d": "kernel_height kernel_width stride_height stride_width dilation ceil_mode "
    "padding_left padding_right padding_top padding_bottom count_include_pad channel_last",
    "batchnorm": "epsilon",
    "broadcast": "dim size explicit_bcast",
    "clip": "min max",
    "dropout": "p training seed",
    "gelu": "approximate",
    "index": "dim start stop stride",
    "layernorm": "dim epsilon",
    "layernorm_bw": "dim epsilon operand",
    "leaky_relu": "parameter",
    "log_softmax softmax": "dim stable",
    "max_pool1d": "kernel_size stride dilation ceil_mode padding",
    "pad": "*padding mode channel_last",
    "pixel_shuffle": "upscale_factor",
    "pow": "exponent",
    "reduce_avg reduce_sum": "dim keep_dim",
    "relu": "threshold mode",
    "repeat": "*repeats",
    "repeat_interleave": "repeats dim",
    "reshape": "*shape",
    "resize2d": "*sizes mode align_corners channel_last",
    "select": "dim begin length stride",
    "transpose": "dim0 dim1",
    "unsqueeze": "dim orig_shape_len",
}
_NAMES = {op: names.split() for ops, names in _POSITIONS.items() for op in ops.split()}
_WINDOWS = ("avg_pool2d", "conv2d", "conv2d_transpose", "max_pool2d", "upsample2d")


def field(holder: Any, key: str, kind: type, default: Any = None) -> Any:
    """A member of a JSON object. Forge's JSON library writes an empty container as null."""
    value = holder.get(key) if isinstance(holder, dict) else None
    if not isinstance(value := default if value is None else value, kind):
        raise CompileError(f'"{key}" is missing, or is not the {kind.__name__} that Forge writes')
    return value


def op_of(holder: Any) -> tuple[str, dict[str, Any]]:
    """`holder` is a node, or an operation on one of its edges."""
    is_old = isinstance(holder, dict) and "op_type" in holder
    wrapper = field(holder, "op_type" if is_old else "op", dict)
    name = field(wrapper, "type", str)
    attrs = field(wrapper, "named_attrs" if is_old else "attrs", dict, {})
    if unknown := field(wrapper, "forge_attrs", dict, {}):
        raise CompileError(f"unknown attribute {next(iter(unknown))}")
    if is_old and not attrs:
        attrs = _named(name, field(wrapper, "attrs", list, []))
    if name != "clip" and (lost := [key for key, value in attrs.items() if value is None]):
        raise CompileError(
            f"attribute {lost[0]} is null, which is how Forge writes infinity, minus infinity and "
            "NaN alike; put Infinity, -Infinity or NaN in its place"
        )
    return name, {"channel_last": False, **attrs} if name in _WINDOWS else attrs


def op_name(node: Any) -> str:
    name: str = field(field(node, "op_type" if "op_type" in node else "op", dict), "type", str)
    return name


def _named(op: str, values: list[Any]) -> dict[str, Any]:
    names = _NAMES.get(op, [])
    if op == "reduce_max":  # its stride, in the middle, shows in the result's shape
        names, values = ["dim", "keep_dim"], values[:1] + values[2:]
    if names and names[0].startswith("*"):
        count = max(0, len(values) - len(names) + 1)
        names, values = [names[0][1:], *names[1:]], [values[:count], *values[count:]]
    if len(values) > len(names):
        raise CompileError(f"unknown positional attribute {str(values[len(names)])[:40]}")
    return dict(zip(names, values, strict=False))
