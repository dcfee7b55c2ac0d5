"""What the pages share. They hold no script and no link to elsewhere, and forbid both."""

from collections.abc import Iterable
from html import escape

from ttweave.errors import printable

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
body { font: 14px/1.5 system-ui, sans-serif; margin: 2em auto; padding: 0 1em; max-width: 1200px;
  color: #1c2330; background: #fff; overflow-wrap: anywhere }
h2 { margin: 1.6em 0 .4em } table { border-collapse: collapse }
th, td { text-align: left; vertical-align: top; padding: 2px 1.2em 2px 0 }
th, .tight { white-space: nowrap } .faint { color: #5b6577 } summary { cursor: pointer }
.rows { width: 100% } .rows tr { border-bottom: 1px solid #e4e7ec }
code, pre { font: 12px/1.5 ui-monospace, monospace }
"""


def text(content: object) -> str:
    """Anything from a model, as text in an element or a quoted attribute."""
    return escape(printable(str(content)))


def document(title: str, style: str, parts: Iterable[str]) -> bytes:
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width">',
        f"<title>{text(title)}</title><style>{_STYLE}{style}</style><h1>{text(title)}</h1>",
        *parts,
        "</html>\n",
    ]
    return "\n".join(lines).encode()
