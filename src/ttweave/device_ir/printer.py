"""Prints a module in tt-mlir's TTNN syntax, one operation a line."""

import math
from collections.abc import Iterator, Sequence

from ttweave.canonical_ir.mesh import ONE_CHIP, mesh_name
from ttweave.canonical_ir.mlir_text import (
    location_suffix,
    module_header,
    properties,
    quoted,
)
from ttweave.device_ir.op import Trait
from ttweave.device_ir.program import (
    BFLOAT8,
    HOST,
    STORAGES,
    TILE,
    Instruction,
    Module,
    Program,
    Spec,
    Tensor,
    tiles,
)
from ttweave.device_ir.spellings import COMMON, MEMORIES, core_ranges, scheme
from ttweave.device_ir.system_text import device_op, system_attribute

_GET_DEVICE = (
    '%device = "ttnn.get_device"() <{{mesh_offset = #ttnn<mesh_offset 0x0>, '
    "mesh_shape = #ttnn<mesh_shape {}>}}> : () -> !ttnn.device"
)


def _layout(spec: Spec) -> str:
    axes = [f"d{i}" for i in range(len(spec.shape))]
    *outer, last = axes or ["0"]
    sizes = [*spec.shape[:-1]]
    if spec.tiled and sizes:
        sizes[-1] = tiles(sizes[-1]) * TILE
    terms = [f"{d} * {math.prod(sizes[i + 1 :])}" for i, d in enumerate(outer[:-1])] + outer[-1:]
    element = STORAGES[spec.storage].mlir
    element = f"!ttcore.tile<32x32, {element}>" if spec.tiled else element.replace("u", "ui")
    piece, placement = spec.grid, "" if spec.memory == HOST else ", <interleaved>"
    if shards := spec.shards:
        piece = (tiles(shards.shape[0]), tiles(shards.shape[1])) if spec.tiled else shards.shape
        placement = f", <{scheme(shards.scheme)}>, core_ranges = {core_ranges(shards.cores)}"
    return (
        f"#ttnn.ttnn_layout<({', '.join(axes)}) -> ({' + '.join(terms) or 0}, {last}), "
        f"<{spec.cores[0]}x{spec.cores[1]}>, "
        f"memref<{piece[0]}x{piece[1]}x{element}, #{MEMORIES[spec.memory]}>{placement}>"
    )


