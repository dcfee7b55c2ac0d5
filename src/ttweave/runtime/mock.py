"""`ttweave check`: a module on TT-NN's mock device, which validates and allocates, and computes
nothing."""

from typing import Any, NamedTuple

from ttweave.device_ir.program import Module, Program, Spec, Tensor, blaming
from ttweave.runtime.device import DeviceExecutor, DeviceTensor, described
from ttweave.runtime.mesh import Chips
from ttweave.runtime.process import Worker
from ttweave.runtime.source import Source


class CheckReport(NamedTuple):
    """One call of each program: our ops, and the device programs that TT-NN makes of them."""

    ops: int
    device_programs: int


class Checker(DeviceExecutor):
    def __init__(self, module: Module, *, build_kernels: bool, checked: bool = True) -> None:
        chips = Chips.of(module, simulated=False)
        worker = Worker.shared(module.chip[0], chips, small_l1=module.small_l1)
        with worker.lock:
            super().__init__(worker, Source(module, checked=checked))
        self.module, self.build_kernels = module, build_kernels
        self.record: list[Any] = []
        self.pool: dict[object, DeviceTensor] = {}
        self.cached: dict[str, Any] = {}

    def send_call(self, *command: Any) -> None:
        self.record = self.finish("capture", self.build_kernels, "call", *command)

    def blank(self, spec: Spec) -> DeviceTensor:
        tensor = DeviceTensor(self.worker, spec)
        self.worker.queue.append(("blank", tensor.number, described(spec)))
        return tensor

    def capture(self, program: Program) -> list[Any]:
        """TT-NN's record of one call: the kind, parameters and connections of each of its own
        calls, buffers and circular buffers."""
        with self.worker.lock:
            inputs = self.inputs(program)
            for call, callee in self.module.cached_calls(program):
                if callee.name not in self.cached:
                    given = self.hold([inputs[tensor] for tensor in call.inputs])
                    self.cached[callee.name] = self.hold(self.call(callee, given, {}, {}))
            self.call(program, self.hold(list(inputs.values())), {}, self.cached)
        return self.record

    def inputs(self, program: Program) -> dict[Tensor, DeviceTensor]:
        """Weights and state stay for the programs after it, as they do in a loaded model."""
        lasting = {p.slot: p.name for p in program.arguments if p.kind != "input"}
        found = {}
        for slot, tensor in enumerate(program.inputs):
            key = lasting.get(slot), tensor.spec
            found[tensor] = self.pool.get(key) or self.blank(tensor.spec)
            if slot in lasting:
                self.pool[key] = found[tensor]
        return found


def check_module(module: Module, *, build_kernels: bool) -> CheckReport:
    checker, programs = Checker(module, build_kernels=build_kernels), 0
    for entry in module.entries:
        with blaming(entry.label):
            record = checker.capture(entry)
        called = [params["name"] for kind, params, _ in record if kind == "function_start"]
        programs += sum(name.endswith("Operation") or "prim::" in name for name in called)
    return CheckReport(sum(len(entry.work) for entry in module.entries), programs)
