"""The op that runs kernels of our own. The package `kernels` writes them."""

from dataclasses import replace
from typing import Any

import numpy as np

from ttweave.canonical_ir.mlir_text import quoted
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.types import Array, TensorType
from ttweave.device_ir.call import Call, dtype, placement
from ttweave.device_ir.chip import Chip
from ttweave.device_ir.launch import COMPUTE, MOST_BUFFERS, Address, Kernel, Launch, all_arguments
from ttweave.device_ir.needs import KB, Scratch
from ttweave.device_ir.op import ANY_LAYOUT, DeviceOp, Format, Sharding, Trait
from ttweave.device_ir.program import STORAGES, Instruction
from ttweave.device_ir.region import Region
from ttweave.device_ir.spellings import core_ranges
from ttweave.device_ir.timing import Cycles, by_tiles, with_traffic

_ON_TENSOR = "kernel_cb_global_buffer_address_of_tensor"

ROUND = Op(
    "kernel.round", lambda x, to: x, lambda x, to: x.astype(to.numpy), {"to": ""}, elementwise=True
)
"""An op of the graph, for regions: a float32 with only the digits and the range of a float type.
With float32 itself, it only makes its operand pass through a kernel of our own."""


def _region_results(*arrays: Array, region: Region, types: tuple[TensorType, ...]) -> Any:
    pairs = zip(region.evaluate(arrays), types, strict=True)
    return tuple(np.reshape(array, type.shape) for array, type in pairs)


REGION = Op(
    "kernel.region",
    lambda *_, region, types: types,
    _region_results,
    {"region": "text", "types": ""},
)
"""An op of the graph for a region of elementwise ops and reductions along rows."""


def _call(c: Call) -> str:
    launch: Launch = c.attrs["program"]
    kernels = []
    for kernel in launch.kernels:
        given = all_arguments(kernel, c.specs)
        numbers = [~n.tensor if isinstance(n, Address) else n for n in given]
        kernels.append(f"({kernel.role!r}, {c.shared('source', ascii(kernel.source))}, {numbers})")
    buffers = (
        f"({dtype(b.storage)}, {b.page_bytes}, {b.pages}, {b.direct}, {b.tensor})"
        for b in launch.buffers
    )
    results = (f"({list(s.shape)}, {placement(s)})" for s in c.specs[len(c.inputs) :])
    lists = ", ".join(f"[{', '.join(items)}]" for items in (kernels, buffers, results))
    text = f"Launch({list(launch.cores)}, {lists}, {launch.semaphores}, {launch.all_registers})"
    return f"{c.shared('launch', text)}({', '.join(['device', *c.inputs])})"


def _evaluate(step: Instruction, *arrays: Array) -> Array | list[Array]:
    computed = step.attrs["program"].region.evaluate(arrays)
    first: Any = arrays[0] if arrays else None  # a weight that stands for its digits is not copied
    results = [
        (array if array is first else np.ascontiguousarray(array)).reshape(tensor.spec.shape)
        for array, tensor in zip(computed, step.outputs, strict=True)
    ]
    return results[0] if len(results) == 1 else results


def _kernel_text(kernel: Kernel, step: Instruction, cores: str) -> str:
    launch: Launch = step.attrs["program"]
    arguments = ", ".join(
        f"#ttnn.kernel_arg_address_of_tensor<{n.tensor}>"
        if isinstance(n, Address)
        else f'#ttnn.kernel_named_arg<name = "", value = {n}>'
        for n in all_arguments(kernel, step.specs)
    )
    kind, settings = {"Reader": "read", "Writer": "write"}.get(kernel.role, "compute"), ""
    if kernel.role == COMPUTE:
        modes = ["fp32" if buffer.direct else "default" for buffer in launch.buffers]
        modes += ["default"] * (MOST_BUFFERS - len(modes))
        settings = (
            "math_fidelity = hifi4, fp32_dest_acc_en = true, "
            f"dst_full_sync_en = {str(launch.all_registers).lower()}, "
            f"unpack_to_dest_modes = [{', '.join(modes)}], "
            "bfp8_pack_precise = false, math_approx_mode = false, "
        )
    return (
        f"#ttnn.source_{kind}_kernel<source = {quoted(kernel.source)}, core_ranges = {cores}, "
        f"{settings}ct_args = [], common_rt_args = [{arguments}], rt_args = []>"
    )


def _printed(step: Instruction) -> dict[str, str]:
    launch: Launch = step.attrs["program"]
    cores = core_ranges(launch.cores)
    kernels = ", ".join(_kernel_text(kernel, step, cores) for kernel in launch.kernels)
    buffers = ", ".join(
        f"<total_size = {b.page_bytes * b.pages}, core_ranges = {cores}, formats = [<buffer_index"
        f" = {index}, dtype = {STORAGES[b.storage].mlir}, page_size = {b.page_bytes}>]"
        + (">" if b.tensor is None else f", buffer = #ttnn.{_ON_TENSOR}<{b.tensor}>>")
        for index, b in enumerate(launch.buffers)
    )
    semaphores = ", ".join(
        f"<id = {index}, core_type = worker, core_ranges = {cores}, initial_value = 0>"
        for index in range(launch.semaphores)
    )
    return {
        "operandSegmentSizes": f"array<i32: {len(step.specs)}, 0>",
        "program": f"#ttnn.program<kernels = [{kernels}], cbs = [{buffers}], "
        f"semaphores = [{semaphores}]>",
    }


def _takes_shards(step: Instruction, *_: object) -> bool:
    return step.attrs["program"].for_shards is not None


def _as_placed(step: Instruction) -> Launch:
    launch: Launch = step.attrs["program"]
    return launch.for_shards(tuple(step.specs)) if launch.for_shards else launch


def _cycles(step: Instruction, chip: Chip) -> list[Cycles]:
    launch = _as_placed(step)
    if not launch.cycles:
        return [by_tiles(step.specs, chip, working=700)]
    return [with_traffic(launch.cycles, chip, step.specs, launch.passes)]


GENERIC = DeviceOp(
    "generic",
    format=Format("GenericOp", "io_tensors", outputs=""),
    attrs={"program": ""},
    printed=_printed,
    demands=[ANY_LAYOUT],
    traits=Trait.FILLS_EMPTY,
    sharding=Sharding(_takes_shards, _takes_shards),
    configure=lambda step, _chip: {"program": _as_placed(step)},
    call=_call,
    evaluate=_evaluate,
    cycles=_cycles,
    multiply_adds=lambda step: step.attrs["program"].multiply_adds,
    needed=lambda step: step.attrs["program"].passes,
    scratch=lambda step, _chip: Scratch(_as_placed(step).l1_bytes + KB),
)
GENERIC_IN_PLACE = replace(
    GENERIC, name="generic_in_place", traits=Trait.FILLS_EMPTY | Trait.IN_PLACE
)
"""The format's same op, for a launch without results."""
