"""What a module holds in a chip's memory: for good, and during each call."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ttweave.device_ir.op import Trait
from ttweave.device_ir.program import DRAM, L1, STORAGES, Instruction, Module, Program, Spec, Tensor


class Step(NamedTuple):
    """One call, and the bytes of its program's own tensors that are live while it runs."""

    instruction: Instruction
    l1: int
    dram: int


class Footprint(NamedTuple):
    """Bytes of one chip's DRAM. `weights` are held as they are stored, and `prepared` is what the
    programs that run once make. `activations` is the peak of the call that needs most, with its
    inputs and results, and `preparing` that of the programs which run once. The `capacity` is 0 if
    the system descriptor does not give it."""

    weights: int
    prepared: int
    state: int
    activations: int
    preparing: int
    capacity: int

    @property
    def lasting(self) -> int:
        return self.weights + self.prepared + self.state

    @property
    def total(self) -> int:
        return self.lasting + max(self.activations, self.preparing)

    def __str__(self) -> str:
        peak = "peak activations" if self.activations >= self.preparing else "room to prepare them"
        labels = ("weights", "prepared weights and constants", "state", peak)
        sizes = (self.weights, self.prepared, self.state, self.total - self.lasting)
        parts = zip(labels, sizes, strict=True)
        return ", ".join(f"{in_units(size)} of {label}" for label, size in parts if size)


def in_units(size: int) -> str:
    if size >= 1e9:
        return f"{size / 1e9:.2f} GB"
    return f"{size / 1e3:.1f} kB" if size < 1e6 else f"{size / 1e6:.1f} MB"


def buffers(program: Program) -> dict[Tensor, Tensor]:
    """For each tensor that may be a view, the first one that has its buffer."""
    owners: dict[Tensor, Tensor] = {}
    for step in program.instructions:
        if step.op.is_view(step):
            owners[step.outputs[0]] = owners.get(step.inputs[0], step.inputs[0])
    return owners


def borrowed_state(program: Program) -> set[str]:
    """The state whose new value is in the buffer of a weight, a constant, or another argument or
    state, as after `cache.zero_()` or `saved.copy_(cache)`."""
    results = [port for port in program.results if port.kind == "state" and port.slot is not None]
    if not results:
        return set()
    owners, borrowed = buffers(program), set()
    own = {p.name: program.inputs[p.slot] for p in program.arguments if p.slot is not None}
    unclaimed = {tensor for step in program.work for tensor in step.outputs}
    for port in results:
        tensor = program.outputs[port.slot or 0]
        buffer = owners.get(tensor, tensor)
        if buffer not in unclaimed and buffer is not own.get(port.name):
            borrowed.add(port.name)
        unclaimed.discard(buffer)
    return borrowed


def last_uses(program: Program) -> dict[Instruction, list[int]]:
    """The slots of a call's own inputs, by the instruction after which it can let go of them."""
    ports = (port for port in program.arguments if port.kind == "input")
    slots = {program.inputs[port.slot]: port.slot for port in ports if port.slot is not None}
    for tensor in program.outputs:
        slots.pop(tensor, None)
    found: dict[Instruction, list[int]] = {}
    for step in reversed(program.instructions):
        for tensor in step.inputs:
            if tensor in slots:
                found.setdefault(step, []).append(slots.pop(tensor))
    return found


class _Sizes(dict[Spec, int]):
    """A row of a row-major tensor in DRAM is a page, and pages are aligned."""

    def __init__(self, module: Module) -> None:
        self.alignment = module.system["chip_descs"][0].get("noc_dram_address_align_bytes") or 1

    def __missing__(self, spec: Spec) -> int:
        size = spec.bytes
        if spec.memory == DRAM and not spec.tiled:
            rows, columns = spec.grid
            row = int(columns * STORAGES[spec.storage].item_bytes)
            size = rows * (row + -row % self.alignment)
        self[spec] = size
        return size

    def in_dram(self, specs: Iterable[Spec | None]) -> int:
        return sum(self[spec] for spec in specs if spec and spec.memory == DRAM)


def _walk(program: Program, sizes: _Sizes, inputs: list[Tensor]) -> Iterator[Step]:
    """Of the program's inputs, only those given are counted."""
    held: Counter[str] = Counter()
    owners, references = buffers(program), dict.fromkeys(inputs, 1)
    ends = last_uses(program) if inputs else {}
    held[DRAM] = sizes.in_dram(tensor.spec for tensor in inputs)

    def release(tensor: Tensor) -> None:
        if (buffer := owners.get(tensor, tensor)) in references:
            references[buffer] -= 1
            held[buffer.spec.memory] -= 0 if references[buffer] else sizes[buffer.spec]

    for step in program.instructions:
        if step.op.is_work:
            for tensor in step.outputs:
                if tensor not in owners:
                    references[tensor] = 1
                    held[tensor.spec.memory] += sizes[tensor.spec]
                elif owners[tensor] in references:
                    references[owners[tensor]] += 1
            yield Step(step, held[L1], held[DRAM])
            for slot in ends.get(step, ()):
                release(program.inputs[slot])
        elif Trait.FREES in step.op.traits:
            release(step.inputs[0])


def steps(module: Module, program: Program) -> list[Step]:
    """The activations of each call, without the program's inputs."""
    return list(_walk(program, _Sizes(module), []))


def footprint(module: Module) -> Footprint:
    """It leaves out what an op allocates for itself, and the holes between buffers."""
    sizes = _Sizes(module)
    kept: dict[str, set[tuple[Any, ...]]] = {"parameter": set(), "state": set(), "input": set()}
    prepared, activations, preparing = 0, 0, 0
    for program in module.programs.values():
        inputs = []
        for port in program.arguments:
            if port.slot is not None:
                kept[port.kind].add((program.inputs[port.slot].spec, port.name, port.cuts))
                inputs += [program.inputs[port.slot]] if port.kind == "input" else []
        live = [step.dram for step in _walk(program, sizes, inputs)]
        live.append(sizes.in_dram(tensor.spec for tensor in inputs))
        if program.is_entry:
            activations = max(activations, *live)
            continue
        owners = buffers(program)
        made = {owners.get(tensor, tensor) for tensor in program.outputs}.difference(program.inputs)
        results = sizes.in_dram(tensor.spec for tensor in made)
        prepared, preparing = prepared + results, max(preparing, max(live) - results)
    weights, state = (sizes.in_dram(f[0] for f in kept[kind]) for kind in ("parameter", "state"))
    capacity = _capacity(module.system["chip_descs"][0])
    return Footprint(weights, prepared, state, activations, preparing, capacity)


def _capacity(chip: dict[str, Any]) -> int:
    end = chip.get("dram_unreserved_end") or chip.get("dram_channel_size", 0)
    channel: int = max(0, end - chip.get("dram_unreserved_base", 0))
    return channel * int(chip.get("num_dram_channels", 0))
