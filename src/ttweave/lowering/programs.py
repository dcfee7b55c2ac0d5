"""Splits instructions into the cached and the main program, and frees each tensor after its last
use."""

from ttweave.device_ir import ops
from ttweave.device_ir.program import DRAM, HOST, Instruction, Program, Tensor

CACHED = "main_const_eval"


def without_dead_code(instructions: list[Instruction], outputs: list[Tensor]) -> list[Instruction]:
    """An instruction without results is there for its effect, and stays."""
    needed, kept = set(outputs), []
    for instruction in reversed(instructions):
        if not instruction.outputs or not needed.isdisjoint(instruction.outputs):
            needed.update(instruction.inputs)
            kept.append(instruction)
    return kept[::-1]


def split_cached(main: Program) -> Program | None:
    """Moves the work on weights and constants out of `main`, behind one `load_cached`."""
    once = [i for i in main.instructions if i.outputs and i.outputs[0].static]
    if not once:
        return None
    always = [i for i in main.instructions if not (i.outputs and i.outputs[0].static)]
    read_always = {tensor for i in always for tensor in i.inputs}.union(main.outputs)
    read_once = {tensor for i in once for tensor in i.inputs}
    arguments = [tensor for tensor in main.inputs if tensor in read_once]
    results = [tensor for i in once for tensor in i.outputs if tensor in read_always]

    inputs = [Tensor(argument.spec, True) for argument in arguments]
    waiting = dict(zip(arguments, inputs, strict=True))
    own: dict[Tensor, Tensor] = {}
    body: list[Instruction] = []
    for instruction in once:
        for tensor in instruction.inputs:
            if (argument := waiting.pop(tensor, None)) is not None:
                shared = tensor in read_always or tensor.spec.memory == HOST
                own[tensor] = (
                    argument if shared else _from_host(tensor, argument, instruction, body)
                )
        own.update((tensor, Tensor(tensor.spec, True)) for tensor in instruction.outputs)
        instruction.inputs = [own[tensor] for tensor in instruction.inputs]
        instruction.outputs = [own[tensor] for tensor in instruction.outputs]
        body.append(instruction)
    main.instructions = [
        Instruction(ops.LOAD_CACHED, arguments, results, {"callee_name": CACHED}),
        *always,
    ]
    return Program(CACHED, inputs, [own[tensor] for tensor in results], body)


def _from_host(outer: Tensor, inner: Tensor, user: Instruction, body: list[Instruction]) -> Tensor:
    """A weight that only the cached program reads stays on the host, so that the device does not
    hold it beside what is made of it."""
    spec = outer.spec
    outer.spec = inner.spec = spec._replace(memory=HOST)
    on_device = Tensor(spec._replace(memory=DRAM), True)
    body.append(Instruction(ops.TO_DEVICE, [inner], [on_device], {}, user.location))
    return on_device


def reshape_pooled(program: Program) -> None:
    """TT-NN pools a large image in DRAM slice by slice, and then returns the pixels as NHWC and not
    in one row. A reshape, which moves nothing, makes both ways give the declared shape."""
    instructions = []
    for step in program.instructions:
        instructions.append(step)
        if step.op is ops.MAX_POOL2D and step.inputs[0].spec.memory == DRAM:
            (flat,) = step.outputs
            step.outputs = [Tensor(flat.spec, flat.static)]
            attrs = {"shape": flat.spec.shape}
            instructions.append(
                Instruction(ops.RESHAPE, [*step.outputs], [flat], attrs, step.location)
            )
    program.instructions = instructions


def add_deallocations(program: Program) -> None:
    """Arguments, results and cached tensors are not the program's to free."""
    seen = {*program.inputs, *program.outputs}
    for instruction in program.instructions[:1]:
        seen.update(instruction.outputs if instruction.op is ops.LOAD_CACHED else ())
    backwards: list[Instruction] = []
    for instruction in reversed(program.instructions):
        for tensor in (*instruction.outputs, *instruction.inputs):
            if tensor not in seen:
                seen.add(tensor)
                if tensor.spec.memory != HOST:
                    backwards.append(
                        Instruction(ops.DEALLOCATE, [tensor], [], _GENTLY, instruction.location)
                    )
        backwards.append(instruction)
    program.instructions = backwards[::-1]


_GENTLY = {"force": False}  # a view may still share the buffer
