"""The TT-NN ops that we emit, and what each demands of its inputs.

The demands are those of TT-NN 0.76 as probed on the simulator. Where TT-NN takes an input but
returns a wrong result for it, that input is ruled out here too.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ttweave.device_ir.program import (
    BFLOAT8,
    BFLOAT16,
    DRAM,
    FLOAT32,
    HOST,
    INT32,
    STORAGES,
    TILE,
    UINT32,
    Instruction,
    Spec,
)

MAX_RANK = 6


class Demand(NamedTuple):
    """What one input must be. None allows either."""

    storages: Sequence[str] = tuple(STORAGES)
    tiled: bool | None = True
    on_host: bool | None = False


class DeviceOp:
    """`demands` has an entry for each input; the last one also serves any further inputs.

    `attrs` maps a flatbuffer field to its MLIR spelling, after `name:` where MLIR's name differs.
    `condition` gives the reason why an instruction is illegal, or nothing.
    """

    def __init__(
        self,
        name: str,
        demands: Sequence[Demand] = (),
        attrs: Mapping[str, str] | None = None,
        *,
        takes_device: bool = False,
        condition: Callable[[Instruction], object] | None = None,
    ) -> None:
        self.name = name
        self.demands = demands
        self.attrs = attrs or {}
        self.takes_device = takes_device
        self.condition = condition
        DEVICE_OPS[name] = self

    def __repr__(self) -> str:
        return f"ttnn.{self.name}"


DEVICE_OPS: dict[str, DeviceOp] = {}


def violation(instruction: Instruction) -> str | None:
    """Why TT-NN would reject the instruction or compute it wrongly, if it would."""
    op = instruction.op
    for index, tensor in enumerate(instruction.inputs):
        storages, tiled, on_host = op.demands[min(index, len(op.demands) - 1)]
        spec = tensor.spec
        if spec.storage not in storages:
            return f"input {index} of {op} must be {' or '.join(storages)}, not {spec.storage}"
        if tiled is not None and spec.tiled != tiled:
            return f"input {index} of {op} must be {'in tiles' if tiled else 'row-major'}"
        if on_host is not None and (spec.memory == HOST) != on_host:
            return f"input {index} of {op} must be on the {'host' if on_host else 'device'}"
    reason = _sharding(instruction) or (op.condition and op.condition(instruction))
    return f"{op} {reason}" if reason else None


def _sharding(instruction: Instruction) -> object:
    specs = [t.spec for t in (*instruction.inputs, *instruction.outputs) if t.spec.shards]
    op = instruction.op
    if not specs or op is DEALLOCATE:
        return None
    if op not in (MATMUL, LINEAR, CONV2D, MAX_POOL2D) and op not in SHARDED_ELEMENTWISE:
        return "is not known to work on shards"
    rows = {(spec.shards.scheme, spec.shards.shape[0]) for spec in specs if spec.shards}
    return len(rows) > 1 and op is not CONV2D and "needs its tensors sharded alike"


def _alike(instruction: Instruction) -> object:
    first = instruction.inputs[0].spec
    if len(first.shape) > MAX_RANK:
        return f"broadcasts wrongly above rank {MAX_RANK}"
    for tensor in instruction.inputs:
        if tensor.spec.storage != first.storage or len(tensor.spec.shape) != len(first.shape):
            return "needs inputs of one type and rank"
    return None


def keeps_bits(spec: Spec, permutation: Sequence[int]) -> bool:
    """Whether a permute is exact. The general kernel passes 32-bit types through 19 bits."""
    last = len(permutation) - 1
    simple = permutation[-1] == last or tuple(permutation[-2:]) == (last, last - 1)
    return simple or spec.storage == BFLOAT16


def concat_keeps_bits(specs: Sequence[Spec], dim: int) -> bool:
    """Whether a concat is exact. Joining float32 inside a tile's rows goes through 19 bits."""
    ragged = dim == len(specs[0].shape) - 1 and any(spec.shape[-1] % TILE for spec in specs)
    return not (ragged and specs[0].storage == FLOAT32)


def _permute(i: Instruction) -> object:
    return not keeps_bits(i.inputs[0].spec, i.attrs["permutation"]) and "would round its input"


def _concat(i: Instruction) -> object:
    exact = concat_keeps_bits([tensor.spec for tensor in i.inputs], i.attrs["dim"])
    return not exact and "would round its inputs"


def _pad(i: Instruction) -> object:
    padding = i.attrs["padding"]
    if any(padding[::2]) or any(padding[:-4]):
        return "only extends the last two axes of a tensor in tiles"
    return i.attrs["value"] and i.inputs[0].spec.storage != BFLOAT16 and "would garble its value"


def _bitcast(i: Instruction) -> object:
    spec = i.inputs[0].spec
    return not spec.tiled and spec.storage != BFLOAT16 and "needs tiles, but for bfloat16"


