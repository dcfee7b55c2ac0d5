"""`ttweave check`: a module on TT-NN's mock device, which validates and allocates, and computes
nothing."""

from typing import Any, NamedTuple

from ttweave.device_ir.program import Module, Program, Spec
from ttweave.runtime.device import DeviceExecutor, DeviceTensor, described
from ttweave.runtime.mesh import Chips
from ttweave.runtime.process import Worker
from ttweave.runtime.source import Source


class CheckReport(NamedTuple):
    """One call of the model: our ops, and the device programs that TT-NN makes of them."""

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
            inputs = {tensor: self.blank(tensor.spec) for tensor in program.inputs}
            cached = {}
            for call, callee in self.module.cached_calls(program):
                given = self.hold([inputs[tensor] for tensor in call.inputs])
                cached[callee.name] = self.hold(self.call(callee, given, {}, {}))
            self.call(program, self.hold(list(inputs.values())), {}, cached)
        return self.record


def check_module(module: Module, *, build_kernels: bool) -> CheckReport:
    """Checks each entry, and counts the first."""
    record, *_ = map(Checker(module, build_kernels=build_kernels).capture, module.entries)
    called = [params["name"] for kind, params, _ in record if kind == "function_start"]
    programs = [name for name in called if name.endswith("Operation") or "prim::" in name]
    return CheckReport(len(module.entry.work), len(programs))
