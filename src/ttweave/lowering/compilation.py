"""What the passes of one compile work on."""

from dataclasses import dataclass, field

from ttweave.canonical_ir import Graph, Value
from ttweave.canonical_ir.types import Array
from ttweave.device_ir.host_checks import Check, NanChecks, Step
from ttweave.device_ir.op import DeviceOp
from ttweave.device_ir.program import Module, Port
from ttweave.options import Options


@dataclass
class Compilation:
    """The `module` knows its target from the start, and has programs from selection on."""

    graph: Graph
    options: Options
    module: Module
    lacking: frozenset[DeviceOp] = frozenset()
    """The ops that the target's runtime does not have."""
    steps: list[Step] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    """What the host computes and checks before each call."""
    nan_checks: NanChecks = field(default_factory=NanChecks)
    results: dict[Value, Port] = field(default_factory=dict)
    """The graph's outputs, as the source declares them."""
    weights: dict[str, Array] = field(default_factory=dict)

    @property
    def digits(self) -> int:
        """Into how many a float32 matmul splits each factor. With none, it is TT-NN's own."""
        if self.options.precision == "tf32":
            return 0
        return 4 if self.options.precision == "highest" or self.graph.highest_precision else 2

    def use(self, graph: Graph) -> None:
        self.graph = graph
