"""`ttweave.jit`: what `jax.jit` does, with ttweave as the compiler."""

import functools
import inspect
import threading
from annotationlib import Format
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ttweave.canonical_ir.random_keys import without_keys
from ttweave.compiler import Executable, compile
from ttweave.errors import CompileError
from ttweave.options import parse_options
from ttweave.runtime.model import DEVICES

_KEPT_PROGRAMS = 16

type Program = Callable[[list[Any]], Any]
"""Takes the leaves of the arguments that are not static, and gives the results."""


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    device: str = "host",
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    **options: Any,
) -> Any:
    """A decorator, with or without arguments. The options are those of `ttweave.compile`."""
    if device not in DEVICES:
        raise CompileError(f"device must be one of {', '.join(DEVICES)}, got {device!r}")
    parse_options(**options)
    numbers = {static_argnums} if isinstance(static_argnums, int) else {*static_argnums}
    names = {static_argnames} if isinstance(static_argnames, str) else {*static_argnames}

    def decorate(function: Callable[..., Any]) -> Jitted:
        return Jitted(function, device, {*numbers, *names}, options)

    return decorate if function is None else decorate(function)


class Jitted:
    """Compiles for each set of shapes, types and static values, and keeps the last few programs.

    Arguments and results are pytrees, and results hold NumPy arrays or JAX's random keys.
    Under a JAX transformation it is the plain function, so that `jit(grad(f))` works where `f` is
    itself decorated.
    """

    def __init__(
        self, function: Callable[..., Any], device: str, static: set[Any], options: dict[str, Any]
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._device, self._options = function, device, options
        self._static = _by_name_and_position(function, static) if static else static
        self._programs: OrderedDict[object, Program] = OrderedDict()
        self._lock = threading.Lock()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        jax = _jax()
        if _is_tracing(jax):
            return self._function(*args, **kwargs)
        key, leaves, call = self._flattened(args, kwargs)
        with self._lock:
            found = self._programs.get(key)
        if found is None:
            found = self._program(call, leaves)
        with self._lock:
            self._programs[key] = found
            self._programs.move_to_end(key)
            if len(self._programs) > _KEPT_PROGRAMS:
                self._programs.popitem(last=False)
        return found(leaves)

    def compile(self, /, *args: Any, **kwargs: Any) -> Executable:
        """The program for such arguments, to read or save. Its inputs are their leaves, and a ref
        that it writes is its state."""
        _, leaves, call = self._flattened(args, kwargs)

        def flat(*arg: Any) -> Any:
            return _jax().tree.leaves(call(*arg))

        return compile(flat, *leaves, frontend="stablehlo", **self._options)

    def _flattened(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[object, list[Any], Callable[..., Any]]:
        """What decides the program, the traced arguments' leaves, and the call on other leaves."""
        jax = _jax()
        given: list[tuple[Any, Any]] = [*enumerate(args), *sorted(kwargs.items())]
        fixed = {place: value for place, value in given if place in self._static}
        places = tuple(place for place, _ in given if place not in fixed)
        leaves, structure = jax.tree.flatten([v for place, v in given if place not in fixed])
        try:
            statics = tuple((place, type(value), value) for place, value in fixed.items())
            key = (places, structure, tuple(map(jax.typeof, leaves)), statics)
            hash(key)
        except (TypeError, OverflowError) as error:
            raise CompileError(
                f"arguments must hold arrays and numbers, or be static and hashable: {error}"
            ) from None

        def call(*arg: Any) -> Any:
            every = fixed | dict(zip(places, structure.unflatten(arg), strict=True))
            return self._function(*[every.pop(n) for n in range(len(args))], **every)

        return key, leaves, call

    def _program(self, call: Callable[..., Any], examples: list[Any]) -> Program:
        """Refs stay the caller's: each call reads them, and writes them once it has succeeded."""
        from ttweave.frontends.stablehlo import functions, keys, sources

        traced = functions.trace_function(call, examples)
        executable = compile(sources.from_traced(traced), frontend="stablehlo", **self._options)
        model, closed = executable.load(self._device), traced.leaves[: traced.closed]
        declared, structure = _jax().tree.flatten(traced.results)
        written = traced.written

        def run(leaves: list[Any]) -> Any:
            leaves = [*closed, *leaves]
            pairs = zip(map(functions.current, leaves), model.inputs, strict=True)
            arrays = model.run(*(np.asarray(without_keys(x), port.dtype) for x, port in pairs))
            for position, array in zip(written, arrays[len(declared) :], strict=True):
                leaves[position][...] = keys.from_data(array, leaves[position].dtype)
            results = zip(arrays, declared, strict=False)
            return structure.unflatten([keys.from_data(x, like.dtype) for x, like in results])

        return run


def _jax() -> Any:
    try:
        import jax
    except ModuleNotFoundError:
        raise CompileError("ttweave.jit needs jax: pip install 'ttweave[stablehlo]'") from None
    return jax


def _is_tracing(jax: Any) -> bool:
    """Arguments alone do not tell: the function may close over a tracer."""
    from jax.extend import core

    with jax.core.eval_context():
        outside = core.get_opaque_trace_state()
    return bool(core.get_opaque_trace_state() != outside)


def _by_name_and_position(function: Callable[..., Any], static: set[Any]) -> set[Any]:
    """A static argument is static however it is passed."""
    parameters = list(
        inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values()
    )
    kinds = {p.kind for p in parameters}
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    for place in static:
        if isinstance(place, int):
            fits = place >= 0 and (
                place < len(positional) or inspect.Parameter.VAR_POSITIONAL in kinds
            )
        else:
            fits = place in [p.name for p in parameters] or inspect.Parameter.VAR_KEYWORD in kinds
        if not fits:
            raise CompileError(f"the function has no argument {place!r} to make static")
    return static.union(*(pair for pair in enumerate(positional) if static.intersection(pair)))
