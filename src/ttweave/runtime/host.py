"""The host executor. It holds each tensor in its stored type, and fails where TT-NN would: on a
wrong layout, type or place, on a result that is not as declared, and on a freed tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ttweave.canonical_ir.types import Array
from ttweave.device_ir import ops
from ttweave.device_ir.program import BFLOAT8, STORAGES, Instruction, Module, Program, Spec, Tensor
from ttweave.errors import CompileError
from ttweave.runtime.host_kernels import KERNELS, block_rounded

_UNSHAPED = (ops.PREPARE_WEIGHTS, ops.PREPARE_BIAS)  # their shape is TT-NN's own affair


class HostExecutor:
    def __init__(self, module: Module) -> None:
        for program in module.programs:
            for instruction in program.instructions:
                if reason := ops.violation(instruction):
                    raise CompileError(f"TT-NN would fail: {reason}", instruction.location)
        self.module = module

    def main(self, inputs: Sequence[Any], prepared: Sequence[Any]) -> Sequence[Any]:
        return run_program(self.module.main, inputs, prepared)

    def cached(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return run_program(self.module.programs[-1], inputs, ())

    def upload(self, array: Array, spec: Spec) -> Any:
        return array

    def download(self, tensor: Array) -> Array:
        return tensor


def run_program(
    program: Program, inputs: Sequence[Array], prepared: Sequence[Array]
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
            else:
                loads = instruction.op is ops.LOAD_CACHED
                results = prepared if loads else execute(instruction, arrays)
                live.update(zip(instruction.outputs, results, strict=True))
        except CompileError as error:
            raise error.at(instruction.location) from None
    return read(program.outputs)


def execute(instruction: Instruction, arrays: Sequence[Array]) -> list[Array]:
    computed = KERNELS[instruction.op](instruction, *arrays)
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
