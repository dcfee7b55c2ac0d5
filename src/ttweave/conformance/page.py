"""`conformance --html`: the matrix, with each case's TTIR a click away."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from ttweave.conformance.results import FRONTENDS, Row
from ttweave.tools.html import document, text

_LONGEST_LINE = 400  # characters; a constant may have thousands
_STYLE = """
.line { display: grid; grid-template-columns: 2fr repeat(4, 1fr); gap: 2px }
.line > span { padding: 1px 8px } .heads { font-weight: 600; margin-top: 1.2em }
details { border-top: 1px solid #e4e7ec } details > div { margin: .4em 8px 1em }
summary:hover { background: #f2f4f7 } summary > :first-child::before { content: "\\25B8  " }
[open] > summary > :first-child::before { content: "\\25BE  " }
summary .remark { grid-column: 1 / -1; padding-left: 22px }
.same { background: #e3f4ea } .differs { background: #fdf0cf } .inexpressible { color: #5b6577 }
.failed { background: #fbd9d5; font-weight: 600 }
pre { background: #f6f7f9; padding: .6em; margin: .2em 0 .6em; overflow-x: auto }
#filter:checked ~ section .plain, #filter:checked ~ section.plain { display: none }
"""


def _mark(row: Row, frontend: str) -> str:
    cell = row.cells[frontend]
    kind = "same" if row.same else "differs"
    kind = "failed" if cell.failed else kind if cell.expressible else "inexpressible"
    return f'<span class="{kind}" title="{text(cell.detail)}">{row.mark(frontend)}</span>'


def _details(row: Row) -> Iterator[str]:
    yield "<table>"
    for frontend, cell in row.cells.items():
        error = "" if cell.error is None else f"error {cell.error:.1e}"
        said = ", ".join(cell.source_ops) if cell.ttir else cell.detail
        yield f'<tr><th>{FRONTENDS[frontend]}<td class="tight">{error}<td>{text(said)}'
    yield "</table>"
    for ttir in filter(None, row.forms):
        givers = [FRONTENDS[frontend] for frontend, cell in row.cells.items() if cell.ttir == ttir]
        lines = [
            line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..."
            for line in ttir.splitlines()
        ]
        yield f'<span class="faint">TTIR from {", ".join(givers)}</span>'
        yield "<pre>{}</pre>".format("\n".join(map(text, lines)))


def _plain(rows: Sequence[Row]) -> str:
    return "" if any(row.remarks for row in rows) else ' class="plain"'


def _family(name: str, rows: Sequence[Row]) -> Iterator[str]:
    heads = "".join(f"<span>{text(head)}</span>" for head in (name, *FRONTENDS.values()))
    yield f'<section{_plain(rows)}><div class="line heads">{heads}</div>'
    for row in rows:
        yield f'<details id="{text(row.name)}"{_plain([row])}><summary class="line">'
        yield f"<span>{text(row.name)}</span>"
        yield from (_mark(row, frontend) for frontend in FRONTENDS)
        yield from (f'<span class="remark faint">{text(remark)}</span>' for remark in row.remarks)
        yield from ("</summary><div>", *_details(row), "</div></details>")
    yield "</section>"


def write_page(summary: Sequence[str], rows: Sequence[Row]) -> bytes:
    parts = [
        "<ul>",
        *(f"<li>{text(line)}" for line in summary),
        "</ul>",
        '<p class="faint">"ok" is right values and the same TTIR as the rest of the row. Where the '
        'TTIR differs, cells with one letter agree. "n/a" cannot be expressed.</p>',
        '<input type="checkbox" id="filter"> <label for="filter">Only cases that differ or fail'
        "</label>",
    ]
    for family, members in groupby(rows, lambda row: row.family):
        parts += _family(family, list(members))
    return document("ttweave conformance", _STYLE, parts)
