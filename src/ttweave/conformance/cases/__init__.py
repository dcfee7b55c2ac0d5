"""The cases, by family. Each gives its JAX, Torch and Forge forms, in that order."""

from ttweave.conformance.cases import (
    arithmetic,
    attention,
    blocks,
    effects,
    functions,
    indexing,
    logic,
    movement,
    products,
    reductions,
    windows,
)

FAMILIES = {
    "functions": functions.FUNCTIONS,
    "activations": functions.ACTIVATIONS,
    "arithmetic": arithmetic.CASES,
    "logic": logic.LOGIC,
    "casts": logic.CASTS,
    "reductions": reductions.REDUCTIONS,
    "ranking": reductions.RANKING,
    "movement": movement.CASES,
    "indexing": indexing.CASES,
    "products": products.CASES,
    "convolutions": windows.CONVOLUTIONS,
    "pools": windows.POOLS,
    "norms": blocks.NORMS,
    "attention": attention.CASES,
    "blocks": blocks.BLOCKS,
    "effects": effects.CASES,
}
