"""Draws data flow beside a list of calls, as a history of commits is drawn: a dot for each call,
and a lane to its left for each result that waits while other calls run."""

from collections.abc import Iterator, Sequence

_LANES, _GAP, _DOT = 6, 9, 12  # a count, and pixels across and down
WIDTH = (_LANES + 1) * _GAP + 6
_DOTS_X = WIDTH - 10  # where the column of dots stands


def _line(lane: int, top: object, to_lane: int, bottom: object) -> str:
    x1, x2 = (_DOTS_X - each * _GAP for each in (lane, to_lane))
    return f'<line x1="{x1}" y1="{top}" x2="{x2}" y2="{bottom}"/>'


def draw(reads: Sequence[Sequence[int]], colours: Sequence[str]) -> Iterator[str]:
    """A picture for each call, as high as its row. `reads` has the earlier calls whose results each
    one takes. Once every lane is in use, further results wait unseen."""
    last_read = {source: call for call, sources in enumerate(reads) for source in sources}
    waiting: dict[int, int] = {}  # the call whose result is in each lane
    for call, sources in enumerate(reads):
        lines = [_line(0, 0, 0, _DOT)] if call - 1 in sources else []
        for lane, source in list(waiting.items()):
            if source in sources and source != call - 1:
                lines.append(_line(lane, 0, 0, _DOT))
            if last_read[source] == call:
                del waiting[lane]
            else:
                lines.append(_line(lane, 0, lane, "100%"))
        if call + 1 < len(reads) and call in reads[call + 1]:
            lines.append(_line(0, _DOT, 0, "100%"))
        free = [lane for lane in range(1, _LANES + 1) if lane not in waiting]
        if last_read.get(call, 0) > call + 1 and free:
            waiting[lane := free[0]] = call
            lines += [_line(0, _DOT, lane, 2 * _DOT), _line(lane, 2 * _DOT, lane, "100%")]
        dot = f'<circle class="{colours[call]}" cx="{_DOTS_X}" cy="{_DOT}" r="4"/>'
        yield f"<svg>{''.join(lines)}{dot}</svg>"
