"""Runs a block on `Tensor`s, which builds its graph. Views and writes are made functional here."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from ttweave.canonical_ir import Graph, Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import F64, tensor_type
from ttweave.errors import CompileError, Location
from ttweave.frontends.limits import MAX_NESTING
from ttweave.frontends.torch import operators
from ttweave.frontends.torch.arrays import TO_TORCH, from_torch
from ttweave.frontends.torch.aten import FACTORIES, creation, neural
from ttweave.frontends.torch.aten.promotion import as_value, convert, result_type
from ttweave.frontends.torch.expressions import evaluate
from ttweave.frontends.torch.operators import Operator
from ttweave.frontends.torch.program import Block, Node, Recorded
from ttweave.frontends.torch.rotations import Complex, complex_call
from ttweave.frontends.torch.tensors import Tensor, strided_view
from ttweave.frontends.torch.tracing import decompose, strided

MALFORMED = (
    ArithmeticError, AttributeError, LookupError, MemoryError, RuntimeError, TypeError, ValueError,
)  # fmt: skip
"""What arguments of the wrong kind, which a file may hold, make Torch or a converter raise."""

type Special = Callable[..., Any]
_RUN_TIME_INDEX = {"aten.select": "index", "aten.narrow": "start"}
_LAYOUT_LIKE = {
    "aten.view.default": "aten.reshape.default",
    "aten.narrow.Tensor": "aten.narrow.default",
}
_MAY_RETURN_ITS_INPUT = (creation.to, neural.dropout)
_ALWAYS_COPY = ("aten._to_copy", "prims.convert_element_type")


class UnsupportedError(CompileError):
    """An operator with neither a converter nor a decomposition. The reason may be empty."""


class Interpreter:
    """`specials` handle what is no function of values, by name; each gets the interpreter."""

    def __init__(self, graph: Graph, sizes: dict[str, int], specials: dict[str, Special]) -> None:
        self.graph = graph
        self.sizes = sizes
        self.specials = specials
        self.autocast = False
        self.refused: dict[Location, str] = {}  # the unsupported nodes, each with its reason
        self._expanding: list[Operator] = []
        self._recorded: Recorded | None = None

    def run(self, block: Block, arguments: Sequence[Any]) -> list[Any]:
        outer = self.graph.location, self._recorded
        outputs = block.run(arguments, partial(self._step, block))
        self.graph.location, self._recorded = outer
        return outputs

    def _step(self, block: Block, node: Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if not self._expanding:
            self.graph.location = node.location
        name = node.results if isinstance(node.results, str) else None
        self._recorded = recorded = block.recorded.get(name) if name else None
        try:
            if (recorded and recorded.dtype.is_complex) or (args and type(args[0]) is Complex):
                return self._complex(node.location.op, args, kwargs, recorded)
            result = self.call(node.location.op, args, kwargs)
            if not block.has_views:
                result = self._unshared(result)
            if recorded and result is not None:  # an effect's token is recorded as a tensor
                return self._settled(result, recorded, [*args, *kwargs.values()])
            if name is None and isinstance(result, list | tuple):
                for part, key in zip(result, node.results, strict=False):
                    if isinstance(part, Tensor):
                        part.settle(partial(self.layout, block.recorded.get(key)))
            return result
        except (CompileError, *MALFORMED) as error:
            if not self._expanding and isinstance(error, UnsupportedError):
                self.refused[node.location] = error.reason
            if not self._expanding and self.refused:
                return self._stand_in(node, recorded)
            if isinstance(error, CompileError):
                raise error.at(self.graph.location) from error.__cause__
            cause = f"{type(error).__name__}: {error}".partition("\n")[0][:300]
            reason = f"its arguments do not fit ({cause})"
            raise CompileError(reason, self.graph.location) from error

    def _complex(
        self, name: str, args: list[Any], kwargs: dict[str, Any], recorded: Recorded | None
    ) -> Any:
        if name == "aten._assert_tensor_metadata.default":  # the export puts it before a `to`
            return None
        result = recorded and complex_call(self.call, name, args, kwargs, recorded.dtype)
        if result is None:
            raise UnsupportedError(operators.COMPLEX)
        return result

    def _stand_in(self, node: Node, recorded: Recorded | None) -> Any:
        """Lets the run go on after a refusal, to find the other unsupported operators too."""
        if isinstance(node.results, list):
            return [None] * len(node.results)
        if recorded is None or recorded.dtype not in TO_TORCH.values():
            return None
        shape = tuple(evaluate(size, self.sizes) or 1 for size in recorded.shape)
        return self.tensor(
            self.graph.argument(node.results, tensor_type(shape, from_torch(recorded.dtype)))
        )

    def _unshared(self, result: Any) -> Any:
        if isinstance(result, list | tuple):
            return [self._unshared(part) for part in result]
        is_view = isinstance(result, Tensor) and result.owner is not result
        return self.tensor(result.read()) if is_view else result

    def _settled(self, result: Any, recorded: Recorded, args: list[Any]) -> Tensor:
        """Holds a result to the type that Torch found for it, and gives it Torch's strides."""
        value, dtype = result.read(), from_torch(recorded.dtype)
        shape = tuple([evaluate(size, self.sizes) for size in recorded.shape])
        if value.dtype is not dtype and any(isinstance(a, RunTimeNumber) for a in args):
            result = self.tensor(value := convert(value, dtype))
        fits = value.shape == shape or (None in shape and len(shape) == value.rank)
        narrowed = dtype is F64 and not recorded.strides  # a variance in the torch dialect
        if not fits or not (value.dtype is dtype or narrowed):
            raise CompileError(f"Torch gives {dtype} {list(shape)}, but we would give {value.type}")
        result.settle(partial(self.layout, recorded))
        return result  # type: ignore[no-any-return]

    def layout(self, recorded: Recorded | None, value: Value) -> Any:
        dtype = TO_TORCH[value.dtype]
        if recorded and recorded.strides:
            *strides, offset = (
                evaluate(s, self.sizes) for s in (*recorded.strides, recorded.offset)
            )
            if None not in (*strides, offset):
                return strided(dtype, value.shape, strides, offset)
        return torch.empty(value.shape, dtype=dtype, device="meta")

    def tensor(self, result: Any) -> Any:
        """New tensors, each with memory of its own, for what a converter returns."""
        if isinstance(result, list | tuple):
            return [self.tensor(part) for part in result]
        if callable(result):
            result = partial(self._later, self.graph.location, result)
        return None if result is None else Tensor(result, partial(self.layout, None))

    def _later(self, location: Location, compute: Callable[[], Value]) -> Value:
        now, self.graph.location = self.graph.location, location
        value = compute()
        self.graph.location = now
        return value

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if special := self.specials.get(name):
            return special(self, *args, **kwargs)
        if (operator := operators.find(name)) is None:
            raise UnsupportedError(self._within(name))
        if special := self.specials.get(operator.family):
            return special(self, *operator.bind(args, kwargs).values())
        if not (twin := operator.functional or operator).convertible:
            raise UnsupportedError(self._within(name, twin.obstacle))
        return self._apply(operator, operator.bind(args, kwargs))

    def _within(self, name: str, reason: str = "") -> str:
        inner = f"it needs {name}" if self._expanding else ""
        return f"{inner}, and {reason}" if inner and reason else inner or reason

    def _apply(self, operator: Operator, bound: dict[str, Any]) -> Any:
        if operator.functional:
            return self._write(operator, operator.functional, bound)
        for name in operator.sizes:
            given = bound[name] if isinstance(bound[name], list) else [bound[name]]
            dynamic = any(isinstance(size, Tensor) for size in given)
            if dynamic and _RUN_TIME_INDEX.get(operator.family) != name:
                raise CompileError(f"{operators.DATA_DEPENDENT}: its {name} must be a fixed number")
        if operator.takes_tensor and not any(isinstance(a, Tensor) for a in bound.values()):
            name, number = next(iter(bound.items()))  # as in torch.add(1, 2)
            bound = bound | {name: self.tensor(as_value(self.graph, number, result_type(number)))}
        if self.autocast:
            bound = self._autocast(operator, bound)
        if operator.is_as_strided:
            return self._as_strided(bound)
        if not operator.converter:
            return self._expand(operator, bound)
        args = [_values(bound[name]) for name in operator.positional]
        kwargs = {name: _values(bound[name]) for name in operator.keywords}
        first = [self.graph] if operator.converter in FACTORIES else []
        result = operator.converter(*first, *args, **kwargs)
        if result is NotImplemented:
            return self._expand(operator, bound)
        if operator.converter in _MAY_RETURN_ITS_INPUT:
            return self._same_or_new(operator, bound, result)
        if operator.is_view:
            return self._views(
                operator, bound, lambda x: operator.converter(x, *args[1:], **kwargs), result
            )
        return self.tensor(result)

    def _autocast(self, operator: Operator, bound: dict[str, Any]) -> dict[str, Any]:
        cast_to = self._recorded and self._recorded.dtype
        applies = operator.overload.has_kernel_for_dispatch_key(torch._C.DispatchKey.AutocastCPU)
        if not (cast_to and cast_to.is_floating_point and applies):
            return bound

        def cast(argument: Any) -> Any:
            if isinstance(argument, list):
                return list(map(cast, argument))
            if isinstance(argument, Tensor) and argument.read().dtype.is_float:
                return self.tensor(tt.cast(argument.read(), from_torch(cast_to)))
            return argument

        return {name: cast(argument) for name, argument in bound.items()}

    def _same_or_new(self, operator: Operator, bound: dict[str, Any], result: Value) -> Any:
        source, order = bound[operator.names[0]], bound.get("memory_format")
        copies = bound.get("copy") or operator.family in _ALWAYS_COPY
        if order not in (None, torch.preserve_format):
            copies = copies or not source.layout.is_contiguous(memory_format=order)
        return source if result is source.read() and not copies else self.tensor(result)

    def _views(self, operator: Operator, bound: dict[str, Any], again: Any, result: Any) -> Any:
        """Torch says, from the strides, whether `reshape` and its like give an alias or a copy."""
        source = bound[operator.names[0]]
        stand_in = operators.find(_LAYOUT_LIKE.get(operator.name, "")) or operator
        layouts = operator.call(stand_in.overload, {k: _layout(k, v) for k, v in bound.items()})
        if isinstance(result, list):
            return [
                source.view(lambda base, i=i: again(base)[i], part, layout)
                for i, (part, layout) in enumerate(zip(result, layouts, strict=True))
            ]
        if torch._C._is_alias_of(layouts, source.layout):
            return source.view(again, result, layouts)
        return Tensor(result, layouts)

    def _as_strided(self, bound: dict[str, Any]) -> Tensor:
        source, shape, strides, offset = bound.values()
        offset = source.layout.storage_offset() if offset is None else offset
        layout = strided(source.layout.dtype, shape, strides, offset)
        step = strided_view(source.owner.layout, layout)
        return source.owner.view(step, step(source.owner.read()), layout)  # type: ignore[no-any-return]

    def _write(self, operator: Operator, functional: Operator, bound: dict[str, Any]) -> Any:
        """An in-place or `out` operator, as its functional twin and a write."""
        read = [value for name, value in bound.items() if name not in operator.outs]
        results = self._apply(functional, dict(zip(functional.names, read, strict=True)))
        if operator.reshapes_in_place:  # the graph goes on under the result's name
            return results
        targets = [bound[name] for name in operator.outs] or read[:1]
        if len(targets) > 1 or isinstance(targets[0], list):
            targets = targets if len(targets) > 1 else targets[0]
            return [self._store(*pair) for pair in zip(targets, results, strict=True)]
        return self._store(targets[0], results)

    def _store(self, target: Tensor, result: Tensor) -> Tensor:
        old = target.read()
        new = convert(result.read(), old.dtype)
        if new.shape != old.shape:  # Torch resizes an `out` that does not fit
            return self.tensor(new)  # type: ignore[no-any-return]
        condition = self.graph.condition
        target.write(tt.where(condition, new, old) if condition else new)
        return target

    def _expand(self, operator: Operator, bound: dict[str, Any]) -> Any:
        circular = self._expanding.count(operator) > 1 or len(self._expanding) > MAX_NESTING
        if operator.decomposition is None or circular:
            raise UnsupportedError(self._within(operator.name, operator.obstacle))
        trace, tensors = decompose(operator, bound)
        self._expanding.append(operator)
        try:
            results = self.run(trace.block, tensors)
        finally:
            self._expanding.pop()
        if not (operator.is_composite or operator.is_view or operator.in_place):
            results = [self.tensor(r.read()) if isinstance(r, Tensor) else r for r in results]
        return trace.structure.unflatten(results)


class RunTimeNumber(Tensor):
    """What `item()` gives: a Python number in the source, and a tensor of rank 0 here."""

    __slots__ = ()


def _values(argument: Any) -> Any:
    """An argument as converters take it."""
    if isinstance(argument, Tensor):
        return argument.read()
    if argument.__class__ is list:
        return [_values(item) for item in argument]
    return from_torch(argument) if argument.__class__ is torch.dtype else argument


def _layout(name: str, argument: Any) -> Any:
    if isinstance(argument, Tensor):
        return 0 if name in _RUN_TIME_INDEX.values() else argument.layout
    return argument
