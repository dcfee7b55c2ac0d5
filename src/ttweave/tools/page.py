"""`inspect --html`: one page without scripts or links. Every text from the model is escaped."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from ttweave.device_ir.program import L1, Instruction, Spec
from ttweave.tools.inspection import Inspection, Step

_ROW, _GUTTER, _LONGEST_LAYER = 22, 90, 400
_STYLE = """
body { font: 14px/1.5 system-ui, sans-serif; margin: 2em auto; max-width: 1100px; color: #1c2330 }
th { text-align: left; vertical-align: top; padding-right: 2em; white-space: nowrap }
svg { display: block; width: 100% } svg text { font: 12px ui-monospace, monospace }
.L1 { fill: #0a7d5a } .DRAM { fill: #b4540a } .faint { fill: #667 }
.edge { fill: none; stroke: #98a2b3 } h3 { margin: .6em 0 0; font-size: 14px }
"""


class Section(NamedTuple):
    start: int
    length: int
    repeats: int


def fold(keys: Sequence[object]) -> list[Section]:
    """Cuts a sequence into runs that repeat, taking the one that saves most at each point."""
    sections, start, plain = [], 0, 0
    while start < len(keys):
        best = Section(start, 1, 1)
        for length in range(2, min(_LONGEST_LAYER, (len(keys) - start) // 2) + 1):
            if keys[start + length] == keys[start]:
                layer, repeats = keys[start : start + length], 1
                while keys[start + repeats * length : start + (repeats + 1) * length] == layer:
                    repeats += 1
                if length * (repeats - 1) > best.length * (best.repeats - 1):
                    best = Section(start, length, repeats)
        if best.repeats > 1:
            sections += [Section(plain, start - plain, 1)] * (start > plain) + [best]
            plain = start + best.length * best.repeats
        start += best.length * best.repeats
    return sections + [Section(plain, start - plain, 1)] * (start > plain)


def _type(spec: Spec) -> str:
    return f"{'x'.join(map(str, spec.shape))} {spec.storage} {spec.memory}"


def _graph(instructions: Sequence[Instruction]) -> Iterator[str]:
    """A row for each call, and an arc from each result to its users."""
    rows = {tensor: row for row, i in enumerate(instructions) for tensor in i.outputs}
    yield f'<svg viewBox="0 0 1100 {_ROW * len(instructions)}">'
    for row, instruction in enumerate(instructions):
        y = _ROW * row + _ROW // 2
        for source in sorted({rows[tensor] for tensor in instruction.inputs if tensor in rows}):
            top, bulge = _ROW * source + _ROW // 2, _GUTTER - min(110, 12 * (row - source - 1))
            curve = f"M{_GUTTER} {top}C{bulge} {top} {bulge} {y} {_GUTTER} {y}"
            yield f'<path class="edge" d="{curve}"/>'
        spec = (instruction.outputs or instruction.inputs)[0].spec
        colour, origin = "L1" if spec.memory == L1 else "DRAM", escape(str(instruction.location))
        yield (
            f'<g><title>{origin}</title><circle class="{colour}" cx="{_GUTTER}" cy="{y}" r="4"/>'
            f'<text x="{_GUTTER + 12}" y="{y + 4}">{instruction.op.name}</text>'
            f'<text class="{colour}" x="390" y="{y + 4}">{_type(spec)}</text>'
            f'<text class="faint" x="660" y="{y + 4}">{origin}</text></g>'
        )
    yield "</svg>"


def _chart(memory: str, sizes: Sequence[int]) -> str:
    peak, width = max(sizes, default=0), 1100 / max(len(sizes), 1)
    outline = "".join(f"V{100 - 80 * size / (peak or 1):.1f}h{width:.2f}" for size in sizes)
    return (
        f'<svg viewBox="0 0 1100 101"><path class="{memory}" d="M0 101{outline}V101z"/>'
        f'<text y="12">{memory}: peak {peak / 1e6:.1f} MB</text></svg>'
    )


def _key(step: Step) -> object:
    return step.instruction.op, [tensor.spec.shape for tensor in step.instruction.outputs]


def write_page(report: Inspection) -> str:
    steps, title = report.steps, escape(report.name)
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>',
        f"<style>{_STYLE}</style><h1>{title}</h1><table>",
        *(f"<tr><th>{label}<td>{escape(text)}" for label, text in report.facts.items()),
        "</table><ul>",
        *(f"<li>{escape(note)}" for note in report.notes),
        "</ul><h2>Activations over one call</h2>",
        _chart("L1", [step.l1 for step in steps]),
        _chart("DRAM", [step.dram for step in steps]),
        "<h2>Calls</h2>",
    ]
    for start, length, repeats in fold(list(map(_key, steps))):
        times = f": this layer, {repeats} times" if repeats > 1 else ""
        parts.append(f"<h3>{start + 1} to {start + length * repeats}{times}</h3>")
        parts += _graph([step.instruction for step in steps[start : start + length]])
    return "\n".join([*parts, "</html>\n"])