def _on_last_axis(attr: str) -> Callable[[Instruction], object]:
    return lambda i: i.attrs[attr] != len(i.inputs[0].spec.shape) - 1 and "needs the last axis"


def _whole_tiles(i: Instruction) -> object:
    return i.inputs[0].spec.shape[-1] % TILE and f"needs a last axis that is a multiple of {TILE}"


def _attention(i: Instruction) -> object:
    q, k, _, *masks = (tensor.spec.shape for tensor in i.inputs)
    if q[3] % TILE:
        return f"needs a head size that is a multiple of {TILE}"
    if any(mask.spec.memory != DRAM for mask in i.inputs[3:]):
        return "needs its mask in DRAM"
    if k[2] % TILE:
        return "would attend to the padding of its keys"
    if i.attrs["is_causal"] and q[2] != k[2]:
        return "is only causal with as many keys as queries"
    return any(mask[2:] != (q[2], k[2]) for mask in masks) and "needs a mask of full size"


_FLOATS, _NUMBERS = Demand((FLOAT32, BFLOAT16)), Demand((FLOAT32, BFLOAT16, INT32))
_INTEGERS, _HALVES = Demand((INT32,)), Demand((BFLOAT16,))
_ANY_LAYOUT, _ANYWHERE = Demand(tiled=None), Demand(tiled=None, on_host=None)
_ROWS = _NUMBERS._replace(tiled=False)
_WEIGHTS = Demand((FLOAT32, BFLOAT16, BFLOAT8))


def _elementwise(demand: Demand, names: str) -> list[DeviceOp]:
    return [DeviceOp(name, [demand], condition=_alike) for name in names.split()]


UNARY = [
    *_elementwise(_NUMBERS, "abs neg relu logical_not"),
    *_elementwise(_INTEGERS, "bitwise_not"),
    *_elementwise(_FLOATS, "sign ceil floor isfinite cos sin tan acos asin atan tanh asinh exp"),
    *_elementwise(_FLOATS, "expm1 log log1p sqrt rsqrt cbrt reciprocal erf erfc sigmoid"),
    *_elementwise(_FLOATS, "hardsigmoid silu gelu relu6"),
]
BINARY = [
    *_elementwise(_NUMBERS, "add subtract multiply maximum minimum remainder eq ne lt le"),
    *_elementwise(_NUMBERS, "logical_and logical_or logical_xor"),
    *_elementwise(_FLOATS, "divide pow_tensor atan2"),
    *_elementwise(_INTEGERS, "bitwise_and bitwise_or bitwise_xor"),
    *_elementwise(_INTEGERS, "logical_left_shift logical_right_shift"),
]
SHARDED_ELEMENTWISE = frozenset(
    DEVICE_OPS[name]
    for name in "add subtract multiply relu relu6 silu gelu sigmoid hardsigmoid tanh".split()  # noqa: SIM905
)
WHERE = DeviceOp("where", [_NUMBERS], condition=_alike)

LOAD_CACHED = DeviceOp("load_cached", [_ANYWHERE])
DEALLOCATE = DeviceOp("deallocate", [_ANY_LAYOUT], {"force": "bool"})
FULL = DeviceOp("full", attrs={"shape": "shape", "fill_value": "scalar"}, takes_device=True)
CONSTANT = DeviceOp("constant", takes_device=True)
TO_DEVICE = DeviceOp("to_device", [Demand(tiled=None, on_host=True)], takes_device=True)
FROM_DEVICE = DeviceOp("from_device", [_ANY_LAYOUT])
TO_LAYOUT = DeviceOp("to_layout", [_ANYWHERE])
TYPECAST = DeviceOp("typecast", [_ANY_LAYOUT])
BITCAST = DeviceOp("bitcast_convert", [_NUMBERS._replace(tiled=None)], condition=_bitcast)

CLAMP = DeviceOp("clamp_scalar", [_INTEGERS], {"min": "scalar", "max": "scalar"})

RESHAPE = DeviceOp("reshape", [_ANYWHERE], {"shape": "i32 list"})
PERMUTE = DeviceOp("permute", [_NUMBERS], {"permutation": "i64 array"}, condition=_permute)
REPEAT = DeviceOp("repeat", [_NUMBERS], {"repeat_dims": "shape"})
SLICE = DeviceOp("slice_static", [_NUMBERS], dict.fromkeys(["begins", "ends", "step"], "i32 list"))
CONCAT = DeviceOp("concat", [_NUMBERS], {"dim": "si32"}, condition=_concat)
PAD = DeviceOp(
    "pad",
    [_NUMBERS],
    {"padding": "i32 array", "value": "f32", "use_multicore": "bool"},
    condition=_pad,
)
EMBEDDING = DeviceOp("embedding", [Demand((UINT32,), None), _HALVES._replace(tiled=False)])
GATHER = DeviceOp(
    "gather", [_NUMBERS, Demand((UINT32,))], {"dim": "i32"}, condition=_on_last_axis("dim")
)
SCATTER = DeviceOp(
    "scatter",
    [_ROWS, Demand((INT32,), False), _ROWS],
    {"dim": "i32", "scatter_reduce_type": "combiner"},
    condition=_on_last_axis("dim"),
)

