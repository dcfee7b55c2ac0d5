"""Ops across chips. `lowering.mesh` has left only those that cut and join between tiles."""

import math

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.ops.movement import replaced
from ttweave.canonical_ir.types import Shape
from ttweave.device_ir import ops
from ttweave.device_ir.program import Tensor
from ttweave.lowering.selection.forms import Emitter
from ttweave.lowering.selection.table import PRECISE, selects

_SUM = {"reduce_type": 0}
_FORMS = {
    ttir.ALL_GATHER: (ops.ALL_GATHER, "all_gather_dim", 2, {}),
    ttir.MESH_PARTITION: (ops.MESH_PARTITION, "dim", 2, {}),
    ttir.REDUCE_SCATTER: (
        ops.REDUCE_SCATTER,
        "scatter_dim",
        4,
        {**_SUM, "compute_config": PRECISE},
    ),
}


def _in_rank(shape: Shape, dim: int, lowest: int) -> tuple[Shape, int]:
    """A view with `lowest` to 4 axes and the same tiles, and which of its axes begins as `dim`."""
    if len(shape) <= 4:
        added = max(0, lowest - len(shape))
        return (1,) * added + shape, dim + added
    if dim >= len(shape) - 2:
        return (1, math.prod(shape[:-2]), *shape[-2:]), dim + 4 - len(shape)
    return (math.prod(shape[:dim]), math.prod(shape[dim:-2]), *shape[-2:]), 1


@selects(*_FORMS)
def along_dim(e: Emitter, node: Value) -> Tensor:
    (x,), (op, name, lowest, attrs) = node.operands, _FORMS[node.op]
    shape, dim = _in_rank(x.shape, node.attrs[name], lowest)
    source = e.need(x, shape)
    spec = source.spec._replace(shape=replaced(shape, dim, shape[dim] * node.size // x.size))
    return e.emit(
        op, [source], spec, **{name: dim, **attrs}, cluster_axis=node.attrs["cluster_axis"]
    )


@selects(ttir.ALL_REDUCE)
def all_reduce(e: Emitter, node: Value) -> Tensor:
    (x,), axis = node.operands, node.attrs["cluster_axis"]
    form = e.existing(x)
    source = e.need(x, _in_rank(form.shape if form else x.shape, 0, 4)[0])
    return e.emit(ops.ALL_REDUCE, [source], source.spec, **_SUM, cluster_axis=axis)
