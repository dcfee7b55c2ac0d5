"""Ops that give a graph its leaves, its roots and its effects."""

from typing import Any

from ttweave.canonical_ir.op import Dense, Effect, Op, require
from ttweave.canonical_ir.types import Array, TensorType, dtype_of, tensor_type
from ttweave.errors import CompileError, printable

ZERO_DIVISOR = "integer division or remainder by zero"


def _constant_type(value: Dense) -> TensorType:
    return tensor_type(value.array.shape, dtype_of(value.array.dtype))


def _unchanged(x: Any, **_: object) -> Any:
    return x


def _assert_type(condition: TensorType, message: str) -> TensorType:
    require(condition.dtype.is_bool, "an assertion needs booleans", condition)
    return condition


def _assert(condition: Array, message: str) -> Array:
    if not condition.all():
        raise CompileError(f"assertion failed: {message}")
    return condition


def _index_type(index: TensorType, low: int, high: int) -> TensorType:
    require(index.dtype.is_integer, "indices must be integers", index)
    return index


def _check_index(index: Array, low: int, high: int) -> Array:
    for extreme in (int(index.min()), int(index.max())) if index.size else ():
        if not low <= extreme <= high:
            raise CompileError(f"index {extreme} is out of range: it must be from {low} to {high}")
    return index


def _divisor_type(divisor: TensorType) -> TensorType:
    require(divisor.dtype.is_integer, "only an integer divisor is checked", divisor)
    return divisor


def _check_divisor(divisor: Array) -> Array:
    if not divisor.all():
        raise CompileError(ZERO_DIVISOR)
    return divisor


def _print(x: Array, message: str) -> Array:
    """Prints the message; a `{}` in it stands for the operand."""
    print(printable(message.replace("{}", str(x), 1)))
    return x


def _root(name: str, attrs: dict[str, str], effects: Effect) -> Op:
    return Op(name, _unchanged, _unchanged, attrs, effects=effects, moves=True)


ARGUMENT = Op("argument", _unchanged, lambda argument: argument.data, {"argument": ""})
CONSTANT = Op("constant", _constant_type, lambda value: value.array, {"value": "dense"})
RESULT = Op(
    "result", lambda t, index: t[index], lambda t, index: t[index], {"index": ""}, moves=True
)
OUTPUT = _root("output", {"name": ""}, Effect.WRITE)
UPDATE = _root("update", {"state": ""}, Effect.WRITE)
DEALLOC = _root("dealloc", {}, Effect.FREE)
PRINT = Op("print", _unchanged, _print, {"message": "string"}, effects=Effect.PRINT, moves=True)
ASSERT = Op("assert", _assert_type, _assert, {"message": "string"}, effects=Effect.MAY_RAISE)

# Unlike an assertion, these say what they check, so lowering can prove them or move them.
CHECK_INDEX = Op(
    "check_index",
    _index_type,
    _check_index,
    {"low": "i64", "high": "i64"},
    effects=Effect.MAY_RAISE,
)
CHECK_DIVISOR = Op("check_divisor", _divisor_type, _check_divisor, effects=Effect.MAY_RAISE)
