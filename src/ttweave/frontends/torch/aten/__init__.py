"""ATen operators in canonical TTIR, by family.

A converter takes the operator's arguments in schema order, defaults filled in, with a `Value` for
each tensor and a `DType` for each scalar type. It may return `NotImplemented` to leave a call to
Torch's own decomposition, and a function in place of a result that is seldom read.
"""

from ttweave.frontends.torch.aten import (
    creation,
    indexing,
    neural,
    pointwise,
    products,
    reductions,
    resampling,
    shapes,
    windows,
)  # fmt: skip
from ttweave.frontends.torch.aten.registry import CONVERTERS, FACTORIES

__all__ = [
    "CONVERTERS", "FACTORIES", "creation", "indexing", "neural", "pointwise", "products",
    "reductions", "resampling", "shapes", "windows",
]  # fmt: skip
