"""`-O2`: shards activations, keeps them in L1 and chooses blocks, by an analytic model."""

from ttweave.device_ir.chip import Chip
from ttweave.device_ir.program import Instruction, Module, Tensor
from ttweave.lowering.planning.placement import Placer
from ttweave.lowering.planning.sharding import shard_chains


def shard(module: Module) -> None:
    for program in module.entries:
        shard_chains(program, Chip.of(module.system))


def place(module: Module) -> None:
    """Also notes why each tensor that is in DRAM is there."""
    for program in module.entries:
        placer = Placer(program, Chip.of(module.system))
        placer.place()
        module.add_notes(
            (f"a result of {step.op} is in DRAM: {placer.spilled[tensor]}", step.location)
            for step in placer.steps
            for tensor in step.outputs
            if tensor in placer.spilled
        )


def configure(module: Module) -> None:
    """A weight that is prepared for an op is then told how that op runs."""
    chip = Chip.of(module.system)
    for program in module.entries:
        makers: dict[Tensor, Instruction | None] = {}
        for call, callee in module.cached_calls(program):
            made_by = {tensor: step for step in callee.instructions for tensor in step.outputs}
            makers |= dict(zip(call.outputs, map(made_by.get, callee.outputs), strict=True))
        for step in program.instructions:
            step.attrs |= step.op.configure(step, chip)
            for maker in filter(None, map(makers.get, step.inputs)):
                maker.attrs |= maker.op.follow(step) or {}
