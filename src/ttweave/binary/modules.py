"""A module as a `.ttnn` file, and back.

What tt-mlir's format has no field for (the source's names and types, state, effects, the host's
checks, the identity of the weights) is JSON in the debug info of each entry, which tt-mlir's
runtime ignores. The first program's also has what belongs to the whole module.
"""

import json
from dataclasses import replace
from functools import cache
from typing import Any

import xxhash

from ttweave.binary.instructions import (
    DEVICE,
    decode_instruction,
    encode_instruction,
    place_config,
)
from ttweave.binary.launches import EMPTY, LaunchDecoder, encode_launch
from ttweave.binary.schema import Schema
from ttweave.binary.system import checked_system
from ttweave.binary.targets import read_binary, write_binary
from ttweave.binary.traces import with_traces, without_traces
from ttweave.binary.ttnn_schema import SCHEMA
from ttweave.binary.validation import check_module
from ttweave.canonical_ir.mesh import MAX_CHIPS, ONE_CHIP, Mesh
from ttweave.canonical_ir.types import DTYPES
from ttweave.device_ir.host_checks import ARGUMENT, Check, NanChecks, Step, index_message
from ttweave.device_ir.op import Trait
from ttweave.device_ir.program import (
    HOST,
    L1_SMALL_RESERVE,
    L1_SMALL_SIZE,
    MAIN,
    STORAGES,
    TILE,
    Module,
    Port,
    Program,
    Shards,
    Spec,
    Tensor,
    place_of,
)
from ttweave.device_ir.sizes import Dimension
from ttweave.errors import CompileError, Location

FORMAT = 3
"""Formats 1 and 2 have `limits` on inputs in place of checks. Format 1 has no meshes or shards."""
_DAMAGE = (LookupError, ValueError, TypeError, AttributeError, OverflowError, RecursionError)
_SIGNATURE = "ttweave.signature"

_CHECKSUM = "checksum" + "?" * 24


def _program_hash(index: int) -> str:
    """Like `_CHECKSUM`, a stand-in of the right length, which is replaced in the finished bytes."""
    return ("program-hash" + (str(index) if index > 1 else "")).ljust(len(_CHECKSUM), "?")


def _layout(storage: str, tiled: bool, memory: str, shards: Shards | None) -> dict[str, Any]:
    edge = TILE if tiled else 1
    described = {
        "storage_type": "Host" if memory == HOST else "Device",
        "tile_shape": {"y": edge, "x": edge},
        "data_type": storage,
    }
    config = {} if memory == HOST else {"memory_config": place_config(memory, shards)}
    return {"memory_desc": described | config}


class _Encoder:
    def __init__(self, module: Module) -> None:
        self.names = list(module.programs)
        self.mesh = rows, columns = module.mesh
        self.device = {
            "mesh": {"y": rows, "x": columns},
            "offset": {"y": 0, "x": 0},
            "chip_ids": tuple(range(rows * columns)),
            "out": DEVICE,
        }
        self.layout = cache(_layout)  # its own, as the writer shares tables by their identity
        self.references: dict[Tensor, dict[str, Any]] = {}
        self.descriptions: dict[Spec, dict[str, Any]] = {}

    def reference(self, tensor: Tensor) -> dict[str, Any]:
        if (found := self.references.get(tensor)) is None:
            spec = tensor.spec
            if spec not in self.descriptions:
                self.descriptions[spec] = {
                    "shape": spec.shape,
                    "mesh_shape": self.mesh,
                    "layout": self.layout(*spec[1:]),
                    "shard_status": "Unsharded" if self.mesh == ONE_CHIP else "Presharded",
                    "local_shape": spec.shape,
                }
            found = {"global_id": len(self.references) + 1, "desc": self.descriptions[spec]}
            self.references[tensor] = found
        return found

    def program(self, program: Program, signature: dict[str, Any]) -> dict[str, Any]:
        text = json.dumps(signature, default=repr, separators=(",", ":"))
        stages = [{"name": _SIGNATURE, "source": text}] if program.is_entry else []
        inputs = list(map(self.reference, program.inputs))
        operations = [{"type": ("GetDeviceOp", self.device), "debug_info": "", "loc_info": ""}]
        for instruction in program.instructions:
            if Trait.FILLS_EMPTY in instruction.op.traits:
                operations += encode_launch(instruction, self.reference)
                continue
            encoded = encode_instruction(instruction, self.reference)
            if Trait.CALLS_ONCE in instruction.op.traits:
                index = self.names.index(instruction.attrs["callee_name"])
                encoded[1].update(program_idx=index, program_hash=_program_hash(index))
            source_op, place = instruction.location
            operations.append({"type": encoded, "debug_info": source_op, "loc_info": place})
        return {
            "name": program.name,
            "inputs": inputs,
            "outputs": list(map(self.reference, program.outputs)),
            "operations": operations,
            "dylibs": (),
            "debug_info": {"mlir_stages": stages, "golden_info": {"golden_map": ()}},
            "private": not stages,
            "mesh_shape": self.device["mesh"],
            "semaphore_inputs": (),
        }


