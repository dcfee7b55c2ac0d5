"""`inspect --html`: the facts, time and memory by call, and the graph with its layers folded."""

from collections.abc import Callable, Iterator, Sequence

from ttweave.device_ir.estimates import Time, in_time_units
from ttweave.device_ir.memory import in_units
from ttweave.device_ir.program import L1, Instruction, Spec
from ttweave.errors import Location
from ttweave.tools import lanes
from ttweave.tools.folding import Section, fold
from ttweave.tools.html import document, text
from ttweave.tools.inspection import Inspection
from ttweave.tools.slots import HEADS

_COLOURS = {
    "DRAM": "#b4540a",
    "NoC": "#8a3fb8",
    "data movers": "#0a7d5a",
    "compute threads": "#0b7f96",
    "Tensix": "#2b59c3",
    "arithmetic": "#2b59c3",
    "packer": "#b8325f",
}
_STYLE = f"""
.total {{ display: block; width: 100%; height: 14px }}
.L1 {{ fill: #0a7d5a; color: #0a7d5a }} .DRAM {{ fill: #b4540a; color: #b4540a }}
.chart {{ display: block; width: 100%; height: 80px; border-bottom: 1px solid #98a2b3 }}
.chart a:hover rect {{ fill: #1c2330 }} .axis {{ display: flex; justify-content: space-between }}
h3 {{ margin: .8em 0 .2em; font-size: 14px }}
.call {{ display: grid; grid-template-columns: 3em {lanes.WIDTH}px 3fr 2fr 1fr 3.2fr 4.6fr;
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
    return " + ".join(filter(None, [instruction.title, instruction.op.activation(instruction)]))


def _held(spec: Spec) -> str:
    details = [spec.storage, spec.memory, not spec.tiled and "row-major", spec.shards and "sharded"]
    return " ".join(["x".join(map(str, spec.shape)), *map(str, filter(None, details))])


def _source(location: Location) -> str:
    """The dialect's name is said once."""
    dialect = location.op.partition(".")[0]
    names = location.op.replace(f" + {dialect}.", " + ")
    return f'{text(names)} <span class="faint">{text(location.place)}</span>'


def _ink(time: Time) -> str:
    return _COLOURS.get(time.bound, "#5b6577")


def _bound(time: Time) -> str:
    return f'<span style="color: {_ink(time)}">{time} {time.bound}</span>'


def _rows(calls: Sequence[Instruction], times: Sequence[Time]) -> list[str]:
    made_by = {tensor: number for number, call in enumerate(calls) for tensor in call.outputs}
    reads = [sorted({made_by[t] for t in call.inputs if t in made_by}) for call in calls]
    pictures = lanes.draw(reads, list(map(_colour, calls)))
    return [
        f'<div class="call" id="call{number}"><span class="faint">{number}</span>'
        f'<span class="flow">{picture}</span><span>{text(_name(call))}</span>{_bound(time)}'
        f'<span class="faint">{" ".join(str(source + 1) for source in sources)}</span>'
        f'<span class="{_colour(call)}">{"<br>".join(text(_held(t.spec)) for t in call.outputs)}'
        f"</span><span>{_source(call.location)}</span></div>"
        for number, (call, time, sources, picture) in enumerate(
            zip(calls, times, reads, pictures, strict=True), 1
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


def _chart[Size: (int, float)](
    label: str,
    sizes: Sequence[Size],
    calls: Sequence[Instruction],
    spelled: Callable[[Size], str],
    inks: Sequence[str] = (),
) -> Iterator[str]:
    """A bar for each call, which leads to its row."""
    if not any(sizes):
        yield f"<h3>{label}: none</h3>"
        return
    peak = max(sizes)
    yield f"<h3>{label}: peak {spelled(peak)}, at call {sizes.index(peak) + 1}</h3>"
    yield (
        f'<svg class="chart {label}" viewBox="0 0 {len(sizes)} 100" preserveAspectRatio="none" '
        'shape-rendering="crispEdges">'
    )
    for index, (size, call) in enumerate(zip(sizes, calls, strict=True)):
        if height := 100 * size / peak:
            ink = f' fill="{inks[index]}"' if inks else ""
            yield (
                f'<a href="#call{index + 1}"><title>{index + 1} {text(_name(call))}: '
                f'{spelled(size)}</title><rect x="{index}" y="{100 - height:.1f}" width="1" '
                f'height="{height:.1f}"{ink}/></a>'
            )
    yield f'</svg><div class="axis faint"><span>call 1</span><span>call {len(sizes)}</span></div>'


def _total(label: str, parts: Sequence[Time], longest: float) -> Iterator[str]:
    """One bar of all the parts, on a scale that `longest` fills."""
    yield f"<h3>{label}: {', '.join(map(_bound, parts))}</h3>"
    yield '<svg class="total" viewBox="0 0 100 1" preserveAspectRatio="none">'
    start = 0.0
    for part in parts if longest else ():
        width = 100 * part.seconds / longest
        yield f'<rect x="{start:.2f}" width="{width:.2f}" height="1" fill="{_ink(part)}"/>'
        start += width
    yield "</svg>"


def write_page(report: Inspection) -> bytes:
    calls = [step.instruction for step in report.steps]
    times, longest = report.times, max(report.seconds, report.limit.seconds)
    heads = ("", "", "call", "estimate", "reads", "result", "source ops")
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
        "<h2>Estimated chip time</h2>",
        *_total(f"In all {in_time_units(report.seconds)}", report.bounds, longest),
        *_total("Limit", [report.limit], longest),
        *_chart("Calls", [t.seconds for t in times], calls, in_time_units, [*map(_ink, times)]),
        "<h2>Activations over time</h2>",
        *_chart("L1", [step.l1 for step in report.steps], calls, in_units),
        *_chart("DRAM", [step.dram for step in report.steps], calls, in_units),
        "<h2>Graph</h2>",
        f'<div class="call heads">{"".join(f"<span>{head}</span>" for head in heads)}</div>',
    ]
    rows = _rows(calls, times)
    for section in fold([(_name(call), [t.spec for t in call.outputs]) for call in calls]):
        parts += _section(section, rows)
    return document(report.name, _STYLE, parts)
