"""Names for the leaves of nested inputs and outputs, from the JSON form of a pytree's structure."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ttweave.frontends.torch.program import Input, Kind


class Tree(NamedTuple):
    """A container: each child under its key. A leaf is None."""

    children: Sequence[tuple[Any, Tree | None]]
    by_attribute: bool = False


def tree_of(context: Any, children: Sequence[Tree | None], by_attribute: bool) -> Tree:
    """A dict's context lists its keys, and a dataclass's starts with the list of its fields."""
    if isinstance(context, list) and context and isinstance(context[0], list):
        context, by_attribute = context[0], True
    keyed = isinstance(context, list | tuple) and len(context) == len(children)
    keys = context if keyed else range(len(children))
    return Tree(list(zip(keys, children, strict=True)), by_attribute and keyed)


def _leaves(tree: Tree | None) -> Iterator[tuple[list[Any], str]]:
    """Each leaf's keys, and the Python that reaches it."""
    if tree is None:
        yield [], ""
        return
    for key, child in tree.children:
        step = f".{key}" if tree.by_attribute else f"[{key!r}]"
        for keys, path in _leaves(child):
            yield [key, *keys], step + path


def output_names(tree: Tree | None) -> list[str | None]:
    """`logits` or `hidden_0` for a leaf below a key; None for one that has only a position."""
    return [
        "_".join(map(str, keys)) if any(isinstance(key, str) for key in keys) else None
        for keys, _ in _leaves(tree)
    ]


def update_targets(inputs: list[Input]) -> dict[tuple[bool, str], int]:
    """Each input's position, by whether it is the user's and by its name."""
    return {(given.kind is Kind.TENSOR, given.name): i for i, given in enumerate(inputs)}


def with_paths(inputs: list[Input], tree: Tree | None, parameters: Sequence[str]) -> list[Input]:
    """Adds to the user's inputs the names that guards have for them, and keeps weights from
    taking their names. `tree` is that of (args, kwargs)."""
    paths: list[str] = []
    for _, group in tree.children if tree else ():
        for key, child in group.children if group else ():
            name = parameters[key] if isinstance(key, int) and key < len(parameters) else key
            paths += [f"L[{name!r}]{path}" for _, path in _leaves(child)]
    remaining, taken = iter(paths), {given.name for given in inputs if given.kind is Kind.TENSOR}
    named = []
    for given in inputs:
        if given.kind is Kind.WEIGHT:
            named.append(
                given._replace(name=f"self.{given.name}") if given.name in taken else given
            )
        else:
            named.append(given._replace(path=next(remaining, "")) if given.name else given)
    return named