def _digest(buffer: bytes) -> bytes:
    return xxhash.xxh3_128_hexdigest(buffer).encode()


def _port_fields(port: Port) -> dict[str, Any]:
    return {name: value for name, value in vars(port).items() if value or name != "cuts"}


def _signature(program: Program) -> dict[str, Any]:
    named = program.entry_point != MAIN or program.sizes
    return {
        "arguments": list(map(_port_fields, program.arguments)),
        "results": list(map(_port_fields, program.results)),
        "steps": program.steps,
        "checks": program.checks,
        "nan_checks": program.nan_checks,
    } | ({"entry_point": program.entry_point, "sizes": program.sizes} if named else {})


def encode_module(module: Module, schema: Schema = SCHEMA) -> bytes:
    signatures = list(map(_signature, module.programs.values()))
    signatures[0] = {
        "checksum": _CHECKSUM,
        "format": FORMAT,
        "notes": module.notes,
        "weights": module.weights_id,
        **signatures[0],
        "compiled_in": module.compiled_in,
    } | ({"dimensions": module.dimensions} if module.dimensions else {})
    encoder = _Encoder(module)
    programs = list(map(encoder.program, module.programs.values(), signatures, strict=True))
    if module.traced:
        programs = with_traces(module.programs.values(), programs, encoder.reference)
    content = {
        "version": {"major": 0, "minor": 9, "patch": 0},
        "system_desc": module.system,
        "mlir": {"name": "ttnn", "source": ""},
        "programs": programs,
    }
    buffer = write_binary(schema, content)
    # tt-mlir's runtime shares cached results between binaries whose program hashes are equal.
    for index, program in enumerate(module.programs.values()):
        if not program.is_entry:
            buffer = buffer.replace(_program_hash(index).encode(), _digest(buffer))
    return buffer.replace(_CHECKSUM.encode(), _digest(buffer))


class _Decoder:
    def __init__(self) -> None:
        self.tensors: dict[int, Tensor] = {}
        self.launches = LaunchDecoder(self.tensor)

    def tensor(self, reference: dict[str, Any]) -> Tensor:
        if (found := self.tensors.get(reference["global_id"])) is None:
            held = reference["desc"]["layout"]["memory_desc"]
            place = place_of(held["memory_config"]) if "memory_config" in held else (HOST, None)
            if held["data_type"] not in STORAGES:
                raise KeyError(held["data_type"])
            tiled = held["tile_shape"]["y"] == TILE
            found = Tensor(Spec(reference["desc"]["shape"], held["data_type"], tiled, *place))
            self.tensors[reference["global_id"]] = found
        return found

    def program(self, fields: dict[str, Any], signature: Any, format: int) -> Program:
        instructions = []
        for operation in fields["operations"]:
            table, content = operation["type"]
            if table == "GenericOp":
                instructions.append(self.launches.decode(operation))
            elif table not in ("GetDeviceOp", EMPTY):
                instructions.append(decode_instruction(table, content, self.tensor))
                instructions[-1].location = Location(operation["debug_info"], operation["loc_info"])
        inputs, outputs = (list(map(self.tensor, fields[side])) for side in ("inputs", "outputs"))
        if signature is None:
            return Program(fields["name"], inputs, outputs, instructions)
        arguments, results = (
            list(map(_port, signature[side])) for side in ("arguments", "results")
        )
        checks = _host_checks(signature, format)
        entry = Program(
            fields["name"], inputs, outputs, instructions, True, arguments, results, *checks
        )
        entry.entry_point, entry.sizes = (
            signature.get("entry_point", MAIN),
            signature.get("sizes", {}),
        )
        refused, steps, tested = signature.get("nan_checks", NanChecks())
        entry.nan_checks = NanChecks(refused, [Step(*step) for step in steps], tested)
        return entry


