"""Passes over a module's instructions: what runs once, what is freed, and whether all is legal."""

from ttweave.device_ir import ops
from ttweave.device_ir.op import Trait, violation
from ttweave.device_ir.program import DRAM, HOST, Instruction, Module, Program, Tensor
from ttweave.errors import CompileError

_GENTLY = {"force": False}  # a view may still share the buffer


def without_dead_code(instructions: list[Instruction], outputs: list[Tensor]) -> list[Instruction]:
    """An instruction without results is there for its effect, and stays."""
    needed, kept = set(outputs), []
    for instruction in reversed(instructions):
        if not instruction.outputs or not needed.isdisjoint(instruction.outputs):
            needed.update(instruction.inputs)
            kept.append(instruction)
    return kept[::-1]


def split_cached(module: Module) -> None:
    for callee in filter(None, map(_cached_part, module.entries)):
        module.add(callee)


def _cached_part(entry: Program) -> Program | None:
    """Moves the work on weights and constants out of the entry, behind one `load_cached`."""
    name = f"{entry.name}_const_eval"
    once = [i for i in entry.instructions if i.outputs and i.outputs[0].static]
    if not once:
        return None
    always = [i for i in entry.instructions if not (i.outputs and i.outputs[0].static)]
    read_always = {tensor for i in always for tensor in i.inputs}.union(entry.outputs)
    read_once = {tensor for i in once for tensor in i.inputs}
    arguments = [tensor for tensor in entry.inputs if tensor in read_once]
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
    entry.instructions = [
        Instruction(ops.LOAD_CACHED, arguments, results, {"callee_name": name}),
        *always,
    ]
    return Program(name, inputs, [own[tensor] for tensor in results], body)


def _from_host(outer: Tensor, inner: Tensor, user: Instruction, body: list[Instruction]) -> Tensor:
    """A weight that only the cached program reads stays on the host, so that the device does not
    hold it beside what is made of it."""
    spec = outer.spec
    outer.spec = inner.spec = spec._replace(memory=HOST)
    on_device = Tensor(spec._replace(memory=DRAM), True)
    body.append(Instruction(ops.TO_DEVICE, [inner], [on_device], {}, user.location))
    return on_device


def restore_shapes(module: Module) -> None:
    """A reshape, which moves nothing, follows each op that may have regrouped its rows."""
    for program in module.programs.values():
        instructions = []
        for step in program.instructions:
            instructions.append(step)
            if Trait.REGROUPS_ROWS in step.op.traits and step.inputs[0].spec.memory == DRAM:
                (flat,) = step.outputs
                step.outputs = [Tensor(flat.spec, flat.static)]
                attrs = {"shape": flat.spec.shape}
                instructions.append(
                    Instruction(ops.RESHAPE, [*step.outputs], [flat], attrs, step.location)
                )
        program.instructions = instructions


def add_deallocations(module: Module) -> None:
    """Arguments, results and cached tensors are not a program's to free."""
    for program in module.programs.values():
        seen = {*program.inputs, *program.outputs}
        seen.update(tensor for call, _ in module.cached_calls(program) for tensor in call.outputs)
        backwards: list[Instruction] = []
        for step in reversed(program.instructions):
            for tensor in (*step.outputs, *step.inputs):
                if tensor not in seen and tensor.spec.memory != HOST:
                    seen.add(tensor)
                    backwards.append(
                        Instruction(ops.DEALLOCATE, [tensor], [], _GENTLY, step.location)
                    )
            backwards.append(step)
        program.instructions = backwards[::-1]


def check_legal(module: Module) -> None:
    for program in module.programs.values():
        for step in program.instructions:
            if reason := violation(step):
                raise CompileError(f"no legal TT-NN form was found: {reason}", step.location)
