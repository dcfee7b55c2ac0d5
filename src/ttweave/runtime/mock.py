"""`ttweave check`: a module on TT-NN's mock device, which validates and allocates, and computes
nothing."""

from typing import Any, NamedTuple

from ttweave.device_ir import ops
from ttweave.device_ir.program import Module, Spec
from ttweave.runtime.device import DeviceExecutor, DeviceTensor, described
from ttweave.runtime.mesh import Chips
from ttweave.runtime.process import Worker
from ttweave.runtime.source import Source, chip_of


class CheckReport(NamedTuple):
    """One call of the model: our ops, and the device programs that TT-NN makes of them."""

    ops: int
    device_programs: int


def mock_worker(module: Module) -> Worker:
    return Worker.shared(chip_of(module)[0], Chips.of(module, simulated=False))


class Checker(DeviceExecutor):
    """Runs each command at once. `record` is TT-NN's account of the last one: the kind, parameters
    and connections of each call, buffer and circular buffer."""

    def __init__(
        self, worker: Worker, module: Module, *, build_kernels: bool, checked: bool = True
    ) -> None:
        super().__init__(worker, module, Source(module, checked=checked))
        self.build_kernels = build_kernels
        self.record: list[Any] = []

    def send(self, *command: Any) -> None:
        self.record = self.finish("capture", self.build_kernels, *command)

    def blank(self, spec: Spec) -> DeviceTensor:
        tensor = DeviceTensor(self.worker, spec)
        self.worker.queue.append(("blank", tensor.number, described(spec)))
        return tensor


def check_module(module: Module, *, build_kernels: bool) -> CheckReport:
    worker = mock_worker(module)
    with worker.lock:
        checker = Checker(worker, module, build_kernels=build_kernels)
        inputs = {tensor: checker.blank(tensor.spec) for tensor in module.main.inputs}
        needed = module.main.instructions[0].inputs if module.cached else []
        prepared = checker.cached([inputs[tensor] for tensor in needed]) if module.cached else ()
        checker.main(list(inputs.values()), prepared)
    called = [params["name"] for kind, params, _ in checker.record if kind == "function_start"]
    programs = [name for name in called if name.endswith("Operation") or "prim::" in name]
    calls = [i for i in module.main.instructions if i.op not in (ops.DEALLOCATE, ops.LOAD_CACHED)]
    return CheckReport(len(calls), len(programs))
