"""The table from each kernel-sized node to the function that emits it."""

from collections.abc import Callable
from typing import Any

from ttweave.canonical_ir import Value
from ttweave.canonical_ir.op import Op
from ttweave.device_ir.op import DEVICE_OPS, DeviceOp
from ttweave.device_ir.program import Spec, Tensor
from ttweave.lowering.selection.forms import Emitter

type Selector = Callable[[Emitter, Value], Tensor | None]
"""Emits a node, and returns its result, in any shape; or None, having seen to that itself."""

PRECISE = {"math_fidelity": "HiFi4", "math_approx_mode": False, "fp32_dest_acc_en": True}
ACCUMULATING = PRECISE | {"packer_l1_acc": True}
"""The packer adds each block's float32 sums to those in L1, so they are not loaded back."""


def precision_of(op: DeviceOp) -> dict[str, Any]:
    return {"compute_config": PRECISE} if "compute_config" in op.attrs else {}


def _as_it_stands(op: DeviceOp) -> Selector:
    def select(e: Emitter, node: Value) -> Tensor:
        inputs, result = list(map(e.need, node.operands)), Spec(node.shape, e.storage(node))
        return e.emit(op, inputs, result, **node.attrs, **precision_of(op))

    return select


SELECTORS: dict[Op, Selector] = {op.kernel: _as_it_stands(op) for op in DEVICE_OPS.values()}
"""Without a rule of its own, a kernel takes its operands in tiles, in the shapes that they have."""


def selects(*ops: Op) -> Callable[[Selector], Selector]:
    def register(selector: Selector) -> Selector:
        SELECTORS.update(dict.fromkeys(ops, selector))
        return selector

    return register