def _port(fields: dict[str, Any]) -> Port:
    port = Port(**{name: value for name, value in fields.items() if name != "limits"})
    dtype, location = DTYPES[fields["dtype"]], Location(*port.location)
    cuts = tuple((range(2)[axis], range(len(port.shape))[dim]) for axis, dim in port.cuts)
    return replace(port, shape=tuple(port.shape), dtype=dtype, location=location, cuts=cuts)


def _dimension(fields: list[Any]) -> Dimension:
    found = Dimension(*fields)
    inputs = [(name, axis) for name, axis in found.inputs]
    outputs = [(position, axis) for position, axis in found.outputs]
    return found._replace(sizes=tuple(found.sizes), inputs=inputs, outputs=outputs)


def _host_checks(signature: dict[str, Any], format: int) -> tuple[list[Step], list[Check]]:
    if format == FORMAT:
        return [Step(*s) for s in signature["steps"]], [Check(*c) for c in signature["checks"]]
    steps: list[Step] = []
    checks: list[Check] = []
    for fields in signature["arguments"]:
        if fields.get("limits"):
            name, (low, high) = fields["name"], fields["limits"]
            message = index_message(f"input {name}", low, high)
            checks.append(Check(len(steps), low, high, message))
            steps.append(Step(ARGUMENT, DTYPES[fields["dtype"]].numpy_name, (), (name,)))
    return steps, checks


def _mesh(main: dict[str, Any]) -> Mesh:
    rows, columns = main["mesh_shape"]["y"], main["mesh_shape"]["x"]
    if min(rows, columns) < 1 or rows * columns > MAX_CHIPS:
        raise ValueError(f"a mesh of {rows}x{columns} chips")
    return rows, columns


def _read_signature(program: dict[str, Any]) -> Any:
    stages = program.get("debug_info", {}).get("mlir_stages", ())
    return next((json.loads(each["source"]) for each in stages if each["name"] == _SIGNATURE), None)


def decode_module(buffer: bytes, origin: object) -> Module:
    """`origin` names the buffer in errors."""
    root = read_binary(buffer, origin)
    try:
        signatures = list(map(_read_signature, root["programs"]))
        if (signature := signatures[0]) is None:
            raise CompileError(f"{origin} was not written by ttweave; run it with tt-mlir's ttrt")
        if signature["format"] not in range(1, FORMAT + 1):
            raise CompileError(
                f"{origin} has format {signature['format']}; upgrade ttweave to open it"
            )
        checksum = signature["checksum"].encode()
        if _digest(buffer.replace(checksum, _CHECKSUM.encode())) != checksum:
            raise CompileError(f"{origin} is damaged: its checksum does not match")
        module = Module(
            checked_system(root["system_desc"], origin),
            mesh=_mesh(root["programs"][0]),
            weights_id=signature["weights"],
            notes=[tuple(note) for note in signature["notes"]],
            compiled_in=list(map(str, signature.get("compiled_in", ()))),
            small_l1=L1_SMALL_RESERVE if signature["format"] > 2 else L1_SMALL_SIZE,
        )
        for name, dimensions in signature.get("dimensions", {}).items():
            module.dimensions[name] = list(map(_dimension, dimensions))
        decoder, programs = _Decoder(), without_traces(root["programs"])
        module.traced = len(programs) < len(signatures)
        for fields, own in zip(programs, signatures, strict=False):
            module.add(decoder.program(fields, own, signature["format"]))
        check_module(module)
    except _DAMAGE as error:
        raise CompileError(f"{origin} is damaged: {error!r}") from None
    return module
