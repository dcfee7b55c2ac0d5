"""`-O2`: chooses matmul blocks and keeps activations in L1, from an analytic model of the chip."""

from ttweave.device_ir import ops
from ttweave.device_ir.program import Module
from ttweave.errors import Location
from ttweave.lowering.planning.chip import Chip
from ttweave.lowering.planning.matmul import choose_blocks, program_config
from ttweave.lowering.planning.placement import Placer


def plan(module: Module) -> list[tuple[str, Location]]:
    """Changes the main program in place. Returns why each tensor that is in DRAM is there."""
    chip = Chip.of(module.system)
    for step in module.main.instructions:
        if step.op in (ops.MATMUL, ops.LINEAR) and len(step.inputs[1].spec.shape) == 2:
            a, b = (tensor.spec for tensor in step.inputs[:2])
            blocks = choose_blocks(a, b, step.attrs["compute_config"]["math_fidelity"], chip)
            step.attrs["matmul_program_config"] = program_config(
                blocks, step.attrs.get("activation"), chip
            )
    placer = Placer(module.main, chip)
    placer.place()
    _tell_preparations(module)
    return [
        (f"a result of {step.op} is in DRAM: {placer.spilled[tensor]}", step.location)
        for step in placer.steps
        for tensor in step.outputs
        if tensor in placer.spilled
    ]


def _tell_preparations(module: Module) -> None:
    """A convolution's weights are prepared for the memory that its image is in."""
    if not module.cached:
        return
    makers = {tensor: step for step in module.cached.instructions for tensor in step.outputs}
    loaded = dict(zip(module.main.instructions[0].outputs, module.cached.outputs, strict=True))
    for step in module.main.instructions:
        for weight in step.inputs[1:] if step.op is ops.CONV2D else ():
            if weight in loaded and "input_memory_config" in (
                attrs := makers[loaded[weight]].attrs
            ):
                memory = {"buffer_type": step.inputs[0].spec.memory}
                attrs["input_memory_config"] = attrs["input_memory_config"] | memory