class _Printer:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.layouts: dict[str, str] = {}
        self.spelled: dict[Spec, str] = {}

    def type(self, spec: Spec) -> str:
        if spec not in self.spelled:
            alias = self.layouts.setdefault(_layout(spec), f"#ttnn_layout{len(self.layouts) or ''}")
            element = STORAGES[spec.storage].mlir.replace("u", "ui")
            element = "!ttcore.tile<32x32, bfp_bf8>" if spec.storage == BFLOAT8 else element
            self.spelled[spec] = f"tensor<{'x'.join([*map(str, spec.shape), element])}, {alias}>"
        return self.spelled[spec]

    def types(self, tensors: Sequence[Tensor]) -> list[str]:
        return [self.type(tensor.spec) for tensor in tensors]

    def function(self, program: Program) -> Iterator[str]:
        names = {tensor: f"%arg{i}" for i, tensor in enumerate(program.inputs)}
        arguments = [f"{names[tensor]}: {self.type(tensor.spec)}" for tensor in program.inputs]
        visibility, role = "private ", "const_eval"
        if program.is_entry:
            visibility, role = "", "forward_device"
            one_chip = self.module.mesh == ONE_CHIP
            status = "" if one_chip else "ttcore.shard_status = #ttcore.shard_status<presharded>, "
            for port in program.arguments:
                if port.slot is not None:
                    kind = "parameter" if port.kind == "parameter" else "input"
                    arguments[port.slot] += (
                        f" {{ttcore.argument_type = #ttcore.argument_type<{kind}>, "
                        f"{status}ttir.name = {quoted(port.name)}}}"
                    )
        results = ", ".join(self.types(program.outputs))
        yield (
            f"  func.func {visibility}@{program.name}({', '.join(arguments)}) -> ({results}) "
            f'attributes {{tt.function_type = "{role}"}} {{'
        )
        yield f"    {_GET_DEVICE.format(mesh_name(self.module.mesh))}"
        count = 0
        for instruction in program.instructions:
            target = ""
            if Trait.FILLS_EMPTY in instruction.op.traits:
                for tensor in instruction.outputs:
                    names[tensor], count = f"%{count}", count + 1
                    yield f"    {names[tensor]} = {self.empty(tensor.spec, instruction)}"
            elif outputs := instruction.outputs:
                several = len(outputs) > 1
                target = f"%{count}:{len(outputs)} = " if several else f"%{count} = "
                for i, tensor in enumerate(outputs):
                    names[tensor] = f"%{count}#{i}" if several else f"%{count}"
                count += 1
            yield f"    {target}{self.operation(instruction, names)}"
        returned = ", ".join(names[tensor] for tensor in program.outputs)
        yield f"    return {returned} : {results}" if returned else "    return"
        yield "  }"

    def empty(self, spec: Spec, user: Instruction) -> str:
        shape = properties({"shape": str(COMMON["shape"](spec.shape))})
        types = f"(!ttnn.device) -> {self.type(spec)}"
        return f'"ttnn.empty"(%device){shape} : {types}{location_suffix(user.location)}'

    def operation(self, instruction: Instruction, names: dict[Tensor, str]) -> str:
        op = instruction.op
        inputs, outputs = instruction.inputs, instruction.outputs
        if Trait.FILLS_EMPTY in op.traits:
            inputs, outputs = [*inputs, *outputs], []
        operands, types = [names[tensor] for tensor in inputs], self.types(inputs)
        if "device" in op.format.implied and instruction.outputs[0].spec.memory != HOST:
            operands, types = [*operands, "%device"], [*types, "!ttnn.device"]
        results = ", ".join(self.types(outputs))
        results = results if len(outputs) == 1 else f"({results})"
        call = (
            f'"{_name(instruction)}"({", ".join(operands)}){properties(_attributes(instruction))}'
        )
        if Trait.CALLS_ONCE in op.traits:
            call = (
                f"ttcore.load_cached(@{instruction.attrs['callee_name']}, [{', '.join(operands)}])"
            )
        return f"{call} : ({', '.join(types)}) -> {results}{location_suffix(instruction.location)}"


def _name(instruction: Instruction) -> str:
    """In the binary, a change of layout may move the tensor too. The text has another op for it."""
    changes_layout = instruction.inputs and "layout" in instruction.op.format.implied
    if changes_layout and len({spec.memory for spec in instruction.specs}) > 1:
        return "ttnn.to_tensor_spec"
    return "ttnn.generic" if Trait.FILLS_EMPTY in instruction.op.traits else repr(instruction.op)


def _attributes(instruction: Instruction) -> dict[str, str]:
    texts = dict(instruction.op.printed(instruction) or {})
    for field, spelling in instruction.op.attrs.items():
        if field not in instruction.attrs:
            continue
        name, _, kind = ("", "", "") if callable(spelling) else spelling.rpartition(":")
        spell = spelling if callable(spelling) else COMMON[kind]
        if (text := spell(instruction.attrs[field])) is not None:
            texts[name or field] = text
    return texts


def print_module(module: Module) -> str:
    printer = _Printer(module)
    body = [
        line for program in reversed(module.programs.values()) for line in printer.function(program)
    ]
    header = [f"#{name} = #ttnn.buffer_type<{name}>" for name in MEMORIES.values()]
    header += [f"{alias} = {layout}" for layout, alias in printer.layouts.items()]
    header += [
        f"#system_desc = {system_attribute(module.system)}",
        module_header(module.mesh, "ttcore.system_desc = #system_desc"),
        f"  {device_op(module.system, module.mesh)}",
    ]
    return "\n".join([*header, *body, "}\n"])
