"""Finds what other packages add through entry points, and blames them for their own faults."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING, Any

from ttweave.errors import CompileError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_PREFIX = "ttweave."
KINDS = ("frontends", "converters", "rewrites")


def entry_points(kind: str) -> list[EntryPoint]:
    """The group `ttweave.<kind>`, in an order that does not depend on the file system."""
    return _installed(tuple(map(str, sys.path))).get(kind, [])


@cache
def _installed(path: tuple[str, ...]) -> dict[str, list[EntryPoint]]:
    if not _may_have_any(path):
        return {}
    from importlib import metadata

    found: dict[str, dict[str, list[EntryPoint]]] = {}
    for distribution in metadata.distributions():
        with suppress(TypeError, ValueError):  # an unrelated package's malformed metadata
            if ours := [e for e in distribution.entry_points if e.group.startswith(_PREFIX)]:
                groups = {k: [e for e in ours if e.group == _PREFIX + k] for k in KINDS}
                found.setdefault(str(distribution.name), groups)  # the first shadows the others
    return {kind: [e for name in sorted(found) for e in found[name][kind]] for kind in KINDS}


def _may_have_any(path: tuple[str, ...]) -> bool:
    """Importing `importlib.metadata` would add half to the time of `ttweave --help`, so the usual
    case, plain folders in which no package names one of our groups, is told without it."""
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_distributions")]
    if finders != [PathFinder] or any(map(os.path.isfile, path)):
        return True
    for folder in filter(os.path.isdir, (entry or "." for entry in path)):
        for name in os.listdir(folder) if os.access(folder, os.R_OK) else ():
            if name.lower().endswith(("dist-info", "egg-info")):
                listing = os.path.join(folder, name, "entry_points.txt")
                with suppress(OSError), open(listing, "rb") as file:
                    if f"[{_PREFIX}".encode() in file.read():
                        return True
    return False


def package_of(entry: EntryPoint) -> str:
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.module


def broken(entry: EntryPoint, cause: str) -> CompileError:
    return CompileError(
        f"the package {package_of(entry)} extends ttweave, but its entry point "
        f"[{entry.group}] {entry.name} = {entry.value} {cause}; fix or uninstall it"
    )


def load(entry: EntryPoint) -> Any:
    try:
        return entry.load()
    except Exception as error:
        raise broken(entry, f"does not load ({_described(error)})") from error


def name_of(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{getattr(function, '__qualname__', function)}"


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """An extension's refusals pass, and its bugs become refusals that name it."""
    try:
        yield
    except CompileError:
        raise
    except Exception as error:
        raise CompileError(f"the extension {culprit} failed: {_described(error)}") from error


def _described(error: Exception) -> str:
    return str(error) if isinstance(error, CompileError) else f"{type(error).__name__}: {error}"
