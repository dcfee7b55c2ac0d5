"""Elementwise ops. Each is a member of an enum, in one of four tables of the format."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.types import Array
from ttweave.device_ir.call import Call, plain
from ttweave.device_ir.chip import Chip
from ttweave.device_ir.evaluation import Evaluation, apply, like, through_core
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

_UNARY = Format("EltwiseUnaryOp", "in", "memory_config")
_UNARY_COMPOSITE = Format("EltwiseUnaryCompositeOp", "in", "memory_config")
_BINARY = Format("EltwiseBinaryOp", "lhs rhs", "output_dtype memory_config")
_BINARY_COMPOSITE = Format("EltwiseBinaryCompositeOp", "lhs rhs", "memory_config")
_SHARDED = Sharding(lambda step, x: x.spec.shape == step.outputs[0].spec.shape, lambda _: True)

ELEMENTWISE: list[DeviceOp] = []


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


def _typed(function: str) -> Callable[[Call], str]:
    return lambda c: c(function, *c.inputs, dtype=c.dtype)


def _elementwise(
    kernel: Op, demand: Demand, format: Format, member: str = "", **parts: Any
) -> DeviceOp:
    """The op has its kernel's name, and so does its member of the enum unless that is given."""
    name = kernel.name.rpartition(".")[2]
    usual: dict[str, Any] = {
        "call": _typed(name) if format is _BINARY else plain(name),
        "evaluate": through_core(like(kernel, approximate="none")),
        # A binary op may keep a converted copy of an operand.
        "scratch": streaming if format.inputs == "in" else _copies_of_result(1),
    }
    format = format._replace(fixed={"type": member or name.title().replace("_", "")})
    op = DeviceOp(
        name, format=format, demands=[demand], kernel=kernel, condition=_alike, **usual | parts
    )
    ELEMENTWISE.append(op)
    return op


def _losing_nan(op: Op, instead: float) -> Op:
    def evaluate(x: Array) -> Any:
        result = op.evaluate(x)
        return np.where(np.isnan(x), instead, result) if np.isnan(result).any() else result

    return kernel_like(op, evaluate)


def _nan_at_negative_zero(op: Op) -> Op:
    return kernel_like(op, lambda x: np.where(np.signbit(x), np.nan, op.evaluate(x)))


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


for _op in (ttir.ABS, ttir.NEG, ttir.LOGICAL_NOT):
    _elementwise(_op, NUMBERS, _UNARY)
for _op in (ttir.SIGN, ttir.CEIL, ttir.FLOOR, ttir.EXP, ttir.EXPM1, ttir.LOG, ttir.ERFC):
    _elementwise(_op, FLOATS, _UNARY)
for _op in (ttir.COS, ttir.SIN, ttir.TAN, ttir.ACOS, ttir.ASIN, ttir.ATAN, ttir.ASINH):
    _elementwise(_op, FLOATS, _UNARY)
for _op in (ttir.TANH, ttir.SILU, ttir.GELU, ttir.RELU6):
    _elementwise(_op, FLOATS, _UNARY, sharding=_SHARDED)
_elementwise(ttir.RELU, NUMBERS, _UNARY, sharding=_SHARDED)
_elementwise(ttir.BITWISE_NOT, INTEGERS, _UNARY)
_elementwise(ttir.ISFINITE, FLOATS, _UNARY, "IsFinite")
_elementwise(ttir.CBRT, FLOATS, _UNARY_COMPOSITE)
_elementwise(ttir.LOG1P, FLOATS, _UNARY_COMPOSITE, "Log1p")

ROOTS = {
    op: _elementwise(_nan_at_negative_zero(op), FLOATS, _UNARY) for op in (ttir.SQRT, ttir.RSQRT)
}
LOSING_NAN = {
    op: _elementwise(_losing_nan(op, instead), FLOATS, _UNARY, sharding=sharding)
    for op, instead, sharding in [
        (ttir.ERF, 1, None),
        (ttir.SIGMOID, 0, _SHARDED),
        (ttir.RECIPROCAL, 0, None),
        (ttir.HARDSIGMOID, 1, _SHARDED),
    ]
}

for _op in (ttir.ADD, ttir.SUBTRACT, ttir.MULTIPLY):
    _elementwise(_op, NUMBERS, _BINARY, sharding=_SHARDED, evaluate=_on_matrix_unit(_op))
for _op in (ttir.LOGICAL_AND, ttir.LOGICAL_OR, ttir.LOGICAL_XOR):
    _elementwise(_op, NUMBERS, _BINARY)
_elementwise(ttir.EQ, NUMBERS, _BINARY, "Equal")
_elementwise(ttir.NE, NUMBERS, _BINARY, "NotEqual")
_elementwise(ttir.LT, NUMBERS, _BINARY, "LessThan")
_elementwise(ttir.LE, NUMBERS, _BINARY, "LessEqual")
for _op in (ttir.MAXIMUM, ttir.MINIMUM):
    _elementwise(_op, NUMBERS, _BINARY_COMPOSITE)
for _op in (ttir.BITWISE_AND, ttir.BITWISE_OR, ttir.BITWISE_XOR):
    _elementwise(_op, INTEGERS, _BINARY_COMPOSITE)

ATAN2 = _elementwise(kernel_like(ttir.ATAN2), FLOATS, _BINARY_COMPOSITE)
DIVIDE = _elementwise(kernel_like(ttir.DIV, _divide, "divide"), FLOATS, _BINARY)
POWER = _elementwise(
    kernel_like(ttir.POW, _power, "pow_tensor"), FLOATS, _BINARY_COMPOSITE, "Pow", call=plain("pow")
)
MODULO = _elementwise(kernel_like(ttir.REMAINDER, np.mod), NUMBERS, _BINARY_COMPOSITE)
SHIFT_LEFT = _elementwise(
    kernel_like(ttir.SHIFT_LEFT, lambda x, n: x << (n & 31)), INTEGERS, _BINARY_COMPOSITE
)
SHIFT_RIGHT = _elementwise(
    kernel_like(ttir.SHIFT_RIGHT, lambda x, n: x.view("u4") >> (n & 31).view("u4")),
    INTEGERS,
    _BINARY,
    call=plain("logical_right_shift"),
)

WHERE = DeviceOp(
    "where",
    format=Format("EltwiseTernaryWhereOp", "first second third", "memory_config"),
    demands=[NUMBERS],
    condition=_alike,
    kernel=ttir.WHERE,
    call=plain("where"),
    evaluate=through_core(like(ttir.WHERE)),
    scratch=_copies_of_result(3),  # it may expand each operand
)
ELEMENTWISE.append(WHERE)

CLAMP = DeviceOp(
    "clamp_scalar",
    format=_UNARY_COMPOSITE._replace(
        fixed={"type": "ClampScalar"}, params=("ClampScalarOpParams", "min max")
    ),
    attrs={"min": "scalar", "max": "scalar"},
    demands=[INTEGERS],
    kernel=Op(
        "kernel.clamp_scalar",
        lambda x, min, max: x,
        lambda x, min, max: np.clip(x, min, max),
        {"min": "i32", "max": "i32"},
        elementwise=True,
    ),
    call=lambda c: c("clamp", *c.inputs, c.number("min"), c.number("max")),
    evaluate=lambda step, x: np.clip(x, *(step.attrs[end][1]["value"] for end in ("min", "max"))),
    scratch=streaming,
)
