"""A module as a `.ttnn` file, and back.

What tt-mlir's format has no field for (the source's names and types, state, effects, the host's
checks, the identity of the weights) is JSON in the main program's debug info, which tt-mlir's
runtime ignores.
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
from ttweave.binary.schema import Schema
from ttweave.binary.system import checked_system
from ttweave.binary.targets import read_binary, write_binary
from ttweave.binary.ttnn_schema import SCHEMA
from ttweave.binary.validation import check_module
from ttweave.canonical_ir.mesh import MAX_CHIPS, ONE_CHIP, Mesh
from ttweave.canonical_ir.types import DTYPES
from ttweave.device_ir import ops
from ttweave.device_ir.host_checks import ARGUMENT, Check, Step, index_message
from ttweave.device_ir.program import (
    HOST,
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
from ttweave.errors import CompileError, Location

FORMAT = 3
"""Formats 1 and 2 have `limits` on inputs in place of checks. Format 1 has no meshes or shards."""
_DAMAGE = (LookupError, ValueError, TypeError, AttributeError, OverflowError, RecursionError)
_SIGNATURE = "ttweave.signature"

# Stand-ins of the right length, replaced in the finished bytes.
_CHECKSUM, _PROGRAM_HASH = "checksum" + "?" * 24, "program-hash" + "?" * 20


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
    def __init__(self, mesh: Mesh) -> None:
        self.mesh = rows, columns = mesh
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

    def program(self, program: Program, stages: list[dict[str, str]]) -> dict[str, Any]:
        inputs = list(map(self.reference, program.inputs))
        operations = [{"type": ("GetDeviceOp", self.device), "debug_info": "", "loc_info": ""}]
        for instruction in program.instructions:
            encoded = encode_instruction(instruction, self.reference)
            if instruction.op is ops.LOAD_CACHED:
                encoded[1].update(program_idx=1, program_hash=_PROGRAM_HASH)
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


def encode_module(module: Module, schema: Schema = SCHEMA) -> bytes:
    signature = {
        "checksum": _CHECKSUM,
        "format": FORMAT,
        "notes": module.notes,
        "weights": module.weights_id,
        "arguments": list(map(_port_fields, module.arguments)),
        "results": list(map(_port_fields, module.results)),
        "steps": module.steps,
        "checks": module.checks,
        "compiled_in": module.compiled_in,
    }
    text = json.dumps(signature, default=repr, separators=(",", ":"))
    encoder = _Encoder(module.mesh)
    programs = [encoder.program(module.main, [{"name": _SIGNATURE, "source": text}])]
    programs += [encoder.program(module.cached, [])] if module.cached else []
    content = {
        "version": {"major": 0, "minor": 9, "patch": 0},
        "system_desc": module.system,
        "mlir": {"name": "ttnn", "source": ""},
        "programs": programs,
    }
    buffer = write_binary(schema, content)
    # tt-mlir's runtime shares cached results between binaries whose program hashes are equal.
    buffer = buffer.replace(_PROGRAM_HASH.encode(), _digest(buffer))
    return buffer.replace(_CHECKSUM.encode(), _digest(buffer))


class _Decoder:
    def __init__(self) -> None:
        self.tensors: dict[int, Tensor] = {}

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

    def program(self, fields: dict[str, Any]) -> Program:
        instructions = []
        for operation in fields["operations"]:
            table, content = operation["type"]
            if table != "GetDeviceOp":
                instructions.append(decode_instruction(table, content, self.tensor))
                instructions[-1].location = Location(operation["debug_info"], operation["loc_info"])
        inputs, outputs = (list(map(self.tensor, fields[side])) for side in ("inputs", "outputs"))
        return Program(fields["name"], inputs, outputs, instructions)


def _port(fields: dict[str, Any]) -> Port:
    port = Port(**{name: value for name, value in fields.items() if name != "limits"})
    dtype, location = DTYPES[fields["dtype"]], Location(*port.location)
    cuts = tuple((range(2)[axis], range(len(port.shape))[dim]) for axis, dim in port.cuts)
    return replace(port, shape=tuple(port.shape), dtype=dtype, location=location, cuts=cuts)


def _host_checks(signature: dict[str, Any]) -> tuple[list[Step], list[Check]]:
    if signature["format"] == FORMAT:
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


def decode_module(buffer: bytes, origin: object) -> Module:
    """`origin` names the buffer in errors."""
    root = read_binary(buffer, origin)
    try:
        stages = root["programs"][0].get("debug_info", {}).get("mlir_stages", ())
        texts = [stage["source"] for stage in stages if stage["name"] == _SIGNATURE]
        if not texts:
            raise CompileError(f"{origin} was not written by ttweave; run it with tt-mlir's ttrt")
        signature = json.loads(texts[0])
        if signature["format"] not in range(1, FORMAT + 1):
            raise CompileError(
                f"{origin} has format {signature['format']}; upgrade ttweave to open it"
            )
        checksum = signature["checksum"].encode()
        if _digest(buffer.replace(checksum, _CHECKSUM.encode())) != checksum:
            raise CompileError(f"{origin} is damaged: its checksum does not match")
        decoder = _Decoder()
        main, *cached = map(decoder.program, root["programs"])
        module = Module(
            main,
            cached[0] if cached else None,
            list(map(_port, signature["arguments"])),
            list(map(_port, signature["results"])),
            checked_system(root["system_desc"], origin),
            signature["weights"],
            [tuple(note) for note in signature["notes"]],
            _mesh(root["programs"][0]),
            *_host_checks(signature),
            list(map(str, signature.get("compiled_in", ()))),
        )
        check_module(module)
    except _DAMAGE as error:
        raise CompileError(f"{origin} is damaged: {error!r}") from None
    return module
