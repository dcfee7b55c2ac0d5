"""Branches on the data. A program has no control flow, so both sides of a branch run, and the
condition selects among their results."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ttweave.canonical_ir import Value
from ttweave.canonical_ir import builder as tt

type Side = Callable[[], Sequence[Any]]
"""Converts one side of a branch, and returns its results."""


@contextmanager
def only_if(condition: Value) -> Iterator[None]:
    """What is converted within this may raise or write only in the calls where `condition` holds.
    Converters find that out from `Graph.condition`."""
    graph = condition.graph
    outer = graph.condition
    graph.condition = outer & condition if outer else condition
    try:
        yield
    finally:
        graph.condition = outer


def select(condition: Value, if_true: Any, if_false: Any) -> Any:
    """One result of a branch. One that is no tensor, such as a token, is alike on both sides."""
    return tt.where(condition, if_true, if_false) if isinstance(if_true, Value) else if_true


def both_sides(
    condition: Value, if_true: Side, if_false: Side, merge: Callable[[Value, Any, Any], Any]
) -> list[Any]:
    """The results of a branch on a boolean of rank 0. `merge` is the frontend's `select`, which
    first refuses a pair of results that cannot stand for each other."""
    opposite = ~condition
    with only_if(condition):
        true_results = if_true()
    with only_if(opposite):
        false_results = if_false()
    return [merge(condition, a, b) for a, b in zip(true_results, false_results, strict=True)]
