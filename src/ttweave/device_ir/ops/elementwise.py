"""Elementwise ops. Each is a member of an enum, in one of four tables of the format.

Those that are exact for no type are here for the binaries of earlier releases.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.types import BF16, F32, I32, Array, DType
from ttweave.device_ir import evaluation
from ttweave.device_ir.call import Call, plain
from ttweave.device_ir.chip import Chip
from ttweave.device_ir.evaluation import Evaluation, apply, through_core
from ttweave.device_ir.needs import SMALL_BUFFERS, Model, Scratch, streaming
from ttweave.device_ir.op import (
    FLOATS,
    INTEGERS,
    NUMBERS,
    Demand,
    DeviceOp,
    Format,
    Sharding,
    kernel_like,
)
from ttweave.device_ir.program import BFLOAT16, MAX_RANK, Instruction
from ttweave.device_ir.timing import Cycles, by_tiles

_UNARY = Format("EltwiseUnaryOp", "in", "memory_config")
_UNARY_COMPOSITE = Format("EltwiseUnaryCompositeOp", "in", "memory_config")
_BINARY = Format("EltwiseBinaryOp", "lhs rhs", "output_dtype memory_config")
_BINARY_COMPOSITE = Format("EltwiseBinaryCompositeOp", "lhs rhs", "memory_config")
_SHARDED = Sharding(lambda step, x: x.spec.shape == step.outputs[0].spec.shape, lambda _: True)
_FLOATS, _NUMBERS = (F32, BF16), (F32, BF16, I32)
_CYCLES = {
    **dict.fromkeys(["add", "subtract"], 70),
    **dict.fromkeys(["abs", "neg", "relu", "relu6"], 200),
    **dict.fromkeys(["sigmoid", "silu"], 1080),
    "exp": 550,
    "gelu": 2470,
}
"""For each tile, of the ops that are not near 700."""


def _alike(step: Instruction) -> object:
    first = step.inputs[0].spec
    if len(first.shape) > MAX_RANK:
        return f"broadcasts wrongly above rank {MAX_RANK}"
    for tensor in step.inputs:
        if tensor.spec.storage != first.storage or len(tensor.spec.shape) != len(first.shape):
            return "needs inputs of one type and rank"
    return None


def _copies_of_result(count: int) -> Model:
    def model(step: Instruction, chip: Chip) -> Scratch:
        return Scratch(SMALL_BUFFERS, count * chip.share(step.outputs[0].spec))

    return model


def _cycles(step: Instruction, chip: Chip) -> list[Cycles]:
    """The matrix unit adds bfloat16. A data mover spreads a row of any other type by itself."""
    *inputs, result = specs = step.specs
    working, movers = _CYCLES.get(step.op.name, 700), 70 * len(inputs)
    is_half = result.storage == BFLOAT16
    if not is_half and step.op.name in ("add", "subtract", "multiply"):
        working = 280
    if any(x.shape[-2:-1] != result.shape[-2:-1] and x.shape[-1] > 1 for x in inputs):
        working, movers = (working + 220, movers) if is_half else (working, 5200)
    return [by_tiles(specs, chip, movers=movers, working=working)]


def _typed(function: str) -> Callable[[Call], str]:
    return lambda c: c(function, *c.inputs, dtype=c.dtype)


def _elementwise(
    like: Op,
    demand: Demand,
    format: Format,
    exact: Sequence[DType] = (),
    *,
    name: str = "",
    member: str = "",
    flawed: Callable[..., Any] | None = None,
    **parts: Any,
) -> None:
    """The op has the canonical one's name and evaluation, and its member of the enum has that name
    too, unless these are given."""
    name, kernel = name or like.name, kernel_like(like, flawed, name) if flawed else like
    usual: dict[str, Any] = {
        "call": _typed(name) if format is _BINARY else plain(name),
        "evaluate": through_core(evaluation.like(kernel, approximate="none")),
        # A binary op may keep a converted copy of an operand.
        "scratch": streaming if format.inputs == "in" else _copies_of_result(1),
        "cycles": _cycles,
        "format": format._replace(fixed={"type": member or name.title().replace("_", "")}),
        "exact": [(like, dtype) for dtype in exact],
    }
    DeviceOp(name, demands=[demand], condition=_alike, **usual | parts)


def _losing_nan(op: Op, instead: float) -> Callable[[Array], Any]:
    def evaluate(x: Array) -> Any:
        result = op.evaluate(x)
        return np.where(np.isnan(x), instead, result) if np.isnan(result).any() else result

    return evaluate


def _nan_at_negative_zero(op: Op) -> Callable[[Array], Any]:
    return lambda x: np.where(np.signbit(x), np.nan, op.evaluate(x))


def _on_matrix_unit(op: Op) -> Evaluation:
    """In bfloat16, inf - inf and 0 * inf are 0 there."""

    def evaluate(step: Instruction, *arrays: Array) -> Any:
        result = apply(op, step, *arrays)
        if step.outputs[0].spec.storage != BFLOAT16:
            return result
        return np.where(np.isnan(result), np.zeros((), result.dtype), result)

    return through_core(evaluate)


def _divide(a: Array, b: Array) -> Any:
    if not (np.isinf(b) | (b == 0)).any():
        return a / b
    return np.where(np.isinf(b), np.nan, np.where(np.isnan(a) & (b == 0), np.inf, a / b))


def _power(a: Array, b: Array) -> Any:
    return np.where(np.isfinite(a) & np.isfinite(b) & (a != 0), np.power(a, b), np.nan)


for _op in (ttir.ABS, ttir.NEG):
    _elementwise(_op, NUMBERS, _UNARY, _NUMBERS)
for _op in (ttir.CEIL, ttir.FLOOR, ttir.EXP, ttir.EXPM1, ttir.LOG):
    _elementwise(_op, FLOATS, _UNARY, _FLOATS)
for _op in (ttir.ACOS, ttir.ASIN, ttir.ATAN, ttir.ASINH):
    _elementwise(_op, FLOATS, _UNARY, _FLOATS)
for _op in (ttir.TANH, ttir.SILU, ttir.GELU):
    _elementwise(_op, FLOATS, _UNARY, _FLOATS, sharding=_SHARDED)
_elementwise(ttir.RELU, NUMBERS, _UNARY, _NUMBERS, sharding=_SHARDED)
_elementwise(ttir.BITWISE_NOT, INTEGERS, _UNARY, [I32])
_elementwise(ttir.CBRT, FLOATS, _UNARY_COMPOSITE, _FLOATS)
_elementwise(ttir.LOG1P, FLOATS, _UNARY_COMPOSITE, _FLOATS, member="Log1p")
for _op in (ttir.ADD, ttir.SUBTRACT, ttir.MULTIPLY):
    _elementwise(_op, NUMBERS, _BINARY, _NUMBERS, sharding=_SHARDED, evaluate=_on_matrix_unit(_op))
for _op in (ttir.BITWISE_AND, ttir.BITWISE_OR, ttir.BITWISE_XOR):
    _elementwise(_op, INTEGERS, _BINARY_COMPOSITE, [I32])

# In float32 these mishandle a NaN, an infinity or -0.0, or keep only three digits.
for _op in (ttir.SIGN, ttir.ERFC):
    _elementwise(_op, FLOATS, _UNARY, [BF16])
_elementwise(ttir.RELU6, FLOATS, _UNARY, [BF16], sharding=_SHARDED)
for _op in (ttir.SQRT, ttir.RSQRT):
    _elementwise(_op, FLOATS, _UNARY, [BF16], flawed=_nan_at_negative_zero(_op))
for _op, _instead, _sharding in [
    (ttir.ERF, 1, None),
    (ttir.SIGMOID, 0, _SHARDED),
    (ttir.RECIPROCAL, 0, None),
    (ttir.HARDSIGMOID, 1, _SHARDED),
]:
    _elementwise(_op, FLOATS, _UNARY, [BF16], flawed=_losing_nan(_op, _instead), sharding=_sharding)
for _op in (ttir.MAXIMUM, ttir.MINIMUM):
    _elementwise(_op, NUMBERS, _BINARY_COMPOSITE, [BF16, I32])
_elementwise(ttir.ATAN2, FLOATS, _BINARY_COMPOSITE, [BF16])
_elementwise(ttir.DIV, FLOATS, _BINARY, [BF16], name="divide", flawed=_divide)

for _op in (ttir.COS, ttir.SIN, ttir.TAN):
    _elementwise(_op, FLOATS, _UNARY)
_elementwise(ttir.ISFINITE, FLOATS, _UNARY, member="IsFinite")
_elementwise(ttir.LOGICAL_NOT, NUMBERS, _UNARY)
for _op in (ttir.LOGICAL_AND, ttir.LOGICAL_OR, ttir.LOGICAL_XOR):
    _elementwise(_op, NUMBERS, _BINARY)
_elementwise(ttir.EQ, NUMBERS, _BINARY, member="Equal")
_elementwise(ttir.NE, NUMBERS, _BINARY, member="NotEqual")
_elementwise(ttir.LT, NUMBERS, _BINARY, member="LessThan")
_elementwise(ttir.LE, NUMBERS, _BINARY, member="LessEqual")
_elementwise(
    ttir.POW,
    FLOATS,
    _BINARY_COMPOSITE,
    name="pow_tensor",
    member="Pow",
    flawed=_power,
    call=plain("pow"),
)
_elementwise(ttir.REMAINDER, NUMBERS, _BINARY_COMPOSITE, flawed=np.mod)
_elementwise(ttir.SHIFT_LEFT, INTEGERS, _BINARY_COMPOSITE, flawed=lambda x, n: x << (n & 31))
_elementwise(
    ttir.SHIFT_RIGHT,
    INTEGERS,
    _BINARY,
    flawed=lambda x, n: x.view("u4") >> (n & 31).view("u4"),
    call=plain("logical_right_shift"),
)
DeviceOp(
    "where",
    format=Format("EltwiseTernaryWhereOp", "first second third", "memory_config"),
    demands=[NUMBERS],
    condition=_alike,
    call=plain("where"),
    evaluate=through_core(evaluation.like(ttir.WHERE)),
    scratch=_copies_of_result(3),  # it may expand each operand
)
DeviceOp(
    "clamp_scalar",
    format=_UNARY_COMPOSITE._replace(
        fixed={"type": "ClampScalar"}, params=("ClampScalarOpParams", "min max")
    ),
    attrs={"min": "scalar", "max": "scalar"},
    demands=[INTEGERS],
    call=lambda c: c("clamp", *c.inputs, c.number("min"), c.number("max")),
    evaluate=lambda step, x: np.clip(x, *(step.attrs[end][1]["value"] for end in ("min", "max"))),
    scratch=streaming,
)
