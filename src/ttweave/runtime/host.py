"""The host executor. It holds each tensor in its stored type, and fails where TT-NN would: on a
wrong layout, type or place, on a result that is not as declared, and on a freed tensor.
On a mesh, a tensor that may differ between chips is an array for each."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ttweave.canonical_ir.mesh import ONE_CHIP, Mesh, PerChip, along_axis, on_chip, on_each_chip
from ttweave.canonical_ir.types import Array
from ttweave.device_ir import ops
from ttweave.device_ir.collectives import COLLECTIVES
from ttweave.device_ir.program import BFLOAT8, STORAGES, Instruction, Module, Program, Spec, Tensor
from ttweave.errors import CompileError
from ttweave.runtime.host_kernels import KERNELS, block_rounded, compute

_UNSHAPED = (ops.PREPARE_WEIGHTS, ops.PREPARE_BIAS)  # their shape is TT-NN's own affair
_MALFORMED = (ArithmeticError, LookupError, MemoryError, TypeError, ValueError)


def _misfit(instruction: Instruction, error: Exception) -> CompileError:
    reason = f"the attributes and tensors of {instruction.op} do not fit ({error!r})"
    return CompileError(f"TT-NN would fail: {reason}", instruction.location)


class HostExecutor:
    def __init__(self, module: Module) -> None:
        for program in module.programs:
            for instruction in program.instructions:
                try:
                    reason = ops.violation(instruction)
                except _MALFORMED as error:
                    raise _misfit(instruction, error) from error
                if reason:
                    raise CompileError(f"TT-NN would fail: {reason}", instruction.location)
        self.module = module

    def main(self, inputs: Sequence[Any], prepared: Sequence[Any]) -> Sequence[Any]:
        return run_program(self.module.main, inputs, prepared, self.module.mesh)

    def cached(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return run_program(self.module.programs[-1], inputs, (), self.module.mesh)

    def upload(self, parts: Sequence[Array], spec: Spec) -> Any:
        return PerChip(parts) if len(parts) > 1 else parts[0]

    def download(self, requests: Sequence[tuple[Any, int]]) -> Sequence[Sequence[Array]]:
        return [[on_chip(tensor, chip) for chip in range(chips)] for tensor, chips in requests]


def run_program(
    program: Program, inputs: Sequence[Array], prepared: Sequence[Array], mesh: Mesh
) -> list[Array]:
    live: dict[Tensor, Array] = dict(zip(program.inputs, inputs, strict=True))

    def read(tensors: Sequence[Tensor]) -> list[Array]:
        if not all(map(live.__contains__, tensors)):
            raise CompileError("TT-NN would fail: a tensor is read after it was freed")
        return [live[tensor] for tensor in tensors]

    for instruction in program.instructions:
        try:
            arrays = read(instruction.inputs)
            if instruction.op is ops.DEALLOCATE:
                del live[instruction.inputs[0]]
                continue
            if instruction.op is ops.LOAD_CACHED:
                results = prepared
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
    if instruction.op in COLLECTIVES:
        kernel = partial(KERNELS[instruction.op], instruction)
        axis = instruction.attrs["cluster_axis"]
        parts = along_axis(lambda line: kernel(*line), tensors[0], mesh, axis)
        return [PerChip(_as_declared(instruction, part)[0] for part in parts)]
    if instruction.op is ops.UPDATE_CACHE:  # the host reads the position, from the first chip
        tensors[2] = on_chip(tensors[2], 0)
    results: list[Any] = on_each_chip(partial(execute, instruction), tensors)
    if isinstance(results, PerChip):
        return [PerChip(parts) for parts in zip(*results, strict=True)]
    return results


def execute(instruction: Instruction, arrays: Sequence[Array]) -> list[Array]:
    return _as_declared(instruction, compute(instruction, arrays))


def _as_declared(instruction: Instruction, computed: Any) -> list[Array]:
    count = len(instruction.outputs)
    results = list(computed) if count > 1 else [computed][:count]
    for i, tensor in enumerate(instruction.outputs):
        spec = tensor.spec
        with np.errstate(all="ignore"):
            results[i] = results[i].astype(STORAGES[spec.storage].dtype.numpy, copy=False)
        if spec.storage == BFLOAT8 and instruction.op is ops.TYPECAST:
            results[i] = block_rounded(results[i])
        if results[i].shape != spec.shape and instruction.op not in _UNSHAPED:
            raise CompileError(
                f"TT-NN would fail: {instruction.op} gives {list(results[i].shape)}, "
                f"not the declared {list(spec.shape)}"
            )
    return results
