"""Resizing and grid sampling."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from ttweave.canonical_ir import Value
from ttweave.frontends.decompositions import resize, sampling
from ttweave.frontends.torch.aten.registry import converts


def _upsample(
    mode: str, x: Value, sizes: Sequence[int] | None, *rest: Any, **options: Any
) -> Value:
    """The scales come as one list, or one for each axis; `align_corners` may precede them."""
    if not mode.startswith("nearest"):
        options["align_corners"], rest = rest[0], rest[1:]
    scales: list[Any] = rest[0] if isinstance(rest[0], list) else [*rest, None, None][: x.rank - 2]
    sizes = sizes or [int(size * scale) for size, scale in zip(x.shape[2:], scales, strict=True)]
    if mode != "cubic" and not options.get("antialias"):  # these kernels copy an unchanged axis
        scales = [1 if a == b else s for a, b, s in zip(x.shape[2:], sizes, scales, strict=True)]
    if options.get("antialias") and options.pop("align_corners"):  # here it only sets the scale
        pairs = zip(x.shape[2:], sizes, strict=True)
        scales = [(new - 1) / (old - 1) if min(old, new) > 1 else math.inf for old, new in pairs]
    return resize.interpolate(x, sizes, mode, scales=scales, **options)


for _n in (1, 2, 3):
    converts(f"upsample_nearest{_n}d")(partial(_upsample, "nearest"))
    converts(f"_upsample_nearest_exact{_n}d")(partial(_upsample, "nearest-exact"))
converts("upsample_linear1d upsample_bilinear2d upsample_trilinear3d")(partial(_upsample, "linear"))
converts("upsample_bicubic2d")(partial(_upsample, "cubic"))
converts("_upsample_bilinear2d_aa")(partial(_upsample, "linear", antialias=True))
converts("_upsample_bicubic2d_aa")(partial(_upsample, "cubic", antialias=True))


@converts("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sampler(x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    modes, paddings = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
    return sampling.grid_sample(x, grid, modes[mode], paddings[padding], align_corners)


@converts("affine_grid_generator")
def affine_grid(theta: Value, size: Sequence[int], align_corners: bool) -> Value:
    return sampling.affine_grid(theta, size[2:], align_corners)
