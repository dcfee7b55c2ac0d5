"""Cluster descriptions, which tell tt-metal what a mock or simulated system is made of."""

import json
import re
from itertools import pairwise
from typing import Any

from ttweave.canonical_ir.mesh import Mesh, chip_groups, mesh_name
from ttweave.errors import CompileError

# By architecture and count of chips: the board, its type's number, and how the chips are wired.
_SYSTEMS = {
    ("Blackhole", 1): ("p150", 0x40, (1, 1)),
    ("Blackhole", 2): ("p300", 0x45, (1, 2)),
    ("Blackhole", 4): ("p150", 0x40, (2, 2)),
    ("Blackhole", 8): ("p150", 0x40, (2, 4)),
    ("Wormhole_b0", 1): ("n150", 0x18, (1, 1)),
    ("Wormhole_b0", 2): ("n300", 0x14, (1, 2)),
}
# Which rows or columns are fused off.
_MASKS = {
    "Blackhole": {"harvest": 192, "eth_harvesting": 288, "pcie_harvesting": 2},
    "Wormhole_b0": {"harvest": 64},
}
_KINDS = ("harvest", "dram_harvesting", "eth_harvesting", "pcie_harvesting", "l2cpu_harvesting")
# The Ethernet channels that join a chip to the next one, down a column and along a row.
_CHANNELS = {
    "Blackhole": ([(4, 7), (5, 6)], [(2, 9), (3, 8)]),
    "Wormhole_b0": ([], [(8, 0), (9, 1)]),
}


def _links(arch: str, wiring: Mesh) -> list[Any]:
    return [
        [{"chip": chip, "chan": near}, {"chip": following, "chan": far}]
        for axis, channels in enumerate(_CHANNELS[arch])
        for line in chip_groups(wiring, [axis]).tolist()
        for chip, following in pairwise(line)
        for near, far in channels
    ]


def cluster_description(arch: str, mesh: Mesh) -> str:
    """As YAML, which JSON is once its numeric keys lose their quotes."""
    return re.sub(r'"(\d+)":', r"\1:", json.dumps(_cluster(arch, mesh)))


def _cluster(arch: str, mesh: Mesh) -> dict[str, Any]:
    chips = range(mesh[0] * mesh[1])
    if (arch, len(chips)) not in _SYSTEMS:
        counts = ", ".join(str(count) for name, count in _SYSTEMS if name == arch)
        raise CompileError(
            f"there is no mock device for a {mesh_name(mesh)} mesh; those of {arch} have {counts} "
            "chips"
        )
    board, number, wiring = _SYSTEMS[arch, len(chips)]
    boards = [[*chips]] if board.endswith("300") else [[chip] for chip in chips]
    masks = {"noc_translation": True} | {f"{k}_mask": _MASKS[arch].get(k, 0) for k in _KINDS}
    description = {
        "arch": dict.fromkeys(chips, arch.lower()),
        "chips": {},
        "chip_unique_ids": {chip: chip + 1 for chip in chips},
        "ethernet_connections": _links(arch, wiring),
        "chips_with_mmio": [{chip: chip} for chip in chips],
        "harvesting": dict.fromkeys(chips, masks),
        "asic_locations": {chip: place for held in boards for place, chip in enumerate(held)},
        "boards": [
            [{"board_id": (number << 36) + index}, {"board_type": board}, {"chips": held}]
            for index, held in enumerate(boards)
        ],
    }
    if board == "p300":
        description["harvesting"] = {0: masks, 1: masks | {"pcie_harvesting_mask": 1}}
    if board == "n300":  # the host reaches its second chip through the first
        description |= {"chips": {0: [0] * 4, 1: [1, 0, 0, 0]}, "chips_with_mmio": [{0: 0}]}
    return description
