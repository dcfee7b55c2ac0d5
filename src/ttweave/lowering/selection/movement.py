"""Ops that move data, and reductions."""

import math

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import ops as ttir
from ttweave.canonical_ir.ops.movement import replaced
from ttweave.canonical_ir.types import Shape
from ttweave.device_ir import ops
from ttweave.device_ir.program import BFLOAT16, MAX_RANK, TILE, UINT32, Spec, Tensor
from ttweave.kernels.pooling import pooling_launch
from ttweave.kernels.rearranging import rearranging_launch
from ttweave.lowering.selection.forms import Emitter, matrix_shape
from ttweave.lowering.selection.pointwise import broadcast, merged_axes
from ttweave.lowering.selection.table import PRECISE, selects

_VIEWS = ttir.RESHAPE, ops.RETYPE


@selects(*_VIEWS)
def view(e: Emitter, node: Value) -> None:
    e.share(node, node.operands[0])


@selects(ttir.RESULT)
def result(e: Emitter, node: Value) -> Tensor:
    return e.results[node.operands[0]][int(node.attrs["index"])]


def viewed_as(node: Value) -> Shape:
    """The shape in which the node's result is used."""
    while len(node.users) == 1 and (user := next(iter(node.users))).op in _VIEWS:
        node = user
    return node.shape


