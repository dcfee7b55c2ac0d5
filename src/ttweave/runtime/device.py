"""The TT-NN executor: has the worker run the functions that `source` writes."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ttweave.canonical_ir.types import Array
from ttweave.device_ir import ops
from ttweave.device_ir.program import HOST, STORAGES, Module, Program, Spec
from ttweave.errors import CompileError
from ttweave.runtime.calls import CALLS
from ttweave.runtime.process import Handle, Region, Worker, WorkerError
from ttweave.runtime.source import Source, chip_of, placement
from ttweave.runtime.variables import MOCK_CLUSTER, SLOW_DISPATCH

_BYTES_IN_A_BATCH = 1 << 26  # bounds the shared memory while weights are loaded

# `update_cache` takes its position as a number, which a trace would keep for ever.
_TRACED_CALLS = CALLS | {ops.UPDATE_CACHE: lambda c: f"write_entry(device, {', '.join(c.inputs)})"}


class DeviceTensor(Handle):
    __slots__ = ("spec",)

    def __init__(self, worker: Worker, spec: Spec) -> None:
        super().__init__(worker)
        self.spec = spec


@cache
def described(spec: Spec) -> str:
    """What the worker needs to make such a tensor."""
    return f"{list(spec.shape)}, {placement(spec)}"


class DeviceExecutor:
    """Queues its work until `download`, so an error may be raised only there."""

    def __init__(self, worker: Worker, module: Module, source: Source) -> None:
        self.worker, self.module, self.source = worker, module, source
        self.functions = Handle(worker)
        self.finish("define", self.functions.number, source.text)

    def main(self, inputs: Sequence[Any], prepared: Sequence[Any]) -> Sequence[Any]:
        return self.queue_call(("call", "forward"), self.module.main, inputs, prepared)

    def cached(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return self.queue_call(("call", "prepare"), self.module.programs[-1], inputs)

    def queue_call(self, how: tuple[str, Any], program: Program, *arguments: Any) -> Sequence[Any]:
        results = [DeviceTensor(self.worker, tensor.spec) for tensor in program.outputs]
        *given, returned = ([t.number for t in tensors] for tensors in (*arguments, results))
        self.send(how[0], self.functions.number, how[1], given, returned)
        return results

    def send(self, *command: Any) -> None:
        self.worker.queue.append(command)

    def upload(self, parts: Sequence[Array], spec: Spec) -> Any:
        if self.worker.reserved > _BYTES_IN_A_BATCH:
            self.finish()
        tensor, regions = DeviceTensor(self.worker, spec), self.reserve(spec, len(parts))
        for region, part in zip(regions, parts, strict=True):
            np.copyto(self.worker.array(region).reshape(part.shape), part)
        self.send("upload", self.functions.number, tensor.number, regions, described(spec))
        return tensor

    def download(self, requests: Sequence[tuple[Any, int]]) -> Sequence[Sequence[Array]]:
        places = [self.reserve(tensor.spec, chips) for tensor, chips in requests]
        for (tensor, _), regions in zip(requests, places, strict=True):
            self.send("download", tensor.number, regions)
        self.finish()
        return [[self.worker.array(region) for region in regions] for regions in places]

    def reserve(self, spec: Spec, count: int) -> list[Region]:
        """`ttnn` takes and gives every float as a float32."""
        dtype = STORAGES[spec.storage].dtype
        name = "float32" if dtype.is_float else dtype.numpy_name
        return [self.worker.reserve(name, math.prod(spec.shape)) for _ in range(count)]

    def finish(self, *command: Any) -> Any:
        try:
            return self.worker.finish(*command)
        except WorkerError as error:
            if (culprit := self.source.origins.get(error.line or 0)) is None:
                raise CompileError(f"TT-NN failed on {error.command}: {error.reason}") from None
            shapes = ", ".join("x".join(map(str, t.spec.shape)) for t in culprit.inputs)
            reason = f"TT-NN failed on {culprit.op}({shapes}): {error.reason}"
            raise CompileError(reason, culprit.location) from None


class TracingExecutor(DeviceExecutor):
    """Has the worker capture a repeated call as a trace, and replay it."""

    def __init__(self, worker: Worker, module: Module) -> None:
        _refuse_untraceable(worker, module)
        super().__init__(worker, module, Source(module, calls=_TRACED_CALLS))
        ports = [port for port in module.arguments if port.slot is not None]
        self.varying = [port.slot for port in ports if port.kind != "parameter"]

    def main(self, inputs: Sequence[Any], prepared: Sequence[Any]) -> Sequence[Any]:
        return self.queue_call(("replay", self.varying), self.module.main, inputs, prepared)


def _refuse_untraceable(worker: Worker, module: Module) -> None:
    for name in (SLOW_DISPATCH, MOCK_CLUSTER):
        if name in worker.variables:
            raise CompileError(
                f"TT-NN cannot capture a trace while {name} is set, as it is on the simulator "
                "for a model loaded without trace, and for those that share its state"
            )
    for step in module.main.instructions:
        on_host = any(tensor.spec.memory == HOST for tensor in (*step.inputs, *step.outputs))
        if on_host and step.op is not ops.LOAD_CACHED:
            raise CompileError(
                f"a trace cannot hold {step.op}, which goes through the host in every call; "
                "load the model without trace",
                step.location,
            )


def open_executor(worker: Worker, module: Module, *, trace: bool) -> DeviceExecutor:
    """Refuses a module that was compiled for another chip."""
    try:
        worker.finish("require_chip", *chip_of(module))
    except WorkerError as error:
        raise CompileError(error.reason) from None
    if trace:
        return TracingExecutor(worker, module)
    return DeviceExecutor(worker, module, Source(module))
