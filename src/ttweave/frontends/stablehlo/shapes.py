"""Ops on shapes. Their dynamic forms need operands that are known once the inputs have sizes."""

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.types import I32, Shape
from ttweave.frontends.stablehlo.converter import Site, converts, sizes


def _scalar_view(site: Site) -> bool:
    """In a region that is mapped over tensors, a change between one-element shapes is none."""
    return site.importer.mapping and all(size == 1 for size in site.shape)


@converts("reshape", "dynamic_reshape")
def reshape(site: Site, x: Value, *shape: Value) -> Value:
    return x if _scalar_view(site) else tt.reshape(x, sizes(shape[0]) if shape else site.shape)


@converts("broadcast_in_dim", "dynamic_broadcast_in_dim")
def broadcast_in_dim(
    site: Site,
    x: Value,
    *dynamic: Value,
    broadcast_dimensions: Shape,
    known_expanding_dimensions: Shape = (),
    known_nonexpanding_dimensions: Shape = (),
) -> Value:
    if _scalar_view(site):
        return x
    shape = sizes(dynamic[0]) if dynamic else site.shape
    axes, source = sorted(broadcast_dimensions), tt.unbroadcast(x)
    if axes != list(broadcast_dimensions):
        source = tt.permute(source, map(broadcast_dimensions.index, axes))
    placed = [1] * len(shape)
    for axis, size in zip(axes, source.shape, strict=True):
        placed[axis] = size
    return tt.broadcast_to(tt.reshape(source, placed), shape)


@converts("broadcast")
def broadcast(_: Site, x: Value, *, broadcast_sizes: Shape) -> Value:
    return tt.broadcast_to(x, broadcast_sizes + x.shape)


@converts("transpose")
def transpose(_: Site, x: Value, *, permutation: Shape) -> Value:
    return tt.permute(x, permutation)


@converts("reverse")
def reverse(_: Site, x: Value, *, dimensions: Shape) -> Value:
    return tt.flip(x, dimensions)


@converts("concatenate")
def concatenate(_: Site, *parts: Value, dimension: int) -> Value:
    return tt.concat(parts, dimension)


@converts("slice")
def slice_(
    _: Site, x: Value, *, start_indices: Shape, limit_indices: Shape, strides: Shape
) -> Value:
    return tt.slice_box(x, start_indices, limit_indices, strides)


@converts("real_dynamic_slice")
def real_dynamic_slice(_: Site, x: Value, *bounds: Value) -> Value:
    return tt.slice_box(x, *(sizes(bound, "slice") for bound in bounds))


@converts("pad")
def pad(
    _: Site,
    x: Value,
    fill: Value,
    *,
    edge_padding_low: Shape,
    edge_padding_high: Shape,
    interior_padding: Shape,
) -> Value:
    return tt.pad(
        x, list(zip(edge_padding_low, edge_padding_high, strict=True)), fill, interior_padding
    )


@converts("dynamic_pad")
def dynamic_pad(_: Site, x: Value, fill: Value, *amounts: Value) -> Value:
    low, high, interior = (sizes(amount, "padding") for amount in amounts)
    return tt.pad(x, list(zip(low, high, strict=True)), fill, interior)


@converts("iota", "dynamic_iota")
def iota(site: Site, *shape: Value, iota_dimension: int) -> Value:
    return tt.iota(site.graph, sizes(shape[0]) if shape else site.shape, iota_dimension, site.dtype)


@converts("get_dimension_size")
def get_dimension_size(site: Site, x: Value, *, dimension: int) -> Value:
    return site.graph.constant(x.shape[dimension], I32)
