"""Resizing, and sampling images at computed positions."""

import math
import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import BOOL, I32, Array
from ttweave.frontends import checks
from ttweave.frontends.decompositions import resize, sampling
from ttweave.frontends.onnx.converters.windows import check_window, read_window
from ttweave.frontends.onnx.registry import Call, Floats, Ints, choose, converts, one_of, static
from ttweave.frontends.onnx.tensors import MAX_COMPUTED, check_shape

_MAX_RESIZED_AXIS = 1 << 24
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _source_positions(
    transform: str, index: Array, old: int, scale: float, roi: tuple[float, float]
) -> Array:
    """Where each element of the result lies in the input, at the precision of `index`."""
    new, (start, end) = len(index), roi
    centred = (index + 0.5) / scale - 0.5
    cropped = index * (end - start) * (old - 1) / max(new - 1, 1) + start * (old - 1)
    transforms: dict[str, Array] = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + old / 2 * (1 - new / (scale * old)),
        "pytorch_half_pixel": centred if new > 1 else index,
        "align_corners": index * (old - 1) / max(new - 1, 1),
        "asymmetric": index / scale,
        "tf_half_pixel_for_nn": (index + 0.5) / scale,
        "tf_crop_and_resize": cropped if new > 1 else index + (start + end) * (old - 1) / 2,
    }
    return choose("coordinate_transformation_mode", transform, transforms)


def _targets(old: Ints, scales: Floats, sizes: Ints, policy: str) -> list[tuple[int, float]]:
    """The new size and the scale of each axis."""
    fits = sorted([len(scales), len(sizes)]) == [0, len(old)]
    require(fits, f"expected either {len(old)} scales or {len(old)} sizes", scales, sizes)
    if scales:
        require(min(scales) > 0, "scales must be positive", scales)
        return [(int(np.float32(s) * np.float32(n)), s) for n, s in zip(old, scales, strict=True)]
    ratios = [new / size if size else 1.0 for new, size in zip(sizes, old, strict=True)]
    policies = {"stretch": None, "not_larger": min(ratios), "not_smaller": max(ratios)}
    if (common := choose("keep_aspect_ratio_policy", policy, policies)) is None:
        return list(zip(sizes, ratios, strict=True))
    return [(int(common * size + 0.5), common) for size in old]


