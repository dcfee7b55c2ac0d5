"""Rankings, gathers, scatters, searches and scans, which run as kernels of our own."""

import math

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.ops.reduction import SCANS
from ttweave.canonical_ir.types import U32, Shape
from ttweave.device_ir import ops
from ttweave.device_ir.program import INT32, MAX_RANK, Spec, Tensor
from ttweave.kernels import indexing
from ttweave.kernels.ranking import rank_launch
from ttweave.kernels.scans import scan_launch
from ttweave.lowering.selection.forms import Emitter, matrix_shape, natural_storage
from ttweave.lowering.selection.movement import viewed_as
from ttweave.lowering.selection.pointwise import storage_at_hand
from ttweave.lowering.selection.table import selects


def _elements(x: Value) -> str:
    """The type that a kernel takes the stored elements for."""
    return "f32" if x.dtype.is_float else "ui32" if x.dtype is U32 else "i32"


def _on_device(shape: Shape) -> Shape:
    return matrix_shape(shape) if len(shape) <= MAX_RANK else (math.prod(shape[:-1]), shape[-1])


def as_held(e: Emitter, x: Value, shape: Shape, *, keeps_rows: bool = True) -> Tensor:
    """The data movers read any storage and layout, and any shape with the same last axis. Without
    `keeps_rows`, they need not even that. An argument is read as it is uploaded."""
    form, held = e.existing(x), e.held[x]
    shapes = [spec.shape for spec in (*held.views, form) if spec]
    if form is None:
        leaf = held.leaf or x
        form = Spec((), natural_storage(leaf.dtype))
        shapes = [leaf.shape] if 0 < leaf.rank <= MAX_RANK and not leaf.static else []
    suiting = (own for own in shapes if own and (own[-1] == shape[-1] or not keeps_rows))
    return e.form(x, Spec(next(suiting, _on_device(shape)), form.storage, form.tiled))


def _result(node: Value, shape: Shape) -> Spec:
    """In the shape that its user wants, if that has the same last axis."""
    wanted = viewed_as(node)
    shape = wanted if wanted[-1:] == shape[-1:] else shape
    return Spec(_on_device(shape), natural_storage(node.dtype))


def _without_unit_tail(node: Value, *others: Value) -> list[Shape]:
    """Their shapes, without the node's last axes of size 1 that come after its `dim`."""
    rank = node.rank
    while rank - 1 > node.attrs["dim"] and node.shape[rank - 1] == 1:
        rank -= 1
    return [value.shape[:rank] for value in others]


@selects(ops.RANK)
def rank(e: Emitter, node: Value) -> Tensor:
    (x,) = node.operands
    rows, result = as_held(e, x, x.shape), _result(node, node.shape)
    if node.attrs["count"] == 1:
        result = result._replace(shape=_on_device(viewed_as(node)))
    launch, results = rank_launch(rows.spec, result, _elements(x), e.chip, **node.attrs)
    return e.emit_many(ops.GENERIC, [rows], results, program=launch)[0]


@selects(ops.TAKE)
def take(e: Emitter, node: Value) -> Tensor:
    x, index = node.operands
    shapes = source, places, taken = tuple(_without_unit_tail(node, x, index, node))
    is_flat = places[-1] == 1
    inputs = [
        as_held(e, x, source),
        as_held(e, index, (index.size,) if is_flat else places, keeps_rows=not is_flat),
    ]
    specs = (*(tensor.spec for tensor in inputs), _result(node, taken))
    launch = indexing.gather_launch(specs, shapes, node.attrs["dim"], _elements(x), e.chip)
    return e.emit(ops.GENERIC, inputs, specs[-1], program=launch)


@selects(ops.PUT)
def put(e: Emitter, node: Value) -> Tensor:
    x, index, updates = node.operands
    axis, combiner = node.attrs["dim"], node.attrs["scatter_reduce_type"]
    shapes = target, places, given = tuple(_without_unit_tail(node, x, index, updates))
    places = places[: axis + 1] if indexing.is_listed(places, given, axis) else places
    inputs = [as_held(e, x, target), as_held(e, index, places), as_held(e, updates, given)]
    specs = (*(tensor.spec for tensor in inputs), _result(node, target))
    launch = indexing.scatter_launch(specs, shapes, axis, _elements(x), e.chip, combiner)
    return e.emit(ops.GENERIC, inputs, specs[-1], program=launch)


@selects(ttir.SEARCHSORTED)
def search(e: Emitter, node: Value) -> Tensor:
    edges, values = node.operands
    shape = values.shape
    if edges.rank == 1:  # any grouping of the values will do
        shape = as_held(e, values, shape or (1,), keeps_rows=False).spec.shape
    inputs = [as_held(e, edges, edges.shape), as_held(e, values, shape)]
    specs = (*(tensor.spec for tensor in inputs), Spec(_on_device(shape), INT32))
    launch = indexing.search_launch(specs, _elements(edges), e.chip, **node.attrs)
    return e.emit(ops.GENERIC, inputs, specs[-1], program=launch)


@selects(*SCANS)
def scan(e: Emitter, node: Value) -> Tensor:
    (x,) = node.operands
    shape = _on_device(x.shape[: node.attrs["dim"] + 1])
    rows, result = e.need(x, shape, storage_at_hand(e, x)), Spec(shape, natural_storage(x.dtype))
    launch = scan_launch(node.op.name, _elements(x), (rows.spec, result), e.chip)
    return e.emit(ops.GENERIC, [rows], result, program=launch)
