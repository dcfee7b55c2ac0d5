"""One record for each op that the vector unit computes in a generated kernel.

A value there is a float32, an int32, or a boolean as 0 or 1. The functions that the records name
are in `sources`.
"""

from typing import NamedTuple

from ttweave.canonical_ir import ops
from ttweave.canonical_ir.op import Op
from ttweave.device_ir.region import Operation

FLOAT, INTEGER, BOOLEAN = "f32", "i32", "i1"


class VectorOp(NamedTuple):
    """`code` is a C++ expression of the operands {0}, {1} and {2}. It takes about `size`
    instructions of the kernel's text, and `cycles` for each vector."""

    code: str
    size: int
    cycles: int


class Reduction(NamedTuple):
    """`combine` is an op of two operands, which leaves the other alone if one has these bits."""

    combine: Op
    neutral: int


VECTOR_OPS: dict[tuple[str, ...], VectorOp] = {}
"""By the op's name, its last operand's type, its own type, and its attributes' values."""


def _define(op: Op, operand: str, code: str, size: int, *key: str, cycles: int = 0) -> None:
    VECTOR_OPS[op.name, operand, *(key or [operand])] = VectorOp(code, size, cycles or size)


def vector_op(step: Operation, operand: str) -> VectorOp:
    return VECTOR_OPS[step.op, operand, step.dtype, *(value for _, value in step.attrs)]


_define(ops.ABS, FLOAT, "magnitude({0})", 1)
_define(ops.NEG, FLOAT, "negated({0})", 2)
_define(ops.SIGN, FLOAT, "sign({0})", 12)
_define(ops.RELU, FLOAT, "maximum({0}, 0.0f)", 9)
_define(ops.RELU6, FLOAT, "minimum(maximum({0}, 0.0f), 6.0f)", 18)
_define(ops.FLOOR, FLOAT, "round_down({0})", 18)
_define(ops.CEIL, FLOAT, "negated(round_down(negated({0})))", 22)
_define(ops.ADD, FLOAT, "{0} + {1}", 1)
_define(ops.SUBTRACT, FLOAT, "{0} - {1}", 1)
_define(ops.MULTIPLY, FLOAT, "multiply({0}, {1})", 3)
_define(ops.DIV, FLOAT, "divide({0}, {1})", 80)
_define(ops.RECIPROCAL, FLOAT, "divide(1.0f, {0})", 80)
_define(ops.REMAINDER, FLOAT, "float_remainder({0}, {1})", 70, cycles=480)
_define(ops.MAXIMUM, FLOAT, "maximum({0}, {1})", 8)
_define(ops.MINIMUM, FLOAT, "minimum({0}, {1})", 8)
_define(ops.SQRT, FLOAT, "square_root({0})", 65)
_define(ops.RSQRT, FLOAT, "divide(1.0f, square_root({0}))", 145)
_define(ops.CBRT, FLOAT, "cube_root({0})", 140)
_define(ops.POW, FLOAT, "power({0}, {1})", 280)
_define(ops.EXP, FLOAT, "exponential({0})", 45)
_define(ops.EXPM1, FLOAT, "exponential_less_one({0})", 70)
_define(ops.LOG, FLOAT, "logarithm({0})", 65)
_define(ops.LOG1P, FLOAT, "logarithm_of_one_plus({0})", 95)
_define(ops.SIN, FLOAT, "sine({0})", 160)
_define(ops.COS, FLOAT, "cosine({0})", 160)
_define(ops.TAN, FLOAT, "tangent({0})", 270)
_define(ops.ASIN, FLOAT, "arcsine({0})", 210)
_define(ops.ACOS, FLOAT, "arccosine({0})", 210)
_define(ops.ATAN, FLOAT, "arctangent({0}, 1.0f)", 145)
_define(ops.ATAN2, FLOAT, "arctangent({0}, {1})", 145)
_define(ops.TANH, FLOAT, "hyperbolic_tangent({0})", 95)
_define(ops.ASINH, FLOAT, "area_sine({0})", 200)
_define(ops.ERF, FLOAT, "error_function({0})", 125)
_define(ops.ERFC, FLOAT, "complementary_error({0})", 100)
_define(ops.SIGMOID, FLOAT, "sigmoid({0})", 62)
_define(ops.HARDSIGMOID, FLOAT, "minimum(maximum({0} * 0.16666667f + 0.5f, 0.0f), 1.0f)", 22)
_define(ops.SILU, FLOAT, "silu({0})", 64)
_define(ops.GELU, FLOAT, "gelu({0})", 115, FLOAT, "none")
_define(ops.GELU, FLOAT, "gelu_by_tanh({0})", 74, FLOAT, "tanh")
_define(ops.WHERE, FLOAT, "choose_float({0}, {1}, {2})", 3)
_define(ops.ISFINITE, FLOAT, "sign_bit(infinity_margin({0}))", 3, BOOLEAN)
_define(ops.EQ, FLOAT, "equal({0}, {1})", 18, BOOLEAN)
_define(ops.NE, FLOAT, "equal({0}, {1}) ^ 1", 20, BOOLEAN)
_define(ops.LT, FLOAT, "less({0}, {1})", 20, BOOLEAN)
_define(ops.LE, FLOAT, "less_or_equal({0}, {1})", 22, BOOLEAN)

