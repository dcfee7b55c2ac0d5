"""`ttweave inspect`: what a binary takes, does and holds."""

import os
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ttweave.binary.modules import decode_module
from ttweave.canonical_ir.mesh import ONE_CHIP, mesh_name
from ttweave.device_ir import estimates
from ttweave.device_ir.chip import Chip
from ttweave.device_ir.estimates import Time, in_time_units
from ttweave.device_ir.memory import Step, footprint, in_units, steps
from ttweave.device_ir.program import MAIN, Module, Port, Program, chosen_name
from ttweave.device_ir.sizes import Dimension
from ttweave.errors import printable
from ttweave.files import read_bytes, write_bytes
from ttweave.tools.slots import Slot, slots_of, table

_LISTED = 12


def one_line(text: str) -> str:
    """A name with a newline in it must not pass for a further line of a report."""
    return printable(text).replace("\n", "\\n")


def _ports(ports: list[Port]) -> str:
    shown = [f"{p.name}: {'x'.join(map(str, (*p.shape, p.dtype)))}" for p in ports[:_LISTED]]
    return ", ".join(shown) + (f", and {len(ports) - _LISTED} more" if ports[_LISTED:] else "")


def _padding(dimension: Dimension) -> str:
    if dimension.obstacle:
        return f"it is not padded, because {dimension.obstacle}"
    fills = " and ".join(f"{name}={fill:g}" for name, fill in dimension.fills.items())
    return f"other sizes from {dimension.lowest} are padded with {fills or 'copies of a row'}"


def _peaks(calls: list[Step]) -> str:
    l1 = max((step.l1 for step in calls), default=0)
    dram = max((step.dram for step in calls), default=0)
    return f"{in_units(l1)} in L1, {in_units(dram)} in DRAM"


