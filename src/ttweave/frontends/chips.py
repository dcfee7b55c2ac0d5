"""What the frontends share about a source that is written for several chips.

A presharded source describes one chip's arguments and results, and not the arrays that they are
parts of. The caller's arrays are then the chips' own, joined along axis 0 in the chips' order.
"""

import math
from collections.abc import Sequence
from typing import Any

from ttweave.canonical_ir import Value, collectives
from ttweave.canonical_ir import builder as tt
from ttweave.canonical_ir.mesh import MAX_CHIPS, Mesh, mesh_name
from ttweave.errors import CompileError
from ttweave.frontends.limits import within


def chosen_mesh(declared: Mesh, asked: Mesh | None) -> Mesh:
    """`--mesh` may arrange the source's chips otherwise; they keep their numbers."""
    chips = math.prod(declared)
    within(chips, MAX_CHIPS, "the count of chips")
    if asked and math.prod(asked) != chips:
        raise CompileError(
            f"the model is written for {chips} chips, but a {mesh_name(asked)} mesh has "
            f"{math.prod(asked)}; leave the mesh option out, or export the model for that many"
        )
    return asked or declared


def joined_shape(own: Sequence[Any], mesh: Mesh) -> tuple[Any, ...]:
    first, *rest = own or (1,)
    return (first * math.prod(mesh) if isinstance(first, int) else first, *rest)


def own_part(joined: Value, rank: int) -> Value:
    part = collectives.partition(joined, 0, collectives.all_chips(joined.graph))
    return part if rank else tt.reshape(part, ())


def joined(own: Value) -> Value:
    rows = tt.reshape(own, own.shape or (1,))
    return collectives.all_gather(rows, 0, collectives.all_chips(own.graph))
