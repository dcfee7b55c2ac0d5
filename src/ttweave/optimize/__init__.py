"""Graph optimisation: rules by topic, under one driver."""

from ttweave.canonical_ir import ops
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
    slabs,
    transposes,
    weights,
)

WEIGHTED_SUMS = (ops.MATMUL, ops.LINEAR, ops.CONV2D)
"""The ops that run on the matrix unit, and can apply an activation to their result."""

IDENTITIES = movement.IDENTITIES + algebra.IDENTITIES

# Patterns are recognised first: moving permutes and folding scales into weights would blur them.
RECOGNISE = IDENTITIES + algebra.RULES + movement.RULES + formulas.RULES + activations.RULES
RECOGNISE += indexing.RULES + reductions.RULES + norms.RULES + slabs.RULES
RECOGNISE += attention.RULES + attention_operands.RULES
ARRANGE = RECOGNISE + transposes.RULES + products.RULES + weights.RULES