@dataclass
class Inspection:
    """`steps` are those of the `program` that is shown in detail."""

    name: str
    module: Module
    program: Program
    steps: list[Step]

    @property
    def op_counts(self) -> Counter[str]:
        return Counter(step.instruction.title for step in self.steps)

    @cached_property
    def times(self) -> list[Time]:
        """The estimate for each of the `steps`."""
        chip = Chip.of(self.module.system)
        return [estimates.time_of(step.instruction, chip) for step in self.steps]

    @property
    def seconds(self) -> float:
        return sum(time.seconds for time in self.times)

    @property
    def limit(self) -> Time:
        return estimates.limit(self.program, Chip.of(self.module.system))

    @property
    def bounds(self) -> list[Time]:
        """The estimated time by what bounds it, from the longest on."""
        totals: dict[str, float] = {}
        for seconds, bound in (time for time in self.times if time.bound):
            totals[bound] = totals.get(bound, 0) + seconds
        return sorted(map(Time, totals.values(), totals, strict=True), reverse=True)

    @property
    def facts(self) -> dict[str, str]:
        module, program, needed = self.module, self.program, footprint(self.module)
        arguments, cached = program.arguments, [p for _, p in module.cached_calls(program)]
        resident, share = needed.lasting, needed.total / (needed.capacity or 1)
        full = f"{share:.1%} of {in_units(needed.capacity)} is in use" if needed.capacity else ""
        chips = f"{mesh_name(module.mesh)} chips; calls and memory are each chip's"
        bounds = ", ".join(f"{time} by {time.bound}" for time in self.bounds)
        facts = {
            "target": "{}, {}x{} cores".format(*module.chip),
            "mesh": "" if module.mesh == ONE_CHIP else chips,
            **self.programs,
            "held in parts": _ports([p for p in arguments if p.cuts]),
            "inputs": _ports([p for p in arguments if p.kind == "input"]),
            "parameters to pass": _ports(
                [p for p in arguments if p.kind == "parameter" and not p.stored]
            ),
            "state": _ports([p for p in arguments if p.kind == "state"]),
            "outputs": _ports([p for p in program.results if p.kind == "output"]),
            "calls": f"{len(self.steps)}: "
            + ", ".join(f"{n} {op}" for op, n in self.op_counts.most_common()),
            "estimated chip time": in_time_units(self.seconds) + f" ({bounds})" * bool(bounds),
            "limit": f"{self.limit}, by {self.limit.bound}",
            "trace": "in the binary, for tt-mlir's runtime" if module.traced else "",
            "calls at load": str(sum(len(callee.work) for callee in cached) or ""),
            "weights and state": f"{in_units(resident)} in DRAM",
            "peak activations": _peaks(self.steps),
            "DRAM": ", by ".join(filter(None, [full, str(needed)])),
        }
        return {label: text for label, text in facts.items() if text}

    @property
    def programs(self) -> dict[str, str]:
        """The facts on entry points and sizes, if the binary has such."""
        module, facts = self.module, {}
        if list(module.entry_points) == [MAIN] and not module.dimensions:
            return {}
        for name, programs in module.entry_points.items():
            inputs = [p for p in programs[-1].arguments if not p.stored]
            outputs = [p for p in programs[-1].results if p.kind == "output"]
            facts[f"entry point {name}"] = f"({_ports(inputs)}) -> ({_ports(outputs)})"
            for each in module.dimensions.get(name, ()):
                facts[f"{name} has {each}"] = _padding(each)
            for program in programs:
                calls = steps(module, program)
                facts[f"program {program.name}"] = f"{len(calls)} calls, peak {_peaks(calls)}"
        return facts | {"shown in detail": f"{self.program.name}; choose another with --program"}

    @property
    def notes(self) -> list[str]:
        return [
            f"{text} ({count}x, first from {place})" for text, count, place in self.module.notes
        ]

    @property
    def kernels(self) -> list[str]:
        return [f"kernel of our own ({n}x): {region}" for region, n in self.program.regions.items()]

    @property
    def slots(self) -> list[Slot]:
        return slots_of(self.module, self.program)

    def time_table(self, count: int | None) -> list[str]:
        """So many of the longest calls, or all calls in order."""
        rows = list(enumerate(zip(self.steps, self.times, strict=True), 1))
        shown = sorted(rows, key=lambda row: -row[1][1].seconds)[:count] if count else rows
        lines = [f"{'call':>5} {'estimate':>10}  {'bound by':15}  op"]
        for number, (step, time) in shown:
            op, location = step.instruction.title, step.instruction.location
            lines.append(f"{number:5} {time!s:>10}  {time.bound:15}  {op}, from {location}")
        if rest := len(rows) - len(shown):
            lines.append(f"and {rest} shorter calls; --times lists them all")
        return lines

    def text(self, *, every_slot: bool = False, every_time: bool = False) -> str:
        facts = (f"{label}: {text}" for label, text in self.facts.items())
        slots = table(self.slots, None if every_slot else _LISTED)
        times = self.time_table(None if every_time else _LISTED)
        lines = [*facts, *self.kernels, *self.notes, "", *times, "", *slots]
        return "\n".join(map(one_line, lines))

    def __str__(self) -> str:
        return self.text()

    def save_html(self, path: str | os.PathLike[str]) -> None:
        from ttweave.tools.page import write_page

        write_bytes(Path(path), write_page(self))


def inspect(path: str | os.PathLike[str], program: str | None = None) -> Inspection:
    """Reads a saved binary; its weights are not needed. `program` names the program to show in
    detail, or its entry point, which stands for its largest size. By default that is the first."""
    module = decode_module(read_bytes(Path(path)), path)
    shown = {name: programs[-1] for name, programs in module.entry_points.items()}
    shown |= {entry.name: entry for entry in module.entries}
    chosen = shown[chosen_name(shown, program or module.entry.entry_point)]
    return Inspection(Path(path).name, module, chosen, steps(module, chosen))
