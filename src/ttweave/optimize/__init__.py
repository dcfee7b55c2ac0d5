"""Graph optimisation: rules by topic, under one driver."""

from ttweave.canonical_ir import Graph
from ttweave.optimize import (
    activations,
    algebra,
    attention,
    attention_operands,
    formulas,
    indexing,
    movement,
    norms,
    products,
    reductions,
    transposes,
    weights,
)
from ttweave.optimize.constants import drop_unused_weights, inline_small_weights
from ttweave.optimize.driver import rewrite
from ttweave.optimize.ordering import order_operands
from ttweave.optimize.precision import in_bfloat16
from ttweave.options import Options

IDENTITIES = movement.IDENTITIES + algebra.IDENTITIES

# Patterns are recognised first: moving permutes and folding scales into weights would blur them.
_RECOGNISE = IDENTITIES + algebra.RULES + movement.RULES + formulas.RULES + activations.RULES
_RECOGNISE += indexing.RULES + reductions.RULES + norms.RULES
_RECOGNISE += attention.RULES + attention_operands.RULES
_ARRANGE = _RECOGNISE + transposes.RULES + products.RULES + weights.RULES


def optimize(graph: Graph, options: Options) -> Graph:
    """Rewrites the graph in place, and returns it or the copy that another precision needs."""
    if options.opt_level:
        inline_small_weights(graph)
        rewrite(graph, _RECOGNISE)
        rewrite(graph, _ARRANGE)
        order_operands(graph)
        drop_unused_weights(graph)
    if options.precision != "source":
        graph = in_bfloat16(graph)
        if options.opt_level:
            rewrite(graph, _ARRANGE)
    return graph
