"""An instruction with kernels of our own as operations of the flatbuffer, and back.

The format's generic op has no results: it fills tensors that an `EmptyOp` made. Its debug info
ends with a line that has its region, and after a tab its estimate.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from ttweave.binary.instructions import implied_fields
from ttweave.device_ir import ops
from ttweave.device_ir.launch import (
    COMPUTE,
    MOST_BUFFERS,
    Address,
    Buffer,
    Kernel,
    Launch,
    all_arguments,
)
from ttweave.device_ir.program import (
    STORAGES,
    Instruction,
    Spec,
    Tensor,
    core_range_set,
    rectangles,
)
from ttweave.device_ir.region import Region
from ttweave.device_ir.timing import Cycles
from ttweave.errors import Location

EMPTY = "EmptyOp"
_NO_ARGUMENTS = {"args": ()}


@lru_cache(4096)
def _argument(given: int | Address) -> dict[str, Any]:
    """Cached, since the writer stores an object that it meets twice only once."""
    if isinstance(given, Address):
        return {"arg": ("KernelArgBufferAddressOfTensor", {"operand_index": given.tensor})}
    return {"arg": ("KernelArgNamedArgument", {"name": "", "value": given})}


@cache
def _compute_config(direct: tuple[bool, ...], all_registers: bool) -> dict[str, Any]:
    flags = [*direct, *[False] * (MOST_BUFFERS - len(direct))]
    return {
        "fp32_dest_acc_en": True,
        "dst_full_sync_en": all_registers,
        "unpack_to_dest_modes": ["Fp32" if flag else "Default" for flag in flags],
    }


@lru_cache(1024)
def _program(launch: Launch, specs: tuple[Spec, ...]) -> dict[str, Any]:
    cores = core_range_set(launch.cores)
    compute = _compute_config(tuple(b.direct for b in launch.buffers), launch.all_registers)
    kernels = [
        {
            "source": kernel.source,
            "config": (f"{kernel.role}KernelConfig", compute if kernel.role == COMPUTE else {}),
            "core_ranges": cores,
            "ct_args": _NO_ARGUMENTS,
            "common_rt_args": {"args": list(map(_argument, all_arguments(kernel, specs)))},
        }
        for kernel in launch.kernels
    ]
    buffers = [
        {
            "total_size": b.page_bytes * b.pages,
            "core_range": cores,
            "formats": [{"buffer_index": index, "dtype": b.storage, "page_size": b.page_bytes}],
        }
        | ({} if b.tensor is None else {"buffer": {"tensor_operand_index": b.tensor}})
        for index, b in enumerate(launch.buffers)
    ]
    semaphores = [{"id": index, "core_ranges": cores} for index in range(launch.semaphores)]
    return {"kernels": kernels, "semaphores": semaphores, "cbs": buffers}


@lru_cache(1024)
def _described(launch: Launch) -> str:
    cycles = launch.cycles and [round(count) for count in launch.cycles]
    estimate = json.dumps([cycles, launch.passes, launch.multiply_adds], separators=(",", ":"))
    return f"{launch.region.to_json()}\t{estimate}"


def _with_estimate(launch: Launch, text: str) -> Launch:
    counts, passes, products = json.loads(text) if text else (None, (), 0)
    if not all(0 <= number < 2**63 for number in (*(counts or ()), *passes, products)):
        raise ValueError("a kernel has a bad estimate")
    cycles = Cycles(*counts) if counts else None
    return replace(launch, cycles=cycles, passes=tuple(passes), multiply_adds=products)


def encode_launch(
    instruction: Instruction, reference: Callable[[Tensor], dict[str, Any]]
) -> list[dict[str, Any]]:
    launch, (source_op, place) = instruction.attrs["program"], instruction.location
    operations = []
    for tensor in instruction.outputs:
        fields = {"shape": tensor.spec.shape, "out": reference(tensor)}
        fields |= implied_fields("device dtype layout memcfg", tensor.spec)
        operations.append({"type": (EMPTY, fields), "debug_info": source_op, "loc_info": place})
    fields = {
        "io_tensors": list(map(reference, [*instruction.inputs, *instruction.outputs])),
        "additional_args_type": (),
        "additional_args": (),
        "program": ("ProgramDescriptor", _program(launch, tuple(instruction.specs))),
    }
    described = f"{source_op}\n{_described(launch)}"
    return [
        *operations,
        {"type": ("GenericOp", fields), "debug_info": described, "loc_info": place},
    ]


class LaunchDecoder:
    """Programs that the file stores once are one `Launch` again."""

    def __init__(self, tensor: Callable[[dict[str, Any]], Tensor]) -> None:
        self.tensor = tensor
        self.launches: dict[tuple[int, str], Launch] = {}

    def decode(self, operation: dict[str, Any]) -> Instruction:
        (_, fields), (source_op, _, described) = (
            operation["type"],
            operation["debug_info"].rpartition("\n"),
        )
        tensors, program = list(map(self.tensor, fields["io_tensors"])), fields["program"][1]
        if (key := (id(program), described)) not in self.launches:
            region, _, estimate = described.partition("\t")
            launch = _launch(program, Region.from_json(region), len(tensors))
            self.launches[key] = _with_estimate(launch, estimate)
        count = len((launch := self.launches[key]).region.inputs)
        location = Location(source_op, operation["loc_info"])
        op = ops.GENERIC if tensors[count:] else ops.GENERIC_IN_PLACE
        return Instruction(op, tensors[:count], tensors[count:], {"program": launch}, location)


def _launch(program: dict[str, Any], region: Region, tensors: int) -> Launch:
    kernels, compute = [], {"unpack_to_dest_modes": ["Default"] * MOST_BUFFERS}
    for fields in program["kernels"]:
        role, config = fields["config"][0].removesuffix("KernelConfig"), fields["config"][1]
        compute = config if role == COMPUTE else compute
        own = fields["common_rt_args"]["args"][0 if role == COMPUTE else 1 + 2 * tensors :]
        kernels.append(Kernel(role, fields["source"], tuple(a["arg"][1]["value"] for a in own)))
    buffers = []
    for fields, mode in zip(program["cbs"], compute["unpack_to_dest_modes"], strict=False):
        storage, size = (fields["formats"][0][name] for name in ("dtype", "page_size"))
        tensor = fields.get("buffer", {}).get("tensor_operand_index")
        if storage not in STORAGES or not size or (tensor or 0) >= tensors:
            raise ValueError("a kernel has a bad buffer")
        buffers.append(Buffer(storage, size, fields["total_size"] // size, mode == "Fp32", tensor))
    return Launch(
        region,
        rectangles(program["kernels"][0]["core_ranges"]),
        tuple(kernels),
        tuple(buffers),
        len(program["semaphores"]),
        bool(compute.get("dst_full_sync_en")),
    )
