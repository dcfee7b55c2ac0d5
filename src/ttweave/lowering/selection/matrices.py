"""The forms in which matmuls and ops on rows take their operands."""

import math

from ttweave.canonical_ir import Value
from ttweave.canonical_ir.types import Shape
from ttweave.device_ir.program import TILE, Tensor
from ttweave.lowering.selection.forms import Emitter, matrix_shape
from ttweave.lowering.selection.movement import as_rows
from ttweave.lowering.selection.pointwise import broadcast


def rows_shape(e: Emitter, x: Value) -> Shape:
    """Any shape that keeps the rows serves an op on each row; the existing one is free."""
    form = e.existing(x)
    if form and form.shape[-1] == x.shape[-1] and len(form.shape) <= 4:
        shape = form.shape
    else:
        shape = matrix_shape(x.shape) if x.rank <= 4 else as_rows(x)
    # Many matrices of a single row each would be mostly padding.
    return as_rows(x) if shape[-2] == 1 else shape


def left_factor_shape(e: Emitter, x: Value) -> Shape:
    """For a matmul with a weight. An image's pixels become one matrix, as a convolution has them,
    so that no line is padded to whole tiles and no later op of the network has to move them."""
    shape = rows_shape(e, x)
    is_padded_image = len(shape) == 4 and shape[2] % TILE and math.prod(shape[:2]) > 1
    return (1, 1, *as_rows(x)) if is_padded_image else shape


def batched(e: Emitter, x: Value, batch: Shape) -> Tensor:
    """TT-NN broadcasts only a lone matrix over a batch."""
    shape = (*(batch if len(batch) <= 2 else [math.prod(batch)]), *x.shape[-2:])
    if x.shape[:-2] == batch:
        return e.need(x, shape)
    return e.reshaped(broadcast(e, e.need(x), (*batch, *x.shape[-2:])), shape)
