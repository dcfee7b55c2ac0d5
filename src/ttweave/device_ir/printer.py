"""Prints a module in tt-mlir's TTNN syntax, one operation a line."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ttweave.canonical_ir.mesh import ONE_CHIP, mesh_name
from ttweave.canonical_ir.mlir_text import (
    SPELLINGS,
    location_suffix,
    module_header,
    properties,
    quoted,
)
from ttweave.canonical_ir.op import Dense
from ttweave.device_ir import ops
from ttweave.device_ir.program import (
    BFLOAT8,
    DRAM,
    HOST,
    L1,
    STORAGES,
    TILE,
    Instruction,
    Module,
    Program,
    Shards,
    Spec,
    Tensor,
    place_of,
    tiles,
)

_MEMORIES = {HOST: "system_memory", DRAM: "dram", L1: "l1"}
_GET_DEVICE = (
    '%device = "ttnn.get_device"() <{{mesh_offset = #ttnn<mesh_offset 0x0>, '
    "mesh_shape = #ttnn<mesh_shape {}>}}> : () -> !ttnn.device"
)
_OPTIONAL_INPUTS = {ops.LAYER_NORM: 3, ops.RMS_NORM: 3, ops.ATTENTION: 5}


def _scheme(name: str) -> str:
    return name.lower().replace("sharded", "_sharded")


def _core_ranges(shards: Shards) -> str:
    ranges = ("#ttnn.core_range<({}, {}), ({}, {})>".format(*corners) for corners in shards.cores)
    return f"<[{', '.join(ranges)}]>"


def _memory_config(config: dict[str, Any]) -> str:
    memory, shards = place_of(config)
    parts = [f"#{_MEMORIES[memory]}", f"<{_scheme(config['tensor_memory_layout'])}>"]
    if shards:
        shape = "x".join(map(str, shards.shape))
        parts.append(f"#ttnn.shard_spec<{_core_ranges(shards)}, <{shape}>, <row_major>>")
    return f"#ttnn.memory_config<{', '.join(parts)}>"


def _settings(name: str) -> Callable[[dict[str, Any]], str]:
    def setting(key: str, value: Any) -> str:
        if key.endswith("activation"):
            params = ", ".join(str(SPELLINGS["f32"](param)) for param in value["params"])
            return f"<op_type = {value['op_type'].lower()}{params and f', params = [{params}]'}>"
        if key == "compute_with_storage_grid_size":
            return f"#ttnn.core_coord<{value['x']}, {value['y']}>"
        if key == "shard_layout":
            return _scheme(value)
        if key == "hop_cores":
            return "#ttnn.core_range_set<>"
        return STORAGES[value].mlir if key == "weights_dtype" else str(value).lower()

    return lambda config: (
        f"#ttnn.{name}<{', '.join(f'{k} = {setting(k, v)}' for k, v in config.items())}>"
    )


def _blocks(union: tuple[str, dict[str, Any]]) -> str:
    kind, config = union
    if "1D" not in kind:
        return _settings("matmul_multi_core_reuse_multi_cast_program_config")(config)
    unused = {"gather_in0": False, "num_global_cb_receivers": 0, "untilize_out": False}
    return _settings("matmul_multi_core_reuse_multi_cast_1d_program_config")(config | unused)


_SPELLINGS: dict[str, Callable[[Any], str | None]] = {
    **SPELLINGS,
    "shape": lambda shape: f"#ttnn.shape<{'x'.join(map(str, shape))}>",
    "scalar": lambda union: SPELLINGS["f32" if union[0] == "FP" else "i32"](union[1]["value"]),
    "combiner": lambda name: SPELLINGS["reduction"](name.lower()),
    "reduce type": lambda _: SPELLINGS["reduction"]("sum"),
    "compute": _settings("device_compute_kernel_config"),
    "blocks": _blocks,
    "convolution": _settings("conv2d_config"),
    "slices": lambda _: "#ttnn.conv2d_slice_config<l1_full, 0>",
    "memory": _memory_config,
    "layout": lambda name: f"#ttnn.layout<{'tile' if name == 'Tile' else 'row_major'}>",
    "storage": lambda name: f"#ttcore.supportedDataTypes<{STORAGES[name].mlir}>",
}


def constant_array(instruction: Instruction) -> Any:
    """The content of a `constant` instruction."""
    dtype = STORAGES[instruction.attrs["input_dtype"]].dtype.numpy
    return np.frombuffer(instruction.attrs["input"], dtype).reshape(
        instruction.outputs[0].spec.shape
    )


def _layout(spec: Spec) -> str:
    *outer, last = (f"d{i}" for i in range(len(spec.shape)))
    sizes = [*spec.shape[:-1]]
    if spec.tiled and sizes:
        sizes[-1] = tiles(sizes[-1]) * TILE
    terms = [f"{d} * {math.prod(sizes[i + 1 :])}" for i, d in enumerate(outer[:-1])] + outer[-1:]
    element = STORAGES[spec.storage].mlir
    element = f"!ttcore.tile<32x32, {element}>" if spec.tiled else element.replace("u", "ui")
    piece, placement = spec.grid, "" if spec.memory == HOST else ", <interleaved>"
    if shards := spec.shards:
        piece = tiles(shards.shape[0]), tiles(shards.shape[1])
        placement = f", <{_scheme(shards.scheme)}>, core_ranges = {_core_ranges(shards)}"
    return (
        f"#ttnn.ttnn_layout<({', '.join([*outer, last])}) -> ({' + '.join(terms) or 0}, {last}), "
        f"<{spec.cores[0]}x{spec.cores[1]}>, "
        f"memref<{piece[0]}x{piece[1]}x{element}, #{_MEMORIES[spec.memory]}>{placement}>"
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
        if program is self.module.main:
            visibility, role = "", "forward_device"
            one_chip = self.module.mesh == ONE_CHIP
            status = "" if one_chip else "ttcore.shard_status = #ttcore.shard_status<presharded>, "
            for port in self.module.arguments:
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
            if outputs := instruction.outputs:
                several = len(outputs) > 1
                target = f"%{count}:{len(outputs)} = " if several else f"%{count} = "
                for i, tensor in enumerate(outputs):
                    names[tensor] = f"%{count}#{i}" if several else f"%{count}"
                count += 1
            yield f"    {target}{self.operation(instruction, names)}"
        returned = ", ".join(names[tensor] for tensor in program.outputs)
        yield f"    return {returned} : {results}" if returned else "    return"
        yield "  }"

    def operation(self, instruction: Instruction, names: dict[Tensor, str]) -> str:
        op = instruction.op
        operands = [names[tensor] for tensor in instruction.inputs] + ["%device"] * op.takes_device
        types = self.types(instruction.inputs) + ["!ttnn.device"] * op.takes_device
        results = ", ".join(self.types(instruction.outputs))
        results = results if len(instruction.outputs) == 1 else f"({results})"
        call = f'"{op}"({", ".join(operands)}){properties(_attributes(instruction))}'
        if op is ops.LOAD_CACHED:
            call = (
                f"ttcore.load_cached(@{instruction.attrs['callee_name']}, [{', '.join(operands)}])"
            )
        return f"{call} : ({', '.join(types)}) -> {results}{location_suffix(instruction.location)}"


def _attributes(instruction: Instruction) -> dict[str, str]:
    op, texts = instruction.op, {}
    for field, spelling in op.attrs.items():
        if field in instruction.attrs:
            name, _, kind = spelling.rpartition(":")
            texts[name or field] = str(_SPELLINGS[kind](instruction.attrs[field]))
    if op is ops.CONSTANT:
        texts["value"] = str(SPELLINGS["dense"](Dense(constant_array(instruction))))
    if op in _OPTIONAL_INPUTS:
        present = [int(i < len(instruction.inputs)) for i in range(_OPTIONAL_INPUTS[op])]
        texts["operandSegmentSizes"] = str(SPELLINGS["i32 array"](present))
    if op is ops.ADD_RMS_NORM:
        texts["operandSegmentSizes"] = "array<i32: 1, 1, 0, 1>"
    return texts


def print_module(module: Module) -> str:
    printer = _Printer(module)
    body = [line for program in module.programs[::-1] for line in printer.function(program)]
    header = [f"#{name} = #ttnn.buffer_type<{name}>" for name in _MEMORIES.values()]
    header += [f"{alias} = {layout}" for layout, alias in printer.layouts.items()]
    return "\n".join([*header, module_header(module.mesh), *body, "}\n"])
