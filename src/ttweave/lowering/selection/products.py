"""float32 matmuls by digits: a kernel splits each factor, and another multiplies them.

The first reads its factor where it lies, so the op that would have rearranged it is left unused.
"""

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.types import Shape
from ttweave.device_ir import ops
from ttweave.device_ir.program import FLOAT32, MAX_RANK, TILE, Spec, Tensor, tiles
from ttweave.kernels.digits import View, digits_launch, tile_reader, whole, window_reader
from ttweave.kernels.products import Product, activation_op, product_launch
from ttweave.lowering.selection.forms import Emitter
from ttweave.lowering.selection.matrices import batched, rows_shape
from ttweave.lowering.selection.table import selects


def by_digits(e: Emitter, node: Value) -> Tensor:
    a, b, *bias = node.operands
    swapped = (*range(b.rank - 2), b.rank - 1, b.rank - 2)
    # A weight is transposed at load, so that its layout in the source does not show in a call.
    if transposed := not b.static and b.op is ttir.PERMUTE and b.attrs["permutation"] == swapped:
        (b,) = b.operands
    if b.rank > MAX_RANK:
        factors = [batched(e, x, node.shape[:-2]) for x in (a, b)]
        views = [(tensor, whole(tensor.spec)) for tensor in factors]
    else:
        views = [_view(e, a, a.shape if b.rank > 2 else rows_shape(e, a)), _view(e, b, b.shape)]
    inputs = [*_split(e, *views[0], is_across=True), *_split(e, *views[1], is_across=transposed)]
    inputs += [e.need(row, row.shape) for row in bias]
    left, right = (view.shape for _, view in views)
    product = Product(
        left, right, transposed, bool(bias), activation_op(node.attrs.get("activation")), e.digits
    )
    launch = product_launch(product, e.chip)
    return e.emit(ops.GENERIC, inputs, Spec(product.shape, FLOAT32), program=launch)


@selects(ops.WINDOWS)
def windows(_e: Emitter, _node: Value) -> None:
    """Its matmul reads the image."""


def _split(e: Emitter, x: Tensor, view: View, *, is_across: bool) -> list[Tensor]:
    if (key := (x, view, is_across)) not in e.in_digits:
        specs = [Spec(view.shape, FLOAT32)] * (e.digits // 2)
        launch = digits_launch(view, e.digits, is_across, e.chip)
        e.in_digits[key] = e.emit_many(ops.GENERIC, [x], specs, program=launch)
    return e.in_digits[key]


def _view(e: Emitter, x: Value, shape: Shape) -> tuple[Tensor, View]:
    """A tensor, and the view of it that is x. But for windows, it has the `shape`."""
    if x.op is ops.WINDOWS:
        return _windows(e, x)
    if shape == x.shape and x.op is ops.CONCAT_HEADS.kernel:
        return e.need(x.operands[0]), _joined_heads(x)
    if shape == x.shape and x.op is ttir.RESULT and x.operands[0].op is ops.SPLIT_HEADS.kernel:
        return e.need(x.operands[0].operands[0]), _own_heads(x)
    tensor = e.need(x, shape)
    return tensor, whole(tensor.spec)


def _windows(e: Emitter, x: Value) -> tuple[Tensor, View]:
    (image,) = x.operands
    held, shape = e.need(image, rows_shape(e, image)), (1, 1, x.size // x.shape[3], x.shape[3])
    steps = (
        (ttir.RESHAPE.name, (("shape", image.shape),)),
        (ops.WINDOWS.name, tuple(x.attrs.items())),
    )
    return held, View(shape, steps, window_reader(image.shape, held.spec, x.shape, x.attrs))


def _joined_heads(x: Value) -> View:
    batch, heads, tokens, size = x.operands[0].shape
    down, across = tiles(tokens), size // TILE
    axes = (across, 1), (heads, down * across), (down, across), (batch, heads * down * across)
    return View(x.shape, ((x.op.name, ()),), tile_reader(0, *axes))


def _own_heads(x: Value) -> View:
    """The queries, the keys or the values of a merged projection."""
    (split,), index, (batch, heads, tokens, size) = x.operands, x.attrs["index"], x.shape
    down, across, width = tiles(tokens), size // TILE, split.operands[0].shape[2] // TILE
    before = sum([split.attrs["num_heads"], split.attrs["num_kv_heads"]][:index])
    axes = (across, 1), (down, width), (heads, across), (batch, down * width)
    steps = (split.op.name, tuple(split.attrs.items())), (x.op.name, (("index", index),))
    return View(x.shape, steps, tile_reader(before * across, *axes))
