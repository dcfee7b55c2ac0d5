"""The host executor. It holds each tensor in its stored type, and fails where TT-NN would: on a
wrong layout, type or place, on a result that is not as declared, and on a freed tensor.
On a mesh, a tensor that may differ between chips is an array for each."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ttweave.binary.weights import fingerprint
from ttweave.canonical_ir.mesh import ONE_CHIP, Mesh, PerChip, along_axis, on_chip, on_each_chip
from ttweave.canonical_ir.types import Array
from ttweave.device_ir.op import Trait, violation
from ttweave.device_ir.program import STORAGES, Instruction, Module, Program, Spec, Tensor
from ttweave.errors import CompileError

_MALFORMED = (ArithmeticError, LookupError, MemoryError, TypeError, ValueError)


def _misfit(instruction: Instruction, error: Exception) -> CompileError:
    reason = f"the attributes and tensors of {instruction.op} do not fit ({error!r})"
    return CompileError(f"TT-NN would fail: {reason}", instruction.location)


class HostExecutor:
    """NumPy makes views where the device would copy, so any new state may share its memory."""

    place, pins_state = None, True

    def __init__(self, module: Module) -> None:
        for program in module.programs.values():
            for instruction in program.instructions:
                try:
                    reason = violation(instruction)
                except _MALFORMED as error:
                    raise _misfit(instruction, error) from error
                if reason:
                    raise CompileError(f"TT-NN would fail: {reason}", instruction.location)
        self.mesh = module.mesh

    def hold(self, tensors: Sequence[Any]) -> Any:
        return list(tensors)

    def call(
        self, program: Program, kept: Any, fresh: dict[int, Any], cached: dict[str, Any]
    ) -> Sequence[Any]:
        inputs = [fresh.get(slot, tensor) for slot, tensor in enumerate(kept)]
        return run_program(program, inputs, cached, self.mesh)

    def upload(self, parts: Sequence[Array], spec: Spec, *, lasting: bool) -> Any:
        return PerChip(parts) if len(parts) > 1 else parts[0]

    def assign(self, pairs: Sequence[tuple[Any, Any]]) -> Sequence[Any]:
        return [
            new if new is old else on_each_chip(lambda parts: parts[0].copy(), [new])
            for old, new in pairs
        ]

    def digest(self, tensor: Any) -> str:
        parts = tensor if isinstance(tensor, PerChip) else [tensor]
        return fingerprint({str(chip): part for chip, part in enumerate(parts)})

    def download(self, requests: Sequence[tuple[Any, int]]) -> Sequence[Sequence[Array]]:
        return [[on_chip(tensor, chip) for chip in range(chips)] for tensor, chips in requests]


def run_program(
    program: Program, inputs: Sequence[Array], cached: dict[str, Any], mesh: Mesh
) -> list[Array]:
    live: dict[Tensor, Array] = dict(zip(program.inputs, inputs, strict=True))

    def read(tensors: Sequence[Tensor]) -> list[Array]:
        if not all(map(live.__contains__, tensors)):
            raise CompileError("TT-NN would fail: a tensor is read after it was freed")
        return [live[tensor] for tensor in tensors]

    for instruction in program.instructions:
        try:
            arrays = read(instruction.inputs)
            if Trait.FREES in instruction.op.traits:
                del live[instruction.inputs[0]]
                continue
            if Trait.CALLS_ONCE in instruction.op.traits:
                results = instruction.op.evaluate(instruction, cached)
            elif mesh == ONE_CHIP:
                results = execute(instruction, arrays)
            else:
                results = _execute_on_mesh(instruction, arrays, mesh)
            live.update(zip(instruction.outputs, results, strict=True))
        except CompileError as error:
            raise error.at(instruction.location) from None
        except _MALFORMED as error:
            raise _misfit(instruction, error) from error
    return read(program.outputs)


def _execute_on_mesh(instruction: Instruction, tensors: list[Any], mesh: Mesh) -> list[Any]:
    if Trait.ACROSS_CHIPS in instruction.op.traits:
        kernel = partial(instruction.op.evaluate, instruction)
        axis = instruction.attrs["cluster_axis"]
        parts = along_axis(lambda line: kernel(*line), tensors[0], mesh, axis)
        return [PerChip(_as_declared(instruction, part)[0] for part in parts)]
    if Trait.READS_ON_HOST in instruction.op.traits:
        tensors[-1] = on_chip(tensors[-1], 0)
    results: list[Any] = on_each_chip(partial(execute, instruction), tensors)
    if isinstance(results, PerChip):
        return [PerChip(parts) for parts in zip(*results, strict=True)]
    return results


def execute(instruction: Instruction, arrays: Sequence[Array]) -> list[Array]:
    return _as_declared(instruction, instruction.op.evaluate(instruction, *arrays))


def _as_declared(instruction: Instruction, computed: Any) -> list[Array]:
    count = len(instruction.outputs)
    results = list(computed) if count > 1 else [computed][:count]
    for i, tensor in enumerate(instruction.outputs):
        spec = tensor.spec
        with np.errstate(all="ignore"):
            results[i] = results[i].astype(STORAGES[spec.storage].dtype.numpy, copy=False)
        if results[i].shape != spec.shape and Trait.OWN_SHAPE not in instruction.op.traits:
            raise CompileError(
                f"TT-NN would fail: {instruction.op} gives {list(results[i].shape)}, "
                f"not the declared {list(spec.shape)}"
            )
    return results