_define(ops.ABS, INTEGER, "absolute({0})", 1)
_define(ops.NEG, INTEGER, "0 - {0}", 2)
_define(ops.SIGN, INTEGER, "integer_sign({0})", 7)
_define(ops.RELU, INTEGER, "{0} & (sign_bit({0}) - 1)", 3)
_define(ops.ADD, INTEGER, "{0} + {1}", 1)
_define(ops.SUBTRACT, INTEGER, "{0} - {1}", 1)
_define(ops.MULTIPLY, INTEGER, "product({0}, {1})", 11)
_define(ops.DIV, INTEGER, "integer_quotient({0}, {1})", 80, cycles=120)
_define(ops.REMAINDER, INTEGER, "integer_remainder({0}, {1})", 80, cycles=120)
_define(ops.POW, INTEGER, "integer_power({0}, {1})", 45, cycles=900)
_define(ops.MAXIMUM, INTEGER, "integer_maximum({0}, {1})", 11)
_define(ops.MINIMUM, INTEGER, "integer_minimum({0}, {1})", 11)
_define(ops.BITWISE_NOT, INTEGER, "~{0}", 1)
_define(ops.BITWISE_AND, INTEGER, "{0} & {1}", 1)
_define(ops.BITWISE_OR, INTEGER, "{0} | {1}", 1)
_define(ops.BITWISE_XOR, INTEGER, "{0} ^ {1}", 1)
_define(ops.SHIFT_LEFT, INTEGER, "shift_left({0}, {1})", 6)
_define(ops.SHIFT_RIGHT, INTEGER, "shift_right({0}, {1})", 7)
_define(ops.SHIFT_RIGHT_SIGNED, INTEGER, "shift_right_signed({0}, {1})", 11)
_define(ops.LOGICAL_NOT, BOOLEAN, "{0} ^ 1", 2)
_define(ops.LOGICAL_AND, BOOLEAN, "{0} & {1}", 1)
_define(ops.LOGICAL_OR, BOOLEAN, "{0} | {1}", 1)
_define(ops.LOGICAL_XOR, BOOLEAN, "{0} ^ {1}", 1)
for _type in (INTEGER, BOOLEAN):
    _define(ops.WHERE, _type, "choose({0}, {1}, {2})", 3)
    _define(ops.EQ, _type, "is_nonzero({0} ^ {1}) ^ 1", 7, BOOLEAN)
    _define(ops.NE, _type, "is_nonzero({0} ^ {1})", 5, BOOLEAN)
    _define(ops.LT, _type, "integer_less({0}, {1})", 8, BOOLEAN)
    _define(ops.LE, _type, "integer_less({1}, {0}) ^ 1", 10, BOOLEAN)
    _define(ops.TYPECAST, _type, "to_float({0})", 7, FLOAT)

_define(ops.TYPECAST, FLOAT, "to_integer({0})", 26, INTEGER)
_define(ops.TYPECAST, INTEGER, "is_nonzero({0})", 4, BOOLEAN)
_define(ops.TYPECAST, BOOLEAN, "{0}", 0, INTEGER)
_define(ops.TYPECAST, FLOAT, "round_to_bfloat16({0})", 14, "bf16")
_define(ops.TYPECAST, FLOAT, "round_to_float16({0})", 20, "f16")
for _type in ("bf16", "f16", FLOAT):
    _define(ops.TYPECAST, _type, "{0}", 0, FLOAT)
_define(ops.BITCAST, FLOAT, "bits({0})", 0, INTEGER)
_define(ops.BITCAST, INTEGER, "real({0})", 0, FLOAT)

REDUCTIONS = {
    (ops.SUM.name, FLOAT): Reduction(ops.ADD, 0),
    (ops.MEAN.name, FLOAT): Reduction(ops.ADD, 0),
    (ops.PROD.name, FLOAT): Reduction(ops.MULTIPLY, 0x3F800000),
    (ops.MAX.name, FLOAT): Reduction(ops.MAXIMUM, 0xFF800000),
    (ops.MIN.name, FLOAT): Reduction(ops.MINIMUM, 0x7F800000),
    (ops.SUM.name, INTEGER): Reduction(ops.ADD, 0),
    (ops.PROD.name, INTEGER): Reduction(ops.MULTIPLY, 1),
    (ops.MAX.name, INTEGER): Reduction(ops.MAXIMUM, 0x80000000),
    (ops.MIN.name, INTEGER): Reduction(ops.MINIMUM, 0x7FFFFFFF),
    (ops.ALL.name, BOOLEAN): Reduction(ops.LOGICAL_AND, 1),
    (ops.ANY.name, BOOLEAN): Reduction(ops.LOGICAL_OR, 0),
}
"""Along the last axis, by the op's name and its type."""
