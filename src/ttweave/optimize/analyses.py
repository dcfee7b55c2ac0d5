"""Keeps the answers of analyses that are too slow to repeat for every layer."""

from collections.abc import Callable
from functools import wraps
from weakref import WeakKeyDictionary

from ttweave.canonical_ir import Value


def once_per_value[*Arguments, Answer](
    analysis: Callable[[Value, *Arguments], Answer],
) -> Callable[[Value, *Arguments], Answer]:
    """Caches an analysis of a value's content, which no rewrite changes.

    An answer lives as long as its value does. It must not refer to any value, or it would keep
    the graph alive. A value belongs to one compile, so threads never share an entry.
    """
    answers: WeakKeyDictionary[Value, dict[tuple[*Arguments], Answer]] = WeakKeyDictionary()

    @wraps(analysis)
    def cached(value: Value, /, *arguments: *Arguments) -> Answer:
        by_arguments = answers.setdefault(value, {})
        if arguments not in by_arguments:
            by_arguments[arguments] = analysis(value, *arguments)
        return by_arguments[arguments]

    return cached
