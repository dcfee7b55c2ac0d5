"""`conformance --markdown`: the page of supported ops, from what the matrix compiled."""

import re
from collections.abc import Sequence

from ttweave.canonical_ir.op import OPS, Op
from ttweave.conformance.results import FRONTENDS, Cell, Row

_PLUMBING = ("argument", "result", "output")
_NOISE = {"broadcast_in_dim": ("broadcast", "constant"), "constant": ("constant",)}
_MOST_SHOWN = 4
_INTRODUCTION = """\
# Supported ops

This table lists every op of [canonical TTIR](architecture.md#canonical-ttir), the form that all
frontends produce. The frontends accept many more source ops, which they build from these. See
[StableHLO](stablehlo.md), [Torch](torch.md), [ONNX](onnx.md) and [Forge](forge.md) for those.

"Cases" counts the cases of the [conformance matrix](conformance.md) that use the op, and "Example"
names one of them. The last four columns show that example's source ops in each frontend. A dash
means that the frontend cannot express it.

`ttweave conformance --markdown docs/ops.md` generates this page.
"""


def canonical_ops() -> list[Op]:
    """Lowering's own kernels have a dot in their names."""
    return [OPS[name] for name in sorted(OPS) if "." not in name and name not in _PLUMBING]


def _sources(cell: Cell, op: Op) -> str:
    """Without their dialect and overload. JAX's numbers are left out, unless they are the point."""
    names = [re.sub(r"^(forge\.op|\w+)\.(\w+).*", r"\2", name) for name in cell.source_ops]
    names = [n for n in dict.fromkeys(names) if n not in _NOISE or op.name in _NOISE[n]]
    shown = [f"`{name}`" for name in names[:_MOST_SHOWN]] + (["..."] if names[_MOST_SHOWN:] else [])
    return ", ".join(shown) if cell.expressible else "-"


def _line(op: Op, rows: Sequence[Row]) -> str:
    def preference(row: Row) -> tuple[int, bool, int]:
        having = [cell for cell in row.cells.values() if op.name in cell.ops]
        return -len(having), row.name != op.name, len(having[0].ttir.splitlines())

    example = min(rows, key=preference)
    attributes = ", ".join(f"`{name}`" for name, spelling in op.attrs.items() if spelling)
    sources = [_sources(cell, op) for cell in example.cells.values()]
    cells = [f"`{op.name}`", attributes, str(len(rows)), f"`{example.name}`"]
    return f"| {' | '.join([*cells, *sources])} |"


def write_op_table(rows: Sequence[Row]) -> str:
    heads = ["Op", "Attributes", "Cases", "Example", *FRONTENDS.values()]
    lines, absent = [_INTRODUCTION, f"| {' | '.join(heads)} |", "|" + " --- |" * len(heads)], []
    for op in canonical_ops():
        if using := [row for row in rows if any(op.name in c.ops for c in row.cells.values())]:
            lines.append(_line(op, using))
        else:
            absent.append(f"`{op.name}`")
    if absent:
        lines += ["", f"In no case of the matrix: {', '.join(absent)}."]
    return "\n".join([*lines, ""])
