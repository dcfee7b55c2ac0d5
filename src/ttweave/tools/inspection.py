"""`ttweave inspect`: what a binary takes, does and holds."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ttweave.binary.modules import decode_module
from ttweave.canonical_ir.mesh import ONE_CHIP, mesh_name
from ttweave.device_ir.op import Trait
from ttweave.device_ir.program import DRAM, L1, Instruction, Module, Port, Tensor
from ttweave.errors import printable
from ttweave.files import read_bytes, write_bytes

_LISTED = 12


class Step(NamedTuple):
    """One call, and the bytes of activations that are live while it runs."""

    instruction: Instruction
    l1: int
    dram: int


def _steps(module: Module) -> list[Step]:
    held: Counter[str] = Counter()
    owner: dict[Tensor, Tensor] = {}
    references: Counter[Tensor] = Counter()
    steps = []
    for instruction in module.entry.instructions:
        if Trait.FREES in instruction.op.traits:
            references[buffer := owner.get(instruction.inputs[0], instruction.inputs[0])] -= 1
            held[buffer.spec.memory] -= 0 if references[buffer] else buffer.spec.bytes
        elif instruction.op.is_work:
            for tensor in instruction.outputs:
                source = instruction.inputs[0] if instruction.op.is_view(instruction) else tensor
                buffer = owner[tensor] = owner.get(source, source)
                references[buffer] += 1 if source in owner else 2  # a view never frees an argument
                held[tensor.spec.memory] += tensor.spec.bytes if buffer is tensor else 0
            steps.append(Step(instruction, held[L1], held[DRAM]))
    return steps


def one_line(text: str) -> str:
    """A name with a newline in it must not pass for a further line of a report."""
    return printable(text).replace("\n", "\\n")


def in_units(size: int) -> str:
    return f"{size / 1e3:.1f} kB" if size < 1e6 else f"{size / 1e6:.1f} MB"


def _ports(ports: list[Port]) -> str:
    shown = [f"{p.name}: {'x'.join(map(str, (*p.shape, p.dtype)))}" for p in ports[:_LISTED]]
    return ", ".join(shown) + (f", and {len(ports) - _LISTED} more" if ports[_LISTED:] else "")


@dataclass
class Inspection:
    name: str
    module: Module
    steps: list[Step]

    @property
    def op_counts(self) -> Counter[str]:
        return Counter(step.instruction.op.name for step in self.steps)

    @property
    def facts(self) -> dict[str, str]:
        module, program = self.module, self.module.entry
        arguments, cached = program.arguments, [p for _, p in module.cached_calls(program)]
        kept = [program.spec_of(port) for port in arguments if port.kind != "input"]
        kept += [tensor.spec for callee in cached for tensor in callee.outputs]
        resident = sum(spec.bytes for spec in kept if spec and spec.memory == DRAM)
        chips = f"{mesh_name(module.mesh)} chips; calls and memory are each chip's"
        l1 = max((step.l1 for step in self.steps), default=0)
        dram = max((step.dram for step in self.steps), default=0)
        facts = {
            "target": "{}, {}x{} cores".format(*module.chip),
            "mesh": "" if module.mesh == ONE_CHIP else chips,
            "held in parts": _ports([p for p in arguments if p.cuts]),
            "inputs": _ports([p for p in arguments if p.kind == "input"]),
            "parameters to pass": _ports(
                [p for p in arguments if p.kind == "parameter" and not p.stored]
            ),
            "state": _ports([p for p in arguments if p.kind == "state"]),
            "outputs": _ports([p for p in program.results if p.kind == "output"]),
            "calls": f"{len(self.steps)}: "
            + ", ".join(f"{n} {op}" for op, n in self.op_counts.most_common()),
            "calls at load": str(sum(len(callee.work) for callee in cached) or ""),
            "weights and state": f"{in_units(resident)} in DRAM",
            "peak activations": f"{in_units(l1)} in L1, {in_units(dram)} in DRAM",
        }
        return {label: text for label, text in facts.items() if text}

    @property
    def notes(self) -> list[str]:
        return [
            f"{text} ({count}x, first from {place})" for text, count, place in self.module.notes
        ]

    def __str__(self) -> str:
        lines = [*(f"{label}: {text}" for label, text in self.facts.items()), *self.notes]
        return "\n".join(map(one_line, lines))

    def save_html(self, path: str | os.PathLike[str]) -> None:
        from ttweave.tools.page import write_page

        write_bytes(Path(path), write_page(self))


def inspect(path: str | os.PathLike[str]) -> Inspection:
    """Reads a saved binary; its weights are not needed."""
    module = decode_module(read_bytes(Path(path)), path)
    return Inspection(Path(path).name, module, _steps(module))