def _rearranged(e: Emitter, node: Value) -> Tensor | None:
    """A broadcast or a permute of many axes, in one kernel of our own, if that takes it. TT-NN
    would pad the small axes in between to whole tiles."""
    (x,), wanted = node.operands, viewed_as(node)
    if not e.is_planned or node.static or node.rank <= 4 or not node.dtype.is_float:
        return None
    leaf = e.held[x].leaf if x in e.held else x
    form = e.existing(x) or (leaf and Spec(matrix_shape(leaf.shape), e.storage(x)))
    if not form or not form.tiled or len(form.shape) > MAX_RANK:
        return None
    shape = (1, 1, node.size // wanted[-1], wanted[-1]) if len(wanted) >= 4 else wanted
    source, result = Spec(form.shape, form.storage), Spec(matrix_shape(shape), form.storage)
    order = node.attrs.get("permutation")
    launch = rearranging_launch(x.shape, node.shape, order, (source, result), e.chip)
    return e.emit(ops.GENERIC, [e.form(x, source)], result, program=launch) if launch else None


@selects(ttir.BROADCAST)
def repeat(e: Emitter, node: Value) -> Tensor:
    (x,) = node.operands
    if tensor := _rearranged(e, node):
        return tensor
    shapes = (x.shape, node.shape)
    narrow, wide = merged_axes(*shapes) if node.rank > 4 else map(matrix_shape, shapes)
    return broadcast(e, e.need(x, narrow), wide)


def _permuted(e: Emitter, x: Tensor, order: Shape) -> Tensor:
    if order == tuple(sorted(order)):
        return x
    shape = tuple(x.spec.shape[axis] for axis in order)
    return e.emit(ops.PERMUTE, [x], x.spec._replace(shape=shape), permutation=order)


def _swapped(rank: int) -> Shape:
    return (*range(rank - 2), rank - 1, rank - 2)


def _fewest_axes(shape: Shape, order: Shape) -> tuple[Shape, Shape]:
    """The same permutation without unit axes, and with axes that stay together merged."""
    wide = [axis for axis in range(len(shape)) if shape[axis] > 1]
    runs: list[list[int]] = []
    for axis in (axis for axis in order if shape[axis] > 1):
        if runs and wide.index(runs[-1][-1]) + 1 == wide.index(axis):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    sizes = tuple(math.prod(shape[axis] for axis in run) for run in sorted(runs))
    return sizes, tuple(sorted(runs).index(run) for run in runs)


@selects(ttir.PERMUTE)
def permute(e: Emitter, node: Value) -> Tensor:
    """Where the general kernel would round, the new last axis is first brought beside the old."""
    (source,) = node.operands
    if tensor := _rearranged(e, node):
        return tensor
    shape, order = source.shape, node.attrs["permutation"]
    form = e.existing(source)
    if len(shape) > 4 or (form and len(form.shape) > 1 and form.shape[-2:] != shape[-2:]):
        fewer = _fewest_axes(shape, order)
        if len(shape) > 4 or (form and form.shape[-2:] == fewer[0][-2:]):
            shape, order = fewer
    x, last = e.need(source, shape), len(shape) - 1
    if ops.permute_keeps_bits(x.spec, order):
        return _permuted(e, x, order)
    first = (*(axis for axis in order[:-1] if axis != last), order[-1], last)
    x = _permuted(e, _permuted(e, x, first), _swapped(len(order)))
    now = (*first[:-2], last, order[-1])
    return _permuted(e, x, tuple(now.index(axis) for axis in order))


@selects(ttir.SLICE)
def slice_static(e: Emitter, node: Value) -> Tensor:
    x = e.need(node.operands[0])
    lead = len(x.spec.shape) - node.rank
    whole = {"begins": (0,) * lead, "ends": (1,) * lead, "step": (1,) * lead}
    attrs = {name: whole[name] + given for name, given in node.attrs.items()}
    return e.emit(ops.SLICE, [x], x.spec._replace(shape=matrix_shape(node.shape)), **attrs)


def _is_flat(form: Spec | None, image: Value) -> bool:
    return bool(form and form.shape == (1, 1, *as_rows(image)))


@selects(ttir.CONCAT)
def concat(e: Emitter, node: Value) -> Tensor:
    axis, shape, storage = node.attrs["dim"], node.shape, e.storage(node.operands[0])
    if node.rank > 4:
        outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        shape, axis = (outer, shape[axis], inner) if inner > 1 else (outer, shape[axis]), 1
    elif axis == 3 and any(_is_flat(e.existing(part), part) for part in node.operands):
        shape = (1, 1, *as_rows(node))
    shape, axis = matrix_shape(shape), 1 if node.rank == 1 else axis
    sizes = [part.shape[node.attrs["dim"]] for part in node.operands]
    parts = [
        e.need(p, replaced(shape, axis, n), storage)
        for p, n in zip(node.operands, sizes, strict=True)
    ]
    if ops.concat_keeps_bits([part.spec for part in parts], axis):
        return e.emit(ops.CONCAT, parts, Spec(shape, storage), dim=axis)
    swap = _swapped(len(shape))
    turned = [_permuted(e, part, swap) for part in parts]
    joined = e.emit(ops.CONCAT, turned, Spec(tuple(shape[a] for a in swap), storage), dim=axis - 1)
    return _permuted(e, joined, swap)


@selects(ttir.PAD)
def pad(e: Emitter, node: Value) -> Tensor:
    x = e.need(node.operands[0])
    padding = (0, 0) * (len(x.spec.shape) - node.rank) + node.attrs["padding"]
    value, spec = float(node.attrs["value"].array), x.spec._replace(shape=matrix_shape(node.shape))
    return e.emit(ops.PAD, [x], spec, padding=padding, value=value, use_multicore=True)


def as_rows(value: Value) -> Shape:
    return value.size // value.shape[-1], value.shape[-1]


@selects(ttir.EMBEDDING)
def embedding(e: Emitter, node: Value) -> Tensor:
    index, table = node.operands
    form = e.existing(index)
    tokens = next((size for size in reversed(index.shape) if size > 1), 1)
    shape = (index.size // tokens, tokens)
    tiled = bool(form and form.tiled and form.shape == shape)
    inputs = [e.need(index, shape, UINT32, tiled=tiled), e.need(table, tiled=False)]
    return e.emit(ops.EMBEDDING, inputs, Spec((*shape, table.shape[1]), BFLOAT16))


_REDUCTIONS = {
    ttir.SUM: ops.SUM,
    ttir.MEAN: ops.MEAN,
    ttir.MIN: ops.MIN,
    ttir.ALL: ops.MIN,
    ttir.ANY: ops.MAX,
    ttir.MAX: ops.MAX,
}


def _around(x: Value, first: int, last: int) -> tuple[Shape, int]:
    """A shape of `x` where axes `first` to `last` are one of the last two axes, and which one."""
    if first == last >= x.rank - 2 and x.rank <= 4:
        return matrix_shape(x.shape), 1 if x.rank == 1 else first
    outer, inner = math.prod(x.shape[:first]), math.prod(x.shape[last + 1 :])
    return (outer, x.size // (outer * inner), *([inner] if inner > 1 else [])), 1


def _holds_pixels(form: Spec | None, shape: Shape) -> bool:
    """Whether the form is one matrix of the pixels of several images, which share its tiles."""
    if len(shape) != 3 or shape[0] == 1 or shape[1] % TILE == 0:
        return False
    return form == Spec((1, 1, shape[0] * shape[1], shape[2]), BFLOAT16)


@selects(*_REDUCTIONS)
def reduction(e: Emitter, node: Value) -> Tensor:
    (x,), axes = node.operands, node.attrs["dim_arg"]
    shape, axis = _around(x, axes[0], axes[-1])
    is_sum = node.op in (ttir.SUM, ttir.MEAN) and axis == 1
    if e.is_planned and is_sum and _holds_pixels(e.existing(x), shape):
        launch = pooling_launch(node.op, shape, e.chip)
        rows = e.need(x, (1, 1, shape[0] * shape[1], shape[2]))
        return e.emit(ops.GENERIC, [rows], Spec(shape[::2], BFLOAT16), program=launch)
    source = e.need(x, shape)
    spec = source.spec._replace(shape=replaced(shape, axis, 1))
    attrs = {"dim_arg": (axis,), "keep_dim": True, "compute_config": PRECISE}
    return e.emit(_REDUCTIONS[node.op], [source], spec, **attrs)
