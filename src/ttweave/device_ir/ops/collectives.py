"""Ops across the chips of a mesh.

Where an axis is cut or joined inside a tile, TT-NN goes through kernels that round float32, and its
sums run on the matrix unit. So these are allowed whole tiles only, and the sums only bfloat16.
"""

from typing import Any

from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.op import Op
from ttweave.canonical_ir.types import Array, Shape, dtype_of, tensor_type
from ttweave.device_ir.needs import all_of_l1
from ttweave.device_ir.op import HALVES, NUMBERS, DeviceOp, Format, Trait
from ttweave.device_ir.program import TILE, Instruction

_SUM: dict[str, Any] = {"reduce_type": lambda _: "#ttcore.reduce_type<sum>"}


def between_tiles(part: Shape, dim: int) -> bool:
    """Whether tensors of this shape, side by side along `dim`, share no tile."""
    return dim < len(part) - 2 or part[dim] % TILE == 0


def _collective(kernel: Op, dim: str | None, attrs: dict[str, Any], traits: Trait) -> DeviceOp:
    """`dim` names the attribute for the axis that is cut or joined."""
    dims, adds = [dim] if dim else [], "reduce_type" in attrs

    def fault(step: Instruction) -> object:
        part = min(spec.shape for spec in step.specs)
        if adds and len(part) != 4:
            return "needs rank 4"
        return dim and not between_tiles(part, step.attrs[dim]) and "would cut through tiles"

    def evaluate(step: Instruction, *line: Array) -> Any:
        result = tensor_type((), dtype_of(line[0].dtype))
        return kernel.compute(line, step.attrs, (result,) * len(line))

    return DeviceOp(
        kernel.name,
        format=Format(f"{kernel.name.title().replace('_', '')}Op", "in", "memory_config"),
        attrs={**dict.fromkeys(dims, "si32"), "cluster_axis": "ui32", **attrs},
        demands=[HALVES if adds else NUMBERS],
        condition=fault,
        traits=Trait.ACROSS_CHIPS | traits,
        kernel=kernel,
        call=lambda c: c(
            kernel.name,
            *c.inputs,
            *(c[name] for name in dims),
            cluster_axis=c["cluster_axis"],
            compute_kernel_config=c.compute,
        ),
        evaluate=evaluate,
        scratch=all_of_l1,
    )


ALL_GATHER = _collective(ttir.ALL_GATHER, "all_gather_dim", {}, Trait.COMMUNICATES)
MESH_PARTITION = _collective(ttir.MESH_PARTITION, "dim", {}, Trait.NONE)
ALL_REDUCE = _collective(ttir.ALL_REDUCE, None, _SUM, Trait.COMMUNICATES)
REDUCE_SCATTER = _collective(
    ttir.REDUCE_SCATTER, "scatter_dim", {**_SUM, "compute_config": "compute"}, Trait.COMMUNICATES
)
