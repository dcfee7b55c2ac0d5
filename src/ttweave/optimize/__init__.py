"""Graph optimisation: rules by topic, under one driver."""

from ttweave.canonical_ir import Graph
from ttweave.optimize import activations, algebra, attention, movement, norms, transposes, weights
from ttweave.optimize.driver import rewrite
from ttweave.optimize.precision import in_bfloat16
from ttweave.options import Options

IDENTITIES = movement.IDENTITIES + algebra.IDENTITIES

# Patterns are recognised first: moving permutes and folding scales into weights would blur them.
_RECOGNISE = (
    IDENTITIES + algebra.RULES + movement.RULES + activations.RULES + norms.RULES + attention.RULES
)
_ARRANGE = _RECOGNISE + transposes.RULES + weights.RULES


def optimize(graph: Graph, options: Options) -> Graph:
    """Rewrites the graph in place, and returns it or the copy that another precision needs."""
    if options.opt_level:
        rewrite(graph, _RECOGNISE)
        rewrite(graph, _ARRANGE)
    if options.precision != "source":
        graph = in_bfloat16(graph)
        if options.opt_level:
            rewrite(graph, _ARRANGE)
    return graph
