"""The table from each kernel-sized node to the function that emits it."""

from collections.abc import Callable
from typing import Any

from ttweave.canonical_ir import Value
from ttweave.canonical_ir.op import Op
from ttweave.device_ir.program import Tensor
from ttweave.lowering.selection.forms import Emitter

type Selector = Callable[[Emitter, Value], Tensor | None]
"""Emits a node, and returns its result, in any shape; or None, having seen to that itself."""

SELECTORS: dict[Op, Selector] = {}

PRECISE = {"math_fidelity": "HiFi4", "math_approx_mode": False, "fp32_dest_acc_en": True}


def fused_activation(name: str) -> dict[str, Any]:
    """An activation as a kernel's setting. Gelu's parameter asks for the accurate form."""
    return {"op_type": name.title(), "params": (0.0,) * (name == "gelu")}


def selects(*ops: Op) -> Callable[[Selector], Selector]:
    def register(selector: Selector) -> Selector:
        SELECTORS.update(dict.fromkeys(ops, selector))
        return selector

    return register
