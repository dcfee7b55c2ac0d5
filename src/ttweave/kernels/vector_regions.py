"""The regions that the vector unit computes: elementwise ones, and those that reduce rows."""

from functools import lru_cache

from ttweave.canonical_ir.types import Shape
from ttweave.device_ir.chip import Chip
from ttweave.device_ir.launch import Launch
from ttweave.device_ir.program import INT32, Spec
from ttweave.device_ir.region import Region
from ttweave.kernels import elementwise, rows
from ttweave.kernels.vector_code import MOST_TILES, TooLargeError
from ttweave.kernels.vector_ops import REDUCTIONS


def is_by_rows(region: Region, shapes: tuple[Shape, ...]) -> bool:
    """`shapes` are those of the inputs and then of the results."""
    width = max(shape[-1] for shape in shapes)
    is_narrower = any(shape[-1] < width for shape in shapes[len(region.inputs) :])
    return is_narrower or any((step.op, step.dtype) in REDUCTIONS for step in region.operations)


@lru_cache(4096)
def fits(region: Region, shapes: tuple[Shape, ...]) -> bool:
    """Whether one kernel holds it, however the axes are grouped and the tensors stored."""
    inputs, storages = shapes[: len(region.inputs)], (INT32,) * len(shapes)
    if max(len(inputs), len(region.results)) > MOST_TILES:
        return False
    try:
        if is_by_rows(region, shapes):
            forms = tuple(rows.Form(shape[-1] > 1, False) for shape in inputs)
            rows.compute_kernel(region, storages, forms)
        else:
            spreads = tuple((shape != shapes[-1], False) for shape in inputs)
            elementwise.compute_kernel(region, storages, spreads)
    except TooLargeError:
        return False
    return True


def launch(region: Region, specs: tuple[Spec, ...], chip: Chip) -> Launch:
    by_rows = is_by_rows(region, tuple(spec.shape for spec in specs))
    return (rows.rows_launch if by_rows else elementwise.elementwise_launch)(region, specs, chip)
