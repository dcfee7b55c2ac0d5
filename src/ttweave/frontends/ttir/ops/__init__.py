"""tt-mlir's TTIR ops in canonical TTIR, by family. Forge's ops are converted by the same table."""

from ttweave.frontends.ttir.converter import TTIR
from ttweave.frontends.ttir.ops import (
    caches,
    collectives,
    indexing,
    neural,
    pointwise,
    reductions,
    shapes,
    windows,
)

__all__ = [
    "TTIR",
    "caches",
    "collectives",
    "indexing",
    "neural",
    "pointwise",
    "reductions",
    "shapes",
    "windows",
]