@converts("Resize", since=11)
def resize_tensor(
    x: Value,
    roi: Value | None = None,
    scales: Floats = (),
    sizes: Ints = (),
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    one_of("mode", mode, "nearest", "linear", "cubic")
    rounding, transform = (
        choose("nearest_mode", nearest_mode, _ROUNDINGS),
        coordinate_transformation_mode,
    )
    listed = [tt.axis_of(axis, x.rank) for axis in axes or range(x.rank)]
    targets = _targets(tuple(x.shape[a] for a in listed), scales, sizes, keep_aspect_ratio_policy)
    crops, nearest = transform == "tf_crop_and_resize", mode == "nearest"
    box = (
        static(roi).tolist()
        if crops and roi and roi.size
        else [0] * len(listed) + [1] * len(listed)
    )
    result, outside = x if nearest else resize.as_float(x), tt.full(x.graph, (), False, BOOL)
    for i, (axis, (new, scale)) in enumerate(zip(listed, targets, strict=True)):
        old = x.shape[axis]
        if (new, scale) == (old, 1) and not crops:
            continue
        if not (old and new):
            result = tt.pad_axis(result, axis, 0, new - old)
            continue
        check_shape([max(old, new)], _MAX_RESIZED_AXIS)
        # onnxruntime decides in float32 which side of a boundary a sample falls on.
        index = np.arange(new, dtype=np.float32 if nearest else np.float64)
        places = _source_positions(transform, index, old, scale, (box[i], box[len(listed) + i]))
        require(np.isfinite(places).all(), "the region and the scales must be finite", box, scale)
        if nearest:
            result = resize.select(result, axis, rounding(places))
        else:
            cubic = cubic_coeff_a if mode == "cubic" else None
            stretch = max(1 / scale, 1) if antialias else 1
            result = resize.blend(
                result, axis, places, cubic=cubic, stretch=stretch,
                exclude_outside=bool(exclude_outside),
            )  # fmt: skip
        if crops:
            outside |= tt.channel_vector(
                x.graph.constant((places < 0) | (places > old - 1)), x, axis
            )
    result = tt.where(outside, extrapolation_value, result) if crops else result
    return result if nearest else resize.rounded_like(result, x)


@converts("Resize", "Upsample")
def upsample(x: Value, scales: Floats, *, mode: str = "nearest") -> Value:
    """Before opset 11. Shrinking rounds up, as in onnxruntime."""
    mode = choose("mode", mode, {"nearest": "nearest", "linear": "linear", "bilinear": "linear"})
    require(len(scales) == x.rank, "expected a scale for each axis", scales, x.type)
    for axis, scale in enumerate(scales):
        x = resize_tensor(
            x, None, (scale,), axes=(axis,), mode=mode, coordinate_transformation_mode="asymmetric",
            nearest_mode="ceil" if scale < 1 else "floor",
        )  # fmt: skip
    return x


@converts("GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    return sampling.grid_sample(x, grid, mode.removeprefix("bi"), padding_mode, bool(align_corners))


@converts("AffineGrid")
def affine_grid(theta: Value, size: Ints, *, align_corners: int = 0) -> Value:
    check_shape(size[2:], MAX_COMPUTED)
    return sampling.affine_grid(theta, size[2:], bool(align_corners))


@converts("RoiAlign")
def roi_align(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    call: Call,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    one_of("mode", mode, "avg", "max")
    require(sampling_ratio > 0, "the number of samples must be fixed: set sampling_ratio", 0)
    check_window([output_height, output_width, sampling_ratio, sampling_ratio])
    default = "output_half_pixel" if call.opset < 16 else "half_pixel"
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0.0}
    shift = choose(
        "coordinate_transformation_mode", coordinate_transformation_mode or default, shifts
    )
    corners = tt.reshape(tt.widened(rois) * spatial_scale - shift, (rois.shape[0], 1, 4))
    left, top, right, bottom = tt.split(corners, [1] * 4, 2)
    places, inside = [], tt.full(x.graph, (), True, BOOL)
    for axis, start, end, bins in [(1, top, bottom, output_height), (2, left, right, output_width)]:
        count, size = bins * sampling_ratio, x.shape[axis + 1]
        steps = x.graph.constant((np.arange(count) + 0.5) / count, corners.dtype)
        extent = end - start if shift else tt.maximum(end - start, 1)
        place = start + extent * tt.channel_vector(steps, start, axis)
        inside &= (place >= -1) & (place <= size)
        places.append(tt.clamp(place, 0, size - 1))
    image = tt.reshape(checks.index(batch_indices, x.shape[0]), (rois.shape[0], 1, 1))
    taps = sampling.weighted_taps(tt.widened(x), image, places, padding="border")
    samples = reduce(operator.add if mode == "avg" else tt.maximum, taps)
    samples = tt.where(tt.unsqueeze(inside, -1), samples, 0)
    grid = (output_height, sampling_ratio, output_width, sampling_ratio)
    samples = tt.reshape(samples, (rois.shape[0], *grid, x.shape[1]))
    pooled = tt.mean(samples, (2, 4)) if mode == "avg" else tt.max(samples, (2, 4))
    return tt.cast(tt.moveaxis(pooled, -1, 1), x.dtype)


@converts("DeformConv")
def deform_conv(
    x: Value,
    weight: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    batch, channels, *sizes = x.shape
    w = read_window(x.shape[2:], kernel_shape or weight.shape[2:], strides, pads, dilations)
    counts, taps, images = w.counts(x.shape[2:]), math.prod(w.kernel), batch * offset_group
    check_shape([len(sizes), taps, *counts], MAX_COMPUTED)
    shifts = tt.reshape(tt.widened(offset), (images, taps, len(sizes), math.prod(counts)))
    in_window, in_image = (
        np.indices(shape).reshape(len(sizes), -1) for shape in (w.kernel, counts)
    )
    places = []
    for axis, shift in enumerate(tt.split(shifts, [1] * len(sizes), 2)):
        regular = in_window[axis, :, None] * w.dilation[axis] + in_image[axis] * w.stride[axis]
        places.append(
            tt.squeeze(shift, 2) + x.graph.constant(regular - w.edges[axis][0], shift.dtype)
        )
    planes = tt.reshape(tt.widened(x), (images, channels // offset_group, *sizes))
    image = tt.iota(x.graph, (images, 1, 1), 0, I32)
    samples = tt.cast(reduce(operator.add, sampling.weighted_taps(planes, image, places)), x.dtype)
    samples = samples * tt.reshape(mask, (*samples.shape[:-1], 1)) if mask else samples
    columns = tt.reshape(tt.moveaxis(samples, -1, 1), (batch, group, -1, math.prod(counts)))
    kernels = tt.reshape(weight, (group, weight.shape[0] // group, -1))
    result = tt.reshape(tt.matmul(kernels, columns), (batch, weight.shape[0], *counts))
    return result + tt.channel_vector(bias, result, 1) if bias else result
