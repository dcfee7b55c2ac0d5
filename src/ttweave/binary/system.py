"""System descriptors: the built-in ones, and those that `ttrt query` saves from a card."""

from pathlib import Path
from typing import Any

from ttweave.binary.reader import read_buffer
from ttweave.binary.schema import Schema
from ttweave.binary.ttnn_schema import SCHEMA
from ttweave.errors import CompileError
from ttweave.files import read_bytes

_MAX_BYTES = 1 << 24
_MAX_GRID = 64
_MIN_L1, _MAX_L1 = 1 << 18, 1 << 26


def _at(y: int, x: int) -> dict[str, int]:
    return {"y": y, "x": x}


def _chip(bank_workers: list[tuple[int, int]], alignment: int, **sizes: Any) -> dict[str, Any]:
    workers = tuple(_at(*worker) for worker in bank_workers)
    return {
        "num_dram_channels": len(workers),
        "noc_l1_address_align_bytes": 16,
        "pcie_address_align_bytes": alignment,
        "noc_dram_address_align_bytes": alignment,
        "supported_data_types": tuple(SCHEMA.enums["DataType"][1])[:13],
        "supported_tile_sizes": tuple(_at(y, x) for x in (16, 32) for y in (4, 16, 32)),
        "dst_physical_size_tiles": 16,
        "num_cbs": 64,
        "num_compute_threads": 1,
        "num_datamovement_threads": 2,
        "dram_grid_size": _at(1, len(workers)),
        "dram_bank_to_logical_worker_noc0": workers,
        "dram_bank_to_logical_worker_noc1": workers,
        **sizes,
    }


_CHIPS = {
    "blackhole": _chip(  # a P150
        [(9, 0), (0, 0), (7, 0), (3, 0), (9, 6), (1, 6), (6, 6), (4, 6)],
        64,
        arch="Blackhole",
        grid_size=_at(10, 11),
        coord_translation_offsets=_at(2, 1),
        l1_size=1536 << 10,
        dram_channel_size=4080 << 20,
        l1_unreserved_base=111488,
        erisc_l1_unreserved_base=87872,
        dram_unreserved_base=5848704,
        dram_unreserved_end=4276523520,
    ),
    "wormhole": _chip(  # an N150
        [(7, 3), (0, 0), (4, 0), (5, 0), (0, 4), (3, 7),
         (1, 4), (7, 4), (6, 4), (2, 4), (4, 4), (5, 4)],
        32,
        arch="Wormhole_b0",
        grid_size=_at(8, 8),
        coord_translation_offsets=_at(18, 18),
        l1_size=1464 << 10,
        dram_channel_size=1 << 30,
        l1_unreserved_base=103840,
        erisc_l1_unreserved_base=98304,
        dram_unreserved_base=2968640,
        dram_unreserved_end=1073118784,
    ),
}  # fmt: skip


def built_in_system(arch: str) -> dict[str, Any]:
    return {
        "cpu_descs": ({"role": 0, "target_triple": "x86_64-pc-linux"},),
        "chip_descs": (_CHIPS[arch],),
        "chip_desc_indices": (0,),
        "chip_capabilities": (1,),  # reachable from the host
        "chip_coords": ({"rack": 0, "shelf": 0, "y": 0, "x": 0},),
        "chip_channels": (),
    }


def read_system(path: Path, schema: Schema = SCHEMA) -> dict[str, Any]:
    if len(content := read_bytes(path, _MAX_BYTES + 1)) > _MAX_BYTES:
        raise CompileError(f"{path} is past the limit of {_MAX_BYTES} bytes for a descriptor")
    root = read_buffer(schema, "SystemDescRoot", b"TTSY", content, path)
    return checked_system(root.get("system_desc", {}), path)


def checked_system(system: dict[str, Any], origin: object) -> dict[str, Any]:
    """Plans are made for the first chip, so its numbers must be those of a possible one."""
    chip = (system.get("chip_descs") or [{}])[0]
    if not chip.keys() >= {"arch", "grid_size", "l1_size", "l1_unreserved_base"}:
        raise CompileError(f"{origin} describes no chip")
    if chip["arch"] not in ("Blackhole", "Wormhole_b0"):
        raise CompileError(f"{origin} describes a {chip['arch']} chip, which is not supported")
    grid, free = chip["grid_size"], chip["l1_size"] - chip["l1_unreserved_base"]
    if not (all(0 < n <= _MAX_GRID for n in grid.values()) and _MIN_L1 <= free <= _MAX_L1):
        raise CompileError(
            f"{origin} describes a chip of {grid['x']}x{grid['y']} cores with {free} bytes of L1 "
            f"each; the limits are {_MAX_GRID}x{_MAX_GRID}, and {_MIN_L1} to {_MAX_L1}"
        )
    return system
