"""Writes down the ATen calls of Python code while it runs on real tensors.

That is many times faster than `torch.export`, which runs every call on fake tensors. The price is
that nothing is symbolic: a recording holds for one set of shapes. A branch on a tensor that varies
between calls becomes an assertion, and any other read of such a tensor's value is refused.
"""

import sys
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch._export.utils import _compiling_state_context
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ttweave.errors import CompileError, Location
from ttweave.frontends.torch.fx import record, target_name
from ttweave.frontends.torch.program import Block, Input, Kind, Node, Output, Program, Ref

_NOT_THE_MODELS = (str(Path(torch.__file__).parent), __file__)
_READS_MEMORY = (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__)


@contextmanager
def as_if_exporting() -> Iterator[None]:
    """Libraries then take the paths that do not look at values."""
    with torch.no_grad(), _compiling_state_context():
        yield


class Recording:
    """Any tensor that is met, and that is not one of the `inputs`, is a weight. `names` has the
    names of tensors and modules by their `id`. The tensors in `state` may differ between calls.
    A write to one that is `read_only` is refused before it happens."""

    def __init__(
        self,
        inputs: Mapping[str, Any],
        names: Mapping[int, str],
        state: Collection[Any] = (),
        read_only: Collection[Any] = (),
    ) -> None:
        self._read_only, self._written = set(map(memory_of, read_only)), set[int]()
        self._names, self._state = names, set(map(id, state))
        self._block, self._inputs = Block(), list[Input]()
        self._refs: dict[int, tuple[weakref.ref[Any], Ref]] = {}
        self._sums: dict[Ref, tuple[Ref, int]] = {}  # each is an earlier tensor plus a number
        self._varying = set(map(memory_of, [*inputs.values(), *state]))
        for name, tensor in inputs.items():
            self._declare(tensor, Input(name, Kind.TENSOR))

    @contextmanager
    def running(self) -> Iterator[None]:
        """Below autograd, composite operators such as `linear` arrive whole."""
        with (
            as_if_exporting(),
            torch._C._AutoDispatchBelowADInplaceOrView(),
            _PythonReads(self),
            _Calls(self),
        ):
            yield

    def program(self, results: Mapping[str, Any]) -> Program:
        """What has run so far. The recording may go on, to give a longer program."""
        outputs, whole = self._argument(list(results.values())), self._block
        block = Block([*whole.inputs], [*whole.nodes], outputs, {**whole.recorded})
        return Program(
            block, [*self._inputs], [Output(name) for name in results], is_live=True, is_traced=True
        )

    def add_call(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if operator is torch.ops.aten.lift_fresh.default:  # a literal, which may later be written
            self._varying.discard(memory_of(args[0]))
            return self._add_node("constant", [args[0].clone()], {}, args[0])
        varies = any(map(self.varies, _tensors([*args, *kwargs.values()])))
        given = self._argument(args), {name: self._argument(x) for name, x in kwargs.items()}
        self._written.update(written := set(map(memory_of, _targets(operator, args, kwargs))))
        if written & self._read_only:
            raise CompileError("it writes to a parameter", Location("", self._place("")))
        result = operator(*args, **kwargs)
        if isinstance(result, bool | int | float):
            if varies and operator is not torch.ops.aten.is_nonzero.default:
                raise self.value_read()
            if varies:
                self._guard(args[0], bool(result))
            return result
        for tensor in _tensors(result):  # its memory may be that of a tensor which has been freed
            (self._varying.add if varies else self._varying.discard)(memory_of(tensor))
        self._add_node(target_name(operator), *given, result)
        if operator is torch.ops.aten.add.Tensor and type(args[1]) is int and not kwargs:
            self._sums[self._argument(result)] = given[0][0], args[1]
        return result

    def _guard(self, condition: Any, taken: bool) -> None:
        """A call that would take the other branch fails."""
        aten = torch.ops.aten
        holds = condition if taken else self.add_call(aten.logical_not.default, [condition], {})
        message = f"the model takes another branch at {self._place('')} than when it was compiled"
        self.add_call(aten._assert_async.msg, [holds, message], {})

    def distance(self, start: Any, end: Any) -> int | None:
        """The number that was added to `start` to make `end`, if that is how it came about."""
        origin, number = self._sums.get(self._argument(end), (None, None))
        return number if origin == self._argument(start) else None

    def has_written(self, tensor: Any) -> bool:
        """For a tensor that has lived since before the first write."""
        return memory_of(tensor) in self._written

    def varies(self, tensor: Any) -> bool:
        return memory_of(tensor) in self._varying

    def value_read(self) -> CompileError:
        reason = "Python code reads a tensor's value, which is not known until the program runs"
        return CompileError(reason, Location("", self._place("")))

    def _add_node(self, operator: str, args: Any, kwargs: dict[str, Any], result: Any) -> Any:
        name = f"{operator.split('.')[:2][-1]}_{len(self._block.nodes)}"
        several = isinstance(result, list | tuple)
        parts = {f"{name}.{i}": x for i, x in enumerate(result)} if several else {name: result}
        location = Location(operator, self._place(name))
        self._block.nodes.append(Node(location, args, kwargs, list(parts) if several else name))
        for key, part in parts.items():
            if isinstance(part, torch.Tensor):
                self._define(part, key)
        return result

    def _place(self, name: str) -> str:
        """The innermost module, the node's name, and the innermost line outside Torch."""
        frame: Any = sys._getframe()
        line, module = "", None
        while frame and not (line and module is not None):
            file = frame.f_code.co_filename
            if not line and not file.startswith(_NOT_THE_MODELS):
                line = f"{Path(file).name}:{frame.f_lineno}"
            if module is None and frame.f_code.co_name == "forward":
                module = self._names.get(id(frame.f_locals.get("self")))
            frame = frame.f_back
        return f"{'/'.join(filter(None, [module, name]))} ({line})".lstrip()

    def _argument(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self._argument(item) for item in argument]
        if not isinstance(argument, torch.Tensor):
            return argument
        if (known := self._refs.get(key := id(argument))) and known[0]() is argument:
            return known[1]
        name = self._names.get(key, f"constant_{len(self._inputs)}")
        weight = Input(name, Kind.WEIGHT, argument, is_state=key in self._state)
        return self._declare(argument, weight)

    def _declare(self, tensor: Any, given: Input) -> Ref:
        self._inputs.append(given)
        self._block.inputs.append(given.name)
        return self._define(tensor, given.name)

    def _define(self, tensor: Any, name: str) -> Ref:
        self._block.recorded[name] = record(tensor)
        self._refs[id(tensor)] = weakref.ref(tensor), (ref := Ref(name))
        return ref


def memory_of(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata)


@cache
def _may_write(operator: Any) -> bool:
    return bool(torch._C._SchemaInfo(operator._schema).is_mutable())


def _targets(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[Any]:
    """The tensors that a call writes. A schema alone does not tell, as a batch norm writes its
    statistics in training."""
    if _may_write(operator):
        info, names = torch._C._SchemaInfo(operator._schema), operator._schema.arguments
        given = {**{each.name: x for each, x in zip(names, args, strict=False)}, **kwargs}
        info.add_argument_values({name: x for name, x in given.items() if type(x) is bool})
        yield from _tensors([x for name, x in given.items() if info.is_mutable(name)])


def _tensors(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)
    elif isinstance(value, torch.Tensor):
        yield value


class _Calls(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.recording = recording

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            return self.recording.add_call(func, args, kwargs or {})


class _PythonReads(TorchFunctionMode):  # type: ignore[misc]
    """Some methods read a tensor without a call of any operator. `arange(n, n + 3)` would read its
    bounds, but need not."""

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.recording = recording

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _READS_MEMORY and self.recording.varies(args[0]):
            raise self.recording.value_read()
        if func is torch.arange and len(args) == 2 and all(map(torch.is_tensor, args)):
            count = self.recording.distance(*args)
            if count is not None and not args[0].is_floating_point():
                steps = torch.arange(count, **(kwargs or {}))
                return steps + args[0].reshape(()).to(steps.dtype)
        return func(*args, **(kwargs or {}))
