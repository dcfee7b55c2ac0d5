"""What is no function of tensors' values: control flow, effects, sizes and Python's operators."""

import string
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ttweave.canonical_ir import Value, ops, splat
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import BOOL, F32, I64
from ttweave.errors import CompileError
from ttweave.frontends import branches, checks
from ttweave.frontends.torch.arrays import TO_TORCH, to_array
from ttweave.frontends.torch.aten.promotion import as_value, result_type
from ttweave.frontends.torch.expressions import FUNCTIONS
from ttweave.frontends.torch.interpreter import Interpreter, RunTimeNumber, Special
from ttweave.frontends.torch.program import Block
from ttweave.frontends.torch.tensors import Tensor

SPECIALS: dict[str, Special] = {}
_LONGEST_LOOP = 4096


def special(names: str) -> Callable[[Special], Special]:
    def register(function: Special) -> Special:
        SPECIALS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def _value(machine: Interpreter, x: Any) -> Value:
    return x.read() if isinstance(x, Tensor) else as_value(machine.graph, x, result_type(x))


special("constant")(lambda m, held: m.tensor(m.graph.weight("constant", to_array(held))))
special("operator.getitem")(lambda _, items, position: items[position])
special("operator.list")(lambda _, *items: list(items))


@special("aten.as_strided_scatter")
def as_strided_scatter(machine: Interpreter, x: Tensor, source: Tensor, *where: Any) -> Tensor:
    result = Tensor(x.read(), x.layout)
    machine.call("aten.as_strided.default", [result, *where], {}).write(source.read())
    return machine.tensor(result.read())  # type: ignore[no-any-return]


# Sizes and numbers

special("aten.sym_numel aten.numel")(lambda _, x: x.read().size)
special("aten.dim")(lambda _, x: x.read().rank)
special("aten.sym_storage_offset")(lambda _, x: x.layout.storage_offset())
special("aten.sym_is_contiguous")(lambda _, x, order: x.layout.is_contiguous(memory_format=order))
special("aten.sym_size aten.size")(lambda _, x, *dim: _entry(x.read().shape, *dim))
special("aten.sym_stride")(lambda _, x, *dim: _entry(x.layout.stride(), *dim))


def _entry(sizes: Sequence[int], dim: int | None = None) -> Any:
    return list(sizes) if dim is None else sizes[dim]


@special("aten.item aten._local_scalar_dense prims.item")
def item(machine: Interpreter, x: Tensor) -> Any:
    value = tt.reshape(x.read(), ())
    if (number := splat(value)) is not None:
        return number
    value = tt.cast(value, I64) if value.dtype.is_integer else tt.widened(value)
    return RunTimeNumber(value, partial(machine.layout, None))


