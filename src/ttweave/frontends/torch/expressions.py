"""Evaluates Torch's expressions over sizes without running them: a file may hold any text there.

Three spellings occur: SymPy's `str`, its `srepr`, and the Python of an export's guards.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

_LONGEST = 2000


def _power(base: Any, exponent: Any) -> Any:
    if abs(exponent) > 64 or abs(base) > 2**64:
        raise OverflowError("the power is too large")
    return base**exponent


_SPELLINGS: dict[str, Callable[..., Any]] = {
    "Add add": lambda *terms: sum(terms), "Mul Mult mul": lambda *terms: math.prod(terms),
    "Sub sub": operator.sub, "USub neg": operator.neg, "UAdd pos Identity": operator.pos,
    "Div Rational IntTrueDiv FloatTrueDiv truediv": operator.truediv,
    "FloorDiv CleanDiv floordiv": operator.floordiv, "CeilDiv": lambda a, b: -(-a // b),
    "Mod PythonMod mod": operator.mod, "Pow PowByNatural FloatPow pow": _power,
    "Max max sym_max": max, "Min min sym_min": min, "Abs abs": abs,
    "Integer TruncToInt int sym_int trunc": int, "Float ToFloat float sym_float": float,
    "FloorToInt floor": math.floor, "CeilToInt ceiling ceil": math.ceil,
    "RoundToInt round": round, "OpaqueUnaryFn_sqrt sqrt sym_sqrt _sym_sqrt": math.sqrt,
    "Eq Equality eq": operator.eq, "NotEq Ne Unequality ne": operator.ne,
    "Lt lt": operator.lt, "LtE Le le": operator.le, "Gt gt": operator.gt,
    "GtE Ge ge": operator.ge, "BitAnd and_": operator.and_, "BitOr or_": operator.or_,
    "And": lambda *terms: all(terms), "Or": lambda *terms: any(terms),
    "Not not_ sym_not": operator.not_, "sym_ite": lambda flag, a, b: a if flag else b,
    "sym_sum": sum,
}  # fmt: skip
FUNCTIONS = {name: function for names, function in _SPELLINGS.items() for name in names.split()}


@lru_cache(4096)
def _parse(text: str) -> ast.expr | None:
    try:
        return ast.parse(text, mode="eval").body if len(text) <= _LONGEST else None
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return None


def _symbol(node: ast.AST | None) -> str | None:
    match node:
        case ast.Name(name) | ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            return name
    return None


def symbol(size: int | str) -> str | None:
    """The symbol's name, if the expression is nothing but one symbol."""
    return _symbol(_parse(size)) if isinstance(size, str) else None


def symbols(size: int | str) -> list[str]:
    """The symbols that an expression names."""
    tree = _parse(size) if isinstance(size, str) else None
    names = [_symbol(node) for node in ast.walk(tree)] if tree else []
    return [name for name in dict.fromkeys(names) if name and name not in (*FUNCTIONS, "Symbol")]


def evaluate(size: int | str, sizes: Mapping[str, int]) -> Any:
    """The expression's value, or None if it holds an unbound symbol or anything unknown."""
    if not isinstance(size, str):
        return size
    try:
        return _evaluate(_parse(size), sizes)
    except LookupError, ArithmeticError, TypeError, ValueError, RecursionError:
        return None


def _evaluate(node: ast.expr | None, sizes: Mapping[str, int]) -> Any:
    if name := _symbol(node):
        return sizes[name]
    match node:
        case ast.Constant(int(number) | float(number)):
            return number
        case ast.Call(ast.Name("Float"), [ast.Constant(str(digits))]):
            return float(digits)
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), operands):
            return FUNCTIONS[name](*(_evaluate(operand, sizes) for operand in operands))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return FUNCTIONS[type(op).__name__](_evaluate(left, sizes), _evaluate(right, sizes))
        case ast.UnaryOp(unary, operand):
            return FUNCTIONS[type(unary).__name__](_evaluate(operand, sizes))
        case ast.BoolOp(logic, operands):
            return FUNCTIONS[type(logic).__name__](*(_evaluate(each, sizes) for each in operands))
    raise ValueError("not an expression over sizes")
