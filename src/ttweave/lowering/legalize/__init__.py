"""Rewrites a graph until each node is one TT-NN kernel that gives the right result.

The device holds every integer and boolean in an int32, float16 in a float32, and always the exact
value of the source type (a uint32 as its bits). `element_types` reduces all arithmetic to int32,
float32 and bfloat16; the other modules replace what TT-NN lacks or gets wrong for those.
"""

from collections.abc import Collection

from ttweave.canonical_ir import Graph, Value
from ttweave.device_ir.ops import ADD_RMS_NORM
from ttweave.lowering.legalize import (
    activations,
    casts,
    decisive,
    element_types,
    floats,
    fused,
    hidden_keys,
    indexing,
    integers,
    neural,
    products,
    reductions,
    remainders,
    widening,
)
from ttweave.optimize import IDENTITIES
from ttweave.optimize.driver import rewrite

_RULES = IDENTITIES + element_types.RULES + casts.RULES + integers.RULES
_RULES += activations.TANH_GELU + floats.RULES + remainders.RULES
_RULES += reductions.RULES + indexing.RULES + products.RULES + neural.RULES


def legalize(graph: Graph, *, fuse: bool, lacking: Collection[str] = ()) -> set[Value]:
    """`lacking` names the device ops that the target runtime does not have. Returns the bfloat16
    arguments and constants that must be uploaded in float32."""
    nodes = graph.nodes()
    wide = widening.widen_fragile(graph, nodes)
    hidden_keys.guard_hidden_keys(nodes)
    if fuse:
        recent = ADD_RMS_NORM.name not in lacking
        rewrite(graph, fused.RULES + fused.RESIDUAL_NORM if recent else fused.RULES)
    decisive.correct_decisive(graph)
    rewrite(graph, _RULES + activations.RULES if fuse else _RULES)
    return wide
