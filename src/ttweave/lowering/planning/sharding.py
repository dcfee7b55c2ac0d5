"""Decides which activations are sharded: each core keeps the piece that it computes.

Tensors that pass from one shardable op to the next with the same rows form a chain, and a chain
has one sharding or none, whichever has the lowest estimated time. As in tt-metal's tuned ResNet and
MobileNet, that comes out as rows for large images, and blocks for small ones with many channels.
"""

import math
from collections.abc import Iterator

from ttweave.device_ir.chip import DISPATCH, Chip
from ttweave.device_ir.program import (
    BFLOAT16,
    BLOCKS,
    COLUMNS,
    DRAM,
    FLOAT32,
    ROWS,
    Instruction,
    Program,
    Shards,
    Spec,
    Tensor,
)

_WORTHWHILE = DISPATCH  # the estimate is too rough to trust a smaller gain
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


def _best(tensors: list[Tensor], steps: list[Instruction], chip: Chip) -> list[Shards | None]:
    best: list[Shards | None] = [None] * len(tensors)
    least = sum(step.op.cycles(step, chip) for step in steps) - _WORTHWHILE
    members = set(tensors)
    for scheme in (ROWS, BLOCKS, COLUMNS):
        _assign(tensors, [_shards(tensor.spec, scheme, chip) for tensor in tensors])
        for step in steps:  # an op that cannot take this sharding ends the chain
            for side in (step.inputs, step.outputs):
                if step.op.cycles(step, chip) == math.inf:
                    ends = [tensor for tensor in side if tensor in members]
                    _assign(ends, [None] * len(ends))
        if (total := sum(step.op.cycles(step, chip) for step in steps)) < least:
            least, best = total, [tensor.spec.shards for tensor in tensors]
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
