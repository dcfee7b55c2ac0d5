"""Finds where the queries, keys and values of bfloat16 attention come from.

Projections of one input become one matmul. Its heads then stay where they are: one kernel gives the
queries and keys their norm and rotary embedding, and attention and the caches read the result.
"""

from typing import NamedTuple

from ttweave.canonical_ir import Graph, Value, ops
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import BF16
from ttweave.device_ir import ops as ttnn
from ttweave.device_ir.program import TILE
from ttweave.kernels.attention import LARGEST_HEAD
from ttweave.optimize.driver import joined, substitute_all
from ttweave.optimize.matching import both_orders, private

HEADS_FIRST = (0, 2, 1, 3)


def rotation(node: Value) -> tuple[Value, Value, Value] | None:
    """(x, cos, sin) if the node is x * cos + [-x2, x1] * sin, where x = [x1, x2]."""
    if node.op is not ops.ADD or node.rank != 4 or node.dtype is not BF16:
        return None
    for straight, crossed in both_orders(node):
        if straight.op is not ops.MULTIPLY or crossed.op is not ops.MULTIPLY:
            return None
        (x, cos), (turned, sin) = straight.operands, crossed.operands
        if turned.op is ops.CONCAT and x.type is node.type and cos.shape == sin.shape:
            low, high = tt.split(x, [x.shape[3] // 2, x.shape[3] - x.shape[3] // 2], 3)
            if turned.operands == [-high, low] and private(node, x, cos, sin):
                return x, cos, sin
    return None


def merged_product(parts: list[Value]) -> Value | None:
    """x @ a, x @ b and x @ c side by side are x @ [a b c]."""
    if any(p.op not in (ops.MATMUL, ops.LINEAR) or p.operands[1].rank > 2 for p in parts):
        return None
    if not all(weight.static for part in parts for weight in part.operands[1:]):
        return None
    x, weight = parts[0].operands[0], tt.concat([part.operands[1] for part in parts], 1)
    if all(part.op is ops.MATMUL for part in parts):
        return ops.MATMUL(x, weight)
    zeros = [tt.full(x.graph, part.shape[-1:], 0, x.dtype) for part in parts]
    biases = [(*p.operands, zero)[2] for p, zero in zip(parts, zeros, strict=True)]
    return ops.LINEAR(x, weight, tt.concat(biases, 0))


class _Origin(NamedTuple):
    """The `heads` are those of a `projection`, after a `norm` and a `turn` if these are there.
    `tables` are the cosines and sines of the turn."""

    heads: Value
    projection: Value
    norm: Value | None
    turn: Value | None
    tables: tuple[Value, ...]

    @property
    def treatment(self) -> tuple[tuple[Value, ...], float | None]:
        return self.tables, self.norm.attrs["epsilon"] if self.norm else None


def _new_part(x: Value) -> Value:
    """What this call adds to a cache, or all of x. The write may go by way of a spare row."""
    written = x.operands[0] if x.op is ops.SLICE else x
    if written.op is ops.SCATTER and written.attrs["dim"] == 2:
        return written.operands[2]
    return x.operands[-1] if x.op is ops.CONCAT and x.attrs["dim"] == 2 else x


def _origin(heads: Value) -> _Origin | None:
    batch, count, tokens, size = heads.shape
    is_either_order = 1 in (count, tokens)
    x, is_by_token, norm, turn, tables = heads, is_either_order, None, None, tuple[Value, ...]()
    while True:
        if x.op is ops.PERMUTE and not is_by_token and x.attrs["permutation"] == HEADS_FIRST:
            x, is_by_token = x.operands[0], True
        elif x.op is ops.RESHAPE and is_by_token and x.shape[-1] == size:
            x = x.operands[0]
        elif x.op is ops.RMS_NORM and not norm and len(x.operands) == 2 and x.shape[-1] == size:
            x, norm = x.operands[0], x
        elif not (norm or turn) and (found := rotation(x)):
            is_first = x.shape == heads.shape and (is_either_order or not is_by_token)
            if not is_first and x.shape != (batch, tokens, count, size):
                return None
            if found[1].shape[1:] != ((1, tokens, size) if is_first else (tokens, 1, size)):
                return None
            tables = tuple(tt.reshape(table, (-1, tokens, size)) for table in found[1:])
            x, turn = found[0], x
        else:
            is_projection = is_by_token and x.shape[-1:] == (count * size,) and not x.static
            origin = _Origin(heads, x, norm, turn, tables)
            return origin if is_projection and x is not heads else None


def _columns(projection: Value) -> tuple[Value, int]:
    """The tensor of whose columns the projection is a run, and its first."""
    if projection.op is ops.SLICE and (first := projection.attrs["begins"][-1]) % TILE == 0:
        (whole,) = projection.operands
        if projection is tt.slice_axis(whole, -1, first, first + projection.shape[-1]):
            return whole, first
    return projection, 0


def _merge(projections: list[Value]) -> dict[Value, Value]:
    """Each of those that share their input with another, as columns of one matmul."""
    sharing: dict[Value, list[Value]] = {}
    for x in dict.fromkeys(projections):
        if x.op in (ops.MATMUL, ops.LINEAR):
            sharing.setdefault(x.operands[0], []).append(x)
    found: dict[Value, Value] = {}
    for parts in sharing.values():
        parts[0].graph.location = parts[0].location
        if len(parts) > 1 and (whole := merged_product(parts)):
            widths = [part.shape[-1] for part in parts]
            found |= dict(zip(parts, tt.split(whole, widths, -1), strict=True))
    return found


def _turned(run: list[_Origin], tokens: Value, first: int) -> Value:
    tables, epsilon = run[0].treatment
    steps = [step for origin in run for step in (origin.norm, origin.turn) if step]
    tokens.graph.location = joined([step.location for step in steps], steps[0].location.place)
    weights = [origin.norm.operands[1] for origin in (run[0], run[-1]) if origin.norm]
    counts = (*(origin.heads.shape[1] for origin in run), 0)[:2]
    attrs = {"size": run[0].heads.shape[3], "turns": bool(tables), "epsilon": epsilon}
    return ttnn.TURNED_HEADS(tokens, *tables, *weights, first=first, counts=counts, **attrs)


def _replacements(origins: list[_Origin]) -> dict[Value, Value]:
    found = _merge([origin.projection for origin in origins])
    runs: list[tuple[Value, int, list[_Origin]]] = []
    end = None
    for origin in origins:
        whole, first = _columns(found.get(origin.projection, origin.projection))
        batch, count, tokens, size = origin.heads.shape
        whole = tt.reshape(whole, (batch, tokens, -1))
        if end == (whole, first, size, origin.treatment) and len(runs[-1][2]) == 1:
            runs[-1][2].append(origin)
        else:
            runs.append((whole, first, [origin]))
        end = whole, first + count * size, size, origin.treatment
    for whole, first, run in runs:
        if run[0].norm or run[0].turn:
            whole, first = _turned(run, whole, first), 0
        for origin in run:
            _, count, _, size = origin.heads.shape
            whole.graph.location = origin.heads.location
            found[origin.heads] = ttnn.HEADS(whole, first=first, count=count, size=size)
            first += count * size
    return found


def _suits_the_kernels(origin: _Origin) -> bool:
    size = origin.heads.shape[3]
    return size <= LARGEST_HEAD and size % (2 * TILE if origin.norm or origin.turn else TILE) == 0


def find_heads(graph: Graph) -> None:
    for node in graph.nodes():
        if node.op is ops.ATTENTION and node.dtype is BF16:
            graph.location = node.location
            q, k, v, *_ = node.operands
            operands = dict.fromkeys((q, _new_part(k), _new_part(v)))
            origins = [origin for x in operands if (origin := _origin(x))]
            if all(map(_suits_the_kernels, origins)):
                substitute_all(_replacements(origins).items())
