"""Decides which activations stay in L1.

All start there. A walk through the program follows TT-NN's allocator, and wherever an op would not
fit, sends to DRAM the tensor that is needed last. Walks repeat until one changes nothing.
"""

from bisect import bisect_left

from ttweave.device_ir.chip import Chip
from ttweave.device_ir.needs import Scratch
from ttweave.device_ir.op import Trait
from ttweave.device_ir.program import DRAM, L1, Instruction, Program, Tensor

_MARGIN = 32 << 10  # for holes that the real allocator leaves, and this one does not
_MAX_RESIDENT = 32  # keeps a walk linear where thousands of small tensors are live at once


class _Heap:
    """One core's L1, measured from the top. A block goes into the smallest hole that takes it.

    An op's temporaries are only bounded, not known, and TT-NN may make them before its results or
    after. So one heap is kept for each order, and the op must fit in both.
    """

    def __init__(self, *, temporaries_first: bool) -> None:
        self.temporaries_first = temporaries_first
        self.blocks: dict[Tensor | None, tuple[int, int]] = {}

    def allocate(self, owner: Tensor | None, size: int) -> None:
        holes, start = [], 0
        for begin, end in sorted(self.blocks.values()):
            if begin - start >= size:
                holes.append((begin - start, start))
            start = end
        start = min(holes)[1] if holes else start
        self.blocks[owner] = start, start + size

    def depth_during(self, temporary: int, results: dict[Tensor, int]) -> int:
        """Allocates the results, and returns how far down L1 is in use while the op runs."""
        requests: list[tuple[Tensor | None, int]] = [*results.items()]
        requests.insert(0 if self.temporaries_first else len(requests), (None, temporary))
        for owner, size in requests:
            self.allocate(owner, size)
        depth = max(self.blocks.values())[1]
        del self.blocks[None]
        return depth


class Placer:
    """Works on buffers: a tensor and its views are one, named by the first."""

    def __init__(self, program: Program, chip: Chip) -> None:
        self.chip = chip
        self.steps = program.work
        self.buffer: dict[Tensor, Tensor] = {}
        self.uses: dict[Tensor, list[int]] = {}
        self.siblings: dict[Tensor, list[Tensor]] = {}
        self.spilled: dict[Tensor, str] = {}
        self.modelled: dict[object, Scratch | None] = {}
        for index, step in enumerate(self.steps):
            for tensor in step.inputs:
                if tensor in self.buffer:
                    self.uses[self.buffer[tensor]].append(index)
            if step.op.is_view(step):
                if step.inputs[0] in self.buffer:
                    self.buffer[step.outputs[0]] = self.buffer[step.inputs[0]]
                continue
            for tensor in step.outputs:
                if tensor.spec.memory == DRAM:
                    self.buffer[tensor], self.uses[tensor] = tensor, [index]
                    self.siblings[tensor] = step.outputs
        pinned = [
            (tensor, reason)
            for step in self.steps
            for index, tensor in enumerate(step.inputs)
            if (reason := step.op.demand(index).in_dram)
        ]
        for tensor, reason in pinned + [(t, "the model returns it") for t in program.outputs]:
            if tensor in self.buffer:
                self.spill(self.buffer[tensor], reason)
        self.sizes = {tensor: chip.share(tensor.spec) for tensor in self.uses}
        self.scratch = [self._scratch(step) for step in self.steps]

    def _scratch(self, step: Instruction) -> Scratch | None:
        """Repeated layers are modelled once. A tensor that selection put in L1 lives only from
        one instruction to the next, so it counts as a temporary of both."""
        if (key := step.likeness) not in self.modelled:
            own = step.op.scratch(step, self.chip)
            passed = sum(self.chip.share(spec) for spec in step.specs if spec.memory == L1)
            self.modelled[key] = own and own._replace(temporary=own.temporary + passed)
        return self.modelled[key]

    def in_l1(self, tensor: Tensor) -> bool:
        return tensor in self.buffer and self.buffer[tensor] not in self.spilled

    def place(self) -> None:
        count = -1
        while count != len(self.spilled):
            count = len(self.spilled)
            self.walk()
        for tensor in self.buffer:
            if self.in_l1(tensor):
                tensor.spec = tensor.spec._replace(memory=L1)

    def walk(self) -> None:
        heaps = [_Heap(temporaries_first=first) for first in (True, False)]
        live: dict[Tensor, None] = {}

        def release(tensors: list[Tensor]) -> None:
            for tensor in tensors:
                live.pop(tensor, None)
                for heap in heaps:
                    heap.blocks.pop(tensor, None)

        for index, step in enumerate(self.steps):
            results = [t for t in step.outputs if self.buffer.get(t) is t and t not in self.spilled]
            while (live or results) and not (
                len(live) < _MAX_RESIDENT and self.fits(step, self.scratch[index], heaps, results)
            ):
                victim = max([*live, *results], key=lambda t: self.urgency(t, index))
                self.spill(victim, f"{step.op} needs the room in L1")
                release(results + self.siblings[victim])
                results = [tensor for tensor in results if tensor not in self.spilled]
            live.update(dict.fromkeys(results))
            release([tensor for tensor in live if self.uses[tensor][-1] <= index])

    def spill(self, tensor: Tensor, reason: str) -> None:
        """The results of one op share a memory config."""
        self.spilled |= dict.fromkeys(self.siblings[tensor], reason)
        if tensor.spec.shards:
            tensor.spec = tensor.spec._replace(shards=None)
            for index in self.uses[tensor]:
                self.scratch[index] = self._scratch(self.steps[index])

    def urgency(self, tensor: Tensor, index: int) -> tuple[int, int]:
        """Largest for the best tensor to spill: the one needed last, and of those the largest."""
        uses = self.uses[tensor]
        return uses[min(bisect_left(uses, index), len(uses) - 1)], self.sizes[tensor]

    def fits(
        self, step: Instruction, scratch: Scratch | None, heaps: list[_Heap], results: list[Tensor]
    ) -> bool:
        """Also allocates the results."""
        if scratch is None:
            return False
        is_sliced = Trait.SLICES_DRAM in step.op.traits and not self.in_l1(step.inputs[0])
        if is_sliced and not (results and step.op.sharding and step.op.sharding.writes(step)):
            return False
        sizes = {tensor: self.sizes[tensor] for tensor in results}
        depth = max(heap.depth_during(scratch.temporary, sizes) for heap in heaps)
        return depth + scratch.circular + _MARGIN <= self.chip.l1