_COMPUTE = {"compute_config": "compute"}
_REDUCTION = {"dim_arg": "i32 list", "keep_dim": "bool", **_COMPUTE}
SUM = DeviceOp("sum", [Demand((BFLOAT16, INT32))], _REDUCTION)
MEAN = DeviceOp("mean", [_FLOATS], _REDUCTION)
MAX = DeviceOp("max", [_NUMBERS], _REDUCTION)
MIN = DeviceOp("min", [_NUMBERS], _REDUCTION)
ARGMAX = DeviceOp(
    "argmax", [_ROWS], {"dim": "i32", "keep_dim": "bool"}, condition=_on_last_axis("dim")
)
CUMSUM = DeviceOp("cumsum", [Demand((BFLOAT16, INT32))], {"dim": "i32"})

_PRODUCT = {
    "transpose_a": "bool",
    "transpose_b": "bool",
    "activation": "string",
    "matmul_program_config": "blocks",
    **_COMPUTE,
}
MATMUL = DeviceOp("matmul", [_FLOATS, _WEIGHTS], _PRODUCT)
LINEAR = DeviceOp("linear", [_FLOATS, _WEIGHTS, _FLOATS], _PRODUCT)

_WINDOW = dict.fromkeys(["kernel_size", "stride", "padding", "dilation"], "i32 array")
_PIXELS = ["batch_size", "input_height", "input_width"]
_CONVOLUTION = {
    **dict.fromkeys([*_PIXELS, "in_channels", "out_channels", "groups"], "i32"),
    **_WINDOW,
    **_COMPUTE,
    "conv2d_config": "convolution",
    "conv2d_slice_config": "slices",
}
_PREPARATION = {
    **_CONVOLUTION,
    "input_memory_config": "memory",
    "input_tensor_layout": "layout",
    "input_dtype": "storage",
    "output_dtype": "storage",
}
_HOST_WEIGHTS = Demand(_FLOATS.storages, False, True)
CONV2D = DeviceOp(
    "conv2d",
    [_FLOATS._replace(tiled=None), Demand(_WEIGHTS.storages, None, None)],
    _CONVOLUTION,
    takes_device=True,
)
PREPARE_WEIGHTS = DeviceOp(
    "prepare_conv2d_weights",
    [_HOST_WEIGHTS],
    {**_PREPARATION, "weights_format": "string", "has_bias": "bool"},
    takes_device=True,
)
PREPARE_BIAS = DeviceOp("prepare_conv2d_bias", [_HOST_WEIGHTS], _PREPARATION, takes_device=True)
MAX_POOL2D = DeviceOp(
    "max_pool2d",
    [_HALVES._replace(tiled=None)],
    {
        **dict.fromkeys([*_PIXELS, "channels"], "si32"),
        **_WINDOW,
        **dict.fromkeys(["ceil_mode", "reallocate_halo_output", "config_tensors_in_dram"], "bool"),
    },
    condition=_whole_tiles,
)

SOFTMAX = DeviceOp(
    "softmax",
    [_FLOATS],
    {"dimension": "si32", "numeric_stable": "numericStable:bool", **_COMPUTE},
    condition=lambda i: _on_last_axis("dimension")(i) or _whole_tiles(i),
)
LAYER_NORM = DeviceOp("layer_norm", [_HALVES], {"epsilon": "f32"})
RMS_NORM = DeviceOp("rms_norm", [_HALVES], {"epsilon": "f32", **_COMPUTE})
ADD_RMS_NORM = DeviceOp("dit_rms_norm_unary_fused", [_HALVES], {"epsilon": "f32", **_COMPUTE})
ATTENTION = DeviceOp(
    "scaled_dot_product_attention",
    [_HALVES],
    {"is_causal": "bool", "scale": "f32"},
    condition=_attention,
)
ROTARY = DeviceOp("rotary_embedding", [_HALVES], _COMPUTE)
SPLIT_HEADS = DeviceOp(
    "split_query_key_value_and_split_heads",
    [_FLOATS],
    {"num_heads": "ui32", "num_kv_heads": "ui32", "transpose_key": "bool"},
)
UPDATE_CACHE = DeviceOp(
    "update_cache", [_HALVES, _HALVES, Demand((INT32,), None)], {"batch_offset": "i32"}
)
CONCAT_HEADS = DeviceOp("concatenate_heads", [_FLOATS])
