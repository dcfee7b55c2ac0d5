"""A module's programs as Python functions over `ttnn`."""

from ttweave.device_ir import ops
from ttweave.device_ir.program import Instruction, Module, Program, Spec, Tensor
from ttweave.runtime.calls import CALLS, Call, Calls, dtype, layout, memory

type _Line = tuple[str, Instruction | None]


def placement(spec: Spec) -> str:
    """The element type, layout and memory config, as the arguments of a call."""
    return f"{dtype(spec.storage)}, {layout(spec.tiled)}, {memory(spec.memory, spec.shards)}"


def chip_of(module: Module) -> tuple[str, int, int]:
    """The architecture, and the columns and rows of cores, that the module was planned for."""
    chip = module.system["chip_descs"][0]
    return chip["arch"], chip["grid_size"]["x"], chip["grid_size"]["y"]


class Source:
    """`text` defines `prepare(device, inputs)` and `forward(device, inputs, prepared)`, and uses
    the names of `worker/support.py`.

    `origins` gives the instruction behind a line of it, by its number. With `checked`, each result
    is passed to `expect` with what the binary declares of it.
    """

    def __init__(self, module: Module, *, checked: bool = False, calls: Calls = CALLS) -> None:
        self._checked, self._calls = checked, calls
        self._shared: dict[str, str] = {}
        body: list[_Line] = []
        if module.cached:
            body += self._function("prepare(device, inputs)", module.cached)
        body += self._function("forward(device, inputs, prepared)", module.main)
        lines = [(f"{name} = {text}", None) for text, name in self._shared.items()] + body
        self.origins = {number: step for number, (_, step) in enumerate(lines, 1) if step}
        self.text = "".join(f"{line}\n" for line, _ in lines)

    def _share(self, stem: str, text: str) -> str:
        return self._shared.setdefault(text, f"{stem.upper()}_{len(self._shared)}")

    def _function(self, header: str, program: Program) -> list[_Line]:
        names: dict[Tensor, str] = {t: f"inputs[{i}]" for i, t in enumerate(program.inputs)}
        reshaped = {step.inputs[0] for step in program.instructions if step.op is ops.RESHAPE}
        lines: list[_Line] = [("", None), ("", None), (f"def {header}:", None)]
        for instruction in program.instructions:
            op, outputs = instruction.op, instruction.outputs
            if op is ops.LOAD_CACHED:
                names |= {tensor: f"prepared[{i}]" for i, tensor in enumerate(outputs)}
                continue
            inputs = [names[tensor] for tensor in instruction.inputs]
            text = self._calls[op](Call(instruction, inputs, self._share))
            names |= {tensor: f"t{len(names) + i}" for i, tensor in enumerate(outputs)}
            if outputs:
                results = ", ".join(names[tensor] for tensor in outputs)
                origin = ascii(str(instruction.location))[1:-1]
                text = f"{results} = {text}" + (f"  # {origin}" if origin else "")
            lines.append((f"    {text}", instruction))
            if op is ops.DEALLOCATE:  # a view's buffer goes with its last reference
                lines.append((f"    del {inputs[0]}", None))
            for tensor in outputs if self._checked else ():
                is_prepared = op in (ops.PREPARE_WEIGHTS, ops.PREPARE_BIAS)  # TT-NN's own shape
                shape = None if is_prepared else list(tensor.spec.shape)
                flat = op is ops.MAX_POOL2D and tensor in reshaped  # it may be NHWC
                expectation = f"expect({names[tensor]}, {shape}, {placement(tensor.spec)}, {flat=})"
                lines.append((f"    {expectation}", instruction))
        returned = ", ".join(names[tensor] for tensor in program.outputs)
        return [*lines, (f"    return [{returned}]", None)]
