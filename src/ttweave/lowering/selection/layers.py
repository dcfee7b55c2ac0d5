"""Attention, the work on its heads, and the writes into its caches."""

from ttweave.canonical_ir import Value
from ttweave.device_ir import ops
from ttweave.device_ir.program import BFLOAT16, Spec, Tensor
from ttweave.kernels.attention import Attention, attention_launch
from ttweave.kernels.row_writer import cache_launch, heads_launch
from ttweave.kernels.turns import turn_launch
from ttweave.kernels.views import Heads
from ttweave.lowering.selection.forms import Emitter
from ttweave.lowering.selection.generated import as_held
from ttweave.lowering.selection.table import selects


def _where_it_lies(e: Emitter, x: Value, *, in_whole_tiles: bool = False) -> tuple[Tensor, Heads]:
    """The op that would have moved a projection's heads is then left unused."""
    if x.op is ops.HEADS:
        heads = Heads(x.shape, x.attrs["first"], x.operands[0].shape[2])
        if heads.view.in_whole_tiles or not in_whole_tiles:
            return e.need(x.operands[0], heads.held_shape), heads
    return e.need(x), Heads(x.shape)


@selects(ops.HEADS)
def heads(e: Emitter, node: Value) -> Tensor:
    projection, own = _where_it_lies(e, node)
    launch = heads_launch(own, projection.spec.storage, e.chip)
    return e.emit(ops.GENERIC, [projection], Spec(node.shape, e.storage(node)), program=launch)


def _tokens_shape(x: Value) -> tuple[int, ...]:
    return x.shape[::2] if x.rank == 3 and x.shape[1] == 1 else x.shape


@selects(ops.TURNED_HEADS)
def turned_heads(e: Emitter, node: Value) -> Tensor:
    attrs, (x, more, *_) = dict(node.attrs), node.operands
    launch = turn_launch(x.shape, more.shape if attrs.pop("turns") else None, e.chip, **attrs)
    inputs = [e.need(operand, _tokens_shape(operand)) for operand in node.operands]
    return e.emit(ops.GENERIC, inputs, Spec(_tokens_shape(node), BFLOAT16), program=launch)


@selects(ops.ATTEND)
def attend(e: Emitter, node: Value) -> Tensor:
    (q, k, v, *masks), attrs = node.operands, dict(node.attrs)
    operands = [_where_it_lies(e, x, in_whole_tiles=n > 0) for n, x in enumerate((q, k, v))]
    inputs, (queries, keys, values) = [x for x, _ in operands], (x for _, x in operands)
    result = Heads((*q.shape[:3], v.shape[3]), 0, node.shape[2] if attrs.pop("joined") else 0)
    mask = Heads(masks[0].shape) if masks else None
    attention = Attention(queries, keys, values, mask, result, **attrs)
    if held := attention.held_mask:
        inputs.append(e.need(masks[0], held.shape))
    launch = attention_launch(attention, e.chip)
    return e.emit(ops.GENERIC, inputs, Spec(result.held_shape, BFLOAT16), program=launch)


@selects(ops.WRITE_ROWS)
def write_rows(e: Emitter, node: Value) -> Tensor:
    (cache, positions, rows), in_place = node.operands, node.attrs["in_place"]
    target, places = e.need(cache), as_held(e, positions, positions.shape)
    source, own = _where_it_lies(e, rows)
    launch = cache_launch(
        target.spec, places.spec._replace(shape=positions.shape), own, in_place, e.chip
    )
    if not in_place:
        return e.emit(ops.GENERIC, [target, places, source], target.spec, program=launch)
    e.emit_many(ops.GENERIC_IN_PLACE, [target, places, source], [], program=launch)
    return target
