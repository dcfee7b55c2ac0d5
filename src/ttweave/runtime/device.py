"""The TT-NN executor: has the worker run the functions that `source` writes."""

import math
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ttweave.canonical_ir.types import Array
from ttweave.device_ir.call import placement
from ttweave.device_ir.op import Trait
from ttweave.device_ir.program import HOST, STORAGES, Module, Program, Spec
from ttweave.errors import CompileError
from ttweave.runtime.process import Handle, Region, Worker, WorkerError
from ttweave.runtime.source import Source
from ttweave.runtime.variables import MOCK_CLUSTER, SLOW_DISPATCH

_BYTES_IN_A_BATCH = 1 << 26  # bounds the shared memory while weights are loaded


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
    """Queues its work until `download`, so an error may be raised only there. With `trace`, the
    worker captures a repeated call of an entry, and replays it."""

    def __init__(self, worker: Worker, source: Source, *, trace: bool = False) -> None:
        self.worker, self.source, self.trace = worker, source, trace
        self.place, self.pins_state = worker, trace
        self.functions = Handle(worker)
        self.finish("define", self.functions.number, source.text)

    def hold(self, tensors: Sequence[Any]) -> Any:
        held = Handle(self.worker)
        self.worker.queue.append(("hold", held.number, [t and t.number for t in tensors]))
        return held

    def call(
        self, program: Program, kept: Any, fresh: dict[int, Any], cached: dict[str, Any]
    ) -> Sequence[Any]:
        results = [DeviceTensor(self.worker, tensor.spec) for tensor in program.outputs]
        slots, given = list(fresh), self.hold(list(fresh.values()))
        fresh.clear()  # so the worker's list alone holds the tensors that nobody else wants
        self.send_call(
            self.functions.number,
            program.name,
            kept.number,
            slots,
            given.number,
            {name: held.number for name, held in cached.items()},
            [tensor.number for tensor in results],
            _input_slots(program) if self.trace and program.is_entry else None,
        )
        return results

    def assign(self, pairs: Sequence[tuple[Any, Any]]) -> Sequence[Any]:
        self.worker.queue.append(("assign", [(old.number, new.number) for old, new in pairs]))
        return [old for old, _ in pairs]

    def digest(self, tensor: Any) -> str:
        return str(self.finish("digest", tensor.number))

    def send_call(self, *arguments: Any) -> None:
        self.worker.queue.append(("call", *arguments))

    def upload(self, parts: Sequence[Array], spec: Spec, *, lasting: bool) -> Any:
        if self.worker.reserved > _BYTES_IN_A_BATCH:
            self.finish()
        tensor, regions = DeviceTensor(self.worker, spec), self.reserve(spec, len(parts))
        for region, part in zip(regions, parts, strict=True):
            np.copyto(self.worker.array(region).reshape(part.shape), part)
        self.worker.queue.append(("upload", tensor.number, regions, described(spec), lasting))
        return tensor

    def download(self, requests: Sequence[tuple[Any, int]]) -> Sequence[Sequence[Array]]:
        places = [self.reserve(tensor.spec, chips) for tensor, chips in requests]
        for (tensor, _), regions in zip(requests, places, strict=True):
            self.worker.queue.append(("download", tensor.number, regions))
        self.finish()
        return [[self.worker.array(region) for region in regions] for regions in places]

    def reserve(self, spec: Spec, count: int) -> list[Region]:
        dtype, size = STORAGES[spec.storage].dtype, math.prod(spec.shape)
        return [self.worker.reserve(dtype, size) for _ in range(count)]

    def finish(self, *command: Any) -> Any:
        try:
            return self.worker.finish(*command)
        except WorkerError as error:
            if (culprit := self.source.origins.get(error.line or 0)) is None:
                raise CompileError(f"TT-NN failed on {error.command}: {error.reason}") from None
            shapes = ", ".join("x".join(map(str, t.spec.shape)) for t in culprit.inputs)
            reason = f"TT-NN failed on {culprit.op}({shapes}): {error.reason}"
            raise CompileError(reason, culprit.location) from None


def _input_slots(program: Program) -> list[int]:
    return [p.slot for p in program.arguments if p.kind == "input" and p.slot is not None]


def _can_trace(worker: Worker, module: Module) -> bool:
    for name in (SLOW_DISPATCH, MOCK_CLUSTER):
        if name in worker.variables:
            raise CompileError(
                f"TT-NN cannot capture a trace while {name} is set, as it is on the simulator "
                "for a model loaded without trace, and for those that share its state"
            )
    steps = [step for program in module.entries for step in program.work]
    for step in steps:
        if any(spec.memory == HOST for spec in step.specs):
            raise CompileError(
                f"a trace cannot hold {step.op}, which goes through the host in every call; "
                "load the model without trace",
                step.location,
            )
    if reader := next((step.op for step in steps if Trait.READS_ON_HOST in step.op.traits), None):
        warnings.warn(
            f"the model runs without a trace, as the host reads {reader}'s position", stacklevel=5
        )
    return reader is None


def open_executor(worker: Worker, module: Module, *, trace: bool) -> DeviceExecutor:
    """Refuses a module that was compiled for another chip."""
    try:
        worker.finish("require_chip", *module.chip)
    except WorkerError as error:
        raise CompileError(error.reason) from None
    return DeviceExecutor(worker, Source(module), trace=trace and _can_trace(worker, module))
