"""Each instruction as the Python call to `ttnn` that tt-mlir's runtime makes in C++.

The text serves the TT-NN executor, `check` and `--emit python` alike. All that it takes from a
binary is numbers, members of the schema's enums, and strings through `repr`.
"""

import math
from collections.abc import Callable
from typing import Any

from ttweave.device_ir import collectives, ops
from ttweave.device_ir.ops import DeviceOp
from ttweave.device_ir.program import HOST, STORAGES, Instruction, Shards, Spec, place_of

_PYTHON_NAMES = {
    "pow_tensor": "pow",
    "bitcast_convert": "bitcast",
    "slice_static": "slice",
    "clamp_scalar": "clamp",
}
_MODULES = {
    ops.ATTENTION: "transformer.",
    ops.SPLIT_HEADS: "transformer.",
    ops.CONCAT_HEADS: "transformer.",
    ops.ADD_RMS_NORM: "experimental.",
    ops.ROTARY: "experimental.",
}


def literal(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return repr(list(value) if isinstance(value, tuple) else value)


def dtype(storage: str) -> str:
    return f"ttnn.{STORAGES[storage].ttnn}"


def layout(tiled: bool) -> str:
    return "ttnn.TILE_LAYOUT" if tiled else "ttnn.ROW_MAJOR_LAYOUT"


def _scheme(name: str) -> str:
    return f"ttnn.TensorMemoryLayout.{name.upper().replace('SHARDED', '_SHARDED')}"


def _sharded(shards: Shards) -> str:
    corners = "ttnn.CoreRange(ttnn.CoreCoord({:d}, {:d}), ttnn.CoreCoord({:d}, {:d}))"
    cores = f"ttnn.CoreRangeSet([{', '.join(corners.format(*c) for c in shards.cores)}])"
    spec = f"ttnn.ShardSpec({cores}, {literal(shards.shape)}, ttnn.ShardOrientation.ROW_MAJOR)"
    return f"ttnn.MemoryConfig({_scheme(shards.scheme)}, ttnn.BufferType.L1, {spec})"


def memory(name: str, shards: Shards | None = None) -> str:
    if shards:
        return _sharded(shards)
    return "None" if name == HOST else f"ttnn.{name}_MEMORY_CONFIG"


def _activation(unary: dict[str, Any] | None) -> str:
    if unary is None:
        return "None"
    given = [f"ttnn.UnaryOpType.{unary['op_type'].upper()}", *map(literal, unary["params"])]
    return f"ttnn.UnaryWithParam({', '.join(given)})"


class Call:
    """What a spelling draws on. `shared(stem, text)` names an object that is built only once."""

    def __init__(
        self, instruction: Instruction, inputs: list[str], shared: Callable[[str, str], str]
    ) -> None:
        self.op = instruction.op
        self.attrs = instruction.attrs
        self.inputs = inputs
        self.shared = shared
        outputs = instruction.outputs
        self.result: Spec = (outputs or instruction.inputs)[0].spec

    def __getitem__(self, name: str) -> str:
        return literal(self.attrs[name])

    def input(self, index: int) -> str | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def named(self, *names: str) -> dict[str, str]:
        return {name: self[name] for name in names if name in self.attrs}

    def number(self, name: str) -> str:
        return literal(self.attrs[name][1]["value"])

    @property
    def dtype(self) -> str:
        return dtype(self.result.storage)

    @property
    def layout(self) -> str:
        return layout(self.result.tiled)

    def memory(self, name: str, shards: Shards | None) -> str:
        return self.shared("shards", memory(name, shards)) if shards else memory(name)

    @property
    def compute(self) -> str | None:
        if "compute_config" not in self.attrs:
            return None
        return self.settings("compute", "WormholeComputeKernelConfig", self.attrs["compute_config"])

    def settings(self, stem: str, constructor: str, config: dict[str, Any]) -> str:
        spellings: dict[str, Callable[[Any], str]] = {
            "math_fidelity": "ttnn.MathFidelity.{}".format,
            "weights_dtype": dtype,
            "shard_layout": _scheme,
            "activation": _activation,
            "fused_activation": _activation,
            "compute_with_storage_grid_size": lambda grid: (
                f"ttnn.CoreCoord({grid['x']}, {grid['y']})"
            ),
        }
        given = [f"{k}={spellings.get(k, literal)(config[k])}" for k in sorted(config)]
        return self.shared(stem, f"ttnn.{constructor}({', '.join(given)})")

    def __call__(
        self, *positional: str, function: str | None = None, **keywords: str | None
    ) -> str:
        """The call's text. The result's memory is passed on, unless `memory_config` is None."""
        name = _MODULES.get(self.op, "") + _PYTHON_NAMES.get(self.op.name, self.op.name)
        keywords.setdefault("memory_config", self.memory(self.result.memory, self.result.shards))
        given = [f"{key}={text}" for key, text in keywords.items() if text not in (None, "None")]
        return f"ttnn.{function or name}({', '.join([*positional, *given])})"


def _plain(c: Call) -> str:
    return c(*c.inputs)


def _typed(c: Call) -> str:
    return c(*c.inputs, dtype=c.dtype)


def _reduction(c: Call) -> str:
    return c(*c.inputs, c["dim_arg"], keepdim=c["keep_dim"], compute_kernel_config=c.compute)


def _product(c: Call) -> str:
    flags = {name: "True" for name in ("transpose_a", "transpose_b") if c.attrs[name]}
    options = {**flags, **c.named("activation"), "compute_kernel_config": c.compute}
    if "matmul_program_config" in c.attrs:
        kind, fields = c.attrs["matmul_program_config"]
        config = {"fused_activation": None} | {k: v for k, v in fields.items() if k != "hop_cores"}
        config |= {f"per_core_{axis}": config.pop(f"per_core_{axis.lower()}") for axis in "MN"}
        options["program_config"] = c.settings("blocks", kind, config)
        if config["fused_activation"]:
            del options["activation"]
    return c(*c.inputs[:2], bias=c.input(2), dtype=c.dtype, **options)


def _norm(c: Call) -> str:
    affine = {"weight": c.input(1), "bias": c.input(2)}
    return c(c.inputs[0], epsilon=c["epsilon"], **affine, compute_kernel_config=c.compute)


def _convolution(c: Call) -> dict[str, Any]:
    return {
        **c.named("in_channels", "out_channels", "batch_size", "input_height", "input_width"),
        **c.named("kernel_size", "stride", "padding", "dilation", "groups"),
        "device": "device",
        "conv_config": c.settings("conv", "Conv2dConfig", c.attrs["conv2d_config"]),
        "compute_config": c.compute,
        "slice_config": "ttnn.Conv2dL1FullSliceConfig"
        if "conv2d_slice_config" in c.attrs
        else None,
    }


def _prepare(function: str, tensor: str) -> Callable[[Call], str]:
    return lambda c: c(
        function=function,
        **{tensor: c.inputs[0]},
        input_memory_config=c.memory(*place_of(c.attrs["input_memory_config"])),
        input_layout=layout(c.attrs["input_tensor_layout"] == "Tile"),
        input_dtype=dtype(c.attrs["input_dtype"]),
        output_dtype=dtype(c.attrs["output_dtype"]),
        memory_config=None,
        **c.named("weights_format", "has_bias"),
        **_convolution(c),
    )


def _max_pool2d(c: Call) -> str:
    top, left, bottom, right = c.attrs["padding"]
    return c(
        input_tensor=c.inputs[0],
        input_h=c["input_height"],
        input_w=c["input_width"],
        padding=literal((top, bottom, left, right)),
        config_tensor_in_dram=c["config_tensors_in_dram"],
        **c.named("batch_size", "channels", "kernel_size", "stride", "dilation"),
        **c.named("reallocate_halo_output"),
    )


def _constant(c: Call) -> str:
    spec = c.result
    array = f"from_hex({c.attrs['input'].hex()!r}, {STORAGES[spec.storage].dtype.numpy.name!r})"
    place = f"{c.dtype}, {c.layout}, {memory(spec.memory)}"
    return f"upload(device, {array}, {literal(spec.shape)}, {place})"


def _pad(c: Call) -> str:
    padding = c.attrs["padding"]
    edges = repr(list(zip(padding[::2], padding[1::2], strict=True)))
    return c(*c.inputs, edges, c["value"], **c.named("use_multicore"))


def _across(*dim: str) -> Callable[[Call], str]:
    return lambda c: c(
        *c.inputs,
        *(c[name] for name in dim),
        cluster_axis=c["cluster_axis"],
        compute_kernel_config=c.compute,
    )


_COMBINERS = {"Sum": "'add'", "Prod": "'multiply'", "Invalid": None}
_TAKE_DTYPE = "add subtract multiply divide eq ne lt le logical_and logical_or logical_xor"

type Calls = dict[DeviceOp, Callable[[Call], str]]
CALLS: Calls = {
    **dict.fromkeys([*ops.UNARY, *ops.BINARY, ops.WHERE, ops.CONCAT_HEADS], _plain),
    **{ops.DEVICE_OPS[name]: _typed for name in _TAKE_DTYPE.split()},
    **dict.fromkeys([ops.SUM, ops.MEAN, ops.MAX, ops.MIN], _reduction),
    ops.DEALLOCATE: lambda c: c(*c.inputs, c["force"], memory_config=None),
    ops.FULL: lambda c: c(c["shape"], c.number("fill_value"), c.dtype, c.layout, "device"),
    ops.CLAMP: lambda c: c(*c.inputs, c.number("min"), c.number("max")),
    ops.CONSTANT: _constant,
    ops.TO_DEVICE: lambda c: c(*c.inputs, "device"),
    ops.FROM_DEVICE: _plain,
    ops.TO_LAYOUT: lambda c: c(*c.inputs, c.layout),
    ops.TYPECAST: lambda c: c(*c.inputs, c.dtype),
    ops.BITCAST: lambda c: c(*c.inputs, c.dtype),
    ops.RESHAPE: lambda c: c(*c.inputs, c["shape"]),
    ops.PERMUTE: lambda c: c(*c.inputs, c["permutation"]),
    ops.REPEAT: lambda c: c(*c.inputs, c["repeat_dims"]),
    ops.SLICE: lambda c: c(*c.inputs, c["begins"], c["ends"], c["step"]),
    ops.CONCAT: lambda c: c(f"[{', '.join(c.inputs)}]", c["dim"]),
    ops.PAD: _pad,
    ops.EMBEDDING: lambda c: c(*c.inputs, layout=c.layout, dtype=c.dtype),
    ops.GATHER: lambda c: c(c.inputs[0], c["dim"], c.inputs[1]),
    ops.SCATTER: lambda c: c(
        c.inputs[0], c["dim"], *c.inputs[1:], reduce=_COMBINERS[c.attrs["scatter_reduce_type"]]
    ),
    ops.ARGMAX: lambda c: c(*c.inputs, c["dim"], keepdim=c["keep_dim"]),
    ops.CUMSUM: lambda c: c(*c.inputs, c["dim"]),
    ops.MATMUL: _product,
    ops.LINEAR: _product,
    ops.CONV2D: lambda c: c(
        input_tensor=c.inputs[0],
        weight_tensor=c.inputs[1],
        bias_tensor=c.input(2),
        dtype=c.dtype,
        **_convolution(c),
    ),
    ops.PREPARE_WEIGHTS: _prepare("prepare_conv_weights", "weight_tensor"),
    ops.PREPARE_BIAS: _prepare("prepare_conv_bias", "bias_tensor"),
    ops.MAX_POOL2D: _max_pool2d,
    ops.SOFTMAX: lambda c: c(
        *c.inputs, c["dimension"], compute_kernel_config=c.compute, **c.named("numeric_stable")
    ),
    ops.LAYER_NORM: _norm,
    ops.RMS_NORM: _norm,
    ops.ADD_RMS_NORM: lambda c: c(
        c.inputs[0],
        epsilon=c["epsilon"],
        weight=c.inputs[1],
        residual_input_tensor=c.inputs[2],
        compute_kernel_config=c.compute,
    ),
    ops.ATTENTION: lambda c: c(
        *c.inputs[:3], attn_mask=c.input(3), **c.named("is_causal", "scale")
    ),
    ops.UPDATE_CACHE: lambda c: c(
        *c.inputs[:2],
        f"int(download({c.inputs[2]}).flat[0])",
        memory_config=None,
        **c.named("batch_offset"),
    ),
    ops.ROTARY: lambda c: c(*c.inputs, compute_kernel_config=c.compute),
    ops.SPLIT_HEADS: lambda c: c(
        *c.inputs, **c.named("num_heads", "num_kv_heads", "transpose_key")
    ),
    collectives.ALL_GATHER: _across("all_gather_dim"),
    collectives.MESH_PARTITION: _across("dim"),
    collectives.ALL_REDUCE: _across(),
    collectives.REDUCE_SCATTER: _across("scatter_dim"),
}
