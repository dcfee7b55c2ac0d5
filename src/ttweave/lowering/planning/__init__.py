"""`-O2`: shards activations, keeps them in L1 and chooses blocks, by an analytic model."""

from ttweave.device_ir import ops
from ttweave.device_ir.program import Instruction, Module, memory_config
from ttweave.errors import Location
from ttweave.lowering.planning import windows
from ttweave.lowering.planning.chip import Chip
from ttweave.lowering.planning.matmul import blocks_of, has_weight, program_config
from ttweave.lowering.planning.placement import Placer
from ttweave.lowering.planning.sharding import shard


def plan(module: Module) -> list[tuple[str, Location]]:
    """Changes the main program in place. Returns why each tensor that is in DRAM is there."""
    chip = Chip.of(module.system)
    shard(module.main, chip)
    placer = Placer(module.main, chip)
    placer.place()
    for step in placer.steps:
        _configure(step, chip)
    _tell_preparations(module)
    return [
        (f"a result of {step.op} is in DRAM: {placer.spilled[tensor]}", step.location)
        for step in placer.steps
        for tensor in step.outputs
        if tensor in placer.spilled
    ]


def _configure(step: Instruction, chip: Chip) -> None:
    if has_weight(step):
        step.attrs["matmul_program_config"] = program_config(
            blocks_of(step, chip), step.attrs.get("activation"), chip
        )
    elif step.op is ops.CONV2D:
        step.attrs |= windows.settings(step, chip)


def _tell_preparations(module: Module) -> None:
    """A convolution's weights are prepared for its config, and the memory that its image is in."""
    if not module.cached:
        return
    makers = {tensor: step for step in module.cached.instructions for tensor in step.outputs}
    loaded = dict(zip(module.main.instructions[0].outputs, module.cached.outputs, strict=True))
    for step in module.main.instructions:
        for weight in step.inputs[1:] if step.op is ops.CONV2D else ():
            if weight in loaded and "input_memory_config" in makers[loaded[weight]].attrs:
                image = step.inputs[0].spec
                makers[loaded[weight]].attrs |= {
                    "input_memory_config": memory_config(image.memory, image.shards),
                    **{name: step.attrs[name] for name in step.attrs if name.startswith("conv2d_")},
                }
