"""Moves an activation into the weighted sum before it, such as a matmul.

The choice is made here alone, and the graph records it: the pair becomes one node, which selection
emits as it stands.
"""

from typing import Any

from ttweave.canonical_ir import Value, ops
from ttweave.canonical_ir.op import Op
from ttweave.device_ir.ops import apply_activation
from ttweave.optimize import WEIGHTED_SUMS
from ttweave.optimize.driver import Rules
from ttweave.optimize.matching import alone

RULES = Rules()
TANH_GELU = Rules()
"""Apart, since it also applies at -O0: the binary format has this gelu only inside a matmul."""


def _activated(like: Op) -> Op:
    """The op with one more attribute: the activation, by its name in the binary format."""

    def infer(*types: Any, activation: str, **attrs: Any) -> Any:
        return like.infer(*types, **attrs)

    def evaluate(*arrays: Any, activation: str, **attrs: Any) -> Any:
        return apply_activation(like.evaluate(*arrays, **attrs), activation)

    attrs = {**like.attrs, "activation": "string"}
    return Op(f"kernel.activated_{like.name}", infer, evaluate, attrs)


ACTIVATED = {op: _activated(op) for op in WEIGHTED_SUMS}


def _fused(node: Value, activation: str) -> Value | None:
    (producer,) = node.operands
    if producer.op not in ACTIVATED or not alone(producer) or not node.dtype.is_float:
        return None
    if producer.queued:  # its own rules have yet to say whether the kernel can run it
        return None
    return ACTIVATED[producer.op](*producer.operands, **producer.attrs, activation=activation)


@RULES.on(ops.RELU, ops.RELU6)
def rectifier(node: Value) -> Value | None:
    return _fused(node, node.op.name)


@RULES.on(ops.SILU, ops.GELU, rounds=True)
def smooth_activation(node: Value) -> Value | None:
    """The kernel does not round the matmul's result before the activation."""
    return None if node.attrs.get("approximate") == "tanh" else _fused(node, node.op.name)


@TANH_GELU.on(ops.GELU, rounds=True)
def tanh_gelu(node: Value) -> Value | None:
    fits = node.attrs["approximate"] == "tanh" and node.operands[0].op in (ops.MATMUL, ops.LINEAR)
    return _fused(node, "gelu_tanh") if fits else None
