"""Turns a `Program` into a graph: its arguments, its state and its results."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from ttweave.canonical_ir import Graph, Role, Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.graph import Origin
from ttweave.canonical_ir.types import TensorType, tensor_type
from ttweave.errors import CompileError, Location, unsupported
from ttweave.frontends.torch import dimensions, operators
from ttweave.frontends.torch.arrays import from_torch, to_array
from ttweave.frontends.torch.aten.promotion import as_value, result_type
from ttweave.frontends.torch.interpreter import MALFORMED, Interpreter
from ttweave.frontends.torch.program import Input, Kind, Program, Ref
from ttweave.frontends.torch.size_uses import size_uses
from ttweave.frontends.torch.specials import SPECIALS
from ttweave.frontends.torch.tensors import Tensor
from ttweave.frontends.weights import bind, read_weights
from ttweave.options import Options


def import_program(program: Program, examples: Sequence[Any], options: Options) -> Graph:
    """A buffer that holds one number throughout is likely to be state that has yet to be written,
    by another model. Its value is used only if the program cannot be imported without it."""
    try:
        blank = {
            i for i, given in enumerate(program.inputs) if given.is_buffer and _is_blank(given)
        }
        if blank:
            with suppress(CompileError):
                return _import(program, examples, options, blank)
        return _import(program, examples, options, set())
    except MALFORMED as error:
        cause = f"{type(error).__name__}: {error}".partition("\n")[0][:200]
        raise CompileError(f"the program is not well formed ({cause})") from error


def _is_blank(given: Input) -> bool:
    array = to_array(given.data).reshape(-1) if has_values(given.data) else np.zeros(0)
    return bool(array.size and array[0] == array[-1] and (array == array[0]).all())


def _import(program: Program, examples: Sequence[Any], options: Options, blank: set[int]) -> Graph:
    """State must be declared before anything folds it, but only the views' strides tell for
    certain what is written. So a program that writes more than expected is imported again."""
    types, sizes = dimensions.bind(program, examples, options)
    tensors = [i for i, given in enumerate(program.inputs) if given.kind is Kind.TENSOR]
    state = _plainly_written(program)
    state.update(
        i for i, given in enumerate(program.inputs) if given.is_state or given.name in options.state
    )
    while True:
        first = {position: program.inputs[position].data for position in state}
        if state.intersection(tensors):  # such an input starts out as its example
            saved = examples or [e for e in program.examples() if isinstance(e, torch.Tensor)]
            first |= {p: example for p, example in zip(tensors, saved, strict=False) if p in state}
        typed = dict(zip(tensors, types, strict=True))
        attempt = _Import(program, typed, sizes, first, blank, options)
        if (written := attempt.run()) <= state:
            if attempt.graph.size_uses is not None:
                attempt.graph.size_uses += size_uses(program, sizes)
            return attempt.graph
        state |= written


def _plainly_written(program: Program) -> set[int]:
    positions = {Ref(name): position for position, name in enumerate(program.block.inputs)}
    written = {output.updates for output in program.outputs if output.updates is not None}
    for node in program.block.nodes:
        operator = operators.find(node.location.op)
        writes = operator and operator.in_place and not operator.reshapes_in_place
        target = node.args[0] if node.args else node.kwargs.get("self")
        if writes and isinstance(target, Ref) and target in positions:
            written.add(positions[target])
    return written


def has_values(tensor: Any) -> bool:
    return isinstance(tensor, np.ndarray) or not (
        tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor)
    )


def _identity(tensor: Any) -> Hashable:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


class _Import:
    """One attempt. `state` has the inputs that are taken for state, each with its first value."""

    def __init__(
        self,
        program: Program,
        types: dict[int, TensorType],
        sizes: dict[str, int],
        state: dict[int, Any],
        blank: set[int],
        options: Options,
    ) -> None:
        self.program, self.inputs, self.types, self.state = program, program.inputs, types, state
        self.weights = read_weights(options.weights) if options.weights and state else None
        self.graph, self.blank = Graph(), blank
        self.graph.size_uses = [] if options.linked else None
        self.machine = Interpreter(self.graph, sizes, SPECIALS)
        self.declared: dict[int, tuple[Tensor, Value]] = {}
        self.by_memory: dict[int, dict[Any, int]] = {}

    def run(self) -> set[int]:
        """Builds the graph. Returns the positions of the inputs that were written."""
        arguments = [self._argument(position) for position in range(len(self.inputs))]
        results = self.machine.run(self.program.block, arguments)
        if self.machine.refused:
            raise unsupported(
                Location(f"{name} ({reason})" if reason else name, where)
                for (name, where), reason in self.machine.refused.items()
            )
        self.graph.location = Location("output")
        returned = [
            (o, self._result(r)) for o, r in zip(self.program.outputs, results, strict=True)
        ]
        for output, value in returned:
            if value and output.updates is None:
                self.graph.output(value, output.name)
            elif value and output.updates is not None:
                target = arguments[output.updates]
                target.write(tt.cast(value, target.read().dtype))
        written = {position for position, (tensor, _) in self.declared.items() if tensor.version}
        for position in sorted(written.intersection(self.state)):
            tensor, argument = self.declared[position]
            self.graph.update(argument, tensor.read())
        self._refuse_shared_state(written)
        return written

    def _result(self, result: Any) -> Value | None:
        if isinstance(result, Tensor):
            return result.read()
        if isinstance(result, int | float):
            return as_value(self.graph, result, result_type(result))
        if result is not None:
            raise CompileError(f"a result must be a tensor or a number, not {result!r}"[:200])
        return None

    def _argument(self, position: int) -> Any:
        name, kind, data, *_ = self.inputs[position]
        if kind is Kind.FIXED:
            return data
        if kind is Kind.SIZE:
            return dimensions.size_of(data, self.machine.sizes)
        self.graph.location = Location("input" if kind is Kind.TENSOR else "weight", name)
        try:
            if kind is Kind.WEIGHT and (first := self._first_with_memory(position)) != position:
                return self.declared[first][0]
            value = self._declare(position)
        except CompileError as error:
            raise error.at(self.graph.location) from None
        recorded = self.program.block.recorded.get(self.program.block.inputs[position])
        is_constant = value.op is not ops.ARGUMENT
        tensor = Tensor(partial(self._read_constant, name, value) if is_constant else value, None)
        tensor.settle(partial(self.machine.layout, recorded))
        self.declared[position] = tensor, value
        return tensor

    def _read_constant(self, name: str, value: Value) -> Value:
        self.graph.compiled_in.add(name)
        return value

    def _first_with_memory(self, position: int) -> int:
        """Tied weights are one tensor under several names."""
        data = self.inputs[position].data
        if isinstance(data, np.ndarray):
            return position
        if not isinstance(data, torch.Tensor):
            raise CompileError(f"a {type(data).__name__} cannot be compiled; only tensors can")
        if not (has_values(data) and to_array(data).size):
            return position
        users = self.by_memory.setdefault(data.untyped_storage().data_ptr(), {})
        return users.setdefault(_identity(data), position)

    def _declare(self, position: int) -> Value:
        name, kind, data, *_ = self.inputs[position]
        if kind is Kind.WEIGHT and has_values(data):
            array = to_array(data)
            identity = _identity(data) if self.program.is_live else None
            self.graph.origins[name] = Origin(identity, array)
            if position not in self.state:
                declare = self.graph.buffer if position in self.blank else self.graph.weight
                return declare(name, array)
        declared = self.types.get(position) or tensor_type(
            tuple(data.shape), from_torch(data.dtype)
        )
        if position in self.state:
            return self._declare_state(name, declared, self.state[position])
        if kind is Kind.TENSOR:
            return self.graph.argument(name, declared)
        return self.graph.argument(name, declared, Role.PARAMETER)

    def _declare_state(self, name: str, declared: TensorType, first: Any) -> Value:
        """Without a first value of its shape, it takes one from `--weights`, or else zeros."""
        initial = np.zeros(declared.shape, declared.dtype.numpy)
        value = self.graph.argument(name, declared, Role.STATE, initial)
        if first is not None and has_values(first) and tuple(first.shape) == declared.shape:
            initial[...] = to_array(first)
        elif self.weights and name in self.weights:
            bind(value, self.weights)
        return value

    def _refuse_shared_state(self, written: set[int]) -> None:
        for users in self.by_memory.values():
            if len(users) < 2:
                continue
            for position in written.intersection(users.values()):
                own = to_array(self.inputs[position].data)
                for other in (self.inputs[p] for p in users.values() if p != position):
                    if np.may_share_memory(own, to_array(other.data)):
                        raise CompileError(
                            f"{self.inputs[position].name} is written and shares memory with "
                            f"{other.name}; give each its own tensor with clone()"
                        )
