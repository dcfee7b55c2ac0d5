"""How the attributes that several device ops have are written in tt-mlir's TTNN syntax."""

from collections.abc import Callable, Mapping
from typing import Any

from ttweave.canonical_ir.mlir_text import SPELLINGS
from ttweave.device_ir.program import DRAM, HOST, L1, STORAGES, Cores, Instruction, place_of

MEMORIES = {HOST: "system_memory", DRAM: "dram", L1: "l1"}


def scheme(name: str) -> str:
    return name.lower().replace("sharded", "_sharded")


def core_ranges(cores: Cores) -> str:
    ranges = ("#ttnn.core_range<({}, {}), ({}, {})>".format(*corners) for corners in cores)
    return f"<[{', '.join(ranges)}]>"


def _memory_config(config: dict[str, Any]) -> str:
    memory, shards = place_of(config)
    parts = [f"#{MEMORIES[memory]}", f"<{scheme(config['tensor_memory_layout'])}>"]
    if shards:
        shape = "x".join(map(str, shards.shape))
        parts.append(f"#ttnn.shard_spec<{core_ranges(shards.cores)}, <{shape}>, <row_major>>")
    return f"#ttnn.memory_config<{', '.join(parts)}>"


def activation(unary: dict[str, Any]) -> str:
    params = ", ".join(str(SPELLINGS["f32"](param)) for param in unary["params"])
    return f"<op_type = {unary['op_type'].lower()}{params and f', params = [{params}]'}>"


def settings(name: str, config: dict[str, Any], spellings: Mapping[str, Any]) -> str:
    """A config. `spellings` has a function for each setting that is not a plain word or number."""
    given = (f"{key} = {spellings.get(key, str)(value).lower()}" for key, value in config.items())
    return f"#ttnn.{name}<{', '.join(given)}>"


def optional_operands(count: int) -> Callable[[Instruction], dict[str, str]]:
    """For an op with so many operands in MLIR, of which the last ones may be absent."""

    def printed(step: Instruction) -> dict[str, str]:
        sizes = ["1" if index < len(step.inputs) else "0" for index in range(count)]
        return {"operandSegmentSizes": f"array<i32: {', '.join(sizes)}>"}

    return printed


COMMON: dict[str, Callable[[Any], str | None]] = {
    **SPELLINGS,
    "shape": lambda shape: f"#ttnn.shape<{'x'.join(map(str, shape))}>",
    "scalar": lambda union: SPELLINGS["f32" if union[0] == "FP" else "i32"](union[1]["value"]),
    "compute": lambda config: settings("device_compute_kernel_config", config, {}),
    "memory": _memory_config,
    "layout": lambda name: f"#ttnn.layout<{'tile' if name == 'Tile' else 'row_major'}>",
    "storage": lambda name: f"#ttcore.supportedDataTypes<{STORAGES[name].mlir}>",
}
