"""The converters, by op family. Importing a module registers those in it."""

from ttweave.frontends.onnx.converters import (
    attention,
    control,
    elementwise,
    images,
    indexing,
    microsoft,
    microsoft_attention,
    neural,
    quantized,
    recurrent,
    reductions,
    shapes,
    signal,
    windows,
)

__all__ = [
    "attention", "control", "elementwise", "images", "indexing", "microsoft",
    "microsoft_attention", "neural", "quantized", "recurrent", "reductions", "shapes", "signal",
    "windows",
]  # fmt: skip
