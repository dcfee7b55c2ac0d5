"""Decides which activations are sharded: each core keeps the piece that it computes.

Tensors that pass from one shardable op to the next with the same rows form a chain, and a chain
has one sharding or none, whichever has the lowest estimated time. As in tt-metal's tuned ResNet and
MobileNet, that comes out as rows for large images, and blocks for small ones with many channels.
"""

import math
from collections.abc import Iterator

from ttweave.device_ir import ops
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
from ttweave.lowering.planning import windows
from ttweave.lowering.planning.chip import DISPATCH, Chip
from ttweave.lowering.planning.matmul import blocks_of, has_weight

_WORTHWHILE = DISPATCH  # the estimate is too rough to trust a smaller gain
_SLACK = 32 << 10


def _elementwise(step: Instruction) -> bool:
    return step.op in ops.SHARDED_ELEMENTWISE


def _writes_shards(step: Instruction) -> bool:
    return has_weight(step) or _elementwise(step) or windows.writes_shards(step)


def _reads_shards(step: Instruction, tensor: Tensor) -> bool:
    if _elementwise(step):
        return tensor.spec.shape == step.outputs[0].spec.shape
    if not (has_weight(step) or windows.reads_shards(step)):
        return False
    return tensor not in step.inputs[1:]


def _chains(program: Program) -> Iterator[tuple[list[Tensor], list[Instruction]]]:
    """Each chain's tensors, and the ops that touch them."""
    touching: dict[Tensor, list[Instruction]] = {}
    for step in program.instructions:
        for tensor in step.inputs:
            if tensor in touching and _reads_shards(step, tensor):
                touching[tensor].append(step)
            else:
                touching.pop(tensor, None)
        if _writes_shards(step):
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


def _cycles(step: Instruction, chip: Chip) -> float:
    """The op's estimated time; infinite if it cannot run with its tensors so."""
    if step.op in windows.OPS:
        return windows.cycles(step, chip)
    specs = [tensor.spec for tensor in (*step.inputs, *step.outputs)]
    if has_weight(step):
        blocks = blocks_of(step, chip)
        moving = chip.moving(specs[0]) + chip.moving(specs[-1])
        return DISPATCH + blocks.cycles + moving if blocks else math.inf
    local = all(spec.shards == specs[-1].shards for spec in specs)
    moving = 0 if local and specs[-1].shards else sum(map(chip.scattering, specs))
    return DISPATCH + moving + chip.streaming(specs[-1])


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
    least = sum(_cycles(step, chip) for step in steps) - _WORTHWHILE
    members = set(tensors)
    for scheme in (ROWS, BLOCKS, COLUMNS):
        _assign(tensors, [_shards(tensor.spec, scheme, chip) for tensor in tensors])
        for step in steps:  # an op that cannot take this sharding ends the chain
            for side in (step.inputs, step.outputs):
                if _cycles(step, chip) == math.inf:
                    ends = [tensor for tensor in side if tensor in members]
                    _assign(ends, [None] * len(ends))
        if (total := sum(_cycles(step, chip) for step in steps)) < least:
            least, best = total, [tensor.spec.shards for tensor in tensors]
        _assign(tensors, [None] * len(tensors))
    return best


def shard(program: Program, chip: Chip) -> None:
    """Gives tensors their `shards`. Placement then keeps those that stay in L1. Chains that are
    alike, as in repeated layers, are planned once."""
    planned: dict[object, list[Shards | None]] = {}
    for tensors, steps in _chains(program):
        places = {tensor: place for place, tensor in enumerate(tensors)}
        key = tuple(
            (
                step.op,
                windows.window_of(step),
                *((tensor.spec, places.get(tensor)) for tensor in (*step.inputs, *step.outputs)),
            )
            for step in steps
        )
        if key not in planned:
            planned[key] = _best(tensors, steps, chip)
        _assign(tensors, planned[key])
