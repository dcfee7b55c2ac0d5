"""Writes to a key-value cache. Each gives the new cache; the reader makes that the state.

A cache is users x heads x positions x size. A paged one has blocks in place of users.
"""

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.op import require
from ttweave.canonical_ir.types import I32
from ttweave.frontends import checks
from ttweave.frontends.limits import MAX_TABLE, within
from ttweave.frontends.ttir.converter import converts
from ttweave.frontends.ttir.ops.indexing import along

IN_PLACE = {"fill_cache", "update_cache", "paged_fill_cache", "paged_update_cache"}


def _users(cache: Value, x: Value, first: int) -> list[Value]:
    """The cache, split into the users before those that `x` writes, those, and the rest."""
    fits = cache.rank == x.rank == 4 and cache.shape[1::2] == x.shape[1::2]
    fits = fits and 0 <= first <= cache.shape[0] - x.shape[0] and x.shape[2] <= cache.shape[2]
    require(fits, f"the input does not fit the cache from user {first}", x.type, cache.type)
    return tt.split(cache, [first, x.shape[0], cache.shape[0] - first - x.shape[0]], 0)


@converts("fill_cache")
def fill_cache(cache: Value, x: Value, *, batch_offset: int = 0) -> Value:
    before, written, after = _users(cache, x, batch_offset)
    written = tt.concat([tt.cast(x, cache.dtype), tt.slice_axis(written, 2, x.shape[2])], 2)
    return tt.concat([before, written, after], 0)


@converts("update_cache")
def update_cache(cache: Value, x: Value, position: Value, *, batch_offset: int = 0) -> Value:
    """Forge's input is users x heads x 1 x size, and tt-mlir's 1 x heads x users x size."""
    require(x.rank == 4 and 1 in x.shape[::2], "the input must hold one position a user", x.type)
    x = tt.cast(tt.transpose(x, 0, 2) if x.shape[2] > 1 else x, cache.dtype)
    require(position.size in (1, x.shape[0]), "each user needs a position", position.type, x.type)
    before, written, after = _users(cache, x, batch_offset)
    index = tt.broadcast_to(
        tt.reshape(along(cache, position, 2), (position.size, 1, 1, 1)), x.shape
    )
    return tt.concat([before, tt.put_along_axis(written, index, x, 2), after], 0)


def _write_pages(cache: Value, pages: Value, positions: Value, rows: Value) -> Value:
    """Row i goes to `positions[i]` of the blocks `pages[i]`. A negative position writes nothing."""
    blocks, heads, block_size, size = cache.shape
    require(rows.shape[1:] == (heads, size) and cache.size, "the input does not fit", cache.type)
    inside = tt.reshape(tt.maximum(positions, 0), (-1, 1))
    inside = checks.index(inside, pages.shape[-1] * block_size)
    block = tt.take_along_axis(tt.cast(pages, I32), inside / block_size, 1)
    block = along(cache, tt.where(tt.reshape(positions, (-1, 1)) < 0, 0, block), 0)
    slots = tt.reshape(block * block_size + tt.fmod(inside, block_size), positions.shape)
    spare = blocks * block_size
    flat = tt.pad_axis(tt.reshape(tt.transpose(cache, 1, 2), (spare, heads, size)), 0, 0, 1)
    flat = tt.put(flat, tt.where(positions < 0, spare, slots), tt.cast(rows, cache.dtype))
    flat = tt.reshape(tt.slice_axis(flat, 0, 0, spare), (blocks, block_size, heads, size))
    return tt.transpose(flat, 1, 2)


@converts("paged_update_cache")
def paged_update_cache(
    cache: Value,
    x: Value,
    positions: Value,
    pages: Value | None = None,
    *,
    share_cache: bool = False,
) -> Value:
    """The input is 1 x users x heads x size, and may have more heads than the cache, as padding."""
    require(not share_cache, "a cache that users share is not supported", "share_cache = true")
    fits = cache.rank == x.rank == 4 and x.shape[:2] == (1, *positions.shape)
    require(fits, "the input must be 1 x users x heads x size", x.type, positions.type)
    within(x.shape[1], MAX_TABLE, "the count of users")
    rows = tt.slice_axis(tt.squeeze(x, 0), 1, 0, cache.shape[1])
    pages = pages or tt.iota(x.graph, (x.shape[1], 1), 0)
    return _write_pages(cache, pages, tt.cast(positions, I32), rows)


@converts("paged_fill_cache")
def paged_fill_cache(cache: Value, x: Value, pages: Value, user: Value | None = None) -> Value:
    fits = cache.rank == x.rank == 4 and x.shape[0] == 1 and pages.rank == 2
    require(fits, "the input must be 1 x heads x positions x size", x.type, pages.type)
    count = x.shape[2]
    within(count, MAX_TABLE, "the count of positions")
    own = tt.slice_axis(pages, 0, 0, 1)
    if user:
        own = tt.take(pages, tt.reshape(along(pages, user, 0), (1,)))
    own = tt.broadcast_to(own, (count, pages.shape[1]))
    rows = tt.transpose(tt.squeeze(x, 0), 0, 1)
    return _write_pages(cache, own, tt.iota(x.graph, (count,), 0), rows)
