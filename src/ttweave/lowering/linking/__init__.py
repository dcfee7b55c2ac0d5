"""Joins modules of one entry each into one, in which they share their weights and their state."""

from collections.abc import Sequence

from ttweave.canonical_ir.mesh import mesh_name
from ttweave.canonical_ir.types import Array
from ttweave.device_ir.program import Module
from ttweave.errors import CompileError
from ttweave.lowering.linking.cached import regroup_cached
from ttweave.lowering.linking.pooling import Part, pool_weights

__all__ = ["Part", "link", "regroup_cached"]


def link(parts: Sequence[Part]) -> tuple[Module, dict[str, Array]]:
    """Takes the parts' programs over. Their entries must have different names."""
    first = parts[0].module
    module = Module(first.system, mesh=first.mesh)
    for part in parts:
        if part.module.mesh != first.mesh:
            raise CompileError(
                f"{first.entry.entry_point} is for a {mesh_name(first.mesh)} mesh and "
                f"{part.module.entry.entry_point} for {mesh_name(part.module.mesh)}, but the "
                "programs of one binary run on the same chips"
            )
    weights = pool_weights(parts)
    notes: dict[str, tuple[int, str]] = {}
    for part in parts:
        module.add(part.module.entry)
        for text, count, place in part.module.notes:
            before, place = notes.get(text, (0, place))
            notes[text] = before + count, place
    regroup_cached(module, [part.module for part in parts])
    module.notes = [(text, *rest) for text, rest in notes.items()]
    module.compiled_in = sorted({name for part in parts for name in part.module.compiled_in})
    return module, weights
