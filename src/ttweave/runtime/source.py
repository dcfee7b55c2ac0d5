"""A module's programs as Python functions over `ttnn`."""

from ttweave.device_ir.call import Call, placement
from ttweave.device_ir.memory import last_uses
from ttweave.device_ir.op import Trait
from ttweave.device_ir.program import DRAM, Instruction, Module, Program, Tensor

type _Line = tuple[str, Instruction | None]


class Source:
    """`text` defines `PROGRAMS`, which has a function `(device, inputs, cached)` for each program's
    name. `cached` has the results of the programs that it calls once, by their names. The text uses
    the names of `worker/support.py`. A function lets go of a call's own inputs, in the list too, as
    soon as it has used them.

    `origins` gives the instruction behind a line of it, by its number. With `checked`, each result
    is passed to `expect` with what the binary declares of it.
    """

    def __init__(self, module: Module, *, checked: bool = False) -> None:
        self._checked = checked
        self._shared: dict[str, str] = {}
        functions = {name: f"program{index}" for index, name in enumerate(module.programs)}
        body = [
            line
            for name, program in module.programs.items()
            for line in self._function(functions[name], program)
        ]
        lines = [(f"{name} = {text}", None) for text, name in self._shared.items()] + body
        self.origins = {number: step for number, (_, step) in enumerate(lines, 1) if step}
        table = ", ".join(f"{name!a}: {function}" for name, function in functions.items())
        self.text = "".join(f"{line}\n" for line, _ in lines) + f"\n\nPROGRAMS = {{{table}}}\n"

    def _share(self, stem: str, text: str) -> str:
        return self._shared.setdefault(text, f"{stem.upper()}_{len(self._shared)}")

    def _function(self, function: str, program: Program) -> list[_Line]:
        names: dict[Tensor, str] = {t: f"inputs[{i}]" for i, t in enumerate(program.inputs)}
        lines: list[_Line] = [("", None), ("", None)]
        lines.append((f"def {function}(device, inputs, cached):", None))
        ends = last_uses(program)
        for step in program.instructions:
            op, inputs = step.op, [names[tensor] for tensor in step.inputs]
            text = op.call(Call(step, inputs, self._share))
            names |= {tensor: f"t{len(names) + i}" for i, tensor in enumerate(step.outputs)}
            if results := ", ".join(names[tensor] for tensor in step.outputs):
                origin = ascii(str(step.location))[1:-1]
                text = f"{results if op.is_work else f'[{results}]'} = {text}"
                text += f"  # {origin}" if origin else ""
            lines.append((f"    {text}", step))
            if Trait.FREES in op.traits:  # a view's buffer goes with its last reference
                lines.append((f"    del {inputs[0]}", None))
            for tensor in step.outputs if self._checked and op.is_work else ():
                shape = None if Trait.OWN_SHAPE in op.traits else list(tensor.spec.shape)
                flat = Trait.REGROUPS_ROWS in op.traits and step.inputs[0].spec.memory == DRAM
                expectation = f"expect({names[tensor]}, {shape}, {placement(tensor.spec)}, {flat=})"
                lines.append((f"    {expectation}", step))
            lines += [(f"    inputs[{slot}] = None", None) for slot in ends.get(step, ())]
        returned = ", ".join(names[tensor] for tensor in program.outputs)
        return [*lines, (f"    return [{returned}]", None)]
