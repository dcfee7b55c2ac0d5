"""Spells an instruction as the Python call to `ttnn` that tt-mlir's runtime makes in C++.

The text serves the TT-NN executor, `check` and `--emit python` alike. All that it takes from a
binary is numbers, members of the schema's enums, and strings through `repr`.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

from ttweave.device_ir.program import HOST, STORAGES, Instruction, Shards, Spec


def literal(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return repr(list(value) if isinstance(value, tuple) else value)


def dtype(storage: str) -> str:
    return f"ttnn.{STORAGES[storage].ttnn}"


def layout(tiled: bool) -> str:
    return "ttnn.TILE_LAYOUT" if tiled else "ttnn.ROW_MAJOR_LAYOUT"


def scheme(name: str) -> str:
    return f"ttnn.TensorMemoryLayout.{name.upper().replace('SHARDED', '_SHARDED')}"


def memory(name: str, shards: Shards | None) -> str:
    if not shards:
        return "None" if name == HOST else f"ttnn.{name}_MEMORY_CONFIG"
    corners = "ttnn.CoreRange(ttnn.CoreCoord({:d}, {:d}), ttnn.CoreCoord({:d}, {:d}))"
    cores = f"ttnn.CoreRangeSet([{', '.join(corners.format(*c) for c in shards.cores)}])"
    spec = f"ttnn.ShardSpec({cores}, {literal(shards.shape)}, ttnn.ShardOrientation.ROW_MAJOR)"
    return f"ttnn.MemoryConfig({scheme(shards.scheme)}, ttnn.BufferType.L1, {spec})"


def placement(spec: Spec) -> str:
    """The element type, layout and memory config, as the arguments of a call."""
    return f"{dtype(spec.storage)}, {layout(spec.tiled)}, {memory(spec.memory, spec.shards)}"


def activation(unary: dict[str, Any] | None) -> str:
    if unary is None:
        return "None"
    given = [f"ttnn.UnaryOpType.{unary['op_type'].upper()}", *map(literal, unary["params"])]
    return f"ttnn.UnaryWithParam({', '.join(given)})"


class Call:
    """What a spelling draws on. `shared(stem, text)` names an object that is built only once."""

    def __init__(
        self, instruction: Instruction, inputs: list[str], shared: Callable[[str, str], str]
    ) -> None:
        self.attrs, self.specs = instruction.attrs, instruction.specs
        self.inputs = inputs
        self.shared = shared
        self.result: Spec = (instruction.outputs or instruction.inputs)[0].spec
        self.dtype, self.layout = dtype(self.result.storage), layout(self.result.tiled)

    def __getitem__(self, name: str) -> str:
        return literal(self.attrs[name])

    def input(self, index: int) -> str | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def named(self, *names: str) -> dict[str, str]:
        return {name: self[name] for name in names if name in self.attrs}

    def number(self, name: str) -> str:
        return literal(self.attrs[name][1]["value"])

    def memory(self, name: str, shards: Shards | None) -> str:
        return self.shared("shards", memory(name, shards)) if shards else memory(name, None)

    @property
    def compute(self) -> str | None:
        if (config := self.attrs.get("compute_config")) is None:
            return None
        spellings = {"math_fidelity": "ttnn.MathFidelity.{}".format}
        return self.settings("compute", "WormholeComputeKernelConfig", config, spellings)

    def settings(
        self, stem: str, constructor: str, config: dict[str, Any], spellings: Mapping[str, Any]
    ) -> str:
        """A config object. `spellings` has a function for each setting that is not a literal."""
        given = [f"{k}={spellings.get(k, literal)(config[k])}" for k in sorted(config)]
        return self.shared(stem, f"ttnn.{constructor}({', '.join(given)})")

    def __call__(self, function: str, *positional: str, **keywords: str | None) -> str:
        """The call's text. The result's memory is passed on, unless `memory_config` is None."""
        keywords.setdefault("memory_config", self.memory(self.result.memory, self.result.shards))
        given = [f"{key}={text}" for key, text in keywords.items() if text not in (None, "None")]
        return f"ttnn.{function}({', '.join([*positional, *given])})"


def plain(function: str, *attrs: str) -> Callable[[Call], str]:
    """A call of the inputs, and then of these attributes."""
    return lambda c: c(function, *c.inputs, *(c[name] for name in attrs))