_ON_TENSORS = {
    **{name: f"{name}.Tensor" for name in ("add", "sub", "mul")},
    **{name: f"{name}.Tensor" for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{name: f"{name}.default" for name in ("neg", "abs", "floor", "ceil", "trunc", "round")},
    "truediv": "div.Tensor", "floordiv": "floor_divide.default", "mod": "remainder.Tensor",
    "pow": "pow.Tensor_Tensor", "and_": "bitwise_and.Tensor", "or_": "bitwise_or.Tensor",
    "not_": "logical_not.default", "sym_not": "logical_not.default", "pos": "alias.default",
    "sym_max": "maximum.default", "sym_min": "minimum.default", "sym_ite": "where.self",
    "sym_float": "alias.default", "sym_int": "trunc.default", "sym_sqrt": "sqrt.default",
    "_sym_sqrt": "sqrt.default",
}  # fmt: skip
_RESULT_TYPES = {"sym_float": F32} | dict.fromkeys(
    ["sym_int", "floor", "ceil", "trunc", "round"], I64
)


def _python_operator(name: str, machine: Interpreter, *operands: Any) -> Any:
    if not any(isinstance(operand, Tensor) for operand in operands):
        require(all(isinstance(n, int | float) for n in operands), "it takes numbers", *operands)
        return FUNCTIONS[name](*operands)
    result = machine.call(f"aten.{_ON_TENSORS[name]}", operands, {}).read()
    return item(machine, machine.tensor(tt.cast(result, _RESULT_TYPES.get(name, result.dtype))))


SPECIALS |= {f"operator.{name}": partial(_python_operator, name) for name in _ON_TENSORS}


@special("operator.sym_sum")
def sym_sum(machine: Interpreter, terms: Sequence[Any]) -> Any:
    total = 0
    for term in terms:
        total = _python_operator("add", machine, total, term)
    return total


# Effects


@special("aten._assert_scalar aten._assert_async")
@special("aten._functional_assert_scalar aten._functional_assert_async")
def assertion(machine: Interpreter, holds: Any, message: str = "", _token: Any = None) -> None:
    condition = tt.cast(_value(machine, holds), BOOL)
    checks.assertion(condition, message or "expected a tensor with a single nonzero value")


@special("aten.sym_constrain_range aten._functional_sym_constrain_range")
def constrain_range(
    machine: Interpreter, size: Any, low: Any, high: Any, _token: Any = None
) -> None:
    for comparison, bound in [("ge", low), ("le", high)]:
        if bound is not None and abs(bound) < 2**31:
            holds = _python_operator(comparison, machine, size, bound)
            assertion(machine, holds, f"a value must lie between {low} and {high}")


@special("aten.sym_constrain_range_for_size aten._functional_sym_constrain_range_for_size")
def constrain_size(
    machine: Interpreter, size: Any, low: Any, high: Any, _token: Any = None
) -> None:
    constrain_range(machine, size, low or 0, high)


@special("aten._assert_tensor_metadata")
def assert_metadata(
    _: Interpreter, x: Tensor, shape: Any, _strides: Any, dtype: Any, *_placement: Any
) -> None:
    value = x.read()
    fits = shape in (None, list(value.shape)) and dtype in (None, TO_TORCH[value.dtype])
    require(fits, f"the export assumes {dtype} {shape or ''}".rstrip(), value.type)


def _emit(machine: Interpreter, pieces: Sequence[str | Value]) -> None:
    """A print shows one tensor at most, so each further one starts a new line."""
    if machine.graph.condition:
        raise CompileError(
            "printing in a branch that depends on the data; move it out of the branch"
        )
    text, shown = "", None
    for piece in pieces:
        if isinstance(piece, str):
            require(shown or "{}" not in piece, "a message cannot hold a literal {}", repr(piece))
            text += piece
            continue
        if shown:
            ops.PRINT(shown, message=text)
        text, shown = "{}" if shown else text + "{}", piece
    ops.PRINT(shown or machine.graph.constant(0, I64), message=text)


special("aten._print")(lambda machine, text: _emit(machine, [text]))


@special("higher_order.print")
def print_formatted(machine: Interpreter, template: str, /, *args: Any, **kwargs: Any) -> None:
    pieces: list[str | Value] = []
    in_order = iter(args)
    for text, field, spec, _ in string.Formatter().parse(template):
        pieces.append(text)
        if field is not None:
            shown = (
                args[int(field)] if field.isdigit() else kwargs[field] if field else next(in_order)
            )
            require(not spec, "a print cannot have a format specifier", spec)
            pieces.append(shown.read() if isinstance(shown, Tensor) else str(shown))
    _emit(machine, pieces)


special("aten._make_dep_token prims._make_token prims._sink_tokens")(lambda *_: None)


@special("higher_order.with_effects")
def with_effects(machine: Interpreter, _token: Any, name: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The graph keeps effects in order by itself, so tokens carry nothing."""
    result = machine.call(
        name if isinstance(name, str) else f"higher_order.{name.name()}", args, kwargs
    )
    return [None, *result] if isinstance(result, list | tuple) else [None, result]


# Control flow


@special("higher_order.wrap_with_set_grad_enabled")
def with_grad_mode(machine: Interpreter, _enabled: bool, body: Block, *args: Any) -> list[Any]:
    return machine.run(body, args)


@special("higher_order.wrap_with_autocast")
def with_autocast(
    machine: Interpreter,
    _device: str,
    _dtype: Any,
    enabled: bool,
    _cache: Any,
    body: Block,
    *args: Any,
) -> list[Any]:
    outer, machine.autocast = machine.autocast, enabled
    results = machine.run(body, args)
    machine.autocast = outer
    return results


@special("higher_order.cond")
def cond(machine: Interpreter, predicate: Any, yes: Block, no: Block, args: Sequence[Any]) -> Any:
    """Both branches run, and the predicate picks among their results."""
    taken = tt.reshape(tt.cast(_value(machine, predicate), BOOL), ())
    if (fixed := splat(taken)) is not None:
        return machine.run(yes if fixed else no, args)
    for argument in args:  # a view must not catch up with its base under one branch's condition
        if isinstance(argument, Tensor):
            argument.read()

    def side(block: Block) -> branches.Side:
        return lambda: [r if r is None else _value(machine, r) for r in machine.run(block, args)]

    return machine.tensor(branches.both_sides(taken, side(yes), side(no), _either))


def _either(taken: Value, a: Any, b: Any) -> Any:
    require(a is b or a.type is b.type, "the result's shape depends on the branch taken", a, b)
    return branches.select(taken, a, b)


@special("higher_order.scan")
def scan(
    machine: Interpreter, body: Block, carried: list[Any], xs: Sequence[Tensor], rest: Sequence[Any]
) -> list[Any]:
    """Unrolled."""
    length, rows = xs[0].read().shape[0], []
    require(0 < length <= _LONGEST_LOOP, f"a loop unrolls to 1 to {_LONGEST_LOOP} steps", length)
    for step in range(length):
        slices = [machine.call("aten.select.int", [x, 0, step], {}) for x in xs]
        results = machine.run(body, [*carried, *slices, *rest])
        carried = results[: len(carried)]
        rows.append([result.read() for result in results[len(carried) :]])
    return [*carried, *machine.tensor([tt.stack(column, 0) for column in zip(*rows, strict=True)])]


special("higher_order.map_impl")(lambda machine, body, xs, rest: scan(machine, body, [], xs, rest))
