"""TT-NN's ops across the chips of a mesh.

Where an axis is cut or joined inside a tile, TT-NN goes through kernels that round float32, and its
sums run on the matrix unit. So these are allowed whole tiles only, and the sums only bfloat16.
"""

from collections.abc import Callable

from ttweave.canonical_ir.types import Shape
from ttweave.device_ir.ops import Demand, DeviceOp
from ttweave.device_ir.program import BFLOAT16, FLOAT32, INT32, TILE, Instruction, Module


def between_tiles(part: Shape, dim: int) -> bool:
    """Whether tensors of this shape, side by side along `dim`, share no tile."""
    return dim < len(part) - 2 or part[dim] % TILE == 0


def _condition(attr: str | None, *, adds: bool = False) -> Callable[[Instruction], object]:
    def condition(i: Instruction) -> object:
        part = min(i.inputs[0].spec.shape, i.outputs[0].spec.shape)
        if adds and len(part) != 4:
            return "needs rank 4"
        return attr and not between_tiles(part, i.attrs[attr]) and "would cut through tiles"

    return condition


_NUMBERS, _HALVES = Demand((FLOAT32, BFLOAT16, INT32)), Demand((BFLOAT16,))
_LINE = {"cluster_axis": "ui32"}
_SUM = {"reduce_type": "reduce type", **_LINE}

ALL_GATHER = DeviceOp(
    "all_gather",
    [_NUMBERS],
    {"all_gather_dim": "si32", **_LINE},
    condition=_condition("all_gather_dim"),
)
MESH_PARTITION = DeviceOp(
    "mesh_partition", [_NUMBERS], {"dim": "si32", **_LINE}, condition=_condition("dim")
)
ALL_REDUCE = DeviceOp("all_reduce", [_HALVES], _SUM, condition=_condition(None, adds=True))
REDUCE_SCATTER = DeviceOp(
    "reduce_scatter",
    [_HALVES],
    {"scatter_dim": "si32", "compute_config": "compute", **_SUM},
    condition=_condition("scatter_dim", adds=True),
)
COLLECTIVES = (ALL_GATHER, MESH_PARTITION, ALL_REDUCE, REDUCE_SCATTER)


def communicates(module: Module) -> bool:
    """Whether any data passes between chips."""
    used = {i.op for program in module.programs for i in program.instructions}
    return not used.isdisjoint((ALL_GATHER, ALL_REDUCE, REDUCE_SCATTER))
