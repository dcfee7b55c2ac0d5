"""Traces a JAX function as it is now, and makes a pure function of one that uses refs."""

import contextlib
import functools
import inspect
import itertools
import weakref
from annotationlib import Format
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax._src.state.types import AccumEffect, WriteEffect

from ttweave.errors import CompileError

# JAX's caches know a function, but not what it closes over. Each of our traces has a number of its
# own in their keys, so that inner functions such as a `scan`'s body are traced again too.
_TRACE_NUMBER = jax.make_user_context(None)
_trace_numbers, _ref_numbers = itertools.count(), itertools.count()
_ref_names: dict[int, str] = {}


class Traced(NamedTuple):
    """A function without effects, and its trace.

    `names` and `leaves` describe its arguments: the `closed` refs that the source closes over, and
    then the leaves of the source's own. A ref is passed as its value. After the source's results
    come the new values of the leaves at the positions `written`.
    """

    trace: Any
    names: list[str]
    leaves: list[Any]
    closed: int
    written: list[int]
    results: Any
    """The source's results, as a pytree of shapes and types."""


def current(leaf: Any) -> Any:
    """A ref's value, or any other leaf as it is."""
    return leaf[...] if isinstance(leaf, jax.Ref) else leaf


def trace_function(function: Callable[..., Any], examples: Sequence[Any]) -> Traced:
    paths, structure = jax.tree.flatten_with_path(list(examples))
    leaves = [leaf for _, leaf in paths]

    @functools.wraps(function, assigned=("__name__", "__qualname__"), updated=())
    def flat(*arguments: Any) -> Any:
        return function(*structure.unflatten(arguments))

    del flat.__wrapped__  # or JAX would match the leaves with the function's own parameters
    trace = _trace(flat, leaves)
    names = _argument_names(function, len(examples), [path for path, _ in paths])
    jaxpr, results = trace.jaxpr, trace.out_info
    held = zip([*jaxpr.constvars, *jaxpr.invars], [*jaxpr.consts, *leaves], strict=True)
    refs = {variable: leaf for variable, leaf in held if isinstance(leaf, jax.Ref)}
    if not refs:
        return Traced(trace, names, leaves, 0, [], results)
    closed = [variable for variable in jaxpr.constvars if variable in refs]
    variables = [*closed, *jaxpr.invars]
    changed = {e.input for e in jaxpr.effects if isinstance(e, WriteEffect | AccumEffect)}
    written = [position for position, variable in enumerate(variables) if variable in changed]

    @functools.wraps(flat)
    def pure(*arguments: Any) -> Any:
        pairs = zip(variables, arguments, strict=True)
        bound = {v: jax.new_ref(x) if v in refs else x for v, x in pairs}
        consts = map(bound.get, jaxpr.constvars, jaxpr.consts, strict=True)
        outputs = jax.core.eval_jaxpr(jaxpr, list(consts), *(bound[v] for v in jaxpr.invars))
        return [*outputs, *(bound[variables[position]][...] for position in written)]

    leaves = [*(refs[variable] for variable in closed), *leaves]
    names = [*_ref_names_in(function, leaves[: len(closed)]), *names]
    trace = _trace(pure, list(map(current, leaves)))
    return Traced(trace, names, leaves, len(closed), written, results)


def _trace(function: Callable[..., Any], leaves: Sequence[Any]) -> Any:
    try:
        with _TRACE_NUMBER(next(_trace_numbers)):
            return jax.jit(function, keep_unused=True).trace(*leaves)
    except Exception as error:  # the function's own code runs here, and may raise anything
        raise CompileError(
            "JAX could not trace the function with these example inputs: "
            f"{type(error).__name__}: {error}"
        ) from error


def _argument_names(function: Callable[..., Any], count: int, paths: list[Any]) -> list[str]:
    try:
        names = list(inspect.signature(function, annotation_format=Format.FORWARDREF).parameters)
    except ValueError:
        names = []
    return [
        (names[position.idx] if len(names) >= count else f"arg{position.idx}")
        + jax.tree_util.keystr(tuple(path))
        for position, *path in paths
    ]


def _ref_names_in(function: Callable[..., Any], refs: Sequence[Any]) -> list[str]:
    """State is shared by name. A ref keeps the name that it first got: that of the function's
    variable which holds it, or else a number that no other ref has."""
    found = {}
    # The callable may be no function, and a variable may be unset or no pytree.
    with contextlib.suppress(TypeError, ValueError):
        variables = inspect.getclosurevars(inspect.unwrap(function))
        for name, tree in {**variables.globals, **variables.nonlocals}.items():
            for path, leaf in jax.tree.leaves_with_path(tree):
                found[id(leaf)] = name + jax.tree_util.keystr(path)
    for ref in refs:
        if id(ref) not in _ref_names:
            _ref_names[id(ref)] = found.get(id(ref)) or f"ref{next(_ref_numbers)}"
            weakref.finalize(ref, _ref_names.pop, id(ref))
    return [_ref_names[id(ref)] for ref in refs]
