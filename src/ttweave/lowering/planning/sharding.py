"""Decides which activations are sharded: each core keeps the piece that it computes.

Tensors that pass from one shardable op to the next with the same rows form a chain, and a chain
has one sharding or none, whichever has the lowest estimated time. As in tt-metal's tuned ResNet and
MobileNet, that comes out as rows for large images, and blocks for small ones with many channels.
"""

import math
from collections.abc import Iterator

from ttweave.device_ir.chip import Chip
from ttweave.device_ir.program import (
    BFLOAT16,
    BLOCKS,
    COLUMNS,
    DRAM,
    FLOAT32,
    L1,
    ROWS,
    Instruction,
    Program,
    Shards,
    Spec,
    Tensor,
)

# What the estimate leaves out, since the simulator cannot count it, and what a card still pays.
_DISPATCH = 3000  # cycles from the end of one device program to the start of the next
_CONTENTION = 4  # transfers that share a link, when every core talks to every other
_SLACK = 32 << 10


def _chains(program: Program) -> Iterator[tuple[list[Tensor], list[Instruction]]]:
    """Each chain's tensors, and the ops that touch them."""
    touching: dict[Tensor, list[Instruction]] = {}
    for step in program.instructions:
        sharding = step.op.sharding
        for tensor in step.inputs:
            if tensor in touching and sharding and sharding.reads(step, tensor):
                touching[tensor].append(step)
            else:
                touching.pop(tensor, None)
        if sharding and sharding.writes(step):
            spec = step.outputs[0].spec
            if spec.memory == DRAM and spec.storage in (BFLOAT16, FLOAT32):
                touching[step.outputs[0]] = [step]
    for tensor in program.outputs:
        touching.pop(tensor, None)
    for first in list(touching):
        if first not in touching:
            continue
        tensors, steps = [first], dict.fromkeys(touching.pop(first))
        pending = list(steps)
        while pending:
            step = pending.pop()
            for tensor in (*step.inputs, *step.outputs):
                if tensor in touching and tensor.spec.grid[0] == first.spec.grid[0]:
                    tensors.append(tensor)
                    pending += [other for other in touching[tensor] if other not in steps]
                    steps.update(dict.fromkeys(touching.pop(tensor)))
        yield tensors, list(steps)


def _shards(spec: Spec, scheme: str, chip: Chip) -> Shards | None:
    """None where few cores would hold so much that the tensor might no longer fit."""
    shards = chip.split(spec, scheme)
    compact = chip.share(spec._replace(shards=shards)) <= chip.share(spec) * 3 // 2 + _SLACK
    return shards if compact else None


def _assign(tensors: list[Tensor], choice: list[Shards | None]) -> None:
    for tensor, shards in zip(tensors, choice, strict=True):
        if tensor.spec.shards != shards:
            tensor.spec = tensor.spec._replace(shards=shards)


def _cycles(step: Instruction, chip: Chip) -> float:
    if (programs := step.op.cycles(step, chip)) is None:
        return math.inf
    scattered = sum(spec.bytes for spec in step.specs if spec.memory == L1 and not spec.shards)
    waiting = _CONTENTION * scattered / chip.cores / chip.link_rate + step.op.stalls(step, chip)
    return sum(map(max, programs)) + _DISPATCH * len(programs) + waiting


def _best(tensors: list[Tensor], steps: list[Instruction], chip: Chip) -> list[Shards | None]:
    """Works on copies, whose activations are in L1 as most will be once they are placed."""
    twins = {
        t: Tensor(t.spec if t.static else t.spec._replace(memory=L1), t.static)
        for step in steps
        for t in (*step.inputs, *step.outputs)
    }
    steps = [
        Instruction(s.op, [twins[t] for t in s.inputs], [twins[t] for t in s.outputs], s.attrs)
        for s in steps
    ]
    tensors = [twins[tensor] for tensor in tensors]
    best: list[Shards | None] = [None] * len(tensors)
    least = sum(_cycles(step, chip) for step in steps)
    members = set(tensors)
    for scheme in (ROWS, BLOCKS, COLUMNS):
        _assign(tensors, choice := [_shards(tensor.spec, scheme, chip) for tensor in tensors])
        if not any(choice):
            continue
        costs = [_cycles(step, chip) for step in steps]
        if math.inf in costs:  # an op that cannot take this sharding ends the chain
            for step in steps:
                for side in (step.inputs, step.outputs):
                    if _cycles(step, chip) == math.inf:
                        ends = [tensor for tensor in side if tensor in members]
                        _assign(ends, [None] * len(ends))
            costs = [_cycles(step, chip) for step in steps]
        if sum(costs) < least:
            least, best = sum(costs), [tensor.spec.shards for tensor in tensors]
        _assign(tensors, [None] * len(tensors))
    return best


def shard_chains(program: Program, chip: Chip) -> None:
    """Gives tensors their `shards`. Placement then keeps those that stay in L1. Chains that are
    alike, as in repeated layers, are planned once."""
    planned: dict[object, list[Shards | None]] = {}
    for tensors, steps in _chains(program):
        places = {tensor: place for place, tensor in enumerate(tensors)}
        key = tuple(
            (step.likeness, *map(places.get, (*step.inputs, *step.outputs))) for step in steps
        )
        if key not in planned:
            planned[key] = _best(tensors, steps, chip)
        _assign(tensors, planned[key])
