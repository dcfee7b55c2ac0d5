"""`ttweave check`: a module on TT-NN's mock device, which validates and allocates, and computes
nothing."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ttweave.device_ir import ops
from ttweave.device_ir.program import HOST, Instruction, Module, Spec
from ttweave.runtime.device import DeviceExecutor


class CheckReport(NamedTuple):
    """One call of the model: our ops, and the device programs that TT-NN makes of them."""

    ops: int
    device_programs: int


def _essentials(config: Any) -> tuple[Any, ...]:
    return config.buffer_type, config.memory_layout, config.shard_spec


class Checker(DeviceExecutor):
    def __init__(self, module: Module) -> None:
        super().__init__(module, self.compare)
        steps = [step for program in module.programs for step in program.instructions]
        self.reshaped = {step.inputs[0] for step in steps if step.op is ops.RESHAPE}

    def compare(self, instruction: Instruction, results: Sequence[Any]) -> None:
        """tt-mlir's debug runtime insists that each result is as the binary declares it."""
        for tensor, result in zip(instruction.outputs, results, strict=True):
            spec = tensor.spec
            dtype, layout, config = self.placement(spec)
            on_device = self.ttnn.is_tensor_storage_on_device(result)
            place = result.memory_config() if on_device else None
            found = [result.dtype, result.layout, place and _essentials(place)]
            declared = [dtype, layout, config and _essentials(config)]
            if instruction.op is ops.MAX_POOL2D and tensor in self.reshaped:  # it may be NHWC
                found.append((result.logical_volume(), result.shape[-1]))
                declared.append((math.prod(spec.shape), spec.shape[-1]))
            elif instruction.op not in (ops.PREPARE_WEIGHTS, ops.PREPARE_BIAS):
                found.append(tuple(result.shape))
                declared.append(spec.shape)
            if found != declared:
                raise ValueError(f"the result is {found}, but the binary declares {declared}")

    def blank(self, spec: Spec) -> Any:
        if spec.memory == HOST:
            return self.upload(np.zeros(spec.shape, np.float32), spec)
        dtype, layout, config = self.placement(spec)
        shape = self.ttnn.Shape(spec.shape)
        return self.ttnn.allocate_tensor_on_device(shape, dtype, layout, self.device, config)

    def captured(self, build_kernels: bool, function: Any, *arguments: Any) -> tuple[Any, Any]:
        """The function's result, and TT-NN's trace of it."""
        graph = self.ttnn._ttnn.graph
        graph.begin_graph_capture(
            graph.RunMode.NORMAL if build_kernels else graph.RunMode.NO_DISPATCH
        )
        try:
            results = function(*arguments)
        finally:
            trace = graph.end_graph_capture()
        return results, trace


def check_module(module: Module, build_kernels: bool) -> CheckReport:
    checker = Checker(module)
    inputs = {tensor: checker.blank(tensor.spec) for tensor in module.main.inputs}
    prepared = ()
    if module.cached:
        needed = [inputs[tensor] for tensor in module.main.instructions[0].inputs]
        prepared, _ = checker.captured(build_kernels, checker.cached, needed)
    _, trace = checker.captured(build_kernels, checker.main, list(inputs.values()), prepared)
    programs = sum(
        node["node_type"] == "function_start" and _is_device_operation(node["params"]["name"])
        for node in trace
    )
    free = (ops.DEALLOCATE, ops.LOAD_CACHED)
    return CheckReport(sum(i.op not in free for i in module.main.instructions), programs)


def _is_device_operation(name: str) -> bool:
    return name.endswith("Operation") or "prim::" in name
