"""Rewrites a graph until each node is right as one TT-NN kernel, or as part of one of our own.

The device holds every integer and boolean in an int32, float16 in a float32, and always the exact
value of the source type (a uint32 as its bits). `element_types` reduces all arithmetic to int32,
float32 and bfloat16; the other modules replace what TT-NN lacks or gets wrong for those.
"""

from collections.abc import Collection

from ttweave.canonical_ir import Graph
from ttweave.device_ir.chip import Chip
from ttweave.device_ir.op import DeviceOp
from ttweave.device_ir.program import BFLOAT8, BFLOAT16
from ttweave.lowering.compilation import Compilation
from ttweave.lowering.legalize import (
    activations,
    attention,
    caches,
    casts,
    dense,
    element_types,
    fused,
    indexing,
    norms,
    products,
    reductions,
    windows,
)
from ttweave.optimize import IDENTITIES
from ttweave.optimize.driver import Rules, rewrite

_RULES = IDENTITIES + element_types.RULES + casts.RULES + activations.TANH_GELU
_RULES += reductions.RULES + caches.RULES + indexing.RULES + products.RULES
_RULES += norms.RULES + attention.RULES + windows.RULES


def fuse_kernels(graph: Graph, lacking: Collection[DeviceOp]) -> None:
    present = [rules for op, rules in fused.IF_PRESENT.items() if op not in lacking]
    rewrite(graph, sum(present, Rules()) + fused.RULES + windows.FUSIONS)


def legalize(c: Compilation) -> None:
    """An activation, a gate or a residual can be fused only here, once the op before it has its
    final form. Where float32 matmuls will be kernels of our own, convolutions become those."""
    rules = windows.BY_DIGITS + _RULES if c.digits else _RULES
    if c.options.opt_level >= 1:
        rules += activations.RULES
    if c.options.opt_level >= 2:
        storage = BFLOAT8 if c.options.precision == "bfp8" else BFLOAT16
        rules += dense.rules(storage, Chip.of(c.module.system))
    rewrite(c.graph, rules)
