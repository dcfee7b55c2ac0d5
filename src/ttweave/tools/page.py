"""`inspect --html`: the facts, memory over time, and the graph with its repeated layers folded."""

from collections.abc import Iterator, Sequence

from ttweave.device_ir.memory import in_units
from ttweave.device_ir.program import L1, Instruction, Spec
from ttweave.errors import Location
from ttweave.tools import lanes
from ttweave.tools.folding import Section, fold
from ttweave.tools.html import document, text
from ttweave.tools.inspection import Inspection
from ttweave.tools.slots import HEADS

_STYLE = f"""
.L1 {{ fill: #0a7d5a; color: #0a7d5a }} .DRAM {{ fill: #b4540a; color: #b4540a }}
.chart {{ display: block; width: 100%; height: 80px; border-bottom: 1px solid #98a2b3 }}
.chart a:hover rect {{ fill: #1c2330 }} .axis {{ display: flex; justify-content: space-between }}
h3 {{ margin: .8em 0 .2em; font-size: 14px }}
.call {{ display: grid; grid-template-columns: 3em {lanes.WIDTH}px 3fr 1fr 3.2fr 4.6fr;
  column-gap: 8px; font: 12px/24px ui-monospace, monospace; border-left: 3px solid transparent }}
.call > span {{ padding: 3px 0; line-height: 18px }} .call > :first-child {{ text-align: right }}
.call:hover, .call:target {{ background: #f2f4f7 }} .heads {{ font-weight: 600 }}
.flow {{ position: relative }} .flow svg {{ position: absolute; top: 0; width: 100%; height: 100% }}
line {{ stroke: #7d8799; stroke-width: 1.3 }}
.layer {{ background: #f5f8ff; margin: 4px 0 }} .layer .call {{ border-color: #7c9be6 }}
.layer h3, .layer summary {{ margin: 0; padding: 3px 10px; border-left: 3px solid #7c9be6 }}
"""


def _colour(instruction: Instruction) -> str:
    spec = (instruction.outputs or instruction.inputs)[0].spec
    return "L1" if spec.memory == L1 else "DRAM"


def _name(instruction: Instruction) -> str:
    """With the activation that runs inside it."""
    return " + ".join(filter(None, [instruction.op.name, instruction.op.activation(instruction)]))


def _held(spec: Spec) -> str:
    details = [spec.storage, spec.memory, not spec.tiled and "row-major", spec.shards and "sharded"]
    return " ".join(["x".join(map(str, spec.shape)), *map(str, filter(None, details))])


def _source(location: Location) -> str:
    """The dialect's name is said once."""
    dialect = location.op.partition(".")[0]
    names = location.op.replace(f" + {dialect}.", " + ")
    return f'{text(names)} <span class="faint">{text(location.place)}</span>'


def _rows(calls: Sequence[Instruction]) -> list[str]:
    made_by = {tensor: number for number, call in enumerate(calls) for tensor in call.outputs}
    reads = [sorted({made_by[t] for t in call.inputs if t in made_by}) for call in calls]
    pictures = lanes.draw(reads, list(map(_colour, calls)))
    return [
        f'<div class="call" id="call{number}"><span class="faint">{number}</span>'
        f'<span class="flow">{picture}</span><span>{text(_name(call))}</span>'
        f'<span class="faint">{" ".join(str(source + 1) for source in sources)}</span>'
        f'<span class="{_colour(call)}">{"<br>".join(text(_held(t.spec)) for t in call.outputs)}'
        f"</span><span>{_source(call.location)}</span></div>"
        for number, (call, sources, picture) in enumerate(
            zip(calls, reads, pictures, strict=True), 1
        )
    ]


def _section(section: Section, rows: Sequence[str]) -> list[str]:
    start, length, repeats = section
    second, end = start + length, start + length * repeats
    if repeats == 1:
        return [*rows[start:end]]
    return [
        f'<div class="layer"><h3>Calls {start + 1} to {end}: this layer, {repeats} times</h3>',
        *rows[start:second],
        f'<details><summary class="faint">calls {second + 1} to {end} repeat it</summary>',
        *rows[second:end],
        "</details></div>",
    ]


def _chart(memory: str, sizes: Sequence[int], calls: Sequence[Instruction]) -> Iterator[str]:
    """A bar for each call, which leads to its row."""
    if not (peak := max(sizes, default=0)):
        yield f"<h3>{memory}: none</h3>"
        return
    yield f"<h3>{memory}: peak {in_units(peak)}, at call {sizes.index(peak) + 1}</h3>"
    yield (
        f'<svg class="chart {memory}" viewBox="0 0 {len(sizes)} 100" preserveAspectRatio="none" '
        'shape-rendering="crispEdges">'
    )
    for index, (size, call) in enumerate(zip(sizes, calls, strict=True)):
        if height := 100 * size / peak:
            yield (
                f'<a href="#call{index + 1}"><title>{index + 1} {text(_name(call))}: '
                f'{in_units(size)}</title><rect x="{index}" y="{100 - height:.1f}" width="1" '
                f'height="{height:.1f}"/></a>'
            )
    yield f'</svg><div class="axis faint"><span>call 1</span><span>call {len(sizes)}</span></div>'


def write_page(report: Inspection) -> bytes:
    calls = [step.instruction for step in report.steps]
    heads = ("", "", "call", "reads", "result", "source ops")
    parts = [
        "<table>",
        *(f"<tr><th>{label}<td>{text(fact)}" for label, fact in report.facts.items()),
        "</table>",
        "<h2>Kernels of our own</h2>" if report.kernels else "",
        f"<ul>{''.join(f'<li>{text(kernel)}' for kernel in report.kernels)}</ul>",
        "<h2>Unfused or in DRAM</h2>" if report.notes else "",
        f"<ul>{''.join(f'<li>{text(note)}' for note in report.notes)}</ul>",
        "<details><summary>Slots, for a caller of tt-mlir's runtime</summary><table>",
        "<tr>" + "".join(f"<th>{head}" for head in HEADS[:4]),
        *("<tr>" + "".join(f"<td>{text(cell)}" for cell in slot[:4]) for slot in report.slots),
        "</table></details>",
        "<h2>Activations over time</h2>",
        *_chart("L1", [step.l1 for step in report.steps], calls),
        *_chart("DRAM", [step.dram for step in report.steps], calls),
        "<h2>Graph</h2>",
        f'<div class="call heads">{"".join(f"<span>{head}</span>" for head in heads)}</div>',
    ]
    rows = _rows(calls)
    for section in fold([(_name(call), [t.spec for t in call.outputs]) for call in calls]):
        parts += _section(section, rows)
    return document(report.name, _STYLE, parts)
