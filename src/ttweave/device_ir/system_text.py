"""A system descriptor and its device, in tt-mlir's syntax. Its tools need both in a TTNN module."""

from collections.abc import Iterable
from typing import Any

from ttweave.canonical_ir.mesh import ONE_CHIP, Mesh, mesh_name
from ttweave.canonical_ir.mlir_text import quoted

_TYPES = {
    "Float32": "f32", "Float16": "f16", "BFloat16": "bf16", "BFP_Float8": "bfp_f8",
    "BFP_BFloat8": "bfp_bf8", "BFP_Float4": "bfp_f4", "BFP_BFloat4": "bfp_bf4",
    "BFP_Float2": "bfp_f2", "BFP_BFloat2": "bfp_bf2", "UInt32": "u32", "UInt16": "u16",
    "UInt8": "u8", "Int32": "si32", "Bool": "i1",
}  # fmt: skip
_MEMORY = """l1_size num_dram_channels dram_channel_size noc_l1_address_align_bytes
    pcie_address_align_bytes noc_dram_address_align_bytes l1_unreserved_base
    erisc_l1_unreserved_base dram_unreserved_base dram_unreserved_end"""
_CORE = "dst_physical_size_tiles num_cbs num_compute_threads num_datamovement_threads"
_CHANNEL = (
    "<[{device_id0}, {ethernet_core_coord0_y}, {ethernet_core_coord0_x}], "
    "[{device_id1}, {ethernet_core_coord1_y}, {ethernet_core_coord1_x}]>"
)
_ADDRESS = "(d0 * s1) * (s2 * (s3 * s6)) + d1 * (s2 * (s3 * s6)) + d2"

_size = "{y}x{x}".format_map


def _listed(items: Iterable[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


def _dram_grid(chip: dict[str, Any]) -> str:
    return _size(chip.get("dram_grid_size", {"y": 1, "x": chip.get("num_dram_channels", 0)}))


def _chip(chip: dict[str, Any]) -> str:
    """A descriptor of an older schema lacks some of the fields."""
    types = (_TYPES[name] for name in chip.get("supported_data_types", ()) if name in _TYPES)
    fields = {
        "arch": f"<{chip['arch'].lower()}>",
        "grid": _size(chip["grid_size"]),
        "coord_translation_offsets": _size(chip.get("coord_translation_offsets", {"y": 0, "x": 0})),
        **{name: chip.get(name, 0) for name in _MEMORY.split()},
        "supported_data_types": _listed(f"<{name}>" for name in types),
        "supported_tile_sizes": _listed(map(_size, chip.get("supported_tile_sizes", ()))),
        **{name: chip.get(name, 0) for name in _CORE.split()},
        "dram_grid": _dram_grid(chip),
    }
    for name in ("dram_bank_to_logical_worker_noc0", "dram_bank_to_logical_worker_noc1"):
        fields[name] = _listed(map("({y}, {x})".format_map, chip.get(name, ())))
    return f"{{{', '.join(f'{name} = {text}' for name, text in fields.items())}}}"


def system_attribute(system: dict[str, Any]) -> str:
    cpus = (
        f"{{role = {'device' if cpu.get('role') else 'host'}, "
        f"target_triple = {quoted(cpu.get('target_triple', ''))}}}"
        for cpu in system.get("cpu_descs", ())
    )
    parts = [
        _listed(cpus),
        _listed(_chip(chip) for chip in system["chip_descs"] if "grid_size" in chip),
        _listed(system.get("chip_desc_indices", ())),
        _listed(f"{bits & 1} : i32" for bits in system.get("chip_capabilities", ())),
        _listed(map(" {rack}x{shelf}x{y}x{x}".format_map, system.get("chip_coords", ()))),
    ]
    if channels := system.get("chip_channels"):
        parts.append(_listed(map(_CHANNEL.format_map, channels)))
    return f"#ttcore.system_desc<{', '.join(parts)}>"


def device_op(system: dict[str, Any], mesh: Mesh) -> str:
    """One chip's cores and DRAM banks, and the chips of the mesh."""
    chip = system["chip_descs"][0]
    page = f"({_ADDRESS}) floordiv s4"
    banks = max(1, chip.get("num_dram_channels", 0))
    return (
        f"ttcore.device @default_device = <workerGrid = #ttcore.grid<{_size(chip['grid_size'])}, "
        "virt_to_physical_map = (d0, d1) -> (0, d0, d1), "
        "physical_to_virt_map = (d0, d1, d2) -> (d1, d2)>, "
        f"dramGrid = #ttcore.grid<{_dram_grid(chip)}>, "
        "l1Map = (d0, d1, d2)[s0] -> (0, d0, d1, d2 + s0), "
        f"dramMap = (d0, d1, d2)[s0, s1, s2, s3, s4, s5, s6] -> (0, 0, ({page}) mod {banks}, "
        f"(({page}) floordiv {banks}) * s4 + ({_ADDRESS}) mod s4 + s5), "
        f"meshShape = {'' if mesh == ONE_CHIP else mesh_name(mesh)}, "
        f"chipIds = {_listed(range(mesh[0] * mesh[1]))}>"
    )
