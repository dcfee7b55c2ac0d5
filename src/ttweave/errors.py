"""The one exception that ttweave raises when it refuses something."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Location(NamedTuple):
    """Where an op came from: its name in the source framework, and its place in the model."""

    op: str = ""
    place: str = ""

    def __str__(self) -> str:
        return f"{self.op} at {self.place}" if self.op and self.place else self.op or self.place


UNKNOWN = Location()


class CompileError(Exception):
    """A model, file, option or input that ttweave refuses. The message names the cause."""

    def __init__(self, reason: str, location: Location = UNKNOWN) -> None:
        super().__init__(reason)
        self.reason = reason
        self.location = location

    def at(self, location: Location) -> CompileError:
        """Adds a location, unless a more precise one is already known."""
        if self.location == UNKNOWN:
            self.location = location
        return self

    def __str__(self) -> str:
        text = self.reason if self.location == UNKNOWN else f"{self.location}: {self.reason}"
        return printable(text)


class UnknownNamesError(CompileError):
    """An option names inputs or dimensions that the model does not have."""

    def __init__(self, kind: str, names: Sequence[str] = (), known: str = "") -> None:
        super().__init__(f"the model has no {kind} named {', '.join(names)}; it has {known}")
        self.args, self.kind, self.names = (kind, names, known), kind, names


def printable(text: str) -> str:
    """Escapes control characters, so that a name from a model cannot steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def unsupported(locations: Iterable[Location]) -> CompileError:
    """One error that lists every unsupported op, each with its first place and its count."""
    places: dict[str, list[str]] = {}
    for location in locations:
        places.setdefault(location.op, []).append(location.place)
    lines = [
        f"  {Location(op, found[0])}" + (f" (and {len(found) - 1} more)" if found[1:] else "")
        for op, found in places.items()
    ]
    advice = "Rewrite the model without them, or cut it so that they run in the framework."
    return CompileError("\n".join(["unsupported operations:", *lines, advice]))
