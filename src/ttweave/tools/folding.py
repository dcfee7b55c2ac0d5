"""Finds the layers that a program repeats."""

from collections.abc import Sequence
from typing import NamedTuple

_LONGEST_LAYER = 400  # calls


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
            if start > plain:
                sections.append(Section(plain, start - plain, 1))
            sections.append(best)
            plain = start + best.length * best.repeats
        start += best.length * best.repeats
    if start > plain:
        sections.append(Section(plain, start - plain, 1))
    return sections
